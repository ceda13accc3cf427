"""Many calls at once over one connection, each with a future.

One thread sends the calls and delivers their replies. Ctrl-C can strike a caller's thread between
any two steps, so whatever such a thread changes here, it changes in one step.
"""
from __future__ import annotations

import atexit
import collections
import contextlib
import os
import select
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures._base import FINISHED, LOGGER, CancelledError
from itertools import compress
from typing import Any

from .errors import Error, WaitTimeout, error_from
from .futures import DONE, Future, Guard
from .wire import Connection, NumberedReplies

LEAST_WINDOW = 512  # The supervisor hands quick calls out many at a time.
MOST_WEIGHT = 32 << 20  # Of the calls that are sent, unless the workers would run short.
WRITE_SIZE = 256 << 10
NO_WAIT = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
MOST_DIRECT = 2048  # Linux sends this much whole, or not at all.


class Job:
    """What a future stands for."""
    __slots__ = ("weight",)
    weight: int  # The bytes that it holds on its way. `command` sets it.

    def command(self) -> bytes:
        """Called once, when the call is about to be sent. An exception fails only this call."""
        raise NotImplementedError

    def outcome(self, reply: bytes) -> tuple[Any, BaseException | None]:
        """The future's result, or its exception."""
        raise NotImplementedError

    def failure(self, error: Error) -> BaseException:
        """The future's exception, if there is no reply."""
        return error

    def dropped(self) -> None:
        """It was cancelled, and no worker has seen it."""


class Pipeline:
    """`places` is how many calls the pool runs at once. `on_end` comes after the last outcome."""

    def __init__(self, connection: Connection, places: int,
                 on_end: Callable[[], object] = lambda: None, finish_at_exit: bool = True) -> None:
        self._token = connection.ask("PIPELINE", "TOKEN")
        connection.ask("UNORDERED")
        self._connection, self._places, self._on_end = connection, places, on_end
        self._window = max(LEAST_WINDOW, 2 * places)
        self._finish_at_exit = finish_at_exit
        self._pid = os.getpid()
        self._unsent: collections.deque[tuple[Future, bytes | None]] = collections.deque()
        self._steering: collections.deque[Connection] = collections.deque()
        self._bell, self._ringer = socket.socketpair()
        self._rung = self._finishing = self._ended = self._aborted = False
        self._cancels_unsent = False
        self.lost = False  # The connection ended before anyone asked for that.
        self._heavy: dict[int, int] = {}  # The weights that are worth counting, by number.
        self._weight = 0

        self._lock: Any = Guard()  # For these three, which decide the next command's number.
        self._sent: dict[int, Future] = {}
        self._answered = 0
        self._output = bytearray()

        self._gone = threading.Lock()  # Thread.join can be left in a wrong state by Ctrl-C.
        self._gone.acquire()
        self._over = False
        self._thread = threading.Thread(target=self._run, name="procpool", daemon=True)
        # The last to be registered is the first to run, and the rest may stop our supervisor.
        atexit.unregister(_finish_all)
        atexit.register(_finish_all)
        try:
            self._thread.start()
            _all.add(self)
        except BaseException:
            self.abort()
            raise

    # ---- For any thread

    def submit(self, job: Job) -> Future | None:
        """None if the pipeline takes no more."""
        if self._finishing:
            return None
        future, command = Future(self, job), None
        if not self._unsent and len(self._sent) < self._places:
            # A worker is free, and waking our thread would add a third to a quick call's time.
            try:
                command = job.command()
            except Exception as error:
                future._settle(FINISHED, None, error)
                return future
            # A signal handler that submits may find the lock held.
            if (job.weight <= MOST_DIRECT and not self._lock.held()
                    and self._lock.run(self._send_directly, future, command)):
                return future
        entry = future, command
        self._unsent.append(entry)
        if self._ended:  # Our thread may have had its last look.
            with contextlib.suppress(ValueError):
                self._unsent.remove(entry)
                return None
        if not self._rung and len(self._sent) < self._window:
            self._ring()
        return future

    def steer(self, verb: str, number: int) -> bool:
        """See PIPELINE in procpool-protocol(7). It needs nothing of our thread, which may be in a
        callback."""
        if self._ended or self.inherited():
            return False
        try:
            try:
                connection = self._steering.pop()
            except IndexError:
                connection = Connection(self._connection.path)
            done = connection.ask("PIPELINE", verb, self._token, number)
        except Error:  # The supervisor has gone, so the call is about to fail.
            return False
        self._steering.append(connection)
        if self._ended:
            self._close_steering()
        return bool(done)

    def futures(self) -> list[Future]:
        """Those that are not done, and perhaps more, in their order."""
        unsent = [future for future, _ in self._unsent.copy()]
        return [*self._sent.copy().values(), *unsent]

    def cancel_waiting(self) -> None:
        """Last first, so that none takes the place of one that was just cancelled."""
        for future in reversed(self.futures()):
            future.cancel()

    def finish(self) -> None:
        """Takes no more calls, and ends after the last outcome."""
        self._finishing = True
        if not self.inherited():
            self._ring()

    def abort(self, cancel: bool = True) -> None:
        """Ends now. Calls that were sent fail, and so do the others unless it is to `cancel`."""
        if not self._aborted:
            self._cancels_unsent, self._aborted = cancel, True
        self.finish()
        self._connection.hang_up()

    def join(self) -> None:
        """After an abort it waits only a while: Ctrl-C in `concurrent.futures.wait` can leave a
        lock held that our thread needs."""
        if self.inherited() or threading.current_thread() is self._thread:
            return
        while not self._over:
            last_wait = self._aborted
            if self._gone.acquire(timeout=1):
                self._gone.release()
            if last_wait:
                return

    def close(self, wait: bool) -> None:
        """Waits for all its calls, or cancels them. An interruption cancels them too."""
        try:
            if wait:
                self.finish()
                self.join()
        finally:
            if not self._over and not (wait and threading.current_thread() is self._thread):
                self.abort()
                self.join()

    def inherited(self) -> bool:
        """True in a fork, which has none of its calls."""
        return os.getpid() != self._pid

    def _send_directly(self, future: Future, command: bytes) -> bool:
        if self._output or self._unsent or self._finishing:
            return False
        future._number = self._answered + len(self._sent) + 1
        try:  # No signal handler can run between the sending and the note of it.
            self._sent.update(compress(((future._number, future),), map(
                self._connection.socket.send, (command,), (NO_WAIT,))))
            return True
        except (BlockingIOError, ConnectionError):
            future._number = 0
            return False

    def _ring(self) -> None:
        try:
            self._rung = True
            self._ringer.send(b"!", NO_WAIT)
        except BaseException as error:
            self._rung = False
            # It has been rung often enough, or has ended; or else a signal handler raised this.
            if not isinstance(error, OSError) or error.errno is None:
                raise

    def _close_steering(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._steering.pop().close()

    # ---- For its own thread

    def _run(self) -> None:
        why = "DISCONNECTED the client has failed"
        try:
            why = self._exchange()
        except (OSError, EOFError) as error:
            why = f"DISCONNECTED {error}"
        finally:
            try:
                self._end(why)
            finally:
                self._over = True
                self._gone.release()

    def _exchange(self) -> str:
        """Returns the error for the calls that are left."""
        stream, replies = self._connection.socket, NumberedReplies()
        poller, bell = select.poll(), self._bell.fileno()
        poller.register(bell, select.POLLIN)
        poller.register(stream, select.POLLIN)
        blocked = False
        while not self._aborted:
            if self._unsent or self._output:
                self._write()
            if blocked != bool(self._output):
                blocked = not blocked
                poller.modify(stream, select.POLLIN | select.POLLOUT * blocked)
            if self._finishing:
                with self._lock:
                    if not self._sent and not self._unsent:
                        break
            for fd, events in poller.poll():
                if fd == bell:
                    self._bell.recv(4096)
                    self._rung = False
                elif events != select.POLLOUT:
                    for number, reply in replies.read(stream):
                        if not number:  # Its last words, which say that the rest never ran.
                            return str(reply)
                        self._deliver(number, reply)
        return "DISCONNECTED the client was closed"

    def _write(self) -> None:
        """Until the socket is full, or nothing more is to be sent yet."""
        while True:
            while self._unsent and len(self._output) < WRITE_SIZE and self._has_room():
                self._take(*self._unsent[0])
                self._unsent.popleft()  # Only now, so that no call that is sent directly passes it.
            if not self._output:
                return
            try:
                count = self._connection.socket.send(self._output, NO_WAIT)
            except (BlockingIOError, ConnectionError):  # After the second, reading tells why.
                return
            del self._output[:count]

    def _has_room(self) -> bool:
        count = len(self._sent)
        return not self._aborted and count < self._window and (
            self._weight < MOST_WEIGHT or count <= self._places)

    def _take(self, future: Future, command: bytes | None) -> None:
        job = future._job
        if job is None:
            return
        try:
            command = command or job.command()
        except BaseException as error:
            return self._settle(future, None, error)
        with self._lock, future._condition:
            wanted = not future._unwanted
            if wanted:
                future._number = self._answered + len(self._sent) + 1
                self._sent[future._number] = future
                self._output += command
        if not wanted:
            job.dropped()
            future._drop()
        elif job.weight > MOST_DIRECT:
            self._weight += job.weight
            self._heavy[future._number] = job.weight

    def _deliver(self, number: int, reply: bytes | Error) -> None:
        with self._lock:
            future = self._sent.pop(number)
            self._answered += 1
        if self._heavy:
            self._weight -= self._heavy.pop(number, 0)
        job = future._job
        if job is None:
            return
        if not isinstance(reply, Error):
            try:
                result, error = job.outcome(reply)
            except BaseException as raised:
                result, error = None, raised
            self._settle(future, result, error)
        elif future._unwanted and isinstance(reply, WaitTimeout):
            future._drop()
        else:
            self._settle(future, None, job.failure(reply))

    def _settle(self, future: Future, result: Any, error: BaseException | None) -> None:
        try:
            future._settle(FINISHED, result, error)
        except BaseException:  # Such as sys.exit, which must not end the other calls.
            LOGGER.exception("exception calling callback for %r", future)

    def _end(self, why: str) -> None:
        with self._lock:
            self.lost = not self._finishing
            self._finishing = self._ended = True
        self._connection.close()
        self._close_steering()
        try:
            for future in self._sent.values():
                self._fail(future, why)
            self._sent.clear()
            with contextlib.suppress(IndexError):
                while True:
                    future = self._unsent.popleft()[0]
                    if self._cancels_unsent:
                        future._drop()
                    self._fail(future, "NOSUPERVISOR it went before this call was sent")
        finally:
            self._bell.close()
            self._ringer.close()
            self._on_end()

    def _fail(self, future: Future, why: str) -> None:
        if (job := future._job) and future._state not in DONE:
            self._settle(future, None, job.failure(error_from(why)))


_all: weakref.WeakSet[Pipeline] = weakref.WeakSet()


@contextlib.contextmanager
def _at_exit() -> Iterator[list[Pipeline]]:
    """Those that an ending program waits for. Ctrl-C, before or meanwhile, aborts them instead."""
    interrupted = getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(sys, "ps1")
    pipelines = [each for each in list(_all) if each._finish_at_exit and not each.inherited()]
    try:
        yield [] if interrupted else pipelines
    except BaseException:
        interrupted = True
        raise
    finally:
        for pipeline in pipelines if interrupted else ():
            pipeline.close(wait=False)


def _await_all() -> None:
    """Before any `atexit` handler can remove what the calls need. Other threads may submit on."""
    with _at_exit() as pipelines:
        for pipeline in pipelines:
            for future in pipeline.futures():
                with contextlib.suppress(CancelledError):
                    future.exception()


def _finish_all() -> None:
    with _at_exit() as pipelines:
        for pipeline in pipelines:
            pipeline.close(wait=True)


# As the standard pool does. A child of multiprocessing may run no other kind of exit handler.
with contextlib.suppress(RuntimeError):
    threading._register_atexit(_await_all)  # type: ignore[attr-defined]


def _leave_to_parent() -> None:
    for pipeline in list(_all):
        pipeline._finishing = True
        pipeline._bell.close()
        pipeline._ringer.close()


os.register_at_fork(after_in_child=_leave_to_parent)
