"""puppet.py in the tagged framing, reading on while it works. Its arguments end its greeting.

More steps: `send KIND TEXT` for this call, `raw TEXT` on descriptor 4, `about` for what came with
the call, and `cancelled` to wait for a cancel and give its body. Each call has a thread if the
worker is concurrent. Every message that is no call is noted in the file `notices`.
"""
import collections
import os
import queue
import sys
import threading

from puppet import STEPS, perform, say

incoming = open(3, "rb")
current = threading.local()
abouts, cancels = {}, collections.defaultdict(queue.Queue)
writing = threading.Lock()


def send(kind, text):
    data = b"%s %d %d\n%s" % (kind.encode(), current.number, len(text.encode()), text.encode())
    with writing:
        while data:
            data = data[os.write(4, data):]
    return "mute"


def serve(number, request):
    current.number = number
    if (answer := perform(request)) != "mute":
        send("reply", str(answer))


STEPS.update(send=lambda text: send(*text.partition(" ")[::2]),
             raw=lambda text: say(text, 4) or "mute", about=lambda _: abouts[current.number],
             cancelled=lambda _: cancels[current.number].get())

waiting = queue.Queue()
threading.Thread(target=lambda: [serve(*call) for call in iter(waiting.get, None)],
                 daemon=True).start()
say(" ".join(["ready 2", *sys.argv[1:]]) + "\n", 4)
for header in incoming:
    kind, number, length = header.decode().split()
    body = incoming.read(int(length)).decode()
    if kind == "about":
        abouts[int(number)] = body
    elif kind != "call":
        with open("notices", "a") as notices:
            print(kind, body, file=notices)
        if kind == "cancel":
            cancels[int(number)].put(body)
    elif "concurrent" in sys.argv:
        threading.Thread(target=serve, args=(int(number), body), daemon=True).start()
    else:
        waiting.put((int(number), body))
os._exit(0)
