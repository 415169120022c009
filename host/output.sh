# A job's output: one capped log for each process.

log_bytes=$((16 * 1024 * 1024))
secret_lines_kept=500

# list_secrets [SPEC...]: prints the secrets of the selected job, of those specs, and that the host has been given before.
list_secrets() {
  local spec
  printf '%s\n' "${secrets[@]}"
  for spec; do parse_spec "$spec" && printf '%s\n' "${secrets[@]}"; done
  [[ ! -f $root/secrets ]] || cat "$root/secrets"
}

# remember_secrets SPEC...: a secret outlives its job in the host's files, from which any later job may print it.
remember_secrets() {
  local file staged=() lines
  for file in "$root"/jobs/*/spec; do mapfile -t -O "${#staged[@]}" staged <"$file"; done 2>/dev/null
  [[ "$* ${staged[*]}" == *secrets=* ]] || return 0
  lines=$(list_secrets "$@" "${staged[@]}" | PERL_BADLANG=0 perl -ne 'print if /\S/ and not $seen{$_}++')
  [[ -z $lines ]] || replace "$root/secrets" "$(head -n "$secret_lines_kept" <<<"$lines")"
}

# pump_to FILE [ERROR_FILE]: copies stdin to the first, with secrets masked, and its latest exception to the second.
pump_to() { PERL_BADLANG=0 exec perl -e "$pump_pl" "$1" "$log_bytes" "${2-}" 3< <(list_secrets) 2>/dev/null; }

# Copies stdin to the log of process $1.
pump() { pump_to "$logs/$1.log" "$job/error.$1" >/dev/null; }

# note INDEX TEXT: a line of ours in a process's log.
note() { printf '[tpu-fleet %(%FT%T%z)T] %s\n' -1 "$2" >>"$logs/$1.log"; }

# recent INDEX BYTES HEADING: the end of a log, going back no further than the last note with that heading.
# Of a progress bar it has only the last frame.
recent() {
  local text
  text=$(tail -qc 4M "$logs/$1.log.1" "$logs/$1.log" 2>/dev/null | tr -d '\0' |
    PERL_BADLANG=0 perl -pe 's/^.*\r(?=[^\r\n])//' | tail -c "$2")
  [[ $text != *"] $3"$'\n'* && $text != *"] $3" ]] || text=${text##*"] $3"}
  printf '%s\n' "${text#$'\n'}"
}

# A few short lines for an error message.
excerpt() { recent "$1" 16384 "$2" | pump_to /dev/stdout | tail -n 20 | cut -c 1-300 >&2; }

# Release 0.1.0 logged the selected job's secrets unmasked, perhaps with other values, which its spec still has.
note_unmasked_logs() {
  local entry variables=' '
  ((${#secrets[@]})) && read_record && is_from_first_release || return 0
  for entry in "${job_env[@]}"; do ! is_secret "${entry#*=}" || variables+="${entry%%=*} "; done
  : >"$logs/unmasked"
  (load_spec && for entry in "${job_env[@]}"; do [[ $variables != *" ${entry%%=*} "* ]] || printf '%s\n' "${entry#*=}"; done) >>"$root/secrets"
}

# Only while no job writes to the logs.
mask_old_logs() {
  local file
  [[ -e $logs/unmasked ]] || return 0
  for file in "$logs"/*.log{,.1}; do
    (log_bytes=$((1 << 40)) pump_to "$file.new" <"$file") && mv -f "$file.new" "$file"
  done
  rm -f "$logs/unmasked"
}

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
    pump_to /dev/stdout <"$output" | tail -c 16384
    rm -f "$output"
  fi
  printf 'tpu-fleet-evidence log\n'
  for ((index = 0; index < processes; index++)); do
    ((processes == 1)) || echo "[process $index]"
    recent "$index" $((16384 / processes)) "attempt ${record[attempt]-0}"
  done
}

command_logs() { PERL_BADLANG=0 exec perl -e "$logs_pl" "$root" "$@"; }
