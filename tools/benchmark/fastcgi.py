"""One FastCGI request, for timing php-fpm with no web server in between."""

import struct
from pathlib import Path

from .resp import connect

HEADER = struct.Struct("!BBHHBx")  # version, type, request, content length, padding length
BEGIN_REQUEST, PARAMS, STDIN, STDOUT = 1, 4, 5, 6
RESPONDER = struct.pack("!H6x", 1)


def get(server: Path, script: Path) -> bytes:
    """The body that `script` prints."""
    params = pair(b"REQUEST_METHOD", b"GET") + pair(b"SCRIPT_FILENAME", bytes(script))
    output = b""
    with connect(server) as connection, connection.makefile("rb") as records:
        connection.sendall(record(BEGIN_REQUEST, RESPONDER) + record(PARAMS, params)
                           + record(PARAMS) + record(STDIN))
        while header := records.read(HEADER.size):
            _, kind, _, length, padding = HEADER.unpack(header)
            content = records.read(length + padding)[:length]
            if kind == STDOUT:
                output += content
    return output.partition(b"\r\n\r\n")[2]


def record(kind: int, content: bytes = b"") -> bytes:
    return HEADER.pack(1, kind, 1, len(content), 0) + content


def pair(name: bytes, value: bytes) -> bytes:
    long_form = 1 << 31
    return struct.pack("!II", long_form | len(name), long_form | len(value)) + name + value
