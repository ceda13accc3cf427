"""Each file here has the same functions. `act` does what its request names, or gives it back."""
import atexit
import os
import subprocess
from pathlib import Path

print("loading")
atexit.register(lambda: Path("saved").touch())


def count(ending):
    yield 1
    yield {"two": "é"}
    if ending == "badly":
        fail()


def fail():
    raise ValueError("bad städt\nsecond line")


ACTS = {
    "pid": os.getpid,
    "print": lambda: print("reply 5\nwrong"),
    "fail": fail,
    "nan": lambda: {"a": [float("nan")]},
    "set": lambda: [{1}],
    "count": lambda: count("well"),
    "count badly": lambda: count("badly"),
    "child": lambda: subprocess.call(["sh", "-c", "ls -l /proc/$$/fd >child"], close_fds=False),
}


def act(request):
    return ACTS[request]() if isinstance(request, str) and request in ACTS else request


def size(request):
    return str(len(request))


def together(requests):
    if "fail" in requests:
        fail()
    if "short" in requests:
        return requests[1:]
    if "count" in requests:
        return count("well")
    odd = {"refuse": ValueError("not this one"), "nan": float("nan")}
    return [odd.get(request, f"{request} of {len(requests)}") for request in requests]


if __name__ == "__main__":
    raise SystemExit("run as a program")
