# One job across two spot pods, with a third as a spare. It is the jax example's code, unchanged.
config:
  gcp:project: my-project
  tpu-fleet:bucket: gs://my-bucket
  tpu-fleet:quota:
    pod: { count: 3, acceleratorType: v4-16, zone: us-central2-b, capacity: spot }
  tpu-fleet:deployments:
    regression:
      roles:
        train:
          slices: 2
          framework: jax
          workdir: ../jax/src
          setup: pip show -q jax || { python3 -m venv .venv && .venv/bin/pip install 'jax[tpu]' gcsfs; }
          command: python3 train.py
          env: { CHECKPOINTS: gs://my-bucket/checkpoints }
