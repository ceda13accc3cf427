"""What /proc says about processes. Asking for a figure of one that has ended is an OSError."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TRANSFERS = {"x86_64": {"0": "read", "1": "write", "20": "write"},
              "aarch64": {"63": "read", "64": "write", "66": "write"}}


class Stat(NamedTuple):
    pid: int
    name: str
    state: str  # The letter that ps shows.
    parent: int
    group: int


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def stat(pid: int) -> Stat | None:
    """None if there is no such process."""
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
    except OSError:
        return None
    state, parent, group = tail.split()[:3]
    return Stat(int(pid), head.partition("(")[2], state, int(parent), int(group))


def stats(pids: Iterable[int]) -> list[Stat]:
    """Leaves out the processes that are gone."""
    return [found for found in map(stat, pids) if found]


def environment(pid: int) -> bytes:
    """Each entry ends with a NUL. It is empty for a process that has ended or may not be read."""
    try:
        return Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return b""


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in _threads(pid):
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            found += map(int, (thread / "children").read_text().split())
    return found


def with_descendants(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in with_descendants(child))]


def open_files(pid: int) -> list[str]:
    """What each descriptor refers to: a path, or a name such as `pipe:[123]`."""
    found = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(os.readlink(entry))
    return found


def working_directory(pid: int) -> Path:
    return Path(os.readlink(f"/proc/{pid}/cwd"))


def resident_kib(pid: int) -> int:
    return _field(Path(f"/proc/{pid}/status"), "VmRSS")


def peak_kib(pid: int) -> int:
    """Unlike getrusage, this leaves out the process's children, and the time before its exec."""
    return _field(Path(f"/proc/{pid}/status"), "VmHWM")


def proportional_kib(pid: int) -> int:
    return _field(Path(f"/proc/{pid}/smaps_rollup"), "Pss")


def cpu_seconds(pid: int) -> float:
    """By the process's own clock, which also counts the threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # The id that clock_getcpuclockid(3) would give.


def main_thread_cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def thread_states(pid: int) -> set[str]:
    return {found.state for found in stats(int(thread.name) for thread in _threads(pid))}


def blocked_in(pid: int) -> tuple[str, int] | None:
    """The "read" or "write" that the main thread sleeps in, with its descriptor."""
    number, *arguments = Path(f"/proc/{pid}/syscall").read_text().split()
    call = _TRANSFERS[os.uname().machine].get(number)
    return (call, int(arguments[0], 16)) if call else None


def wakeups(pid: int) -> int:
    return sum(_field(thread / "status", "voluntary_ctxt_switches") for thread in _threads(pid))


def _threads(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def _field(file: Path, name: str) -> int:
    _, found, rest = file.read_text(errors="replace").partition(f"\n{name}:")
    if not found:  # A zombie still has the file, but no memory.
        raise ProcessLookupError(f"{file} has no {name}, so the process has ended")
    return int(rest.split()[0])
