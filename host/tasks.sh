# An init is done by a worker that outlives its caller, and the host's reports say how far it has got.
# $root/init names the latest worker and its request, and $root/init.log has what that worker has said.

# doing STEP [REPLICA [PID]]: what a process is busy with, for as long as it lives.
doing() {
  alive "${3-$$}"
  clock
  [[ -d $root/doing ]] || mkdir -p "$root/doing"
  replace "$root/doing/${3-$$}" "$boot_id $process_start $now $1 ${2-}" && wake_watchers
} 2>/dev/null

# Sets $tasks, for the report.
list_tasks() {
  local file boot start since step replica line text
  tasks=
  for file in "$root"/doing/*; do
    [[ ${file##*/} != *.* ]] || continue
    { read -r boot start since step replica <"$file"; } 2>/dev/null || continue
    if ! alive "${file##*/}" || [[ "$boot $start" != "$boot_id $process_start" ]]; then
      rm -f "$file"
      continue
    fi
    line=
    if [[ $step == setup && $replica ]] && select_job "$replica" && ! { read_record && is_from_first_release; }; then
      line=$(recent 0 2048 setup | tail -n 1)
      line=${line#\[tpu-fleet *] }
    fi
    json_text "${line:0:200}"
    tasks+=",{\"step\":\"$step\",\"since\":$since,\"replica\":\"$replica\",\"line\":\"$text\"}"
  done
}

# An earlier worker with the same jobs may finish its `setup`. One with other jobs is ended, since its `setup` may hang.
take_turn() {
  local holder start timer theirs
  exec {init_lock}>>"$root/lock" || exit
  if ! flock -n "$init_lock"; then
    read -r holder start timer theirs <"$root/lock"
    # After that read, so that the holder is no later worker.
    check_fence
    if [[ $theirs != "$1" ]] || ! alive "$timer"; then
      say "ending an earlier init, whose request is out of date"
      # A dpkg that is killed must be mended by hand.
      within 300000 unlocked /var/lib/dpkg/lock{,-frontend}
      if alive "$holder" && [[ $process_start == "$start" ]]; then find_descendants "$holder" && send KILL "$holder" "${tree[@]}"; fi
    fi
    flock "$init_lock" || exit
  fi
  alive $$
  echo "$$ $process_start $PPID $1" >"$root/lock"
  check_fence
}

# Keeps the result before the task goes, so that every report has one or the other.
end_work() {
  local status=$? failed='' count=0
  if holds "$root/init" "$this_init" && read_fence && ((generation == fence)); then
    if ((status)); then
      [[ ! -f $root/failure ]] || read -r failed count _ <"$root/failure"
      [[ $failed == "$generation" ]] || count=0
      clock
      replace "$root/failure" "$generation $((count + 1)) $now $(tail -c 4096 "$root/init.log" | base64 -w 0)"
    else
      renew "$root/prepared" "$boot_id $generation" && { [[ ! -f $root/failure ]] || rm -f "$root/failure"; } || status=1
    fi
  else
    status=
  fi
  rm -f "$root/doing/$$" "$root/doing/$PPID"
  [[ -z $status ]] || echo "tpu-fleet-exit $status" >&2
  wake_watchers
}

# work GENERATION THIS_INIT SUM: the worker. Its child does the work, so that even a child's death has a result.
command_work() {
  local identity logins='' wanted=' ' specs=() request putting_back=0 child=''
  generation=$1 this_init=$2
  exec >/dev/null
  trap end_work EXIT
  trap '[[ -z $child ]] || kill -- "-$child"; die "init did not finish in time, or was interrupted" 124' TERM
  read_request
  take_turn "$3"
  set -m
  prepare_host </dev/null {init_lock}>&- &
  set +m
  child=$!
  wait "$child"
}

# Becomes the worker's `timeout`, once the reports list the task and the fence is raised. Prints $this_init then.
begin_work() {
  local pid=$BASHPID
  make_room
  { renew "$root/identity" "$identity" && doing init '' "$pid"; } || die "cannot write to $root"
  raise_fence
  alive "$pid"
  this_init="$pid $process_start $boot_id $generation $1"
  { rm -f "$root/init.log" && : >"$root/init.log" && echo "$this_init" >"$root/init"; } || die "cannot write to $root"
  exec 2>>"$root/init.log" {accepting}>&-
  echo "$this_init"
  umask "$login_umask"
  exec setsid timeout -k 10 1800 "$BASH" "$root/runner" work "$generation" "$this_init" "$1" <<<"$request"
}

is_at_work() {
  local pid start boot
  read -r pid start boot _ <<<"$1"
  alive "$pid" && [[ "$start $boot" == "$process_start $boot_id" ]]
}

# Passes on what the worker has said, and exits as it has. Returns only while the worker is at work.
relay_work() {
  local line is_alive=0
  is_at_work "$this_init" && is_alive=1
  while IFS= read -r -u "$said" line; do
    [[ $line != 'tpu-fleet-exit '* ]] || exit "${line#* }"
    printf '%s\n' "$line" >&2
  done
  printf %s "$line" >&2
  ((is_alive)) || { check_fence && die "init was cut short, or cannot write to $root"; }
  return 1
}

# init GENERATION MILLISECONDS: joins the worker that has this very request, or begins one, and waits for so long.
command_init() {
  local generation=$1 identity logins='' wanted='' specs=() request putting_back sum latest='' accepting said
  read_request
  check_fence
  keep_pulse
  sum=$(cksum <<<"$request")
  { exec {accepting}>>"$root/accepting" && flock -w 60 "$accepting"; } || die "cannot lock $root"
  check_fence
  [[ ! -f $root/init ]] || read -r latest <"$root/init"
  if [[ $latest == *" $generation $sum" && -f $root/doing/${latest%% *} ]] && is_at_work "$latest"; then
    say "waiting for an earlier init to finish"
  else
    # A nap on the worker's pipe ends as the worker does.
    exec {silence}< <(begin_work "$sum")
    read -r -u "$silence" latest || { check_fence && exit 1; }
  fi
  exec {said}<"$root/init.log" {accepting}>&-
  this_init=$latest
  within "$2" relay_work || :
}
