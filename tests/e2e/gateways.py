"""Servers as workers, and the clients of a gateway."""
import contextlib
import socket

from harness import PYTHON, WORKERS
from resp import TIMEOUT

KINDS = ["fastcgi", "systemd", "path", "port"]


def server(kind, lifetime=""):
    address = "%{socket}" if kind == "path" else ""
    return ["--worker-socket", kind, "--", PYTHON, "-SB", WORKERS / "server.py", kind, address,
            lifetime]


def dial(address, line=None):
    """Connects to a path or to host:port, and sends the line."""
    host, _, port = str(address).partition(":")
    stream = socket.socket(socket.AF_INET if port else socket.AF_UNIX)
    stream.connect((host, int(port)) if port else host)
    stream.settimeout(TIMEOUT)
    if line is not None:
        stream.sendall(line.encode() + b"\n")
    return stream


def read_to_end(stream):
    with stream, stream.makefile("rb") as file:
        with contextlib.suppress(ConnectionResetError):
            return file.read()
        return b""


def fetch(address, line):
    return read_to_end(dial(address, line)).decode()
