"""The outcome of a call that is on its way."""
from __future__ import annotations

import _thread
import concurrent.futures
from collections.abc import Generator
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pipeline import Job, Pipeline
    Base = concurrent.futures.Future[Any]
    RLock = object
else:
    Base, RLock = concurrent.futures.Future, _thread.RLock

DONE = (FINISHED, CANCELLED_AND_NOTIFIED)


class _Guard(RLock):
    """In place of a Condition, whose `with` is Python code: Ctrl-C could leave that locked."""
    __slots__ = ()

    def notify_all(self) -> None:
        pass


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
        self._condition: Any = _Guard()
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
            with self._condition:
                number = self._number
            if not number or self._pipeline.steer("WITHDRAW", number):
                self._drop()
        return self.cancelled()

    def kill(self) -> bool:
        """Cancels the call, or ends it with Cancelled if it runs. False if it was too late."""
        return self.cancel() or (not self.done() and self._pipeline.steer("ABANDON", self._number))

    def running(self) -> bool:
        """True from when a worker has the call until it is done."""
        if self._state == PENDING and self._number and not self._pipeline.steer("WAITS",
                                                                                self._number):
            with self._condition:
                if self._state == PENDING:
                    self._state = RUNNING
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

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio  # Only now, since it is slow to load.
        return asyncio.wrap_future(self).__await__()

    def _wait(self, timeout: float | None) -> None:
        if self._state not in DONE:
            sleeper = _Sleeper()
            self._waiters.append(sleeper)
            if self._state not in DONE:
                sleeper.lock.acquire(True, -1 if timeout is None else max(timeout, 0))
            with self._condition:
                self._waiters.remove(sleeper)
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
        with self._condition:
            if self._state in DONE:
                return
            self._result, self._exception, self._state = result, error, state
            for waiter in self._waiters:
                if state != FINISHED:
                    waiter.add_cancelled(self)
                elif error is None:
                    waiter.add_result(self)
                else:
                    waiter.add_exception(self)
        self._job = None
        if self._done_callbacks:
            self._invoke_callbacks()  # type: ignore[attr-defined]
