"""Real servers: PHP on one listener, and Express and WebSockets on shared workers."""

import asyncio
import getpass
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .. import servers
from ..checks import PATIENCE, Failure, Skipped, expect, wait_until
from ..load import wrk, wrk_command
from ..process import Process
from ..resp import Client, Refusal, as_map
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least
from ..rig import PROGRAMS, WORKERS, Rig
from .gateway import compare_with_php_fpm, get

SCRIPTS = [("hello world", "hello.php", 0.95), ("a 5 ms script", "slow.php", 1.0)]
SHARED_WORKERS = 2
CONNECTIONS = 100
WEBSOCKETS = 1000
DEBIAN_MODULES = Path("/usr/share/nodejs")
NODE_VARIABLES = (f"NODE_PATH={DEBIAN_MODULES}", "NODE_ENV=production")


@dataclass(frozen=True)
class Site:
    server: servers.Server
    url: str
    code: Path  # A copy of a file that each worker loads when it starts.

    def ask(self, *words: str) -> Any:
        with Client(Path(f"{self.server.socket}.admin")) as admin:
            return admin.ask(*words)

    def pids(self) -> set[int]:
        workers = map(as_map, self.ask("WORKERS", "default"))
        return {worker["pid"] for worker in workers if worker["state"] != b"stopping"}

    def upheavals(self) -> Iterator[Callable[[], object]]:
        """Five reloads, a resize up and down, and a deploy that cannot start."""
        size = len(self.pids())
        yield from [self.reload] * 5
        yield from (partial(self.ask, "RESIZE", "default", str(n)) for n in (size + 1, size))
        yield self.deploy_broken_code

    def reload(self) -> None:
        old = self.pids()
        self.ask("RELOAD")
        expect("workers that outlived a reload", self.pids() & old, set())

    def deploy_broken_code(self) -> None:
        self.code.write_text("<?php this is ( no program")
        try:
            self.ask("RELOAD")
        except Refusal:
            return
        raise Failure(f"the reload of a broken {self.code.name} succeeded")


def against_php_fpm(rig: Rig) -> Iterator[Result]:
    """php-cgi with --listen and --preload against php-fpm, both behind nginx"""
    yield from compare_with_php_fpm(rig, "One listener", php(rig).url, SCRIPTS)


def against_pm2(rig: Rig) -> Iterator[Result]:
    """Express on two shared workers against pm2's cluster"""
    urls = [pm2(rig), express(rig).url]
    for url in urls:
        expect(url, get(url), b"Hello, world!\n")
        wrk(url, CONNECTIONS, seconds=2)  # For Node's compiler to warm up.
    theirs, ours = rig.interleave(*(partial(wrk, url, CONNECTIONS, seconds=2) for url in urls))
    yield from compare_speeds(f"Express that waits 50 ms, {CONNECTIONS} connections",
                              ratio_at_least(0.9), ours, "pm2", theirs)


def websockets(rig: Rig) -> Iterator[Result]:
    """1,000 open WebSockets on two workers, through reloads, a resize and a broken deploy"""
    site = shared(rig, sys.executable, "websocket_echo.py", "--call-timeout", "forever")
    at_first, in_upheavals, misplaced = asyncio.run(keep_websockets_open(site))
    yield Row(f"{WEBSOCKETS:,} WebSockets on two workers", "failed", at_most(0), [at_first])
    yield Row("WebSockets that are opened after a reload", "on old workers", at_most(0),
              [misplaced])
    yield Row("WebSockets through upheavals", "failed", at_most(0), [in_upheavals])


def upheavals(rig: Rig) -> Iterator[Result]:
    """PHP and Express under load, through five reloads, a resize and a broken deploy"""
    for name, start, page in (("PHP", php, "/slow.php"), ("Express", express, "/")):
        with rig.nested() as inner:
            site = start(inner)
            # Connections that are kept stay with the first workers, so half of the load keeps none.
            with (load(site.url + page) as kept,
                  load(site.url + page, "--header", "Connection: close") as fresh):
                for upheaval in site.upheavals():
                    time.sleep(0.5)
                    upheaval()
                time.sleep(0.5)
            yield Row(f"{name} through upheavals", "failed", at_most(0),
                      [kept["failures"] + fresh["failures"]])


def php(rig: Rig) -> Site:
    rig.need("php-cgi", "wrk")
    library = copy(rig, "library.php")
    listener = library.with_name("php.sock")
    server = servers.procpool(rig, "--preset", "php-cgi", "--listen", listener, "--preload",
                              "--", "php-cgi", "-d", f"opcache.preload={library}",
                              "-d", f"opcache.preload_user={getpass.getuser()}", size=WORKERS)
    return Site(server, servers.nginx(rig, listener), library)


def express(rig: Rig) -> Site:
    need_express(rig)
    return shared(rig, "node", "express_app.js", "--probe-http", "/",
                  *(word for variable in NODE_VARIABLES for word in ("--env", variable)))


def shared(rig: Rig, interpreter: str, program: str, *settings: str) -> Site:
    code, address = copy(rig, program), f"127.0.0.1:{vacant_port()}"
    server = servers.procpool(rig, "--worker-socket", "port", "--concurrency", str(WEBSOCKETS),
                              "--gateway", address, "--gateway-http", *settings,
                              "--", interpreter, code, size=SHARED_WORKERS)
    return Site(server, f"http://{address}", code)


def pm2(rig: Rig) -> str:
    """Returns its URL. pm2-runtime is pm2 in the foreground, so it leaves no daemon."""
    need_express(rig)
    if not shutil.which("pm2-runtime"):
        raise Skipped("it needs pm2, from npm")
    port = vacant_port()
    process = rig.start(["env", f"PM2_HOME={rig.directory()}", "PM2_DISABLE_VERSION_CHECK=1",
                         f"PORT={port}", *NODE_VARIABLES, "pm2-runtime", "--instances",
                         SHARED_WORKERS, PROGRAMS / "express_app.js"])
    url, pids = f"http://127.0.0.1:{port}", set()

    def all_have_answered() -> bool:
        if process.exits_within(0.05):
            raise process.failure("exited at start")
        with suppress(OSError):
            pids.add(get(f"{url}/pid"))
        return len(pids) == SHARED_WORKERS

    wait_until("pm2's workers", all_have_answered)
    return url


@contextmanager
def load(url: str, *flags: str) -> Iterator[dict[str, float]]:
    """Runs wrk during the block. Gives a dictionary that holds its report afterwards."""
    report: dict[str, float] = {}
    command = [*wrk_command(url, CONNECTIONS // 2, 2 * PATIENCE), "--timeout", PATIENCE, *flags]
    with tempfile.TemporaryFile() as output, Process(command, stdout=output) as process:
        yield report
        if process.exits_within(0):
            raise process.failure("ended too early")
        os.kill(process.pid, signal.SIGINT)
        process.finish()
        output.seek(0)
        report.update(json.loads(output.readlines()[-1]))
    expect(f"whether {url} answered at all", report["per_second"] > 0, True)


async def keep_websockets_open(site: Site) -> tuple[int, int, int]:
    """How many failed at first, failed in the upheavals, and were opened on a retired worker."""
    from websockets.client import connect  # Late, since only this measure needs it.

    async def open_one() -> Any:
        return await connect(site.url.replace("http", "ws"), open_timeout=PATIENCE,
                             compression=None)

    async def open_many(count: int) -> list[Any]:
        attempts = [open_one() for _ in range(count)]
        return list(await asyncio.gather(*attempts, return_exceptions=True))

    async def echo(connection: Any) -> int:
        await connection.send(message := str(id(connection)))
        reply, pid = (await asyncio.wait_for(connection.recv(), PATIENCE)).split()
        expect("the echo", reply, message)
        return int(pid)

    async def answerers(connections: list[Any]) -> list[int | None]:
        pids = await asyncio.gather(*map(echo, connections), return_exceptions=True)
        return [pid if isinstance(pid, int) else None for pid in pids]

    connections = await open_many(WEBSOCKETS)
    at_first = (await answerers(connections)).count(None)
    misplaced = 0
    for upheaval in site.upheavals():
        running = asyncio.create_task(asyncio.to_thread(upheaval))
        await answerers(connections)
        await running
        newcomers = await open_many(10)
        pids = site.pids()
        misplaced += sum(pid not in (None, *pids) for pid in await answerers(newcomers))
        connections += newcomers
    in_upheavals = (await answerers(connections)).count(None) - at_first
    await asyncio.gather(*(each.close() for each in connections if not isinstance(each, Exception)))
    return at_first, in_upheavals, misplaced


def need_express(rig: Rig) -> None:
    rig.need("node", "wrk")
    if not (DEBIAN_MODULES / "express").exists():
        raise Skipped("it needs node-express")


def copy(rig: Rig, program: str) -> Path:
    return Path(shutil.copy(PROGRAMS / program, rig.directory()))


def vacant_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as vacancy:
        return int(vacancy.getsockname()[1])
