# The work of sync.sh, in a job's folder. NOTES/copies has each file as it was last saved, and NOTES/index lists those.
#   sync.pl pack NOTES KIND SHIPPED BYTES FILES  prints a part, and exits 3 if there is no news. KIND is `changes`, `base`,
#                                                or `afresh`, which is a base that does not trust the copies
#   sync.pl unpack NOTES                         puts back the parts on stdin
#   sync.pl clear NOTES SHIPPED                  removes the run's files
#   sync.pl list NOTES                           prints the paths of the saved files
#   sync.pl chain                                prints the parts of the latest whole chain among the lines `NAME SIZE`
# `pack` and `clear` read what `list_sync_files` prints. A part is a row of records, which cli/fetch/mirror.ts reads too:
# `OFFSET LENGTH MODE OWNER MTIME PATH`, a NUL, and the LENGTH bytes with which the file ends from OFFSET on. An OFFSET of -1 removes it.
use strict;

my ($mode, $notes, @more) = @ARGV;
my $block = 1 << 20;
my (%saved, $last_copy);
$/ = "\0";
if ($notes && open my $index, "<", "$notes/index") {
  for (<$index>) {
    chomp;
    my ($copy, $stamp, $about, $path) = /\A(\d+) (\S+) (\d+ \d+ \d+) (.*)\z/s or next;
    $saved{$path} = { copy => $copy, stamp => $stamp, about => $about };
    $last_copy = $copy if $copy > $last_copy;
  }
}

sub fail { die((substr("$_[0]", 0, 200) =~ s/[[:cntrl:]]/?/gr) . ": $!\n") }
sub copy_of { "$notes/copies/$saved{$_[0]}{copy}" }
sub forget { unlink copy_of($_[0]); delete $saved{ $_[0] } }

sub write_note {
  my ($name, @lines) = @_;
  my $file;
  open($file, ">", "$notes/$name.new") && print($file @lines) && close($file) && rename("$notes/$name.new", "$notes/$name") or fail($notes);
  # Under sudo, the runner must still be able to read it.
  chown((stat $notes)[4, 5], "$notes/$name");
}

sub write_index { write_note("index", map { "@{ $saved{$_} }{qw(copy stamp about)} $_\0" } keys %saved) }

sub open_copy {
  my ($path) = @_;
  my $is_new = !$saved{$path};
  $saved{$path} //= { copy => ++$last_copy, stamp => "-" };
  open my $copy, $is_new ? "+>" : "+<", copy_of($path) or fail("its copy of $path");
  return $copy;
}

sub end_copy_with {
  my ($copy, $offset, $bytes) = @_;
  sysseek($copy, $offset, 0) && truncate($copy, $offset) && syswrite($copy, $bytes) == length $bytes or fail($notes);
}

sub print_record {
  my ($path, $offset, $bytes) = @_;
  print "$offset ", length $bytes, " $saved{$path}{about} $path\0", $bytes or fail($notes);
}

# The run's files: those that it has saved before, and those that it has written.
sub own_files {
  my ($shipped_list) = @_;
  my (%shipped, %own);
  if (open my $list, "<", $shipped_list) {
    local $/ = "\n";
    for (<$list>) { chomp; s/\\([0-7]{3}|\\)/$1 eq "\\" ? $1 : chr oct $1/ge; $shipped{$_} = 1 }
  }
  while (<STDIN>) {
    chomp;
    my ($is_written, $path) = split / /, $_, 2;
    $path =~ s{/(\.?/)+}{/}g;
    $own{ substr $path, 2 } = 1 if $is_written || !$shipped{$path};
  }
  return keys %{ { %own, %saved } };
}

# Makes the copy like the first $size bytes of the file, and says whether it was not. Bytes are compared, so that a file
# which is rewritten is never taken for one that has grown.
sub catch_up {
  my ($path, $file, $size, $about, $prints) = @_;
  my $copy = open_copy($path);
  my ($at, $differs, $was) = (0, 0, $saved{$path}{about});
  $saved{$path}{about} = $about;
  while (1) {
    defined sysread($file, my $new, $size - $at < $block ? $size - $at : $block) or fail($path);
    defined sysread($copy, my $old, $block) or fail($notes);
    last if $new eq "" && $old eq "";
    if ($new ne $old) {
      my $kept = substr($new, 0, length $old) eq $old ? length $old : 0;
      end_copy_with($copy, $at + $kept, substr $new, $kept);
      print_record($path, $at + $kept, substr $new, $kept) if $prints;
      $differs = 1;
    }
    $at += length $new;
  }
  return 0 if !$differs && $was eq $about;
  print_record($path, $at, "") if $prints && !$differs;
  return 1;
}

sub print_copy {
  my ($path) = @_;
  my ($copy, $at) = (open_copy($path), 0);
  while (1) {
    defined sysread($copy, my $bytes, $block) or fail($notes);
    print_record($path, $at, $bytes);
    last if length $bytes < $block;
    $at += $block;
  }
}

sub names { substr($_[0], 0, 200) =~ s/[[:cntrl:]]/?/gr . (@_ > 1 ? " and $#_ more" : "") }

sub pack_part {
  my ($kind, $shipped_list, $most_bytes, $most_files) = @_;
  my ($room, $places, $began, $has_news) = ($most_bytes, $most_files, time, $kind eq "afresh");
  my (%stat, %chosen, @large, @unreadable);
  for my $path (own_files($shipped_list)) {
    my @stat = lstat $path;
    if (-f _) { $stat{$path} = \@stat } elsif (-d _ && !$saved{$path}) { push @unreadable, $path }
  }
  if ($kind eq "afresh") { forget($_) for keys %saved }
  # Smallest first, so that a checkpoint never crowds out a curve. What is left out keeps its last copy, if that fits.
  for my $path (sort { $stat{$a}[7] <=> $stat{$b}[7] || $a cmp $b } keys %stat) {
    my $size = $stat{$path}[7];
    my $left_out = !-r $path ? \@unreadable : $size > $room || !$places ? \@large : undef;
    if ($left_out) {
      push @$left_out, $path;
      next if !$saved{$path} || !$places || ($size = -s copy_of($path)) > $room;
    }
    $chosen{$path} = !$left_out;
    $room -= $size;
    $places--;
  }
  for my $path (grep { !exists $chosen{$_} } keys %saved) {
    print_record($path, -1, "") if $kind eq "changes";
    forget($path);
    $has_news = 1;
  }
  my $has_looked;
  for my $path (sort grep { $chosen{$_} } keys %chosen) {
    my ($inode, $permissions, $owner, $size, $mtime, $ctime) = @{ $stat{$path} }[1, 2, 4, 7, 9, 10];
    my $stamp = "$inode,$size,$mtime,$ctime";
    next if $saved{$path} && $saved{$path}{stamp} eq $stamp;
    open my $file, "<", $path or next;
    my $about = join " ", $permissions & 0777, $owner, $mtime < 0 ? 0 : $mtime;
    $has_news = 1 if catch_up($path, $file, $size, $about, $kind eq "changes");
    # These times are in whole seconds, so a file that has only just changed may change again unseen.
    $saved{$path}{stamp} = $ctime < $began - 1 ? $stamp : "-";
    $has_looked = 1;
  }
  if ($has_news && $kind ne "changes") { print_copy($_) for sort keys %saved }
  close STDOUT or fail($notes);
  write_index() if $has_news || $has_looked;
  my @left;
  push @left, names(@large) . " would pass the limit of " . ($most_bytes >> 30) . " GB and $most_files files for a host" if @large;
  push @left, names(@unreadable) . " cannot be read" if @unreadable;
  print STDERR join ", and ", @left;
  exit($has_news ? 0 : 3);
}

sub remove_file {
  my ($path) = @_;
  unlink $path;
  # A file may be about to take the name of its folder.
  1 while $path =~ s{/[^/]*\z}{} && $path =~ m{/} && rmdir $path;
}

sub put_back {
  my ($path) = @_;
  my ($permissions, $owner, $mtime) = split / /, $saved{$path}{about};
  my $parent = ".";
  for (split m{/}, "./$path" =~ s{/[^/]*\z}{}r) { chown $owner, -1, $parent if mkdir $parent .= "/$_" }
  unlink $path;
  my $copy = open_copy($path);
  open my $file, ">", $path or fail($path);
  while (sysread($copy, my $bytes, $block) // fail($notes)) { print $file $bytes or fail($path) }
  close $file or fail($path);
  chown $owner, -1, $path;
  chmod $permissions, $path;
  utime $mtime, $mtime, $path;
}

sub unpack_parts {
  my %touched;
  while (<STDIN>) {
    my ($offset, $length, $about, $path) = /\A(-1|\d+) (\d+) (\d+ \d+ \d+) (.+)\0\z/s or die "a part is damaged\n";
    read(STDIN, my $bytes, $length) == $length && "/$path/" !~ m{/(\.\.)?/} or die "a part is damaged\n";
    my $copy = open_copy($path);
    $touched{$path} = 1;
    forget($path), next if $offset < 0;
    end_copy_with($copy, $offset, $bytes);
    $saved{$path}{about} = $about;
  }
  remove_file($_) for grep { !$saved{$_} } keys %touched;
  put_back($_) for grep { $saved{$_} } sort keys %touched;
  write_index();
}

# As `latestChains` in fleet/sync.ts.
sub print_chain {
  local $/ = "\n";
  my %chains;
  for (<STDIN>) {
    my ($name, $index, $bytes, $size) = /\A(\d+_\d+_\d+_(\d+)_(\d+)) (\d+)$/ or next;
    $chains{ pack "N3", split /_/, $name }[$index] = $name if $bytes == $size;
  }
  my ($latest) = grep { $_->[0] } @chains{ reverse sort keys %chains };
  for (@{ $latest // [] }) { defined or last; print "$_\n" }
}

pack_part(@more) if $mode eq "pack";
unpack_parts() if $mode eq "unpack";
print_chain() if $mode eq "chain";
if ($mode eq "clear") { remove_file($_) for own_files(@more) }
if ($mode eq "list") { print "./$_\0" for keys %saved }
