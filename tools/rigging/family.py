"""The processes of one run, known by a variable that they all inherit."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from . import procfs
from .signals import Handle


def strings(words: Iterable[object]) -> list[str]:
    return [str(word) for word in words]


class Family:
    def __init__(self, variable: str, value: str) -> None:
        """No other run on the machine may have the same value."""
        self.mark = {variable: value}
        self._entry = os.fsencode(f"{variable}={value}\0")

    def start(self, command: Iterable[object], env: Mapping[str, str],
              **options: Any) -> subprocess.Popen[Any]:
        """The options are Popen's. Unless they give one, the program has no input."""
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(strings(command), env={**self.mark, **env}, **options)

    def pids(self) -> set[int]:
        """All that still run, however they were orphaned."""
        return set(filter(self._includes, procfs.all_pids()))

    def members(self) -> list[procfs.Stat]:
        return procfs.stats(self.pids())

    @contextmanager
    def handle(self, pid: int) -> Iterator[Handle]:
        """For a process outside the family, the handle is closed, and so sends nothing."""
        with closing(Handle(pid)) as handle:
            if not self._includes(pid):
                handle.close()
            yield handle

    def kill_all(self) -> None:
        for pid in self.pids():
            with self.handle(pid) as handle:
                handle.send(signal.SIGKILL)

    def _includes(self, pid: int) -> bool:
        return self._entry in procfs.environment(pid)
