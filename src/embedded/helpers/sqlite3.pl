#!/usr/bin/perl
# The preset sqlite3: becomes sqlite3, with a child that filters its input.
#
# After an error, sqlite3 skips the rest of the line but runs the next, which may be a commit, and
# with -bail it exits. So the filter joins a request's statements into one line, up to a dot command.
use strict;
use warnings;

my $filter = open(STDIN, "-|") // die "cannot fork: $!\n";
if ($filter) {
    exec "sqlite3", "-batch", "-cmd", ".timeout 5000", split(" ", $ENV{SQLITE_OPTIONS} // ""),
         length $ENV{DATABASE} ? $ENV{DATABASE} : ":memory:"
        or die "cannot run sqlite3: $!\n";
}

# Anything on stderr would fail the call, and a long request can draw a warning from a pattern.
local $SIG{__WARN__} = sub { };

my $comment = qr{ --[^\n]* | /\*.*?\*/ }sx;
my $gap = qr{ (?: \s+ | $comment )*+ }x;
my $atom = qr{ (?> '[^']*' | "[^"]*" | `[^`]*` | \[[^]]*\] | $comment | \w+ ) }x;
my $trigger = qr{ create \s+ (?: temp\w* \s+ )? trigger \b (?> $atom | . )*? ; $gap end \b }isx;
my $dot_commands = qr{ (?: \A | ; ) (?: $gap ^[.\#].* )+ }mx;

local $| = 1;
local $_ = "";
my $in_step = 1;
while (my $count = sysread STDIN, $_, 1 << 20, length) {
    # Input without the suffix is passed on as it is, unless more of it is on its way.
    my $whole = substr($_, -40) =~ /\n\.print END\d+\n\z/;
    next if !$whole && (!/\n\z/ || $count >= 4096 && select my $stdin = "\1", undef, undef, 5);
    if ($whole && $in_step && !/^\.(once|excel)/m) {  # Those two last for one line.
        s{ (?: $dot_commands | $trigger | $atom ) (*SKIP)(*FAIL) | ; $gap }{; }gx;
    }
    print;
    ($_, $in_step) = ("", $whole);
}
print;
