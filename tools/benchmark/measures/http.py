"""Calls over HTTP, against the web servers that would otherwise stand in front of a function."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from .. import servers
from ..checks import PATIENCE, Failure, Skipped, expect, wait_until
from ..load import CONCURRENT
from ..process import Command, one_core, output_of
from ..results import Result, Speed, compare_speeds, ratio_at_least
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig

PYTHON = "/usr/bin/python3"
# Threads within a worker would only take cores from the other workers.
ENVIRONMENT = ["env", f"PYTHONPATH={PROGRAMS}", "PYTHONDONTWRITEBYTECODE=1", "OMP_NUM_THREADS=1",
               "OPENBLAS_NUM_THREADS=1"]
HOST = "127.0.0.1"


@dataclass(frozen=True)
class Traffic:
    request: object
    reply: object
    connections: int
    seconds: int = 1
    path: str = "/call"

    def check(self, port: int) -> None:
        with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
            connection.request("POST", self.path, json.dumps(self.request),
                               {"Content-Type": "application/json"})
            expect(f"the reply on port {port}", json.load(connection.getresponse()), self.reply)

    def body_words(self) -> Command:
        return [json.dumps(self.request)]

    def command(self, port: int) -> Command:
        return ["wrk", "--threads", 1, "--connections", self.connections,
                "--duration", f"{self.seconds}s", "--timeout", f"{PATIENCE}s",
                "--script", PROGRAMS / "wrk_post.lua", f"http://{HOST}:{port}{self.path}",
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


def against_uwsgi(rig: Rig) -> Iterator[Result]:
    """the same against uWSGI with a bare WSGI app"""
    rig.need("uwsgi_python3")
    # Not --http11-socket: with keep-alive, each process serves one connection and starves the rest.
    return race_sum(rig, "uWSGI", 1, web_server(rig, lambda port: [
        "uwsgi_python3", "--http-socket", f"{HOST}:{port}", "--master", "--processes", WORKERS,
        "--module", "web_sum", "--add-header", "Connection: close", "--disable-logging",
        "--die-on-term", "--listen", 1024]))


def against_granian(rig: Rig) -> Iterator[Result]:
    """the same against granian with a bare WSGI app"""
    return race_sum(rig, "granian", 1.2, granian(rig, "web_sum:application"))


def against_fastapi(rig: Rig) -> Iterator[Result]:
    """the same against FastAPI on uvicorn"""
    return race_sum(rig, "FastAPI on uvicorn", 1, uvicorn(rig, "web_fastapi:summing"))


def forest_against_flask(rig: Rig) -> Iterator[Result]:
    """a scikit-learn forest, in batches, against gunicorn with Flask"""
    need_module("sklearn")
    peer = gunicorn(rig, "forest")
    ours = function(rig, "forest.py:predict", "--batch", "64", "--vectorized")
    return race(rig, "HTTP, a forest", ROW, ours, "gunicorn with Flask", 10, peer)


def against_resp(rig: Rig) -> Iterator[Result]:
    """cat over HTTP against cat over RESP, on one core"""
    rig.need("wrk", "redis-benchmark")
    rig.enter_context(one_core())
    port = vacant_port()
    pool = servers.cat_pool(rig, "--http", str(port))
    load = replace(CONCURRENT, calls=2 * CONCURRENT.calls)
    ours, theirs = rig.interleave(partial(ECHO.run, port), partial(load.run, pool))
    yield from compare_speeds("HTTP, cat", ratio_at_least(0.75), ours, "RESP", theirs)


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
    port = vacant_port()
    variables: list[str | Path] = [word for each in ENVIRONMENT[1:] for word in ("--env", each)]
    servers.procpool(rig, "--http", str(port), "--function", PROGRAMS / name,
                     "--interpreter", PYTHON, *variables, *settings, size=size)
    return port


def gunicorn(rig: Rig, factory: str) -> int:
    rig.need("gunicorn")
    need_module("flask")
    return web_server(rig, lambda port: ["gunicorn", "--bind", f"{HOST}:{port}", "--preload",
                                         "--workers", WORKERS, f"web_flask:{factory}()"])


def granian(rig: Rig, application: str) -> int:
    rig.need("granian")
    return web_server(rig, lambda port: [
        "granian", "--interface", "wsgi", "--host", HOST, "--port", port, "--workers", WORKERS,
        "--blocking-threads", 1, "--http", 1, "--no-ws", application])


def uvicorn(rig: Rig, application: str, workers: int = WORKERS) -> int:
    rig.need("uvicorn")
    return web_server(rig, lambda port: [
        "uvicorn", "--host", HOST, "--port", port, "--loop", "uvloop", "--http", "httptools",
        "--workers", workers, "--lifespan", "off", "--no-access-log", application])


def need_module(name: str) -> None:
    try:
        output_of([PYTHON, "-c", f"import {name}"])
    except Failure:
        raise Skipped(f"it needs Python's {name}") from None


def web_server(rig: Rig, command: Callable[[int], Command]) -> int:
    port = vacant_port()
    process = rig.start([*ENVIRONMENT, *command(port)])

    def accepts() -> bool:
        if process.exits_within(0):
            raise process.failure("exited at start")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    wait_until(f"{command(port)[0]} to listen", accepts)
    return port


def vacant_port() -> int:
    with socket.create_server((HOST, 0)) as vacancy:
        return int(vacancy.getsockname()[1])
