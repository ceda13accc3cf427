"""A measure's child processes, each with a log for when it fails."""

import os
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Self

from rigging import procfs
from rigging.family import Family
from rigging.signals import Handle, end
from rigging.waiting import PATIENCE

from .checks import Failure

FAMILY = Family("PROCPOOL_BENCH", uuid.uuid4().hex)
STOP_SECONDS = 15

Command = Sequence[str | int | Path]
Stream = IO[bytes] | int


class Process:
    """A command in its own process group, which ends with the `with` block."""

    def __init__(self, command: Command, stdin: Stream = subprocess.DEVNULL,
                 stdout: Stream | None = None) -> None:
        self.name = Path(str(command[0])).name
        self._log = tempfile.TemporaryFile()
        self._child = FAMILY.start(command, os.environ, start_new_session=True, stdin=stdin,
                                   stdout=stdout or self._log, stderr=self._log)
        self.pid = self._child.pid
        self._handle = Handle(self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, closing(self._handle):
            end(self._child, STOP_SECONDS, with_group=True)

    def exits_within(self, seconds: float) -> bool:
        return self._handle.exits_within(seconds)

    def finish(self, seconds: int = PATIENCE) -> None:
        """Waits for a successful exit."""
        if not self.exits_within(seconds):
            raise self.failure(f"did not finish in {seconds} s")
        ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        if ending and ending.si_status != 0:
            raise self.failure(f"ended with status or signal {ending.si_status}")

    def failure(self, what: str) -> Failure:
        self._log.seek(0)
        return Failure(f"{self.name} {what}\n{self._log.read()[-2000:].decode(errors='replace')}")

    def kill_child(self, pid: int) -> None:
        """Does `kill -9` to a child of this process, and returns once it is dead."""
        with closing(Handle(pid)) as handle:
            stat = procfs.stat(pid)
            if not stat or stat.parent != self.pid:
                raise Failure(f"process {pid} is not a child of {self.name}")
            handle.send(signal.SIGKILL)
            if not handle.exits_within(PATIENCE):
                raise Failure(f"process {pid} survived SIGKILL")


def output_of(command: Command, seconds: int = PATIENCE) -> str:
    with tempfile.TemporaryFile() as output, Process(command, stdout=output) as process:
        process.finish(seconds)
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
