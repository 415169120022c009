# outputs.pl LIMIT SHIPPED FOLDER COPIES: chooses among what `list_matches` in outputs.sh prints, smallest first.
# It writes the chosen paths to FOLDER/chosen, and those of small JSON files to FOLDER/values. Their values are shown to
# people after the secrets have been forgotten, so each is copied into COPIES without those, which come on descriptor 3.
# It prints what is left out and why, and then the number of each pattern that matched nothing.
use strict;

my ($limit, $shipped_list, $folder, $copies) = @ARGV;
open my $given, "<&=", 3;
my @secrets = sort { length $b <=> length $a } grep { length >= 4 } map { s/^\s+|\s+$|\\//gr } <$given>;
my (%shipped, %files, @matches);
if (open my $list, "<", $shipped_list) {
  # As `tar -t` escapes them.
  for (<$list>) { chomp; s/\\([0-7]{3}|\\)/$1 eq "\\" ? $1 : chr oct $1/ge; $shipped{$_} = 1 }
}

$/ = "\0";
while (<STDIN>) {
  chomp;
  push(@matches, 0), next if $_ eq "pattern";
  my ($is_written, $bytes, $depth, $path) = split / /, $_, 4;
  $path =~ s{/(\.?/)+}{/}g;
  next if $shipped{$path} && !$is_written;
  $files{$path} = { bytes => $bytes, depth => $depth };
  $matches[-1]++;
}

my (@chosen, @large, @unreadable);
for my $path (sort { $files{$a}{bytes} <=> $files{$b}{bytes} || $a cmp $b } keys %files) {
  if (!-r $path) { push @unreadable, $path }
  elsif (($limit -= $files{$path}{bytes}) < 0) { push @large, $path }
  else { push @chosen, $path }
}
my @values = grep { /\.json\z/ && $files{$_}{bytes} <= 65536 && $files{$_}{depth} <= 2 } @chosen;
@values = sort { $files{$a}{depth} <=> $files{$b}{depth} || $a cmp $b } @values;
splice @values, 20 if @values > 20;

# A number is masked only as a whole: a loss may have a PIN's digits in it by chance.
sub masked {
  my ($token) = @_;
  my $plain = $token =~ tr/\\//dr;
  return (grep { $token =~ /^"/ ? index($plain, $_) >= 0 : $token eq $_ } @secrets) ? '"[secret]"' : $token;
}
for my $path (@values) {
  open my $original, "<", $path or exit 1;
  my $text = do { local $/; <$original> };
  $path =~ s{/\.\.(?=/)}{}g;
  my $parent = $copies;
  mkdir $parent .= "/$_" for split m{/}, $path =~ s{/[^/]*\z}{}r;
  open my $copy, ">", "$copies/$path" or exit 1;
  print $copy $text =~ s/("(?:[^"\\]++|\\.)*+"|[\w.+-]+)/masked("$1")/ger;
  close $copy or exit 1;
}

for (["chosen", \@chosen], ["values", \@values]) {
  open my $file, ">", "$folder/$_->[0]" or exit 1;
  print $file map { "$_\0" } @{ $_->[1] };
  close $file or exit 1;
}

sub names { substr($_[0], 2, 200) =~ s/[[:cntrl:]]/?/gr . (@_ > 1 ? " and $#_ more" : "") }
my @left;
push @left, names(@large) . " would take its outputs past the limit of " . ($ARGV[0] >> 30) . " GB for a host" if @large;
push @left, names(@unreadable) . " cannot be read" if @unreadable;
print join(", and ", @left), "\n", join(" ", grep { !$matches[$_] } 0 .. $#matches), "\n";
