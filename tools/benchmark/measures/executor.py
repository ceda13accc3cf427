"""The Python package against other process pools.

PROCPOOL_PEERS may name a Python that has loky, pebble and pandas; conda-forge has them.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import procpool

from ..checks import Failure, Skipped, expect
from ..results import Result, Row, Target, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, WORKERS, Rig


def against_executor(rig: Rig) -> Iterator[Result]:
    """procpool.Pool's map and submit, against ProcessPoolExecutor without chunks"""
    peer = rig.enter_context(ProcessPoolExecutor(WORKERS))
    expect("the reply", peer.submit(int, 1).result(), 1)
    os.environ["PATH"] = f"{rig.procpool.parent}:{os.environ['PATH']}"
    pool = rig.enter_context(procpool.Pool(function=f"{PROGRAMS}/functions.py:echo", size=WORKERS,
                                           max_overflow=0))
    numbers = list(range(10_000))

    def rate(run: Callable[[], Iterable[object]]) -> float:
        began = time.perf_counter()
        expect("the replies", list(run()), numbers)
        return len(numbers) / (time.perf_counter() - began)

    def results(submit: Callable[[int], Future[object]]) -> list[object]:
        return [future.result() for future in list(map(submit, numbers))]

    for name, *runs in (
            ("map", partial(pool.map, numbers), partial(peer.map, int, numbers)),
            ("submit", partial(results, pool.submit), partial(results, partial(peer.submit, int)))):
        ours, theirs = rig.interleave(*(partial(rate, run) for run in runs))
        yield Row(f"procpool.Pool.{name}, a trivial function", "calls/s", ratio_at_least(1.5), ours,
                  "ProcessPoolExecutor", theirs)


PYTHON = os.environ.get("PROCPOOL_PEERS", sys.executable)
PEERS = ("standard", "loky", "pebble")


def need_modules(*names: str) -> None:
    for name in names:
        if subprocess.run([PYTHON, "-c", f"import {name}"], capture_output=True).returncode:
            raise Skipped(f"it needs {name}, in the Python that PROCPOOL_PEERS names")


def trials(rig: Rig, trial: str, *kinds: str, rounds: int = 5) -> dict[str, list[float]]:
    """Each in a new process. As in an installed package, its bytecode is cached."""
    environment = {**os.environ, "PATH": f"{rig.procpool.parent}:{os.environ['PATH']}",
                   "PYTHONPATH": str(Path(procpool.__file__).parents[1])}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([PYTHON, "-m", "compileall", "-q", environment["PYTHONPATH"]], check=True)

    def run(kind: str) -> float:
        done = subprocess.run([PYTHON, PROGRAMS / "executors.py", kind, trial, str(WORKERS)],
                              env=environment, capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise Failure(done.stderr)
        return float(done.stdout)
    kinds = ("procpool", *kinds)
    return dict(zip(kinds, rig.interleave(*(partial(run, kind) for kind in kinds), rounds=rounds)))


def row(label: str, unit: str, target: Target, figures: dict[str, list[float]],
        peer: str = "") -> Row:
    """Against that peer, or else the fastest."""
    peer = peer or max(PEERS, key=lambda kind: median(figures[kind]))
    name = {"standard": "ProcessPoolExecutor"}.get(peer, peer)
    return Row(f"Executor, {label}", unit, target, figures["procpool"], name, figures[peer])


def small_tasks(rig: Rig) -> Iterator[Result]:
    """procpool.Executor with trivial tasks, against the standard pool, loky and pebble"""
    need_modules("loky", "pebble")
    figures = trials(rig, "submit", *PEERS)
    yield row("10,000 tasks, against the best", "tasks/s", ratio_at_least(2), figures)
    yield row("10,000 tasks", "tasks/s", ratio_at_least(4), figures, "standard")
    yield row("one task at a time", "tasks/s", ratio_at_least(1.2), trials(rig, "single", *PEERS))
    yield row("map in chunks of 1,000", "items/s", ratio_at_least(0.9),
              trials(rig, "chunks", "standard"), "standard")


def large_values(rig: Rig) -> Iterator[Result]:
    """procpool.Executor with arrays and frames, against the best of three other pools"""
    need_modules("loky", "pebble", "pandas")
    for shape in "array", "frame":
        for size in 10, 100:
            yield row(f"{size} MB {shape}, there and back", "tasks/s", ratio_at_least(3),
                      trials(rig, f"{shape}-{size}", *PEERS, rounds=3))


def starts(rig: Rig) -> Iterator[Result]:
    """procpool.Executor's first result, and a fresh worker for each task"""
    need_modules("pandas")
    yield row("to the first result", "ms", ratio_at_most(1),
              trials(rig, "start", "forkserver", rounds=9), "forkserver")
    yield row("a fresh worker with pandas for each task", "tasks/s", ratio_at_least(10),
              trials(rig, "fresh", "standard", rounds=3), "standard")


def many_futures(rig: Rig) -> Iterator[Result]:
    """the caller's memory with a million futures, against the standard pool"""
    yield row("a million futures", "MiB", ratio_at_most(1),
              trials(rig, "million", "standard", rounds=1), "standard")
