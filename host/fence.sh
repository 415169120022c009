# The fence: the highest generation that this host has been given. A call from a lower one changes nothing.
# It is the highest of the empty files `generation.N`, so raising it takes no lock and cannot lower it.

# Sets $fence, and $fence_files.
read_fence() {
  local file
  fence=0 fence_files=("$root"/generation.*)
  for file in "${fence_files[@]}"; do ((${file##*.} < fence)) || fence=${file##*.}; done
}

superseded() { die "this call of generation $generation has been superseded by $1" 0; }

# Exits unless $generation is still the highest. An init also gives way to a later one of its own generation.
check_fence() {
  read_fence
  ((generation >= fence)) || superseded "generation $fence"
  [[ -z ${this_init-} ]] || holds "$root/init" "$this_init" || superseded "a later init"
}

raise_fence() {
  check_fence
  ((generation > fence)) || return 0
  : >"$root/generation.$generation" || die "cannot write to $root"
  wake_watchers
  ((${#fence_files[@]} == 0)) || rm -f "${fence_files[@]}"
}
