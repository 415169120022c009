# The containers of a job that has an image: one for each process.

# Sets $container. The checksum keeps apart homes that share a daemon.
name_container() {
  [[ ${job_sum-} ]] || job_sum=$(printf %s "$job" | cksum)
  container=tpu-fleet-${job##*/}-$1-${job_sum%% *}
}

# A machine that is itself a container may lack CAP_SYS_RESOURCE, and Docker fails there if asked to raise a limit.
can_raise_limits() {
  local key value
  while read -r key value; do
    [[ $key != CapBnd: ]] || ((0x$value >> 24 & 1)) || [[ $(ulimit -Hl) == unlimited ]] || return 1
  done </proc/$$/status
}

# Becomes `docker run` for process $1.
exec_container() {
  local -A values=()
  local i entry name multiline=() options=() program=()
  name_container "$1"
  job_environment "$1" image
  ((!strict)) || environment+=("TPU_FLEET_COMMAND=$command" "${command_env[@]}")
  for entry in ${GCE_METADATA_IP:+"GCE_METADATA_IP=$GCE_METADATA_IP"} "${environment[@]}"; do
    values[${entry%%=*}]=${entry#*=}
  done
  # In a file, PATH or DOCKER_HOST cannot mislead the client. What a file cannot hold goes by name.
  for name in "${!values[@]}"; do
    entry=$name=${values[$name]}
    if [[ $entry == *[$'\n\r']* ]] || ((${#entry} > 15000)); then
      multiline+=("$entry")
      options+=(-e "$name")
    else
      printf '%s\n' "$entry"
    fi
  done >"$job/env.$1"

  # Docker lets a later option override an earlier one, except for these.
  [[ " ${docker_args[*]}" =~ \ --net(work)?[=\ ] ]] || options+=(--network host)
  [[ " ${docker_args[*]}" == *\ --log-driver* ]] || options+=(--log-driver json-file --log-opt max-size=10m)
  ! can_raise_limits || options+=(--ulimit memlock=-1:-1)
  if ((privileged)); then
    options+=(--privileged)
  elif ((uses_chips)); then
    for entry in /dev/accel[0-9]* /dev/vfio/*; do options+=(--device "$entry"); done
  fi
  [[ -z $object ]] || options+=(-v "$folder:/workdir" -w /workdir)
  # Unlike -v, this makes no empty folder in place of one that is missing.
  for ((i = 0; i < ${#mounts[@]}; i += 4)); do options+=(--mount "type=bind,src=${mounts[i]},dst=${mounts[i]}"); done
  if [[ $command ]]; then
    options+=(--entrypoint sh)
    program=(-c "$best_shell" "$command")
    ((!strict)) || program=(/run/tpu-fleet-shell/command.sh)
  fi
  options+=(-v "$root/shell:/run/tpu-fleet-shell:ro" -v "$tpu_logs:/run/tpu-fleet-logs")
  exec_docker "${multiline[@]}" -- run --name "$container" --sig-proxy=false \
    --label "tpu-fleet.home=$HOME" --label "tpu-fleet.replica=$replica" \
    --init --shm-size 32g --ulimit core=0 --ulimit "nofile=$(ulimit -Sn)" \
    -v "$job/beat:/run/tpu-fleet" --env-file "$job/env.$1" \
    "${options[@]}" "${docker_args[@]}" "$image" "${program[@]}"
}

# A shutdown may end Docker's client and leave its container saving. Fails as the container does.
follow_container() {
  name_container "$1"
  (exec_docker -- attach --no-stdin --sig-proxy=false "$container")
  return "$(docker wait "$container" || echo 143)"
}

# shellcheck disable=SC2016 # For the container's shell.
best_shell='command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'

# exec_in_container NAME=VALUE... -- COMMAND
exec_in_container() {
  local entry names=()
  name_container 0
  for entry in "${@:1:$#-2}"; do names+=(-e "${entry%%=*}"); done
  exec_docker "${@:1:$#-1}" exec "${names[@]}" "$container" sh -c "$best_shell" "${!#}" </dev/null
}

labelled_containers() {
  docker ps -q "$@" --filter "label=tpu-fleet.home=$HOME" --filter "label=tpu-fleet.replica=$replica"
}

remove_containers() {
  local ids
  ids=$(labelled_containers --all) || return
  # shellcheck disable=SC2086 # One id a word.
  [[ -z $ids ]] || docker rm -fv $ids >/dev/null
}
