"""A function whose calls are instant, unless the request says otherwise: [NAME, ACTION]."""
import functools
import os
import sys
import time


@functools.lru_cache()
def ledger():
    return os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def f(request):
    name, action = request
    os.write(ledger(), b"%d\n" % name)
    if action in ("print", "crash"):
        print("said by", name, file=sys.stderr)
    if action == "crash":
        os._exit(1)
    while action == "wait" and not os.path.exists("go"):
        time.sleep(0.005)
    return [name, "x" * 100_000] if action == "large" else [name]


def with_call(request, call):
    return f(request)
