"""puppet.py in the tagged framing. It never reads beyond the call that it is about to answer.

More steps: `part TEXT`, `error TEXT`, `raw TEXT` to write on descriptor 4 with the call's number
for each #, `batch` for the number of calls in this exchange, and `gush COUNT` for that many parts
of 64 KiB.
"""
import os
import sys

from puppet import STEPS, perform, say

calls = open(3, "rb", buffering=0)
number, count, left = 0, 1, 0


def read_text(length):
    data = bytearray()
    while len(data) < length:
        data += calls.read(length - len(data)) or sys.exit()
    return data.decode()


def send(kind, text):
    data = b"%s %d %d\n%s" % (kind.encode(), number, len(text.encode()), text.encode())
    while data:
        data = data[os.write(4, data):]
    return "mute"


def gush(count):
    """The size of the file `gushed` is the number of parts that have been written."""
    with open("gushed", "ab", buffering=0) as progress:
        for number in range(int(count)):
            send("part", str(number).ljust(1 << 16))
            progress.write(b".")
    return ""


STEPS.update(part=lambda text: send("part", text), error=lambda text: send("error", text),
             raw=lambda text: say(text.replace("#", str(number)), 4) or "mute",
             batch=lambda _: count, gush=gush)

if perform(" ".join(sys.argv[1:])) != "mute":
    say("ready 2\n", 4)
for header in calls:
    kind, number, length = header.split()
    number, text = int(number), read_text(int(length))
    if kind == b"batch":
        count = left = number
    elif kind == b"call":
        count, left = (count, left - 1) if left else (1, 0)
        if (answer := perform(text)) != "mute":
            send("reply", str(answer))
