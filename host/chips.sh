# One process at a time may own the chips.

find_devices() { devices=(/dev/accel[0-9]* /dev/vfio/[0-9]*); }

# Sets $holders to the processes that have one of these files open. Only root sees those of other users.
find_holders() {
  local path names=() search
  for path; do names+=(-o -lname "$path"); done
  search=(find /proc -maxdepth 3 -path '/proc/[!0-9]*' -prune -o -name task -prune
    -o -path '*/fd/*' '(' "${names[@]:1}" ')' -printf '%h\n')
  holders=$({ "${search[@]}" || ((EUID == 0)) || sudo -n "${search[@]}"; } 2>/dev/null | cut -d / -f 3 | sort -u)
  holders=${holders//$'\n'/ }
}

unheld() {
  find_holders "$@"
  [[ -z $holders ]]
}

# The kernel lists everyone's locks, even where sudo is refused. Sets $holders.
unlocked() {
  local path id device line
  holders=
  for path; do
    id=$(stat -c '%d %i' "$path" 2>/dev/null) || continue
    device=${id% *}
    printf -v id '%02x:%02x:%d' $((device >> 8 & 0xfff)) $((device & 0xff | device >> 12 & 0xfff00)) "${id#* }"
    line=$(grep -m 1 -F " $id " /proc/locks) || continue
    line=${line% "$id" *}
    holders=${line##* }
    return 1
  done
}

chip_lock_free() { unlocked "$1" && unheld "$1"; }

chips_in_use() {
  find_devices
  ((uses_chips)) && ! unheld "${devices[@]}" "${TMPDIR:-/tmp}/libtpu_lockfile"
}

await_devices() {
  find_devices
  ((uses_chips && ${#devices[@]})) || return 0
  within 30000 unheld "${devices[@]}" && return
  note 0 "the TPU devices are still open in process $holders"
  say "the TPU devices are still open in process $holders"
}

# Fails with the reason in $obstacle.
free_chips() {
  local lock=${TMPDIR:-/tmp}/libtpu_lockfile
  await_devices
  ((uses_chips)) && [[ -e $lock ]] || return 0
  if ! within 3000 chip_lock_free "$lock"; then
    obstacle="the TPU is already in use by process $holders, which holds $lock and is not this job's"
    return 1
  fi
  obstacle="cannot remove the stale $lock"
  rm -f "$lock" 2>/dev/null || sudo -n rm -f "$lock"
}
