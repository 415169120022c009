# The containers that a job's own command starts. They are the daemon's children, so no signal to the job reaches them.
# $job/containers exists once there may be any, and lists those that carry no label of ours.

label_containers() {
  local docker sudo home=$HOME
  [[ -z $image ]] && docker=$(type -P docker) || return 0
  sudo=$(type -P sudo)
  mkdir -p "$job/bin" &&
    replace "$job/bin/docker" "#!$BASH"$'\n'"$(declare -p job home replica docker sudo)"$'\n'"$label_containers_sh" &&
    chmod +x "$job/bin/docker" || return 0
  [[ -z $sudo ]] || ln -sf docker "$job/bin/sudo"
  users_path=PATH=$job/bin:${users_path#PATH=}
}

# adopt_container WORD...: for a `docker run` that went past our label, as by its full path. Its container is the one of
# that image which has been started since this attempt began. If there are several, it cannot be told.
adopt_container() {
  local id used created label found=() ids
  docker_answers && ids=$(docker ps -q) && [[ $ids ]] || return 0
  # shellcheck disable=SC2086 # One id a word.
  while read -r id used created label; do
    [[ -z $label && " $* " == *" $used "* ]] && (($(date -d "$created" +%s%3N) >= record[startedAt])) && found+=("$id")
  done < <(docker inspect -f '{{.Id}} {{.Config.Image}} {{.Created}} {{with index .Config.Labels "tpu-fleet.home"}}ours{{end}}' $ids)
  ((${#found[@]} != 1)) || echo "${found[0]}" >>"$job/containers"
}

# Sets $run_clients and $exec_clients to the `docker run` and `docker exec` processes in $tree.
find_docker_clients() {
  local each words
  run_clients=() exec_clients=()
  [[ -z $image ]] || return 0
  for each in "${tree[@]}"; do
    words=()
    { mapfile -d '' words <"/proc/$each/cmdline"; } 2>/dev/null
    [[ ${words[0]-} =~ (^|/)docker$ && " ${words[*]:1:2} " =~ \ (run|exec)\  ]] || continue
    if [[ ${BASH_REMATCH[1]} == run ]]; then
      run_clients+=("$each")
      [[ ${words[*]} == *tpu-fleet.home=* ]] || adopt_container "${words[@]}"
    elif [[ ${words[*]} == *TPU_FLEET_TREE=* ]]; then
      exec_clients+=("$each")
    fi
  done
}

# Sets $containers to those that are running. Fails if Docker cannot say.
find_started_containers() {
  local id
  containers=
  [[ -e $job/containers ]] || return 0
  # The job may have used sudo, where we need the group.
  docker_answers || [[ $problem == *'Is the docker daemon running'* ]] || return
  containers=$(labelled_containers 2>/dev/null)
  while read -r id; do containers+=${containers:+$'\n'}$(docker ps -q --filter "id=$id"); done <"$job/containers"
  return 0
}

# They are removed only when the next attempt begins, since a finished job's results may be inside.
end_started_containers() {
  [[ -e $job/containers ]] || return 0
  killed find_marked "$job/exec" && find_started_containers || return
  [[ $containers == *[![:space:]]* ]] || return 0
  # shellcheck disable=SC2086 # One id a word.
  docker kill $containers &>/dev/null
  return 1
}

# A name that the last attempt gave to a container must be free again.
remove_started_containers() {
  local id
  [[ -e $job/containers ]] || return 0
  remove_containers
  while read -r id; do docker rm -f "$id"; done <"$job/containers"
  rm -f "$job/containers"
} &>/dev/null
