# Makes the host ready for its jobs. Whatever may fail for want of a download comes before any job is stopped.

# Each line of stdin is a kind and its text. The receipt comes last, so a request that was cut short is refused.
read_request() {
  local kind text
  while read -r kind text; do
    case $kind in
      identity) identity=$text ;;
      login) logins+=$text$'\n' ;;
      put-back) putting_back=1 ;;
      keep) wanted+="$text " ;;
      job) specs+=("$text") ;;
      receipt) eval "receipt=$text" && return ;;
    esac
  done
  die "the request was cut short"
}

is_staged() { [[ -f $job/spec ]] && read_record && [[ ${record[hash]} == "$hash" ]]; }

prepare_job() {
  mkdir -p "$job/beat" "$logs" "$tpu_logs" || die "cannot write to $root"
  [[ $object ]] || mkdir -p "$folder"
  # A container may run as any user. The folders above keep the host's other users out.
  chmod 777 "$job/beat" "$tpu_logs"
  [[ -p $job/events ]] || mkfifo "$job/events"
  rm -f "$job/next.tgz"
  inherit_setup
  [[ -z $image$object${mounts[*]} ]] || doing pulling "$replica"
  [[ -z $image ]] || { provide_docker && grant_docker; }
  provide_pip
  if is_staged; then
    wanted+="$replica "
  elif [[ $image && $image != *@* ]]; then
    pull_image || die "$problem"
  fi
  { have_image && prepare_mounts; } || die "$obstacle"
  fetch_snapshot
}

retire_unwanted() {
  local file name
  for file in "$root"/jobs/*/record; do
    name=${file%/record}
    name=${name##*/}
    [[ $wanted == *" ${name//.//} "* ]] || command_retire "${name//.//}"
  done
}

# Every report lists what has finished here, and a sweep adds to that without end. The ledger has the older ones.
forget_old_points() {
  find "$root/jobs" -regextype posix-extended -maxdepth 2 -regex '.*\.[0-9]{15}/finished' -printf '%T@ %p\0' |
    sort -zrn | tail -zn +51 | cut -zd ' ' -f 2- | xargs -0r rm -f
} 2>/dev/null

# A point whose `setup` keeps failing would hold its seat for ever. So it is staged all the same, and fails at its start.
set_up_point() {
  is_set_up && return
  is_past_setting_up && return
  (run_setup) && rm -f "$job/setup-failures" && return
  cksum <<<"$setup_name" >>"$job/setup-failures"
  is_past_setting_up || exit 1
}

is_past_setting_up() {
  [[ -f $job/setup-failures ]] && ! is_set_up && (($(grep -cxF "$(cksum <<<"$setup_name")" "$job/setup-failures") >= 3)) &&
    obstacle="its setup has failed three times"
}

stage_job() {
  record=()
  unpack_snapshot
  mount_all || die "$obstacle"
  if [[ $point && $setup ]]; then set_up_point; else run_setup; fi
  lock_job
  if is_staged; then
    replace "$job/spec" "$1" && { ((record[attempt] == 0)) || note_results; }
  else
    new_record 0 staged
    replace "$job/spec" "$1" && save_record
  fi || die "cannot write to $job"
  unlock_job
}

# end_init PID START
end_init() {
  say "ending an earlier init, whose request is out of date"
  # A dpkg that is killed must be mended by hand.
  within 300000 unlocked /var/lib/dpkg/lock{,-frontend}
  alive "$1" && [[ $process_start == "$2" ]] || return 0
  find_descendants "$1"
  send KILL "$1" "${tree[@]}"
}

# Runs take turns, so an init that is at work on another request is one whose run was cut short. Its `setup` may hang.
take_turn() {
  local request holder start theirs
  request=$(printf '%s\n' "$wanted" "${specs[@]}" | cksum)
  replace "$root/latest-request" "$request" || rm -f "$root/latest-request"
  exec {init_lock}>>"$root/lock" || return
  if ! flock -n "$init_lock"; then
    read -r holder start theirs <"$root/lock"
    if [[ $theirs == "$request" ]]; then
      say "waiting for an earlier init to finish"
    else
      end_init "$holder" "$start"
    fi
    flock "$init_lock" || return
    [[ ! -f $root/latest-request ]] || holds "$root/latest-request" "$request" || die "a later init has replaced this one"
  fi
  alive $$
  echo "$$ $process_start $request" >"$root/lock" || :
}

command_init() {
  local identity logins='' wanted=' ' specs=() spec receipt putting_back=0 point=''
  read_request
  keep_pulse
  trap 'die "init did not finish in time, or was interrupted" 124' TERM
  take_turn && await_forgotten_jobs || exit
  [[ ${1-} == as-task ]] || rm -f "$root"/tasks/init@*
  make_room
  { replace "$root/identity" "$identity" && replace "$root/logins" "$logins" && install_shell; } || die "cannot write to $root"
  enable_linger
  prune_images "${specs[@]}"
  for spec in "${specs[@]}"; do
    parse_spec "$spec"
    prepare_job
  done
  remember_secrets "${specs[@]}"
  for spec in "${specs[@]}"; do [[ $spec != *' secrets=('* ]] || mask_old_logs "$spec"; done
  retire_unwanted
  [[ -z $point ]] || forget_old_points
  for spec in "${specs[@]}"; do
    parse_spec "$spec"
    stage_job "$spec"
  done
  wake_watchers
  unmount_unused
  prune_images
  printf '\n%s\n' "$receipt"
}
