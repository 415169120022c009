# A job's results: its logs and outputs, cut into parts that are sent to the bucket or else printed for whoever asks.
# fleet/results.ts reads the parts' names. A part that is sent again replaces the one before.

# A log is sent in pieces, so that only its last has to be sent again as it grows.
piece_bytes=$((1024 * 1024))
# Each is one file of the log, from before or since a rotation.
generations_kept=16
most_output_kb=$((1024 * 1024))
send_seconds=30
# Each write to a bucket is billed, so a log that has gained less than this waits longer, up to that long.
worth_sending_bytes=$((64 * 1024))
longest_wait_ms=$((5 * 60 * 1000))

# The spec goes when a job is retired, and its results may be saved later.
note_results() {
  local entry fields run_id='' rank=0
  for entry in "${job_env[@]}"; do [[ $entry != FLEET_RUN_ID=* ]] || run_id=${entry#*=}; done
  for entry in "${process_env[@]}"; do [[ $entry != 0:FLEET_RANK=* ]] || rank=${entry#*=}; done
  printf -v fields '%s=%q ' results "$results" folder "$folder" run_id "$run_id" rank "$rank" \
    attempt "${record[attempt]}" started_at "${record[startedAt]}"
  replace "$logs/results" "$fields outputs=(${outputs[*]@Q})"
}

# The file's time is when this work was first started here, less a moment, since file times are coarse.
note_work() {
  holds "$logs/work" "$work." || { replace "$logs/work" "$work." && touch -d '0.05 seconds ago' "$logs/work"; }
} 2>/dev/null

load_results() {
  results='' folder=$HOME run_id='' rank=0 attempt=0 started_at=0 outputs=()
  # shellcheck disable=SC1091 # Written above.
  [[ ! -f $logs/results ]] || source "$logs/results"
}

# Sets $stay, which names this host's share of the replica's log.
find_stay() {
  local pattern='"host":"([^"]*)","node":"([^"]*)"'
  if [[ ! -s $logs/stay && $(<"$root/identity") =~ $pattern ]]; then
    clock
    replace "$logs/stay" "${now}_${BASH_REMATCH[1]}_${BASH_REMATCH[2]}"
  fi
  read -r stay <"$logs/stay"
}

# send_file INDEX FILE: sends what it has gained since $offset.
send_file() {
  local file size piece
  exec {file}<"$2" && read -r inode size < <(stat -Lc '%i %s' "/dev/fd/$file") || return
  for ((piece = offset / piece_bytes; offset < size && piece * piece_bytes < size; piece++)); do
    "$send" "logs/${logs##*/}/$stay/$1-$generation-$piece.log" \
      dd "if=/dev/fd/$file" "bs=$piece_bytes" "skip=$piece" count=1 iflag=fullblock status=none || return
  done
  offset=$size
  exec {file}<&-
}

send_log() {
  local log=$logs/$1.log inode='' generation=0 offset=0 piece
  [[ ! -s $logs/sent.$1 ]] || read -r inode generation offset <"$logs/sent.$1"
  if [[ $(stat -c %i "$log") != "$inode" && ($inode || -f $log.1) ]]; then
    [[ ! -f $log.1 || ${inode:=$(stat -c %i "$log.1")} != $(stat -c %i "$log.1") ]] || send_file "$1" "$log.1" || return
    generation=$((generation + 1)) offset=0
    for ((piece = 0; generation >= generations_kept && piece * piece_bytes <= log_bytes; piece++)); do
      "$send" "logs/${logs##*/}/$stay/$1-$((generation - generations_kept))-$piece.log"
    done
  fi
  send_file "$1" "$log" && echo "$inode $generation $offset" >"$pending/sent.$1"
}

# Sets $found to what the role's `outputs` match in the current folder.
find_outputs() {
  local IFS='' pattern path
  found=()
  shopt -s globstar
  for pattern in "${outputs[@]}"; do
    for path in $pattern; do [[ ! -e $path ]] || found+=("$path"); done
  done
}

list_found() { ((${#found[@]} == 0)) || printf '%s\0' "${found[@]/#/./}"; }

# A file that changes meanwhile makes tar exit 1, and is packed all the same.
pack() { tar -cz --null --one-file-system --hard-dereference -hT - || (($? == 1)); }
pack_outputs() { list_found | pack; }
# Files from before this work began are an earlier run's.
pack_values() {
  # shellcheck disable=SC2016 # For the inner shell.
  list_found | xargs -0r sh -c 'find -L "$@" -maxdepth 2 -type f -name "*.json" -size -65k -newer "$0" -print0' "$logs/work" |
    head -zn 20 | pack
}

send_outputs() {
  local found size name=${logs##*/}/${started_at}_${attempt}_${rank}_$run_id.tar.gz
  ((${#outputs[@]})) && cd "$folder" || return 0
  find_outputs
  read -r size _ < <(list_found | du -ckLx --apparent-size --files0-from=- | tail -n 1)
  if ((size > most_output_kb)); then
    problem="its outputs are $((size / 1024)) MB, past the limit of $((most_output_kb / 1024)) MB for a host"
    return 2
  fi
  "$send" "outputs/$name" pack_outputs && "$send" "values/$name" pack_values
}

# send_results FUNCTION WITH_OUTPUTS: the function takes a part's name and a command that prints it, or none to remove it.
# What has been sent is noted in $pending, for `command_saved` to put in force.
send_results() {
  local send=$1 stay log is_over=0
  pending=$logs/pending.$$ problem="cannot read its files, or write to $logs"
  load_record && [[ ${record[state]} == running ]] || is_over=1
  mkdir -p "$pending" && : >"$pending/sent" && find_stay || return
  for log in "$logs"/*.log; do
    log=${log##*/}
    send_log "${log%.log}" || return
  done
  (($2)) || return 0
  send_outputs || return
  ((!is_over)) || : >"$pending/saved"
}

# saved REPLICA ID
command_saved() {
  select_job "$1"
  [[ ! -d $logs/pending.$2 ]] || mv -f "$logs/pending.$2"/* "$logs"
  rm -rf "$logs/pending.$2"
  wake_watchers
}

try_upload() {
  local storage=${STORAGE_EMULATOR_HOST:-https://storage.googleapis.com} bucket=${results%%/*} name=${results#*/}/$1 reply
  local request=(-X DELETE "${storage%/}/storage/v1/b/$bucket/o/${name//\//%2F}")
  (($# == 1)) || request=(-X POST -T - -H Expect: "${storage%/}/upload/storage/v1/b/$bucket/o?uploadType=media&name=$name")
  reply=$(
    set -o pipefail
    "${@:2}" | curl -sS -H @<(printf 'Authorization: Bearer %s\n' "$token") --connect-timeout 10 --speed-limit 1000 \
      --speed-time 60 -o /dev/null -w '%{http_code}' "${request[@]}" 2>&1
  ) && [[ $reply == 20? || $reply:$# == 404:1 ]] && return
  problem="Cloud Storage answered $reply"
  [[ $reply == 40? ]] && return 2
  return 1
}

upload_part() { retry 2 "send $1" try_upload "$@" 2>/dev/null; }

print_part() {
  printf '\ntpu-fleet-part %s\n' "$1"
  (($# > 1)) || { echo tpu-fleet-remove && return; }
  (set -o pipefail && "${@:2}" | base64 -w 49152) && echo tpu-fleet-end
}

take_results_turn() { exec {results_lock}>>"$logs/lock" && flock -w 1200 "$results_lock"; }

# upload_results WITH_OUTPUTS. While `uploads` is there, no one need ask for a copy.
upload_results() {
  if [[ $results && ! -e $logs/unmasked ]] && fetch_token && send_results upload_part "$1"; then
    : >"$logs/uploads"
    command_saved "$replica" $$
  else
    rm -rf "$logs/uploads" "$logs/pending.$$"
    return 1
  fi
}

# save REPLICA WITH_OUTPUTS: prints the results unless the bucket takes them. The caller then says `saved`.
command_save() {
  local status
  select_job "$1"
  [[ -d $logs ]] || return 0
  take_results_turn || die "cannot lock $logs"
  load_results
  upload_results "$2" && return
  find "$logs" -maxdepth 1 -name 'pending.*' -mmin +30 -exec rm -rf {} +
  send_results print_part "$2"
  status=$?
  printf '\ntpu-fleet-pending %s\n' $$
  ((status == 0)) || die "$problem"
}

# Whether the logs have news that should not wait. A few lines wait for a quarter of the attempt's age since the last
# send, so a young job is followed closely. An attempt that has ended, or has had a notice, does not wait.
is_due() {
  local log name inode size sent_at sent_inode offset
  for log in "$logs"/*.log; do
    [[ ! $log -ot $logs/sent ]] || continue
    load_record && [[ ${record[state]}:${record[noticeAt]} == running:null ]] || return 0
    name=${log##*/}
    read -r sent_inode _ offset <"$logs/sent.${name%.log}" || return 0
    { read -r inode size _ && read -r _ _ sent_at; } < <(stat -c '%i %s %Y' "$log" "$logs/sent") || return 0
    clock
    ((inode == sent_inode && size - offset < worth_sending_bytes)) || return 0
    ((now - sent_at * 1000 < longest_wait_ms && now - sent_at * 1000 < (now - record[startedAt]) / 4)) || return 0
  done
  return 1
} 2>/dev/null

is_sending_attempt() { load_record && [[ ${record[attempt]}:${record[state]} == "$attempt:running" ]]; }

send_in_turn() {
  take_results_turn && upload_results "$1"
  exec {results_lock}>&-
}

# send REPLICA: follows one attempt. It is no child of the supervisor, whose end would take it along.
command_send() {
  local due=$send_seconds fifo=$root/watchers/$$ wake is_finished=0
  # A shutdown signals every process, and the job's last lines are still to come. The uploads inherit this.
  trap '' TERM HUP
  select_job "$1"
  load_results
  trap 'rm -f "$root/watchers/$$"' EXIT
  mkfifo "$fifo" && exec {wake}<>"$fifo" || exit
  while is_sending_attempt; do
    if ((SECONDS >= due)) || [[ ${record[noticeAt]} != null ]]; then
      ! is_due || send_in_turn 0
      due=$((SECONDS + send_seconds))
    fi
    if [[ ${record[noticeAt]-null} == null ]]; then read -r -t 5 -u "$wake" _; else read -r -t 2 -u "$wake" _; fi
  done
  [[ ${record[attempt]-}:${record[exitCode]-}:${record[stopped]-}:${record[noticeAt]-} != "$attempt:0:false:null" ]] || is_finished=1
  send_in_turn "$is_finished"
}

# Once an attempt has its record.
begin_results() {
  rm -rf "$logs"/{saved,uploads,pending.*}
  read_record && note_results && [[ $results ]] || return 0
  : >"$logs/uploads"
  setsid -f "$BASH" "$root/runner" send "$replica" </dev/null &>/dev/null {job_lock}>&-
}

# Sets $unsaved, for the report.
list_unsaved() {
  local logs job name needs_copy
  unsaved=
  for logs in "$root"/logs/*; do
    [[ -f $logs/0.log && ! -e $logs/saved ]] || continue
    name=${logs##*/} needs_copy=false
    job=$root/jobs/$name
    [[ -e $logs/uploads ]] || ! is_due || needs_copy=true
    unsaved+=",{\"replica\":\"${name//.//}\",\"needsCopy\":$needs_copy}"
  done
}
