# `tpu-fleet run`. This is sent with each command, so it needs no runner on the host.

# Selects the named replica, or else the job that uses the chips, or else any job.
select_running_job() {
  local file chosen=$1
  [[ $chosen ]] || for file in "$root"/jobs/*/spec; do
    job=${file%/*}
    load_spec || continue
    if [[ -z $chosen ]] || ((uses_chips)); then chosen=$replica; fi
  done
  select_job "$chosen"
  { load_spec && load_record; } || die "this host has no job${1:+ $1}" 3
}

exec_request() {
  if ((!in_job)); then
    exec_with "$users_path" "${run_env[@]}" -- "$BASH" -c "$run_command"
  elif [[ $image ]]; then
    exec_in_container "${run_env[@]}" "TPU_FLEET_RUN=$run_id" -- "$run_command"
  else
    job_environment 0
    cd "$folder" || exit
    exec_with "$users_path" "${environment[@]}" "${run_env[@]}" -- "$BASH" -c "$run_command"
  fi
}

abort_request() {
  trap '' USR1 USR2 HUP TERM PIPE
  exec 2>/dev/null
  # Ending `docker exec` does not end what it started.
  if ((in_job)) && [[ $image ]]; then
    name_container 0
    # shellcheck disable=SC2016 # For the container's shell.
    docker exec "$container" sh -c 'for signal in TERM KILL; do for process in /proc/[0-9]*; do
      tr "\0" "\n" <"$process/environ" | grep -qx "$0" && kill -$signal "${process#/proc/}"
    done; sleep 1; done' "TPU_FLEET_RUN=$run_id"
  fi
  find_descendants $$
  send TERM "${tree[@]}"
  within 2000 all_dead "${tree[@]}"
  within 10000 killed find_descendants $$
  exit "$1"
}

# The client holds stdin open for as long as it wants the command to run.
await_hangup() {
  read -r ${run_seconds:+-t "$run_seconds"} -d '' _
  if (($? > 128)); then kill -USR2 $$; else kill -USR1 $$; fi
}

command_exec() {
  local request guard status
  run_id=$$.$EPOCHREALTIME
  ((!in_job)) || select_running_job "$run_replica"
  trap 'abort_request 130' USR1 HUP TERM
  trap 'abort_request 124' USR2
  set -m
  exec_request </dev/null &
  request=$!
  set +m
  await_hangup <&0 &>/dev/null &
  guard=$!
  wait "$request" 2>/dev/null
  status=$?
  trap '' USR1 USR2
  kill "$guard" 2>/dev/null
  exit "$status"
}
