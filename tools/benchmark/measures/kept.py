"""What it costs to keep a call, in memory and on disk."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rigging import procfs
from rigging.signals import kill

from .. import servers
from ..checks import Failure, expect, wait_until
from ..load import CONCURRENT
from ..process import Command, one_core, output_of
from ..resp import Client, as_map, encode
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig
from .http import need_module

JOBS = 20_000
ECHO = ("--function", f"{PROGRAMS}/functions.py:echo")


def on_disk(path: Path) -> tuple[str, ...]:
    return ("--keep-results", "1h", "--keep-file", str(path), "--max-waiting", str(JOBS))


def once(rig: Rig) -> Iterator[Result]:
    """calls with ONCE and a new key each, against plain calls"""
    rig.need("redis-benchmark")
    rig.enter_context(one_core())
    pool = servers.cat_pool(rig, "--keep-results", "2s", "--keep-file", ":memory:")
    keyed = replace(CONCURRENT, options=("ONCE", "__rand_int__"))
    ours, theirs = rig.interleave(partial(keyed.run, pool), partial(CONCURRENT.run, pool))
    yield from compare_speeds(f"CALL with ONCE, in memory, {CONCURRENT.name}", ratio_at_least(0.7),
                              ours, "without", theirs)


def against_celery(rig: Rig) -> Iterator[Result]:
    """20,000 small jobs on disk, against Celery with Redis"""
    rig.need("redis-server")
    need_module("celery")
    one_by_one, pipelined, each_second, always = rig.interleave(
        partial(our_jobs, rig, 1), partial(our_jobs, rig, 500),
        partial(celery_jobs, rig, "everysec"), partial(celery_jobs, rig, "always"), rounds=1)
    for how, ours in (("one by one", one_by_one), ("500 at a time", pipelined)):
        for fsync, theirs in (("always", always), ("everysec", each_second)):
            yield Row(f"Jobs submitted {how}, each with fsync", "jobs/s", ratio_at_least(3), ours,
                      f"Celery, appendfsync {fsync}", theirs)


def our_jobs(outer: Rig, at_a_time: int) -> float:
    with outer.nested() as rig:
        pool = servers.procpool(rig, *on_disk(rig.directory() / "kept.db"), *ECHO)
        client = rig.enter_context(Client(pool.socket))
        requests = [b"%d" % number for number in range(JOBS)]
        began = time.perf_counter()
        tokens = ask_all(client, [("SUBMIT", "default", each) for each in requests], at_a_time)
        replies = ask_all(client, [("RESULT", each, "WAIT", "FOREVER") for each in tokens],
                          at_a_time)
        rate = JOBS / (time.perf_counter() - began)
    expect("the replies", replies, requests)
    return rate


def ask_all(client: Client, commands: list[tuple[str | bytes, ...]], at_a_time: int) -> list[bytes]:
    replies = []
    for start in range(0, len(commands), at_a_time):
        some = commands[start:start + at_a_time]
        client.send(b"".join(encode(*command) for command in some))
        replies += [client.receive() for _ in some]
    return replies


def celery_jobs(outer: Rig, fsync: str) -> float:
    with outer.nested() as rig:
        directory = rig.directory()
        socket = directory / "redis.sock"
        servers.listen(rig, ["redis-server", "--port", 0, "--unixsocket", socket,
                             "--dir", directory, "--save", "", "--appendonly", "yes",
                             "--appendfsync", fsync], socket)
        environment = ["env", f"REDIS_SOCKET={socket}", f"PYTHONPATH={PROGRAMS}", "C_FORCE_ROOT=1",
                       "PYTHONDONTWRITEBYTECODE=1"]
        rig.start([*environment, sys.executable, "-m", "celery", "--app", "celery_app", "worker",
                   "--concurrency", WORKERS, "--without-gossip", "--without-mingle",
                   "--without-heartbeat"])
        rate = float(output_of([*environment, sys.executable, PROGRAMS / "celery_app.py", JOBS],
                               seconds=300))
    return rate


class Crowd(NamedTuple):
    microseconds: float  # For each of the last 100,000 calls.
    mebibytes: float
    seconds_to_start: float


def many_outcomes(rig: Rig) -> Iterator[Result]:
    """a million outcomes on disk, against 100,000"""
    many, few = rig.interleave(*(partial(crowd, rig, count) for count in (1_000_000, 100_000)),
                               rounds=1)
    yield Row("Time for each call, with a million outcomes", "µs", ratio_at_most(1.2),
              [each.microseconds for each in many], "100,000", [each.microseconds for each in few])
    yield Row("Peak memory with a million outcomes", "MiB", at_most(50),
              [each.mebibytes for each in many])
    yield Row("A start with a million outcomes", "s", at_most(2),
              [each.seconds_to_start for each in many])


def crowd(outer: Rig, count: int) -> Crowd:
    with outer.nested() as files:
        settings = (*on_disk(files.directory() / "kept.db"), "--max-kept", "2G", "--trust-replies")
        with files.nested() as rig:
            pool = servers.cat_pool(rig, *settings, "--batch", "64")
            client = rig.enter_context(Client(pool.socket))
            times = []
            for _ in range(count // 1000):
                times.append(time.perf_counter())
                token = ask_all(client, [("SUBMIT", "default", REQUEST)] * 1000, 1000)[-1]
                client.ask("RESULT", token, "WAIT", "FOREVER")
            each = (time.perf_counter() - times[-100]) / 100_000 * 1e6
            peak = procfs.peak_kib(pool.process.pid) / 1024
        began = time.perf_counter()
        pool = servers.launch_procpool(files, *settings, "--", "cat")
        with Client(pool.socket) as client:
            expect("the last outcome", client.ask("RESULT", token), REQUEST.encode())
        result = Crowd(each, peak, time.perf_counter() - began)
    return result


def during_a_stop(rig: Rig) -> Iterator[Result]:
    """another pool's calls, while a stop waits for a long kept call"""
    yield Row("The longest wait of a call during a restart that takes 2 s", "ms", at_most(100),
              rig.interleave(partial(longest_wait, rig), rounds=3)[0])


def longest_wait(outer: Rig) -> float:
    with outer.nested() as rig:
        directory = rig.directory()
        socket = directory / "sock"
        command: Command = [rig.procpool, "serve", "--socket", socket, *on_disk(directory / "db"),
                            "--pool", "jobs", "--shell", "exec sh",
                            "--pool", "other", "--shell", "exec cat"]
        old = servers.listen(rig, command, socket)
        with Client(socket) as client:
            token = client.ask("SUBMIT", "jobs", "sleep 2; echo done")
            wait_until("the job to run",
                       lambda: bool(as_map(client.ask("STATUS", "jobs"))["busy"]))
            kill(old.pid, signal.SIGTERM)
            served = [time.perf_counter()]
            with suppress(Failure, ConnectionError):
                while client.ask("CALL", "other", "x"):
                    served.append(time.perf_counter())
        old.finish()
        servers.listen(rig, command, socket)
        with Client(socket) as client:
            client.ask("CALL", "other", "x")
            served.append(time.perf_counter())
            expect("the job's reply", client.ask("RESULT", token), b"done")
    return max(later - earlier for earlier, later in pairwise(served)) * 1000
