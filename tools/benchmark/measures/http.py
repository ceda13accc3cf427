"""Calls over HTTP, against the web servers that would otherwise stand in front of a function."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from rigging.waiting import LOOPBACK, PATIENCE, free_port

from .. import servers
from ..checks import Failure, Skipped, expect
from ..load import CONCURRENT
from ..process import Command, output_of
from ..results import Result, Speed, compare_speeds, ratio_at_least
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig

PYTHON = "/usr/bin/python3"
# Threads within a worker would only take cores from the other workers.
ENVIRONMENT = ["env", f"PYTHONPATH={PROGRAMS}", "PYTHONDONTWRITEBYTECODE=1", "OMP_NUM_THREADS=1",
               "OPENBLAS_NUM_THREADS=1"]


@dataclass(frozen=True)
class Traffic:
    request: object
    reply: object
    connections: int
    seconds: int = 1
    path: str = "/call"

    def check(self, port: int) -> None:
        with closing(HTTPConnection(LOOPBACK, port, timeout=PATIENCE)) as connection:
            connection.request("POST", self.path, json.dumps(self.request),
                               {"Content-Type": "application/json"})
            expect(f"the reply on port {port}", json.load(connection.getresponse()), self.reply)

    def body_words(self) -> Command:
        return [json.dumps(self.request)]

    def command(self, port: int) -> Command:
        return ["wrk", "--threads", 1, "--connections", self.connections,
                "--duration", f"{self.seconds}s", "--timeout", f"{PATIENCE}s",
                "--script", PROGRAMS / "wrk_post.lua", f"http://{LOOPBACK}:{port}{self.path}",
                "--", *self.body_words()]

    def run(self, port: int) -> Speed:
        output = output_of(self.command(port))
        report = json.loads(output.splitlines()[-1])
        expect(f"failed requests to port {port}", report.pop("failures"), 0)
        # It comes after all that wrk left in the queue, which so takes nothing from the next turn.
        self.check(port)
        return Speed(**report)


SUM = Traffic([1, 2, 3], {"total": 6}, connections=16)
ROW = Traffic([0.9, 0.5, *[0.3] * 8], True, connections=64, seconds=3)
# In JSON, it is as long as what redis-benchmark sends.
ECHO = Traffic(REQUEST[2:], REQUEST[2:], connections=CONCURRENT.clients)


def against_flask(rig: Rig) -> Iterator[Result]:
    """a trivial function over HTTP against gunicorn with Flask"""
    return race_sum(rig, "gunicorn with Flask", 5, gunicorn(rig, "total"))


def against_granian(rig: Rig) -> Iterator[Result]:
    """the same against granian with a bare WSGI app"""
    peer, ours = granian(rig, "web_sum:application"), function(rig, "web_sum.py:total")
    for connections in (16, 64):
        yield from race(rig, f"HTTP, a function, to granian, {connections} connections",
                        replace(SUM, connections=connections), ours, "granian", 1.4, peer)


def against_fastapi(rig: Rig) -> Iterator[Result]:
    """the same against FastAPI on uvicorn"""
    return race_sum(rig, "FastAPI on uvicorn", 1, uvicorn(rig, "web_fastapi:summing"))


def forest_against_flask(rig: Rig) -> Iterator[Result]:
    """a scikit-learn forest, in batches, against gunicorn with Flask"""
    need_module("sklearn")
    peer = gunicorn(rig, "forest")
    ours = function(rig, "forest.py:predict", "--batch", "64", "--vectorized")
    return race(rig, "HTTP, a forest", ROW, ours, "gunicorn with Flask", 10, peer)


def against_uvicorn(rig: Rig) -> Iterator[Result]:
    """an async function that sleeps 20 ms, against one uvicorn process on uvloop"""
    peer = uvicorn(rig, "waiting:application", workers=1)
    ours = function(rig, "waiting.py:nap", "--concurrency", "200", size=1)
    return race(rig, "HTTP, an async function, 200 connections",
                replace(ECHO, connections=200, seconds=3), ours, "uvicorn", 0.97, peer)


def race_sum(rig: Rig, peer: str, target: float, port: int) -> Iterator[Result]:
    ours = function(rig, "web_sum.py:total")
    return race(rig, f"HTTP, a function, to {peer.split()[0]}", SUM, ours, peer, target, port)


def race(rig: Rig, label: str, traffic: Traffic, port: int, peer: str, target: float,
         peer_port: int) -> Iterator[Result]:
    rig.need("wrk")
    for each in (port, peer_port):  # So that every worker has loaded.
        traffic.check(each)
        replace(traffic, seconds=1).run(each)
    ours, theirs = rig.interleave(partial(traffic.run, port), partial(traffic.run, peer_port),
                                  rounds=3)
    return compare_speeds(label, ratio_at_least(target), ours, peer, theirs)


def function(rig: Rig, name: str, *settings: str, size: int = WORKERS) -> int:
    port = free_port()
    function_on(rig, port, name, *settings, size=size)
    return port


def function_on(rig: Rig, port: int, name: str, *settings: str,
                size: int = WORKERS) -> servers.Server:
    variables: list[str | Path] = [word for each in ENVIRONMENT[1:] for word in ("--env", each)]
    return servers.procpool(rig, "--http", str(port), "--function", PROGRAMS / name,
                            "--interpreter", PYTHON, *variables, *settings, size=size)


def gunicorn(rig: Rig, factory: str) -> int:
    rig.need("gunicorn")
    need_module("flask")
    return web_server(rig, lambda port: ["gunicorn", "--bind", f"{LOOPBACK}:{port}", "--preload",
                                         "--workers", WORKERS, f"web_flask:{factory}()"])


def granian(rig: Rig, application: str) -> int:
    rig.need("granian")
    return web_server(rig, lambda port: [
        "granian", "--interface", "wsgi", "--host", LOOPBACK, "--port", port, "--workers", WORKERS,
        "--blocking-threads", 1, "--http", 1, "--no-ws", application])


def uvicorn(rig: Rig, application: str, workers: int = WORKERS) -> int:
    rig.need("uvicorn")
    return web_server(rig, lambda port: [
        "uvicorn", "--host", LOOPBACK, "--port", port, "--loop", "uvloop", "--http", "httptools",
        "--workers", workers, "--lifespan", "off", "--no-access-log", application])


def need_module(name: str) -> None:
    try:
        output_of([PYTHON, "-c", f"import {name}"])
    except Failure:
        raise Skipped(f"it needs Python's {name}") from None


def web_server(rig: Rig, command: Callable[[int], Command]) -> int:
    port = free_port()
    servers.listen(rig, [*ENVIRONMENT, *command(port)], port)
    return port
