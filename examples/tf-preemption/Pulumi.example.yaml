# TensorFlow's PreemptionCheckpointHandler on a pod's two hosts.
config:
  gcp:project: my-project
  tpu-fleet:bucket: gs://my-bucket
  tpu-fleet:quota:
    pod: { acceleratorType: v4-16, zone: us-central2-b }
  tpu-fleet:deployments:
    counting:
      roles:
        train:
          framework: tensorflow
          workdir: src
          setup: pip show -q tensorflow-cpu || { python3 -m venv .venv && .venv/bin/pip install tensorflow-cpu; }
          command: python3 train.py
          env: { CHECKPOINTS: gs://my-bucket/checkpoints }
          # The handler asks the metadata server itself.
          onNotice: ignore
