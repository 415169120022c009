# A run's results: its logs, its outputs and the records of its attempts, cut into parts that are sent to the bucket or else printed for whoever asks.
# fleet/results.ts reads the parts' names. A part that is sent again replaces the one before.

# A log is sent in pieces, so that only its last has to be sent again as it grows.
piece_bytes=$((1024 * 1024))
# Each is one file of the log, from before or since a rotation.
generations_kept=16
send_seconds=30
# Each write to a bucket is billed, so a log that has gained less than this waits longer, up to that long.
worth_sending_bytes=$((64 * 1024))
longest_wait_ms=$((5 * 60 * 1000))

find_run_id() {
  local entry
  run_id=
  for entry in "${job_env[@]}"; do [[ $entry != FLEET_RUN_ID=* ]] || run_id=${entry#*=}; done
}

find_variables() {
  local entry
  variables=()
  for entry in "${job_env[@]}"; do [[ $entry != FLEET_* ]] || variables+=("$entry"); done
}

# The spec goes when a job is retired, and its results may be saved later.
note_results() {
  local entry fields run_id rank=0 variables
  find_run_id
  find_variables
  for entry in "${process_env[@]}"; do [[ $entry != 0:FLEET_RANK=* ]] || rank=${entry#*=}; done
  printf -v fields '%s=%q ' results "$results" folder "$folder" run_id "$run_id" rank "$rank" share "$share" \
    attempt "${record[attempt]}" started_at "${record[startedAt]}" may_lack_outputs "$may_lack_outputs" in_container "${image:+1}"
  replace "$logs/results" "$fields variables=(${variables[*]@Q}) outputs=(${outputs[*]@Q}) sync=(${sync[*]@Q})"
}

# Sets $name too, which is the replica's folder among the parts.
load_results() {
  results='' folder=$HOME run_id='' rank=0 share=0of1 attempt=0 started_at=0 variables=() outputs=() name=${replica//\//.}
  may_lack_outputs=0 in_container='' sync=()
  # shellcheck disable=SC1091 # Written above.
  [[ ! -f $logs/results ]] || source "$logs/results"
}

# Makes the selected run's outputs safe from whatever runs next in its folder.
secure_outputs() {
  local left=''
  take_results_turn || return
  [[ -e $logs/saved ]] || { upload_results 1 && [[ -z $left ]]; } || keep_outputs
}

# set_aside_unless RUN_ID: a replica's folder of logs is its latest run's. Earlier runs wait elsewhere to be saved.
set_aside_unless() (
  load_results
  [[ $run_id != "$1" ]] || exit 0
  secure_outputs && move_leftovers && move_synced_files || exit
  clock
  if [[ -e $logs/saved ]]; then rm -rf "$logs"; else mkdir -p "$root/earlier" && mv "$logs" "$root/earlier/$name+$now"; fi
)

# Jobs with no `workdir` all run in the home folder.
secure_outputs_at_home() {
  local other
  for other in "$root"/logs/*/results; do
    other=${other%/*}
    [[ $other != "$logs" && ! -e $other/saved && ! -e $root/jobs/${other##*/}/record ]] || continue
    other=${other##*/}
    (select_job "${other//.//}" && load_results && [[ $folder == "$HOME" ]] && ((${#outputs[@]})) && secure_outputs)
  done
}

# Before the selected job is staged. The time of the file `work` is when its run came here, less a moment, since file
# times are coarse.
begin_run() {
  local run_id
  find_run_id
  { { [[ ! -f $logs/results ]] || set_aside_unless "$run_id"; } && forget_restored_unless "$run_id"; } ||
    die "$replica would overwrite, or go on from, the files of its last run"
  [[ $folder != "$HOME" ]] || secure_outputs_at_home
  [[ -d $logs ]] || mkdir -p "$logs"
  [[ -f $logs/results ]] || name_log
  [[ -e $logs/0.log || -e $logs/work ]] || touch -d '0.05 seconds ago' "$logs/work"
}

# A run's log is that run's from its `setup` on, which may fail before any attempt. A log of release 0.1.0 stays no run's.
name_log() {
  local content stay
  slurp "$logs/stay"
  [[ $content != *"_$run_id"$'\n' && (! -e $logs/0.log || -e $logs/work) ]] || return 0
  [[ ! -e $logs/saved ]] || rm -f "$logs"/*.log
  rm -f "$logs"/{stay,saved,sent*}
  find_stay
}

# Sets $stay, which names this host's share of the replica's log.
find_stay() {
  local pattern='"host":"([^"]*)","node":"([^"]*)"'
  if [[ ! -s $logs/stay && $(<"$root/identity") =~ $pattern ]]; then
    clock
    replace "$logs/stay" "${now}_${BASH_REMATCH[1]}_${BASH_REMATCH[2]}${run_id:+_$run_id}"
  fi
  read -r stay <"$logs/stay"
}

# send_file INDEX FILE: sends what it has gained since $offset.
send_file() {
  local file size piece
  exec {file}<"$2" && read -r inode size < <(stat -Lc '%i %s' "/dev/fd/$file") || return
  for ((piece = offset / piece_bytes; offset < size && piece * piece_bytes < size; piece++)); do
    "$send" "logs/$name/$stay/$1-$generation-$piece.log" \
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
      "$send" "logs/$name/$stay/$1-$((generation - generations_kept))-$piece.log"
    done
  fi
  send_file "$1" "$log" && echo "$inode $generation $offset" >"$pending/sent.$1"
}

# send_results FUNCTION WITH_OUTPUTS LIMIT: the function takes a part's name and a command that prints it, or none to
# remove it. What has been sent is noted in $pending, for `commit_sent` to put in force. $left says what was too much.
send_results() {
  local send=$1 stay log is_over=0 sync_problem=''
  pending=$logs/pending.$$ problem="cannot read its files, or write to $logs" left=''
  [[ $logs == "$root"/logs/* ]] && load_record && note_ending && [[ ${record[state]} == running ]] || is_over=1
  mkdir -p "$pending" && : >"$pending/sent" && find_stay || return
  # First, since the log is told what cannot be saved. A running job's sender has its own times for this.
  if [[ $send == print_part ]]; then
    save_sync print_sync || sync_problem=$problem
  elif ((is_over)) || [[ -s $logs/sync/trouble.refused ]]; then
    save_sync upload_sync || return
  fi
  for log in "$logs"/*.log; do
    log=${log##*/}
    send_log "${log%.log}" || return
  done
  (($2 == 0)) || send_outputs "$3" || return
  left=${left:-$sync_problem}
  send_attempts $((is_over && ($2 || ${#outputs[@]} == 0))) || return
  (($2 == 0 || !is_over || ${#left})) || : >"$pending/saved"
}

# commit_sent ID
commit_sent() {
  [[ ! -d $logs/pending.$1 ]] || mv -f "$logs/pending.$1"/* "$logs"
  rm -rf "$logs/pending.$1"
  [[ -e $logs/saved ]] || return 0
  # A host keeps the notes of every point that it has run, and has no room for their copies.
  [[ ! -d $logs/sync ]] || rm -rf "$logs"/sync/{sound,copies,unsent}
  [[ $logs == "$root"/logs/* ]] || rm -rf "$logs"
}

# saved REPLICA ID
command_saved() {
  select_job "$1"
  for logs in "$root/earlier/${logs##*/}"+* "$logs"; do commit_sent "$2"; done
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
  if [[ $results && ! -e $logs/unmasked ]] && fetch_token && send_results upload_part "$1" "$most_bytes_to_bucket"; then
    : >"$logs/uploads"
    commit_sent $$
    wake_watchers
  else
    rm -rf "$logs/uploads" "$logs/pending.$$"
    return 1
  fi
}

# save_run WITH_OUTPUTS
save_run() {
  local left=''
  take_results_turn || { problem="cannot lock $logs" && return 1; }
  load_results
  [[ ! -e $logs/saved ]] || return 0
  if ! upload_results "$1"; then
    find "$logs" -maxdepth 1 -name 'pending.*' -mmin +30 -exec rm -rf {} +
    is_printed=1
    send_results print_part "$1" "$most_bytes_over_ssh" || return
  fi
  problem=$left
  [[ -z $left ]]
}

# save REPLICA WITH_OUTPUTS: prints the results unless the bucket takes them. The caller then says `saved`.
command_save() {
  local failure='' is_printed=0
  select_job "$1"
  for logs in "$root/earlier/${logs##*/}"+* "$logs"; do
    [[ -d $logs ]] || continue
    if [[ $logs == "$root"/logs/* ]]; then save_run "$2"; else save_run 1; fi || failure=$problem
  done
  ((!is_printed)) || printf '\ntpu-fleet-pending %s\n' $$
  [[ -z $failure ]] || die "$failure"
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

is_sending_attempt() { load_record && [[ ${record[attempt]}:${record[state]} == "$own_attempt:running" ]]; }

send_in_turn() {
  # The next run may have taken the folder meanwhile.
  take_results_turn && load_results && [[ $run_id == "$own_run" && ! -e $logs/saved ]] && upload_results $(($1 && attempt == own_attempt))
  exec {results_lock}>&-
}

# send REPLICA: follows one attempt. It is no child of the supervisor, whose end would take it along.
command_send() {
  local due=$send_seconds sync_due=$sync_seconds fifo=$root/watchers/$$ wake is_finished=0 own_run own_attempt synced_notice=null
  # A shutdown signals every process, and the job's last lines are still to come. The uploads inherit this.
  trap '' TERM HUP
  select_job "$1"
  load_results
  own_run=$run_id own_attempt=$attempt
  trap 'rm -f "$root/watchers/$$"' EXIT
  mkfifo "$fifo" && exec {wake}<>"$fifo" || exit
  while is_sending_attempt; do
    if ((SECONDS >= sync_due)) || [[ ${record[noticeAt]} != "$synced_notice" ]]; then
      synced_notice=${record[noticeAt]} sync_due=$((SECONDS + sync_seconds))
      [[ $synced_notice == null ]] || sync_due=$((SECONDS + sync_seconds_on_notice))
      sync_now
    fi
    if ((SECONDS >= due)) || [[ ${record[noticeAt]} != null ]]; then
      ! is_due || send_in_turn 0
      due=$((SECONDS + send_seconds))
    fi
    if [[ ${record[noticeAt]-null} == null ]]; then read_fifo "$wake" 5; else read_fifo "$wake" 2; fi
  done
  [[ ${record[attempt]-}:${record[exitCode]-}:${record[stopped]-}:${record[noticeAt]-} != "$own_attempt:0:false:null" ]] || is_finished=1
  sync_now
  send_in_turn "$is_finished"
}

start_sender() { setsid -f "$BASH" "$root/runner" send "$replica" </dev/null &>/dev/null {job_lock}>&-; }

# Once an attempt has its record.
begin_results() {
  rm -rf "$logs"/{saved,uploads,kept,partly,stored,unmatched,pending.*}
  read_record && note_results && note_beginning && [[ $results ]] || return 0
  : >"$logs/uploads"
  start_sender
}

# Sets $unsaved, for the report.
list_unsaved() {
  local logs job replica name needs_copy stored results folder run_id rank share attempt started_at variables outputs sync
  local may_lack_outputs in_container
  unsaved=
  for logs in "$root"/{logs,earlier}/*; do
    [[ -f $logs/0.log && ! -e $logs/saved ]] || continue
    name=${logs##*/} needs_copy=false stored=unsent
    job=$root/jobs/$name name=${name%+*}
    replica=${name//.//}
    [[ $logs == "$root"/logs/* ]] && { [[ -e $logs/uploads ]] || ! is_due; } || needs_copy=true
    load_results
    ! is_sync_stranded || needs_copy=true
    ((${#outputs[@]} + ${#sync[@]})) || stored=none
    [[ ! -e $logs/partly ]] || stored=partly
    unsaved+=",{\"replica\":\"$replica\",\"run\":\"$run_id\",\"needsCopy\":$needs_copy,\"outputs\":\"$stored\"}"
  done
}
