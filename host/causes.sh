# Says why a command failed, where its exit code alone would leave people guessing.

# Sets $oom_kills to how many processes the kernel has killed for memory since the boot.
count_oom_kills() {
  local key
  while read -r key oom_kills; do [[ $key != oom_kill ]] || return 0; done </proc/vmstat
  oom_kills=0
}

# find_crlf_script STATUS TEXT: sets $script to one that the text names, whose line ends are those of Windows.
# Python reads such a file, so one that is not a shell script matters only if it could not be started.
find_crlf_script() {
  local words first path
  read -r -d '' -a words <<<"${2//[^[:alnum:]._\/-]/ }"
  for script in "${words[@]}"; do
    path=$folder/$script
    [[ $script != /* ]] || path=$script
    { [[ -f $path ]] && read -r -n 200 first <"$path" && [[ $first == *$'\r' ]]; } 2>/dev/null || continue
    if [[ $script == *.sh ]] || [[ $first == '#!'* && $1 == 12[67] ]]; then return 0; fi
  done
  return 1
}

# Sets $hint. Shared memory that had no name was freed as the job died, so /dev/shm may no longer look full.
explain_bus_error() {
  local size used percent
  hint="a bus error often means that /dev/shm filled up"
  [[ -z $image ]] || { hint+=": raise --shm-size in dockerArgs" && return; }
  read -r size used percent < <(df -h --output=size,used,pcent /dev/shm | tail -n 1)
  ((${percent%\%} < 90)) || hint="/dev/shm is full"
  hint+=" ($used of $size is in use): use less shared memory, as with fewer loader workers, or clear old files from it"
} 2>/dev/null

# explain STATUS INDEX HEADING COMMAND KILLS: sets $hint, and $cause to that with what our shell said in the log.
# KILLS is $oom_kills from shortly before.
explain() {
  local text script said=''
  hint=
  text=$(recent "$2" 4096 "$3")
  [[ $text != *'tpu-fleet: '* ]] || said=${text##*tpu-fleet: }
  said=${said%%$'\n'*}
  [[ $said == 'the command ended'* || $said == *'failed with exit code'* ]] || said=
  count_oom_kills
  if ((oom_kills > $5)) && (($1 == 137)); then
    hint="the kernel killed it, because it ran out of memory"
  elif ((oom_kills > $5)) && [[ $text == *[Kk]illed* ]]; then
    hint="the kernel had just killed a process that ran out of memory"
  elif find_crlf_script "$1" "$4 $text"; then
    hint="$script has Windows line ends (CRLF): save it with LF"
  elif (($1 == 135)); then
    explain_bus_error
  elif [[ $text == *externally[-\ ]managed* ]]; then
    hint="this image's Python takes packages only in a virtual environment: python3 -m venv .venv && .venv/bin/pip install ..."
  elif (($1 == 141)); then
    hint="a program wrote to a pipe that had closed, as happens with yes | and | head: add || true to allow that"
  elif (($1 == 127)) || [[ $text == *'conda init'* ]]; then
    hint="a program was not found: add its folder to PATH in the role's env"
    if [[ -z $image || $3 == setup ]] && grep -qsE 'PATH=|conda|/env"?$' ~/.bashrc; then
      hint+=". What ~/.bashrc adds is not there, even with source, since that file returns early without a terminal"
      hint+="; for conda, source its etc/profile.d/conda.sh"
    fi
  fi
  cause=${said:0:400}${said:+${hint:+; }}$hint
}

# Reports put it into JSON as it is.
save_cause() {
  local text
  json_text "$1"
  printf '%s\n' "$text" >"$job/cause"
} 2>/dev/null
