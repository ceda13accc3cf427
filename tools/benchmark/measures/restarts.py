"""Upgrades: one supervisor after another behind a listener that stays, as under systemd."""

import socket
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from rigging.waiting import PATIENCE

from ..checks import wait_until
from ..process import Command, Process
from ..results import Result, Row, at_most
from ..rig import PROGRAMS, Rig

RESTARTS = 10
CLIENTS = 8  # More than there are workers, so that some wait.
SERVER: Command = ["--worker-socket", "systemd", "--", sys.executable, PROGRAMS / "listening.py"]
DOORS: dict[str, Command] = {
    "--http": ["--interpreter", sys.executable, "--function", PROGRAMS / "functions.py:echo"],
    "--gateway": SERVER,
    "--listen": SERVER,
}


def under_load(rig: Rig) -> Iterator[Result]:
    """ten restarts under load behind an activated socket: HTTP, a gateway and --listen"""
    for door in DOORS:
        waits, failures = restart(rig, door)
        label = f"{RESTARTS} restarts behind {door}"
        yield Row(f"{label}, of {len(waits):,} requests", "failed", at_most(0), [len(failures)])
        yield Row(f"{label}, the longest wait", "ms", None, [max(waits) * 1000])


def restart(outer: Rig, door: str) -> tuple[list[float], list[object]]:
    waits: list[float] = []
    failures: list[object] = []
    done = Event()
    listener = outer.enter_context(socket.create_server(("127.0.0.1", 0)))
    host, port = listener.getsockname()

    def keep_asking(client: int) -> None:
        while not done.is_set():
            body, began = b'"%d-%d"' % (client, len(waits)), time.perf_counter()
            try:
                if not (response := post(host, port, body)).endswith(b"\r\n\r\n" + body):
                    failures.append(response)
            except OSError as error:
                failures.append(error)
            waits.append(time.perf_counter() - began)

    command: Command = [
        "sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh", outer.procpool,
        "serve", "--socket", outer.directory() / "procpool.sock", "--size", 2,
        "--max-overflow", 0, door, port, *DOORS[door]]
    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(keep_asking, number) for number in range(CLIENTS)]
        try:
            for number in range(RESTARTS + 1):
                with Process(command, stdin=listener.fileno()):
                    goal = len(waits) + 1000
                    wait_until("1,000 requests", lambda: len(waits) > goal)
                    if number == RESTARTS:
                        done.set()
                        for client in clients:
                            client.result()
        finally:
            done.set()
    if failures:
        print(f"{door}: the first failure was {failures[0]!r}", file=sys.stderr)
    return waits, failures


def post(host: str, port: int, body: bytes) -> bytes:
    with socket.create_connection((host, port), PATIENCE) as connection:
        connection.sendall(b"POST /call HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
        with connection.makefile("rb") as response:
            return response.read()
