# A tf.data service: a dispatcher and two remote workers on one slice, and a tagged worker beside the trainer on another.
config:
  gcp:project: my-project
  tpu-fleet:bucket: gs://my-bucket
  tpu-fleet:quota:
    chips: { acceleratorType: v3-8, zone: europe-west4-a }
    input: { acceleratorType: v3-8, zone: europe-west4-a }
  tpu-fleet:deployments:
    pipeline:
      roles:
        dispatcher:
          pool: input
          command: python3 dispatcher.py
          workdir: src
          setup: pip show -q tensorflow-cpu || { python3 -m venv .venv && .venv/bin/pip install tensorflow-cpu; }
          ready: ": </dev/tcp/$FLEET_PEERS/$FLEET_PORT"
        remote:
          alongside: dispatcher
          per: host
          processes: 2
          needs: [dispatcher]
          command: python3 worker.py
          workdir: src
          setup: pip show -q tensorflow-cpu || { python3 -m venv .venv && .venv/bin/pip install tensorflow-cpu; }
          ready: ": </dev/tcp/$FLEET_PEERS/$FLEET_PORT"
        local:
          alongside: train
          per: host
          needs: [dispatcher]
          command: python3 worker.py COLOCATED
          workdir: src
          setup: pip show -q tensorflow-cpu || { python3 -m venv .venv && .venv/bin/pip install tensorflow-cpu; }
          ready: ": </dev/tcp/$FLEET_PEERS/$FLEET_PORT"
        train:
          pool: chips
          needs: [dispatcher, remote, local]
          command: python3 train.py
          workdir: src
          setup: pip show -q tensorflow-cpu || { python3 -m venv .venv && .venv/bin/pip install tensorflow-cpu; }
