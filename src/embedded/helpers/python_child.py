"""The worker's side of the child that runs a stranger's code. It takes nothing there on trust."""
from __future__ import annotations

import codecs
import contextlib
import json
import marshal
import math
import mmap
import os
import re
import select
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import python_interpreter
from python_interpreter import DEFAULT, END_SIGNAL, IGNORE, MAX_TEXT, ending, set_handler
from python_request import GRACE, Request

MAX_OUTPUT = int(os.environ.get("MAX_OUTPUT") or 1 << 20)  # Bytes of each stream, in one step.
MAX_REPORT = 12 << 20
READ_SIZE = 1 << 16
READS_TO_DRAIN = 17  # For the largest pipe. What comes after those was written after the step.
LOOK_INTERVAL = 0.02  # For a cancel.
NEWS_INTERVAL = 0.002  # Output waits this long for more, so that parts are few.
TIMED_OUT = {"status": "timeout", "exit_status": None, "signal": None}
BASE64 = re.compile("[A-Za-z0-9+/]*={0,2}")


class Output:
    """What one step has printed."""

    def __init__(self) -> None:
        self.streams = {"stdout": bytearray(), "stderr": bytearray()}
        self.told = {"stdout": 0, "stderr": 0}
        self.news_due = math.inf
        self.truncated = False

    def add(self, name: str, data: bytes) -> None:
        room = MAX_OUTPUT - len(self.streams[name])
        self.truncated |= len(data) > room
        if room:
            self.streams[name] += data[:room]
            self.news_due = min(self.news_due, time.monotonic() + NEWS_INTERVAL)

    def take_news(self, final: bool = False) -> dict[str, str]:
        self.news_due = math.inf
        news = {}
        for name, data in self.streams.items():
            news[name], used = codecs.utf_8_decode(data[self.told[name]:], "replace", final)
            self.told[name] += used
        return news

    def whole(self) -> dict[str, str]:
        return {name: data.decode(errors="replace") for name, data in self.streams.items()}


def signal_group(number: int) -> None:
    """Before Linux 6.12, a confined worker can signal its children in no other way."""
    group = os.getpid()
    if group > 1:
        os.killpg(group, number)


def is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= MAX_TEXT


def is_image(value: Any) -> bool:
    return len(value) % 4 == 0 and bool(BASE64.fullmatch(value))


# The code can write its own report. That may be a lie, but it must have the right form.
REPORT_FIELDS: dict[str, Callable[[Any], bool]] = {
    "status": lambda value: value in ("ok", "error", "exit", "signal"),
    "value": lambda value: value is None or is_text(value),
    "error": lambda value: (value.keys() == {"type", "message", "traceback"}
                            and all(map(is_text, value.values()))),
    "images": lambda value: isinstance(value, list) and all(map(is_image, value)),
    "truncated": lambda value: isinstance(value, bool),
    "exit_status": lambda value: value is None or isinstance(value, int),
    "signal": lambda value: isinstance(value, int),
    "peak_memory": lambda value: isinstance(value, int),
}
UNREADABLE = {"status": "error", "exit_status": 1, "error": {
    "type": "RuntimeError", "message": "the code has spoilt its own result", "traceback": ""}}


def read_report(text: bytes) -> dict[str, Any]:
    try:
        report = json.loads(text)
        if report and all(REPORT_FIELDS[name](value) for name, value in report.items()):
            return dict(report)
    except (ValueError, TypeError, RecursionError, KeyError, AttributeError):
        pass
    return UNREADABLE


class Child:
    def __init__(self, folder: str) -> None:
        self.ended = False
        self.interrupted = mmap.mmap(-1, 1)  # For a signal that comes before the step has begun.
        orders, self.orders = os.pipe()
        self.reports, reports = os.pipe()
        stdout, stderr = os.pipe(), os.pipe()
        self.deaths, self.death_notice = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.streams = {stdout[0]: "stdout", stderr[0]: "stderr"}
        self.own = [self.orders, self.reports, self.deaths, self.death_notice, *self.streams]
        set_handler(signal.SIGINT, IGNORE)
        set_handler(END_SIGNAL, IGNORE)
        self.pid = os.fork()
        if not self.pid:
            python_interpreter.main(folder, orders, reports, stdout[1], stderr[1], self.own,
                                    self.interrupted)
        for fd in orders, reports, stdout[1], stderr[1]:
            os.close(fd)
        signal.set_wakeup_fd(self.death_notice, warn_on_full_buffer=False)
        set_handler(signal.SIGCHLD, lambda *_: None)
        self.poller = select.poll()
        for fd in self.orders, self.reports, *self.streams:
            os.set_blocking(fd, False)
        for fd in self.reports, self.deaths, *self.streams:
            self.poller.register(fd, select.POLLIN)
        self.unsent = memoryview(b"")
        self.heard = bytearray()
        self.ending: dict[str, Any] = {}

    def run(self, request: Request, call: Any, output: Output,
            result: dict[str, Any]) -> Iterator[None]:
        """Fills in the result. Meanwhile it yields whenever there is output to pass on."""
        began = time.monotonic()
        mark = os.urandom(8).hex().encode()  # Sets the report apart from what the code writes.
        order = marshal.dumps((mark, request.code, request.command, request.stdin, request.script))
        self.interrupted[0] = 0
        self.unsent = memoryview(len(order).to_bytes(8, "big") + order)
        self.send()
        deadline, next_look = began + request.timeout, began + LOOK_INTERVAL
        report, verdict = None, None
        self.reap()
        while report is None and not self.ended:
            news_due = output.news_due if request.parts else math.inf
            self.wait(min(deadline, next_look, news_due), output)
            report = self.take_report(mark)
            now = time.monotonic()
            if report is not None or self.ended:
                break
            if now >= news_due:
                yield
            cancelled = False
            if now >= next_look:
                cancelled, next_look = call.cancelled, now + LOOK_INTERVAL
            if verdict is None and (cancelled or now >= deadline):
                verdict = {} if cancelled else TIMED_OUT
                deadline, self.interrupted[0] = now + GRACE, 1
                signal_group(signal.SIGINT)
                result.update(verdict)
            elif now >= deadline:
                if request.parts:  # The kill may take the worker too.
                    yield
                self.kill()
                self.ending.update(status="signal", signal=int(signal.SIGKILL))
        for _ in range(READS_TO_DRAIN):
            if not self.wait(0, output):
                break
        result.update(report or self.take_report(mark) or self.ending, **(verdict or {}))
        result["seconds"] = round(time.monotonic() - began, 6)
        if self.ended:
            self.close()

    def wait(self, until: float, output: Output) -> bool:
        """Takes what has happened by then. False if nothing has."""
        events = self.poller.poll(max(0, until - time.monotonic()) * 1000)
        for fd, _ in events:
            if fd == self.orders:
                self.poller.unregister(fd)
                self.send()
                continue
            data = os.read(fd, READ_SIZE)
            if not data:
                self.poller.unregister(fd)
            elif fd == self.deaths:
                self.reap()
            elif fd == self.reports:
                self.heard += data
            else:
                output.add(self.streams[fd], data)
        return bool(events)

    def send(self) -> None:
        try:
            self.unsent = self.unsent[os.write(self.orders, self.unsent):]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            return
        if self.unsent:
            self.poller.register(self.orders, select.POLLOUT)

    def take_report(self, mark: bytes) -> dict[str, Any] | None:
        if self.heard.endswith(mark) and self.heard.find(mark) < len(self.heard) - len(mark):
            heard, self.heard = self.heard, bytearray()
            return read_report(bytes(heard[:-len(mark)].rpartition(mark)[2]))
        if len(self.heard) > MAX_REPORT:
            self.heard = self.heard[max(self.heard.rfind(mark), MAX_REPORT // 8):]
        return None

    def reap(self) -> None:
        if self.ended:
            return
        pid, status, usage = os.wait4(self.pid, os.WNOHANG)
        if pid:
            self.ended = True
            self.ending = dict(ending(status), peak_memory=usage.ru_maxrss << 10)

    def kill(self) -> None:
        """With all that it has started. If it cannot be ended alone, the worker goes with it."""
        signal_group(END_SIGNAL)
        with contextlib.suppress(PermissionError):
            os.kill(self.pid, signal.SIGKILL)
        deadline = time.monotonic() + 2 * GRACE
        self.reap()
        while not self.ended:
            if not select.select([self.deaths], [], [], max(0, deadline - time.monotonic()))[0]:
                signal_group(signal.SIGKILL)
            os.read(self.deaths, READ_SIZE)
            self.reap()

    def close(self) -> None:
        signal_group(END_SIGNAL)
        signal.set_wakeup_fd(-1)
        set_handler(signal.SIGCHLD, DEFAULT)
        for fd in self.own:
            os.close(fd)
