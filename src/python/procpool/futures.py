"""The outcome of a call that is on its way."""
from __future__ import annotations

import _thread
import concurrent.futures
from collections.abc import Callable, Generator
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .pipeline import Job, Pipeline
    Base = concurrent.futures.Future[Any]
    RLock = object
else:
    Base, RLock = concurrent.futures.Future, _thread.RLock

T = TypeVar("T")

DONE = (FINISHED, CANCELLED_AND_NOTIFIED)


class Guard(RLock):
    """A lock for threads that Ctrl-C may strike.

    Ctrl-C can leave a lock held after its `with`: a Condition in any Python, and even a lock that
    is written in C in 3.9 and 3.14. `run` cannot.
    """
    __slots__ = ()

    def held(self) -> bool:
        """By this thread."""
        return bool(getattr(self, "_is_owned")())

    def run(self, step: Callable[..., T], *arguments: Any) -> T:
        try:
            with self:  # type: ignore[attr-defined]
                return step(*arguments)
        except BaseException:
            while self.held():
                getattr(self, "release")()
            raise

    def notify_all(self) -> None:
        """It stands for a future's Condition, on which nobody waits."""


class _Sleeper:
    """A thread in `result`. It is told as `concurrent.futures.wait` is."""
    __slots__ = ("lock",)

    def __init__(self) -> None:
        self.lock = _thread.allocate_lock()
        self.lock.acquire()

    def add_result(self, _: object) -> None:
        self.lock.release()

    add_exception = add_cancelled = add_result


class Future(Base):
    """A concurrent.futures.Future that can also be killed, and that asyncio can await."""

    def __init__(self, pipeline: Pipeline, job: Job) -> None:
        self._condition: Any = Guard()
        self._state: str = PENDING
        self._result: Any = None
        self._exception: BaseException | None = None
        self._waiters: list[Any] = []
        self._done_callbacks: list[Any] = []
        self._pipeline = pipeline
        self._job: Job | None = job  # Until it is done.
        self._number = 0  # Of its command, once that is certain to be sent.
        self._unwanted = False

    def cancel(self) -> bool:
        """True if the call will never run. That can be had until it is about to begin."""
        if self._state == PENDING and not self._pipeline.inherited():
            self._unwanted = True
            number = self._condition.run(getattr, self, "_number")
            if not number or self._pipeline.steer("WITHDRAW", number):
                self._drop()
        return self.cancelled()

    def kill(self) -> bool:
        """Cancels the call, or ends it with Cancelled if it runs. False if it was too late."""
        return self.cancel() or (not self.done() and self._pipeline.steer("ABANDON", self._number))

    def running(self) -> bool:
        """True from when a worker has the call until it is done."""
        asks = self._state == PENDING and self._number
        if asks and not self._pipeline.steer("WAITS", self._number):
            self._condition.run(self._begin)
        return self._state == RUNNING

    def cancelled(self) -> bool:
        return self._state == CANCELLED_AND_NOTIFIED

    def done(self) -> bool:
        return self._state in DONE

    def result(self, timeout: float | None = None) -> Any:
        if self._state != FINISHED:
            self._wait(timeout)
        if self._exception is None:
            return self._result
        try:
            raise self._exception
        finally:
            del self  # The traceback would make a cycle.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return self._exception

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        if not self._condition.run(self._add_callback, fn):
            super().add_done_callback(fn)

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio  # Only now, since it is slow to load.
        return asyncio.wrap_future(self).__await__()

    def _wait(self, timeout: float | None) -> None:
        if self._state not in DONE:
            sleeper = _Sleeper()
            self._waiters.append(sleeper)
            if self._state not in DONE:
                sleeper.lock.acquire(True, -1 if timeout is None else max(timeout, 0))
            if self._state not in DONE:
                self._condition.run(self._waiters.remove, sleeper)
        if self._state == CANCELLED_AND_NOTIFIED:
            raise concurrent.futures.CancelledError
        if self._state != FINISHED:
            raise concurrent.futures.TimeoutError

    def _drop(self) -> None:
        if job := self._job:
            job.dropped()
        self._settle(CANCELLED_AND_NOTIFIED, None, None)

    def _settle(self, state: str, result: Any, error: BaseException | None) -> None:
        """Only the first outcome counts."""
        if self._condition.run(self._end, state, result, error) and self._done_callbacks:
            self._invoke_callbacks()  # type: ignore[attr-defined]

    # ---- With the lock

    def _begin(self) -> None:
        if self._state == PENDING:
            self._state = RUNNING

    def _add_callback(self, callback: Callable[[Any], object]) -> bool:
        if self._state not in DONE:
            self._done_callbacks.append(callback)
        return self._state not in DONE

    def _end(self, state: str, result: Any, error: BaseException | None) -> bool:
        if self._state in DONE:
            return False
        self._result, self._exception, self._state = result, error, state
        for waiter in self._waiters:
            if state != FINISHED:
                waiter.add_cancelled(self)
            elif error is None:
                waiter.add_result(self)
            else:
                waiter.add_exception(self)
        self._job = None
        return True
