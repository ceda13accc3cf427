"""Descriptors cannot pass through the supervisor, so the workers visit a socket of the caller's.

A visit is a connection, one message and its answer. A message is a letter, a body and descriptors.
"""
from __future__ import annotations

import array
import collections
import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable, Sequence

SETUP, STREAMS, TAKE, LEAVE, BROKEN = b"S", b"O", b"T", b"L", b"B"
MOST_FDS = 250  # In one of the kernel's messages.
MOST_REMEMBERED = 4096
_HEAD = struct.Struct("QQ")  # The length of the message, and the number of its descriptors.


def _send(peer: socket.socket, message: bytes, fds: Sequence[int]) -> None:
    peer.sendall(_HEAD.pack(len(message), len(fds)) + message, socket.MSG_NOSIGNAL)
    for start in range(0, len(fds), MOST_FDS):
        rights = array.array("i", fds[start:start + MOST_FDS])
        peer.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)], socket.MSG_NOSIGNAL)


def _receive_exactly(peer: socket.socket, length: int) -> bytes:
    pieces = []
    while length:
        pieces.append(peer.recv(min(length, 1 << 20)))
        if not pieces[-1]:
            raise ConnectionResetError("the other side of the executor has gone")
        length -= len(pieces[-1])
    return b"".join(pieces)


def _receive(peer: socket.socket) -> tuple[bytes, list[int]]:
    length, count = _HEAD.unpack(_receive_exactly(peer, _HEAD.size))
    message, fds = _receive_exactly(peer, length), array.array("i")
    while len(fds) < count:
        _, rights, _, _ = peer.recvmsg(1, socket.CMSG_SPACE(4 * MOST_FDS), socket.MSG_CMSG_CLOEXEC)
        if not rights:
            raise OSError("a descriptor did not arrive; the limit on open files may be too low")
        fds.frombytes(rights[0][2])
    return message, list(fds)


def _check_user(peer: socket.socket) -> None:
    """The address is abstract, so that no file is left behind, and has no permissions."""
    _, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid not in (os.geteuid(), 0):
        raise PermissionError("the other side of the executor is another user's")


def visit(address: str, message: bytes, fds: Sequence[int] = ()) -> tuple[bytes, list[int]]:
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(None)
        peer.connect("\0" + address)
        _check_user(peer)
        _send(peer, message, fds)
        return _receive(peer)


class Desk:
    """The caller's side. It keeps the memory of each large task or result under the task's key."""

    def __init__(self, setup: bytes, inherited: Sequence[int],
                 on_broken: Callable[[str], None]) -> None:
        self.address = f"procpool-{os.urandom(16).hex()}"
        self.has_worker = threading.Event()
        self.kept: dict[bytes, int] = {}
        self._setup, self._inherited, self._on_broken = setup, inherited, on_broken
        # A worker that is out of time may yet leave its result.
        self._failed: collections.deque[bytes] = collections.deque(maxlen=MOST_REMEMBERED)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(None)
        self._listener.bind("\0" + self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._closed = self._broken = False
        threading.Thread(target=self._serve, name="procpool-desk", daemon=True).start()

    def forget(self, key: bytes) -> None:
        """For a task that has failed."""
        self._failed.append(key)
        self.discard(key)

    def discard(self, key: bytes) -> None:
        if (fd := self.kept.pop(key, -1)) >= 0:
            os.close(fd)

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self) -> None:
        with self._listener:
            while not self._closed:
                try:
                    peer, _ = self._listener.accept()
                except OSError:  # We may be out of descriptors for a while.
                    threading.Event().wait(0 if self._closed else 0.05)
                    continue
                with peer, contextlib.suppress(OSError):  # The worker may be killed at any time.
                    peer.settimeout(None)
                    _check_user(peer)
                    self._answer(peer, *_receive(peer))
        for key in list(self.kept):
            self.discard(key)

    def _answer(self, peer: socket.socket, message: bytes, fds: list[int]) -> None:
        kind, body = message[:1], message[1:]
        if kind == SETUP:
            # The supervisor tries again at once, which would run the user's module again.
            return None if self._broken else _send(peer, self._setup, ())
        if kind == STREAMS:
            self.has_worker.set()
            return _send(peer, b"", self._inherited)
        if kind == TAKE:
            fd = self.kept.pop(body, -1)
            if fd >= 0:
                try:
                    return _send(peer, b"", [fd])
                finally:
                    os.close(fd)
        elif kind == LEAVE:
            self.kept[body] = fds[0]
            if body in self._failed:
                self.discard(body)
        elif kind == BROKEN:
            self._broken = True
            self._on_broken(body.decode(errors="replace"))
        _send(peer, b"", ())
