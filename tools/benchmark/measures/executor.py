"""The Python package against the standard library's process pool."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial

import procpool

from ..checks import expect
from ..results import Result, Row, ratio_at_least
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
