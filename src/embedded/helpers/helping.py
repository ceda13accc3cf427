"""What the presets' helpers share: one long-lived program, whose death is the worker's."""
from __future__ import annotations

import codecs
import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

DIRECTORY = Path(__file__).resolve().parent  # The worker's own, which procpool removes.
OWN_PLACES = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR"], str(DIRECTORY))
SANDBOXED = os.environ.get("PROCPOOL_SANDBOX") == "1"
MAX_OUTPUT = 1 << 30  # For one request. No --max-reply is higher.
MAX_COMPLAINTS = 4000
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Refused(Exception):
    """The request is at fault. The call is rejected with this text, which every caller may see."""
    procpool_rejects_with = 422


class Failed(Exception):
    """The machine or the program may be at fault. The call fails, and the worker stays."""
    procpool_shows_no_traceback = True


def give_up(reason: str) -> NoReturn:
    """Ends the worker at once, which an exception would not. procpool kills what is left."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


@contextlib.contextmanager
def or_give_up(task: str) -> Iterator[None]:
    """For what a worker cannot go on without. In a call, an exception would fail only that."""
    try:
        yield
    except (Exception, SystemExit) as error:
        give_up(f"cannot {task}: {error}")


def refuse_allow_net() -> None:
    if SANDBOXED:
        with contextlib.suppress(PermissionError), socket.socket():
            give_up("this preset uses no network, and cannot run with --allow-net")


def is_text(data: bytes) -> bool:
    """By its start. One random byte in ten is a control character, and text has next to none."""
    start = data[:4096]
    controls = re.findall(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]", start)
    return start.startswith(UTF16_MARKS) or len(controls) <= len(start) / 50


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


class Program:
    """A child process that is spoken to on its stdin and stdout.

    Its stderr is not logged, since these programs warn of much that does not matter.
    """

    def __init__(self, name: str, command: list[str], advice: dict[str, str] | None = None,
                 **options: Any) -> None:
        self.name = name
        self.advice = advice or {}  # What to add if it ends with one of these complaints.
        self.unread = bytearray()
        self.dismissed = False
        self.stderr = tempfile.TemporaryFile(buffering=0, dir=DIRECTORY)
        options.setdefault("stdout", subprocess.PIPE)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=self.stderr,
                                        **options)

    def complaints(self) -> str:
        """The end of its stderr."""
        start = max(0, self.stderr.tell() - MAX_COMPLAINTS)
        tail = os.pread(self.stderr.fileno(), MAX_COMPLAINTS, start)
        return tail.decode(errors="replace").strip()

    @contextlib.contextmanager
    def one_request(self) -> Iterator[None]:
        """Empties its stderr afterwards, so that no caller is told of another's request."""
        try:
            yield
        finally:
            self.stderr.seek(0)  # For the program too, which shares the position.
            self.stderr.truncate(0)

    def describe_end(self) -> str:
        status, said = self.process.wait(), self.complaints()
        advice = [self.advice[complaint] for complaint in self.advice if complaint in said]
        return "\n".join([said, f"{self.name} ended with status {status}", *advice]).lstrip()

    def watch(self) -> None:
        """From now on the worker ends when the program does, even between calls."""
        def wait() -> None:
            self.process.wait()
            if not self.dismissed:
                self.end_with_it()
        threading.Thread(target=wait, daemon=True).start()

    def dismiss(self, farewell: Callable[[], object] = lambda: None) -> None:
        """Lets it end, as the farewell or the end of its input makes it, and waits for that."""
        self.dismissed = True
        with self.stderr, self.process:
            farewell()

    def end_with_it(self) -> NoReturn:
        give_up(self.describe_end())

    def answers(self, request: bytes, marker: bytes) -> bool:
        """Whether it lives to print the marker. What it prints is kept for `read_until`."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), request)
        while marker not in self.unread and (chunk := os.read(self.process.stdout.fileno(), 4096)):
            self.unread += chunk
        return marker in self.unread

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(data)
            self.process.stdin.flush()
        except BrokenPipeError:
            self.end_with_it()

    def read_until(self, marker: bytes) -> bytes:
        """The output up to the marker, which is dropped."""
        assert self.process.stdout
        searched = 0
        while (end := self.unread.find(marker, searched)) < 0:
            if len(self.unread) > MAX_OUTPUT:
                give_up(f"{self.name} printed more than {MAX_OUTPUT} bytes")
            searched = max(0, len(self.unread) - len(marker))
            chunk = os.read(self.process.stdout.fileno(), 1 << 16)
            if not chunk:
                self.end_with_it()
            self.unread += chunk
        output = bytes(self.unread[:end])
        del self.unread[:end + len(marker)]
        return output
