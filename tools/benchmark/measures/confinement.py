"""What --sandbox and the limits cost, and how soon a limit ends a worker."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rigging import procfs

from .. import servers
from ..checks import Failure, Skipped, expect
from ..process import Command, one_core, output_of
from ..resp import Client, Refusal
from ..results import Result, Row, at_most, ratio_at_most
from ..rig import PROGRAMS, Rig
from ..servers import Server
from .functions import function_pool
from .neighbours import PROCESSES, crowd_machine

FORKS = 100
IDLE_SECONDS = 3
LITTERING_CALLS = 500
BUBBLEWRAP: Command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/run",
                       "--unshare-all", "--die-with-parent"]


def fresh_forks(rig: Rig) -> Iterator[Result]:
    """a fresh, confined fork of a pandas function for each call, against fork and bubblewrap"""
    rig.enter_context(one_core())
    pool = function_pool(rig, "totals.py:total", "--preload", "--max-uses", "1", "--sandbox",
                         size=1)
    client = rig.enter_context(Client(pool.socket))
    program: Command = [sys.executable, PROGRAMS / "totals.py"]

    def ours() -> float:
        began = time.perf_counter()
        for _ in range(FORKS):
            expect("the total", client.ask("CALL", "default", "[1, 2, 3]"), b"6")
        return (time.perf_counter() - began) * 1000 / FORKS

    def in_bubblewrap() -> float:
        began = time.perf_counter()
        expect("the total", output_of([*BUBBLEWRAP, *program, "[1, 2, 3]"]), "6\n")
        return (time.perf_counter() - began) * 1000

    label = "A call to a fresh, confined fork of a pandas function"
    forked, bare = rig.interleave(ours, lambda: float(output_of([*program, FORKS])))
    yield Row(label, "ms", ratio_at_most(2), forked, "os.fork and _exit", bare)
    rig.need("bwrap")
    if subprocess.run([*map(str, BUBBLEWRAP), "true"], capture_output=True).returncode:
        raise Skipped("bubblewrap cannot make its namespaces here")
    forked, cold = rig.interleave(ours, in_bubblewrap)
    yield Row(label, "ms", ratio_at_most(1 / 40), forked, "bubblewrap and a cold Python", cold)


def limits(rig: Rig) -> Iterator[Result]:
    """how long a worker that takes as fast as it can goes on past its limit, and how far"""
    notes = rig.directory() / "notes"
    for function, flag, limit, unit in (("allocate", "--memory-limit", 200, "MiB"),
                                        ("multiply", "--process-limit", 50, "processes")):
        pool = function_pool(rig, f"greedy.py:{function}", "--sandbox", "--allow-write",
                             str(notes.parent), flag, f"{limit}{'M' * (unit == 'MiB')}", size=1)
        trials, = rig.interleave(partial(overshoot, pool, notes, flag, limit), rounds=15)
        yield Row(f"From passing {flag} to the caller's error", "ms", at_most(100),
                  [each[0] for each in trials])
        yield Row(f"Taken past {flag}", unit, None, [each[1] for each in trials])


def idle_limits(rig: Rig) -> Iterator[Result]:
    """what --memory-limit costs for 100 idle workers, on a quiet machine and a crowded one"""
    pool = servers.cat_pool(rig, "--memory-limit", "1G", size=100)

    def cost() -> float:
        before = procfs.cpu_seconds(pool.process.pid)
        time.sleep(IDLE_SECONDS)
        return (procfs.cpu_seconds(pool.process.pid) - before) * 1000 / IDLE_SECONDS

    quiet, = rig.interleave(cost, rounds=3)
    crowd_machine(rig)
    crowded, = rig.interleave(cost, rounds=3)
    yield Row(f"Processor time to watch 100 idle workers, among {PROCESSES:,} processes", "ms/s",
              ratio_at_most(1.5), crowded, "without those", quiet)


def litter(outer: Rig) -> Iterator[Result]:
    """confined calls that each leave 30 folders: how many pile up, and how long a stop takes"""
    def trial() -> tuple[int, float]:
        with outer.nested() as rig:
            pool = function_pool(rig, "littering.py:leave_folders", "--preload", "--max-uses", "1",
                                 "--sandbox")
            with Client(pool.socket) as client:
                for _ in range(LITTERING_CALLS):
                    directory = Path(json.loads(client.ask("CALL", "default", "30")))
            left = len(list(directory.parent.iterdir()))
            began = time.perf_counter()
        return left, time.perf_counter() - began

    trials, = outer.interleave(trial, rounds=3)
    label = f"After {LITTERING_CALLS} calls that leave 30 folders"
    yield Row(f"{label}, on disk", "directories", at_most(16), [each[0] for each in trials])
    yield Row(f"{label}, the stop", "s", at_most(1), [each[1] for each in trials])


def overshoot(pool: Server, notes: Path, flag: str, limit: int) -> tuple[float, float]:
    with Client(pool.socket) as client:
        try:
            client.ask("CALL", "default", json.dumps(str(notes)))
            raise Failure(f"{flag} did not end the worker")
        except Refusal as refusal:
            ended = time.monotonic()
            expect("the error names the limit", flag in str(refusal), True)
    steps = [tuple(map(float, line.split())) for line in notes.read_text().splitlines()]
    # Its notes leave out the interpreter's own memory, which is about a twentieth of the limit.
    passed = next((when for taken, when in steps if taken >= limit * 0.95), steps[-1][1])
    return (ended - passed) * 1000, max(steps[-1][0] - limit * 0.95, 0)
