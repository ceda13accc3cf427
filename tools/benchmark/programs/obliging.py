"""A worker that does what it is asked: `sleep SECONDS`, `size BYTES`, `litter FILES`, or echo."""

import os
import sys
import time

LINKS_PER_FILE = 1000  # Links are much quicker to make than files, and a file takes only so many.


def litter(count: int) -> None:
    os.chdir(os.environ["TMPDIR"])
    for number in range(count):
        if extra := number % LINKS_PER_FILE:
            os.link(str(number - extra), str(number))
        else:
            os.mknod(str(number))


for line in sys.stdin.buffer:
    verb, _, argument = line.partition(b" ")
    if verb == b"sleep":
        time.sleep(float(argument))
    elif verb == b"size":
        line = b"x" * int(argument) + b"\n"
    elif verb == b"litter":
        litter(int(argument))
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
