# Every key is described in node_modules/tpu-fleet/docs/config.md.
config:
  gcp:project: __PROJECT__
  # The TPUs to hold. This pool's one slice is named tpu-1.
  tpu-fleet:quota:
    tpu: { count: 1, acceleratorType: v5e-4, zone: europe-west4-b, capacity: spot }
  # What to keep running on them. A job should save and resume its work under the name $FLEET_RUN_ID.
  tpu-fleet:deployments:
    first:
      roles:
        train:
          command: while sleep 10; do echo "$FLEET_RUN_ID is on $FLEET_HOST"; done
