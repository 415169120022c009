# Installs what a role needs and the image lacks. Those of Compute Engine have neither Docker nor pip.

# as_root SECONDS PROGRAM...: what it prints is in $problem.
as_root() {
  local status
  problem=$(sudo -n timeout -k 5 "$@" 2>&1 </dev/null) && return
  status=$?
  problem=${problem##*$'\n'}
  ((status != 124)) || problem="it did not finish within $1 seconds"
  return 1
}

try_install() {
  await_apt
  # Another source may be broken.
  as_root 300 apt-get update
  as_root 600 env DEBIAN_FRONTEND=noninteractive apt-get install --yes "$@"
}

install_packages() {
  problem="cannot install $*: that takes apt-get, and sudo without a password"
  type -P apt-get >/dev/null && sudo -n true &>/dev/null || return
  announce "installing $*"
  retry 300 "install $*" try_install "$@"
}

provide_docker() {
  type -P docker >/dev/null || install_packages docker.io ||
    die "$replica has an image, but Docker is not installed on this host: $problem"
}

# The job may not need it after all, as with `uv pip`, so one that cannot be had stops nothing.
provide_pip() {
  local scripts=$setup
  [[ $image ]] || scripts+=" $command"
  [[ $scripts =~ (^|[^[:alnum:]_-])(pip3?|venv)([^[:alnum:]_-]|$) ]] || return 0
  python3 -c 'import ensurepip, pip' &>/dev/null || install_packages python3-pip python3-venv || say "$problem"
}
