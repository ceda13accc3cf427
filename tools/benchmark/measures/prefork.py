"""Real servers: PHP on one listener, and Express and WebSockets on shared workers."""

import asyncio
import getpass
import json
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rigging.signals import kill
from rigging.waiting import PATIENCE, free_port

from .. import servers
from ..checks import Failure, Skipped, expect
from ..load import wrk_command
from ..process import Process
from ..resp import Client, Refusal, as_map
from ..results import Result, Row, at_most
from ..rig import PROGRAMS, WORKERS, Rig
from .gateway import compare_with_php_fpm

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

    def changes(self) -> Iterator[Callable[[], object]]:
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


def websockets(rig: Rig) -> Iterator[Result]:
    """1,000 open WebSockets on two workers, through reloads, a resize and a broken deploy"""
    site = shared(rig, sys.executable, "websocket_echo.py", "--call-timeout", "forever")
    at_first, in_deploys, misplaced = asyncio.run(keep_websockets_open(site))
    yield Row(f"{WEBSOCKETS:,} WebSockets on two workers", "failed", at_most(0), [at_first])
    yield Row("WebSockets that are opened after a reload", "on old workers", at_most(0),
              [misplaced])
    yield Row("WebSockets through deploys", "failed", at_most(0), [in_deploys])


def deploys(rig: Rig) -> Iterator[Result]:
    """PHP and Express under load, through five reloads, a resize and a broken deploy"""
    for name, start, page in (("PHP", php, "/slow.php"), ("Express", express, "/")):
        with rig.nested() as inner:
            site = start(inner)
            with (load(site.url + page) as kept,
                  load(site.url + page, "--header", "Connection: close") as fresh):
                for change in site.changes():
                    time.sleep(0.5)
                    change()
                time.sleep(0.5)
            yield Row(f"{name} through deploys", "failed", at_most(0),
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
    code, address = copy(rig, program), f"127.0.0.1:{free_port()}"
    server = servers.procpool(rig, "--worker-socket", "port", "--concurrency", str(WEBSOCKETS),
                              "--gateway", address, "--gateway-http", *settings,
                              "--", interpreter, code, size=SHARED_WORKERS)
    return Site(server, f"http://{address}", code)


@contextmanager
def load(url: str, *flags: str) -> Iterator[dict[str, float]]:
    """Runs wrk during the block. Gives a dictionary that holds its report afterwards."""
    report: dict[str, float] = {}
    command = [*wrk_command(url, CONNECTIONS // 2, 2 * PATIENCE), "--timeout", PATIENCE, *flags]
    with tempfile.TemporaryFile() as output, Process(command, stdout=output) as process:
        yield report
        if process.exits_within(0):
            raise process.failure("ended too early")
        kill(process.pid, signal.SIGINT)
        process.finish()
        output.seek(0)
        report.update(json.loads(output.readlines()[-1]))
    expect(f"whether {url} answered at all", report["per_second"] > 0, True)


async def keep_websockets_open(site: Site) -> tuple[int, int, int]:
    """How many failed at first, failed in the deploys, and were opened on a retired worker."""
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
    for change in site.changes():
        running = asyncio.create_task(asyncio.to_thread(change))
        await answerers(connections)
        await running
        newcomers = await open_many(10)
        pids = site.pids()
        misplaced += sum(pid not in (None, *pids) for pid in await answerers(newcomers))
        connections += newcomers
    in_deploys = (await answerers(connections)).count(None) - at_first
    await asyncio.gather(*(each.close() for each in connections if not isinstance(each, Exception)))
    return at_first, in_deploys, misplaced


def need_express(rig: Rig) -> None:
    rig.need("node", "wrk")
    if not (DEBIAN_MODULES / "express").exists():
        raise Skipped("it needs node-express")


def copy(rig: Rig, program: str) -> Path:
    return Path(shutil.copy(PROGRAMS / program, rig.directory()))
