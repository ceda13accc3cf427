"""As a hurried user writes it: shouter.py SECONDS loads that long, and says so on stdout."""
import sys
import time

time.sleep(float(sys.argv[1]))
print("model loaded")
for line in sys.stdin:
    time.sleep(0.05)
    print(line.strip().upper())
