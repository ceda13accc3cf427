"""The worker's side of the second tagged framing: calls come in, and their answers go out."""
from __future__ import annotations

import _thread
import collections
import faulthandler
import fcntl
import io
import json
import mmap
import os
import select
import sys
import termios
import time
import traceback
from collections.abc import Callable
from typing import Any

from runner_memory import BEGUN, MEMORY, WITHDRAWN, Memory

REQUESTS, ANSWERS = 3, 4
READ_SIZE = 1 << 16
LOOK_INTERVAL = 0.001  # Seconds. A call that looks for its cancel more often pays nothing for it.
MADV_WIPEONFORK = 18
SIGWINCH = 28

parse_json = json.JSONDecoder().raw_decode


class Call:
    """What the runner knows of a call that has not been answered."""
    number: bytes
    request: bytes
    about = b"{}"
    ahead = False  # It was sent before the call in front of it was answered.
    cancelled = False
    stream_cancelled = False  # Its caller was reading it part by part.
    paused = False
    rejection = b""  # STATUS MESSAGE. It is the answer, whatever the function does next.
    reply_type: str | None = None
    sent_type: str | None = None

    def message(self, kind: bytes, body: bytes) -> bytes:
        return b"%b %b %d\n%b" % (kind, self.number, len(body), body)

    def content(self, kind: bytes, body: bytes) -> bytes:
        """A part or the reply, after its type if that is new."""
        if not self.reply_type or self.reply_type == self.sent_type:
            return b"%b %b %d\n%b" % (kind, self.number, len(body), body)
        self.sent_type = self.reply_type
        return self.message(b"type", as_utf8(self.reply_type)) + self.message(kind, body)


def as_utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # For a surrogate, that is JSON's escape too.


def fork_detector() -> Callable[[], Any]:
    """Gives a function that is true in any later fork of this process, even one made by C."""
    try:  # The kernel empties this page in a fork, so asking costs no system call.
        page = mmap.mmap(-1, 1, mmap.MAP_PRIVATE)
        page.madvise(MADV_WIPEONFORK)
        page[0] = 1
        return lambda: not page[0]
    except (AttributeError, OSError):  # Python 3.7, or Linux before 4.14.
        pid = os.getpid()
        return lambda: os.getpid() != pid


def read_rest(start: bytes, length: int) -> bytes:
    """Reads a long body in place. procpool is already writing it, so the wait is short."""
    body = io.BytesIO(bytes(length))
    filled = body.write(start)
    with body.getbuffer() as room:
        while filled < length:
            count = os.readv(REQUESTS, [room[filled:]])
            if not count:
                raise EOFError
            filled += count
    return body.getvalue()


def write_rest(messages: bytes | bytearray, written: list[int]) -> BaseException | None:
    """Finishes them whatever a signal handler raises, and returns that."""
    raised = None
    while True:
        try:
            while sum(written) < len(messages):
                # No handler can run between this write and the note of its count.
                written.extend(map(os.write, [ANSWERS], [memoryview(messages)[sum(written):]]))
            return raised
        except BaseException as error:
            if not (error.__traceback__ and error.__traceback__.tb_next):  # Not a handler's.
                raise
            raised = raised or error


class Channel:
    """Descriptors 3 to 5, which no child process of the function gets."""

    def __init__(self) -> None:
        self.running: dict[bytes, Call] = {}
        self.batches: collections.deque[list[Call]] = collections.deque()  # Not yet started.
        # Calls that were cancelled, paused or resumed. Only an event loop needs to be told.
        self.steered: collections.deque[Call] | None = None
        self.on_look: Callable[[], object] | None = None  # When `look` has read. On any thread.
        self.read: Callable[[int, int], bytes] = os.read  # How it waits between calls.
        self.ended = False
        self.in_fork = fork_detector()
        self.may_be_template = False
        self.reading = _thread.allocate_lock()  # Any thread of the function's may look.
        self.next_look = 0.0
        self.batch: list[Call] = []
        self.batch_size = 1
        self.about = Call.about
        self.longest = READ_SIZE // 2  # Roughly, of the messages so far.
        self.hints: set[str] = set()
        self.memory = Memory()
        self.stderr = -1  # The pipe that it was at the start, if this runner answers in turn.
        self.unread, self.nothing = bytearray(4), bytes(4)
        self.skipping = False  # It begins no call that was sent ahead.
        self.keep_from_programs()
        os.register_at_fork(after_in_child=self.close_in_fork)

    def keep_from_programs(self) -> None:
        for fd in REQUESTS, ANSWERS, MEMORY:
            os.set_inheritable(fd, False)

    def close_in_fork(self) -> None:
        if not self.may_be_template and not self.ended:
            self.ended = True
            faulthandler.unregister(SIGWINCH)
            os.closerange(REQUESTS, MEMORY + 1)

    def greet(self, features: list[str], after_load: Callable[[], None]) -> None:
        """--preload forks its workers in `after_load`, and those do need the descriptors."""
        self.leave_if_fork()
        self.may_be_template = True
        after_load()
        self.may_be_template = False
        self.keep_from_programs()
        self.in_fork = fork_detector()
        if "in-turn" in features:
            self.stderr = os.dup(2)
        # Its handler is in C, so it also answers for a thread that is stuck there.
        faulthandler.register(SIGWINCH, MEMORY, all_threads=False)
        self.send(as_utf8(" ".join(["ready 2 thread-stacks", *features]) + "\n"))

    def hint(self, text: str) -> None:
        if text not in self.hints:
            self.hints.add(text)
            self.send(b"hint 0 %d\n%b" % (len(as_utf8(text)), as_utf8(text)))

    def leave_if_fork(self) -> None:
        """A fork that comes back to the runner would answer its parent's calls."""
        if self.in_fork():
            os._exit(0)

    def send(self, messages: bytes) -> None:
        """In the middle of a call, which fails with what a signal handler raises meanwhile."""
        self.leave_if_fork()
        raised = write_rest(messages, [])
        if raised:
            raise raised

    def may_begin(self, number: bytes) -> bool:
        """For a call that was sent ahead. After one has been skipped, all are until a plain one."""
        control, serial = self.memory.control or self.memory.numbers(), int(number)
        if self.skipping or serial <= control[WITHDRAWN]:
            self.skipping = True
            self.send(b"skipped %b 0\n" % number)
            return False
        control[BEGUN] = serial
        return True

    def send_answers(self, answers: bytes | bytearray, number: bytes = b"") -> None:
        """After what the function printed, so that the log can tell which call that was.

        Two pipes have no order between them. So if that output is still unread, the call with this
        number says so, and the next does not begin before procpool has read both.
        """
        try:
            sys.stdout.flush()
        except Exception:  # The function has closed or replaced it.
            pass
        if self.in_fork():  # `leave_if_fork`, without the cost of calling it.
            os._exit(0)
        if self.stderr >= 0:
            fcntl.ioctl(self.stderr, termios.FIONREAD, self.unread)
            if self.unread != self.nothing:
                answers = b"printed %b 0\n%b" % (number, answers)
                self.skipping = True
        written: list[int] = []
        try:  # The first step of `write_rest`, which is nearly always the last.
            written.extend(map(os.write, (ANSWERS,), (answers,)))
            if written[0] == len(answers):
                return
            raised = write_rest(answers, written)
        except BaseException as error:
            raised = write_rest(answers, written) or error
        if isinstance(raised, Exception):  # It is too late to fail the call.
            traceback.print_exception(type(raised), raised, raised.__traceback__)
        elif raised:
            raise raised

    def next_batch(self) -> list[Call] | None:
        """Waits for one. A lone call is a batch of one."""
        with self.reading:
            while not self.batches:
                if self.ended:
                    return None
                self.parse(self.read(REQUESTS, READ_SIZE))
            return self.batches.popleft()

    def look(self) -> None:
        """Lets a busy call learn of its cancel."""
        now = time.monotonic()
        if now >= self.next_look:
            self.next_look = now + LOOK_INTERVAL
            on_look = self.on_look
            if self.read_if_ready() and on_look:
                on_look()

    def read_if_ready(self) -> bool:
        if self.ended or self.in_fork() or not self.reading.acquire(blocking=False):
            return False
        try:
            ready = bool(select.select([REQUESTS], [], [], 0)[0])
            try:
                if ready:
                    self.parse(os.read(REQUESTS, READ_SIZE))
            except BaseException:  # From a signal handler. A message may be lost, so we must end.
                self.ended = self.skipping = True
                raise
            return ready
        finally:
            self.reading.release()

    def parse(self, data: bytes) -> None:
        """Takes all the messages that one read gave, and reads the rest of the last."""
        chunk = io.BytesIO(data)
        header = b""
        try:
            for header in chunk:
                while header[-1] != 10:  # A newline.
                    header = read_rest(header, len(header) + 1)
                kind, number, digits = header.split()
                length = int(digits)
                if length > 2 * self.longest:  # Tested here too, to save a call.
                    self.keep_heap_for(length)
                body = chunk.read(length)
                if len(body) < length:
                    body = read_rest(body, length)
                if kind == b"call-in-memory":
                    self.keep_heap_for(int(body))
                    body = self.memory.get(int(body))
                elif kind != b"call" and kind != b"ahead":
                    self.take(kind, number, body)
                    continue
                call = self.running[number] = Call()  # `begin`, without the cost of calling it.
                call.ahead = kind == b"ahead"
                call.number, call.request, call.about = number, body, self.about
                self.about = Call.about
                self.batch.append(call)
                if len(self.batch) == self.batch_size:
                    self.batches.append(self.batch)
                    self.batch, self.batch_size = [], 1
        except EOFError:
            header = b""
        self.ended = not header

    def keep_heap_for(self, length: int) -> None:
        """Or else each long message would be faulted in anew, at several times the cost of a read.

        glibc keeps twice the largest block, up to 32M, that it has seen freed. This is not touched.
        """
        if length > 2 * self.longest:
            self.longest = length
            try:
                bytes(min(4 * length, 31 << 20))
            except MemoryError:
                pass

    def begin(self, number: bytes, request: bytes) -> Call:
        call = self.running[number] = Call()
        call.number, call.request = number, request
        return call

    def take(self, kind: bytes, number: bytes, body: bytes) -> None:
        if kind == b"about":
            self.about = body
        elif kind == b"batch":
            self.batch_size = int(number)
        elif kind in (b"cancel", b"pause", b"resume"):
            self.steer(self.running.get(number), kind, body)

    def steer(self, call: Call | None, kind: bytes, body: bytes) -> None:
        if not call:  # The message crossed with the answer.
            return
        call.paused = kind == b"pause"
        if kind == b"cancel":
            call.cancelled, call.stream_cancelled = True, body == b"stream"
        if self.steered is not None:
            self.steered.append(call)
