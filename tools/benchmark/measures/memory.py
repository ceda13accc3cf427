"""Whether --max-buffered holds. Each way of abusing it gets a supervisor of its own."""

import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from rigging import procfs
from rigging.waiting import is_readable

from .. import servers
from ..checks import Failure, expect, wait_until
from ..resp import Client, Refusal, connect, encode
from ..results import Result, Row, at_most
from ..rig import PROGRAMS, REQUEST, Rig
from ..servers import Server

CLIENTS = 20
LEASES = 8
MB = 1_000_000
# Seconds for which a client goes on trying to write. It outlasts the supervisor's patience with a
# client that does not read, after which that client is treated differently.
PERSISTENCE = 3
UPLOADS = 240

Abuse = Callable[[Rig, Server], None]


def hostile_clients(rig: Rig) -> Iterator[Result]:
    """the supervisor's peak memory under --max-buffered, whatever its clients do"""
    call = partial(encode, "CALL", "default")
    reports = b"METRICS\n" * 20_000
    abuses: dict[str, Abuse] = {
        "METRICS, then a hang-up": partial(hang_up, reports),
        "SENDs from connections that close": abandon_sends,
        "METRICS, a half-close and no reading": partial(stay, reports, half_close=True),
        "large replies and no reading": partial(stay, call(f"size {MB}") * 200),
        "large requests and no reading": partial(stay, call(bytes(MB)) * 30),
        "requests that never end": partial(stay, call(bytes(15 * MB))[:-3]),
        "calls of 15 MB": call_largest,
        "SENDs behind a slow one": pipeline_sends,
    }
    for name, abuse in abuses.items():
        (peaks,) = rig.interleave(partial(peak_mib, rig, abuse), rounds=1)
        yield Row(f"Peak memory: {name}", "MiB", at_most(80), peaks)
    yield from slow_uploads(rig)


def slow_uploads(rig: Rig) -> Iterator[Result]:
    size = 16 * MB
    post = b"POST /call HTTP/1.1\r\n"
    heads = {"RESP": encode("CALL", "default", bytes(size))[:-size - 2],
             "HTTP": post + b"Content-Length: %d\r\n\r\n" % size,
             "HTTP, chunked": post + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % size}
    for name, head in heads.items():
        (peaks,) = rig.interleave(partial(upload_peak_mib, rig, head, size), rounds=1)
        yield Row(f"Peak memory under 256M: {UPLOADS} slow uploads of 16 MB, {name}", "MiB",
                  at_most(320), peaks)


def upload_peak_mib(outer: Rig, head: bytes, size: int) -> float:
    """Each begins a little after the last, so that it gets the memory of one that was refused."""
    piece = bytes(size // 64)
    with outer.nested() as rig:
        door = rig.directory() / "http.sock"
        pool = servers.procpool(rig, "--max-buffered", "256M", "--http", door, "--", "cat", size=1)
        sending: dict[socket.socket, int] = {}
        begun = 0
        while begun < UPLOADS or sending:
            for _ in range(min(4, UPLOADS - begun)):
                client = rig.enter_context(connect(door if head[:1] == b"P" else pool.socket))
                client.sendall(head)
                sending[client] = size // len(piece) - 1  # It never ends.
                begun += 1
            for client in list(sending):
                client.sendall(piece)
                sending[client] -= 1
                if sending[client] == 0 or is_readable(client.fileno(), 0):
                    del sending[client]
        pool.check_echo()
        peak_kib = procfs.peak_kib(pool.process.pid)
    return peak_kib / 1024


def peak_mib(outer: Rig, abuse: Abuse) -> float:
    with outer.nested() as rig:
        pool = servers.procpool(rig, "--max-buffered", "16M", "--call-timeout", "forever",
                                "--", sys.executable, PROGRAMS / "obliging.py", size=LEASES)
        with rig.nested() as clients:
            abuse(clients, pool)
        with Client(pool.socket) as client:
            wait_until("the clients to be gone",
                       lambda: b"connected_clients:1\r" in client.ask("INFO"))
            wait_until("idle workers", lambda: client.count("idle") == LEASES)
            expect("the reply afterwards", client.ask(*pool.echo, REQUEST), REQUEST.encode())
        peak_kib = procfs.peak_kib(pool.process.pid)
    return peak_kib / 1024


def at_once(count: int, action: Callable[[int], object]) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(action, range(count)))


def offer(connection: socket.socket, data: bytes) -> None:
    """The supervisor is free to stop reading, or to close."""
    connection.settimeout(PERSISTENCE)
    with suppress(TimeoutError, ConnectionError):
        connection.sendall(data)


def hang_up(data: bytes, _: Rig, pool: Server) -> None:
    def visit(_: int) -> None:
        with connect(pool.socket) as connection:
            offer(connection, data)

    at_once(CLIENTS, visit)


def stay(data: bytes, rig: Rig, pool: Server, half_close: bool = False) -> None:
    connections = [rig.enter_context(connect(pool.socket)) for _ in range(CLIENTS)]
    at_once(CLIENTS, lambda number: offer(connections[number], data))
    for connection in connections if half_close else ():
        connection.shutdown(socket.SHUT_WR)
    if pool.process.exits_within(PERSISTENCE):
        raise pool.process.failure("died")


def busy_leases(rig: Rig, pool: Server, seconds: int) -> list[tuple[Client, bytes]]:
    owners = [rig.enter_context(Client(pool.socket)) for _ in range(LEASES)]
    leases = [(owner, owner.ask("CHECKOUT", "default")[0]) for owner in owners]
    for owner, lease in leases:
        owner.send(encode("SEND", lease, f"sleep {seconds}"))
    return leases


def abandon_sends(rig: Rig, pool: Server) -> None:
    leases = busy_leases(rig, pool, 3600)

    def visit(number: int) -> None:
        command = encode("SEND", leases[number][1], bytes(MB))
        for _ in range(60):
            with connect(pool.socket) as connection:
                offer(connection, command)

    at_once(LEASES, visit)


def pipeline_sends(rig: Rig, pool: Server) -> None:
    """Its clients do no wrong, so the measure fails if one is closed or loses its lease."""
    leases = busy_leases(rig, pool, 1)
    request = "size 1".ljust(3 * MB)

    def visit(number: int) -> None:
        owner, lease = leases[number]
        owner.send(encode("SEND", lease, request) * 5)
        expect("the reply", owner.receive(), b"sleep 1")
        for _ in range(5):
            try:
                expect("the reply", owner.receive(), b"x")
            except Refusal as refusal:
                expect("the error", refusal.code, b"FULL")
        expect("the reply to CHECKIN", owner.ask("CHECKIN", lease), 1)

    try:
        at_once(LEASES, visit)
    except ConnectionError as error:
        raise Failure(f"a client was closed for pipelining SENDs: {error}") from error


def call_largest(_: Rig, pool: Server) -> None:
    """There is room for one at a time, so most are refused, and some clients may be closed."""
    command = encode(*pool.echo, bytes(15 * MB))

    def visit(_: int) -> None:
        with Client(pool.socket) as client, suppress(ConnectionError, Failure):
            for _ in range(3):
                client.send(command)
                with suppress(Refusal):
                    client.receive()

    at_once(CLIENTS, visit)
