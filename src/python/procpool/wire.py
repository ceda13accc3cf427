"""RESP, and one connection that speaks it. See procpool-protocol(7)."""
from __future__ import annotations

import contextlib
import io
import os
import re
import select
import socket
import weakref
from typing import IO, Any

from .errors import Error, error_from

_TEXT_HEAD = re.compile(rb"\*2\r\n:(\d+)\r\n\$(\d+)\r\n")


def encode(*words: object) -> bytes:
    """A command. Words that are not bytes are sent as their text."""
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n%b" % (len(parts), b"".join([b"$%d\r\n%b\r\n" % (len(p), p) for p in parts]))


def as_map(flat: list[Any]) -> dict[str, Any]:
    keys = (key.decode() if isinstance(key, bytes) else key for key in flat[::2])
    return dict(zip(keys, flat[1::2]))


def read_reply(stream: IO[bytes], fields: dict[str, Any] | None = None) -> Any:
    """An error is returned, not raised. Raises EOFError if the stream ends first."""
    line = stream.readline()
    if not line.endswith(b"\r\n"):
        raise EOFError("the supervisor closed the connection")
    kind, rest = line[:1], line[1:-2]
    if kind == b"$" and rest != b"-1":
        payload = stream.read(int(rest))
        if stream.read(2) != b"\r\n":
            raise EOFError("the supervisor closed the connection in a reply")
        return payload
    if kind == b":":
        return int(rest)
    if kind == b"*":
        return [read_reply(stream) for _ in range(int(rest))]
    if kind == b"+":
        return rest.decode()
    if kind == b"-":
        return error_from(rest.decode(errors="replace"), fields)
    if kind in (b"%", b"|"):
        pairs = as_map([read_reply(stream) for _ in range(2 * int(rest))])
        return pairs if kind == b"%" else read_reply(stream, pairs)
    if kind in (b"$", b"_"):
        return None
    raise EOFError(f"this is no reply of procpool's: {line[:80]!r}")


class NumberedReplies:
    """Parses what comes after UNORDERED, in whatever pieces it comes."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._missing = 0  # At least this much of the next reply.

    def read(self, source: socket.socket) -> list[tuple[int, Any]]:
        """Receives once. A reply that has no number gets 0."""
        data = source.recv(1 << 16 if self._missing < 1 << 16 else 1 << 20)
        if not data:
            raise EOFError("the supervisor closed the connection")
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return []
            data = b"".join(self._pieces)
        replies: list[tuple[int, Any]] = []
        start = self._missing = 0
        while start < len(data):
            if head := _TEXT_HEAD.match(data, start):
                end = head.end() + int(head[2])
                if end + 2 > len(data):
                    self._missing = end + 2 - len(data)
                    break
                replies.append((int(head[1]), data[head.end():end]))
                start = end + 2
                continue
            stream = io.BytesIO(data)
            stream.seek(start)
            try:
                reply = read_reply(stream)
            except EOFError:
                break
            replies.append((reply[0], reply[1]) if isinstance(reply, list) else (0, reply))
            start = stream.tell()
        self._pieces = [data[start:]] if start < len(data) else []
        return replies


class Connection:
    """For one thread at a time. Closing it cancels its calls, and ends its leases."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(None)  # Whatever the program's default is.
        self.input = self.socket.makefile("rb")
        _all.add(self)
        try:
            self.socket.connect(path)
        except OSError as error:
            self.close()
            raise error_from(f"NOSUPERVISOR cannot connect to {path}: {error}") from error

    def ask(self, *words: object) -> Any:
        """The reply to one command. After any exception but an error reply, it is closed."""
        command = encode(*words)
        if self.closed:
            raise error_from("NOLEASE its connection is closed")
        try:
            # A supervisor that has closed it may have said why.
            with contextlib.suppress(BrokenPipeError):
                self.socket.sendall(command, socket.MSG_NOSIGNAL)
            reply = read_reply(self.input)
        except BaseException as error:
            self.close()  # Or else the next command would get this one's reply.
            # A signal handler's TimeoutError is an OSError too, but no ConnectionError.
            if isinstance(error, (ConnectionError, EOFError)):
                raise error_from(f"DISCONNECTED {error}") from error
            raise
        if isinstance(reply, Error):
            raise reply
        return reply

    @property
    def closed(self) -> bool:
        return self.socket.fileno() < 0

    def is_idle(self) -> bool:
        """False if the supervisor has spoken unasked, as it does before it hangs up."""
        if self.closed:
            return False
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return not poller.poll(0)

    def hang_up(self) -> None:
        """Any thread may do this, and it wakes the one that is reading."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if not self.closed:
            self.hang_up()
            self.input.close()
            self.socket.close()


_all: weakref.WeakSet[Connection] = weakref.WeakSet()


def _leave_to_parent() -> None:
    """A child must not read its parent's replies, or keep its leases alive."""
    for connection in list(_all):
        if not connection.closed:
            os.close(connection.socket.detach())


os.register_at_fork(after_in_child=_leave_to_parent)
