# Sourced by the bash that runs a `command` or `setup`, so that no failure in it passes for success.
# It shares that shell with the user's script: hence the long names, and no =~, which would overwrite BASH_REMATCH.

# shellcheck disable=SC2153 # The runner sets it.
tpu_fleet_command=$TPU_FLEET_COMMAND
unset TPU_FLEET_COMMAND
mapfile -t -O 1 tpu_fleet_lines <<<"$tpu_fleet_command" || :
tpu_fleet_line=1 tpu_fleet_previous='' tpu_fleet_latest='' tpu_fleet_has_killed=0
# By pid, the line that started each background job that has not been waited for.
tpu_fleet_jobs=()

# tpu_fleet_blame STATUS LINE
tpu_fleet_blame() {
  [[ $- == *e* && $BASHPID == "$$" ]] || return 0
  # Of one plain command there is nothing to tell.
  [[ $tpu_fleet_command == *[$'\n;|&']*[![:space:]]* ]] || return 0
  echo "tpu-fleet: line $2 failed with exit code $1: ${tpu_fleet_lines[$2]-}"
  trap - ERR
}

# -e lets the `train` of `train && evaluate` fail. That is meant only where it is a question, or something answers for it.
tpu_fleet_broke_chain() {
  local IFS=' ' text
  text=" ${tpu_fleet_lines[*]:tpu_fleet_line:$1 > tpu_fleet_line ? $1 - tpu_fleet_line : 1} "
  case "$tpu_fleet_previous " in
    [\[\(]* | test\ * | *grep\ * | command\ -[vV]* | which\ * | type\ * | hash\ * | *kill\ * | *\ -q\ * | *null*) return 1 ;;
  esac
  case $text in
    *'||'* | *[\ \;]if\ * | *[\ \;]elif\ * | *[\ \;]while\ * | *[\ \;]until\ * | *' ! '*) return 1 ;;
  esac
  [[ $text == *'&&'* && $BASH_COMMAND != *'$?'* && ${tpu_fleet_lines[$1]-} != *([[:space:]])'||'* ]]
}

# tpu_fleet_step STATUS LINE: runs before each of the script's commands.
tpu_fleet_step() {
  if (($1)) && [[ $- == *e* ]] && ((${#FUNCNAME[@]} == 1)) && tpu_fleet_broke_chain "$2"; then
    tpu_fleet_blame "$1" "$tpu_fleet_line"
    exit "$1"
  fi
  # A process substitution sets $! as well.
  [[ ${!-} == "$tpu_fleet_latest" || $tpu_fleet_previous == *[\<\>]\(* ]] || tpu_fleet_jobs[$!]=$tpu_fleet_line
  [[ $BASH_COMMAND != *kill* ]] || tpu_fleet_has_killed=1
  tpu_fleet_latest=${!-} tpu_fleet_previous=$BASH_COMMAND tpu_fleet_line=$2
}

# tpu_fleet_collect PID: waits for a background job, and fails if it did, unless the script itself killed it.
tpu_fleet_collect() {
  local status=0 line=${tpu_fleet_jobs[$1]-$tpu_fleet_line} is_job=1
  # Each process of a pipeline is noted, and bash forgets most of them once it has waited for one. It then answers 127.
  disown -h "$1" 2>/dev/null || is_job=0
  builtin wait "$1" 2>/dev/null || status=$?
  ((is_job || status != 127)) || status=0
  # If it is alive, a trap has cut the wait short.
  ! kill -0 "$1" 2>/dev/null || return "$status"
  unset "tpu_fleet_jobs[$1]"
  ((status && !(tpu_fleet_has_killed && status > 128))) || return 0
  tpu_fleet_blame "$status" "$line" >&2
  return "$status"
}

# Bash's own `wait` with no argument succeeds whatever became of the jobs.
wait() {
  local pid status=0
  if (($#)); then
    for pid; do [[ $pid == *[!0-9]* ]] || unset "tpu_fleet_jobs[$pid]"; done
    builtin wait "$@" || status=$?
    return "$status"
  fi
  [[ $BASHPID == "$$" ]] || tpu_fleet_jobs=()
  for pid in "${!tpu_fleet_jobs[@]}"; do
    tpu_fleet_collect "$pid" && continue
    status=$?
    ! kill -0 "$pid" 2>/dev/null || return "$status"
  done
  # Those that a function or a subshell started are known only to bash.
  for pid in $(jobs -p); do tpu_fleet_collect "$pid" || status=$?; done
  return "$status"
}

# tpu_fleet_end SECONDS: a script that ends sooner than that has its work in the background, which may have failed already.
tpu_fleet_end() {
  local pid
  trap - DEBUG
  ((SECONDS < $1)) || return 0
  if kill -0 "${!tpu_fleet_jobs[@]}" 2>/dev/null; then command -p sleep 1; fi
  for pid in "${!tpu_fleet_jobs[@]}"; do
    kill -0 "$pid" 2>/dev/null || tpu_fleet_collect "$pid" || exit
  done
}

set -eE -o pipefail
# The last argument keeps $_ as it was, and the redirection keeps these out of `set -x`.
trap '{ tpu_fleet_blame $? $((LINENO > tpu_fleet_line ? LINENO : tpu_fleet_line)); } 2>/dev/null' ERR
trap '{ tpu_fleet_step $? $LINENO "$_"; } 2>/dev/null' DEBUG
