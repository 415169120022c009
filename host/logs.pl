# Prints the last lines of the jobs' logs, and perhaps follows them until the reader goes away.
# Given an attempt and when it started, it prints that one from its first line, and ends when that does.
use strict;
my ($root, $lines, $follow, $replica, $attempt, $started_at) = @ARGV;
my $longest = 65536;
my (%logs, $labelled);
$| = 1;

sub wanted {
  my @jobs = map { m{([^/]+)$} } glob "\Q$root\E/logs/*";
  my @staged = grep { -e "$root/jobs/$_/spec" } @jobs;
  @jobs = $replica ? ($replica =~ tr{/}{.}r) : @staged ? @staged : @jobs;
  return map { glob "\Q$root/logs/$_\E/*.log" } @jobs;
}

my $heading = qr/^\[tpu-fleet (\S{19})\S*\] (attempt \d+|setup)$/m;
my @start = localtime $started_at / 1000;
my $start = sprintf "%d-%02d-%02dT%02d:%02d:%02d", $start[5] + 1900, $start[4] + 1, @start[3, 2, 1, 0];

# A log outlasts the records by which attempts are numbered, so the time has to fit too.
sub is_ours { $_[0] ge $start and $_[1] eq "attempt $attempt" }

sub in_attempt {
  my ($log, $line) = @_;
  $log->{inside} = !$log->{begun} && is_ours "$1", "$2" if $line =~ $heading;
  $log->{begun} ||= $log->{inside};
  return $log->{inside};
}

sub attempt_runs {
  open my $file, "<", "$root/jobs/" . ($replica =~ tr{/}{.}r) . "/record" or return;
  return <$file> =~ /"state":"running".*"pid":(\d+),.*"startedAt":$started_at,/ && kill 0, $1;
}

sub show {
  my ($path, @lines) = @_;
  @lines = grep { in_attempt $logs{$path}, $_ } @lines if $attempt;
  my ($job, $process) = $path =~ m{([^/]+)/(\d+)\.log$};
  my $label = $labelled ? "[" . ($job =~ tr{.}{/}r) . " #$process] " : "";
  print map { "$label$_\n" } @lines;
}

# Takes whole lines out of a buffer. An endless line comes in pieces.
sub take_lines {
  my ($log) = @_;
  my @lines = map { s/^.*\r(?=[^\r])/\r/sr } split /\n/, $log->{rest}, -1;
  $log->{rest} = pop(@lines) // "";
  push @lines, substr $log->{rest}, 0, length $log->{rest}, "" if length $log->{rest} > $longest;
  return map { length > $longest ? unpack "(a$longest)*", $_ : $_ } @lines;
}

sub ending {
  my ($file, $bytes) = @_;
  my $size = -s $file;
  sysseek $file, $size > $bytes ? $size - $bytes : 0, 0;
  sysread $file, my $text, $bytes;
  return $text;
}

sub show_last {
  my ($path, $log) = @_;
  my $bytes = $longest + $lines * 1024;
  $bytes = 2**26 if $bytes > 2**26 or $attempt;
  $log->{rest} = ending $log->{file}, $bytes;
  my $room = $bytes - length $log->{rest};
  if ($room and open my $older, "<", "$path.1") { $log->{rest} = ending($older, $room) . $log->{rest} }
  if ($attempt) {
    my $from;
    while (!defined $from and $log->{rest} =~ /$heading/g) { $from = $-[0] if is_ours "$1", "$2" }
    # Its heading is written just after its record, and may since have been rotated away.
    @$log{qw(inside begun)} = (1, 1) if defined $from ? !$lines : time > $started_at / 1000 + 10;
    $log->{rest} = $lines && $log->{inside} ? $log->{rest} : $lines && defined $from ? substr $log->{rest}, $from : "";
    return show $path, take_lines $log;
  }
  $log->{rest} .= "\n" if !$follow and $log->{rest} =~ /[^\n]\z/;
  my @all = take_lines $log;
  show $path, @all > $lines ? @all[@all - $lines .. $#all] : @all;
}

sub show_new {
  my ($path, $log) = @_;
  my $rotated = -e $path && (stat _)[1] != (stat $log->{file})[1];
  my $waiting = length $log->{rest};
  my $grew;
  while (sysread $log->{file}, $log->{rest}, $longest, length $log->{rest}) {
    show $path, take_lines $log;
    $grew = 1;
  }
  open $log->{file}, "<", $path if $rotated;
  # A progress bar never ends its line, so its latest frame is shown every two seconds.
  if ($log->{rest} =~ /\r/) {
    return if $log->{rest} !~ /[^\r]/ or time < $log->{drawn_at} + 2;
    show $path, $log->{rest};
    @$log{qw(rest drawn_at)} = ("", time);
  } elsif ($waiting and !$grew and !$rotated) {
    show $path, substr $log->{rest}, 0, $waiting, "";
  }
}

# Output that no one reads any more counts as readable.
sub reader_left {
  vec(my $output = "", fileno STDOUT, 1) = -p STDOUT || -S STDOUT ? 1 : 0;
  return select($output, undef, undef, 0.2) > 0;
}

for (my $first = 1; $first or $follow && !reader_left; $first = 0) {
  my $is_last = $attempt && !attempt_runs;
  my @paths = wanted;
  $labelled ||= @paths > 1;
  for my $path (grep { !$logs{$_} } @paths) {
    open my $file, "<", $path or next;
    $logs{$path} = { file => $file, rest => "", drawn_at => 0 };
    show_last $path, $logs{$path} if $first;
  }
  if ($follow) { show_new $_, $logs{$_} for sort keys %logs }
  last if $is_last;
}
