# Makes the host ready for its jobs. Whatever may fail for want of a download comes before any job is stopped.

# Each line of stdin is a kind and its text. `end` comes last, so a request that was cut short is refused.
read_request() {
  local kind text
  request=
  while read -r kind text; do
    request+="$kind $text"$'\n'
    case $kind in
      identity) identity=$text ;;
      login) logins+=$text$'\n' ;;
      put-back) putting_back=1 ;;
      keep) wanted+="$text " ;;
      job) specs+=("$text") ;;
      end) return ;;
    esac
  done
  die "the request was cut short"
}

is_staged() { [[ -f $job/spec ]] && read_record && [[ ${record[hash]} == "$hash" ]]; }

prepare_job() {
  mkdir -p "$job/beat" "$logs" "$tpu_logs" || die "cannot write to $root"
  # What was saved of a folder that has been deleted is put back.
  [[ -d $folder || ! -d $logs/sync ]] || rm -rf "$logs/sync"
  [[ $object ]] || mkdir -p "$folder"
  # A container may run as any user. The folders above keep the host's other users out.
  chmod 777 "$job/beat" "$tpu_logs"
  [[ -p $job/events ]] || mkfifo "$job/events"
  [[ ! -e $job/next.tgz ]] || rm -f "$job/next.tgz"
  named+="$replica "
  inherit_setup
  note_unmasked_logs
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

# A point that has been set up and never staged has no record, and its setup must be forgotten too.
retire_unwanted() {
  local file
  for file in "$root"/jobs/*/{record,point}; do
    job=${file%/*}
    job=${job##*/}
    select_job "${job//.//}"
    [[ ! -e $file || $wanted == *" $replica "* || ($file == */point && $named == *" $replica "*) ]] || retire_job
  done
}

# Every report lists what has finished here, and a sweep adds to that without end. The plan has the older ones.
forget_old_points() {
  local all=("$root"/jobs/*/finished)
  # Ten at a time, since this takes six forks.
  ((${#all[@]} >= 60)) || return 0
  find "$root/jobs" -regextype posix-extended -maxdepth 2 -regex '.*\.[0-9]{15}/finished' -printf '%T@ %p\0' |
    sort -zrn | tail -zn +51 | cut -zd ' ' -f 2- | xargs -0r rm -f
} 2>/dev/null

# A point whose `setup` keeps failing would hold its seat for ever. So it is staged all the same, and fails at its start.
set_up_point() {
  : >"$job/point"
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
  check_fence
  { is_staged && is_set_up; } || note_made || die "cannot write to $job"
  is_staged || { mask_old_logs && begin_run; }
  record=()
  unpack_snapshot
  mount_all || die "$obstacle"
  if [[ $point && $setup ]]; then set_up_point; else run_setup; fi
  lock_job
  check_fence
  stage_sync || die "$problem"
  check_fence
  if is_staged; then
    # A supervisor of release 0.1.0 reads the spec again at a notice or a stop, and would exit on another version.
    ! is_from_first_release || set -- "spec_version=1 ${1#* }"
    renew "$job/spec" "$1" && { ((record[attempt] == 0)) || note_results; }
  else
    new_record 0 staged
    replace "$job/spec" "$1" && save_record
  fi || die "cannot write to $job"
  unlock_job
}

prepare_host() {
  local spec named=' ' point=''
  await_forgotten_jobs || exit
  { renew "$root/logins" "$logins" && install_shell; } || die "cannot write to $root"
  enable_linger
  prune_images "${specs[@]}"
  for spec in "${specs[@]}"; do
    parse_spec "$spec"
    prepare_job
  done
  remember_secrets "${specs[@]}"
  retire_unwanted
  forget_old_points
  for spec in "${specs[@]}"; do
    parse_spec "$spec"
    stage_job "$spec"
  done
  unmount_unused
  prune_images
  return 0
}
