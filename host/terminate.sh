# shellcheck shell=sh disable=SC3043
# terminate.sh PATIENCE [TOLD ROOT...]: ends a job so that its trainer gets to save. With no ROOT, the job is this container.
#
# SIGTERM goes first to the savers: the outermost processes that handle it. Their workers and helpers live on until they
# have exited, and the shells above them are paused, so that no script goes on to its next line. Then the rest get it.
# TOLD are savers that hear of it some other way. SIGUSR1 calls it all off.

# For so many tenths of a second, a shell may put off its trap until the program that it is running has ended.
patience=$1
# A shutdown may signal this script along with the job.
trap '' TERM
told=" ${2-} " paused=' '

# Fails if the process is dead. A shell starts its background jobs with SIGQUIT ignored.
# A bash that has an EXIT trap catches every fatal signal, SIGALRM too, and runs that trap at once.
describe() {
  name='' state=Z parent=0 session='' handles=0 background=0 traps_exit=0
  while read -r key value _; do
    case $key in
      Name:) name=$value ;;
      State:) state=$value ;;
      PPid:) parent=$value ;;
      NSsid:) session=$value ;;
      SigIgn:) background=$((0x${value#????????????} >> 2 & 1)) handles=$((0x${value#????????????} >> 14 & 1)) ;;
      SigCgt:) handles=$((handles | 0x${value#????????????} >> 14 & 1)) traps_exit=$((0x${value#????????????} >> 13 & 1)) ;;
    esac
  done <"/proc/$1/status"
  [ "$state" != Z ]
} 2>/dev/null

# Sets $children.
children_of() {
  children=
  for list in "/proc/$1"/task/*/children; do
    # The process may have gone, and `read` then sets nothing.
    line=''
    read -r line <"$list"
    children="$children $line"
  done
} 2>/dev/null

# Sets $kind. A launcher that only waits for its child may not pass the signal on, and `timeout` passes it to everyone.
classify() {
  local waits_in='' words=''
  read -r waits_in <"/proc/$1/wchan"
  # Python's resource tracker ignores the signal, and ends only after its program.
  read -r words <"/proc/$1/cmdline"
  case $words in *from\ *.resource_tracker\ import\ *) name=tracker ;; esac
  case $session:$name:$handles:$waits_in in
    "$own_session":* | *:docker-init:* | *:tee:* | *:tracker:*) kind=bystander ;;
    *:sh:* | *:*[abdkz]sh:* | *.sh:*) kind=shell ;;
    *:timeout:* | *:sudo:* | *:uv:* | *:make:* | *:0:*) kind=plain ;;
    *:do_wait) kind=launcher ;;
    *) kind=saver ;;
  esac
} 2>/dev/null

holds_chips() {
  case $(ls -l "/proc/$1/fd" 2>/dev/null) in
    *'> /dev/accel'[0-9]* | *'> /dev/vfio/'[0-9]* | */libtpu_lockfile*) ;;
    *) return 1 ;;
  esac
}

# Whatever is above it, the outermost process that has the chips is the trainer.
find_trainer() {
  local child
  if holds_chips "$1"; then
    if describe "$1" && [ "$handles" = 1 ]; then savers="$savers $1"; fi
    return
  fi
  children_of "$1"
  for child in $children; do find_trainer "$child"; done
}

# Sorts a process and those below it into the lists. Succeeds if any of them handles the signal.
visit() {
  local child kind name handles background traps_exit below=1
  describe "$1" || return 1
  classify "$1"
  if [ "$kind" = saver ] || [ "${told#* "$1" }" != "$told" ]; then
    if [ "$background" = 1 ]; then helpers="$helpers $1"; else savers="$savers $1"; fi
    find_trainer "$1"
    return 0
  fi
  children_of "$1"
  for child in $children; do ! visit "$child" || below=0; done
  case $kind:$handles:$below in
    bystander:*) ;;
    launcher:*) savers="$savers $1" below=0 ;;
    shell:1:0) if [ "$traps_exit" = 1 ]; then shells="$shells $1"; else traps="$traps $1"; fi ;;
    shell:1:1) traps="$traps $1" putting_off="$putting_off $1" below=0 ;;
    shell:0:0) shells="$shells $1" ;;
    *) others="$others $1" ;;
  esac
  return "$below"
}

# A job may have become root through sudo.
send() {
  local signal="$1" pid
  shift
  for pid; do kill "-$signal" "$pid" || ! describe "$pid" || sudo -n kill "-$signal" "$pid"; done
} 2>/dev/null

tell() {
  local pid
  for pid; do
    [ "${told#* "$pid" }" != "$told" ] || send TERM "$pid"
    told="$told$pid "
  done
}

# Sets $busy to what these processes are running in the foreground.
find_foreground() {
  local pid child
  for pid; do
    children_of "$pid"
    for child in $children; do
      { describe "$child" && [ "$background" = 0 ] && [ "$name" != tee ]; } || continue
      busy="$busy $child"
      find_foreground "$child"
    done
  done
}

any_alive() {
  local pid
  for pid; do ! describe "$pid" || return 0; done
  return 1
}

# With --pid=host, the host's processes are listed too.
container_roots() {
  local pid ours
  ours=$(cat /proc/$$/cgroup)
  for pid in /proc/[0-9]*; do
    pid=${pid#/proc/}
    { describe "$pid" && [ "$(cat "/proc/$pid/cgroup")" = "$ours" ]; } || continue
    [ "$(cat "/proc/$parent/cgroup")" = "$ours" ] || echo "$pid"
  done
} 2>/dev/null

# shellcheck disable=SC2086 # Lists of pids.
main() {
  trap 'send CONT $paused; exit' USR1
  describe $$
  own_session=$session
  while :; do
    savers='' helpers='' traps='' putting_off='' shells='' others='' busy=''
    for root; do visit "$root"; done
    [ -n "$savers$helpers$traps$shells$others" ] || return 0
    if [ -z "$savers$helpers$traps" ]; then
      send TERM $others
      send CONT $paused
      sleep 0.1 || sleep 1
      continue
    fi
    paused="$paused$shells"
    send STOP $shells
    find_foreground $putting_off
    savers="$traps ${savers:-$helpers}"
    tell $savers
    send CONT $traps
    tenths=0
    while any_alive $savers; do
      [ $((tenths += 1)) != "$patience" ] || send TERM $busy
      sleep 0.1 || sleep 1
    done
  done
}

if [ $# -gt 2 ]; then
  shift 2
  main "$@"
else
  # Ending `docker exec` ends nothing in the container, but it does close our input.
  { (read -r _ <&3 || kill -USR1 $$) & } 3<&0
  # shellcheck disable=SC2046 # A list of pids.
  main $(container_roots)
fi
