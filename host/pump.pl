# Appends stdin to a log as it arrives, keeping one older file. It masks the secrets, which come on descriptor 3, and
# thins out progress bars. It drops what it cannot write, so that a full disk never blocks the job or breaks its pipe.
use strict;
my ($path, $limit) = @ARGV;
$0 = "tpu-fleet log $path";
# A shutdown signals every process, and the job may still be printing.
@SIG{qw(TERM HUP)} = ("IGNORE") x 2;

# Line by line, and the longest first, as in fleet/secrets.ts.
open my $given, "<&=", 3;
my @secrets = sort { length $b <=> length $a } grep { length >= 4 } map { s/^\s+|\s+$//gr } <$given>;
my $secret = join "|", map(quotemeta, @secrets), "(?!)";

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

open my $log, ">>", $path;
my ($unmasked, $unwritten, $last, $drawn_at) = ("", "", "\n", 0);

sub write_out {
  my $text = substr $unwritten, 0, $_[0], "";
  return if $text eq "";
  if (-s $log >= $limit) {
    rename $path, "$path.1";
    open $log, ">>", $path;
  }
  syswrite $log, $text;
  $last = substr $text, -1;
}

sub take {
  my $text = substr $unmasked, 0, $_[0], "";
  $text =~ s/$secret/[secret]/g if @secrets;
  $unwritten .= $text;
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
