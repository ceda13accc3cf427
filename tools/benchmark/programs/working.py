"""Gives each line back after a millisecond of work."""

import sys
import time

for line in sys.stdin.buffer:
    end = time.perf_counter() + 0.001
    while time.perf_counter() < end:
        pass
    sys.stdout.buffer.write(line)
