"""Requests and replies of the size of pictures and documents."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection

from rigging import procfs
from rigging.waiting import LOOPBACK, PATIENCE, free_port

from .. import servers
from ..checks import expect
from ..process import Command, Process
from ..results import Result, Row, at_most, ratio_at_most
from ..rig import PROGRAMS, Rig
from .http import ECHO, Traffic, function, granian, race, uvicorn


@dataclass(frozen=True)
class Bytes(Traffic):
    """Its request is a size."""

    def check(self, port: int) -> None:
        body = os.urandom(int(str(self.request)))
        with closing(HTTPConnection(LOOPBACK, port, timeout=PATIENCE)) as connection:
            connection.request("POST", self.path, body)
            expect(f"the reply on port {port}", connection.getresponse().read(), body)

    def body_words(self) -> Command:
        return ["x", str(self.request)]


def echoing(rig: Rig) -> int:
    return function(rig, "web_echo.py:echo", "--data", "bytes")


def against_granian(rig: Rig) -> Iterator[Result]:
    """an echo of 100 kB and of 1 MB over HTTP, against granian"""
    peer, ours = granian(rig, "web_echo:application"), echoing(rig)
    for name, size, target in (("100 kB", 100_000, 1), ("1 MB", 1_000_000, 0.8)):
        yield from race(rig, f"HTTP, an echo of {name}", Bytes(size, None, 16, 2), ours, "granian",
                        target, peer)


def against_fastapi(rig: Rig) -> Iterator[Result]:
    """an echo of 1 MB over HTTP, against FastAPI on uvicorn"""
    peer = uvicorn(rig, "web_fastapi:echoing")
    return race(rig, "HTTP, an echo of 1 MB", Bytes(1_000_000, None, 16, 2), echoing(rig),
                "FastAPI on uvicorn", 1, peer)


def each_byte(rig: Rig) -> Iterator[Result]:
    """the time for each byte of an echo of 16 MB over HTTP, against one of 1 MB"""
    rig.need("wrk")
    port = echoing(rig)

    def nanoseconds(size: int) -> float:
        return 1e9 / size / Bytes(size, None, 4, 2).run(port).per_second

    large, small = rig.interleave(partial(nanoseconds, 16_000_000), partial(nanoseconds, 1_000_000),
                                  rounds=3)
    yield Row("An echo of 16 MB over HTTP", "ns per byte", ratio_at_most(1.3), large, "1 MB", small)


def beside_large(rig: Rig) -> Iterator[Result]:
    """a small call's p99 beside a pool that echoes 16 MB, and the memory that stays afterwards"""
    rig.need("wrk")
    port = free_port()
    pools = servers.launch_procpool(
        rig, "--http", str(port), "--pool", "default", "--shell", "exec cat", "--pool", "large",
        "--data", "bytes", "--function", PROGRAMS / "web_echo.py:echo", size=2)
    large = Bytes(16_000_000, None, 4, PATIENCE, "/call/large")
    large.check(port)
    with Process(large.command(port)):
        small = replace(ECHO, connections=1, seconds=2)
        speeds, = rig.interleave(partial(small.run, port), rounds=3)
    yield Row("A small call's p99, beside echoes of 16 MB", "ms", at_most(10),
              [speed.p99_ms for speed in speeds])
    time.sleep(4)
    yield Row("The supervisor's memory, 4 s after those", "MiB", at_most(12),
              [procfs.resident_kib(pools.process.pid) / 1024])
