"""A server whose child leaves the group and does the serving: deserter.py PORT-OR-PATH FIRST.

The child runs one request and lives on. It resets the connection, and its parent exits with
status 0. FIRST says which of these comes first: `reset`, or `exit`, where the reset awaits `go`.
"""
import os
import socket
import sys
import time

from puppet import await_file, perform

address, first = sys.argv[1:]
served, tell = os.pipe()
if os.fork() != 0:
    os.read(served, 1)
    os._exit(0)

os.setsid()
if address.isdigit():
    listener = socket.create_server(("127.0.0.1", int(address)))
else:
    listener = socket.create_server(address, family=socket.AF_UNIX)
request = b""
while not request:  # The supervisor's trial connections are empty.
    connection = listener.accept()[0]
    request = connection.recv(999, socket.MSG_PEEK)  # Left unread, so that a close is a reset.
perform(request.decode())
if first == "exit":
    os.write(tell, b".")
    await_file("go")
connection.close()
if first == "reset":
    os.write(tell, b".")
time.sleep(999)
