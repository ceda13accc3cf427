"""Echoes each line, and saves them all to the file `records` only when stdin ends."""
import sys
import time

records = []
for line in sys.stdin:
    records.append(line)
    print(line, end="")
time.sleep(0.02)
print("a long farewell\n" * 10_000)  # More than a pipe holds.
with open("records", "a") as file:
    file.writelines(records)
