"""Many calls at once over one connection, each with a future."""
from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import socket
import threading
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from .errors import Error, error_from
from .wire import Connection, read_reply

if TYPE_CHECKING:
    Base = concurrent.futures.Future[Any]
else:
    Base = concurrent.futures.Future

Decode = Callable[[bytes], Any]


class Future(Base):
    """A concurrent.futures.Future that asyncio can also await."""

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio  # Only now, since it is slow to load.
        return asyncio.wrap_future(self).__await__()


class Pipeline:
    """One thread writes and one reads, so that neither holds up the other, or a caller.

    Only `window` calls are sent ahead. The others wait here, where they can still be cancelled.
    """

    def __init__(self, connection: Connection, window: int) -> None:
        connection.ask("UNORDERED")
        self._connection = connection
        self._window = window
        self._changed = threading.Condition(threading.Lock())
        self._unsent: collections.deque[tuple[bytes, Future, Decode]] = collections.deque()
        self._sent: dict[int, tuple[Future, Decode]] = {}
        self._count = 0
        self._finishing = self._ended = False
        self._writer = threading.Thread(target=self._write, name="procpool-writer", daemon=True)
        self._reader = threading.Thread(target=self._read, name="procpool-reader", daemon=True)
        self._writer.start()
        self._reader.start()

    def submit(self, command: bytes, decode: Decode) -> Future | None:
        """None if the connection has ended."""
        future = Future()
        with self._changed:
            if self._ended or self._finishing:
                return None
            self._unsent.append((command, future, decode))
            if len(self._unsent) == 1:
                self._changed.notify()
        return future

    def close(self, wait: bool) -> None:
        """Waits for all its calls, or cancels them."""
        if self._connection.closed:  # As in a fork, where our lock may be held for ever.
            return
        with self._changed:
            self._finishing = True
            self._changed.notify()
            dropped = [] if wait else self._take_unsent()
        for future in dropped:
            future.cancel()
            future.set_running_or_notify_cancel()
        if not wait:
            self._connection.hang_up()
        if threading.current_thread() is not self._reader:  # It runs the futures' callbacks.
            self._reader.join()

    def _take_unsent(self) -> list[Future]:
        return [self._unsent.popleft()[1] for _ in range(len(self._unsent))]

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # The reader finds out too, and knows why.
            while commands := self._next_commands():
                self._connection.socket.sendall(b"".join(commands), socket.MSG_NOSIGNAL)
            self._connection.socket.shutdown(socket.SHUT_WR)  # The replies still come.

    def _next_commands(self) -> list[bytes]:
        """Waits for some. None are left once it is finishing."""
        commands: list[bytes] = []
        with self._changed:
            while not self._ended:
                while self._unsent and len(self._sent) < self._window:
                    command, future, decode = self._unsent.popleft()
                    if future.set_running_or_notify_cancel():
                        self._count += 1
                        self._sent[self._count] = future, decode
                        commands.append(command)
                if commands or (self._finishing and not self._unsent):
                    break
                self._changed.wait()
        return commands

    def _read(self) -> None:
        try:
            # Only a supervisor's last words have no number. They say that the rest never ran.
            while isinstance(reply := read_reply(self._connection.input), list):
                self._deliver(*reply)
            self._end(str(reply))
        except (OSError, EOFError) as error:
            self._end(f"DISCONNECTED {error}")

    def _deliver(self, number: int, reply: Any) -> None:
        with self._changed:
            future, decode = self._sent.pop(number)
            if self._unsent and len(self._sent) < self._window * 3 // 4:
                self._changed.notify()
        try:
            if isinstance(reply, Error):
                raise reply
            result = decode(reply)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _end(self, why: str) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()
            unsent = self._take_unsent()
        self._connection.hang_up()
        self._writer.join()
        for future, _ in self._sent.values():
            future.set_exception(error_from(why))
        for future in unsent:
            if future.set_running_or_notify_cancel():
                future.set_exception(error_from("NOSUPERVISOR it went before this call was sent"))
        self._connection.close()
