"""What --function costs, what --vectorized gains, and what a long stream holds."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from .. import servers
from ..checks import Skipped, expect
from ..load import CONCURRENT, SINGLE, Load
from ..process import one_core
from ..resp import Client, encode
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig
from ..servers import Server

PARTS, PART_SIZE = 10_000, 100_000


def function_pool(rig: Rig, function: str, *settings: str, size: int = WORKERS) -> Server:
    return servers.procpool(rig, "--interpreter", sys.executable, "--function", PROGRAMS / function,
                            *settings, size=size)


def expect_replies(server: Server, pairs: list[tuple[object, object]]) -> None:
    """Pipelines the requests as JSON, so that they are batched where they can be."""
    with Client(server.socket) as client:
        client.send(b"".join(encode(*server.echo, json.dumps(request)) for request, _ in pairs))
        for _, reply in pairs:
            expect("the function's reply", json.loads(client.receive()), reply)


def trivial(rig: Rig) -> Iterator[Result]:
    """a Python function that gives its JSON back, against a bare loop over lines, on one core"""
    rig.need("redis-benchmark")
    rig.enter_context(one_core())
    loop = servers.checked(servers.procpool(rig, "--", sys.executable, PROGRAMS / "echo.py"))
    pool = function_pool(rig, "functions.py:echo")
    expect_replies(pool, [(number, number) for number in range(100)])
    for load in (SINGLE, CONCURRENT):
        run = replace(load, request=json.dumps({"id": 1, "text": REQUEST[:40]})).run
        ours, theirs = rig.interleave(partial(run, pool), partial(run, loop))
        yield from compare_speeds(f"A trivial Python function, {load.name}", ratio_at_least(0.7),
                                  ours, "a bare loop", theirs)


def forest(rig: Rig) -> Iterator[Result]:
    """a scikit-learn forest with --batch 64 --vectorized, against the same without batches"""
    rig.need("redis-benchmark")
    if not find_spec("sklearn"):
        raise Skipped("it needs scikit-learn")
    batched, plain = (function_pool(rig, "forest.py:predict", "--vectorized", "--batch", batch,
                                    size=2) for batch in ("64", "1"))
    low, high = ([first, 0.5, *[0.3] * 8] for first in (0.1, 0.9))
    for pool in (batched, plain):
        expect_replies(pool, [(low, False), (high, True), (high, True)] * 30)

    many = Load("64 callers", clients=64, pipeline=1, calls=640, request=json.dumps(high))
    ours, theirs = rig.interleave(partial(replace(many, calls=12_800).run, batched),
                                  partial(many.run, plain), rounds=3)
    yield from compare_speeds(f"A forest, {many.name}, --batch 64", ratio_at_least(10),
                              ours, "no batches", theirs)
    one = replace(many, clients=1, calls=100)
    ours, theirs = rig.interleave(partial(one.run, batched), partial(one.run, plain))
    yield Row("A forest's latency, 1 caller, --batch 64", "ms", ratio_at_most(1.1),
              [each.p50_ms for each in ours], "no batches", [each.p50_ms for each in theirs])


def stream(rig: Rig) -> Iterator[Result]:
    """a stream of 1 GB to a slow reader: the supervisor's memory, and the first part's delay"""
    (trials,) = rig.interleave(partial(read_slowly, rig), rounds=1)
    delays, peaks = zip(*trials)
    yield Row("Peak memory: a stream of 1 GB to a slow reader", "MiB", at_most(30), peaks)
    yield Row("From writing a stream's first part to reading it", "ms", at_most(10), delays)


def read_slowly(outer: Rig) -> tuple[float, float]:
    with outer.nested() as rig:
        pool = function_pool(rig, "functions.py:gush", "--data", "bytes", size=1)
        client = rig.enter_context(Client(pool.socket))
        token = client.ask("STREAM", "default", f"{PARTS} {PART_SIZE}")
        written = float(client.ask("NEXT", token))
        delay_ms = (time.monotonic() - written) * 1000
        time.sleep(2)  # Long enough for the worker to write it all, if it were let.
        for number in range(PARTS):
            expect("the part", client.ask("NEXT", token), (b"%d" % number).ljust(PART_SIZE))
            time.sleep(0.0002)
        expect("the end", client.ask("NEXT", token), None)
        peak_kib = pool.process.peak_kib()
    return delay_ms, peak_kib / 1024
