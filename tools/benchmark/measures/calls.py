"""What a CALL costs. Server, workers and load share one core, so all of their work counts."""

from collections.abc import Collection, Iterator
from functools import partial

from .. import servers
from ..load import CONCURRENT, PIPELINED, SINGLE, Load
from ..process import one_core
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import Rig
from ..servers import Server


def against_poolboy(rig: Rig) -> Iterator[Result]:
    """CALL against poolboy behind a socket"""
    return race(rig, {SINGLE: 1.3, CONCURRENT: 1.3, PIPELINED: 2}, judge_p99=[CONCURRENT])


def trusted_against_poolboy(rig: Rig) -> Iterator[Result]:
    """the same with --trust-replies"""
    return race(rig, {CONCURRENT: 2}, flags=["--trust-replies"])


def race(rig: Rig, targets: dict[Load, float], judge_p99: Collection[Load] = (),
         flags: Collection[str] = ()) -> Iterator[Result]:
    rig.need("redis-benchmark")
    rig.enter_context(one_core())
    peer, pool = servers.poolboy(rig), servers.cat_pool(rig, *flags)
    for load, target in targets.items():
        ours, theirs = rig.interleave(partial(load.run, pool), partial(load.run, peer))
        yield from compare_speeds(", ".join(["CALL", load.name, *flags]), ratio_at_least(target),
                                  ours, peer.name, theirs)
        if load in judge_p99:
            yield Row(f"CALL's p99, {load.name}", "ms", ratio_at_most(1),
                      [each.p99_ms for each in ours], peer.name, [each.p99_ms for each in theirs])


def system_calls(rig: Rig) -> Iterator[Result]:
    """system calls that the supervisor makes per CALL (perf needs root to count them)"""
    rig.need("perf", "redis-benchmark")
    rig.enter_context(one_core())
    pool = servers.cat_pool(rig)
    for load, target in {SINGLE: 6, CONCURRENT: 4.5, PIPELINED: 2.8}.items():
        (counts,) = rig.interleave(partial(system_calls_per_call, rig, load, pool), rounds=3)
        yield Row(f"System calls, {load.name}", "per call", at_most(target), counts)


def system_calls_per_call(rig: Rig, load: Load, server: Server) -> float:
    report = rig.directory() / "perf.csv"
    # Not strace: it slows the server, whose batches then grow and flatter the count.
    load.run(server, under=["perf", "stat", "--event", "raw_syscalls:sys_enter",
                            "--field-separator", ",", "--output", report,
                            "--pid", server.process.pid, "--"])
    return int(report.read_text().splitlines()[-1].split(",")[0]) / load.calls
