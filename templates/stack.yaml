# yaml-language-server: $schema=node_modules/tpu-fleet/docs/stack.schema.json

# Every key is described in node_modules/tpu-fleet/docs/config.md.
config:
  gcp:project: __PROJECT__
  # The TPUs to hold. This pool's one slice is named tpu-1, and the watchdog releases it when it has no work.
  tpu-fleet:quota:
    tpu: { count: 1, acceleratorType: v5e-4, zone: europe-west4-b, capacity: spot, idle: release }
  # What to run on them. A job should save and resume its work under the name $FLEET_RUN_ID.
  tpu-fleet:deployments:
    first:
      roles:
        train:
          command: echo "Put your own command here, such as python train.py"
