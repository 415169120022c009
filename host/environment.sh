# The variables that a job's processes get.

# Sets $value to what variable $1 would be if the job did not set it.
inherit_from_host() {
  if [[ $1 == PATH ]]; then value=${users_path#PATH=}; else value=$(printenv "$1"); fi
}

# Docker takes the home folder from the image's list of users, and sets no USER.
inherit_from_image() {
  value=$'\n'$(docker image inspect --format '{{range .Config.Env}}{{println .}}{{end}}' "$image")$'\n'
  if [[ $value == *$'\n'"$1="* ]]; then
    value=${value#*$'\n'"$1="}
    value=${value%%$'\n'*}
  elif [[ $1 == HOME || $1 == USER || $1 == PATH ]]; then
    value=$(docker run --rm --network none --entrypoint sh "$image" -c "USER=\$(id -un); echo \"\$$1\"" 2>/dev/null)
    [[ $value ]] || case $1 in HOME) value=/root ;; USER) value=root ;; PATH) value=/usr/local/bin:/usr/bin:/bin ;; esac
  else
    value=
  fi
}

# expand NAME TEXT: sets $expanded. It fills in a leading ~/, the FLEET_ variables, HOME, USER and NAME itself,
# unless a backslash comes first. It runs nothing.
# shellcheck disable=SC2016 # A pattern.
expand() {
  local rest=$2 name value reference='(\\?)\$(\{([A-Za-z_][A-Za-z0-9_]*)\}|([A-Za-z_][A-Za-z0-9_]*))'
  expanded=
  case $rest in
    \~/*) rest=\$HOME${rest#\~} ;;
    \\~/*) rest=${rest#\\} ;;
  esac
  while [[ $rest =~ $reference ]]; do
    name=${BASH_REMATCH[3]}${BASH_REMATCH[4]} value=${BASH_REMATCH[0]}
    expanded+=${rest%%"$value"*}
    rest=${rest#*"$value"}
    if [[ $name == "$1" || $name == HOME || $name == USER || -v fleet_variables[$name] ]]; then
      if [[ $value == \\* ]]; then
        value=${value#\\}
      elif [[ -v fleet_variables[$name] ]]; then
        value=${fleet_variables[$name]}
      else
        "inherit_from_$place" "$name"
      fi
    fi
    expanded+=$value
  done
  expanded+=$rest
}

is_secret() {
  local each
  for each in "${secrets[@]}"; do [[ $1 != "$each" ]] || return 0; done
  return 1
}

# job_environment INDEX [image]: sets $environment to what that process sees, on the host or in its container.
# An entry of $process_env is INDEX:NAME=VALUE.
job_environment() {
  local place=${2-host} entry own=() expanded heartbeat=$job/beat/heartbeat shell=$root/shell logs=$tpu_logs
  local -A fleet_variables=()
  [[ $place == host ]] || heartbeat=/run/tpu-fleet/heartbeat shell=/run/tpu-fleet-shell logs=/run/tpu-fleet-logs
  for entry in "${process_env[@]}"; do
    [[ $entry != "$1":* ]] || own+=("${entry#*:}")
  done
  own+=("FLEET_ATTEMPT=${record[attempt]-0}" "FLEET_HEARTBEAT=$heartbeat")
  for entry in "${job_env[@]}" "${own[@]}"; do
    [[ $entry != FLEET_* ]] || fleet_variables[${entry%%=*}]=${entry#*=}
  done
  users_path=PATH=$folder/.venv/bin:${users_path#PATH=}
  environment=(PYTHONUNBUFFERED=1 "TPU_LOG_DIR=$logs" "TPU_FLEET_SHELL=$shell/command.sh")
  for entry in "${job_env[@]}"; do
    expanded=${entry#*=}
    is_secret "$expanded" || expand "${entry%%=*}" "$expanded"
    environment+=("${entry%%=*}=$expanded")
  done
  environment+=("${own[@]}")
}
