"""Lines or files through Python workers with map, timed as a whole process."""

import filecmp
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rigging import procfs
from rigging.waiting import PATIENCE

from ..checks import Failure
from ..process import Command, Process
from ..results import Result, Row, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig

MILLION = 1_000_000
ECHO = [sys.executable, str(PROGRAMS / "echo.py")]


@dataclass(frozen=True)
class Run:
    lines_per_second: float
    peak_mib: float


def map_lines(rig: Rig) -> Iterator[Result]:
    """map over a million lines against Pool.imap and GNU parallel"""
    rig.need("parallel")
    directory = rig.directory()
    procpool: Command = [rig.procpool, "map", "-j", WORKERS, "--", *ECHO]
    imap: Command = [sys.executable, PROGRAMS / "imap.py", WORKERS]
    parallel: Command = ["parallel", "--plain", "--keep-order", "--jobs", WORKERS]

    def trial(lines: int, *command: str | int | Path) -> Callable[[], Run]:
        return partial(run, command, write_lines(directory, lines), lines)

    # A line at a time, the peers would need minutes for a million: they get fewer, and rates are
    # compared. In chunks they are at their fastest, but a reply waits for its chunk, and a crash
    # loses all of it.
    peers = {
        "Pool.imap": (ratio_at_least(1.5), trial(25_000, *imap, 1)),
        "GNU parallel, a chunk per worker": (
            None, trial(MILLION, *parallel, "--pipepart", "--block", -1,
                        "--arg-file", write_lines(directory, MILLION), shlex.join(ECHO))),
    }
    tenth, ours, *theirs = rig.interleave(
        trial(MILLION // 10, *procpool), trial(MILLION, *procpool),
        *(peer for _, peer in peers.values()), rounds=3)

    for (name, (target, _)), runs in zip(peers.items(), theirs):
        yield Row("map, a million lines", "lines/s", target, rates(ours), name, rates(runs))
    yield Row("map's peak memory", "MiB", ratio_at_most(1.5), [r.peak_mib for r in ours],
              "a tenth of the lines", [r.peak_mib for r in tenth])


def in_batches(rig: Rig) -> Iterator[Result]:
    """map --batch 1000 against Pool.imap with chunks of 1,000"""
    requests = write_lines(rig.directory(), MILLION)
    procpool: Command = [rig.procpool, "map", "-j", WORKERS, "--batch", 1000, "--", *ECHO]
    imap: Command = [sys.executable, PROGRAMS / "imap.py", WORKERS, 1000]
    ours, theirs = rig.interleave(partial(run, procpool, requests, MILLION),
                                  partial(run, imap, requests, MILLION), rounds=3)
    yield Row("map --batch 1000, a million lines", "lines/s", ratio_at_least(0.8), rates(ours),
              "Pool.imap, chunks of 1,000", rates(theirs))


def function_lines(rig: Rig) -> Iterator[Result]:
    """map --function, as it comes and with --batch, against Pool.imap with and without chunks"""
    requests, few = write_lines(rig.directory(), MILLION), write_lines(rig.directory(), 25_000)
    procpool: Command = [rig.procpool, "map", "-j", WORKERS, "--data", "bytes", "--interpreter",
                         sys.executable, "--function", PROGRAMS / "functions.py:echo"]
    imap: Command = [sys.executable, PROGRAMS / "imap.py", WORKERS]
    commands: list[Command] = [procpool, [*procpool, "--batch", 1000],
                               [*procpool, "--batch", 1000, "--vectorized"], [*imap, 1000]]
    plain, batched, vectorized, chunked, unchunked = map(rates, rig.interleave(
        *(partial(run, each, requests, MILLION) for each in commands),
        partial(run, [*imap, 1], few, 25_000), rounds=3))
    yield Row("map --function", "lines/s", ratio_at_least(6), plain, "Pool.imap", unchunked)
    for flags, target, ours in (("", 0.5, plain), (" --batch 1000", 0.8, batched),
                                (" --batch 1000 --vectorized", 0.8, vectorized)):
        yield Row(f"map --function{flags}", "lines/s", ratio_at_least(target), ours,
                  "Pool.imap, chunks of 1,000", chunked)


def rates(runs: list[Run]) -> list[float]:
    return [each.lines_per_second for each in runs]


def write_lines(directory: Path, count: int) -> Path:
    """The lines are numbered, so that a wrong order shows."""
    path = directory / f"{count}.in"
    if not path.exists():
        with path.open("w") as file:
            file.writelines(f"{number:07}{REQUEST[7:]}\n" for number in range(count))
    return path


def run(command: Command, requests: Path, lines: int) -> Run:
    replies = requests.with_suffix(".out")
    seconds, peak_kib = time_process(command, requests, replies, PATIENCE)
    if not filecmp.cmp(requests, replies, shallow=False):
        raise Failure(f"{command[0]} did not give back its {lines} lines in order")
    replies.unlink()
    return Run(lines / seconds, peak_kib / 1024)


def time_process(command: Command, source: Path, sink: Path, patience: int) -> tuple[float, int]:
    """Its seconds, and its peak memory in KiB."""
    peak_kib = 0
    with source.open("rb") as stdin, sink.open("wb") as stdout:
        began = time.perf_counter()
        with Process(command, stdin, stdout) as process:
            while not process.exits_within(0.02):
                with suppress(ProcessLookupError):  # It is just ending.
                    peak_kib = procfs.peak_kib(process.pid)
                if time.perf_counter() - began > patience:
                    raise process.failure(f"did not finish in {patience} s")
            seconds = time.perf_counter() - began
            process.finish()
    return seconds, peak_kib
