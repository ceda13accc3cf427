"""puppet.py in the tagged framing. It never reads beyond the call that it is about to answer.

More steps: `part TEXT`, `error TEXT`, `raw TEXT` to write on descriptor 4, `batch` for the
number of calls in this exchange, and `gush COUNT` for that many parts of 64 KiB.
"""
import os
import sys

from puppet import STEPS, perform, say

calls = open(3, "rb", buffering=0)


def read_header():
    kind, number = calls.readline().split() or sys.exit()
    return kind, int(number)


def read_text(length):
    data = bytearray()
    while len(data) < length:
        data += calls.read(length - len(data)) or sys.exit()
    return data.decode()


def send(kind, text):
    data = b"%s %d\n%s" % (kind.encode(), len(text.encode()), text.encode())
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
             raw=lambda text: say(text, 4) or "mute", batch=lambda _: count, gush=gush)

if perform(" ".join(sys.argv[1:])) != "mute":
    say("ready\n", 4)
while True:
    kind, number = read_header()
    count = number if kind == b"batch" else 1
    for _ in range(count):
        answer = perform(read_text(read_header()[1] if kind == b"batch" else number))
        if answer != "mute":
            send("reply", str(answer))
