"""A line worker that does what each request says. Steps are separated by semicolons.

The reply is what the last step gives; an unknown step gives itself.
"""
import fcntl
import os
import sys
import time

kept = {"state": "clean", "memory": []}


def say(text, fd=1):
    data = text.encode().decode("unicode_escape").encode("latin-1")
    while data:
        data = data[os.write(fd, data):]


def await_file(path):
    while not os.path.exists(path):
        time.sleep(0.005)


def append_pid(path):
    with open(path, "a") as file:
        file.write(f"{os.getpid()}\n")


def grow_child(megabytes):
    done, tell = os.pipe()
    if os.fork() == 0:
        kept["memory"].append(b"x" * (int(megabytes) << 20))
        os.write(tell, b".")
        time.sleep(600)
    os.read(done, 1)


def shell(command):
    # Closing waits for the shell, whose zombie would otherwise pass for one of the pool's.
    with os.popen(command) as output:
        return output.read().strip()


STEPS = {
    "pid": lambda _: os.getpid(),
    "env": os.environ.get,
    "sleep": lambda seconds: time.sleep(float(seconds)),
    "await": await_file,
    "note": append_pid,
    "exit": lambda status: os._exit(int(status)),
    "close": lambda fd: os.close(int(fd)),
    "roomy": lambda fd: fcntl.fcntl(int(fd), fcntl.F_SETPIPE_SZ, 1 << 20),
    "out": say,
    "err": lambda text: say(text, 2),
    "size": lambda size: "x" * int(size),
    "set": lambda value: kept.update(state=value),
    "get": lambda _: kept["state"],
    "grow": lambda megabytes: kept["memory"].append(b"x" * (int(megabytes) << 20)),
    "grow-child": grow_child,
    "sh": shell,
}


def perform(request):
    reply = ""
    for step in request.split(";"):
        verb, _, argument = step.strip().partition(" ")
        reply = STEPS[verb](argument) if verb in STEPS else step.strip()
    return "done" if reply is None else reply


if __name__ == "__main__":
    # Its argument is performed at the start. A request that ends in "; mute" has no reply.
    perform(" ".join(sys.argv[1:]))
    for line in sys.stdin:
        answer = perform(line.rstrip("\n"))
        if answer != "mute":
            say(f"{answer}\n")
