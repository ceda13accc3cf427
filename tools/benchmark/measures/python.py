"""Python callers and Python workers, with and without procpool between them.

The callers are threads on both sides, since a multiprocessing.Pool serves only its own process.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from statistics import quantiles

import procpool

from .. import servers
from ..checks import PATIENCE, Failure, expect
from ..results import Result, Row, Speed, compare_speeds, ratio_at_least
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig

Caller = Callable[[bytes], object]

CALLERS = 16
CALLS_EACH = 1000


def callers(rig: Rig) -> Iterator[Result]:
    """16 Python callers using redis-py, against multiprocessing.Pool"""
    redis = import_module("redis")  # Late, since it may only just have been installed.

    # Forked first, so that its workers inherit none of the sockets.
    peer = rig.enter_context(multiprocessing.Pool(WORKERS))
    pool = servers.checked(servers.procpool(rig, "--", sys.executable, PROGRAMS / "echo.py"))

    def through_procpool() -> Caller:
        client = redis.Redis(unix_socket_path=str(pool.socket), socket_timeout=PATIENCE,
                             single_connection_client=True)
        return partial(rig.enter_context(client).execute_command, *pool.echo)

    def through_peer(request: bytes) -> bytes:
        return peer.apply_async(bytes, (request,)).get(PATIENCE)

    try:
        ours, theirs = rig.interleave(
            partial(call_at_once, [through_procpool() for _ in range(CALLERS)]),
            partial(call_at_once, [through_peer] * CALLERS))
    except redis.RedisError as error:
        raise Failure(f"redis-py: {error}") from error
    yield from compare_speeds(f"{CALLERS} Python callers", ratio_at_least(2.5),
                              ours, "multiprocessing.Pool", theirs)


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


def call_at_once(everyone: Sequence[Caller]) -> Speed:
    began = time.perf_counter()
    with ThreadPoolExecutor(len(everyone)) as threads:
        delays = [delay for each in threads.map(call_in_turn, everyone) for delay in each]
    seconds = time.perf_counter() - began
    percentiles = quantiles(delays, n=100)
    return Speed(len(delays) / seconds, p50_ms=percentiles[49], p99_ms=percentiles[98])


def call_in_turn(call: Caller) -> list[float]:
    request = REQUEST.encode()
    delays = []
    for _ in range(CALLS_EACH):
        began = time.perf_counter()
        expect("the reply", call(request), request)
        delays.append((time.perf_counter() - began) * 1000)
    return delays
