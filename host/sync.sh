# A run's `sync` folders: saved while it runs, and put back before it starts on another host.
# Each save is one part, sync/REPLICA/RUN/HOST/TURN_ATTEMPT_BASE_INDEX_BYTES, which fleet/sync.ts reads too. A chain is a base,
# whose index is 0, and the changes after it. A host takes a higher turn than any that it finds as the run starts there, so
# nothing that an earlier host still sends can come last. A part that is not as long as its name says counts for nothing.
#
# In $logs/sync, beside what sync.pl keeps:
#   turn     TURN_ATTEMPT. Without it the run has not started here since its files were put back, and has nothing to save
#   run      whose these notes are
#   last     the last part that was packed or put back, the bytes of its base, and those of the changes since
#   sound    the boot and the bucket for which the copies are known to be as that part has them
#   unsent/  parts that the bucket has not taken
#   over     the attempt whose end has been packed

sync_seconds=60
sync_seconds_on_notice=10
most_sync_bytes=$((1 << 30))
most_sync_files=20000
longest_chain=60

# in_sync_turn COMMAND...: runs it for the selected run, and passes on its $problem. A large `outputs` does not hold it up.
in_sync_turn() {
  local sync_dir=$logs/sync objects=sync/${replica//\//.}/$run_id/${share%of*} as=()
  problem="cannot write to $logs"
  problem=$(
    exec 2>/dev/null 4>&1 >&3
    trap 'printf %s "$problem" >&4' EXIT
    set -o pipefail
    [[ -d $sync_dir/copies && -d $sync_dir/unsent ]] || mkdir -p "$sync_dir"/{copies,unsent} || exit
    exec {sync_lock}>>"$logs/sync-lock" && flock -w 600 "$sync_lock" && "$@"
  )
} 3>&1

# A container's files are root's.
become_owner() { [[ -z $in_container ]] || ! sudo -n true || as=(sudo -n); }

run_sync_pl() { (cd "$folder" && umask "$login_umask" && PERL_BADLANG=0 exec "${as[@]}" perl -e "$sync_pl" "$1" "$sync_dir" "${@:2}"); }

# As `list_matches` does, but it follows no link inside a folder. A folder that cannot be read is listed, to be reported.
list_sync_files() (
  local pattern glob found=() in_run=() since_unpacked=(-true)
  cd "$folder" || exit
  [[ ! -e $logs/work ]] || in_run=(-cnewer "$logs/work")
  [[ ! -e $job/snapshot ]] || since_unpacked=(-cnewer "$job/snapshot" -newer "$job/snapshot")
  for pattern in "${sync[@]}"; do fill_in "$pattern" && add_matches "$glob"; done
  ((${#found[@]} == 0)) || "${as[@]}" find "${found[@]}" -xdev -fstype fuse.gcsfuse -prune -o \
    '(' -type f "${in_run[@]}" -o -type d ! -readable ')' '(' "${since_unpacked[@]}" -printf '1 ' -o -printf '0 ' ')' -print0 || :
)

# note_sync_trouble KIND TEXT: for the report, and once for the log. With no text, that trouble is over.
note_sync_trouble() {
  local said='' text
  [[ $2 || -s $sync_dir/trouble.$1 ]] || return 0
  json_text "${2:0:600}"
  read -r _ said <"$sync_dir/trouble.$1"
  [[ -z $text || $text == "$said" ]] || note 0 "not all of sync is saved: $text"
  clock
  printf %s "${text:+$now $text$'\n'}" >"$sync_dir/trouble.$1"
  [[ $text == "$said" ]] || wake_watchers
}

# Packs what has changed. A long chain gives way to a new base, but not while the host may be about to go.
pack_sync() {
  local turn last=0_0_0_0_0 base_bytes=0 change_bytes=0 fields kind=changes has_ended=1 is_calm=0 left bytes status
  [[ $logs == "$root"/logs/* && -d $folder ]] && ((${#sync[@]})) && read -r turn <"$sync_dir/turn" || return 0
  ! holds "$sync_dir/over" "$started_at" || return 0
  if load_record && [[ ${record[state]} == running || ${record[state]} == lost ]]; then has_ended=0; fi
  [[ ${record[state]-}:${record[noticeAt]-} != running:null ]] || is_calm=1
  [[ ! -s $sync_dir/last ]] || read -r last base_bytes change_bytes <"$sync_dir/last"
  IFS=_ read -ra fields <<<"$last"
  [[ $last == "$turn"_* ]] || kind=base
  ((!is_calm || (fields[3] + 1 < longest_chain && change_bytes < base_bytes + most_sync_bytes / 16))) || kind=base
  holds "$sync_dir/sound" "$boot_id $results" || kind=afresh
  become_owner
  : >"$sync_dir/sound" || return
  { left=$({ list_sync_files | run_sync_pl pack "$kind" "$job/files" "$most_sync_bytes" "$most_sync_files" 2>&5 |
    gzip -1 >"$sync_dir/part"; } 5>&1); } && status=0 || status=$?
  if ((status == 0)); then
    bytes=$(stat -c %s "$sync_dir/part") || return
    if [[ $kind == changes ]]; then
      last=${turn}_${fields[2]}_$((fields[3] + 1))_$bytes change_bytes=$((change_bytes + bytes))
    else
      last=${turn}_$((fields[2] + 1))_0_$bytes base_bytes=$bytes change_bytes=0
      rm -f "$sync_dir"/unsent/*
    fi
    replace "$sync_dir/last" "$last $base_bytes $change_bytes" && mv "$sync_dir/part" "$sync_dir/unsent/$last" || return
  elif ((status != 3)); then
    rm -f "$sync_dir/part"
    problem="cannot pack its sync folders: ${left:-the disk may be full}"
    note_sync_trouble left "$problem"
    return 1
  fi
  echo "$boot_id $results" >"$sync_dir/sound"
  note_sync_trouble left "$left"
  ((!has_ended)) || echo "$started_at" >"$sync_dir/over"
}

# in_order NAME...: sets $ordered.
in_order() { ordered=() && { (($# == 0)) || mapfile -t ordered < <(printf '%s\n' "$@" | sort -V); }; }

is_before() { in_order "$1" "$2" && [[ ${ordered[1]} != "$1" ]]; }

# ask_storage ARGUMENT...: one curl, which may be given many URLs.
ask_storage() {
  curl -sSf --fail-early -H @<(printf 'Authorization: Bearer %s\n' "$token") --connect-timeout 10 --speed-limit 1000 \
    --speed-time 60 "$@" 2>"$sync_dir/answer" && return
  problem="Cloud Storage answered $(tail -n 1 "$sync_dir/answer")"
  return 1
}

# Sets $url to the bucket's objects, and $prefix to how the names of this host's parts begin.
locate_parts() {
  url=${STORAGE_EMULATOR_HOST:-https://storage.googleapis.com}
  url=${url%/}/storage/v1/b/${results%%/*}/o prefix=${results#*/}/$objects/
  prefix=${prefix//\//%2F}
}

# Sets $listed to a line `NAME SIZE` for each of this host's parts.
# shellcheck disable=SC2016 # For Perl.
list_parts() {
  local page='' pages content next='"nextPageToken": *"([^"]+)"'
  listed=''
  locate_parts
  fetch_token || return
  for ((pages = 0; pages < 200; pages++)); do
    ask_storage -G -o "$sync_dir/page" "$url?prefix=$prefix&fields=items(name,size),nextPageToken" ${page:+--data-urlencode "pageToken=$page"} || return
    listed+=$(PERL_BADLANG=0 perl -0ne 'for (split /[{}]/) { print "$1 ", /"size": *"(\d+)"/, "\n" if m{"name": *"[^"]*/([\d_]+)"} }' "$sync_dir/page")$'\n'
    slurp "$sync_dir/page"
    [[ $content =~ $next ]] || return 0
    page=${BASH_REMATCH[1]}
  done
  problem="it has too many parts"
  return 2
}

# Once a base is safe. What stays for now is removed after the next base.
remove_parts_before() {
  local part urls=()
  list_parts || return
  # shellcheck disable=SC2046 # Digits and underscores.
  in_order $(cut -d ' ' -f 1 <<<"$listed")
  [[ " ${ordered[*]} " == *" $1 "* ]] || return
  for part in "${ordered[@]}"; do
    [[ $part != "$1" && ${#urls[@]} -lt 1000 ]] || break
    urls+=("$url/$prefix$part")
  done
  ((${#urls[@]} == 0)) || ask_storage -X DELETE "${urls[@]}" >/dev/null
}

upload_sync() {
  local part parts=("$sync_dir"/unsent/*) base=''
  in_order "${parts[@]##*/}"
  for part in "${ordered[@]}"; do
    if ! { fetch_token && upload_part "$objects/$part" cat "$sync_dir/unsent/$part"; }; then
      note_sync_trouble refused "the bucket does not take it, so it would not be put back on another slice (${problem##*"$part: "})"
      return 1
    fi
    rm "$sync_dir/unsent/$part"
    [[ $part != *_*_*_0_* ]] || base=$part
  done
  note_sync_trouble refused ''
  [[ -z $base ]] || remove_parts_before "$base" || :
}

# What the bucket refuses can at least be fetched. $logs/sync-copied names the parts that have been printed.
print_sync() {
  local part parts=("$sync_dir"/unsent/*) copied=() old
  read -ra copied <"$logs/sync-copied"
  in_order "${parts[@]##*/}"
  for part in "${ordered[@]}"; do
    [[ " ${copied[*]} " != *" $part "* ]] || continue
    print_part "$objects/$part" cat "$sync_dir/unsent/$part" || return
    if [[ $part == *_*_*_0_* ]]; then
      for old in "${copied[@]}"; do print_part "$objects/$old"; done
      copied=()
    fi
    copied+=("$part")
  done
  echo "${copied[*]}" >"$pending/sync-copied"
}

pack_and() { pack_sync && "$1"; }

# save_sync FUNCTION, of a run whose results have been loaded.
save_sync() { ((${#sync[@]} == 0)) || [[ -z $results ]] || in_sync_turn pack_and "$1"; }

sync_now() (load_results && save_sync upload_sync)

# Whether a part is neither in the bucket nor copied.
is_sync_stranded() {
  local last copied_parts=''
  [[ -s $logs/sync/trouble.refused ]] && read -r last _ <"$logs/sync/last" || return
  read -r copied_parts <"$logs/sync-copied"
  [[ " $copied_parts " != *" $last "* ]]
} 2>/dev/null

# Puts the latest chain back, unless this host has those files or newer ones.
put_chain_back() {
  local chain turn last='' part urls=()
  list_parts || return
  mapfile -t chain < <(PERL_BADLANG=0 perl -e "$sync_pl" chain <<<"$listed")
  ((${#chain[@]})) || return 0
  if read -r turn <"$sync_dir/turn"; then
    is_before "$turn" "${chain[0]%_*_*_*}" || return 0
  elif holds "$sync_dir/sound" "$boot_id $results"; then
    read -r last _ <"$sync_dir/last"
  fi
  for part in "${chain[@]}"; do
    urls+=("$url/$prefix$part?alt=media")
    [[ $part != "$last" ]] || urls=()
  done
  ((${#urls[@]})) || return 0
  ask_storage "${urls[@]}" >"$sync_dir/part" || return
  problem="one of its parts is damaged; remove them to start without"
  gzip -t <"$sync_dir/part" || return 2
  become_owner
  rm -f "$sync_dir"/{turn,sound,last,trouble.*,unsent/*}
  echo "$run_id" >"$sync_dir/run"
  if ((${#urls[@]} == ${#chain[@]})); then
    # What the run has written here and never saved goes too, but not from the home folder, where it may be another job's.
    { [[ ! -e $logs/results || $folder == "$HOME" ]] || list_sync_files; } | run_sync_pl clear "$job/files"
    rm -rf "$sync_dir"/{index,copies} && mkdir "$sync_dir/copies"
  fi
  problem=$(gzip -dc <"$sync_dir/part" | run_sync_pl unpack 2>&1) || return 2
  rm "$sync_dir/part"
  echo "${chain[-1]} 0 0" >"$sync_dir/last" && echo "$boot_id $results" >"$sync_dir/sound"
}

# take_sync_turn ATTEMPT, after a listing. The bucket may lack what an earlier turn here has packed, so all is sent again.
take_sync_turn() {
  local turn highest=0
  echo "$run_id" >"$sync_dir/run"
  [[ ! -e $sync_dir/turn ]] || rm -f "$sync_dir/sound"
  [[ -e $sync_dir/turn || -e $sync_dir/last ]] || echo "$boot_id $results" >"$sync_dir/sound"
  while IFS=_ read -r turn _; do ((turn <= highest)) || highest=$turn; done < <(cat "$sync_dir/turn"; echo "$listed")
  replace "$sync_dir/turn" "$((highest + 1))_$1"
}

# restore [ATTEMPT]: with an attempt, the run is about to start.
restore() {
  retry 5 "put back the sync folders of $replica from gs://$results/$objects" put_chain_back && { (($# == 0)) || take_sync_turn "$1"; }
}

join_late() { retry 5 "list gs://$results/$objects" list_parts && take_sync_turn "${record[attempt]}"; }

# with_sync COMMAND...: `in_sync_turn`, for a job whose spec has been loaded.
with_sync() {
  local run_id variables in_container=$image
  ((${#sync[@]})) && [[ $results ]] || return 0
  find_run_id
  find_variables
  in_sync_turn "$@"
}

# As the job is staged. Most is put back here, where a failure holds up the whole gang and counts as no attempt.
# The run's last host may not have stopped yet, so the start looks again.
stage_sync() {
  ((${#sync[@]})) || return 0
  if ! { is_staged && load_record && ((record[attempt])); }; then
    # What is put back is the run's, and not its setup's.
    note_given
    with_sync restore
  elif [[ ! -e $logs/sync/turn ]]; then
    # `sync` is new, and the attempt's sender may be an earlier release's, or missing.
    with_sync join_late && { [[ ${record[state]} != running ]] || start_sender; }
  fi
}

# `move_leftovers` leaves the home folder alone, where a new run would go on with the last one's files.
move_synced_files() {
  local sync_dir=$logs/sync as=() aside=$root/leftovers/${job##*/}
  [[ $folder == "$HOME" && -s $sync_dir/index ]] || return 0
  # Its setup may have made some of them.
  rm -rf --one-file-system "$aside" "$job"/setup-{done,inputs}
  mkdir -p "$aside" && run_sync_pl list >"$sync_dir/list" && leftovers move "$sync_dir/list" "$aside"
}

# forget_restored_unless RUN_ID: a run may have had its files put back here, and never started.
forget_restored_unless() {
  [[ ! -e $logs/sync/run ]] || holds "$logs/sync/run" "$1" || { move_leftovers && move_synced_files && rm -rf "$logs/sync"; }
}

# Sets $unsynced, for the report. A trouble is noted afresh at each save, and outlasts the last by an hour.
list_unsynced() {
  local file at text name
  unsynced=
  clock
  for file in "$root"/logs/*/sync/trouble.*; do
    { read -r at text <"$file" && ((now < at + unmatched_ms)); } || continue
    name=${file%/sync/*}
    name=${name##*/}
    unsynced+=",{\"replica\":\"${name//.//}\",\"why\":\"$text\"}"
  done
} 2>/dev/null
