# One Ray cluster over two spot pods. The command runs once, on the head.
# More work can be handed to the running cluster, with no Pulumi run:
#   tpu-fleet run pod-1-w0 --in-job -- ray job submit -- python3 square.py 7
config:
  gcp:project: my-project
  tpu-fleet:bucket: gs://my-bucket
  tpu-fleet:quota:
    pod: { count: 2, acceleratorType: v4-16, zone: us-central2-b, capacity: spot }
  tpu-fleet:deployments:
    survey:
      roles:
        cluster:
          framework: ray
          count: 2
          workdir: src
          setup: pip show -q ray || { python3 -m venv .venv && .venv/bin/pip install 'ray[default]'; }
          command: python3 driver.py
          env: { RAY_USAGE_STATS_ENABLED: "0" }
