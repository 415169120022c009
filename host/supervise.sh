# The supervisor: one for each running job. It sleeps on a FIFO, to which its helpers and `stop` write events.

checkpoint_ms=$((65 * 60 * 1000))
stuck_ms=$((2 * 60 * 1000))

# Runs process $1 and reports its exit. Its output goes to stdout; stderr gets bash's remark on a process that is killed.
run_process() {
  trap : TERM HUP INT
  (
    echo up >&"$events"
    exec {events}>&-
    job_environment "$1"
    cd "$folder" || exit
    [[ -z $image ]] || exec_container "$1"
    exec_with "$users_path" "${environment[@]}" -- "$setsid" "$BASH" -c "$command"
  ) 2>&1
  echo "exit $1 $?" >&"$events"
}

# The job starts only once the first answer is in, so that no later notice is mistaken for an old one.
watch_maintenance() {
  (
    unlock_job
    watch_notice maintenance-event TERMINATE_ON_HOST_MAINTENANCE ''
  ) &>/dev/null &
  pollers+=($!)
  read -r -t 0.5 -u "$events" _
}

launch() {
  local index output
  setsid=$(command -v setsid)
  for ((index = 0; index < processes; index++)); do
    note "$index" "attempt ${record[attempt]}"
    exec {output}> >(pump "$index" {events}>&-)
    pumps+=($!)
    # Without job control, a background process would start with SIGINT ignored.
    set -m
    run_process "$index" >&"$output" {output}>&- &
    set +m
    running[index]=$!
    exec {output}>&-
  done
  watch_notice preempted TRUE FALSE &
  pollers+=($!)
  helpers=" ${pumps[*]} ${running[*]} ${pollers[*]} "
}

# Sends SIGTERM to each of the job's processes, once.
terminate() {
  local each
  if [[ $image ]]; then
    for each in "${!running[@]}"; do
      [[ ${told[each]-} ]] || ! terminate_container "$each" || told[each]=1
    done
  elif ((!terminated && started == processes)); then
    terminated=1
    find_descendants $$
    spare_tee
    signalled=("${tree[@]}")
    send TERM "${signalled[@]}"
  fi
}

# Asks the job to end, and allows it at most $1 milliseconds more.
wind_down() {
  clock
  if ((!deadline || now + $1 < deadline)); then deadline=$((now + $1)); fi
}

on_exit() {
  unset "running[$1]"
  (($2 != 0)) && [[ ${record[exitCode]} == null ]] || return 0
  clock
  record[exitCode]=$2 record[endedAt]=$now
  # After a notice the others are saving their work, and keep their time.
  ((deadline || ${#running[@]} == 0)) || wind_down "$grace_ms"
}

# `init` may have changed onNotice and stopGrace since the start. A later release's spec must not end this supervisor.
reload_spec() { if (load_spec); then load_spec; fi; }

on_notice() {
  reload_spec
  [[ $on_notice == signal && ${record[noticeAt]} == null ]] || return 0
  clock
  record[noticeAt]=$now
  save_record
  note 0 "this host is about to be preempted or maintained"
  ((deadline)) || deadline=$never
}

on_stop() {
  reload_spec
  clock
  # It has saved on a notice and carried on, so it has new work to save.
  if ((deadline == never && now - record[noticeAt] > grace_ms)); then terminated=0 told=(); fi
  # A job that has already failed was not stopped by us, even if some of its processes linger.
  if [[ ${record[exitCode]} == null ]]; then
    record[stopped]=true
    save_record
  fi
  wind_down "$grace_ms"
}

# Sets $event to the words of the next line, and fails if none comes within $1 seconds.
read_event() {
  local line='' rest=''
  # A read that times out may have taken the start of a line. The rest is there, since lines are written whole.
  IFS= read -r -t "$1" -u "$events" line || [[ -z $line ]] || IFS= read -r -t 1 -u "$events" rest
  # shellcheck disable=SC2206 # A word and numbers.
  event=($line$rest)
  ((${#event[@]}))
}

handle_next_event() {
  local event index patience=60
  ((!deadline)) || patience=0.1
  if read_event "$patience"; then
    case ${event[0]} in
      up) started=$((started + 1)) ;;
      exit) on_exit "${event[1]}" "${event[2]}" ;;
      notice) on_notice ;;
      stop) on_stop ;;
      shutdown) ((deadline)) || wind_down "$grace_ms" ;;
    esac
    return
  fi
  for index in "${!running[@]}"; do
    alive "${running[index]}" || read -r -t 0 -u "$events" || on_exit "$index" 137
  done
}

await_end() {
  while ((${#running[@]})) || ! all_dead "${signalled[@]}"; do
    handle_next_event
    ((deadline)) || continue
    # Only shells' orphans are left. They may be checkpointing, but not for ever.
    ((${#running[@]})) || wind_down "$checkpoint_ms"
    terminate
    clock
    ((now < deadline)) || return 0
  done
}

settle_exit_code() {
  clock
  [[ ${record[endedAt]} != null ]] || record[endedAt]=$now
  [[ ${record[exitCode]} == null ]] || return 0
  # A job that saves and exits 0 as the machine shuts down has not finished.
  record[exitCode]=$((${#running[@]} ? 137 : shutting_down ? 143 : 0))
}

# A filter such as `2> >(tee errors)` may still be passing on the job's last words.
await_filters() {
  find_descendants $$
  within 200 all_dead "${tree[@]}" && return
  spare_tee
  send KILL "${tree[@]}"
  find_descendants $$
  within 5000 all_dead "${tree[@]}"
}

# A process that is stuck in the kernel still holds the chips, so its job has not ended, and this fails.
clear_away() {
  kill -KILL "${pollers[@]}"
  await_filters
  if ! within "$stuck_ms" killed find_descendants $$; then
    identify "${tree[@]}" >"$job/strays"
    return 1
  fi
  [[ -z $image ]] || within "$stuck_ms" remove_containers || return
  within 10000 all_dead "${pumps[@]}" || kill -KILL "${pumps[@]}" || :
}

# supervise REPLICA ATTEMPT LOCK: `start` lends its lock until the record is written, and waits for stdout to close.
command_supervise() {
  local running=() pumps=() pollers=() signalled=() told=() started=0 terminated=0 shutting_down=0
  local deadline=0 never=$((1 << 62))
  select_job "$1"
  job_lock=$3
  load_spec && exec {events}<>"$job/events" || exit
  watch_maintenance
  trap '' PIPE
  new_record "$2" running
  alive $$
  clock
  record[pid]=$$ record[pidStart]=$process_start record[startedAt]=$now
  save_record || exit
  unlock_job
  echo started
  exec >/dev/null 2>&1
  trap - PIPE
  ulimit -S -c 0
  trap 'shutting_down=1; echo shutdown >&"$events"' TERM
  launch
  await_end
  settle_exit_code
  # Otherwise the job shows as lost, with its exit code, and the next stop says what is in the way.
  if clear_away; then
    note 0 "ended with exit code ${record[exitCode]}"
    record[state]=ended
  fi
  save_record
}
