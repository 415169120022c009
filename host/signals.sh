# How a supervisor tells its job to end, and takes that back. terminate.sh chooses whom to tell.

# spawn_terminator COMMAND...
spawn_terminator() {
  "$@" {events}>&- &
  terminators+=($!)
  helpers+="$! "
}

# An image with no shell has only its first process signalled. The container may not be running yet.
terminate_container() {
  trap '' TERM
  nap 0
  until (exec_docker -- exec -i -u 0 "$1" sh -c "$terminate_sh" sh "$trap_patience" <&"$silence") ||
    { (($? == 126 || $? == 127)) && docker kill -s TERM "$1"; }; do nap 0.2; done
}

terminate_on_host() {
  local roots=($$)
  trap '' TERM
  # What `docker exec` started is below the daemon.
  if [[ -e $job/containers ]]; then
    find_marked "$job/exec"
    roots+=("${tree[@]:0:1}")
  fi
  exec "$BASH" -c "$terminate_sh" terminate "$trap_patience" "$1" "${roots[@]}"
}

# Begins to end the job, unless that is under way.
terminate() {
  local each told
  if [[ $image ]]; then
    ((${#terminators[@]})) || for each in "${!running[@]}"; do
      name_container "$each"
      spawn_terminator terminate_container "$container"
    done
  # It gives up if it finds no process, which may be because none has got that far.
  elif ((${#terminators[@]} == 0)) || { all_dead "${terminators[-1]}" && { ((${#running[@]})) || ! terminator_succeeded; }; }; then
    find_descendants $$
    find_docker_clients
    find_started_containers
    for each in $containers; do spawn_terminator terminate_container "$each"; done
    # A client that has no container yet must be told like any other process.
    told="${exec_clients[*]} ${containers:+${run_clients[*]}}"
    ((!all_were_signalled)) || told=${tree[*]}
    spawn_terminator terminate_on_host "$told"
  fi
}

# A shutdown may kill a terminator as it starts, and the job is then not over.
terminator_succeeded() { all_dead "${terminators[-1]}" && wait "${terminators[-1]}"; }

is_terminating_on_host() { [[ -z $image ]] && ((${#terminators[@]})) && ! terminator_succeeded; }

call_off_termination() {
  ((${#terminators[@]})) || return 0
  find_descendants "${terminators[@]}"
  kill -USR1 "${terminators[@]}"
  # `docker exec` must not pass a signal on, or outlast this.
  ((${#tree[@]} == 0)) || kill -KILL "${tree[@]}"
  within 2000 all_dead "${terminators[@]}"
  terminators=()
}
