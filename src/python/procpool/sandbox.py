"""Runs strangers' code, on a pool of the preset python."""
from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import math
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, TypeVar, cast

from .client import Client
from .errors import CallTimeout, Crashed, Disconnected, Error, NoLease, error_from
from .pool import Pool
from .sandbox_results import Code, Content, Result, from_loss, from_reply, never_begun, to_request
from .values import option_words
from .wire import Connection

T = TypeVar("T")

DEFAULT_TIMEOUT = 60
# The worker keeps a step's time itself. This much later, it must be stuck.
TIME_TO_ANSWER = 20


class RunFuture(concurrent.futures.Future[Result]):
    """A concurrent.futures.Future that asyncio can also await."""

    def __await__(self) -> Generator[Any, None, Result]:
        import asyncio  # Only now, since it is slow to load.
        return asyncio.wrap_future(self).__await__()


class Sandbox:
    """Runs code in fresh, confined processes, which have already imported `imports`.

        with procpool.Sandbox(imports=["pandas"], memory_limit="500M") as box:
            print(box.run("print(input())", stdin="hi").stdout)

    It runs `size` runs at once, by default one for each core, and holds up to `max_leases` leases.
    `timeout` is for a run that names none. The other settings are those of a Pool.

    With `socket` or `pool`, it starts nothing, and uses a running pool of the preset python.
    procpool-sandbox(3) has the details.
    """

    def __init__(self, imports: Iterable[str] = (), *, size: int | None = None,
                 max_leases: int = 100, timeout: float | None = None,
                 socket: str | os.PathLike[str] | None = None, pool: str | None = None,
                 **settings: Any) -> None:
        size = size or len(os.sched_getaffinity(0))
        names = imports if isinstance(imports, str) else ",".join(imports)
        self._timeout, self._max_leases = timeout, max_leases
        self._closed = False
        self._lines = [_Line(self) for _ in range(size)]
        self._free_lines: queue.SimpleQueue[_Line] = queue.SimpleQueue()
        for line in self._lines:
            self._free_lines.put(line)
        self._places = threading.Semaphore(max_leases)
        self._leases: set[SandboxLease] = set()
        self._threads = concurrent.futures.ThreadPoolExecutor(size, "procpool-sandbox")
        if socket is not None or pool is not None:
            if names or settings:
                raise ValueError("a running pool has its own imports and settings")
            self._client = Client(socket, pool or "default")
            return
        if "call_timeout" not in settings:
            self._timeout = timeout or DEFAULT_TIMEOUT
        settings["env"] = {"IMPORTS": names, **_variables(settings.get("env") or {})}
        defaults: dict[str, Any] = {
            "preset": "python", "interpreter": sys.executable, "size": size,
            "max_overflow": max_leases, "call_timeout": "forever",
            "log_file": os.devnull}  # What the code does is in its result.
        self._client = Pool(**{**defaults, **settings})

    def run(self, code: Code, *, stdin: Content = "", files: Mapping[str, Content] | None = None,
            get: Iterable[str] = (), timeout: float | None = None) -> Result:
        """Runs Python code as a script, or a list of words as a command, in a new process.

        `files` are put into its folder first, and those that `get` names come back in the result.
        Whatever the code does is a result, and never an exception.
        """
        return self._run(to_request(code, stdin, files, get), timeout)

    def submit(self, code: Code, *, stdin: Content = "",
               files: Mapping[str, Content] | None = None, get: Iterable[str] = (),
               timeout: float | None = None) -> RunFuture:
        """As `run`, but it returns at once with a future, which asyncio can also await."""
        future = self._threads.submit(self._run, to_request(code, stdin, files, get), timeout)
        future.__class__ = RunFuture  # An executor cannot be told which class to make.
        return cast(RunFuture, future)

    def lease(self) -> LeaseBlock:
        """For `with` or `async with`: one process, whose variables and files last for the block."""
        return LeaseBlock(self)

    def close(self, wait: bool = True) -> None:
        """Waits for the runs of `submit`, or cancels them. A `with` block ends so too."""
        try:
            self._threads.shutdown(wait, cancel_futures=not wait)
        finally:
            for lease in list(self._leases):
                lease._end()
            self._closed = True
            for line in self._lines:
                line.close()
            self._client.close(wait)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.close(wait=error is None)

    def _run(self, request: bytes, timeout: float | None) -> Result:
        words = self._options(timeout, wait=math.inf)
        line, began = self._free_lines.get(), time.monotonic()
        try:
            return from_reply(line.open().ask("CALL", self._client.pool, request, *words))
        except (Crashed, CallTimeout) as loss:
            return from_loss(loss, time.monotonic() - began)
        finally:
            self._free_lines.put(line)

    def _options(self, timeout: float | None, **options: Any) -> list[object]:
        params: dict[str, object] = {"json": True, "parts": True}
        timeout = self._timeout if timeout is None else timeout
        if timeout is not None and timeout != math.inf:
            params["timeout"] = f"{timeout:f}"
            options["timeout"] = max(timeout, 0) + TIME_TO_ANSWER
        return option_words(params=params, **options)


class _Line:
    """A connection for one run at a time, which is opened again after it has been closed."""

    def __init__(self, box: Sandbox) -> None:
        self._box = weakref.proxy(box)  # So that a Sandbox that is dropped stops at once.
        self._connection: Connection | None = None

    def open(self) -> Connection:
        if not self._box._closed and not (self._connection and self._connection.is_idle()):
            self.close()
            self._connection = Connection(self._box._client.socket)
            self._connection.ask("EXPLAIN")
        if self._box._closed or not self._connection:
            raise RuntimeError("this Sandbox is closed")
        return self._connection

    def close(self) -> None:
        """Cancels its run, from any thread."""
        if self._connection:
            self._connection.close()


def _variables(env: Mapping[str, object] | Iterable[str]) -> Mapping[str, object]:
    if isinstance(env, Mapping):
        return env
    return dict(each.split("=", 1) for each in ([env] if isinstance(env, str) else env))


class SandboxLease:
    """One process, in which each step sees the variables and files of the steps before.

    After a result with `state_lost`, the next step has a new process.
    """

    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._turn = threading.Lock()  # Steps run one at a time.
        self._steps: set[_Step] = set()  # That have not returned.
        self._latest: _Step | None = None
        self._numbers = itertools.count(1)
        self._token = b""
        self._ended = False
        # Closing a connection cancels its step, so another connection holds the worker.
        self._holder: Connection | None = None
        self._line = _Line(box)

    def run(self, code: Code, *, stdin: Content = "", files: Mapping[str, Content] | None = None,
            get: Iterable[str] = (), timeout: float | None = None) -> Result:
        """As Sandbox.run. A step that passes its timeout gets KeyboardInterrupt."""
        step = self._add(to_request(code, stdin, files, get), timeout)
        return step.hand_over(self._run(step))

    def get(self, name: str) -> bytes:
        """The content of a file in its folder. A link counts as no file."""
        return _content(self._run(self._add_get(name)), name)

    def interrupt(self) -> None:
        """From any thread: raises KeyboardInterrupt in the running step, and in any that wait."""
        for step in list(self._steps):
            step.interrupt()

    def _add(self, request: bytes, timeout: float | None) -> _Step:
        name = f"step-{next(self._numbers)}"
        step = _Step(name, request, self._box._options(timeout, id=name))
        self._steps.add(step)
        return step

    def _add_get(self, name: str) -> _Step:
        return self._add(to_request("", "", None, [name]), None)

    def _run(self, step: _Step) -> Result:
        try:
            with self._turn:
                if self._ended:
                    raise RuntimeError("this lease has ended")
                before = self._latest
                # If nobody saw the step before, as after Ctrl-C, this one tells of its loss.
                untold = before is not None and not before.seen and (
                    before.result or self._outcome(before, sent=True)).state_lost
                self._latest = step
                step.result = self._outcome(step, sent=False)
                step.result.state_lost |= untold
                return step.result
        finally:
            self._steps.discard(step)

    def _outcome(self, step: _Step, sent: bool) -> Result:
        self._take()
        began = time.monotonic()
        try:
            reply = None if sent else step.send(self._line.open(), self._token)
            if reply is None:  # The worker keeps the result of its latest step.
                reply = self._line.open().ask("SEND", self._token, b"", "PARAM", "again", step.name)
        except (Crashed, CallTimeout, NoLease) as loss:
            self._let_go()
            return from_loss(loss, time.monotonic() - began)
        return never_begun() if reply == b"null\n" else from_reply(reply)

    def _take(self) -> None:
        if not self._holder:
            holder = Connection(self._box._client.socket)
            try:
                self._token = holder.ask("CHECKOUT", self._box._client.pool, "WAIT", "FOREVER")[0]
            except BaseException:
                holder.close()
                raise
            self._holder = holder

    def _let_go(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            with contextlib.closing(holder), contextlib.suppress(Error):
                holder.ask("CHECKIN", self._token)

    def _begin(self) -> None:
        box = self._box
        if not box._places.acquire(blocking=False):
            raise error_from(f"FULL all {box._max_leases} leases are held; see max_leases")
        box._leases.add(self)
        try:
            with self._turn:
                self._take()
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        self._ended = True
        self.interrupt()
        with self._turn:
            if self not in self._box._leases:
                return
            try:
                self._line.close()
                self._let_go()
            finally:
                self._box._leases.remove(self)
                self._box._places.release()


class _Step:
    """It can be interrupted at any time, from any thread."""

    def __init__(self, name: str, request: bytes, options: list[object]) -> None:
        self.name, self._words = name, [request, *options]
        self._lock = threading.Lock()
        self._interrupted = False
        self._sender: Connection | None = None
        self.result: Result | None = None
        self.seen = False

    def hand_over(self, result: Result) -> Result:
        self.seen = True
        return result

    def interrupt(self) -> None:
        with self._lock:
            self._interrupted = True
            if self._sender:
                self._sender.hang_up()

    def send(self, sender: Connection, token: bytes) -> bytes | None:
        """The reply, or None if it was interrupted before that came."""
        words, self._words = self._words, []  # The request may be large.
        with self._lock:
            if self._interrupted:
                return None
            self._sender = sender
        try:
            return bytes(sender.ask("SEND", token, *words))
        except Disconnected:
            if not self._interrupted:
                raise
            return None
        finally:
            with self._lock:
                self._sender = None
            if self._interrupted:
                sender.close()


def _content(result: Result, name: str) -> bytes:
    if name not in result.files:
        raise FileNotFoundError(f"the lease has no file {name!r}")
    if (content := result.files[name]) is None:
        raise OSError(f"{name!r} is too large to get")
    return content


class AsyncSandboxLease:
    """A SandboxLease for asyncio. Cancelling a `run` interrupts its step."""

    def __init__(self, lease: SandboxLease) -> None:
        self._lease = lease
        # Its own, since asyncio has too few threads for many long steps.
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "procpool-lease")

    async def run(self, code: Code, *, stdin: Content = "",
                  files: Mapping[str, Content] | None = None, get: Iterable[str] = (),
                  timeout: float | None = None) -> Result:
        step = self._lease._add(to_request(code, stdin, files, get), timeout)
        try:
            return step.hand_over(await self._on_thread(lambda: self._lease._run(step)))
        except BaseException:
            step.interrupt()
            raise

    async def get(self, name: str) -> bytes:
        step = self._lease._add_get(name)
        return _content(await self._on_thread(lambda: self._lease._run(step)), name)

    def interrupt(self) -> None:
        self._lease.interrupt()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        """The work goes on if its task is cancelled."""
        import asyncio  # Only now, since it is slow to load.
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))

    async def _end(self) -> None:
        self.interrupt()
        try:
            await self._on_thread(self._lease._end)
        finally:
            self._thread.shutdown(wait=False)


class LeaseBlock:
    """What Sandbox.lease gives."""

    def __init__(self, box: Sandbox) -> None:
        self._lease = SandboxLease(box)

    def __enter__(self) -> SandboxLease:
        self._lease._begin()
        return self._lease

    def __exit__(self, *_: object) -> None:
        self._lease._end()

    async def __aenter__(self) -> AsyncSandboxLease:
        self._async = AsyncSandboxLease(self._lease)
        try:
            await self._async._on_thread(self._lease._begin)
        except BaseException:
            await self._async._end()
            raise
        return self._async

    async def __aexit__(self, *_: object) -> None:
        await self._async._end()
