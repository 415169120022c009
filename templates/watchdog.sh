#!/bin/bash
# The start-up script of a deployed watchdog's VM, which runs it at every boot. It holds no secret.
set -uo pipefail

export TPU_FLEET_DEPLOYED=__DEPLOYMENT__
export PULUMI_BACKEND_URL=__BACKEND__
stack=__STACK__
program=__PROGRAM__
cli=__CLI__
node_version=__NODE__
pulumi_version=__PULUMI__
passphrase_version=__PASSPHRASE__

export HOME=${HOME:-/root}
root=$HOME/tpu-fleet
export PATH=$root/node/bin:$root/pulumi:$PATH
metadata=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1
storage=${GOOGLE_STORAGE_CUSTOM_ENDPOINT:-https://storage.googleapis.com/storage/v1/}
secrets=${GOOGLE_SECRET_MANAGER_CUSTOM_ENDPOINT:-https://secretmanager.googleapis.com/v1/}

get() {
  curl --fail --silent --show-error --location --connect-timeout 20 --max-time 600 "$@"
}

# Prints a JavaScript expression of the JSON on stdin, which it calls `it`.
from_json() {
  node --print "const it = JSON.parse(fs.readFileSync(0, 'utf8') || process.exit(1)); $1"
}

# The token goes by stdin, since anyone can read a command line.
get_from_google() {
  local token
  token=$(get --header Metadata-Flavor:Google "$metadata/instance/service-accounts/default/token" |
    from_json it.access_token) || return
  get --header @- "$1" <<<"Authorization: Bearer $token"
}

# Each folder is filled as `draft` and then renamed, so that one that exists is whole.
unpack() {
  rm -rf "$root/draft" && mkdir -p "$root/draft" && tar --extract --gzip --no-same-owner --directory "$root/draft" "$@"
}

install_tool() {
  command -v "$1" >/dev/null && return
  get "$2" | unpack --strip-components=1 && mv "$root/draft" "$root/$1"
}

install_program() {
  [[ -d $root/program ]] && return
  get_from_google "$storage$program?alt=media" | unpack &&
    (cd "$root/draft" && timeout 20m npm install --ignore-scripts --no-audit --no-fund --loglevel=error) &&
    mv "$root/draft" "$root/program"
}

read_passphrase() {
  export PULUMI_CONFIG_PASSPHRASE=
  [[ -n $passphrase_version ]] || return 0
  PULUMI_CONFIG_PASSPHRASE=$(get_from_google "$secrets$passphrase_version:access" |
    from_json "Buffer.from(it.payload.data, 'base64').toString()")
}

watch_fleet() {
  install_tool node "https://nodejs.org/dist/$node_version/node-$node_version-linux-x64.tar.gz" &&
    install_tool pulumi "https://get.pulumi.com/releases/sdk/pulumi-$pulumi_version-linux-x64.tar.gz" &&
    install_program &&
    read_passphrase &&
    (cd "$root/program" && exec node "$cli" watch --stack "$stack")
}

# It holds one connection to each host.
ulimit -n "$(ulimit -Hn)"

# No one is here to start it again, and what fails at first, such as a grant that is a minute old, soon works.
pause=5
while true; do
  began=$SECONDS
  watch_fleet
  status=$?
  ((pause = SECONDS - began > 600 ? 5 : pause < 60 ? pause * 2 : 120))
  echo "tpu-fleet: the watchdog ended with status $status, and starts again in ${pause}s" >&2
  sleep "$pause"
done
