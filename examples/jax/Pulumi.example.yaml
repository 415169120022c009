# Trains across the four hosts of a spot pod, and survives its preemption.
config:
  gcp:project: my-project
  tpu-fleet:bucket: gs://my-bucket
  tpu-fleet:quota:
    pod: { acceleratorType: v4-32, zone: us-central2-b, capacity: spot }
  tpu-fleet:deployments:
    regression:
      roles:
        train:
          framework: jax
          workdir: src
          setup: pip show -q jax || { python3 -m venv .venv && .venv/bin/pip install 'jax[tpu]' gcsfs; }
          command: python3 train.py
          env: { CHECKPOINTS: gs://my-bucket/checkpoints }
