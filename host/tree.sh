# Finds and ends process trees. A supervisor adopts its job's orphans, so the job is exactly its descendants.

# Sets $process_start, which tells a process from a later one with the same pid. Fails if it is dead.
alive() {
  local stat='' fields
  { read -r -d '' stat <"/proc/$1/stat"; } 2>/dev/null
  # shellcheck disable=SC2206 # Only numbers and a state letter follow the name.
  fields=(${stat##*) })
  process_start=${fields[19]-}
  # A zombie with threads left still holds its devices.
  [[ $process_start ]] && [[ ${fields[0]} != [ZX] || ${fields[17]} -gt 1 ]]
}

all_dead() {
  local each
  for each; do ! alive "$each" || return 1; done
}

# Sets $tree to the live descendants of the given processes, parents first, less those in $helpers.
helpers=' '
find_descendants() {
  local queue=("$@") next list child children
  tree=()
  for ((next = 0; next < ${#queue[@]}; next++)); do
    for list in "/proc/${queue[next]}"/task/*/children; do
      children=()
      { read -r -a children <"$list"; } 2>/dev/null
      for child in "${children[@]}"; do
        queue+=("$child")
        if [[ $helpers != *" $child "* ]] && alive "$child"; then tree+=("$child"); fi
      done
    done
  done
}

# Prints the live ones among these processes in a form that outlasts reboots and reused pids, parents first.
identify() {
  local each
  for each; do ! alive "$each" || echo "$boot_id $process_start $each"; done | sort -u -k 2,2n -k 3,3n
}

# Only root can read those of other users, such as a container's.
environments_with() {
  local search=(xargs -0 grep -lszxF "$1")
  if ((EUID)) && sudo -n true 2>/dev/null; then search=(sudo -n "${search[@]}"); fi
  printf '%s\0' /proc/[0-9]*/environ | "${search[@]}"
}

# Sets $tree to what was started under TPU_FLEET_TREE=$1. This reads every process, so it is only for a tree
# whose supervisor is of no help.
# What it finds is kept in $job/strays, since a process with no mark may lose its parent to our own signal.
find_marked() {
  local file boot start each marked=()
  while read -r file; do
    marked+=("${file//[!0-9]/}")
  done < <(environments_with "TPU_FLEET_TREE=$1")
  [[ ! -f $job/strays ]] || while read -r boot start each; do
    if alive "$each" && [[ "$boot $start" == "$boot_id $process_start" ]]; then marked+=("$each"); fi
  done <"$job/strays"
  find_descendants "${marked[@]}"
  mapfile -t tree < <(identify "${marked[@]}" "${tree[@]}" | tee "$job/strays" | cut -d ' ' -f 3)
}

# Takes out of $tree what ends by itself once the rest has gone: `tee`, so that a job can still print as it ends, and
# the processes by which Python and PyTorch free a dead program's shared memory.
spare_tidiers() {
  local each words others=()
  for each in "${tree[@]}"; do
    { mapfile -d '' words <"/proc/$each/cmdline"; } 2>/dev/null || continue
    ((${#words[@]})) || words=('')
    case ${words[0]##*/}:${words[-1]} in
      tee:* | torch_shm_manager:* | *:from\ *.resource_tracker\ import\ *) ;;
      *) others+=("$each") ;;
    esac
  done
  tree=("${others[@]}")
}

# send SIGNAL PID...: a job may have become root through sudo.
send() {
  local signal=$1 each
  shift
  for each; do
    kill "-$signal" "$each" 2>/dev/null || ! alive "$each" || sudo -n kill "-$signal" "$each" 2>/dev/null
  done
}

# killed FINDER...: kills what the finder finds, and succeeds once that is nothing.
# It looks twice, since a process that is changing parents can be missed.
killed() {
  "$@"
  ((${#tree[@]})) || "$@"
  send KILL "${tree[@]}"
  ((${#tree[@]} == 0))
}
