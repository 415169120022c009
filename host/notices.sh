# Long polls of the metadata server. Bash speaks HTTP itself here, which saves two resident curls a job.

metadata=${GCE_METADATA_IP:-metadata.google.internal}

# ask_metadata PATH: sets $answer and $etag.
ask_metadata() {
  local port=80 status line tag=''
  [[ $metadata != *:* ]] || port=${metadata##*:}
  {
    printf 'GET /computeMetadata/v1/instance/%s HTTP/1.0\r\nHost: %s\r\nMetadata-Flavor: Google\r\n\r\n' \
      "$1" "$metadata" >&0
    read -r -t 330 _ status _ && [[ $status == 200 ]] || return
    while read -r -t 5 line || return; line=${line%$'\r'} && [[ $line ]]; do
      [[ ${line,,} != etag:* ]] || tag=${line#*: }
    done
    answer=
    # It has no newline, so only a time-out is a failure.
    read -r -t 5 answer
    (($? <= 128)) && [[ $answer ]] && etag=$tag
  } <>"/dev/tcp/${metadata%:*}/$port"
}

# watch_notice KEY VALUE BEFORE: sends `notice KEY` when the key turns to that value, and `withdrawn KEY` when it turns back.
# BEFORE is what it is taken to have been. If that is empty, the first answer stands in for it, and `asked` is sent once that has been tried for.
watch_notice() {
  local before=$3 etag='' known status failures=0
  trap '' PIPE
  while [[ -d /proc/$$ ]]; do
    known=$etag
    ask_metadata "$1${etag:+?wait_for_change=true&timeout_sec=300&last_etag=$etag}"
    status=$?
    [[ $before ]] || ((failures)) || echo asked >&"$events"
    if ((status == 0)); then
      if [[ $answer == "$2" && $before && $before != "$2" ]]; then echo "notice $1" >&"$events"; fi
      if [[ $answer != "$2" && $before == "$2" ]]; then echo "withdrawn $1" >&"$events"; fi
      before=$answer failures=0
      [[ $etag != "$known" ]] || nap 0.5
    elif ((++failures < 20)); then
      nap 0.5
    else
      nap 15
    fi
  done
}

# curl_metadata SECONDS PATH
curl_metadata() {
  curl -sSf -m "$1" --noproxy '*' -H 'Metadata-Flavor: Google' "http://$metadata/computeMetadata/v1/instance/$2" 2>&1
}

is_preempted() { [[ $(curl_metadata 2 preempted) == TRUE ]]; }
