# The record of each attempt that outlasts this host. fleet/run-records.ts reads its name and its text.
# The job's own record is only of its latest attempt, so each attempt's beginning and ending are noted beside its log.

note_beginning() {
  local identity=''
  [[ $about ]] || return 0
  read -r identity <"$root/identity"
  printf '%s %s %s\n%s\n' "${record[startedAt]}_${record[attempt]}_$share" "$work" "${identity%%,*}" \
    "\"imageDigest\":\"$build\",\"about\":$about" >"$logs/attempt.${record[startedAt]}"
} 2>/dev/null

# Of the record that has been loaded.
note_ending() {
  local key ending=''
  [[ ${record[state]-} == ended && -f $logs/attempt.${record[startedAt]} ]] || return 0
  for key in endedAt exitCode stopped noticeAt; do ending+=",\"$key\":${record[$key]}"; done
  holds "$logs/ending.${record[startedAt]}" "$ending" || echo "$ending" >"$logs/ending.${record[startedAt]}"
} 2>/dev/null

# has_ended_well STARTED_AT
has_ended_well() {
  local content
  slurp "$logs/ending.$1"
  [[ $content == *'"exitCode":0,"stopped":false,"noticeAt":null'* ]]
}

# send_attempts HAS_STORED_OUTPUTS: each record that has changed since it was last sent.
send_attempts() {
  local file at stem run_word host fields verdict ending content
  for file in "$logs"/attempt.*; do
    at=${file##*.} verdict=open
    { read -r stem run_word host && read -r fields; } <"$file" || continue
    ending=',"endedAt":null,"exitCode":null,"stopped":false,"noticeAt":null'
    [[ ! -s $logs/ending.$at ]] || read -r ending <"$logs/ending.$at"
    if (($1 && at == started_at)) && has_ended_well "$at"; then verdict='done'; fi
    slurp "$logs/told.$at"
    [[ $content != done* && $content != "$verdict$ending"$'\n' ]] || continue
    "$send" "runs/$name/${stem}_${verdict}_$run_word.json" printf '{%s,%s,"startedAt":%s%s}\n' "$host" "$fields" "$at" "$ending" || return
    echo "$verdict$ending" >"$pending/told.$at"
  done
}
