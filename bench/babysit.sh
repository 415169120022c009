#!/bin/bash
# The baseline: the loop that people write to keep one TPU working. Usage: babysit.sh NAME ZONE TYPE COMMAND
name=$1 zone=$2 type=$3 job=$4

tpu() { gcloud compute tpus tpu-vm "$1" "${@:2}" --zone="$zone" --quiet; }
remote() { tpu ssh "me@$name" --worker=all --ssh-flag="-p $TPU_FLEET_SSH_PORT" --ssh-flag="-F /dev/null" --command="$1"; }
launch="setsid bash -c $(printf %q "$job") </dev/null >job.log 2>&1 & echo \$! >job.pid"

trap exit TERM
while true; do
  if [[ $(tpu describe "$name" --format='value(state)') == READY ]]; then
    remote "kill -0 \$(cat job.pid) || { $launch; }"
  else
    tpu delete "$name"
    tpu create "$name" --accelerator-type="$type" --version=tpu-ubuntu2204-base --spot
    remote "mkdir -p work"
    remote "$launch"
  fi
  sleep 10
done
