# shellcheck shell=sh
# command.sh [setup]: runs $TPU_FLEET_COMMAND strictly, on a host or in a container.
# A job that has only put its work in the background has not finished, and no exit code will ever come from that work.

# shellcheck disable=SC2016 # For the inner shell.
run_strictly() {
  if tpu_fleet_bash=$(command -v bash || command -pv bash); then
    # Under -c, bash forgets how a background pipeline has ended, but for its last process.
    exec "$tpu_fleet_bash" -s <<EOF
exec </dev/null; . "\${TPU_FLEET_SHELL%/*}/strict.sh"; BASH_ARGV0=bash; eval "\$tpu_fleet_command"; tpu_fleet_end $1; exit
EOF
  fi
  # As tpu_fleet_end in strict.sh does, it asks after background work that has failed already.
  exec sh -c 'tpu_fleet_until=$(($(date +%s) + $1)) && shift
    (set -o pipefail) 2>/dev/null && set -o pipefail
    set -e
    eval "$TPU_FLEET_COMMAND"
    case ${!-}:$TPU_FLEET_COMMAND in :* | *wait* | *kill*) exit 0 ;; esac
    [ "$(date +%s)" -ge "$tpu_fleet_until" ] || { sleep 1 && kill -0 $! 2>/dev/null; } || wait $!' sh "$1"
}

[ "${1-}" != setup ] || run_strictly 0
tpu_fleet_brief_seconds=10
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

# Sets $children.
children_of() {
  children=
  for list in "/proc/$1"/task/*/children; do
    read -r line <"$list"
    children="$children $line"
  done
} 2>/dev/null

# Sets $left to the orphans, which come to this shell or to the container's init, and $settling to those of them that
# are about to end by themselves: filters, and libraries' helpers. It forks nothing, so that none has time to crash.
find_orphans() {
  left='' settling=''
  children_of $$
  orphans=$children
  if read -r name <"/proc/$PPID/comm" && [ "$name" = docker-init ]; then
    children_of "$PPID"
    orphans="$orphans $children"
  fi
  for pid in $orphans; do
    words='' filter=''
    [ ! -p "/proc/$pid/fd/0" ] || filter=1
    read -r words <"/proc/$pid/cmdline"
    # Its command line is no test of life, being empty for a moment as it starts a program.
    read -r stat <"/proc/$pid/stat" || continue
    # shellcheck disable=SC2086 # As in birth_of.
    set -- ${stat##*) }
    # The kernel sets this flag as a process begins to exit, before its command line and its files are gone.
    [ $(($7 & 4)) = 0 ] || continue
    case $pid:$filter:$words in
      "$$":*) ;;
      *:1:* | *multiprocessing.* | *metrics_reporter* | *wandb-core*) settling="$settling $pid" ;;
      *) left="$left $pid" ;;
    esac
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

describe() { tr '\0\n' '  ' 2>/dev/null <"/proc/$1/cmdline" | sed 's/ *$//'; }

find_orphans
read -r ended _ </proc/uptime
ended=${ended%.*}
birth_of $$
brief=$((ended - born < tpu_fleet_brief_seconds))
# These hand the work to a daemon, so it leaves no orphan here.
[ "$brief" = 0 ] || case $TPU_FLEET_COMMAND in
  *systemd-run*--wait* | *systemd-run*--scope*) ;;
  *tmux\ new* | *tmux\ send* | *screen\ -[dS]* | *systemd-run* | *systemctl\ *start\ * | *\ at\ now* | *compose*\ up\ -d*)
    refuse "it was handed to a daemon"
    ;;
esac

# What was started at the very end gets 30 s, in which a framework would be imported and take the chips.
tenths=0
while [ $((tenths += 1)) -le 300 ]; do
  [ "$tenths" -lt 50 ] || left="$left$settling" settling=''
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
