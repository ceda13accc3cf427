"""The processes of one run, known by a variable that they all inherit."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

MARK = "PROCPOOL_SOAK"


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    group: int


def all_processes() -> Iterator[Process]:
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            head, _, tail = (entry / "stat").read_text(errors="replace").rpartition(")")
            state, parent, group = tail.split()[:3]
            yield Process(int(entry.name), head.partition("(")[2], state, int(parent), int(group))


class Family:
    def __init__(self, name: str) -> None:
        self.environment = {MARK: name}
        self._entry = os.fsencode(f"{MARK}={name}")

    def members(self) -> list[Process]:
        return [process for process in all_processes() if self._includes(process.pid)]

    @contextmanager
    def handle(self, pid: int) -> Iterator[int | None]:
        """A pidfd, which no reuse of the pid can turn on a stranger. None for a stranger's."""
        try:
            pidfd = os.pidfd_open(pid)
        except OSError:
            yield None
            return
        try:
            yield pidfd if self._includes(pid) else None
        finally:
            os.close(pidfd)

    def kill_all(self) -> None:
        for member in self.members():
            with self.handle(member.pid) as handle:
                send_signal(handle, signal.SIGKILL)

    def _includes(self, pid: int) -> bool:
        try:
            return self._entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        except OSError:
            return False


def send_signal(handle: int | None, number: signal.Signals) -> bool:
    """False if the process is gone."""
    if handle is not None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, number)
            return True
    return False
