"""How fast workers are started and replaced."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rigging import procfs
from rigging.waiting import PATIENCE, is_readable

from .. import servers
from ..checks import expect, wait_until
from ..process import Process, output_of
from ..resp import Client, as_map, encode
from ..results import Result, Row, at_most, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, Rig
from .functions import function_pool

MANY = 1000
POOLS = 500


def many_pools(rig: Rig) -> Iterator[Result]:
    """a reload of 500 pools: the most starts between two PINGs, and the slowest PING"""
    names = [word for number in range(1, POOLS) for word in ("--pool", f"pool{number}")]
    pool = servers.procpool(rig, "--shell", "exec cat", *names, "--pool", "default", size=1)
    client = rig.enter_context(Client(pool.socket))
    admin = rig.enter_context(Client(Path(f"{pool.socket}.admin")))

    def trial() -> tuple[int, float]:
        most, slowest = 0, 0.0
        with ThreadPoolExecutor(1) as thread:
            known = set(procfs.children(pool.process.pid))
            reloading = thread.submit(admin.ask, "RELOAD")
            while not reloading.done():
                began = time.perf_counter()
                expect("the reply to PING", client.ask("PING"), "PONG")
                slowest = max(slowest, time.perf_counter() - began)
                started = set(procfs.children(pool.process.pid)) - known
                known |= started
                most = max(most, len(started))
            expect("the reply to RELOAD", reloading.result(), "OK")
        return most, slowest * 1000

    trials, = rig.interleave(trial, rounds=3)
    label = f"Reloading {POOLS} pools"
    yield Row(f"{label}, between two PINGs", "starts", at_most(25), [each[0] for each in trials])
    yield Row(f"{label}, the slowest PING", "ms", at_most(100), [each[1] for each in trials])


def left_children(rig: Rig) -> Iterator[Result]:
    """--max-uses 1 when one call in 25 leaves a child running, against when none does"""
    pool = function_pool(rig, "littering.py:leave_child", "--preload", "--max-uses", "1", size=1)
    client = rig.enter_context(Client(pool.socket))

    def rate(leaving: bool) -> float:
        requests = ["true" if leaving else "false", *["false"] * 24] * 4
        began = time.perf_counter()
        for request in requests:
            expect("the reply", client.ask("CALL", "default", request), request.encode())
        return len(requests) / (time.perf_counter() - began)

    ours, theirs = rig.interleave(partial(rate, True), partial(rate, False))
    yield Row("Fresh forks, of which one in 25 leaves a child", "calls/s", ratio_at_least(0.8),
              ours, "none does", theirs)


def thousand_workers(rig: Rig) -> Iterator[Result]:
    """starting 1,000 workers against bare uv_spawn, and PING meanwhile"""
    bare = rig.directory() / "bare_spawn"
    output_of(["c++", "-std=c++20", "-O2", "-o", bare, PROGRAMS / "bare_spawn.cpp", "-luv"])
    slowest_pings: list[float] = []

    def supervised() -> float:
        seconds, slowest_ping = start_supervised(rig)
        slowest_pings.append(slowest_ping * 1000)
        return seconds

    ours, theirs = rig.interleave(supervised, partial(start_bare, bare))
    yield Row(f"Starting {MANY:,} workers", "s", ratio_at_most(1.5), ours, "bare uv_spawn", theirs)
    yield Row("Slowest PING during that start", "ms", at_most(20), slowest_pings)


def start_supervised(outer: Rig, *settings: str) -> tuple[float, float]:
    """Seconds until every worker is idle, and those of the slowest PING on the way."""
    pings = []
    with outer.nested() as rig:
        began = time.perf_counter()
        pool = servers.launch_procpool(rig, *settings, "--", "cat", size=MANY)
        client = rig.enter_context(Client(pool.socket))

        def all_idle() -> bool:
            sent = time.perf_counter()
            # Sent together, so that a stall cannot hide behind the STATUS.
            client.send(encode("PING") + encode("STATUS", "default"))
            expect("the reply to PING", client.receive(), "PONG")
            pings.append(time.perf_counter() - sent)
            return bool(as_map(client.receive())["idle"] == MANY)

        wait_until(f"{MANY} idle workers", all_idle)
        seconds = time.perf_counter() - began
        pool.check_echo()
    return seconds, max(pings)


def start_bare(program: Path) -> float:
    read_end, write_end = os.pipe()
    began = time.perf_counter()
    with open(read_end, "rb") as report, Process([program, MANY, "cat"], stdout=write_end) as bare:
        os.close(write_end)
        if not is_readable(read_end, PATIENCE):
            raise bare.failure("stalled")
        seconds = time.perf_counter() - began
        bare.finish()
        expect("workers started by bare_spawn", int(report.read()), MANY)
    return seconds
