"""One connection of the Python package, with each step in the measure's own hands."""

import socket
import struct
from pathlib import Path
from typing import Any, Self

from procpool import Error
from procpool.wire import as_map as as_map, encode as encode, read_reply
from rigging.waiting import PATIENCE

from .checks import Failure


class Refusal(Failure):
    """An error reply."""

    def __init__(self, error: Error) -> None:
        super().__init__(f"the server answered {error}")
        self.code = error.code.encode()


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

    def send(self, commands: bytes) -> None:
        self._socket.sendall(commands)

    def receive(self) -> Any:
        try:
            reply = read_reply(self._replies)
        except EOFError as error:
            raise Failure(f"the server hung up or stalled: {error}") from None
        if isinstance(reply, Error):
            raise Refusal(reply)
        return reply
