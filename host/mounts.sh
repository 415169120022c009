# Buckets and disks, mounted where jobs expect them. Each of ours has a note in $root/mounts.

mount_seconds=60
# Of each end of a disk that must be zero for it to count as blank.
blank_bytes=$((64 << 20))

# each_mount COMMAND...: runs it for each of the job's mounts, and stops at a failure, which $obstacle explains.
# $origin is a bucket or a device. $detail is the folder in that bucket, or the disk's name.
each_mount() {
  local i path kind origin detail note_file
  for ((i = 0; i < ${#mounts[@]}; i += 4)); do
    path=${mounts[i]} kind=${mounts[i + 1]} origin=${mounts[i + 2]} detail=${mounts[i + 3]}
    note_file=$root/mounts/${path//\//:}
    "$@" && continue
    [[ $kind != bucket ]] || detail=gs://$origin/$detail
    obstacle="cannot mount $detail at $path: ${problem:0:700}"
    return 1
  done
}

# Sets $mounted to the bucket or device at $path. It asks the kernel's table, since a dead mount cannot be looked at.
is_mounted() {
  local parent target rest
  parent=$(realpath -m "${path%/*}/")
  mounted=
  while read -r _ _ _ _ target rest; do
    [[ $target != "${parent%/}/${path##*/}" ]] || read -r _ mounted _ <<<"${rest#* - }"
  done </proc/self/mountinfo
  [[ $mounted ]]
}

is_ours() { [[ -f $note_file && $(<"$note_file") == "$boot_id $mounted "* ]]; }

install_gcsfuse() {
  local key=/usr/share/keyrings/gcsfuse.asc site=https://packages.cloud.google.com/apt suite
  [[ $kind == bucket ]] && ! type -P gcsfuse >/dev/null || return 0
  suite=gcsfuse-$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # For root's shell.
  as_root 90 curl -fsS --retry 3 -o "$key" "$site/doc/apt-key.gpg" &&
    as_root 10 sh -c 'chmod 644 "$0" && echo "$1" >/etc/apt/sources.list.d/gcsfuse.list' "$key" "deb [signed-by=$key] $site $suite main" &&
    retry 300 "install gcsfuse" try_install gcsfuse && return
  problem="gcsfuse is missing, and installing it failed ($problem). A host with no external address needs Cloud NAT"
  return 1
}

mount_bucket() {
  local options=(--implicit-dirs -o allow_other --uid "$UID" --gid "${GROUPS[0]}" ${detail:+"--only-dir=$detail"})
  # On large TPUs the default is for ever, and a file that another host rewrote would look unchanged.
  options+=(--metadata-cache-ttl-secs 60)
  # A container may run as any user. Checkpoint libraries finish by renaming a folder.
  options+=(--file-mode 666 --dir-mode 777 --rename-dir-limit 200000)
  as_root "$mount_seconds" env "GCE_METADATA_HOST=$metadata" "$(type -P gcsfuse || echo gcsfuse)" "${options[@]}" "$origin" "$path" && return
  problem="${problem:0:500}. The bucket must exist, and the VM's service account needs roles/storage.objectUser and roles/storage.legacyBucketReader on it"
  return 1
}

# A disk may hold data that blkid has no name for.
is_blank() {
  local size
  sudo -n blkid -p "$origin" &>/dev/null
  (($? == 2)) && size=$(sudo -n blockdev --getsize64 "$origin") && ((size >= blank_bytes)) &&
    as_root "$mount_seconds" cmp -n "$blank_bytes" "$origin" /dev/zero &&
    as_root "$mount_seconds" cmp -n "$blank_bytes" "$origin" /dev/zero $((size - blank_bytes))
}

mount_disk() {
  local type mode=rw
  if [[ $kind == disk ]] && is_blank; then
    as_root 600 mkfs.ext4 -q -m 0 -E "root_owner=$UID:${GROUPS[0]}" "$origin" || return
  fi
  type=$(sudo -n blkid -p -s TYPE -o value "$origin")
  problem="it has no file system of its own, and only a blank disk that is READ_WRITE is formatted"
  [[ $type ]] || return
  # Replaying a journal would be a write.
  case $kind:$type in
    shared-disk:ext[34]) mode=ro,noload ;;
    shared-disk:xfs) mode=ro,norecovery ;;
    shared-disk:*) mode=ro ;;
  esac
  as_root "$mount_seconds" mount -t "$type" -o "$mode" "$origin" "$path"
}

# Lazily, so that a process which still has a file open there keeps it.
unmount() { as_root "$mount_seconds" umount --lazy "$path"; }

ensure_mount() {
  local wanted mounted
  problem="$origin is not attached"
  [[ $kind == bucket ]] || { within $((mount_seconds * 1000)) test -b "$origin" && origin=$(realpath "$origin"); } || return
  wanted="$boot_id $origin $kind $detail"
  if is_mounted; then
    problem="something else is mounted there"
    is_ours || return
    # One whose gcsfuse has died is still listed.
    holds "$note_file" "$wanted" && timeout 20 stat -f "$path" &>/dev/null && return
    unmount || return
  fi
  problem="it is a link; name the folder that it leads to"
  [[ ! -L $path ]] && as_root 10 mkdir -p "$path" || return
  problem="that folder has files in it, which a mount would hide"
  [[ -z $(sudo -n ls -A "$path") ]] || return
  problem="cannot write to $root"
  replace "$note_file" "$wanted" || return
  if [[ $kind == bucket ]]; then mount_bucket; else mount_disk; fi
}

# The jobs of a host may share a mount, and start together.
in_turn_to_mount() {
  local lock status
  problem="cannot lock $root/mounts"
  mkdir -p "$root/mounts" && exec {lock}<"$root/mounts" || return
  flock -w 900 "$lock" && "$@"
  status=$?
  exec {lock}<&-
  return "$status"
}

mount_all() { each_mount in_turn_to_mount ensure_mount; }

mount_if_free() { install_gcsfuse && { is_mounted || in_turn_to_mount ensure_mount; }; }

# All that can be done while an earlier job still runs, so that a wrong bucket stops nothing.
prepare_mounts() { each_mount mount_if_free; }

# The folders stay, empty and root's, so that no late write lands on the boot disk.
unmount_unused() {
  local file path note_file used=' ' notes=("$root"/mounts/*)
  ((${#notes[@]})) || return 0
  for file in "$root"/jobs/*/spec; do
    job=${file%/*}
    load_spec && used+="${mounts[*]} "
  done
  for note_file in "${notes[@]}"; do
    path=${note_file##*/}
    path=${path//://}
    [[ $used != *" $path "* ]] || continue
    if is_mounted && is_ours && ! unmount; then say "cannot unmount $path: $problem"; else rm -f "$note_file"; fi
  done
}
