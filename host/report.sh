# What the watchdog and `status` read.

# Sets $disk_percent as df counts it, leaving out the blocks reserved for root.
measure_disk() {
  local blocks used
  # shellcheck disable=SC2207 # Three numbers.
  blocks=($(stat -f -c '%b %f %a' "$HOME"))
  used=$((blocks[0] - blocks[1]))
  disk_percent=$((used ? (100 * used + used + blocks[2] - 1) / (used + blocks[2]) : 0))
}

# Gives up only what is ours and can be done without.
make_room() {
  measure_disk
  ((disk_percent < 95)) || rm -f "$root"/logs/*/*.log.1 "$root"/tpu-logs/*/*
  ((disk_percent < 95)) || rm -rf --one-file-system "$root/leftovers" 2>/dev/null
}

# Sets $raised to more fields: the first of the exceptions that pump.pl has kept in this attempt, if there is one.
find_first_error() {
  local files=("$job"/error.*) at file is_traced text
  raised=
  ((${#files[@]})) && [[ ${record[startedAt]} != null ]] && ! is_from_first_release || return 0
  while read -r at file; do
    # A file's time comes from a coarser clock.
    ((${at//[.,]/} > record[startedAt] - 10)) || continue
    read -r is_traced text <"$file" || continue
    [[ -z $raised ]] || ((is_traced)) || continue
    json_text "${text:0:200}"
    raised=",\"raised\":{\"at\":${at//[.,]/},\"line\":\"$text\",\"traced\":$is_traced}"
    ((!is_traced)) || return 0
  done < <(stat -c '%.3Y %n' "${files[@]}" | sort -n)
} 2>/dev/null

# Sets $inits to the fields that say how the latest inits have ended.
describe_inits() {
  local boot='' prepared failed='' count at message
  [[ ! -f $root/prepared ]] || read -r boot prepared <"$root/prepared"
  [[ $boot == "$boot_id" ]] || prepared=null
  inits="\"generation\":$fence,\"prepared\":$prepared"
  { read -r failed count at message <"$root/failure"; } 2>/dev/null
  [[ $failed != "$fence" ]] || inits+=",\"failure\":{\"count\":$count,\"at\":$at,\"message\":\"$message\"}"
}

# The order of the reads matters: no part of a report is older than its generation, and no job older than `prepared`.
command_report() {
  local file jobs='' retired='' line port beat cause raised earlier preempted=false tasks inits unsaved unmatched unsynced identity='"host":"","node":""'
  read_fence
  list_tasks
  describe_inits
  for file in "$root"/jobs/*/record; do
    job=${file%/*}
    load_record || continue
    replica=${record[replica]}
    beat=null
    if [[ ${record[state]} != staged && -e $job/beat/heartbeat ]]; then
      beat=$(stat -c %.3Y "$job/beat/heartbeat" 2>/dev/null) || beat=null
    fi
    cause=
    [[ ${record[state]} != ended || ! -f $job/cause ]] || read -r cause <"$job/cause"
    if [[ ${record[state]} == ended && ${record[noticeAt]} != null ]] && is_preempted; then preempted=true; fi
    port=null
    { read -r line <"$job/spec"; } 2>/dev/null && [[ $line =~ [\ \(]0:FLEET_PORT=([0-9]+) ]] && port=${BASH_REMATCH[1]}
    [[ ${record[state]}:${record[unready]-} != running:true ]] ||
      tasks+=",{\"step\":\"ready\",\"since\":${record[startedAt]},\"replica\":\"$replica\",\"line\":\"\"}"
    find_first_error
    find_earlier_attempt
    format_record
    jobs+=",$json,\"heartbeatAt\":${beat//[.,]/},\"cause\":\"$cause\",\"port\":$port,\"earlier\":$earlier$raised}"
  done
  for file in "$root"/jobs/*/finished; do { read -r line <"$file"; } 2>/dev/null && retired+=,$line; done
  [[ ! -f $root/identity ]] || read -r identity <"$root/identity"
  list_unsaved
  list_unmatched
  list_unsynced
  # It takes two forks, and reports come in bursts.
  [[ ${measured_at-} == "$SECONDS" ]] || { measure_disk && measured_at=$SECONDS; }
  clock
  printf 'tpu-fleet-report {%s,%s,"bootId":"%s","now":%d,"diskPercent":%d,"preempted":%s,"jobs":[%s],"retired":[%s],"tasks":[%s],"unsaved":[%s],"unmatched":[%s],"unsynced":[%s]}\n' \
    "$identity" "$inits" "$boot_id" "$now" "$disk_percent" "$preempted" "${jobs#,}" "${retired#,}" "${tasks#,}" "${unsaved#,}" "${unmatched#,}" "${unsynced#,}"
}

# A closed connection shows as a failed write.
command_watch() {
  fifo=$root/watchers/$$
  trap 'rm -f "$fifo"' EXIT
  trap exit PIPE HUP TERM
  while [[ -f $root/runner ]]; do
    if [[ ! -p $fifo ]]; then
      [[ -z ${wake-} ]] || exec {wake}>&-
      wake=
      if mkfifo "$fifo" 2>/dev/null; then exec {wake}<>"$fifo"; fi
    fi
    command_report || exit
    keep_pulse
    if [[ -z $wake ]]; then
      nap "$1"
    elif read_fifo "$wake" "$1"; then
      # One report serves for all the changes of a moment.
      nap 0.02
      while read -r -t 0 -u "$wake" && read_fifo "$wake" 1; do :; done
    fi
  done
  echo "tpu-fleet-report bare"
}
