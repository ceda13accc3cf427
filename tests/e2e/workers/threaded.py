"""A server with a thread for each connection: threaded.py [PATH], else on descriptor 3.

Each line is a request for the puppet, or a GET, which is refused for the first $UNREADY_FOR
seconds. At SIGQUIT it stops accepting, and exits with its last connection.
"""
import contextlib
import os
import signal
import socket
import sys
import threading
import time

from puppet import perform

ready_at = time.monotonic() + float(os.environ.get("UNREADY_FOR", 0))
listener = (socket.create_server(sys.argv[1], family=socket.AF_UNIX, backlog=2) if sys.argv[1:]
            else socket.socket(fileno=3))


def serve(connection):
    with contextlib.suppress(ConnectionError), connection, connection.makefile() as lines:
        for line in lines:
            if line.startswith("GET "):
                while next(lines).strip():
                    pass
                status = "200 OK" if time.monotonic() > ready_at else "503 Loading"
                return connection.sendall(f"HTTP/1.1 {status}\r\n\r\n".encode())
            connection.sendall(f"{perform(line)}\n".encode())


signal.signal(signal.SIGQUIT, lambda *_: sys.exit("no longer accepting"))
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
