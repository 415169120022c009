# What every part of the runner uses. The helpers here fork nothing.

set -u
shopt -s nullglob

root=$HOME/.tpu-fleet
login_umask=
# With this set, any `bash -c` takes itself for a command of sshd's, and reads ~/.bashrc again.
unset SSH_CLIENT SSH2_CLIENT
# For the user's commands, as in a login shell: `pip install` puts its programs there.
users_path=PATH=$HOME/.local/bin:$PATH
boot_id=$(cat /proc/sys/kernel/random/boot_id)

say() { printf 'tpu-fleet: %s\n' "$*" >&2; }

die() {
  say "$1"
  exit "${2:-1}"
}

# Sets $now, in milliseconds.
clock() { now=$((${EPOCHREALTIME//[!0-9]/} / 1000)); }

# Sleeps by reading a pipe that no one writes to.
nap() {
  [[ ${silence-} ]] || exec {silence}<> <(:)
  read -r -t "$1" -u "$silence" _ || :
}

# read_fifo DESCRIPTOR SECONDS: sets $heard to the next line, and fails if none comes in time.
# A read that times out just as bytes arrive may have taken some, or have left them in bash's buffer, which the next
# `read` gets whatever file that is of. So only one byte is waited for. The rest is there, since lines are written whole.
read_fifo() {
  local first=''
  heard=''
  IFS= read -r -t "$2" -N 1 -u "$1" first || [[ $first ]] || IFS= read -r -N 1 first </dev/null || return 1
  [[ $first != $'\n' ]] || return 0
  IFS= read -r -t 5 -u "$1" heard
  heard=$first$heard
}

# within MILLISECONDS CONDITION...: waits for the condition, and fails if it does not come.
within() {
  clock
  local began=$now limit=$1
  shift
  until "$@"; do
    clock
    ((now - began < limit)) || return 1
    if ((now - began < 1000)); then nap 0.02; else nap 0.2; fi
  done
}

# replace FILE TEXT: readers see the old text or the new.
replace() { printf '%s\n' "$2" >"$1.$$" && mv -f "$1.$$" "$1"; }

# Sets $text to what can stand between JSON's quotes.
json_text() {
  text=${1//[[:cntrl:]]/ }
  text=${text//\\/\\\\}
  text=${text//\"/\\\"}
}

# Sets $content to the whole of a file, which is empty if there is none.
slurp() { content='' && IFS= read -r -d '' content <"$1"; } 2>/dev/null

# holds FILE TEXT
holds() {
  local content
  slurp "$1"
  [[ $content == "$2"$'\n' ]]
}

renew() { holds "$@" || replace "$@"; }

# exec_with NAME=VALUE... -- PROGRAM...: becomes the program, with those variables added.
# `env -S` fills them in from numbered carriers, so they are in no argument list and cannot affect this shell.
# TPU_FLEET_CARRIER_n holds one whole NAME=VALUE.
exec_with() {
  local count=0 drop='' add=''
  while [[ $1 != -- ]]; do
    export "TPU_FLEET_CARRIER_$count=$1"
    drop+="-u TPU_FLEET_CARRIER_$count "
    add+="\${TPU_FLEET_CARRIER_$count} "
    count=$((count + 1))
    shift
  done
  shift
  [[ -z $login_umask ]] || umask "$login_umask"
  ((count)) || exec "$@"
  exec env -S "$drop$add" "$@"
}
