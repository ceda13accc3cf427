"""What it costs to keep a call: with ONCE, and with SUBMIT."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rigging import procfs

from .. import servers
from ..checks import expect, wait_until
from ..load import CONCURRENT
from ..process import one_core
from ..resp import Client, encode
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import REQUEST, Rig

MAX_KEPT_MIB = 256


def once(rig: Rig) -> Iterator[Result]:
    """calls with ONCE and a new key each, against plain calls"""
    rig.need("redis-benchmark")
    rig.enter_context(one_core())
    pool = servers.cat_pool(rig, "--keep-results", "2s")
    keyed = replace(CONCURRENT, options=("ONCE", "__rand_int__"))
    ours, theirs = rig.interleave(partial(keyed.run, pool), partial(CONCURRENT.run, pool))
    yield from compare_speeds(f"CALL with ONCE, {CONCURRENT.name}", ratio_at_least(0.7), ours,
                              "without", theirs)


def submitted(rig: Rig) -> Iterator[Result]:
    """100,000 submitted calls that all wait at once, against 10,000"""
    many, few = rig.interleave(*(partial(submit, rig, count) for count in (100_000, 10_000)),
                               rounds=3)
    yield Row("Time for each of 100,000 submitted calls", "µs", ratio_at_most(1.2),
              [each[0] for each in many], "10,000", [each[0] for each in few])
    yield Row("Peak memory with 100,000 submitted calls", "MiB", at_most(MAX_KEPT_MIB),
              [each[1] for each in many])


def submit(outer: Rig, count: int) -> tuple[float, float]:
    with outer.nested() as rig:
        pool = servers.cat_pool(rig, "--keep-results", "1h", "--max-waiting", str(count), size=1)
        client = rig.enter_context(Client(pool.socket))
        lease = client.ask("CHECKOUT", "default")[0]
        began = time.perf_counter()
        for _ in range(count // 500):
            client.send(encode("SUBMIT", "default", REQUEST) * 500)
            tokens = [client.receive() for _ in range(500)]
        wait_until("all to wait", lambda: client.count("waiting") == count)
        client.ask("CHECKIN", lease)
        expect("the last", client.ask("RESULT", tokens[-1], "WAIT", "FOREVER"), REQUEST.encode())
        cost = (time.perf_counter() - began) / count * 1e6, procfs.peak_kib(pool.process.pid) / 1024
    return cost
