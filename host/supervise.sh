# The supervisor: one for each running job. It sleeps on a FIFO, to which its helpers and `stop` write events.

checkpoint_ms=$((65 * 60 * 1000))
stuck_ms=$((2 * 60 * 1000))
# A job that is still running this long after a notice, and past its stopGrace, is no longer saving.
saving_ms=$((2 * 60 * 1000))
# Maintenance is announced at most this far ahead.
notice_ms=$((60 * 60 * 1000))
chores_seconds=10

# rt_sigprocmask(SIG_BLOCK, SIGHUP). A launcher such as `timeout` stops ignoring a signal, and leaves it blocked.
# shellcheck disable=SC2016 # For Perl.
block_hangup='syscall $ARGV[0] eq "x86_64" ? 14 : 135, 0, my $set = pack("Q", 1), 0, 8;'
# systemd sets this in a service, to which no SIGHUP comes.
[[ -z ${INVOCATION_ID-} ]] || block_hangup=';'

exec_process() {
  local shell=("$BASH" -c "$command")
  cd "$folder" || exit
  [[ -z $image ]] || exec_container "$1"
  job_environment "$1"
  if ((strict)); then
    environment+=("TPU_FLEET_COMMAND=$command" "${command_env[@]}" PERL_BADLANG=0)
    shell=("$(type -P perl)" -e "$block_hangup" -e "$adopt_pl" "$HOSTTYPE" "$BASH" "$root/shell/command.sh")
  fi
  exec_with "$users_path" "${environment[@]}" -- "$(type -P setsid)" "${shell[@]}"
}

# Runs process $1 and reports its exit. Its output goes to stdout; stderr gets bash's remark on a process that is killed.
# The job ignores SIGHUP, as under nohup: only a shutdown sends that, right after the SIGTERM on which the job saves.
run_process() {
  local status was_signalled=0
  trap '' HUP
  trap 'was_signalled=1' TERM INT
  (exec {events}>&- && exec_process "$1") 2>&1
  status=$?
  if ((was_signalled)) && [[ $image ]]; then
    follow_container "$1" 2>&1
    status=$?
  fi
  echo "exit $1 $status" >&"$events"
}

# The job starts only once the first answer is in, so that no later notice is mistaken for an old one.
watch_maintenance() {
  watch_notice maintenance-event TERMINATE_ON_HOST_MAINTENANCE '' &>/dev/null &
  pollers+=($!)
  read_fifo "$events" 0.5
}

launch() {
  local index output
  raise_limits
  label_containers
  [[ $image || ${INVOCATION_ID-} ]] || shield_tee
  for ((index = 0; index < processes; index++)); do
    note "$index" "attempt ${record[attempt]}"
    [[ -z $point ]] || note "$index" "point $point"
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
  helpers+="${pumps[*]} ${running[*]} ${pollers[*]} "
}

run_ready() {
  [[ -z $image ]] || exec_in_container -- "$ready"
  exec_beside_job "$ready"
}

# Reads the spec for each try, since `init` may change the command.
check_ready() {
  until load_spec && { [[ -z $ready ]] || bounded 30 run_ready; }; do
    if ((SECONDS < 60)); then nap 0.25; elif ((SECONDS < ready_seconds)); then nap 2; else nap 10; fi
    alive $$ || return
  done
  echo ready 1<>"$job/events"
}

# Keeps a checker at work while the job is unready. One that outlasted the job would be taken for a part of it.
tend_checker() {
  if [[ ${record[unready]-} ]] && ((!deadline && ${#running[@]})); then
    { [[ $checker ]] && alive "$checker"; } || { check_ready {events}>&- & checker=$!; }
  elif [[ $checker ]]; then
    if alive "$checker"; then kill -STOP "$checker" && find_descendants "$checker" && send KILL "$checker" "${tree[@]}"; fi
    checker=
  fi
}

# Asks the job to end, and allows it at most $1 milliseconds more.
wind_down() {
  clock
  if ((!deadline || now + $1 < deadline)); then deadline=$((now + $1)); fi
}

on_exit() {
  unset "running[$1]"
  clock
  if (($2 == 0)); then
    # The others may be waiting for this one.
    if ((${#running[@]})) && [[ ${record[firstEndedAt]} == null ]]; then record[firstEndedAt]=$now && save_record; fi
    return 0
  fi
  [[ ${record[exitCode]} == null ]] || return 0
  record[exitCode]=$2 record[endedAt]=$now culprit=$1
  # After a notice the others are saving their work, and keep their time.
  ((deadline || ${#running[@]} == 0)) || wind_down "$grace_ms"
}

# `init` may have changed onNotice and stopGrace since the start. A later release's spec must not end this supervisor.
reload_spec() { if (load_spec); then load_spec; fi; }

# has_carried_on MILLISECONDS: whether a notice is that old, and its stopGrace is over too. There is then new work to save.
has_carried_on() {
  clock
  ((deadline == never)) && ((now - record[noticeAt] > (grace_ms > $1 ? grace_ms : $1)))
}

# begin_saving WHY: asks the job to end, with no time limit.
begin_saving() {
  [[ ${record[noticeAt]} == null ]] || { has_carried_on "$saving_ms" && call_off_termination; } || return 0
  clock
  record[noticeAt]=$now
  save_record
  note 0 "$1"
  ((deadline)) || deadline=$never trap_patience=50
}

on_notice() {
  reload_spec
  [[ $on_notice == signal ]] || return 0
  notices[$1]=1
  begin_saving "this host is about to be preempted or maintained"
}

# A shutdown may come before its notice, or with none. Google cuts the power sooner than this limit; a reboot would not.
on_shutdown() {
  shutdown=heard
  reload_spec
  begin_saving "this host is shutting down"
  wind_down $((grace_ms + saving_ms))
}

# A job that has worked on through a notice which came to nothing is judged as if there had been none.
forget_notice() {
  ((${#running[@]})) && [[ ${record[exitCode]} == null ]] || return 0
  has_carried_on $((${#notices[@]} ? notice_ms : saving_ms)) || return 0
  call_off_termination
  deadline=0 trap_patience=10 record[noticeAt]=null
  save_record
  note 0 "the notice came to nothing, and the job has carried on"
}

on_stop() {
  reload_spec
  ! has_carried_on 0 || call_off_termination
  trap_patience=10
  # A job that has already failed was not stopped by us, even if some of its processes linger.
  if [[ ${record[exitCode]} == null ]]; then
    record[stopped]=true
    save_record
  fi
  wind_down "$grace_ms"
}

handle_next_event() {
  local event index patience=$chores_seconds
  ((!deadline)) || patience=0.1
  if read_fifo "$events" "$patience"; then
    # shellcheck disable=SC2206 # A word and numbers.
    event=($heard)
    case ${event[0]-} in
      exit) on_exit "${event[1]}" "${event[2]}" ;;
      notice) on_notice "${event[1]}" ;;
      withdrawn) unset "notices[${event[1]}]" ;;
      stop) on_stop ;;
      ready) unset "record[unready]" && save_record ;;
    esac
    return
  fi
  for index in "${!running[@]}"; do
    alive "${running[index]}" || read -r -t 0 -u "$events" || on_exit "$index" 137
  done
}

# Of the kernel's kills for memory, only the latest few can be the cause of a failure.
do_chores() {
  ((SECONDS >= chores_due)) || return 0
  chores_due=$((SECONDS + chores_seconds)) earlier_oom_kills=$oom_kills
  count_oom_kills
  trim_tpu_logs
  has_files || ((is_forgotten)) || { is_forgotten=1 && on_stop; }
}

await_end() {
  tend_checker
  while ((${#running[@]})) || is_terminating_on_host; do
    do_chores
    handle_next_event
    # Not as an event, since the exit of a shell that the same shutdown has killed may be ahead of that.
    [[ $shutdown != sent ]] || on_shutdown
    tend_checker
    ((deadline)) || continue
    # Only shells' orphans are left. They may be checkpointing, but not for ever.
    ((${#running[@]})) || wind_down "$checkpoint_ms"
    terminate
    clock
    ((now < deadline)) || return 0
    forget_notice
  done
}

# As command.sh does for the processes that a command leaves behind.
refuse_detached_container() {
  ((strict && !deadline)) && [[ ${record[exitCode]} == null ]] && find_started_containers && [[ $containers ]] || return 0
  clock
  ((now - record[startedAt] < 10000)) || chips_in_use || return 0
  record[exitCode]=78
  echo "tpu-fleet: the command ended with its work still in the background (a container): run that in the foreground, with no -d" >>"$logs/0.log"
}

settle_exit_code() {
  clock
  [[ ${record[endedAt]} != null ]] || record[endedAt]=$now
  [[ ${record[exitCode]} == null ]] || return 0
  # A job that saves and exits 0 as the machine shuts down has not finished.
  if ((${#running[@]})); then record[exitCode]=137; elif [[ $shutdown ]]; then record[exitCode]=143; else record[exitCode]=0; fi
}

# A filter such as `2> >(tee errors)` may still be passing on the job's last words.
await_filters() {
  find_descendants $$
  within 200 all_dead "${tree[@]}" && return
  spare_tidiers
  send KILL "${tree[@]}"
  find_descendants $$
  within 5000 all_dead "${tree[@]}"
}

# A process that is stuck in the kernel still holds the chips, so its job has not ended, and this fails.
clear_away() {
  kill -KILL "${pollers[@]}"
  call_off_termination
  find_descendants $$
  find_docker_clients
  await_filters
  if ! within "$stuck_ms" killed find_descendants $$; then
    identify "${tree[@]}" >"$job/strays"
    return 1
  fi
  [[ -z $image ]] || within "$stuck_ms" remove_containers || return
  within "$stuck_ms" end_started_containers || return
  within 10000 all_dead "${pumps[@]}" || kill -KILL "${pumps[@]}" || :
}

note_end() {
  local hint='' cause
  if [[ ${record[exitCode]} != 0 && ${record[stopped]} == false && ${record[noticeAt]} == null ]]; then
    explain "${record[exitCode]}" "$culprit" "attempt ${record[attempt]}" "$command" "$earlier_oom_kills"
    save_cause "$cause"
    [[ ${record[exitCode]}:$cause != '78:the command ended'* ]] || record[detached]=true
  fi
  note 0 "ended with exit code ${record[exitCode]}${hint:+: $hint}"
}

# Tells `start` who it is, and fails unless the record then names it.
await_record() {
  alive $$
  echo "supervisor $$ $process_start"
  exec >/dev/null 2>&1
  while read_fifo "$events" 90 && [[ $heard != recorded ]]; do :; done
  read_record && [[ ${record[pid]} == "$$" ]] && supervisor_alive
}

# supervise REPLICA
command_supervise() {
  local running=() pumps=() pollers=() terminators=() shutdown='' all_were_signalled=0 culprit=0 checker=''
  local deadline=0 never=$((1 << 62)) trap_patience=10 chores_due=0 oom_kills earlier_oom_kills
  local -A notices=()
  select_job "$1"
  load_spec && exec {events}<>"$job/events" || exit
  # In a service, a child of systemd's keeps the PAM session.
  find_descendants $$
  helpers+="${tree[*]} "
  watch_maintenance
  await_record || { kill -KILL "${pollers[@]}"; exit 1; }
  ulimit -S -c 0
  trap 'shutdown=${shutdown:-sent}; echo wake >&"$events"' TERM
  trap 'all_were_signalled=1' HUP
  count_oom_kills
  launch
  await_end
  refuse_detached_container
  settle_exit_code
  # Otherwise the job shows as lost, with its exit code, and the next stop says what is in the way.
  if clear_away; then
    trim_tpu_logs
    note_end
    record[state]=ended
  fi
  save_record
}
