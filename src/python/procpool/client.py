"""Calls to one pool of a running supervisor."""
from __future__ import annotations

import codecs
import collections
import contextlib
import json
import math
import os
import stat
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from .errors import Disconnected, error_from
from .pipeline import Future, Pipeline
from .values import decoder, milliseconds, option_words, to_bytes
from .wire import Connection, as_map, encode

Self = TypeVar("Self", bound="Client")

MOST_IDLE_CONNECTIONS = 32
LEAST_WINDOW = 256


def default_socket() -> str:
    """As for the command `procpool`."""
    if path := os.environ.get("PROCPOOL_SOCKET"):
        return path
    if folder := os.environ.get("XDG_RUNTIME_DIR"):
        return f"{folder}/procpool.sock"
    folder = f"{os.environ.get('TMPDIR') or '/tmp'}/procpool-{os.geteuid()}"
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise error_from(f"NOSUPERVISOR {folder} must be a directory that only you can use")
    return f"{folder}/procpool.sock"


class Client:
    """Calls one pool of the supervisor at `socket`, which is by default that of `procpool call`.

    A JSON function takes and gives Python values, and gets a numpy array as a list. Any other pool
    takes str or bytes. It gives what its --data says, or else the type of the request.

    These options go with a request. Times are in seconds, and may be math.inf.

        params    a dict, which a function sees as `call.params`
        timeout   how long the worker may take, in place of --call-timeout
        wait      how long to wait for a worker, in place of --wait-timeout
        id        the call's name in the log
        key       calls with the same key prefer the same worker
        priority  "high", "normal" or "low"
        once      a key for which the request runs only once; it needs --keep-results

    Threads may share a client, and a fork may go on using it. It never sends a request again.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None, pool: str = "default") -> None:
        self.socket = default_socket() if socket is None else os.fspath(socket)
        self.pool = pool
        self._kind: tuple[str | None, int] | None = None
        self._closed = False
        self._begin()
        _clients.add(self)

    def _begin(self) -> None:
        self._lock = threading.Lock()
        self._idle: collections.deque[Connection] = collections.deque()
        self._pipeline: Pipeline | None = None

    def call(self, request: Any, **options: Any) -> Any:
        """Waits for the reply. An interruption, such as Ctrl-C, cancels the call."""
        data = self._data()
        reply = self.ask("CALL", self.pool, to_bytes(data, request), *option_words(**options))
        return decoder(data, request)(reply)

    def submit(self, request: Any, **options: Any) -> Future:
        """Returns at once, with a future that asyncio can also await.

        By default the call waits for a worker for as long as it takes. Its future can be cancelled
        until the call is sent, and 256 are sent ahead, or twice what the workers take at once.
        """
        data = self._data()
        command = encode("CALL", self.pool, to_bytes(data, request), *_patient(options))
        with self._lock:
            future = self._pipeline and self._pipeline.submit(command, decoder(data, request))
            if not future:
                self._pipeline = self._open_pipeline()
                future = self._pipeline.submit(command, decoder(data, request))
        if not future:
            raise error_from("NOSUPERVISOR it went before this call was sent")
        return future

    def map(self, requests: Iterable[Any], **options: Any) -> Iterator[Any]:
        """The replies, in order. The first error is raised, and cancels the calls after it.

        Nothing is sent until you iterate, and `requests` is read only a little ahead.
        """
        data, words = self._data(), _patient(options)
        pipeline = self._open_pipeline()
        most_ahead = 2 * self._look_up()[1]
        ahead: collections.deque[Future | None] = collections.deque()

        def oldest() -> Any:
            if future := ahead.popleft():
                return future.result()
            raise error_from("NOSUPERVISOR it went before this call was sent")
        try:
            for request in requests:
                command = encode("CALL", self.pool, to_bytes(data, request), *words)
                ahead.append(pipeline.submit(command, decoder(data, request)))
                while ahead and (len(ahead) > most_ahead or not ahead[0] or ahead[0].done()):
                    yield oldest()
            while ahead:
                yield oldest()
        finally:
            pipeline.close(wait=False)

    def stream(self, request: Any, **options: Any) -> Iterator[Any]:
        """The parts of the reply, as they are made. Closing the iterator cancels the call."""
        data = self._data()
        decode = decoder(data, request)
        if data == "json":
            decode = json.loads
        elif decode is bytes.decode:  # A filter's output may be cut inside a character.
            decode = codecs.getincrementaldecoder("utf-8")().decode
        with contextlib.closing(self._connect()) as connection:
            token = connection.ask("STREAM", self.pool, to_bytes(data, request),
                                   *option_words(**options))
            while (part := connection.ask("NEXT", token)) is not None:
                yield decode(part)

    @contextlib.contextmanager
    def lease(self, **options: Any) -> Iterator[Lease]:
        """Holds one worker for a `with` block. After an exception, the worker is replaced."""
        data = self._data()
        with contextlib.closing(self._connect()) as connection:
            token, pid, address = connection.ask("CHECKOUT", self.pool, *option_words(**options))
            lease = Lease(connection, data, token, pid, address and os.fsdecode(address))
            yield lease
            lease._check_in()

    def detach(self, request: Any, **options: Any) -> str:
        """Begins a call that outlives this program, and gives its token. See --keep-results."""
        words = to_bytes(self._data(), request), *option_words(**options)
        return bytes(self.ask("SUBMIT", self.pool, *words)).decode()

    def result(self, token: str, wait: float = math.inf) -> Any:
        """The reply to a detached call. Raises Pending if there is none within `wait` seconds."""
        return decoder(self._data(), b"")(self.ask("RESULT", token, "WAIT", milliseconds(wait)))

    def cancel(self, token: str) -> None:
        """Cancels a detached call, or drops its outcome."""
        self.ask("CANCEL", token)

    def status(self) -> dict[str, Any]:
        """The fields of STATUS in procpool-protocol(7), such as "idle" and "waiting"."""
        return {name: value.decode(errors="replace") if isinstance(value, bytes) else value
                for name, value in as_map(self.ask("STATUS", self.pool)).items()}

    def ask(self, *words: object) -> Any:
        """Sends any other command of procpool-protocol(7) that needs no connection of its own."""
        connection = self._connect()
        try:
            return connection.ask(*words)
        finally:
            if self._closed or connection.closed or len(self._idle) >= MOST_IDLE_CONNECTIONS:
                connection.close()
            else:
                self._idle.append(connection)

    def close(self, wait: bool = True) -> None:
        """Waits for the calls of `submit`, or cancels them. A `with` block ends so too."""
        with self._lock:
            self._closed = True
            pipeline, self._pipeline = self._pipeline, None
        try:
            if pipeline and wait:
                pipeline.close(wait=True)
        finally:
            if pipeline:
                pipeline.close(wait=False)
            with contextlib.suppress(IndexError):
                while True:
                    self._idle.pop().close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.close(wait=error is None)

    def _connect(self) -> Connection:
        if self._closed:
            raise RuntimeError("this client is closed")
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_idle():
                connection.close()
            return connection
        connection = Connection(self.socket)
        try:
            connection.ask("EXPLAIN")
        except Disconnected as error:
            raise error_from(f"NOSUPERVISOR {error.summary}") from error
        return connection

    def _open_pipeline(self) -> Pipeline:
        return Pipeline(self._connect(), self._look_up()[1])

    def _data(self) -> str | None:
        return self._look_up()[0]

    def _look_up(self) -> tuple[str | None, int]:
        """The pool's --data, and how many calls to send ahead."""
        if self._kind is None:
            pool = self.status()
            places = (pool["size"] + pool["max_overflow"]) * pool["batch"] * pool["concurrency"]
            self._kind = pool["data"], max(LEAST_WINDOW, 2 * places)
        return self._kind


class Lease:
    """One worker, held. It has a `pid`, and if it is a server an `address`."""

    def __init__(self, connection: Connection, data: str | None, token: bytes, pid: int,
                 address: str | None) -> None:
        self._connection, self._data, self._token = connection, data, token
        self._lock = threading.Lock()
        self.pid, self.address = pid, address

    def call(self, request: Any, **options: Any) -> Any:
        """As Client.call, with the options `params`, `timeout` and `id`."""
        words = to_bytes(self._data, request), *option_words(**options)
        with self._lock:
            return decoder(self._data, request)(self._connection.ask("SEND", self._token, *words))

    def _check_in(self) -> None:
        with self._lock:  # Another thread may still be in a call.
            if self._connection.is_idle():
                self._connection.ask("CHECKIN", self._token)


def _patient(options: dict[str, Any]) -> list[object]:
    options.setdefault("wait", math.inf)
    return option_words(**options)


_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _begin_anew() -> None:
    for client in list(_clients):
        client._begin()


os.register_at_fork(after_in_child=_begin_anew)
