"""What --sandbox costs, and how soon a limit ends a worker."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..checks import Failure, Skipped, expect
from ..load import CONCURRENT, SINGLE
from ..process import Command, one_core, output_of
from ..resp import Client, Refusal
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, REQUEST, Rig
from ..servers import Server
from .functions import function_pool

FORKS = 100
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


def warm_calls(rig: Rig) -> Iterator[Result]:
    """a trivial function under --sandbox, against the same without"""
    rig.need("redis-benchmark")
    rig.enter_context(one_core())
    pools = [function_pool(rig, "functions.py:echo", "--sandbox"),
             function_pool(rig, "functions.py:echo")]
    for load in (SINGLE, CONCURRENT):
        run = replace(load, request=json.dumps(REQUEST)).run
        ours, theirs = rig.interleave(*[partial(run, pool) for pool in pools], rounds=7)
        yield from compare_speeds(f"A confined function, {load.name}", ratio_at_least(0.95), ours,
                                  "unconfined", theirs)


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
