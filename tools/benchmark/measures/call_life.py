"""What it costs for a call to have parameters, be cancelled, run beside others, or be kept."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median

from .. import servers
from ..checks import expect, wait_until
from ..load import CONCURRENT
from ..process import one_core
from ..resp import Client, encode
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import REQUEST, Rig
from .functions import function_pool
from .http import ECHO, function, race, uvicorn

TOKEN_MS = 20
STREAMS = 2000
MAX_KEPT_MIB = 256


def parameters(rig: Rig) -> Iterator[Result]:
    """a function that takes `call`, with two parameters and --log-calls, against a plain one"""
    rig.need("wrk")
    rig.enter_context(one_core())
    plain = function(rig, "functions.py:echo")
    taking = function(rig, "functions.py:echo_with_call", "--log-calls", "--log-file", "/dev/null")
    with_query = replace(ECHO, path="/call?width=50&height=20")
    ours, theirs = rig.interleave(partial(with_query.run, taking), partial(ECHO.run, plain))
    yield from compare_speeds("HTTP, parameters and --log-calls", ratio_at_least(0.7), ours,
                              "neither", theirs)


def cancelled_streams(rig: Rig) -> Iterator[Result]:
    """200 streams that are stopped half way, on a worker that loads for 4 s"""
    pool = function_pool(rig, "tokens.py:generate", size=1)
    delays = []
    for _ in range(200):
        began = time.perf_counter()
        with Client(pool.socket) as client:
            token = client.ask("STREAM", "default", str(TOKEN_MS))
            expect("the first part", client.ask("NEXT", token), b"0\n")
            delays.append((time.perf_counter() - began) * 1000)
            expect("the second part", client.ask("NEXT", token), b"1\n")
            time.sleep(TOKEN_MS / 2000)
    with Client(pool.socket) as client:
        yield Row("Restarts for 200 stopped streams", "starts", at_most(0),
                  [client.count("starts") - 1])
    yield Row(f"From a stop to the next call's first part, {TOKEN_MS} ms each", "ms",
              at_most(TOKEN_MS), [median(delays)])


def against_uvicorn(rig: Rig) -> Iterator[Result]:
    """an async function that sleeps 20 ms, against one uvicorn process on uvloop"""
    peer = uvicorn(rig, "waiting:application", workers=1)
    ours = function(rig, "waiting.py:nap", "--concurrency", "200", size=1)
    return race(rig, "HTTP, an async function, 200 connections",
                replace(ECHO, connections=200, seconds=3), ours, "uvicorn", 1, peer)


def open_streams(rig: Rig) -> Iterator[Result]:
    """memory for each of 2,000 streams on one worker, and at ten times the parts"""
    long, short = ([kib_for_each_stream(rig, parts)] for parts in (50, 5))
    yield Row(f"Memory for each of {STREAMS:,} streams, ten times the parts", "KiB",
              ratio_at_most(1.2), long, "5 parts", short)


def kib_for_each_stream(outer: Rig, parts: int) -> float:
    """Of the supervisor and the worker together."""
    with outer.nested() as rig:
        pool = function_pool(rig, "waiting.py:drip", "--concurrency", str(STREAMS), size=1)
        clients = [rig.enter_context(Client(pool.socket)) for _ in range(4)]

        def resident_kib() -> int:
            return pool.process.resident_kib() + clients[0].worker_memory() // 1024

        clients[0].ask("CALL", "default", "1")
        before = resident_kib()
        nexts = [b"".join(encode("NEXT", client.ask("STREAM", "default", str(parts + 20)))
                          for _ in range(STREAMS // len(clients))) for client in clients]
        for number in range(parts):
            for client, commands in zip(clients, nexts):
                client.send(commands)
                for _ in range(STREAMS // len(clients)):
                    expect("the part", client.receive(), b"%d\n" % number)
        grown = resident_kib() - before
    return grown / STREAMS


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
        cost = (time.perf_counter() - began) / count * 1e6, pool.process.peak_kib() / 1024
    return cost
