# A job's folder: fetching its snapshot and unpacking it.

# retry SECONDS WHAT COMMAND...: the command explains a failure in $problem, and returns 2 if it is final.
# $tries tells it which try this is.
retry() {
  local give_up=$((SECONDS + $1)) what=$2 pause=1 status
  shift 2
  for ((tries = 1; ; tries++)); do
    "$@" && return
    status=$?
    problem="cannot $what: ${problem:0:700}"
    ((status != 2 && SECONDS < give_up)) || return 1
    ((tries > 1)) || say "$problem; trying again"
    nap "$pause"
    pause=$((pause < 8 ? pause * 2 : 15))
  done
}

fetch_token() {
  local reply pattern='"access_token" *: *"([^"]+)"'
  reply=$(curl_metadata 10 service-accounts/default/token)
  if [[ $reply =~ $pattern ]]; then
    token=${BASH_REMATCH[1]}
  else
    problem="the metadata server gave no token for the VM's service account"
    return 1
  fi
}

# download BUCKET OBJECT FILE, where the object's name is already escaped for a URL.
download() {
  local storage=${STORAGE_EMULATOR_HOST:-https://storage.googleapis.com} reply
  fetch_token || return
  reply=$(printf 'Authorization: Bearer %s\n' "$token" |
    curl -sS -H @- --connect-timeout 10 --speed-limit 1000 --speed-time 60 -o "$3" -w '%{http_code}' \
      "${storage%/}/storage/v1/b/$1/o/$2?alt=media" 2>&1) && [[ $reply == 200 ]] && return
  rm -f "$3"
  case $reply in
    403) problem="the VM's service account may not read it; grant it roles/storage.objectViewer" ;;
    404) problem="there is no such object" ;;
    *) problem=$reply ;;
  esac
  [[ $reply != 40[34] ]] || ((tries < 3)) || return 2
  return 1
}

# A sweep's points share a snapshot, so the latest that a point has fetched is kept.
fetch_snapshot() {
  local kept=$root/snapshot-$bucket-$object
  [[ $object ]] || return 0
  if [[ -d $folder ]] && holds "$job/snapshot" "$bucket/$object"; then return; fi
  [[ -f $kept ]] && ln "$kept" "$job/next.tgz" && return
  retry 180 "fetch gs://$bucket/${object//%2F//}" download "$bucket" "$object" "$job/next.tgz" || die "$problem"
  tar -tzf "$job/next.tgz" >/dev/null || die "gs://$bucket/${object//%2F//} is not a whole archive"
  [[ -z $point ]] || { rm -f "$root"/snapshot-* && ln "$job/next.tgz" "$kept"; }
}

# Filters a list of paths. A folder of the snapshot may have become a link to a mount.
on_this_disk() { PERL_BADLANG=0 perl -0ne 'print if (stat(m{^(.*)/[^\0]}s ? $1 : "."))[0] == (stat ".")[0]'; }

# The old snapshot's files make way for the new one's. What the job and its setup wrote stays.
unpack_snapshot() {
  local name
  [[ $object && -f $job/next.tgz ]] || return 0
  rm -f "$job/snapshot" "$job/setup-done"
  mkdir -p "$folder"
  if [[ -f $job/files ]]; then
    sort -r "$job/files" | while IFS= read -r name; do
      printf '%b\0' "$name"
    done | (cd "$folder" && on_this_disk | xargs -0r rm -df -- 2>/dev/null)
  fi
  tar -tzf "$job/next.tgz" | grep -vE '^/|(^|/)\.\.(/|$)' >"$job/files"
  (umask "$login_umask" && tar -xzf "$job/next.tgz" --no-same-owner -C "$folder") ||
    { rm -f "$root"/snapshot-* && die "cannot unpack into $folder"; }
  replace "$job/snapshot" "$bucket/$object"
  rm -f "$job/next.tgz"
}

# A run must not find the checkpoints that another has left in its folder, while what `setup` has made is slow to make again.
# So $job/given lists the folder from a run's start on, and $job/made what attempts have added, from a staging on.
has_own_folder() { [[ $folder != "$HOME" && -d $folder ]]; }

leftovers() { (cd "$folder" && PERL_BADLANG=0 exec "${as[@]}" perl -e "$leftovers_pl" "$@"); }

note_given() {
  local as=()
  has_own_folder && [[ ! -e $job/given ]] || return 0
  leftovers given "$job/made" "$job/files" >"$job/given.$$" && mv "$job/given.$$" "$job/given"
}

note_made() {
  local as=()
  has_own_folder && [[ -e $job/given ]] || return 0
  leftovers made "$job/given" >"$job/made" && rm "$job/given"
}

# Only the latest run's are kept, so that they do not fill the disk. A container's files are root's.
move_leftovers() {
  local as=() aside=$root/leftovers/${job##*/}
  has_own_folder && [[ -s $job/made ]] || return 0
  [[ -z $image ]] || ! sudo -n true 2>/dev/null || as=(sudo -n)
  # A setup that has run since may have put something among them.
  [[ ! -e $job/setup-over-leftovers ]] || rm -f "$job"/setup-{done,inputs,over-leftovers}
  "${as[@]}" rm -rf --one-file-system "$aside"
  mkdir -p "$aside" && leftovers move "$job/made" "$aside" && rm "$job/made"
}
