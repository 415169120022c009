# shellcheck shell=sh disable=SC3043
# Sourced by the shell that runs a `command` or `setup`, so that no failure in it passes for success. That is bash,
# or the sh of an image that has none. It shares that shell with the user's script, hence the long names.

# fleet/strict-script.ts makes the script, where the user's own text needs anything added.
# shellcheck disable=SC2034,SC2153 # The runner sets them, and command.sh runs the script.
tpu_fleet_command=$TPU_FLEET_COMMAND tpu_fleet_script=${TPU_FLEET_SCRIPT:-$TPU_FLEET_COMMAND}
tpu_fleet_lines=" ${TPU_FLEET_LINES-} "
unset TPU_FLEET_COMMAND TPU_FLEET_SCRIPT TPU_FLEET_LINES TPU_FLEET_SERVICES
# PID:LINE for each background job that has not been waited for, and PID:SIGNAL for each that the script has signalled.
tpu_fleet_jobs='' tpu_fleet_signalled='' tpu_fleet_has_blamed=''
# The jobs whose end the script awaits without `wait`, as with `tail --pid`.
tpu_fleet_followed=''
# The script may change IFS.
tpu_fleet_spaces=$IFS

# tpu_fleet_blame STATUS LINE [COMMAND]: causes.sh knows these words.
tpu_fleet_blame() {
  local line="${tpu_fleet_lines##* "$2":}"
  # shellcheck disable=SC3028
  case $-:${BASHPID-$$}:$tpu_fleet_has_blamed in *e*:$$:) tpu_fleet_has_blamed=1 ;; *) return 0 ;; esac
  # Of one plain command there is nothing to tell.
  case $tpu_fleet_command in *[";|&
"]*[![:space:]]*) ;; *) return 0 ;; esac
  line=${line%% *}
  # shellcheck disable=SC2016 # As command.sh has it.
  case ${line:=$2}:${3-} in
    0:*) echo "tpu-fleet: a background job failed with exit code $1" ;;
    *':eval "$tpu_fleet_script"') echo "tpu-fleet: the last command, a test, failed with exit code $1: add || true to allow that" ;;
    *) echo "tpu-fleet: line $line failed with exit code $1: $(printf '%s\n' "$tpu_fleet_command" | command -p sed -n "${line}p")" ;;
  esac
}

tpu_fleet_is_alive() { command kill -0 "$1" 2>/dev/null; }

# tpu_fleet_forget PID
tpu_fleet_forget() {
  local IFS="$tpu_fleet_spaces" job all="$tpu_fleet_jobs"
  tpu_fleet_jobs=
  for job in $all; do [ "${job%:*}" = "$1" ] || tpu_fleet_jobs="$tpu_fleet_jobs $job"; done
}

# tpu_fleet_collect PID:LINE: waits for a background job, and fails if it did, unless by the script's own signal.
tpu_fleet_collect() {
  local status=0 pid="${1%:*}" shell is_job=1
  # 127 is also the answer for a job that the script has disowned or waited for, or that is another subshell's.
  IFS=' ' read -r shell _ </proc/self/stat
  # shellcheck disable=SC3044
  if [ -n "${BASH-}" ]; then disown -h "$pid" 2>/dev/null; else [ "$shell" = $$ ]; fi || is_job=0
  command wait "$pid" 2>/dev/null || status=$?
  [ "$is_job:$status" != 0:127 ] || status=0
  # If it is alive, a trap has cut the wait short.
  ! tpu_fleet_is_alive "$pid" || return "$status"
  tpu_fleet_forget "$pid"
  [ "$status" != 0 ] || return 0
  [ "$status" -le 128 ] || case "$tpu_fleet_signalled " in
    *" $pid:$((status - 128)) "* | *" $pid:$(command kill -l "$status" 2>/dev/null) "*) return 0 ;;
  esac
  tpu_fleet_blame "$status" "${1#*:}" >&2
  return "$status"
}

# The shell's own `wait` gives the status of only the last job that it names, and succeeds if it names none.
wait() {
  local IFS="$tpu_fleet_spaces" job status=0
  case ${1-} in -*)
    command wait "$@" && return
    status=$?
    # `wait -n` has told the script of a failure, and does not say whose.
    for job in $tpu_fleet_jobs; do tpu_fleet_is_alive "${job%:*}" || tpu_fleet_forget "${job%:*}"; done
    return "$status"
    ;;
  esac
  for job; do
    tpu_fleet_forget "$job"
    command wait "$job" && continue
    status=$?
    ! tpu_fleet_is_alive "$job" || return "$status"
  done
  [ $# = 0 ] || return "$status"
  for job in $tpu_fleet_jobs; do
    tpu_fleet_collect "$job" && continue
    status=$?
    ! tpu_fleet_is_alive "${job%:*}" || return "$status"
  done
  # Those that `eval` or a sourced file started are known only to the shell, and only bash can list them here.
  for job in $(jobs -p); do tpu_fleet_collect "$job:0" || status=$?; done
  [ -n "${BASH-}" ] || command wait
  return "$status"
}

# tpu_fleet_signal PROGRAM ARGUMENT...: notes the jobs that it hits: those that it names, and those that end at once.
tpu_fleet_signal() {
  local IFS="$tpu_fleet_spaces" job living='' signal=TERM status=0
  case ${2-} in -s | -n | --signal) signal=${3-} ;; -[0-9]* | -[A-Z][A-Z]*) signal=${2#-} ;; esac
  for job in $tpu_fleet_jobs $(jobs -p); do ! tpu_fleet_is_alive "${job%:*}" || living="$living ${job%:*}"; done
  command "$@" || status=$?
  [ -n "$living" ] && [ "$signal" != 0 ] || return "$status"
  command -p sleep 0.5 || :
  for job in $living; do
    case " $* " in *" $job "*) ;; *) ! tpu_fleet_is_alive "$job" || continue ;; esac
    tpu_fleet_signalled="$tpu_fleet_signalled $job:${signal#SIG}"
  done
  return "$status"
}

kill() { tpu_fleet_signal kill "$@"; }
if command -v pkill >/dev/null; then pkill() { tpu_fleet_signal pkill "$@"; }; fi
if command -v killall >/dev/null; then killall() { tpu_fleet_signal killall "$@"; }; fi

# tpu_fleet_end SECONDS: asks after the jobs that the script has followed to their end. A script that ends before that
# time since the boot has its work in the background, so all of its jobs are asked after.
tpu_fleet_end() {
  local IFS="$tpu_fleet_spaces" job now
  for job in $tpu_fleet_jobs; do
    case $tpu_fleet_followed in *" ${job%:*} "*) tpu_fleet_is_alive "${job%:*}" || tpu_fleet_collect "$job" || exit ;; esac
  done
  read -r now _ </proc/uptime
  [ "${now%.*}" -lt "$1" ] || return 0
  for job in $tpu_fleet_jobs; do ! tpu_fleet_is_alive "${job%:*}" || { command -p sleep 1 && break; }; done
  for job in $tpu_fleet_jobs; do tpu_fleet_is_alive "${job%:*}" || tpu_fleet_collect "$job" || exit; done
}

set -e
# shellcheck disable=SC3040,SC3041,SC3047
if [ -n "${BASH-}" ]; then
  set -E -o pipefail
  # The redirection keeps this out of `set -x`.
  trap '{ tpu_fleet_blame $? $LINENO "$BASH_COMMAND"; } 2>/dev/null' ERR
elif (set -o pipefail) 2>/dev/null; then
  set -o pipefail
fi
