"""Pools of Python functions, and what --vectorized gains."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from .. import servers
from ..checks import Skipped, expect
from ..load import Load
from ..resp import Client, encode
from ..results import Result, Row, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, WORKERS, Rig
from ..servers import Server


def function_pool(rig: Rig, function: str, *settings: str, size: int = WORKERS) -> Server:
    return servers.procpool(rig, "--interpreter", sys.executable, "--function", PROGRAMS / function,
                            *settings, size=size)


def expect_replies(server: Server, pairs: list[tuple[object, object]]) -> None:
    """Pipelines the requests as JSON, so that they are batched where they can be."""
    with Client(server.socket) as client:
        client.send(b"".join(encode(*server.echo, json.dumps(request)) for request, _ in pairs))
        for _, reply in pairs:
            expect("the function's reply", json.loads(client.receive()), reply)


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
