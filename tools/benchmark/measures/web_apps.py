"""The recipes for web apps: deploys under load, and what following requests costs."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from signal import SIGHUP

from rigging.signals import kill
from rigging.waiting import LOOPBACK, PATIENCE, free_port

from .. import servers
from ..checks import Failure, expect
from ..load import wrk
from ..process import output_of
from ..results import Result, Row, at_most, compare_speeds, ratio_at_least
from ..rig import Rig
from .http import need_module
from .prefork import need_express

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CODE = {"django": "urls.py", "fastapi": "app.py", "express": "app.js"}
ASGI = {"django": "asgi:application", "fastapi": "app:app"}
DEPLOYS = 20


class App:
    """A copy of a recipe, whose greeting has the number of its release."""

    def __init__(self, rig: Rig, name: str) -> None:
        need_express(rig) if name == "express" else need_module(name)
        self.rig, self.name, self.port = rig, name, free_port()
        self.directory = Path(shutil.copytree(EXAMPLES / name, rig.directory() / name))
        self.source = (self.directory / CODE[name]).read_text().replace(
            'app.get("/", ', 'app.all("/", ').replace(
            '@app.get("/")', '@app.api_route("/", methods=["GET", "POST"])')
        self.write("0")

    def write(self, release: str) -> None:
        (self.directory / CODE[self.name]).write_text(self.source.replace("Hello", release))
        shutil.rmtree(self.directory / "__pycache__", ignore_errors=True)

    def serve(self) -> Callable[[], object]:
        """Gives what reloads it."""
        self.rig.need("node" if self.name == "express" else "uvicorn", "wrk")
        server = servers.procpool(self.rig, "--config", self.directory / "pool.toml", "--cwd",
                                  self.directory, "--gateway", str(self.port), "--start-timeout",
                                  "5s", size=2)
        return partial(output_of, [self.rig.procpool, "reload", "--socket", server.socket])

    def serve_by_gunicorn(self) -> Callable[[], object]:
        self.rig.need("gunicorn")
        master = servers.listen(self.rig, [
            "gunicorn", "--chdir", self.directory, "--bind", f"{LOOPBACK}:{self.port}", "--workers",
            2, "--worker-class", "uvicorn.workers.UvicornWorker", ASGI[self.name]], self.port)
        return partial(kill, master.pid, SIGHUP)

    def behind_nginx(self) -> int:
        self.rig.need("/usr/sbin/nginx")
        port, config = free_port(), self.directory / "nginx.conf"
        config.write_text((EXAMPLES / "proxy/nginx.conf").read_text()
                          .replace("unix:web.sock", f"{LOOPBACK}:{self.port}")
                          .replace("unix:front.sock", f"{LOOPBACK}:{port}")
                          .replace("access.log", "off"))
        servers.listen(self.rig, ["/usr/sbin/nginx", "-e", "stderr", "-p", self.directory, "-c",
                                  config, "-g", "daemon off;"], port)
        return port


@dataclass
class Visits:
    release: int = 0  # The last whose reload has returned.
    running: bool = True
    served: int = 0
    failed: int = 0
    stale: int = 0

    def browse(self, port: int, method: str) -> None:
        with closing(HTTPConnection("localhost", port, timeout=PATIENCE)) as connection:
            while self.running:
                least = self.release
                try:
                    connection.request(method, "/", b"x" * 100 if method == "POST" else None)
                    self.stale += int(connection.getresponse().read().split(b",")[0]) < least
                    self.served += 1
                except (OSError, HTTPException, ValueError):
                    self.failed += 1
                    connection.close()
                time.sleep(0.005)


@contextmanager
def visitors(port: int) -> Iterator[Visits]:
    visits = Visits()
    with ThreadPoolExecutor(8) as threads:
        browsing = [threads.submit(visits.browse, port, each) for each in ["GET", "POST"] * 4]
        try:
            yield visits
        finally:
            visits.running = False
    for each in browsing:
        each.result()
    expect("whether any request was served", visits.served > 0, True)


def deploys(rig: Rig) -> Iterator[Result]:
    """20 deploys of Django, FastAPI and Express, under GETs and POSTs through nginx's keep-alive"""
    for name in CODE:
        with rig.nested() as inner:
            app = App(inner, name)
            reload = app.serve()
            with visitors(app.behind_nginx()) as visits:
                for release in range(1, DEPLOYS + 1):
                    app.write(str(release))
                    reload()
                    visits.release = release
                    time.sleep(0.1)
            yield Row(f"{name}, {DEPLOYS} deploys", "failed", at_most(0), [visits.failed])
            yield Row(f"{name}, after a reload", "got old code", at_most(0), [visits.stale])


def against_plain_gateway(rig: Rig) -> Iterator[Result]:
    """a hello world through --gateway-http on kept connections, against the plain gateway"""
    ports = []
    for flag in ("true", "false"):
        app = App(rig, "fastapi")
        config = app.directory / "pool.toml"
        config.write_text(config.read_text().replace("http = true", f"http = {flag}"))
        app.serve()
        ports.append(app.port)
    ours, theirs = rig.interleave(*(partial(wrk, f"http://localhost:{port}/") for port in ports))
    return compare_speeds("--gateway-http, FastAPI", ratio_at_least(0.85), ours, "plain gateway",
                          theirs)


def against_gunicorn(rig: Rig) -> Iterator[Result]:
    """Django and FastAPI against gunicorn with uvicorn workers: speed, and failures in a deploy"""
    for name in ASGI:
        with rig.nested() as inner:
            apps = App(inner, name), App(inner, name)
            reloads = apps[0].serve(), apps[1].serve_by_gunicorn()
            trials = [partial(wrk, f"http://localhost:{app.port}/") for app in apps]
            for trial in trials:  # So that every worker has loaded.
                trial()
            ours, theirs = inner.interleave(*trials, rounds=3)
            yield from compare_speeds(name, None, ours, "gunicorn", theirs)
            failures = [list(failures_in_deploys(*each)) for each in zip(apps, reloads)]
            for kind, our_count, their_count in zip(("good", "broken"), *failures):
                yield Row(f"{name}, a {kind} deploy", "failed", at_most(0), [our_count], "gunicorn",
                          [their_count])


def failures_in_deploys(app: App, reload: Callable[[], object]) -> Iterator[int]:
    port = app.behind_nginx()
    for release in ("1", '" oops "'):
        with visitors(port) as visits:
            time.sleep(0.2)
            app.write(release)
            with suppress(Failure):
                reload()
            time.sleep(2)
        yield visits.failed
