# Slow work that goes on with no one waiting for it, and what the host says of that meanwhile.
# A task's file has a line for its process, and a second once it has ended. What it printed is beside it.

# For so long a result is kept for whoever comes back for it. A failure from longer ago may have been put right since.
result_ms=120000

# doing STEP [REPLICA]: what this process is busy with, until it says otherwise or ends.
doing() {
  alive $$
  clock
  [[ -d $root/doing ]] || mkdir -p "$root/doing"
  replace "$root/doing/$$" "$boot_id $process_start $now $1 ${2-}"
  trap 'rm -f "$root/doing/$$"; wake_watchers' EXIT
  wake_watchers
} 2>/dev/null

# Sets $tasks, for the report.
list_tasks() {
  local file boot start since step replica line text
  tasks=
  for file in "$root"/doing/*; do
    [[ ${file##*/} != *.* ]] || continue
    { read -r boot start since step replica <"$file"; } 2>/dev/null || continue
    if ! alive "${file##*/}" || [[ "$boot $start" != "$boot_id $process_start" ]]; then
      rm -f "$file"
      continue
    fi
    line=
    if [[ $step == setup && $replica ]]; then
      select_job "$replica"
      line=$(recent 0 2048 setup | tail -n 1)
      line=${line#\[tpu-fleet *] }
    fi
    json_text "${line:0:200}"
    tasks+=",{\"step\":\"$step\",\"since\":$since,\"replica\":\"$replica\",\"line\":\"$text\"}"
  done
}

# Sets $status and $ended_at, which are empty until it has ended. Fails if it died, or was never begun.
read_task() {
  local boot='' start='' pid='' is_gone=1
  { read -r boot start pid <"$task"; } 2>/dev/null
  alive "$pid" && [[ "$boot $start" == "$boot_id $process_start" ]] && is_gone=0
  status='' ended_at=''
  { { read -r _ && read -r status ended_at; } <"$task"; } 2>/dev/null
  [[ $ended_at ]] || return "$is_gone"
}

task_is_over() { ! read_task || [[ $ended_at ]]; }
task_is_forgotten() { [[ ! -e $task ]]; }

# A watch that began under release 0.1.0 would never report a task or a save. Its watchdog dials again.
end_old_watches() {
  local fifo script
  for fifo in "$root"/watchers/*; do
    # Bash keeps its script open, even one that has been replaced.
    script=/proc/${fifo##*/}/fd/255
    [[ $(readlink "$script") != */.tpu-fleet/runner* ]] || grep -qs '^list_unsaved()' "$script" || kill "${fifo##*/}"
  done
}

# perform FILE STEP COMMAND ARGUMENT...
command_perform() {
  local task=$1 step=$2 result status ready_seconds=0
  if [[ $step == ready ]]; then doing ready "$4"; else doing "$step"; fi
  [[ $step != ready ]] || { select_job "$4" && load_spec; }
  exec {result}>>"$task" 2>"$task.log"
  alive $$
  echo "$boot_id $process_start $$" >&"$result"
  exec >/dev/null
  (umask "$login_umask" && exec timeout -k 10 $((1800 + ready_seconds)) "$BASH" "$root/runner" "${@:3}" {result}>&-)
  status=$?
  clock
  echo "$status $now" >&"$result"
  [[ $step == trial ]] || return 0
  # The ledger does not have the edit yet, so a repair would undo it before `up` came back for the result.
  doing tried
  within "$result_ms" task_is_forgotten
}

# task NAME STEP MILLISECONDS COMMAND ARGUMENT...: begins it, unless it has been begun with this very request.
command_task() {
  local request sum task status ended_at lock
  request=$(cat)
  sum=$(cksum <<<"$boot_id $2 ${*:4} $request")
  task=$root/tasks/$1@${sum// /-}
  { mkdir -p "$root/tasks" && exec {lock}>>"$root/tasks/lock" && flock -w 30 "$lock"; } || die "cannot write to $root"
  clock
  if ! read_task || ((now - ${ended_at:-$now} > result_ms)); then
    end_old_watches
    rm -f "$root/tasks/$1"@*
    # It closes its output once its file is written.
    : "$(umask "$login_umask" && exec setsid -f "$BASH" "$root/runner" perform "$task" "$2" "${@:4}" <<<"$request" {lock}>&-)"
  fi
  exec {lock}>&-
  within "$3" task_is_over || { echo tpu-fleet-at-work && return; }
  [[ $status != 0 ]] || return 0
  tail -c 4096 "$task.log" >&2
  # The next call tries again.
  rm -f "$task" "$task.log"
  [[ $status ]] || die "its $2 was cut short"
  exit "$status"
}
