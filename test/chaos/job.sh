#!/bin/bash
# A job that keeps its own record in $LIVES, a folder that outlasts its host.
# It cannot log a SIGKILL, so it holds a lock for as long as it lives, and the kernel ends that.
set -u
shopt -s nullglob

replica=$FLEET_DEPLOYMENT.$FLEET_ROLE.$FLEET_REPLICA
life=$LIVES/$replica@$FLEET_PEERS.$FLEET_ATTEMPT
say() { echo "$((${EPOCHREALTIME//[!0-9]/} / 1000)) $1 ${replica//.//} $FLEET_HOST $FLEET_ATTEMPT" >>"$LIVES/log"; }

exec 9>>"$life.$FLEET_RANK"
flock -w 2 9 || say twice
for other in "$LIVES/$replica"@*; do
  [[ $other == "$life".* ]] || flock -n -s "$other" true || say twice
done
say started

[[ -z ${WORK_SECONDS-} ]] || exec sleep "$WORK_SECONDS"
exec sleep 86400
