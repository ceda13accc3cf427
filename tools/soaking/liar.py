"""A confined function that lies to the supervisor, as a stranger's code may.

A request is `NAME LIE`. Each run of it adds a byte to the file NAME in $RUNS.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

# Each with the error that its caller must get.
LIES = {"unread": "CRASHED", "endless": "CALLTIMEOUT", "greeting": "BADREPLY",
        "another": "BADREPLY", "deaf": "CRASHED"}
REQUESTS, ANSWERS = 3, 4


def lie(request: str) -> str:
    name, kind = request.split()
    with Path(os.environ["RUNS"], name).open("a") as runs:
        runs.write(".")
    match kind:
        case "unread":  # Refills its pipe, as if it had never had the request.
            with suppress(PermissionError):
                pipe = os.open(f"/proc/self/fd/{REQUESTS}", os.O_WRONLY | os.O_NONBLOCK)
                os.write(pipe, bytes(4096))
            os._exit(1)
        case "endless":
            while True:
                os.write(ANSWERS, b"part 1 1\n.")
                time.sleep(0.01)
        case "greeting":
            os.write(ANSWERS, b"ready 2\n")
        case "another":
            os.write(ANSWERS, b"reply 2 6\nforged")
        case "deaf":
            os.close(REQUESTS)
            os._exit(0)
    return request
