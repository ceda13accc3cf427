"""An HTTP server for an inherited listener. At SIGTERM it finishes its request, and exits."""

import signal
import socket
import struct
from contextlib import suppress

stopping = False


def stop(*_: object) -> None:
    global stopping
    stopping = True


signal.signal(signal.SIGTERM, stop)
listener = socket.socket(fileno=3)
listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 50_000))
while not stopping:
    with suppress(BlockingIOError), listener.accept()[0] as caller:
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, bytes(16))
        body = caller.recv(4096).partition(b"\r\n\r\n")[2]
        caller.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)
