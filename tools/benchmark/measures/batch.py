"""Lines or files through Python workers with map, timed as a whole process."""

import filecmp
import itertools
import os
import shlex
import shutil
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..checks import PATIENCE, Failure, expect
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
        "GNU parallel, a job per line": (
            None, trial(50, *parallel, "--pipe", "-N1", shlex.join(ECHO))),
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


def function_in_batches(rig: Rig) -> Iterator[Result]:
    """the same with --function, as it comes and --vectorized"""
    requests = write_lines(rig.directory(), MILLION)
    procpool: Command = [rig.procpool, "map", "-j", WORKERS, "--batch", 1000, "--data", "bytes",
                         "--interpreter", sys.executable]
    function: Command = ["--function", PROGRAMS / "functions.py:echo"]
    commands: list[Command] = [[*procpool, *function], [*procpool, "--vectorized", *function],
                               [sys.executable, PROGRAMS / "imap.py", WORKERS, 1000]]
    *ours, theirs = rig.interleave(*(partial(run, each, requests, MILLION) for each in commands),
                                   rounds=3)
    for flags, runs in zip(("--function", "--function --vectorized"), ours):
        yield Row(f"map --batch 1000 {flags}", "lines/s", ratio_at_least(1), rates(runs),
                  "Pool.imap, chunks of 1,000", rates(theirs))


def with_journal(rig: Rig) -> Iterator[Result]:
    """map --journal over a million lines, and the same run resumed"""
    directory = rig.directory()
    journal = directory / "done.db"

    def trial(lines: int, *flags: str | Path) -> Run:
        return run([rig.procpool, "map", "-j", WORKERS, *flags, "--", *ECHO],
                   write_lines(directory, lines), lines)

    def run_and_resume(lines: int) -> list[Run]:
        runs = [trial(lines, "--journal", journal) for _ in range(2)]
        journal.unlink()
        return runs

    plain, whole, tenth = rig.interleave(
        lambda: [trial(MILLION)], partial(run_and_resume, MILLION),
        partial(run_and_resume, MILLION // 10), rounds=3)
    without = rates([runs[0] for runs in plain])
    yield Row("map --journal, a million lines", "lines/s", ratio_at_least(0.5),
              rates([runs[0] for runs in whole]), "without a journal", without)
    yield Row("resuming that run", "lines/s", ratio_at_least(1),
              rates([runs[1] for runs in whole]), "running it without a journal", without)
    yield Row("peak memory in resuming it", "MiB", ratio_at_most(1.5),
              [runs[1].peak_mib for runs in whole],
              "a tenth of the lines", [runs[1].peak_mib for runs in tenth])


def files_through_black(rig: Rig) -> Iterator[Result]:
    """map --preload --files --output with black, against GNU parallel with a job for each file"""
    rig.need("parallel", "black")
    directory = rig.directory()
    names = copy_python_files(directory, 200)
    jobs = ["-j", str(len(os.sched_getaffinity(0)))]
    outputs: list[dict[str, bytes]] = []

    def trial(*command: str | Path) -> float:
        (directory / "out").mkdir()
        seconds, _ = time_process(command, names, directory / "printed", 10 * PATIENCE)
        outputs.append({path.name: path.read_bytes() for path in (directory / "out").iterdir()})
        shutil.rmtree(directory / "out")
        expect("the files written", (len(outputs[-1]), outputs[-1] == outputs[0]), (200, True))
        return 200 / seconds

    ours, theirs = rig.interleave(
        partial(trial, rig.procpool, "map", *jobs, "--preload", "--framing", "eof", "--files",
                "--output", directory / "out/%{name}", "--", "black", "-q", "-"),
        partial(trial, "parallel", "--plain", *jobs,
                f"black -q - < {{}} > {shlex.quote(str(directory))}/out/{{/}}"), rounds=3)
    yield Row("map, 200 files through black", "files/s", ratio_at_least(4), ours,
              "GNU parallel, a job per file", theirs)


def copy_python_files(directory: Path, count: int) -> Path:
    """The first files of the standard library that have up to 4 kB. Returns a list of the copies.

    On large files, both sides would spend their time in black's own work.
    """
    library = Path(sysconfig.get_path("stdlib"))
    small = [path for path in sorted(library.rglob("*.py")) if 0 < path.stat().st_size <= 4096
             and not {"test", "tests", "site-packages"} & set(path.relative_to(library).parts)]
    copies = [shutil.copy(path, directory / f"{number}.py")
              for number, path in zip(range(count), itertools.cycle(small))]
    names = directory / "names"
    names.write_text("".join(f"{copy}\n" for copy in copies))
    return names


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
                peak_kib = max(peak_kib, process.peak_kib())
                if time.perf_counter() - began > patience:
                    raise process.failure(f"did not finish in {patience} s")
            seconds = time.perf_counter() - began
            process.finish()
    return seconds, peak_kib
