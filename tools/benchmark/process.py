"""Child processes that are always cleaned up, and what Linux says about them."""

import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from .checks import PATIENCE, Failure

Command = Sequence[str | int | Path]
Stream = IO[bytes] | int


class Process:
    """A command in its own process group, which ends with the `with` block."""

    def __init__(self, command: Command, stdin: Stream = subprocess.DEVNULL,
                 stdout: Stream | None = None) -> None:
        self.name = Path(str(command[0])).name
        self._log = tempfile.TemporaryFile()
        self._child = subprocess.Popen([str(word) for word in command], start_new_session=True,
                                       stdin=stdin, stdout=stdout or self._log, stderr=self._log)
        self.pid = self._child.pid
        self._pidfd = os.pidfd_open(self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The leader is reaped last, so that its id cannot have passed to a stranger.
        try:
            signal.pidfd_send_signal(self._pidfd, signal.SIGTERM)
            self.exits_within(15)
        finally:
            if self.pid > 1:
                os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()
            os.close(self._pidfd)
            self._log.close()

    def exits_within(self, seconds: float) -> bool:
        return is_readable(self._pidfd, seconds)

    def finish(self) -> None:
        """Waits for a successful exit."""
        if not self.exits_within(PATIENCE):
            raise self.failure(f"did not finish in {PATIENCE} s")
        ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        if ending and ending.si_status != 0:
            raise self.failure(f"ended with status or signal {ending.si_status}")

    def failure(self, what: str) -> Failure:
        self._log.seek(0)
        return Failure(f"{self.name} {what}\n{self._log.read()[-2000:].decode(errors='replace')}")

    def kill_child(self, pid: int) -> None:
        """Does `kill -9` to a child of this process, and returns once it is dead."""
        pidfd = os.pidfd_open(pid)
        try:
            if status_field(Path(f"/proc/{pid}"), "PPid") != self.pid:
                raise Failure(f"process {pid} is not a child of {self.name}")
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            if not is_readable(pidfd, PATIENCE):
                raise Failure(f"process {pid} survived SIGKILL")
        finally:
            os.close(pidfd)

    def resident_kib(self) -> int:
        return status_field(Path(f"/proc/{self.pid}"), "VmRSS")

    def peak_kib(self) -> int:
        """Zero once it has exited. Unlike getrusage, this leaves out its children and our fork."""
        return status_field(Path(f"/proc/{self.pid}"), "VmHWM")

    def cpu_seconds(self) -> float:
        return sum(int((task / "schedstat").read_text().split()[0]) for task in self._tasks()) / 1e9

    def wakeups(self) -> int:
        return sum(status_field(task, "voluntary_ctxt_switches") for task in self._tasks())

    def _tasks(self) -> Iterator[Path]:
        return Path(f"/proc/{self.pid}/task").iterdir()


def output_of(command: Command) -> str:
    with tempfile.TemporaryFile() as output, Process(command, stdout=output) as process:
        process.finish()
        output.seek(0)
        return output.read().decode()


@contextmanager
def one_core() -> Iterator[None]:
    """Pins this process, and so all that it starts meanwhile, to a single core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def is_readable(descriptor: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def status_field(task: Path, name: str) -> int:
    """A number from /proc/PID/status. Zero if absent, as memory is for a process that is ending."""
    fields = dict(line.split(":", 1) for line in (task / "status").read_text().splitlines())
    return int(fields.get(name, "0").split()[0])
