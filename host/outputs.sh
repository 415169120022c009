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
    for path in $1; do [[ ! -e $path ]] || found+=("./$path"); done
  fi
}

# For each pattern, a heading and then its files, in the form that outputs.pl reads.
# It goes by when a file was last changed here, which neither `tar` nor `cp -p` sets back.
list_matches() {
  local pattern glob found since_run=() since_unpacked=(-true)
  [[ ! -e $logs/work ]] || since_run=(-cnewer "$logs/work")
  [[ ! -e $job/snapshot ]] || since_unpacked=(-cnewer "$job/snapshot")
  shopt -s globstar
  for pattern in "${outputs[@]}"; do
    printf 'pattern\0'
    found=()
    fill_in "$pattern"
    add_matches "$glob"
    while ((${#found[@]})); do
      find -L "${found[@]:0:2000}" -xdev -type f "${since_run[@]}" \
        '(' "${since_unpacked[@]}" -printf '1 ' -o -printf '0 ' ')' -printf '%s %d %p\0' 2>/dev/null
      found=("${found[@]:2000}")
    done
  done
}

# pack LIST. A file that changes meanwhile makes tar exit 1, and is packed all the same.
pack() { tar -c -I 'gzip -1' --null --no-unquote --no-recursion --hard-dereference --ignore-failed-read -hT "$1" || (($? == 1)); }

# note_unmatched NUMBER...: a pattern may match on another of the gang's hosts, so only the reader can judge.
note_unmatched() {
  local number text patterns=''
  for number; do json_text "${outputs[number]}" && patterns+=",\"$text\""; done
  clock
  if [[ $patterns ]] && has_ended_well "$started_at"; then
    [[ -s $logs/unmatched ]] || echo "$now \"hosts\":${share#*of},\"patterns\":[${patterns#,}]" >"$logs/unmatched"
  else
    rm -f "$logs/unmatched"
  fi
}

# send_outputs LIMIT: sends what fits, and sets $left to what does not.
send_outputs() {
  local numbers name=$name/$run_id/${started_at}_${attempt}_$rank.tar.gz
  if [[ -d $logs/kept ]]; then
    "$send" "outputs/$name" cat "$logs/kept/outputs" && "$send" "values/$name" cat "$logs/kept/values"
    return
  fi
  ((${#outputs[@]})) || return 0
  # Every pattern matches nothing in a folder that has been deleted.
  cd "$folder" 2>/dev/null || { mkdir -p "$logs/empty" && cd "$logs/empty"; } || return
  { read -r left && read -ra numbers; } < <(list_matches | PERL_BADLANG=0 perl -e "$outputs_pl" "$1" "$job/files" "$pending") || return
  note_unmatched "${numbers[@]}"
  [[ -z $left ]] || : >"$pending/partly"
  [[ $left && -e $logs/partly ]] && cmp -s "$pending/chosen" "$logs/chosen" && return
  "$send" "outputs/$name" pack "$pending/chosen" && "$send" "values/$name" pack "$pending/values"
}

keep_part() { "${@:2}" >"$pending/kept/${1%%/*}"; }

# Packs the selected run's outputs on this disk, before another run may overwrite them.
keep_outputs() {
  local send=keep_part pending=$logs/pending.$$ left='' limit=$most_bytes_over_ssh problem='the disk may be full'
  [[ ! -d $logs/kept ]] && ((${#outputs[@]})) || return 0
  [[ -z $results ]] || limit=$most_bytes_to_bucket
  mkdir -p "$pending/kept" && send_outputs "$limit" && [[ -z $left ]] && mv "$pending/kept" "$logs" && return
  rm -rf "$pending"
  say "the outputs of run $run_id are not saved (${left:-$problem}). Copy them with tpu-fleet cp, and remove them there"
  return 1
}

# outputs ROLE PATTERN...: gives other patterns to the role's runs that have ended here.
command_outputs() {
  local path patterns=("${@:2}")
  for path in "$root/logs/${1//\//.}".*/results; do
    path=${path%/*}
    path=${path##*/}
    select_job "${path//.//}"
    ! load_record || [[ ${record[state]} != running ]] || continue
    take_results_turn || die "cannot lock $logs"
    echo "outputs=(${patterns[*]@Q})" >>"$logs/results"
    rm -rf "$logs"/{saved,kept,partly,unmatched}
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
