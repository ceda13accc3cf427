"""Gives each line back. It leaves flushing to PYTHONUNBUFFERED, which procpool sets."""

import sys

for line in sys.stdin.buffer:
    sys.stdout.buffer.write(line)
