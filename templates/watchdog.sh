#!/bin/bash
# The start-up script of a deployed watchdog's VM, which runs it at every boot. It holds no secret.
# It starts a copy of itself as a service, and ends: Debian's security updates wait for a start-up script.
set -uo pipefail

export TPU_FLEET_DEPLOYED=__DEPLOYMENT__
export TPU_FLEET_NETWORK=__NETWORK__
export PULUMI_BACKEND_URL=__BACKEND__
stack=__STACK__
program=__PROGRAM__
cli=__CLI__
node_version=__NODE__
pulumi_version=__PULUMI__
gcp_version=__GCP__
command_version=__COMMAND__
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

# One that is there already is not fetched again.
install_plugin() {
  timeout 20m pulumi plugin install resource "$1" "$2"
}

# Without --no-save npm rewrites the lock, and a repair would take this for another program and install that too.
install_program() {
  [[ -d $root/program ]] && return
  get_from_google "$storage$program?alt=media" | unpack &&
    (cd "$root/draft" && timeout 20m npm install --no-save --ignore-scripts --no-audit --no-fund --loglevel=error) &&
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
    install_plugin gcp "$gcp_version" &&
    install_plugin command "$command_version" &&
    install_program &&
    read_passphrase &&
    cd "$root/program" || exit
  # A watchdog that cannot run Pulumi still restarts jobs and releases slices, so this may fail.
  timeout 20m node "$cli" watch --stack "$stack" --rehearse "$TPU_FLEET_DEPLOYED"
  exec node "$cli" watch --stack "$stack"
}

# A repair that runs short of memory is then slow, and is not killed.
add_swap() {
  (umask 077 && fallocate --length 2G "$root/swap") && mkswap "$root/swap" && swapon "$root/swap"
}

# What fails at first, such as a grant that is a minute old, soon works, so systemd never gives up.
start_service() {
  install --mode 700 "$0" "$root/watchdog.sh" || return
  cat >"$root/tpu-fleet.service" <<UNIT
[Unit]
Description=tpu-fleet watchdog
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/bash "$root/watchdog.sh" watch
Restart=always
RestartSec=10
# The watchdog ends its own runs of Pulumi, and outlives one that is killed for its memory.
KillMode=mixed
OOMPolicy=continue
StandardOutput=journal+console
# It holds one connection to each host.
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
UNIT
  systemctl enable --now "$root/tpu-fleet.service"
}

if [[ ${1-} == watch ]]; then
  watch_fleet
else
  mkdir -p "$root"
  add_swap
  start_service
fi
