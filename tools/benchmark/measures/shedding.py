"""Whether shedding clients costs the supervisor in proportion to their number."""

from collections.abc import Iterator
from functools import partial

from rigging import procfs

from .. import servers
from ..checks import wait_until
from ..resp import Client, connect, encode
from ..results import Result, Row, ratio_at_most
from ..rig import Rig

SHED = 8000


def partial_requests(rig: Rig) -> Iterator[Result]:
    """the CPU time to shed 8,000 partial requests, against 800"""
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
            client = rig.enter_context(connect(door if head[:1] == b"P" else pool.socket))
            client.sendall(head + bytes(4000))
        wait_until("the requests to be read", lambda: held() >= count * 4000)
        config.write_text(f"max-buffered = {count * 400}")
        # Of the loop's thread alone, since the reload has one that ends.
        before = procfs.main_thread_cpu_seconds(pool.process.pid)
        admin.ask("RELOAD")
        wait_until("the requests to be shed", lambda: held() <= count * 400)
        spent = procfs.main_thread_cpu_seconds(pool.process.pid) - before
    return spent * 1000
