# shellcheck shell=sh
# command.sh [setup]: runs $TPU_FLEET_COMMAND strictly, on a host or in a container.
# A job that has only put its work in the background has not finished, and no exit code will ever come from that work.

# run_strictly SECONDS
run_strictly() {
  read -r tpu_fleet_now _ </proc/uptime
  # shellcheck disable=SC2016 # For the inner shell.
  set -- 'exec </dev/null; . "${TPU_FLEET_SHELL%/*}/strict.sh"; eval "$tpu_fleet_script"; tpu_fleet_end '$((${tpu_fleet_now%.*} + $1))
  tpu_fleet_bash=$(command -v bash || command -pv bash) || exec sh -c "$1"
  # Under -c, bash forgets how a background pipeline has ended, but for its last process.
  exec "$tpu_fleet_bash" -s <<EOF
BASH_ARGV0=bash; $1; exit
EOF
}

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

describe() { tr '\0\n' '  ' 2>/dev/null <"/proc/$1/cmdline" | sed 's/ *$//'; }

list_descendants() {
  children_of "$1"
  for child in $children; do echo "$child $(describe "$child")" && (list_descendants "$child"); done
}

# Work that is handed to a daemon leaves no orphan here. This prints an id and a name for each piece of work that
# a daemon has, if the script runs that daemon's client.
list_daemons_work() (
  for service in ${TPU_FLEET_SERVICES-}; do
    case $service in
      tmux | screen | at)
        for file in /proc/[0-9]*/comm; do
          pid=${file%/*} name=''
          read -r name <"$file"
          case $service:$name in 'tmux:tmux: server' | screen:screen | at:atd) list_descendants "${pid#/proc/}" ;; esac
        done
        [ "$service" != at ] || atq | sed 's/[[:space:]].*/ a job of at/'
        ;;
      systemd)
        for manager in --system --user; do
          systemctl "$manager" list-units --type=service,timer --state=running,activating,waiting --plain --no-legend
        done | sed -E '/^(tpu-fleet|user@|systemd-)/d; s/^([^ ]+).*/\1 \1/'
        ;;
      compose)
        set -- docker ps --filter label=com.docker.compose.project --format '{{.ID}} {{.Names}}'
        "$@" || sudo -n "$@"
        ;;
    esac
  done
) 2>/dev/null

[ "${1-}" != setup ] || run_strictly 0
tpu_fleet_brief_seconds=10
tpu_fleet_earlier_work=${TPU_FLEET_SERVICES:+$(PATH=$PATH:/usr/bin:/bin list_daemons_work)}
# This shell's own remark on a command that is killed goes nowhere.
{ (run_strictly "$tpu_fleet_brief_seconds" 2>&3 3>&-); } 3>&2 2>/dev/null || exit

PATH=$PATH:/usr/bin:/bin

# Sets $born, in seconds since the boot.
birth_of() {
  read -r stat <"/proc/$1/stat" || return
  # shellcheck disable=SC2086 # Only numbers and a state letter follow the name.
  set -- ${stat##*) }
  born=$((${20} / 100))
} 2>/dev/null

# Whether it is a library's helper: by its program, or by the script, module or code that Python was given.
is_helper() {
  case $(tr '\0' '\n' <"/proc/$1/cmdline" | sed -n '1{/python[^/]*$/!{p;q;};d;};/^-/!{p;q;}') in
    'from multiprocessing.'* | *metrics_reporter* | *wandb-core) ;;
    *) return 1 ;;
  esac
}

# Sets $left to the orphans, which come to this shell or to the container's init, and $settling to those of them that
# are about to end by themselves: filters, and libraries' helpers. It lists them before it forks, so none has time to crash.
find_orphans() {
  living='' left='' settling=''
  children_of $$
  orphans=$children
  if read -r name <"/proc/$PPID/comm" && [ "$name" = docker-init ]; then
    children_of "$PPID"
    orphans="$orphans $children"
  fi
  for pid in $orphans; do
    read -r stat <"/proc/$pid/stat" || continue
    # shellcheck disable=SC2086 # As in birth_of.
    set -- ${stat##*) }
    # The kernel sets this flag as a process begins to exit, before its command line and its files are gone.
    [ $(($7 & 4)) = 0 ] || continue
    [ "$pid" = $$ ] || living="$living $pid"
  done
  for pid in $living; do
    if [ -p "/proc/$pid/fd/0" ] || is_helper "$pid"; then settling="$settling $pid"; else left="$left $pid"; fi
  done
} 2>/dev/null

holds_chips() (
  case $(ls -l "/proc/$1/fd") in *'> /dev/accel'[0-9]* | *'> /dev/vfio/'[0-9]* | */libtpu_lockfile*) exit ;; esac
  children_of "$1"
  for child in $children; do ! holds_chips "$child" || exit 0; done
  exit 1
) 2>/dev/null

# causes.sh knows this line and this exit code.
refuse() {
  echo "tpu-fleet: the command ended with its work still in the background ($1): run that in the foreground, with no &, nohup, tmux or -d" >&2
  exit 78
}

find_orphans
read -r ended _ </proc/uptime
ended=${ended%.*}
birth_of $$
brief=$((ended - born < tpu_fleet_brief_seconds))
# A daemon takes a moment to start what it is handed.
[ "$brief" = 0 ] || [ -z "${TPU_FLEET_SERVICES-}" ] || for pause in 0 0.2 0.8; do
  sleep "$pause"
  handed=$(list_daemons_work | while read -r id name; do
    printf '%s\n' "$tpu_fleet_earlier_work" | cut -d ' ' -f 1 | grep -qxF "$id" || { echo "$name" && break; }
  done)
  [ -z "$handed" ] || refuse "$handed"
done

# What was started at the very end gets 30 s, in which a framework would be imported and take the chips.
while read -r now _ </proc/uptime && [ "${now%.*}" -le $((ended + 30)) ]; do
  [ "${now%.*}" -le $((ended + 5)) ] || left="$left$settling" settling=''
  unsettled=$settling
  for pid in $left; do
    if [ "$brief" = 1 ] || holds_chips "$pid"; then refuse "$(describe "$pid")"; fi
    if birth_of "$pid" && [ "$born" -ge $((ended - 5)) ]; then unsettled=1; fi
  done
  [ -n "$unsettled" ] || break
  sleep 0.1
  find_orphans
done
exit 0
