"""What a measure works with: the binary under test, scratch space, and fair turns."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from string import Template
from typing import TypeVar

from .checks import Skipped
from .process import Command, Process

T = TypeVar("T")

PROGRAMS = Path(__file__).resolve().parent / "programs"
WORKERS = 4
REQUEST = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"  # 63 bytes


class Rig(ExitStack):
    """Owns everything that a measure starts or writes, until the `with` block ends."""

    def __init__(self, procpool: Path, baseline: Path | None, rounds: int | None) -> None:
        super().__init__()
        self.procpool = procpool
        self._baseline = baseline
        self._rounds = rounds

    def nested(self) -> "Rig":
        """A rig for things that must be gone before the measure is over."""
        return Rig(self.procpool, self._baseline, self._rounds)

    def of_baseline(self) -> "Rig":
        """A rig whose procpool is the other build. Skips the measure if none was named."""
        if self._baseline is None:
            raise Skipped("it needs --baseline")
        return self.enter_context(Rig(self._baseline, None, self._rounds))

    def need(self, *programs: str) -> None:
        """Skips the measure unless they are all installed."""
        if missing := [name for name in programs if not shutil.which(name)]:
            raise Skipped(f"it needs {' and '.join(missing)}")

    def directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))

    def start(self, command: Command) -> Process:
        return self.enter_context(Process(command))

    def interleave(self, *trials: Callable[[], T], rounds: int = 5) -> list[list[T]]:
        """Runs each trial once a round, and returns the results trial by trial.

        Every other round goes backwards, so that a machine's drift favours nobody.
        `rounds` is what fits the measure's share of the time; --rounds overrides it.
        """
        results: list[list[T]] = [[] for _ in trials]
        turns = list(zip(trials, results))
        for _ in range(self._rounds or rounds):
            for trial, result in turns:
                result.append(trial())
            turns.reverse()
        return results


def render(template: str, directory: Path, **values: object) -> Path:
    """Fills in a template from `programs`. Other $variables are left to the program reading it."""
    text = Template((PROGRAMS / template).read_text())
    path = directory / template
    path.write_text(text.safe_substitute(values, directory=directory, programs=PROGRAMS))
    return path
