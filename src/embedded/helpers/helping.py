"""What the presets' helpers share: one long-lived program, whose death is the worker's."""
from __future__ import annotations

import codecs
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

DIRECTORY = Path(__file__).resolve().parent  # The worker's own, which procpool removes.
OWN_PLACES = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR"], str(DIRECTORY))
MAX_OUTPUT = 1 << 30  # For one request. No --max-reply is higher.
MAX_COMPLAINTS = 4000


class Refused(Exception):
    """A request that cannot be served. The call fails with this text, and the worker stays."""
    procpool_shows_no_traceback = True


def give_up(reason: str) -> NoReturn:
    """Ends the worker at once, which an exception would not. procpool kills what is left."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


def is_text(data: bytes) -> bool:
    """By its start. One random byte in ten is a control character, and text has next to none."""
    start = data[:4096]
    controls = re.findall(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]", start)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_utf16 or len(controls) <= len(start) / 50


class Program:
    """A child process that is spoken to on its stdin and stdout.

    Its stderr is not logged, since these programs warn of much that does not matter.
    """

    def __init__(self, name: str, command: list[str], **options: Any) -> None:
        self.name = name
        self.unread = bytearray()
        self.stderr = tempfile.TemporaryFile(buffering=0, dir=DIRECTORY)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        stderr=self.stderr, **options)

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
        status = self.process.wait()
        return f"{self.complaints()}\n{self.name} ended with status {status}".lstrip()

    def watch(self) -> None:
        """From now on the worker ends when the program does, even between calls."""
        threading.Thread(target=self.end_with_it, daemon=True).start()

    def end_with_it(self) -> NoReturn:
        give_up(self.describe_end())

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
