# The pulse: a guest attribute that changes for as long as the machine lives, and that can be read without SSH.

# Google allows a VM 10 queries a minute, and the watchdog's reads count too.
pulse_seconds=20

# The runner has no say in a boot, but a user's service starts then, since the user lingers.
start_pulse_at_boot() {
  local units=$HOME/.config/systemd/user unit=tpu-fleet-pulse.service
  [[ ! -s $units/default.target.wants/$unit ]] || return 0
  mkdir -p "$units/default.target.wants" &&
    replace "$units/$unit" $'[Service]\nExecStart=/bin/bash %h/.tpu-fleet/runner pulse' &&
    ln -sf "../$unit" "$units/default.target.wants/$unit"
} 2>/dev/null

# Forks nothing while the writer lives. The writer would inherit any lock, so none may be held.
keep_pulse() {
  local boot='' start='' writer=''
  [[ ! -f $root/pulse ]] || read -r boot start writer <"$root/pulse"
  alive "$writer" && [[ "$boot $start" == "$boot_id $process_start" ]] && return
  start_pulse_at_boot
  setsid -f "$BASH" "$root/runner" pulse </dev/null &>/dev/null
}

put_pulse() {
  local port=80
  [[ $metadata != *:* ]] || port=${metadata##*:}
  {
    printf 'PUT /computeMetadata/v1/instance/guest-attributes/tpu-fleet/pulse HTTP/1.0\r\n%s\r\n%s\r\n%s\r\n\r\n%s' \
      "Host: $metadata" 'Metadata-Flavor: Google' "Content-Length: ${#1}" "$1" >&0
    read -r -t 5 _
  } <>"/dev/tcp/${metadata%:*}/$port"
}

# The lock is on the folder, which a full disk cannot refuse. No value comes twice, and none is from a clock.
command_pulse() {
  local folder beats=0
  exec {folder}<"$root" && flock -n "$folder" || return 0
  trap '' HUP PIPE
  alive $$
  identify $$ >"$root/pulse"
  while [[ $root -ef /proc/$$/fd/$folder ]]; do
    put_pulse "$boot_id-$process_start-$((++beats))"
    nap "$pulse_seconds"
  done
}
