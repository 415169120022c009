# Runs a job's `setup` in its folder.

# Says what a set-up is held up by, also in the job's log, whose last line `up` and `status` show.
announce() {
  say "$1"
  note 0 setup
  note 0 "$1"
  doing setup "$replica"
}

await_apt() {
  local locks=(/var/lib/dpkg/lock{,-frontend} /var/lib/apt/lists/lock /var/cache/apt/archives/lock)
  unlocked "${locks[@]}" && return
  announce "waiting for process $holders to release apt's lock"
  until unlocked "${locks[@]}"; do nap 1; done
}

exec_setup() {
  export TPU_FLEET_TREE=$job/setup
  raise_limits
  job_environment 0
  cd "$folder" || exit
  exec_with "$users_path" "${environment[@]}" "TPU_FLEET_COMMAND=$setup" "${setup_env[@]}" -- \
    "$BASH" "$root/shell/command.sh" setup </dev/null
}

runs_apt() {
  local entry
  for entry in "${setup_env[@]}"; do [[ $entry != TPU_FLEET_SERVICES=*apt* ]] || return 0; done
  return 1
}

# Succeeds, or returns 1 if apt was locked and 2 for any other failure.
try_setup() {
  local output pumping status oom_kills hint cause
  if runs_apt || ((tries > 1)); then await_apt; fi
  note 0 setup
  doing setup "$replica"
  count_oom_kills
  exec {output}> >(pump 0)
  pumping=$!
  # Bash would quote this line if the setup were killed.
  { (exec {output}>&- && exec_setup) >&"$output" 2>&1; } 2>/dev/null
  status=$?
  exec {output}>&-
  ((status)) || return 0
  within 1000 all_dead "$pumping"
  problem="another process holds apt's lock"
  [[ $(recent 0 2048 setup) =~ Could\ not\ get\ lock|dpkg.*lock(ed)?\ (was\ locked\ )?by ]] && return 1
  explain "$status" 0 setup "$setup" "$oom_kills"
  problem="it ended with exit code $status${cause:+: $cause}"
  return 2
}

# What `setup` mounted or started does not outlast a reboot, so its mark names the boot.
is_set_up() {
  setup_name="$object $setup. $boot_id"
  [[ $setup_key ]] && holds "$job/setup-inputs" "$setup_key $setup. $boot_id" && return
  [[ -z $setup ]] || holds "$job/setup-done" "$setup_name"
}

# Release 0.1.0 set a job up once for all boots. One that has run in this boot has what its setup made.
inherit_setup() {
  local content passed
  [[ -d $folder ]] || rm -f "$job/setup-inputs"
  [[ -f $job/setup-done ]] && read_record && is_from_first_release || return 0
  slurp "$job/setup-done"
  passed=${content#* }
  [[ -f $job/setup-passed ]] || replace "$job/setup-passed" "${passed%.*}."
  is_set_up || [[ $content != "$object $setup."[$' \n']* || ${record[bootId]} != "$boot_id" ]] || renew_marks
}

has_passed_before() {
  local content
  slurp "$job/setup-passed"
  [[ $'\n'$content == *$'\n'"$setup."$'\n'* ]]
}

trips_over_earlier_run() {
  has_passed_before || [[ $(recent 0 2048 setup) =~ already\ (exists|mounted|in\ use)|File\ exists ]]
}

# Both marks are kept current, so that adding or removing `setupInputs` runs no setup beside a live job.
renew_marks() {
  renew "$job/setup-done" "$setup_name"
  if [[ $setup_key ]]; then renew "$job/setup-inputs" "$setup_key $setup. $boot_id"; else rm -f "$job/setup-inputs"; fi
}

mark_set_up() {
  renew_marks
  has_passed_before || printf '%s\n' "$setup." >>"$job/setup-passed"
  rm -f "$job/setup-running" "$job"/setup-failed-*
}

# A later try may only trip over what the first has left, so the first failure of this very setup is the one to show.
show_first_failure() {
  local first
  first=$job/setup-failed-$(cksum <<<"$setup_name" | cut -d ' ' -f 1)
  if [[ ! -s $first ]]; then
    rm -f "$job"/setup-failed-*
    { printf '%s\n' "${problem//$'\n'/ }" && excerpt 0 setup 2>&1; } >"$first"
  elif [[ $(head -n 1 "$first") != "${problem//$'\n'/ }" ]]; then
    tail -n +2 "$first" >&2
    die "$(head -n 1 "$first"). Tried again, ${problem#"cannot run the setup of $replica: "}"
  fi
}

run_setup() {
  if is_set_up; then
    [[ -z $setup ]] || renew_marks
    return 0
  fi
  # An interrupted run may still be going.
  [[ ! -e $job/setup-running ]] || within 20000 killed find_marked "$job/setup"
  rm -f "$job/setup-done" "$job/setup-inputs"
  : >"$job/setup-running"
  [[ ! -s $job/made ]] || : >"$job/setup-over-leftovers"
  if ! retry 1200 "run the setup of $replica" try_setup; then
    if ((putting_back)) && has_passed_before; then
      excerpt 0 setup
      say "$problem; going on, since it has succeeded here before"
      mark_set_up
      return
    fi
    show_first_failure
    excerpt 0 setup
    if trips_over_earlier_run; then
      problem+=". It has run on this host before: setup runs again after a reboot or an edit, so it has to be repeatable"
      problem+=", as in: test -d DIR || git clone URL DIR"
    fi
    die "$problem"
  fi
  mark_set_up
}
