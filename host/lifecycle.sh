# Starting, stopping and retiring a job, each under the job's lock.

supervisor_gone() { ! supervisor_alive; }

# Returns once nothing is left of the latest attempt. Needs the lock, the spec and the record.
end_attempt() {
  if [[ ${record[state]} == running ]]; then
    echo stop 1<>"$job/events"
    within $((grace_ms + 20000)) supervisor_gone
    load_record
    [[ ${record[state]} != running ]] || record[stopped]=true
  fi
  [[ ${record[state]} == running || ${record[state]} == lost ]] || return 0

  # The supervisor is dead or stuck, so its work is done from here.
  if [[ ${record[state]} == lost ]]; then
    find_marked "$job"
    find_docker_clients
    spare_tidiers
    send TERM "${tree[@]}"
    within "$grace_ms" all_dead "${tree[@]}"
  fi
  within 20000 killed find_marked "$job" || die "process ${tree[*]} of $replica survives SIGKILL"
  [[ -z $image ]] || remove_containers || die "cannot remove the containers of $replica"
  within 20000 end_started_containers || die "cannot end the containers that $replica started"
  clock
  record[state]=ended
  [[ ${record[endedAt]} != null ]] || record[endedAt]=$now
  save_record || die "cannot write $job/record"
}

refuse_attempt() {
  clock
  new_record "$1" ended
  record[startedAt]=$now record[endedAt]=$now record[exitCode]=1
  ! is_past_setting_up || record[detached]=true
  note 0 "attempt $1"
  note 0 "$obstacle"
  say "$obstacle"
  save_cause "$obstacle"
  save_record
}

begin_attempt() {
  end_attempt
  make_room
  [[ -d $logs && -d $tpu_logs ]] || mkdir -p "$logs" "$tpu_logs"
  rm -rf "$job"/{beat/heartbeat,cause,finished}
  remove_started_containers
  enable_hugepages
  if is_past_setting_up || ! free_chips || ! have_image || ! mount_all; then
    refuse_attempt "$1"
    return
  fi
  start_supervisor "$1"
}

run_ready() {
  [[ -z $image ]] || exec_in_container -- "$ready"
  exec_beside_job "$ready"
}

await_ready() {
  local began=$SECONDS
  while load_record; do
    case ${record[state]}:${record[exitCode]} in
      running:*) bounded 30 run_ready &>/dev/null && return ;;
      ended:0) return ;;
      *)
        excerpt 0 "attempt ${record[attempt]}"
        die "$replica ended before it was ready (exit code ${record[exitCode]/null/unknown})"
        ;;
    esac
    ((SECONDS - began < ready_seconds)) || die "$replica is not ready after $ready_seconds seconds; if it needs longer, raise its readyTimeout"
    if ((SECONDS - began < 60)); then nap 0.25; else nap 2; fi
  done
  die "$replica was retired before it was ready"
}

# Sets $file to where the job's run has its latest attempt noted, which outlasts the record.
find_attempt_file() {
  local entry
  file=$job/attempt-of-
  for entry in "${job_env[@]}"; do [[ $entry != FLEET_RUN_ID=* ]] || file+=${entry#*=}; done
}

# Sets $attempt. A changed job has a new record, and must not repeat the numbers that its run has had on this host.
number_attempt() {
  local file last=0
  find_attempt_file
  [[ ! -s $file ]] || read -r last <"$file"
  attempt=$(($1 > last ? $1 : last + 1))
}

# What a job has done here may be known nowhere else.
keep_past() {
  local file
  ((record[attempt])) || return 0
  find_attempt_file
  echo "${record[attempt]}" >"$file"
  [[ ${record[exitCode]}:${record[stopped]}:${record[noticeAt]} != 0:false:null ]] || mv -f "$job/record" "$job/finished"
} 2>/dev/null

# start REPLICA HASH ATTEMPT [RECEIPT]
command_start() {
  select_job "$1"
  if ! { [[ -d $job ]] && lock_job && load_spec && load_record && [[ $hash == "$2" ]]; }; then
    die "$1 is not set up on this host with spec $2" 3
  fi
  if ((record[attempt] < $3)); then
    [[ -d $folder ]] || { unlock_job && command_retire "$1" && die "the folder of $1 has been deleted from this host" 3; }
    ((spec_version == 1)) || is_set_up || is_past_setting_up || die "the setup of $1 has not run since this host was rebooted" 3
    number_attempt "$3"
    note_work
    begin_attempt "$attempt" || die "cannot write $job/record"
    begin_results
  fi
  unlock_job
  (($# > 3)) || return 0
  [[ -z $ready ]] || await_ready
  printf '\n%s\n' "$4"
}

# stop REPLICA HASH ATTEMPT
command_stop() {
  select_job "$1"
  has_files || await_forgotten_jobs || exit
  [[ -d $job ]] && lock_job && load_spec && load_record || return 0
  [[ $hash == "$2" ]] && ((record[attempt] <= $3)) || return 0
  end_attempt
  await_devices
}

command_retire() {
  select_job "$1"
  has_files || await_forgotten_jobs || exit
  [[ -d $job ]] || return 0
  lock_job
  if load_spec && load_record; then end_attempt && keep_past; fi
  rm -f "$job/spec" "$job/record" "$job"/env.* "$job/setup-failures" || die "cannot retire $replica"
  unlock_job
  wake_watchers
}
