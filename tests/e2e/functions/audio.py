"""Makes parts that are not text, and waits for a file between them."""
import os
import time


def parts(kind, call):
    call.reply_type = call.params.get("type", "audio/wav")
    if kind == b"early":
        raise ValueError("no voice")
    yield b"\xff\r\n\0"
    while kind == b"endless":
        with open("made", "ab") as made:
            made.write(b".")
        yield bytes(1 << 20)
    while not os.path.exists("go") and not call.cancelled:
        time.sleep(0.005)
    if kind == b"late":
        raise ValueError("lost its voice")
    if kind == b"crash":
        os._exit(1)
    yield b"\xfe"


def speak(kind, call):
    return {"whole": True} if kind == b"whole" else parts(kind, call)
