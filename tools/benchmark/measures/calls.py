"""What a CALL costs. Server, workers and load share one core, so all of their work counts."""

from collections.abc import Callable, Iterator
from functools import partial

from .. import servers
from ..load import CONCURRENT, PIPELINED, SINGLE, Load
from ..process import one_core
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least
from ..rig import Rig
from ..servers import Server


def against_poolboy(rig: Rig) -> Iterator[Result]:
    """CALL against poolboy behind a socket"""
    return race(rig, servers.poolboy, {SINGLE: 1.3, CONCURRENT: 1.7, PIPELINED: 2})


def against_redis(rig: Rig) -> Iterator[Result]:
    """CALL against redis-server's ECHO: one socket hop and no worker"""
    return race(rig, servers.redis, {SINGLE: 0.6, CONCURRENT: 0.6})


def race(rig: Rig, start: Callable[[Rig], Server], targets: dict[Load, float]) -> Iterator[Result]:
    rig.enter_context(one_core())
    pool, peer = servers.cat_pool(rig), start(rig)
    for load, target in targets.items():
        ours, theirs = rig.interleave(partial(load.run, pool), partial(load.run, peer))
        yield from compare_speeds(f"CALL, {load.name}", ratio_at_least(target),
                                  ours, peer.name, theirs)


def system_calls(rig: Rig) -> Iterator[Result]:
    """system calls that the supervisor makes per CALL (perf needs root to count them)"""
    rig.enter_context(one_core())
    pool = servers.cat_pool(rig)
    report = rig.directory() / "perf.csv"

    def per_call(load: Load) -> float:
        # Not strace: it slows the server, whose batches then grow and flatter the count.
        load.run(pool, under=["perf", "stat", "--event", "raw_syscalls:sys_enter",
                              "--field-separator", ",", "--output", report,
                              "--pid", pool.process.pid, "--"])
        return int(report.read_text().splitlines()[-1].split(",")[0]) / load.calls

    for load, target in {SINGLE: 6, CONCURRENT: 4.5, PIPELINED: 2.8}.items():
        (counts,) = rig.interleave(partial(per_call, load), rounds=3)
        yield Row(f"System calls, {load.name}", "per call", at_most(target), counts)
