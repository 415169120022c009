# leftovers.pl, in a job's folder: tells what a run's attempts have made there from what its snapshot and `setup` have.
#   leftovers.pl given MADE SHIPPED  prints each path, but for those in the list MADE that have not been shipped since
#   leftovers.pl made GIVEN          prints each outermost path that is not in the list GIVEN
#   leftovers.pl move MADE FOLDER    moves those paths into FOLDER
# SHIPPED is as `tar -t` prints it. In the other lists, each path ends with a NUL.
use strict;

my ($mode, $list, $other) = @ARGV;
my $deepest = 4;
my $disk = (stat ".")[0];
my (%listed, %shipped);
if ($mode eq "given" && open my $file, "<", $other) {
  for (<$file>) {
    chomp;
    s/\\([0-7]{3}|\\)/$1 eq "\\" ? $1 : chr oct $1/ge;
    do { $shipped{$_} = 1 } while s{/[^/]*\z}{};
  }
}
$/ = "\0";
if (open my $file, "<", $list) { chomp, $listed{$_} = 1 for <$file> }

# Half of an installation is worse than all or none of it.
sub is_installation { $_[0] =~ m{/(\.git|node_modules)\z} || -e "$_[0]/pyvenv.cfg" || -e "$_[0]/conda-meta" }

sub walk {
  my ($folder, $depth, $is_in_listed) = @_;
  opendir my $entries, $folder or return;
  for my $path (map { "$folder/$_" } grep { !/\A\.\.?\z/ } readdir $entries) {
    next if (lstat $path)[0] != $disk;
    my $is_folder = -d _;
    my $was_made = $is_in_listed || $listed{$path};
    my $is_given = $mode eq "given" ? !$was_made || $shipped{$path} : $listed{$path};
    print "$path\0" if $is_given xor $mode eq "made";
    walk($path, $depth + 1, $was_made) if $is_given && $is_folder && $depth < $deepest && !is_installation($path);
  }
}

walk(".", 1), exit if $mode ne "move";
for my $path (grep { lstat } sort keys %listed) {
  my $parent = $other;
  mkdir $parent .= "/$_" for split m{/}, $path =~ s{/[^/]*\z}{}r;
  rename $path, "$other/$path" or die "cannot move $path: $!\n";
}
