# What a stock image lacks for training, and the scripts that jobs run under.

most_tpu_logs_kb=$((256 * 1024))

# A container may run as any user.
install_shell() {
  holds "$root/shell/command.sh" "$command_sh" && holds "$root/shell/strict.sh" "$strict_sh" && return
  (umask 022 && mkdir -p "$root/shell" && replace "$root/shell/command.sh" "$command_sh" && replace "$root/shell/strict.sh" "$strict_sh")
}

# Otherwise systemd removes the user's shared memory when the last login ends.
enable_linger() {
  [[ -d /run/systemd/system && ${USER-} && ! -e /var/lib/systemd/linger/$USER ]] || return 0
  timeout 10 sudo -n loginctl enable-linger "$USER" &>/dev/null
}

# The TPU runtime starts and stops much faster with them. A reboot undoes this.
enable_hugepages() {
  local setting=/sys/kernel/mm/transparent_hugepage/enabled
  find_devices
  ((${#devices[@]})) && [[ -r $setting && $(<"$setting") != *'[always]'* ]] || return 0
  echo always | timeout 10 sudo -n tee "$setting" &>/dev/null
}

# A login may open only 1,024 files, which data loaders pass. Some programs loop up to the limit, so it stays finite.
raise_limits() {
  ulimit -S -n $((1024 * 1024)) 2>/dev/null || ulimit -S -n hard
  # libtpu pins memory.
  ulimit -S -l hard
}

# Outside a service, a shutdown signals `tee` too, and the trainer before it would die of the broken pipe.
shield_tee() {
  local tee
  tee=$(type -P tee) && mkdir -p "$job/bin" || return 0
  [[ -x $job/bin/tee ]] || { printf '#!/bin/sh\ntrap "" TERM\nexec %q "$@"\n' "$tee" >"$job/bin/tee" && chmod +x "$job/bin/tee"; }
  users_path=PATH=$job/bin:${users_path#PATH=}
}

# Keeps the newest of libtpu's logs. The rest are emptied, since a file that is open frees nothing when it is removed.
trim_tpu_logs() {
  local files=("$tpu_logs"/*) kept=0 size file
  ((${#files[@]})) || return 0
  while read -r -d '' _ size file; do
    if ((kept + size <= most_tpu_logs_kb)); then
      kept=$((kept + size))
    else
      truncate -s 0 "$file" || sudo -n truncate -s 0 "$file"
    fi
  done < <(find "$tpu_logs" -type f -printf '%T@ %k %p\0' | sort -zrn)
} 2>/dev/null
