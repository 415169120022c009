# Which build an image's tag stands for. A tag can move, so the hosts of a role are all given one digest.

# Asks the registry through the daemon, which downloads no layer. Sets $latest.
look_up_tag() {
  local user='' password='' login reply pattern='"digest": *"(sha256:[0-9a-f]+)"'
  [[ -z $logins ]] || eval "find_credentials $logins" </dev/null || return
  password=${password//\\/\\\\}
  password=${password//\"/\\\"}
  password=${password//$'\r'/\\r}
  login=$(printf '{"username":"%s","password":"%s"}' "$user" "${password//$'\n'/\\n}" | base64 -w 0 | tr +/ -_)
  in_docker_group curl -sS -m 15 --noproxy '*' -H @- --unix-socket "$docker_socket" "http://docker/distribution/$tag/json"
  reply=$(echo "X-Registry-Auth: $login" | "${in_group[@]}" 2>&1)
  problem=$reply
  [[ $reply =~ $pattern ]] && latest=${BASH_REMATCH[1]} && return
  # The pull that follows says what is wrong.
  [[ ! $reply =~ unknown|not\ found|invalid|[Uu]nauthorized|denied ]] || ((tries < 2)) || return 2
  return 1
}

# builds SECONDS: for the one job of a request, prints the build that it is staged with here, and the one that its tag names.
command_builds() {
  local identity logins='' wanted='' specs=() request tag latest='' wanted_hash
  read_request
  parse_spec "${specs[0]}"
  tag=$image wanted_hash=$hash
  type -P docker >/dev/null && retry "$1" "use Docker" docker_answers && retry "$1" "look up $tag" look_up_tag
  load_spec && [[ $hash == "$wanted_hash" ]] || build=
  echo "tpu-fleet-builds staged=$build latest=$latest"
}
