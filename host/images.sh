# Access to Docker, registry logins and pulls.

docker_socket=${DOCKER_HOST:-unix:///var/run/docker.sock}
docker_socket=${docker_socket#unix://}

outside_docker_group() { [[ -S $docker_socket && ! -w $docker_socket ]]; }

# A login that is older than its user's place in the docker group gets there through sg. Sets $in_group to the command.
in_docker_group() {
  local word line=exec
  in_group=("$@")
  outside_docker_group || return 0
  for word; do line+=" '${word//\'/\'\\\'\'}'"; done
  in_group=("$(type -P sg)" docker -c "$line")
}

# exec_docker NAME=VALUE... -- ARGUMENT...
exec_docker() {
  local pairs=() program
  while [[ $1 != -- ]]; do
    pairs+=("$1")
    shift
  done
  shift
  program=$(type -P docker) || die "Docker is not installed on this host" 127
  set -- "$program" "$@"
  [[ -z ${docker_seconds-} ]] || set -- timeout --foreground -s KILL "$docker_seconds" "$@"
  in_docker_group "$@"
  exec_with "${pairs[@]}" -- "${in_group[@]}"
}

# For a call that is quick unless the daemon hangs.
docker() (docker_seconds=60 exec_docker -- "$@")

# Credentials stay in our own folder, apart from the user's.
docker_logged_in() (exec_docker -- --config "$root/docker" "$@")

docker_answers() {
  local user
  if outside_docker_group && user=$(id -un) && [[ " $(id -nG "$user") " != *" docker "* ]]; then
    problem=$(sudo -n usermod -aG docker "$user" 2>&1) || return
  fi
  problem=$(docker version --format '{{.Server.Version}}' 2>&1 </dev/null)
}

grant_docker() {
  retry 60 "use Docker" docker_answers || die "$problem"
}

# find_credentials REGISTRY service-account | password USER PASSWORD | stored-key BUCKET OBJECT: sets $user and $password.
find_credentials() {
  user=${3-} password=${4-}
  case $2 in
    service-account)
      fetch_token || return
      user=oauth2accesstoken password=$token
      ;;
    stored-key)
      download "$3" "$4" "$root/key.$$" || return
      user=_json_key password=$(<"$root/key.$$")
      rm -f "$root/key.$$"
      ;;
  esac
}

log_in() {
  local user password
  find_credentials "$@" || return
  problem=$(printf %s "$password" | docker_logged_in login -u "$user" --password-stdin "$1" 2>&1)
}

image_present() { docker image inspect --format . "$image" &>/dev/null; }

# Tokens expire, so each try logs in afresh. A failed login matters only if the pull fails too.
try_pull() {
  local line refusal=''
  rm -f "$root/docker/config.json"
  while IFS= read -r line; do
    [[ -z $line ]] || eval "log_in $line" </dev/null || refusal="logging in to ${line%% *} failed: $problem"
  done <"$root/logins"
  problem=$(docker_logged_in pull -q "$image" 2>&1 </dev/null) && return
  if ((tries > 1)) && [[ -z $refusal ]] && image_present; then
    say "cannot pull $image, so the copy on this host is used"
    return 0
  fi
  [[ ! $problem =~ manifest\ unknown|not\ found|invalid\ reference ]] || return 2
  problem=${refusal:-$problem}
  [[ ! $problem =~ [Uu]nauthorized|denied|no\ basic\ auth|no\ such\ object|may\ not\ read ]] || ((tries < 4)) || return 2
  return 1
}

# $root/pulled lists the images that were not here until we pulled them.
pull_image() {
  image_present || echo "$image" >>"$root/pulled"
  retry 300 "pull $image" try_pull
}

# prune_images SPEC...: removes those that we pulled and that neither these specs nor the staged ones use.
# Docker itself keeps one that a container uses, or that someone has given another name.
prune_images() { [[ ! -s $root/pulled ]] || prune_pulled "$@"; }

prune_pulled() (
  local used=' ' kept='' each
  for each; do parse_spec "$each" && used+="$image "; done
  for each in "$root"/jobs/*/spec; do job=${each%/*} load_spec && used+="$image "; done
  while read -r each; do
    if [[ $used == *" $each "* ]] || { ! docker rmi "$each" && image=$each image_present; } &>/dev/null; then kept+="$each"$'\n'; fi
  done < <(sort -u "$root/pulled")
  printf %s "$kept" >"$root/pulled"
)

# Fails with the reason in $obstacle.
have_image() {
  if [[ -z $image ]] || image_present || pull_image; then return; fi
  obstacle=$problem
  return 1
}
