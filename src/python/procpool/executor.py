"""A process pool that one bad task cannot break."""
from __future__ import annotations

import collections
import concurrent.futures
import copy
import itertools
import math
import os
import signal
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .futures import Future
from .values import milliseconds

Self = TypeVar("Self", bound="Executor")

UNTRUSTED = "unpickling a result runs code in the caller; for strangers' code, use procpool.Sandbox"
REFUSED = {
    "sandbox": UNTRUSTED, "user": UNTRUSTED,
    "size": "give max_workers", "call_timeout": "give timeout",
    "max_uses": "give max_tasks_per_child",
    **dict.fromkeys(["cwd", "clear_env"], "workers begin with the caller's"),
    **dict.fromkeys(["function", "interpreter", "data", "vectorized", "preset", "shell", "framing",
                     "probe", "probe_every", "probe_reply", "reset", "batch", "concurrency", "pool",
                     "config", "http", "detach"],
                    "it decides what its workers run; for other workers, use procpool.Pool"),
}


class Executor(concurrent.futures.Executor):
    """As ProcessPoolExecutor with the start method "forkserver", and with the same arguments.

    A task whose worker dies fails alone, with procpool.Crashed. One that passes `timeout`, in
    seconds, is killed with its children and fails with procpool.CallTimeout. Other keywords are
    settings from procpool-settings(7), with _ for -, such as memory_limit="2G".

    Workers import the main module, so they do not see a global that was set under its guard.
    """

    def __init__(self, max_workers: int | None = None, mp_context: Any = None,
                 initializer: Callable[..., object] | None = None, initargs: Iterable[Any] = (), *,
                 max_tasks_per_child: int | None = None, timeout: float | None = None,
                 **settings: Any) -> None:
        if max_workers is None:
            max_workers = len(os.sched_getaffinity(0))
        if max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if mp_context is not None and mp_context.get_start_method() == "fork":
            raise ValueError("workers are not forks of the caller, so they cannot have the 'fork' "
                             "context; leave out mp_context, and pass state in initargs")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None:
            if not isinstance(max_tasks_per_child, int):
                raise TypeError("max_tasks_per_child must be an integer")
            if max_tasks_per_child <= 0:
                raise ValueError("max_tasks_per_child must be >= 1")
        for name in settings.keys() & REFUSED.keys():
            raise ValueError(f"an Executor does not take {name}: {REFUSED[name]}")
        limit = _limit(timeout)
        settings.update(max_uses=max_tasks_per_child,
                        call_timeout="forever" if limit == "FOREVER" else f"{limit}ms")

        from .tasks import workers  # Only now, since multiprocessing is slow to load.
        self._max_workers = max_workers  # dask reads it.
        self._workers = workers.Workers(max_workers, initializer, tuple(initargs), settings)
        self._task = workers.Task
        self._words = _around_request(3, b"")
        self._original: Executor | None = None
        weakref.finalize(self, self._workers.pipeline.finish).atexit = False

    def with_timeout(self: Self, timeout: float | None) -> Self:
        """The same executor, whose tasks have this limit instead. None is no limit."""
        limit = _limit(timeout).encode()
        other = copy.copy(self)
        other._words = _around_request(5, b"$7\r\nTIMEOUT\r\n$%d\r\n%b\r\n" % (len(limit), limit))
        other._original = self._original or self  # Dropping that would shut it down.
        return other

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        """Schedules fn(*args, **kwargs). Its future also has `kill`, and can be awaited."""
        workers = self._workers
        future = workers.pipeline.submit(self._task(workers, self._words, (fn, args, kwargs)))
        if future is not None:
            return future
        if workers.pipeline.inherited():
            raise RuntimeError("a fork cannot use its parent's executor")
        if workers.pipeline.lost:
            workers.fail("the executor's supervisor has gone")
        if workers.broken and not workers.signalled:
            raise workers.error()
        raise RuntimeError("cannot schedule new futures after shutdown")

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], timeout: float | None = None,
            chunksize: int = 1, buffersize: int | None = None,
            return_exceptions: bool = False) -> Iterator[Any]:
        """As the built-in map, in the workers.

        `timeout` is how long to wait for all the results, and ends no task. `chunksize` items make
        one task. With `buffersize`, only so many tasks are submitted ahead of their results.
        With `return_exceptions`, an item that fails gives its exception in place of its result.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        from .tasks.running import run_chunk, run_chunk_to_its_end
        end = None if timeout is None else time.monotonic() + timeout
        items, run = zip(*iterables), run_chunk_to_its_end if return_exceptions else run_chunk
        if chunksize == 1:
            tasks = ((self.submit(fn, *each), 0) for each in items)
        else:
            tasks = ((self.submit(run, fn, chunk), len(chunk))
                     for chunk in iter(lambda: list(itertools.islice(items, chunksize)), []))
        ahead = collections.deque(itertools.islice(tasks, buffersize))
        return _results(ahead, tasks if buffersize else iter(()), end, return_exceptions)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more tasks. Ctrl-C while it waits ends those that are left."""
        pipeline = self._workers.pipeline
        if cancel_futures:
            pipeline.cancel_waiting()
        if wait:
            pipeline.close(wait=True)
        else:
            pipeline.finish()

    def terminate_workers(self) -> None:
        """Cancels the tasks that wait, sends each worker SIGTERM, and shuts down."""
        self._workers.signal(signal.SIGTERM)

    def kill_workers(self) -> None:
        """The same, with SIGKILL."""
        self._workers.signal(signal.SIGKILL)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # The terminal sends Ctrl-C to the workers of the standard pool, but not to ours.
        if kind and issubclass(kind, KeyboardInterrupt):
            self._workers.pipeline.close(wait=False)
        else:
            self.shutdown()


def _limit(timeout: float | None) -> str:
    if timeout is not None and not isinstance(timeout, (int, float)):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if timeout is not None and not timeout > 0:
        raise ValueError("timeout must be greater than 0")
    return milliseconds(math.inf if timeout is None else timeout)


def _around_request(count: int, options: bytes) -> tuple[bytes, bytes]:
    """A CALL of `count` words, before its request's length and after its request."""
    return b"*%d\r\n$4\r\nCALL\r\n$7\r\ndefault\r\n$" % count, b"\r\n" + options


def _results(ahead: collections.deque[tuple[Future, int]], rest: Iterator[tuple[Future, int]],
             end: float | None, return_exceptions: bool) -> Iterator[Any]:
    """A future comes with the length of its chunk, or 0 if it is a lone item's."""
    from .tasks.pickling import Raised
    try:
        while ahead:
            ahead.extend(itertools.islice(rest, 1))
            error = ahead[0][0].exception(None if end is None else end - time.monotonic())
            length = ahead[0][1]
            # No name holds a result while the caller has it.
            if error is not None and return_exceptions:
                ahead.popleft()
                yield from [error] * (length or 1)
            elif not length:
                yield ahead.popleft()[0].result()
            elif return_exceptions:
                yield from [each.error if type(each) is Raised else each
                            for each in ahead.popleft()[0].result()]
            else:
                yield from ahead.popleft()[0].result()
    finally:
        while ahead:  # Last first, so that none takes the place of one that was just cancelled.
            ahead.pop()[0].cancel()
