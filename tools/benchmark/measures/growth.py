"""Whether a call costs more in a crowd ten times the size.

The cost is the supervisor's own CPU time. Elapsed time would also charge it for the load
generator's ten thousand sockets, and for the cold caches of a thousand workers.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .. import servers
from ..checks import expect, wait_until
from ..load import CONCURRENT
from ..process import one_core
from ..resp import Client, connect as open_socket, encode
from ..results import Result, Row, at_most, ratio_at_most
from ..rig import REQUEST, WORKERS, Rig
from ..servers import Server

# Makes some calls to a server, and says how many.
Work = Callable[[], int]

CROWD = 10_000
SHED = 8000


def idle_clients(rig: Rig) -> Iterator[Result]:
    """a call among 10,000 idle clients against 1,000, the memory of each, and shedding them"""
    kib_each = {}

    def among(count: int) -> tuple[Server, Work]:
        pool = servers.cat_pool(rig)
        before = pool.process.resident_kib()
        connect(rig, pool, count)
        kib_each[count] = (pool.process.resident_kib() - before) / count
        return pool, partial(steady_load, pool)

    yield tenfold(rig, CROWD, "idle clients", among)
    yield Row("Memory of an idle client", "KiB", at_most(4), [kib_each[CROWD]])
    yield from shedding(rig)


def shedding(rig: Rig) -> Iterator[Result]:
    heads = {"RESP": encode("ECHO", bytes(5000))[:-5002],
             "HTTP": b"POST /call HTTP/1.1\r\nContent-Length: 5000\r\n\r\n"}
    for name, head in heads.items():
        many, few = rig.interleave(
            *(partial(shedding_cost, rig, head, n) for n in (SHED, SHED // 10)), rounds=3)
        yield Row(f"Shedding {SHED:,} partial requests, {name}", "ms of CPU", ratio_at_most(15),
                  many, f"{SHED // 10:,}", few)


def shedding_cost(outer: Rig, head: bytes, count: int) -> float:
    """That many requests fit, and then a reload leaves room for a tenth of their bytes."""
    with outer.nested() as rig:
        door, config = rig.directory() / "http.sock", rig.directory() / "pool.toml"
        config.write_text("max-buffered = '1G'")
        pool = servers.procpool(rig, "--config", config, "--http", door, "--", "cat", size=1)
        admin = rig.enter_context(Client(pool.socket.with_name(pool.socket.name + ".admin")))

        def held() -> int:
            return int(admin.ask("METRICS").split(b"\nprocpool_buffered_bytes ")[1].split()[0])

        for _ in range(count):
            client = rig.enter_context(open_socket(door if head[:1] == b"P" else pool.socket))
            client.sendall(head + bytes(4000))
        wait_until("the requests to be read", lambda: held() >= count * 4000)
        config.write_text(f"max-buffered = {count * 400}")
        # Of the loop's thread alone, since the reload has one that ends.
        times = Path(f"/proc/{pool.process.pid}/schedstat")
        before = int(times.read_text().split()[0])
        admin.ask("RELOAD")
        wait_until("the requests to be shed", lambda: held() <= count * 400)
        spent = int(times.read_text().split()[0]) - before
    return spent / 1e6


def waiters(rig: Rig) -> Iterator[Result]:
    """a call in a queue of 10,000 against one of 1,000"""
    def among(count: int) -> tuple[Server, Work]:
        pool = servers.cat_pool(rig, "--wait-timeout", "60s", "--max-waiting", str(CROWD))
        holder, *clients = connect(rig, pool, 1 + count)
        return pool, lambda: sum(queue_up(pool, holder, clients) for _ in range(CROWD // count))

    yield tenfold(rig, CROWD, "waiters", among)


def workers(rig: Rig) -> Iterator[Result]:
    """a call to a pool of 1,000 workers against one of 100"""
    def among(count: int) -> tuple[Server, Work]:
        pool = servers.cat_pool(rig, size=count)
        return pool, partial(steady_load, pool)

    yield tenfold(rig, 1000, "workers", among)


def tenfold(rig: Rig, count: int, what: str, among: Callable[[int], tuple[Server, Work]]) -> Row:
    with one_core():
        many, few = rig.interleave(*(partial(cost, *among(n)) for n in (count, count // 10)))
    return Row(f"A call with {count:,} {what}", "µs of CPU", ratio_at_most(1.5),
               many, f"{count // 10:,}", few)


def cost(pool: Server, work: Work) -> float:
    before = pool.process.cpu_seconds()
    calls = work()
    return (pool.process.cpu_seconds() - before) / calls * 1e6


def connect(rig: Rig, pool: Server, count: int) -> list[Client]:
    """Each makes one call, so that any buffers kept for it are there to be counted."""
    clients = []
    for _ in range(count):
        client = rig.enter_context(Client(pool.socket))
        expect("the reply", client.ask(*pool.echo, REQUEST), REQUEST.encode())
        clients.append(client)
    return clients


def steady_load(pool: Server) -> int:
    CONCURRENT.run(pool)
    return CONCURRENT.calls


def queue_up(pool: Server, holder: Client, clients: list[Client]) -> int:
    """Holds every worker until all the clients wait, then lets the queue drain."""
    leases = [holder.ask("CHECKOUT", "default")[0] for _ in range(WORKERS)]
    call = encode(*pool.echo, REQUEST)
    for client in clients:
        client.send(call)
    wait_until(f"{len(clients)} waiters", lambda: holder.count("waiting") == len(clients))
    holder.send(b"".join(encode("CHECKIN", lease) for lease in leases))
    expect("the replies to CHECKIN", [holder.receive() for _ in leases], [1] * WORKERS)
    # Last first: asleep on that one, this process does not interrupt the drain at each reply.
    for client in reversed(clients):
        expect("the reply", client.receive(), REQUEST.encode())
    return len(clients)
