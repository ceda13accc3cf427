"""The event loop that async functions share, and the tasks that outlive their calls.

asyncio is slow to import, so nothing here imports it before a function needs it.
"""
from __future__ import annotations

import atexit
import functools
import gc
import os
import traceback
from collections.abc import Awaitable
from typing import Any

from runner_channel import Channel
from runner_loading import CO_COROUTINE


def subclasses(kind: type) -> list[type]:
    return [kind, *(each for child in kind.__subclasses__() for each in subclasses(child))]


def usable(loop: Any) -> bool:
    return not loop.is_closed() and not loop.is_running()


def choose_loop() -> Any:
    """The file's own, if it left one, since a connection works only on the loop that opened it."""
    import asyncio
    import warnings

    # Only the collector knows of a loop that was never made the current one.
    loops: list[Any] = [each for each in gc.get_referrers(*subclasses(asyncio.AbstractEventLoop))
                        if issubclass(type(each), asyncio.AbstractEventLoop) and usable(each)]
    if len(loops) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                loops = list(filter(usable, [asyncio.get_event_loop()]))
            except RuntimeError:
                loops = []
    if not loops:
        loops = [asyncio.new_event_loop()]
        atexit.register(loops[0].close)
    asyncio.set_event_loop(loops[0])
    return loops[0]


def is_from_a_task(error: BaseException) -> bool:
    return any(frame.f_code.co_flags & CO_COROUTINE
               for frame, _ in traceback.walk_tb(error.__traceback__))


class Tasks:
    """Make it only in a worker, since the forks of a template cannot share a loop's sockets."""

    def __init__(self, channel: Channel) -> None:
        import asyncio
        self.asyncio, self.channel, self.loop = asyncio, channel, choose_loop()
        self.awaited: Any = None

    def start(self, work: Awaitable[Any]) -> Any:
        return self.asyncio.ensure_future(work, loop=self.loop)

    def stop_if_awaited(self, future: Any) -> None:
        if future is self.awaited:
            self.loop.stop()

    def stop_at_once(self, future: Any) -> None:
        """Its callbacks would take another turn of the loop."""
        settle(future)
        self.loop.stop()

    def wait(self, future: Any) -> None:
        """Runs the loop until the future is done.

        When a task calls sys.exit, asyncio ends the task and also leaves the loop. Going back in
        hands the exception to whoever awaits that task, and spares the other tasks.
        """
        self.awaited = future
        future.add_done_callback(self.stop_if_awaited)
        try:
            while not future.done():
                try:
                    self.loop.run_forever()
                except SystemExit as error:
                    if self.channel.in_fork() or not is_from_a_task(error):
                        raise
        finally:
            self.awaited = None

    def result_of(self, task: Any) -> Any:
        try:
            self.wait(task)
        finally:
            if not task.done():  # A signal handler raised. The task must not outlive its call.
                task.cancel()
                self.wait(task)
        return task.result()

    def has_work(self) -> bool:
        """Running the loop for nothing would double the cost of a call. uvloop hides its timers."""
        return bool(getattr(self.loop, "_scheduled", True) or self.loop._ready
                    or self.asyncio.all_tasks(self.loop))

    def read(self, fd: int, size: int) -> bytes:
        """As os.read, but the loop runs while there is nothing to read."""
        if usable(self.loop) and self.has_work():
            readable = self.loop.create_future()
            self.loop.add_reader(fd, self.stop_at_once, readable)
            self.wait(readable)
            self.channel.leave_if_fork()  # A fork shares its parent's epoll.
            self.loop.remove_reader(fd)
        return os.read(fd, size)

    def finish(self) -> None:
        """Waits for the tasks that are left, until the stop signal that follows --exit-timeout.

        Then it cancels them, so that their clean-up and the exit handlers still run.
        """
        import signal
        left = functools.partial(self.asyncio.all_tasks, self.loop)
        if not usable(self.loop) or not left():
            return
        stopped = self.loop.create_future()
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT:
            self.loop.add_signal_handler(number, settle, stopped)
        while left() and not stopped.done():  # A task may start another.
            self.wait(self.start(self.asyncio.wait([stopped, left().pop()],
                                                   return_when=self.asyncio.FIRST_COMPLETED)))
        if left():
            cancelled = [task for task in left() if task.cancel()]
            self.wait(self.start(self.asyncio.wait(cancelled)))


def settle(future: Any) -> None:
    if not future.done():
        future.set_result(None)
