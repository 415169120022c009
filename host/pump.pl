# Appends stdin to a log as it arrives, keeping one older file. It masks the secrets, which come on descriptor 3, and
# thins out progress bars. It drops what it cannot write, so that a full disk never blocks the job or breaks its pipe.
use strict;
my ($path, $limit, $error_path) = @ARGV;
$0 = "tpu-fleet log $path";
# A shutdown signals every process, and the job may still be printing.
@SIG{qw(TERM HUP)} = ("IGNORE") x 2;

# Line by line, and the longest first, as in fleet/secrets.ts.
open my $given, "<&=", 3;
my %lines = map { (s/^\s+|\s+$//gr, 1) } <$given>;
my @secrets = sort { length $b <=> length $a } grep { length >= 4 } keys %lines;
my $secret = join "|", map(quotemeta, @secrets), "(?!)";

# A highlighter puts colours inside a secret, and quoting puts backslashes. To search past those is slow, and seldom needed.
my $decoration = qr/\e\[[\d;]*[mK]|\\/;
my @bare = grep { length >= 4 } map { s/$decoration//gr } @secrets;
sub masked {
  my $text = $_[0] =~ s/$secret/[secret]/gr;
  my $plain = $text =~ s/\e\[[\d;]*[mK]//gr =~ tr/\\//dr;
  return $text if $plain eq $text;
  for my $each (grep { index($plain, $_) >= 0 } @bare) {
    my $decorated = join "$decoration*", map quotemeta, split //, $each;
    $text =~ s/$decorated/[secret]/g;
  }
  return $text;
}

# Where the text's end could be the start of a secret that the next read completes.
sub doubtful_from {
  my ($text) = @_;
  my $from = length $text;
  for my $each (@secrets) {
    my $at = length($text) - length $each;
    while (($at = index $text, substr($each, 0, 1), $at + 1) >= 0 and $at < $from) {
      $from = $at if index($each, substr $text, $at) == 0;
    }
  }
  while ($text =~ /$secret/g) { return $-[0] if $-[0] < $from and $+[0] > $from }
  return $from;
}

# Keeps the exception that a process has raised in a file, whose time tells which rank failed first.
# A process that goes on printing has got over its exception. One in an exit handler is only a consequence.
# The line begins with 1 if it came with a traceback. Libraries print harmless errors without one, and after one an exit
# handler may print for a while.
my ($unended, $in_traceback, $in_handler, $was_traced, $seconds_left, $printed_at) = ("", 0, 0, 0, 0, 0);
unlink $error_path;
sub note_error {
  unlink $error_path if $seconds_left and time != $printed_at and not --$seconds_left;
  $printed_at = time;
  my $text = $unended . $_[0];
  $unended = substr substr($text, rindex($text, "\n") + 1, length $text, ""), -1000;
  return unless $in_traceback or $text =~ /Traceback|Error|Exception/;
  for (split /[\r\n]+/, $text) {
    s/^\[rank\d+\]: //;
    if (/^(Exception ignored|Error in atexit)/) { $in_handler = 1 }
    elsif (/^Traceback \(most recent/) { $in_traceback = 1 }
    elsif ($in_traceback ? /^\S/ : /^[\w.]*\w(Error|Exception): /) {
      my $is_lesser = $in_handler || $seconds_left && $was_traced && !$in_traceback;
      if (not $is_lesser and open my $file, ">", $error_path) {
        print $file "$in_traceback ", substr($_, 0, 1000), "\n";
        ($was_traced, $seconds_left) = ($in_traceback, $in_traceback ? 60 : 4);
      }
      $in_traceback = $in_handler = 0;
    }
  }
}

open my $log, ">>", $path;
my ($unmasked, $unwritten, $last, $drawn_at) = ("", "", "\n", 0);

sub write_out {
  my $text = substr $unwritten, 0, $_[0], "";
  return if $text eq "";
  rename $path, "$path.1" if -s $log >= $limit;
  # It has been rotated, or someone has deleted it to free the disk, perhaps with its folder.
  if (-s $log >= $limit or !(stat $log)[3]) {
    mkdir substr($path, 0, pos $path), 0700 while $path =~ m{/}g;
    open $log, ">>", $path;
  }
  syswrite $log, $text;
  note_error $text if $error_path;
  $last = substr $text, -1;
}

sub take {
  my $text = substr $unmasked, 0, $_[0], "";
  $unwritten .= @secrets ? masked $text : $text;
  # Stacked bars move the cursor up and down between their frames.
  $unwritten =~ s/(?:\e\[1?A)+\n+/\r/g;
  $unwritten =~ s/\r[^\r\n]*(?=\r+[^\r\n])//g;
}

while (1) {
  vec(my $input = "", 0, 1) = 1;
  if (select($input, undef, undef, $unwritten eq "" ? undef : 1) > 0) {
    sysread STDIN, $unmasked, 65536, length $unmasked or last;
    take @secrets ? doubtful_from $unmasked : length $unmasked;
  }
  # An unfinished frame is written once a second.
  my $frame = index $unwritten, "\r", rindex($unwritten, "\n") + 1;
  my $due = $frame < 0 || time != $drawn_at || length $unwritten > 65536;
  $drawn_at = time if $due and $frame >= 0;
  write_out !$due ? $frame : $unwritten =~ /(?:\e\[1?A)+\z/ ? $-[0] : length $unwritten;
}
take length $unmasked;
$unwritten .= "\n" if substr("$last$unwritten", -1) ne "\n";
write_out length $unwritten;
