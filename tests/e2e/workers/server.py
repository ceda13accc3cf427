"""A single-threaded server, for any kind of --worker-socket: server.py KIND [ADDRESS [LIFETIME]].

A connection begins with a line. `echo` and `sink` then read to its end, and `deafen` closes the
listener; anything else is a request for the puppet. It exits after LIFETIME connections.
"""
import itertools
import os
import socket
import sys

from puppet import perform

kind, address, lifetime = [*sys.argv[1:], "", ""][:3]
if kind == "port":
    listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
elif kind == "path":
    listener = socket.create_server(address, family=socket.AF_UNIX)
else:
    listener = socket.socket(fileno=0 if kind == "fastcgi" else 3)


def serve(connection, stream):
    request = stream.readline().decode().strip()
    if request == "echo":
        while data := stream.read1():
            connection.sendall(data)
    elif request == "sink":
        connection.shutdown(socket.SHUT_WR)
        perform(f"set {stream.read().decode()}")
    elif request == "deafen":
        listener.close()
        connection.shutdown(socket.SHUT_RDWR)
        perform("sleep 999")
    elif request:
        connection.sendall(str(perform(request)).encode())


for _ in range(int(lifetime)) if lifetime else itertools.count():
    with listener.accept()[0] as accepted, accepted.makefile("rb") as incoming:
        try:
            serve(accepted, incoming)
        except ConnectionError:
            pass
