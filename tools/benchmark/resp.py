"""The least that a RESP 2 client can be, so that its own cost stays out of the figures."""

import socket
import struct
from pathlib import Path
from typing import Any, Self

from .checks import PATIENCE, Failure


class Refusal(Failure):
    """An error reply."""

    def __init__(self, error: bytes) -> None:
        super().__init__(f"the server answered {error!r}")
        self.code = error.split()[0]


def encode(*words: str | bytes) -> bytes:
    parts = [word.encode() if isinstance(word, str) else word for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(p), p) for p in parts)


def as_map(flat: list[Any]) -> dict[str, Any]:
    return {key.decode(): value for key, value in zip(flat[::2], flat[1::2])}


def connect(path: Path) -> socket.socket:
    """A blocking socket with the kernel's timeouts: Python's own cost a poll before each read."""
    timeval = struct.pack("ll", PATIENCE, 0)
    connection = socket.socket(socket.AF_UNIX)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
    connection.connect(str(path))
    return connection


class Client:
    def __init__(self, path: Path) -> None:
        self._socket = connect(path)
        self._replies = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replies.close()
        self._socket.close()

    def ask(self, *words: str | bytes) -> Any:
        self.send(encode(*words))
        return self.receive()

    def count(self, field: str) -> int:
        """One of the numbers in the default pool's STATUS."""
        return int(as_map(self.ask("STATUS", "default"))[field])

    def worker_memory(self) -> int:
        """In bytes, of the default pool's first worker."""
        return int(as_map(self.ask("WORKERS", "default")[0])["memory_bytes"])

    def send(self, commands: bytes) -> None:
        self._socket.sendall(commands)

    def receive(self) -> Any:
        line = self._replies.readline()
        kind, rest = line[:1], line[1:-2]
        match kind:
            case b"$" | b"*" if rest == b"-1":
                return None
            case b"$":
                payload = self._replies.read(int(rest))
                self._replies.read(2)
                return payload
            case b"*":
                return [self.receive() for _ in range(int(rest))]
            case b":":
                return int(rest)
            case b"+":
                return rest
            case b"-":
                raise Refusal(rest)
        raise Failure(f"the server answered {line!r}" if line else "the server hung up or stalled")
