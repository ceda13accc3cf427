"""A function whose calls are mostly instant, so that they are sent ahead: RUN NUMBER ACT."""

import os
import time

ACTS = {"echo": 1000, "sleep": 3, "print": 3, "crash": 10, "hang": 0.3}  # With their weights.


def answer(request: str) -> str:
    run, number, act = request.split()
    with open(f"{os.environ['RUNS']}/{run}", "ab", buffering=0) as ledger:
        ledger.write(f"{number}\n".encode())
    if act == "print":
        print(request)
    if act == "crash":
        os._exit(1)
    if act in ("sleep", "hang"):
        time.sleep(0.02 if act == "sleep" else 3600)
    return request
