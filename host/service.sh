# Gives a supervisor a process of its own: a systemd service where the machine allows one, and else a part of this login.
# A shutdown sends SIGTERM and SIGHUP to every process of a login at once. Of a service it signals only the supervisor.

# become_supervisor [WRAPPER...]
# The lock on the home folder lists the supervisor in the kernel, where nobody who frees disk can delete it.
become_supervisor() {
  umask "$login_umask"
  TPU_FLEET_TREE=$job PERL_BADLANG=0 exec "$@" flock --no-fork --shared "$HOME" perl -e "$adopt_pl" "$HOSTTYPE" \
    "$BASH" "$root/runner" supervise "$replica"
}

# serve REPLICA: the service's first program.
command_serve() {
  select_job "$1"
  become_supervisor
}

# A login's modules, less the one that would move the job into a login's scope. So each attempt gets the limits and
# variables that the machine has now, however old the connection that starts it.
provide_pam_service() {
  local file=/etc/pam.d/tpu-fleet
  [[ -s $file ]] || printf 'session optional %s\n' pam_env.so 'pam_env.so envfile=/etc/default/locale' pam_limits.so |
    (umask 022 && sudo -n tee "$file" >/dev/null)
}

# systemd stops units in the reverse of their order. So all that runs now, such as Docker, gcsfuse and the log's sender,
# outlasts the job. Other jobs are left out, since all must hear of a shutdown at once.
list_running_units() {
  systemctl list-units --type=service,scope --state=running,abandoned --plain --no-legend --full |
    sed '/^tpu-fleet-/d; s/ .*//' | tr '\n' ' '
}

start_service() {
  local settings=(
    "User=$UID" PAMName=tpu-fleet "UMask=$login_umask" WorkingDirectory='~' IgnoreSIGPIPE=no
    "StandardOutput=file:$job/greeting" LimitMEMLOCK=infinity TasksMax=80%
    KillMode=mixed "TimeoutStopSec=$(((grace_ms + saving_ms) / 1000 + 30))"
    "After=network-online.target remote-fs.target $(list_running_units)"
    # By default, one worker that runs out of memory stops a whole service, and so does needrestart after an upgrade.
    OOMPolicy=continue RefuseManualStop=yes
  )
  local variables=(${GCE_METADATA_IP:+"GCE_METADATA_IP=$GCE_METADATA_IP"} ${XDG_RUNTIME_DIR:+"XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR"})
  clock
  # `setup` runs over SSH, where bash reads ~/.bashrc, and the job must find the same programs.
  provide_pam_service && sudo -n timeout 60 systemd-run --quiet --collect "--unit=tpu-fleet-${replica//[^[:alnum:]]/-}-$now" \
    "${settings[@]/#/--property=}" "${variables[@]/#/--setenv=}" \
    "$BASH" -c "source ~/.bashrc &>/dev/null; exec $BASH ~/.tpu-fleet/runner serve $replica"
}

spawn_supervisor() {
  local refusal
  if [[ -d /run/systemd/system ]] && sudo -n true 2>/dev/null; then
    refusal=$(start_service 2>&1 </dev/null) && return
    note 0 "this job has no service of its own, so a shutdown will signal all of its processes at once: ${refusal##*$'\n'}"
  fi
  (become_supervisor setsid -f) </dev/null >"$job/greeting" 2>&1
}

# start_supervisor ATTEMPT: a supervisor runs nothing until the record names it. So one whose start was cut short, and
# whose lock another start has taken, leaves without a trace.
start_supervisor() {
  local greeting
  [[ -p $job/greeting ]] || mkfifo "$job/greeting" || return
  exec {greeting}<>"$job/greeting"
  spawn_supervisor {job_lock}>&- {greeting}>&-
  read_fifo "$greeting" 60 || heard='its supervisor did not answer'
  exec {greeting}>&-
  [[ $heard =~ ^supervisor\ ([0-9]+)\ ([0-9]+)$ ]] || die "cannot start $replica: $heard"
  new_record "$1" running
  clock
  record[pid]=${BASH_REMATCH[1]} record[pidStart]=${BASH_REMATCH[2]} record[startedAt]=$now
  save_record && echo recorded 1<>"$job/events"
}

has_files() { [[ -e $job/spec && -e $job/record ]]; }

has_files_or_is_dead() { has_files || all_dead "$1"; }

# A supervisor whose files have been deleted stops its job. Until that is done, no record would show a second copy.
await_forgotten_jobs() (
  local pid words
  flock -n "$HOME" true && exit
  while read -r _ _ _ _ pid _; do
    { mapfile -d '' words <"/proc/$pid/cmdline"; } 2>/dev/null || continue
    [[ ${words[*]:1:2} == "$root/runner supervise" ]] || continue
    select_job "${words[3]}"
    has_files || say "the files of $replica in $root have been deleted, so it is being stopped"
    within 900000 has_files_or_is_dead "$pid" || die "$replica is still running, although its files have been deleted"
  done < <(grep -F ":$(stat -Lc %i "$HOME") " /proc/locks)
)
