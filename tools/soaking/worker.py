"""The worker of every pool: `worker.py line|nonce|server|threads`, with a file's path in $LOGBOOK.

A request is `ID ACT FILLER`. The worker adds the id to the logbook and does the act, which for
most is to repeat the request with its own pid and the number of requests that it has had.

A stdio worker is as careless as a user's: it prints while it loads, and saves its work, which is
its pid, in $LOGBOOK.saved only when stdin ends.
"""

import itertools
import os
import select
import signal
import sys
import time

GARBLED = 0  # The id that is recorded for a request that no client sent.
RECORD_SIZE = 8  # It divides a page, so that not even SIGKILL can tear a record.
MAX_REPLY = 1 << 20
BANNER = b"loading\n"
SAVED_SUFFIX = ".saved"
STRAY = b"stray\n"
DEBUG = b"debug %d\n"  # With the id of the request that caused it.
FLOOD = b"flood " * 100 + b"\n"
RAISED = "told to raise"
AN_AGE = 3600

serials = itertools.count(1)
current = [GARBLED]
has_strayed: list[bool] = []


def write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data):]


def leave_child(seconds: int, escape: bool) -> None:
    """Its parent exits at once, so that the supervisor has to adopt it."""
    if os.fork() != 0:
        os.wait()
        return
    try:
        if os.fork() == 0:
            if escape:
                os.setsid()
            os.execvp("sleep", ["sleep", str(seconds)])
    finally:
        os._exit(0)


def litter(name: str) -> None:
    nest = f"{os.environ['TMPDIR']}/{name}/nest"
    os.makedirs(nest)
    # A removal that followed this link would take the logbook with it.
    os.symlink(os.path.dirname(os.environ["LOGBOOK"]), f"{nest}/link")
    os.mkfifo(f"{nest}/fifo")
    os.chmod(nest, 0o500)


def hang() -> None:
    if "threads" not in sys.argv:  # Only the main thread may do this.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(AN_AGE)


def block() -> None:
    """For a moment, in one of the ways that could pass for a wait for input."""
    match os.urandom(1)[0] % 3:
        case 0:
            time.sleep(0.005)
        case 1:
            select.select([], [], [], 0.005)
        case 2:
            with os.popen("sleep 0.005") as child:
                child.read()


def misbehave(act: str, output: int) -> None:
    """The acts that come before the reply is complete."""
    match act:
        case "slow":
            time.sleep(0.05)
        case "crash":
            os._exit(3)
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise ValueError(RAISED)
        case "hang":
            hang()
        case "close-stdout":
            os.close(output)
            hang()
        case "oversize":
            write(output, b"x" * 2 * MAX_REPLY)
        case "stray":
            write(output, STRAY)
        case "debug":
            write(output, DEBUG % current[0])
            block()
        case "flood":
            write(2, FLOOD * 3000)
        case "orphan":
            leave_child(AN_AGE, escape=False)
        case "setsid":
            leave_child(1, escape=True)
        case "daemon":
            leave_child(AN_AGE, escape=True)
        case "litter":
            litter(os.urandom(8).hex())


def perform(act: str, output: int, reply: bytes) -> None:
    if act in ("debug", "double", "late-stray", "late-double"):
        has_strayed.append(True)
    misbehave(act, output)
    write(output, reply * 2 if act == "double" else reply)
    match act:
        case "exit":
            # In a batch, a line too many and a reply too few would hide each other.
            os._exit(3 if has_strayed else 0)
        case "late-stray" | "late-double":
            block()
            write(output, STRAY if act == "late-stray" else reply)


def open_logbook() -> int:
    return os.open(os.environ["LOGBOOK"], os.O_WRONLY | os.O_APPEND)


def record(request: bytes, logbook: int) -> tuple[str, bytes]:
    """Adds the request to the logbook, and returns its act and its reply."""
    words = request.split(b" ")
    number = int(words[0]) if len(words) == 3 and words[0].isdigit() else GARBLED
    current[0] = number
    os.write(logbook, number.to_bytes(RECORD_SIZE, "little"))
    return words[1].decode(), b"%s %d %d" % (request, os.getpid(), next(serials))


def handle(line: bytes, output: int, logbook: int) -> None:
    if not line.endswith(b"\n"):
        return  # Its sender went before it had finished.
    request, ending = line[:-1], b"\n"
    if sys.argv[1] == "nonce":
        request, _, nonce = request.rpartition(b" ")
        ending = b"\nEND%s\n" % nonce
    act, reply = record(request, logbook)
    perform(act, output, reply + ending)


def serve(logbook: int) -> None:
    # Here, since they would double the time that the other workers take to start.
    import socket
    import threading

    def answer(client: socket.socket) -> None:
        with client, client.makefile("rb") as lines:
            try:
                handle(lines.readline(), client.fileno(), logbook)
            except ConnectionError:
                pass

    listener = socket.socket(fileno=3)
    listener.set_inheritable(False)
    while True:
        client = listener.accept()[0]
        if sys.argv[1] == "threads":
            threading.Thread(target=answer, args=[client]).start()
        else:
            answer(client)


def load() -> None:
    """Prints up to three banners, now and then for longer than a call may take."""
    count, *choices = os.urandom(4)
    for choice in choices[:count % 4]:
        time.sleep(0.6 if choice < 3 else choice % 8 * 0.005)
        write(2 if choice > 170 else 1, BANNER)


def save() -> None:
    time.sleep(0.02)
    write(1, b"saving\n")
    with open(os.environ["LOGBOOK"] + SAVED_SUFFIX, "a") as saved:
        saved.write(f"{os.getpid()}\n")


def main() -> None:
    logbook = open_logbook()
    write(2, b"ready\n")
    if sys.argv[1] in ("server", "threads"):
        serve(logbook)
    load()
    for line in open(os.dup(0) if os.getpid() % 2 else 0, "rb"):
        handle(line, 1, logbook)
    save()


if __name__ == "__main__":
    main()
