"""This build against the one that --baseline names."""

import json
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from http.client import HTTPResponse

from rigging import procfs
from rigging.waiting import LOOPBACK, PATIENCE, free_port

from .. import servers
from ..checks import expect
from ..load import CONCURRENT, SINGLE
from ..resp import Client, encode
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least, ratio_at_most
from ..rig import PROGRAMS, Rig
from .http import SUM, function_on, race

PACED_CALLS = 400
PACE_MS = 5


def over_http(rig: Rig) -> Iterator[Result]:
    """a trivial function over HTTP against --baseline: at full load, and with a call every 5 ms"""
    rigs, ports = (rig, rig.of_baseline()), (free_port(), free_port())
    pools = [function_on(each, port, "web_sum.py:total") for each, port in zip(rigs, ports)]
    yield from race(rig, "HTTP, a function", SUM, ports[0], "the baseline", 1.2, ports[1])
    ours, theirs = rig.interleave(*(partial(paced_cost, *each) for each in zip(pools, ports)))
    yield Row(f"HTTP, a function, a call every {PACE_MS} ms", "µs of CPU", ratio_at_most(0.8),
              ours, "the baseline", theirs)


def paced_cost(pool: servers.Server, port: int) -> float:
    """The supervisor's microseconds for each call, on one kept connection."""
    body = json.dumps(SUM.request)
    # One write, as from wrk. HTTPConnection makes two, and may wake the supervisor twice.
    request = (f"POST {SUM.path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Type: application/json\r\n"
               f"Content-Length: {len(body)}\r\n\r\n{body}").encode()
    with socket.create_connection((LOOPBACK, port), PATIENCE) as connection:
        before = procfs.cpu_seconds(pool.process.pid)
        for _ in range(PACED_CALLS):
            due = time.monotonic() + PACE_MS / 1000
            connection.sendall(request)
            with HTTPResponse(connection) as response:
                response.begin()
                expect("the status", response.status, 200)
                expect("the reply", json.load(response), SUM.reply)
            time.sleep(max(0, due - time.monotonic()))
        return (procfs.cpu_seconds(pool.process.pid) - before) / PACED_CALLS * 1e6


def tail(rig: Rig) -> Iterator[Result]:
    """instant calls of which one in 1,000 takes 100 ms: the others' p99.9, against --baseline"""
    # So many workers that the slow calls never take them all.
    pools = [servers.procpool(each, "--interpreter", sys.executable, "--data", "text", "--function",
                              PROGRAMS / "functions.py:nap_if_asked", size=16)
             for each in (rig, rig.of_baseline())]
    ours, theirs = rig.interleave(*(partial(tail_of_quick_calls, pool) for pool in pools), rounds=3)
    yield Row("p99.9 of instant calls among slow ones", "ms", None, ours, "the baseline", theirs)
    yield Row("The same, less the baseline's", "ms", at_most(5),
              [our - their for our, their in zip(ours, theirs)])


def tail_of_quick_calls(pool: servers.Server, calls: int = 20_000, at_once: int = 64) -> float:
    sent_at = [0.0] * calls
    times: list[float] = []
    with Client(pool.socket) as client:
        client.ask("UNORDERED")
        for number in range(calls + at_once):
            if number >= at_once:
                place, reply = client.receive()
                if reply == b"quick":
                    times.append(time.perf_counter() - sent_at[place - 1])
            if number < calls:
                sent_at[number] = time.perf_counter()
                client.send(encode(*pool.echo, "quick" if number % 1000 != 500 else "nap"))
    expect("the quick calls that replied", len(times), calls - calls // 1000)
    return 1000 * sorted(times)[len(times) * 999 // 1000]


def loop(rig: Rig) -> Iterator[Result]:
    """a loop whose calls take 1 ms, against --baseline"""
    rig.need("redis-benchmark")
    pools = [servers.checked(servers.procpool(each, "--", sys.executable, PROGRAMS / "working.py",
                                              size=1)) for each in (rig, rig.of_baseline())]
    for load in (SINGLE, CONCURRENT):
        run = replace(load, calls=1000).run
        ours, theirs = rig.interleave(*(partial(run, pool) for pool in pools))
        yield from compare_speeds(f"A loop of 1 ms, {load.name}", ratio_at_least(0.97), ours,
                                  "the baseline", theirs)
