# A job's output: one capped log for each process.

log_bytes=$((16 * 1024 * 1024))

# Copies stdin to the log of process $1.
pump() { PERL_BADLANG=0 exec perl -e "$pump_pl" "$logs/$1.log" "$log_bytes" >/dev/null 2>&1; }

# note INDEX TEXT: a line of ours in a process's log.
note() { printf '[tpu-fleet %(%FT%T%z)T] %s\n' -1 "$2" >>"$logs/$1.log"; }

# recent INDEX BYTES HEADING: the end of a log, going back no further than the last note with that heading.
recent() {
  local text
  text=$(tail -qc "$2" "$logs/$1.log.1" "$logs/$1.log" 2>/dev/null | tail -c "$2" | tr -d '\0')
  [[ $text != *"] $3"$'\n'* && $text != *"] $3" ]] || text=${text##*"] $3"}
  printf '%s\n' "${text#$'\n'}"
}

# Adds to $values, which stay longest first because an array is read in the order of its indexes.
add_by_length() {
  local index=$(((2 ** 30 - ${#1}) * 2 ** 20 + ${#values[@]}))
  values[index]=$1
}

# Hides the job's values, any of which may be a secret, in text that leaves the host unasked.
# The longest go first, since one may lie inside another.
mask() {
  local text entry part values=()
  text=$(tr -d '\0')
  for entry in "${job_env[@]}" "${process_env[@]#*:}"; do
    [[ $entry != FLEET_* ]] || continue
    entry=${entry#*=}
    add_by_length "$entry"
    while [[ $entry ]]; do
      part=${entry%%$'\n'*}
      add_by_length "$part"
      entry=${entry:${#part}+1}
    done
  done
  for part in "${values[@]}"; do
    ((${#part} < 6)) || text=${text//"$part"/[hidden]}
  done
  printf '%s\n' "$text"
}

# A few short lines for an error message.
excerpt() { recent "$1" 16384 "$2" | mask | tr '\r' '\n' | tail -n 20 | cut -c 1-300 >&2; }

# Becomes a command on the host, in the job's folder and environment.
exec_beside_job() {
  job_environment 0
  cd "$folder" || exit
  exec_with "$users_path" "${environment[@]}" -- "$BASH" -c "$1" </dev/null
}

# bounded SECONDS COMMAND...: runs a function, then kills whatever is left of its process group.
# Its output goes to stdout, and bash's remark on a process that is killed goes nowhere.
bounded() {
  local limit=$1 group status=124
  shift
  set -m
  "$@" 2>&1 &
  group=$!
  set +m
  if within $((limit * 1000)) all_dead "$group"; then
    wait "$group"
    status=$?
  fi
  kill -KILL -- "-$group" 2>/dev/null
  return "$status"
} 2>/dev/null

# The file size limit stops a diagnostic that would fill the disk.
run_on_error() {
  ulimit -f $((1024 * 1024))
  exec_beside_job "$on_error"
}

command_evidence() {
  local index output
  select_job "$1"
  load_spec || return 0
  load_record
  printf '\ntpu-fleet-evidence on-error\n'
  if [[ $on_error ]]; then
    output=$job/on-error.$$
    bounded 60 run_on_error >"$output"
    (($? != 124)) || echo "[onError was ended after 60 s]" >>"$output"
    tail -c 16384 "$output" | mask
    rm -f "$output"
  fi
  printf 'tpu-fleet-evidence log\n'
  for ((index = 0; index < processes; index++)); do
    ((processes == 1)) || echo "[process $index]"
    recent "$index" $((16384 / processes)) "attempt ${record[attempt]-0}" | mask
  done
}

command_logs() { PERL_BADLANG=0 exec perl -e "$logs_pl" "$root" "$@"; }
