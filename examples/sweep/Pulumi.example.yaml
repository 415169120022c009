# Six runs on two spot slices, which are let go at the end. Keep `tpu-fleet watch` running; `tpu-fleet jobs` has the results.
config:
  gcp:project: my-project
  tpu-fleet:bucket: gs://my-bucket
  tpu-fleet:quota:
    spot: { count: 2, acceleratorType: v4-8, zone: us-central2-b, capacity: spot, idle: release }
  tpu-fleet:deployments:
    lab:
      roles:
        sweep:
          workdir: src
          # Each point has a folder of its own, so they share an environment outside it.
          setup: pip show -q jax || { python3 -m venv ~/venv && ~/venv/bin/pip install 'jax[tpu]' gcsfs; }
          command: python3 train.py --lr $LR --seed $SEED
          matrix: { LR: ["0.1", "0.01", "0.001"], SEED: [1, 2] }
          outputs: [result.json]
          env: { CHECKPOINTS: gs://my-bucket/checkpoints, PATH: "~/venv/bin:$PATH" }
