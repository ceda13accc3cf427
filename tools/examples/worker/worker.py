"""A worker that adds up JSON lists, and that a stray print cannot harm. See pool.toml."""
import json
import os
import sys


def handle(numbers: list[float]) -> float:
    if not numbers:
        print("nothing to add")  # The kind of line that gets left in.
    return sum(numbers)


# The nonce keeps each reply with its caller, but stray output would still be part of that reply.
# So replies get a descriptor of their own, and all else that is printed goes to the log.
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

for line in sys.stdin:
    request, nonce = line.rsplit(maxsplit=1)
    reply = json.dumps(handle(json.loads(request)))
    print(reply, f"END{nonce}", file=replies, flush=True)
