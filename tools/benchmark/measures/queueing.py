"""Who gets which worker: PRIORITY under a long queue, and KEY across a resize."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from .. import servers
from ..checks import Failure, expect, wait_until
from ..resp import Client, connect, encode
from ..results import Result, Row, at_most, ratio_at_most
from ..rig import PROGRAMS, Rig

LOW_CALLS = 10_000
SPARE = 500  # More than are served while the high ones are timed.
REQUEST = "sleep 0.02"
KEYS = 100


def priority(rig: Rig) -> Iterator[Result]:
    """the longest wait of 30 high calls behind 10,000 low ones, against one call's time"""
    (trials,) = rig.interleave(partial(wait_and_call_ms, rig), rounds=3)
    waits, calls = zip(*trials)
    yield Row(f"A high call's wait, behind {LOW_CALLS:,} low ones", "ms", ratio_at_most(2),
              waits, "a call's time", calls)


def wait_and_call_ms(outer: Rig) -> tuple[float, float]:
    with outer.nested() as rig:
        pool = servers.procpool(rig, "--max-waiting", str(2 * LOW_CALLS), "--wait-timeout",
                                "forever", "--", sys.executable, PROGRAMS / "obliging.py", size=1)
        client = rig.enter_context(Client(pool.socket))

        def high_call_ms() -> float:
            began = time.perf_counter()
            expect("the reply", client.ask(*pool.echo, REQUEST, "PRIORITY", "high"),
                   REQUEST.encode())
            return (time.perf_counter() - began) * 1000

        call_ms = median(high_call_ms() for _ in range(9))
        lease = client.ask("CHECKOUT", "default")[0]
        # A connection has only one place in this pool's queue.
        for _ in range(LOW_CALLS + SPARE):
            rig.enter_context(connect(pool.socket)).sendall(
                encode(*pool.echo, REQUEST, "PRIORITY", "low"))
        wait_until("the queue", lambda: client.count("waiting") == LOW_CALLS + SPARE)
        client.ask("CHECKIN", lease)
        slowest_ms = max(high_call_ms() for _ in range(30))
        if client.count("waiting") < LOW_CALLS:
            raise Failure("the queue ran too short")
    return slowest_ms - call_ms, call_ms


def keys(rig: Rig) -> Iterator[Result]:
    """how many of 8 workers a KEY reaches, and how many keys a ninth worker moves"""
    pool = servers.procpool(rig, "--shell", "while read -r _; do echo $$; done", size=8)
    admin = rig.enter_context(Client(pool.socket.with_name(f"{pool.socket.name}.admin")))

    def workers_of(key: int) -> set[bytes]:
        return {admin.ask(*pool.echo, "", "KEY", f"user-{key}") for _ in range(10)}

    before = [workers_of(key) for key in range(KEYS)]
    expect("the workers that got a key", len(set().union(*before)), 8)
    admin.ask("RESIZE", "default", "9")
    moved = sum(workers_of(key) != workers for key, workers in enumerate(before))
    yield Row(f"Most workers that one of {KEYS} keys reaches", "workers", at_most(1),
              [max(map(len, before))])
    yield Row(f"Keys of {KEYS} that a ninth worker moves", "keys", at_most(KEYS // 5 - 1), [moved])
