# A run's `outputs`: the files that its patterns match, and that the run itself has written.

most_bytes_to_bucket=$((50 << 30))
most_bytes_over_ssh=$((1 << 30))
# As unmatchedKeepsMs in fleet/results.ts.
unmatched_ms=3600000

# Sets $glob to the pattern with its FLEET_ variables filled in. One that differs between attempts or processes is a `*`.
# shellcheck disable=SC2016 # A pattern.
fill_in() {
  local name value entry reference='\$\{(FLEET_[A-Z0-9_]+)\}|\$(FLEET_[A-Z0-9_]+)'
  glob=$1
  while [[ $glob =~ $reference ]]; do
    name=${BASH_REMATCH[1]}${BASH_REMATCH[2]} value='*'
    for entry in "${variables[@]}"; do [[ $entry != "$name="* ]] || value=${entry#*=}; done
    glob=${glob/"${BASH_REMATCH[0]}"/$value}
  done
}

# Adds what the glob matches to $found. Bash expands braces only in its own source, where a pattern would be code.
add_matches() {
  local IFS='' braces='^(.*)\{([^{}]*,[^{}]*)\}(.*)$' head tail choices choice path
  if [[ $1 =~ $braces ]]; then
    head=${BASH_REMATCH[1]} tail=${BASH_REMATCH[3]}
    IFS=, read -ra choices <<<"${BASH_REMATCH[2]},"
    for choice in "${choices[@]}"; do add_matches "$head$choice$tail"; done
  else
    for path in $1; do
      if [[ -d $path ]]; then found+=("./$path/."); elif [[ -e $path ]]; then found+=("./$path"); fi
    done
  fi
}

# Sets $skip_buckets, for `find`. A bucket that is mounted inside a folder is large, safe already, and not this run's alone.
find_buckets() {
  local path kind
  skip_buckets=()
  while read -r _ path kind _; do
    [[ $kind == fuse.gcsfuse ]] && printf -v path %b "$path" && [[ -e $path ]] &&
      skip_buckets+=(! -name . -samefile "$path" -prune -o)
  done </proc/mounts
}

# For each pattern, a heading and then its files, in the form that outputs.pl reads.
# A run has written a file that has changed here since it began, which neither `tar` nor `cp -p` hides. Of a shipped file,
# the contents must be newer too, since a `chmod` is no result.
list_matches() {
  local pattern glob found skip_buckets in_run=() since_unpacked=(-true)
  [[ ! -e $logs/work ]] || in_run=(-cnewer "$logs/work")
  # Other jobs may have used the home folder since this one's log ended.
  [[ ! -e $logs/stored || $folder != "$HOME" ]] || in_run+=(! -newer "$logs/0.log")
  [[ ! -e $job/snapshot ]] || since_unpacked=(-cnewer "$job/snapshot" -newer "$job/snapshot")
  find_buckets
  shopt -s globstar
  for pattern in "${outputs[@]}"; do
    printf 'pattern\0'
    found=()
    fill_in "$pattern"
    add_matches "$glob"
    while ((${#found[@]})); do
      find -L "${found[@]:0:2000}" "${skip_buckets[@]}" -type f "${in_run[@]}" \
        '(' "${since_unpacked[@]}" -printf '1 ' -o -printf '0 ' ')' -printf '%s %d %p\0' 2>/dev/null
      found=("${found[@]:2000}")
    done
  done
}

# pack LIST [FOLDER]. A file that changes meanwhile makes tar exit 1, and is packed all the same.
pack() { tar -c -I 'gzip -1' --null --no-unquote --no-recursion --hard-dereference --ignore-failed-read -C "${2-.}" -hT "$1" || (($? == 1)); }

# note_unmatched NUMBER...: a pattern may match on another of the gang's hosts, so only the reader can judge.
note_unmatched() {
  local number text patterns=''
  for number; do json_text "${outputs[number]}" && patterns+=",\"$text\""; done
  clock
  if [[ $patterns ]] && ((!may_lack_outputs)) && has_ended_well "$started_at"; then
    [[ -s $logs/unmatched ]] || echo "$now \"hosts\":${share#*of},\"patterns\":[${patterns#,}]" >"$logs/unmatched"
  else
    rm -f "$logs/unmatched"
  fi
}

# Takes out of $outputs the patterns in $logs/stored, whose files have all been packed since the attempt ended.
drop_stored_patterns() {
  local pattern content all=("${outputs[@]}")
  slurp "$logs/stored"
  outputs=()
  for pattern in "${all[@]}"; do [[ $'\n'$content == *$'\n'"${pattern@Q}"$'\n'* ]] || outputs+=("$pattern"); done
  stored=$content
}

# send_outputs LIMIT: sends what fits, and sets $left to what does not. No archive of a run that has ended is ever replaced.
send_outputs() {
  local numbers file stored outputs=("${outputs[@]}") name=$name/$run_id/${started_at}_${attempt}_$rank
  [[ $send == keep_part ]] || for file in "$logs"/kept/*; do
    file=${file##*/}
    "$send" "${file//+//}" cat "$logs/kept/$file" || return
  done
  drop_stored_patterns
  ((${#outputs[@]})) || return 0
  clock
  [[ ! -e $logs/stored && ! -e $logs/partly ]] || name+=_$now
  mkdir -p "$logs"/{copies,empty} || return
  # Every pattern matches nothing in a folder that has been deleted.
  cd "$folder" 2>/dev/null || cd "$logs/empty" || return
  { read -r left && read -ra numbers; } < <(list_matches | PERL_BADLANG=0 perl -e "$outputs_pl" "$1" "$job/files" "$pending" "$logs/copies" 3< <(list_secrets)) || return
  note_unmatched "${numbers[@]}"
  [[ -z $left ]] || : >"$pending/partly"
  [[ $left ]] || ((!is_over)) || printf '%s\n' "$stored" "${outputs[@]@Q}" >"$pending/stored"
  [[ $left && -e $logs/partly ]] && cmp -s "$pending/chosen" "$logs/chosen" && return
  "$send" "outputs/$name.tar.gz" pack "$pending/chosen" && "$send" "values/$name.tar.gz" pack "$pending/values" "$logs/copies"
}

keep_part() { "${@:2}" >"$pending/kept/${1//\//+}"; }

# Packs the selected run's outputs on this disk, before another run may overwrite them.
keep_outputs() {
  local send=keep_part pending=$logs/pending.$$ left='' is_over=1 limit=$most_bytes_over_ssh problem='the disk may be full' status=0
  [[ -z $results ]] || limit=$most_bytes_to_bucket
  mkdir -p "$pending/kept" "$logs/kept" && send_outputs "$limit" && [[ -z $left ]] &&
    { [[ ! -e $pending/stored ]] || { mv "$pending"/kept/* "$logs/kept" && mv "$pending/stored" "$logs"; }; } || status=1
  rm -rf "$pending"
  ((!status)) || say "the outputs of run $run_id are not saved (${left:-$problem}). Copy them with tpu-fleet cp, and remove them there"
  return "$status"
}

# outputs ROLE PATTERN...: has the role's runs that have ended here save what these match, besides what they have saved.
command_outputs() {
  local path patterns=("${@:2}")
  for path in "$root/logs/${1//\//.}".*/results; do
    path=${path%/*}
    path=${path##*/}
    select_job "${path//.//}"
    ! load_record || [[ ${record[state]} != running ]] || continue
    take_results_turn || die "cannot lock $logs"
    echo "outputs=(${patterns[*]@Q})" >>"$logs/results"
    : >>"$logs/stored"
    [[ ! -e $logs/saved ]] || rm -rf "$logs/kept"
    rm -f "$logs"/{saved,partly,unmatched}
    exec {results_lock}>&-
  done
  wake_watchers
}

# Sets $unmatched, for the report.
list_unmatched() {
  local file at fields name
  unmatched=
  clock
  for file in "$root"/logs/*/unmatched; do
    { read -r at fields <"$file" && ((now < at + unmatched_ms)); } || continue
    name=${file%/*}
    name=${name##*/}
    unmatched+=",{\"replica\":\"${name//.//}\",\"at\":$at,$fields}"
  done
} 2>/dev/null
