# A job's files: its spec, its record and its lock.
# While a supervisor lives, only it writes the record. Otherwise the holder of the lock does.

select_job() {
  replica=$1
  job=$root/jobs/${replica//\//.}
  logs=$root/logs/${replica//\//.}
  tpu_logs=$root/tpu-logs/${replica//\//.}
}

lock_job() {
  exec {job_lock}>>"$job/lock" || die "cannot open $job/lock"
  flock -w 900 "$job_lock" || die "$replica is still busy with another start or stop"
}

unlock_job() { exec {job_lock}>&-; }

# A spec is one line of assignments, written by request.ts.
parse_spec() {
  spec_version='' hash='' command='' image='' build='' bucket='' object='' setup='' on_error='' ready=''
  privileged=0 uses_chips=0 on_notice=signal grace_ms=0 processes=1 strict=0 work='' results='' setup_key='' point=''
  about='' share=0of1 may_lack_outputs=0 sync=()
  ready_seconds=600 mounts=() docker_args=() job_env=() process_env=() secrets=() outputs=() command_env=() setup_env=()
  eval "$1"
  [[ $spec_version == [12] ]] || die "this runner cannot read a job of format $spec_version; upgrade tpu-fleet"
  image+=${build:+@$build}
  select_job "$replica"
  folder=$HOME
  [[ -z $object$point ]] || folder=$root/work/${job##*/}
}

load_spec() {
  local line
  { IFS= read -r line <"$job/spec"; } 2>/dev/null && parse_spec "$line"
}

declare -A record=()
# Set in a supervisor whose job's files have been deleted. The next record there is another's.
is_forgotten=0

new_record() {
  record=([hash]=$hash [work]=$work [attempt]=$1 [state]=$2 [bootId]=$boot_id [pid]=null [pidStart]=null
    [startedAt]=null [endedAt]=null [exitCode]=null [stopped]=false [noticeAt]=null [firstEndedAt]=null [detached]=null)
  [[ $2 == staged || -z $ready ]] || record[unready]=true
}

# Sets $json to the record, left open for more fields.
format_record() {
  local key
  json='{"version":1,"replica":"'$replica'"'
  for key in hash work state bootId; do json+=",\"$key\":\"${record[$key]-}\""; done
  for key in attempt pid pidStart startedAt endedAt exitCode stopped noticeAt firstEndedAt detached; do
    json+=",\"$key\":${record[$key]-null}"
  done
  json+=${record[unready]:+',"unready":true'}
}

# On a full disk there is no room for a second file, so the record is overwritten where it is.
save_record() {
  ((!is_forgotten)) || return 0
  format_record
  replace "$job/record" "$json}" || printf '%-512s\n' "$json}" 1<>"$job/record" || return
  wake_watchers
}

# read_record [FILE]
# shellcheck disable=SC2120 # lifecycle.sh names another file.
read_record() {
  local line pair
  record=()
  { read -r line <"$job/${1-record}"; } 2>/dev/null || return
  line=${line//[\{\}\"]/}
  while [[ $line ]]; do
    pair=${line%%,*}
    record[${pair%%:*}]=${pair#*:}
    line=${line:${#pair}+1}
  done
}

# Release 0.1.0 named no work, and masked no secret in a job's log.
is_from_first_release() { [[ -z ${record[work]-} ]]; }

supervisor_alive() {
  [[ ${record[bootId]} == "$boot_id" ]] && alive "${record[pid]}" && [[ $process_start == "${record[pidStart]}" ]]
}

load_record() {
  read_record || return
  if [[ ${record[state]} != running ]] || supervisor_alive; then return 0; fi
  # It may have recorded its end, or been followed by another, since the first read.
  read_record || return
  if [[ ${record[state]} == running ]] && ! supervisor_alive; then record[state]=lost; fi
}

wake_watchers() {
  local fifo
  for fifo in "$root"/watchers/*; do
    if [[ -p $fifo ]] && alive "${fifo##*/}"; then echo 1<>"$fifo"; else rm -f "$fifo"; fi
  done
}
