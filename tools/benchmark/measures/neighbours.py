"""What a quiet pool's callers feel of the other pools of their supervisor."""

import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from rigging import procfs

from .. import servers
from ..checks import expect, wait_until
from ..resp import Client, Refusal, connect, encode
from ..results import Result, Row, at_most
from ..rig import PROGRAMS, REQUEST, WORKERS, Rig
from ..servers import Server

SECONDS = 2
PROCESSES = 4000
FILES = 100_000

# A supervisor, and what its default pool then does while the quiet one is timed.
Scene = tuple[Server, Callable[[], None]]


def stalls(rig: Rig) -> Iterator[Result]:
    """a quiet pool's slowest call, beside a pool that makes work for the supervisor"""
    scenes = {
        "a flood of stderr": stderr_flood,
        f"the removal of {FILES:,} files": litter,
        f"--max-memory among {PROCESSES:,} processes": crowded_machine,
        "--until-line on a 200 kB line": long_line,
        "16 loading workers of 200 threads each": loading_threads,
        "a client that sends but will never read": deaf_sender,
    }
    for name, scene in scenes.items():
        (slowest,) = rig.interleave(partial(slowest_ms, rig, scene), rounds=3)
        yield Row(f"Slowest call beside {name}", "ms", at_most(100), slowest)


def beside_quiet_pool(rig: Rig, *settings: str | Path, size: int = WORKERS) -> Server:
    server = servers.procpool(rig, "--log-file", "/dev/null", "--pool", "quiet", "--size", "1",
                              "--shell", "exec cat", "--pool", "default", *settings, size=size)
    with Client(server.socket) as client:
        quiet_call_ms(client)
    return server


def quiet_call_ms(client: Client) -> float:
    time.sleep(0.001)
    began = time.perf_counter()
    expect("the quiet pool's reply", client.ask("CALL", "quiet", REQUEST), REQUEST.encode())
    return (time.perf_counter() - began) * 1000


def slowest_ms(outer: Rig, scene: Callable[[Rig], Scene]) -> float:
    with outer.nested() as rig:
        server, disturb = scene(rig)
        with Client(server.socket) as client, ThreadPoolExecutor(1) as thread:
            disturbance = thread.submit(disturb)
            slowest = quiet_call_ms(client)
            while not disturbance.done():
                slowest = max(slowest, quiet_call_ms(client))
            disturbance.result()
    return slowest


def keep_calling(server: Server) -> None:
    end = time.monotonic() + SECONDS
    with Client(server.socket) as client:
        while time.monotonic() < end:
            expect("the reply", client.ask(*server.echo, REQUEST), REQUEST.encode())


def stderr_flood(rig: Rig) -> Scene:
    server = beside_quiet_pool(rig, "--shell", "yes >&2 & exec cat")
    return server, partial(keep_calling, server)


def litter(rig: Rig) -> Scene:
    """Others end just before the worst, so that it finds the supervisor already at such work."""
    counts = [*[FILES // 10] * 11, FILES]
    server = beside_quiet_pool(rig, "--", sys.executable, PROGRAMS / "obliging.py",
                               size=len(counts))
    holder = rig.enter_context(Client(server.socket))
    leases = [holder.ask("CHECKOUT", "default") for _ in counts]
    for (lease, _, _), count in zip(leases, counts):
        holder.ask("SEND", lease, f"litter {count}")
    littered = [procfs.working_directory(pid) for _, pid, _ in leases]

    def retire_all() -> None:
        for lease, _, _ in leases:
            expect("the reply to CHECKIN", holder.ask("CHECKIN", lease, "FAIL"), 1)
        wait_until("the files to be removed", lambda: not any(map(Path.exists, littered)))

    return server, retire_all


def crowd_machine(rig: Rig) -> None:
    started = rig.directory() / "started"
    rig.start(["sh", "-c", f'for _ in $(seq {PROCESSES}); do sleep 600 & done; : > "$0"; wait',
               started])
    wait_until(f"{PROCESSES} processes", started.exists)


def crowded_machine(rig: Rig) -> Scene:
    crowd_machine(rig)
    server = beside_quiet_pool(rig, "--max-memory", "1G", "--", "cat")
    return server, partial(keep_calling, server)


def long_line(rig: Rig) -> Scene:
    server = beside_quiet_pool(rig, "--suffix", r"\ntheEND\n", "--until-line", "[a-z]+END$",
                               "--", "cat")

    def call() -> None:
        line = b"a" * 200_000
        with Client(server.socket) as client:
            try:
                expect("the reply", client.ask(*server.echo, line).split(), [line, b"theEND"])
            except Refusal as refusal:  # A stated limit is as good.
                expect("the error", refusal.code, b"BADREPLY")

    return server, call


def loading_threads(rig: Rig) -> Scene:
    server = beside_quiet_pool(rig, "--", sys.executable, "-c", f"""if True:
        import sys, threading, time
        for _ in range(200):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        time.sleep({2 * SECONDS})
        for line in sys.stdin: print(line, end="")""", size=16)
    time.sleep(SECONDS / 2)  # Making the threads takes both cores.

    def call_all() -> None:
        with Client(server.socket) as client:
            client.send(encode(*server.echo, REQUEST) * 16)
            for _ in range(16):
                expect("the reply", client.receive(), REQUEST.encode())

    return server, call_all


def deaf_sender(rig: Rig) -> Scene:
    server = beside_quiet_pool(rig, "--", "cat")

    def keep_sending() -> None:
        end = time.monotonic() + SECONDS
        with connect(server.socket) as connection, suppress(ConnectionError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            connection.shutdown(socket.SHUT_RD)
            while time.monotonic() < end:
                connection.sendall(encode("PING") * 100_000)

    return server, keep_sending
