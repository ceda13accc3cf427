"""Calls to one pool of a running supervisor."""
from __future__ import annotations

import codecs
import collections
import contextlib
import contextvars
import json
import math
import os
import queue
import stat
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any, TypeVar

from .errors import BadRequest, Disconnected, Error, error_from
from .futures import Future, Guard
from .pipeline import LEAST_WINDOW, Job, Pipeline
from .values import decoder, milliseconds, option_words, to_bytes
from .wire import Connection, as_map, encode

Self = TypeVar("Self", bound="Client")
T = TypeVar("T")

MOST_IDLE_CONNECTIONS = 32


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
        self._idle: collections.deque[Connection] = collections.deque()
        self._pipelines: list[Pipeline] = []  # Of `submit`. Only the last takes calls.
        self._lock = Guard()
        _clients.add(self)
        weakref.finalize(self, _let_go, self._pipelines, self._idle).atexit = False

    def call(self, request: Any, **options: Any) -> Any:
        """Waits for the reply. An interruption, such as Ctrl-C, cancels the call."""
        data = self._data()
        reply = self.ask("CALL", self.pool, *_words(data, request), *option_words(**options))
        return decoder(data, request)(reply)

    def submit(self, request: Any, **options: Any) -> Future:
        """Returns at once, with a future that asyncio can also await.

        By default the call waits for a worker for as long as it takes. Its future can be cancelled
        until the call is about to begin, and killed after that. A program that ends waits for it.
        """
        job = _Call(self, request, _patient(options))
        future = self._pipelines[-1].submit(job) if self._pipelines else None
        return future or self._lock.run(self._submit_anew, job)

    def map(self, requests: Iterable[Any], **options: Any) -> Iterator[Any]:
        """The replies, in order. The first error is raised, and cancels the calls after it.

        Nothing is sent until you iterate, and `requests` is read only a little ahead. If it has no
        length, as a generator, another thread reads it, so that no reply waits for an input.
        """
        words, places = _patient(options), self._look_up()[1]
        pipeline = Pipeline(self._connect(), places, finish_at_exit=False)
        futures = (pipeline.submit(_Call(self, request, words)) for request in requests)
        # A database's cursor may be bound to its thread.
        stays = isinstance(requests, Sized) or hasattr(requests, "fetchone")
        ahead = (_ahead if stays else _ahead_in_thread)(futures, 2 * max(LEAST_WINDOW, 2 * places))
        try:
            for future in ahead:
                yield _accepted(future).result()
        finally:
            ahead.close()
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
            token = connection.ask("STREAM", self.pool, *_words(data, request),
                                   *option_words(**options))
            while (part := self._ask(connection, "NEXT", token)) is not None:
                yield decode(part)

    @contextlib.contextmanager
    def lease(self, **options: Any) -> Iterator[Lease]:
        """Holds one worker for a `with` block. After an exception, the worker is replaced."""
        data = self._data(afresh=True)
        with contextlib.closing(self._connect()) as connection:
            token, pid, address = connection.ask("CHECKOUT", self.pool, *option_words(**options))
            lease = Lease(connection, data, token, pid, address and os.fsdecode(address))
            yield lease
            lease._check_in()

    def detach(self, request: Any, **options: Any) -> str:
        """Begins a call that outlives this program, and gives its token. See --keep-results."""
        words = *_words(self._data(afresh=True), request), *option_words(**options)
        return bytes(self.ask("SUBMIT", self.pool, *words)).decode()

    def result(self, token: str, wait: float = math.inf) -> Any:
        """The reply to a detached call. Raises Pending if there is none within `wait` seconds."""
        decode = decoder(self._data(afresh=True), b"")
        return decode(self.ask("RESULT", token, "WAIT", milliseconds(wait)))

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
            return self._ask(connection, *words)
        finally:
            if self._closed or connection.closed or len(self._idle) >= MOST_IDLE_CONNECTIONS:
                connection.close()
            else:
                self._idle.append(connection)

    def close(self, wait: bool = True) -> None:
        """Waits for the calls of `submit`, or cancels them. A `with` block ends so too."""
        self._closed = True
        try:
            for pipeline in self._pipelines.copy():
                pipeline.close(wait)
        finally:
            _let_go(self._pipelines, self._idle)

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

    def _submit_anew(self, job: Job) -> Future:
        future = self._pipelines[-1].submit(job) if self._pipelines else None
        if not future:
            self._pipelines[:] = [Pipeline(self._connect(), self._look_up()[1])]
            future = self._pipelines[-1].submit(job)
        return _accepted(future)

    def _ask(self, connection: Connection, *words: object) -> Any:
        try:
            return connection.ask(*words)
        except Error as error:
            self._note(error)
            raise

    def _note(self, error: Error) -> None:
        if isinstance(error, BadRequest):  # A reload may have changed --data.
            self._kind = None

    def _data(self, afresh: bool = False) -> str | None:
        return self._look_up(afresh)[0]

    def _look_up(self, afresh: bool = False) -> tuple[str | None, int]:
        """The pool's --data, and how many calls it runs at once."""
        kind = self._kind
        if kind is None or afresh:
            pool = self.status()
            places = (pool["size"] + pool["max_overflow"]) * pool["batch"] * pool["concurrency"]
            kind = self._kind = pool["data"], places
        return kind


class _Call(Job):
    """It keeps its client alive, and so the supervisor of a Pool."""
    __slots__ = ("client", "encoded", "decode")

    def __init__(self, client: Client, request: Any, options: list[object]) -> None:
        data = client._data()
        self.client = client
        self.encoded = encode("CALL", client.pool, *_words(data, request), *options)
        self.decode: Callable[[bytes], Any] = decoder(data, request)
        self.weight = len(self.encoded)

    def command(self) -> bytes:
        return self.encoded

    def outcome(self, reply: bytes) -> tuple[Any, None]:
        return self.decode(reply), None

    def failure(self, error: Error) -> Error:
        self.client._note(error)
        return error


class Lease:
    """One worker, held. It has a `pid`, and if it is a server an `address`."""

    def __init__(self, connection: Connection, data: str | None, token: bytes, pid: int,
                 address: str | None) -> None:
        self._connection, self._data, self._token = connection, data, token
        self._lock = threading.Lock()
        self.pid, self.address = pid, address

    def call(self, request: Any, **options: Any) -> Any:
        """As Client.call, with the options `params`, `timeout` and `id`."""
        words = *_words(self._data, request), *option_words(**options)
        with self._lock:
            return decoder(self._data, request)(self._connection.ask("SEND", self._token, *words))

    def _check_in(self) -> None:
        with self._lock:  # Another thread may still be in a call.
            if self._connection.is_idle():
                self._connection.ask("CHECKIN", self._token)


def _words(data: str | None, request: Any) -> tuple[bytes, bytes, str]:
    return to_bytes(data, request), b"DATA", data or "none"


def _accepted(future: Future | None) -> Future:
    if not future:
        raise error_from("NOSUPERVISOR it went before this call was sent")
    return future


def _ahead(items: Iterator[T], most: int) -> Generator[T, None, None]:
    """Takes up to `most` items before they are asked for. An exception keeps its place."""
    taken: collections.deque[T] = collections.deque()
    try:
        for item in items:
            taken.append(item)
            if len(taken) > most:
                yield taken.popleft()
    except Exception:
        yield from taken
        raise
    yield from taken


def _ahead_in_thread(items: Iterator[T], most: int) -> Generator[T, None, None]:
    """The same, for items that may be slow to come."""
    taken: queue.SimpleQueue[tuple[T] | BaseException | None] = queue.SimpleQueue()
    room: queue.SimpleQueue[bool] = queue.SimpleQueue()
    wanted = True

    def take() -> None:
        try:
            for count, item in enumerate(items):
                taken.put((item,))
                if (count >= most and not room.get()) or not wanted:
                    break
            taken.put(None)
        except BaseException as error:
            taken.put(error)
    try:
        threading.Thread(target=contextvars.copy_context().run, args=[take], name="procpool-map",
                         daemon=True).start()
        while (entry := taken.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            room.put(True)
            yield entry[0]
    finally:
        wanted = False
        room.put(False)


def _let_go(pipelines: list[Pipeline], idle: collections.deque[Connection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            pipelines.pop().finish()
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().close()


def _patient(options: dict[str, Any]) -> list[object]:
    options.setdefault("wait", math.inf)
    return option_words(**options)


_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _begin_anew() -> None:
    for client in list(_clients):
        client._lock = Guard()
        _let_go(client._pipelines, client._idle)


os.register_at_fork(after_in_child=_begin_anew)
