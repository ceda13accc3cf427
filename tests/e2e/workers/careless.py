"""A loop as people write them: careless.py READS BLOCKS FRAMING.

It answers `for REQUEST`, and does its work, which blocks for a moment, before that. A request that
begins with the name of a mistake makes it.
"""
import os
import select
import socket
import sys
import threading
import time

reads, blocks, framing = sys.argv[1:]
MOMENT = 0.03
END = b"\0" if framing == "nul" else b"\n"


def say(text):
    data = text.encode()
    os.write(1, len(data).to_bytes(4, "big") + data if framing == "length" else data + END)


def receive():
    ours, theirs = socket.socketpair()
    threading.Timer(MOMENT, theirs.send, [b"."]).start()
    ours.recv(1)


def read_child():
    with os.popen(f"sleep {MOMENT}") as child:
        child.read()


def compute():
    end = time.monotonic() + MOMENT
    while time.monotonic() < end:
        pass


BLOCKS = {
    "sleep": lambda: time.sleep(MOMENT),
    "naps": lambda: [time.sleep(MOMENT / 4) for _ in range(8)],
    "select": lambda: select.select([], [], [], MOMENT),
    "recv": receive,
    "lock": lambda: threading.Event().wait(MOMENT),
    "child": lambda: os.system(f"sleep {MOMENT}"),
    "pipe": read_child,
    "compute": compute,
}


def serve(request):
    mistake = request.split()[0]
    if mistake == "before":
        say(f"debug {request}")
    BLOCKS[blocks]()
    if mistake == "crash":
        os._exit(3)
    if mistake != "skip":
        say(f"for {request}")
    if mistake == "after":
        BLOCKS[blocks]()
        say(f"debug {request}")


def requests(read):
    kept = b""
    while data := read():
        kept += data
        while True:
            if framing == "length":
                start, end = 4, 4 + int.from_bytes(kept[:4], "big")
                rest = end
            else:
                start, end = 0, kept.find(END)
                rest = end + 1
            if not 0 <= end <= len(kept):
                break
            yield kept[start:end].decode()
            kept = kept[rest:]


def after_event():
    with select.epoll() as poller:
        poller.register(0, select.EPOLLIN)
        poller.poll()
    return os.read(0, 4096)


def after_naps():
    while not select.select([0], [], [], 0)[0]:
        time.sleep(0.01)
    return os.read(0, 4096)


def from_thread():
    import queue
    chunks = queue.Queue()

    def pump():
        while data := os.read(0, 4096):
            chunks.put(data)
        chunks.put(b"")
    threading.Thread(target=pump, daemon=True).start()
    return chunks.get


def from_descriptor(fd):
    return lambda: os.read(fd, 4096)


def hidden():
    import ctypes
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
    return from_descriptor(0)


READS = {
    "stdin": lambda: from_descriptor(0),
    "another descriptor": lambda: from_descriptor(os.open("/dev/stdin", os.O_RDONLY)),
    "an event loop": lambda: after_event,
    "select": lambda: lambda: select.select([0], [], []) and os.read(0, 4096),
    "a thread": from_thread,
    "polling": lambda: after_naps,
    "hidden": hidden,
}

say("loaded")
for each in requests(READS[reads]()):
    serve(each)
