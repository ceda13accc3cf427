"""A file of lines through Python workers, in order, timed as a whole process."""

import filecmp
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..checks import PATIENCE, Failure
from ..process import Command, Process
from ..results import Result, Row, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig

MILLION = 1_000_000


@dataclass(frozen=True)
class Run:
    lines_per_second: float
    peak_mib: float


def map_lines(rig: Rig) -> Iterator[Result]:
    """map over a million lines against Pool.imap and GNU parallel"""
    rig.need("parallel")
    directory = rig.directory()
    worker = [sys.executable, str(PROGRAMS / "echo.py")]
    procpool: Command = [rig.procpool, "map", "-j", WORKERS, "--", *worker]
    imap: Command = [sys.executable, PROGRAMS / "imap.py", WORKERS]
    parallel: Command = ["parallel", "--plain", "--keep-order", "--jobs", WORKERS]

    def trial(lines: int, *command: str | int | Path) -> Callable[[], Run]:
        return partial(run, command, write_lines(directory, lines), lines)

    # A line at a time, the peers would need minutes for a million: they get fewer, and rates are
    # compared. In chunks they are at their fastest, but a reply waits for its chunk, and a crash
    # loses all of it.
    peers = {
        "Pool.imap": (ratio_at_least(1.5), trial(25_000, *imap, 1)),
        "Pool.imap, chunks of 1,000": (None, trial(MILLION, *imap, 1000)),
        "GNU parallel, a job per line": (
            None, trial(50, *parallel, "--pipe", "-N1", shlex.join(worker))),
        "GNU parallel, a chunk per worker": (
            None, trial(MILLION, *parallel, "--pipepart", "--block", -1,
                        "--arg-file", write_lines(directory, MILLION), shlex.join(worker))),
    }
    tenth, ours, *theirs = rig.interleave(
        trial(MILLION // 10, *procpool), trial(MILLION, *procpool),
        *(peer for _, peer in peers.values()), rounds=3)

    for (name, (target, _)), runs in zip(peers.items(), theirs):
        yield Row("map, a million lines", "lines/s", target, [r.lines_per_second for r in ours],
                  name, [r.lines_per_second for r in runs])
    yield Row("map's peak memory", "MiB", ratio_at_most(1.5), [r.peak_mib for r in ours],
              "a tenth of the lines", [r.peak_mib for r in tenth])


def write_lines(directory: Path, count: int) -> Path:
    """The lines are numbered, so that a wrong order shows."""
    path = directory / f"{count}.in"
    if not path.exists():
        with path.open("w") as file:
            file.writelines(f"{number:07}{REQUEST[7:]}\n" for number in range(count))
    return path


def run(command: Command, requests: Path, lines: int) -> Run:
    replies = requests.with_suffix(".out")
    peak_kib = 0
    with requests.open("rb") as stdin, replies.open("wb") as stdout:
        began = time.perf_counter()
        with Process(command, stdin, stdout) as process:
            while not process.exits_within(0.02):
                peak_kib = max(peak_kib, process.peak_kib())
                if time.perf_counter() - began > PATIENCE:
                    raise process.failure(f"did not finish in {PATIENCE} s")
            seconds = time.perf_counter() - began
            process.finish()
    if not filecmp.cmp(requests, replies, shallow=False):
        raise Failure(f"{process.name} did not give back its {lines} lines in order")
    replies.unlink()
    return Run(lines / seconds, peak_kib / 1024)
