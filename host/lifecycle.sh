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
  note_ending
  make_room
  mask_old_logs
  [[ -d $logs && -d $tpu_logs ]] || mkdir -p "$logs" "$tpu_logs"
  rm -rf "$job"/{beat/heartbeat,cause,finished}
  remove_started_containers
  enable_hugepages
  if is_past_setting_up || ! free_chips || ! have_image || ! mount_all; then
    refuse_attempt "$1"
    return
  fi
  note_given
  start_supervisor "$1"
}

is_settled() {
  check_fence
  ! load_record || [[ ${record[state]}:${record[unready]-} != running:true ]]
}

# await_ready MILLISECONDS
await_ready() {
  within "$1" is_settled
  [[ ${record[hash]-} == "$hash" ]] || die "$replica was retired before it was ready"
  [[ ${record[unready]-} && ${record[state]}:${record[exitCode]} != ended:0 ]] || return 0
  [[ ${record[state]} != running ]] || die "$replica is not ready after $((($1 + 999) / 1000)) seconds; if it needs longer, raise its readyTimeout"
  excerpt 0 "attempt ${record[attempt]}"
  die "$replica ended before it was ready (exit code ${record[exitCode]/null/unknown})"
}

# Sets $file to where the job's run has its latest attempt noted, which outlasts the record.
find_attempt_file() {
  local run_id
  find_run_id
  file=$job/attempt-of-$run_id
}

# Sets $earlier. A changed job has a new record, and must not repeat the numbers that its run has had on this host.
find_earlier_attempt() {
  local file
  earlier=0
  [[ ${record[state]} == staged ]] && load_spec || return 0
  find_attempt_file
  [[ ! -s $file ]] || read -r earlier <"$file"
}

# What a job has done here may be known nowhere else.
keep_past() {
  local file
  ((record[attempt])) || return 0
  note_ending
  find_attempt_file
  echo "${record[attempt]}" >"$file"
  [[ ${record[exitCode]}:${record[stopped]}:${record[noticeAt]} != 0:false:null ]] || mv -f "$job/record" "$job/finished"
} 2>/dev/null

# has_finished HASH ATTEMPT: whether that attempt, or a later one at the same work, has exited 0 and been retired.
has_finished() {
  read_record finished && ((record[attempt] >= $2)) || return
  if [[ $work && ${record[work]-} ]]; then [[ ${record[work]} == "$work" ]]; else [[ ${record[hash]} == "$1" ]]; fi
}

# start REPLICA HASH ATTEMPT GENERATION [MILLISECONDS]
command_start() {
  local generation=$4 hash='' work=''
  select_job "$1"
  raise_fence
  [[ -d $job ]] || die "$1 is not set up on this host with spec $2" 3
  lock_job
  check_fence
  load_spec && [[ $hash == "$2" ]] || work=
  ! has_finished "$2" "$3" || return 0
  { load_record && [[ $hash == "$2" ]]; } || die "$1 is not set up on this host with spec $2" 3
  if ((record[attempt] < $3)); then
    [[ -d $folder ]] || { unlock_job && retire_job && die "the folder of $1 has been deleted from this host" 3; }
    is_set_up || is_past_setting_up || die "the setup of $1 has not run since this host was rebooted" 3
    ((record[attempt])) || with_sync restore "$3" || { unlock_job && retire_job && die "$problem" 3; }
    check_fence
    begin_attempt "$3" || die "cannot write $job/record"
    begin_results
  fi
  unlock_job
  (($# == 4)) || await_ready "$5"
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

# Another point's `setup` may overwrite what this point's has made. An init has $named the jobs that stay, edited or not.
retire_job() {
  local point='' marks=()
  has_files || await_forgotten_jobs || exit
  [[ -d $job ]] || return 0
  lock_job
  check_fence
  if load_spec && load_record; then
    end_attempt && keep_past
    # The run may start elsewhere as soon as its record is gone.
    ((!record[attempt] || !${#sync[@]})) || sync_now
  fi
  [[ (-z $point && ! -e $job/point) || ${named-} == *" $replica "* ]] || marks=("$job"/{point,setup-{done,inputs,passed}})
  rm -f "${marks[@]}" "$job/spec" "$job/record" "$job"/env.* "$job/setup-failures" || die "cannot retire $replica"
  unlock_job
  wake_watchers
}

# retire REPLICA GENERATION
command_retire() {
  local generation=$2
  raise_fence
  select_job "$1"
  retire_job
}
