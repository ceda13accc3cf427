"""Runs the clients and the chaos together, and sees that every kind of each has happened."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from random import Random

from .bystander import Bystander
from .chaos import Chaos
from .checks import require
from .client import Client
from .http_client import HttpClient
from .keeping import KeepingClient
from .ledger import Ledger
from .liar import LIES
from .neighbour import Neighbour
from .pools import ALL_FAULTS, LEASED, POOLS, STDIO
from .restarts import Restarts
from .rig import Rig

OVERTIME = 300  # Seconds.
GATEWAYS = tuple(name for name, pool in POOLS.items() if pool.has_gateway)

# What is done, to which pools, by how many clients of each, with what mean pause in seconds.
# The long pauses are for visits that cost a worker.
TRAFFIC = (
    (Client.calls, STDIO, 4, 0.01),
    (Client.pipeline, STDIO, 2, 0.03),
    (HttpClient.http_calls, STDIO, 2, 0.01),
    (HttpClient.http_pipeline, STDIO, 1, 0.03),
    (Client.lease, LEASED, 2, 0.02),
    (Client.streams, ("function", "async"), 3, 0.01),
    (KeepingClient.retry_with_key, ("line", "function", "async"), 1, 0.2),
    (KeepingClient.submit, ("batch", "function", "async"), 1, 0.2),
    (KeepingClient.kept_lease, ("line", "function", "async"), 1, 0.1),
    (Client.streams, ("line",), 1, 0.05),
    (Client.gateway, ("server",), 4, 0.01),
    (Client.gateway, ("shared", "listen"), 4, 0.02),
    (Client.gateway, ("line",), 1, 0.2),
)
MISHAPS = (
    # A function answers in turn, so its death fails only one call.
    (Client.kill_in_batch, ("batch",), 1, 0.8),
    (Client.kill_in_stream, ("function", "async"), 1, 0.8),
    (Client.vanish_in_stream, ("line", "function", "async"), 1, 0.6),
    (KeepingClient.time_out, ("function", "async"), 1, 0.3),
    (KeepingClient.interrupt_kept_lease, ("function", "async"), 1, 0.5),
    (KeepingClient.forget_kept_lease, ("line", "function"), 1, 1.5),
    (Client.vanish_in_call, STDIO, 1, 0.4),
    (Client.vanish_in_pipeline, STDIO, 1, 0.8),
    (Client.vanish_in_sends, STDIO, 1, 2.0),
    (Client.vanish_in_lease, STDIO, 1, 0.6),
    (HttpClient.vanish_in_http, STDIO, 1, 0.4),
    (Client.vanish_in_gateway, GATEWAYS, 1, 0.5),
)
# What is done, with what mean pause.
NEIGHBOURS = ((Neighbour.flood_stderr, 2.0), (Neighbour.flood_stdout, 1.5),
              (Neighbour.vanish_in_reports, 1.0), (Neighbour.hoard, 1.5), (Neighbour.rush, 1.0))
CHAOS = ((Chaos.kill, 0.2), (Chaos.freeze, 0.5), (Chaos.reload, 1.0), (Chaos.resize, 0.7),
         (Chaos.kill_template, 2.0), (Chaos.freeze_template, 2.0))


class Load:
    def __init__(self, rig: Rig, ledger: Ledger, seed: int) -> None:
        self.traffic: Counter[str] = Counter()
        self.bystander = Bystander(rig)
        self._faults: Counter[str] = Counter()
        self._rig = rig
        self._ledger = ledger
        self._seeds = Random(seed)
        self._over = self._paused = False
        self._under_way = 0

    def faults(self) -> dict[str, int]:
        return {**self._faults, **{act: self._ledger.acts_run[act] for act in ALL_FAULTS},
                "exit-work": len(self._rig.workers_that_saved())}

    async def run(self, seconds: float, tick: Callable[[float], Awaitable[None]]) -> None:
        """`tick` is told how many seconds have passed."""
        async with asyncio.TaskGroup() as self._group:
            self._start()
            end = time.monotonic() + seconds
            # A slow machine gets overtime rather than a failure.
            while (now := time.monotonic()) < end or self._missing():
                require(now < end + OVERTIME, f"never happened: {', '.join(self._missing())}")
                await asyncio.sleep(0.25)
                self._ledger.read_logbook()
                await tick(seconds - (end - now))
            self._over = True

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        self._paused = True
        while self._under_way:
            await asyncio.sleep(0.05)
        yield
        self._paused = False

    def _missing(self) -> list[str]:
        return [kind for kind, count in {**self.traffic, **self.faults()}.items() if count == 0]

    def _start(self) -> None:
        for table, counts in ((TRAFFIC, self.traffic), (MISHAPS, self._faults)):
            for visit, pools, clients, pause in table:
                for pool in pools * clients:
                    client = KeepingClient(self._rig, self._ledger, pool, self._random())
                    self._repeat(partial(visit, client), pause, counts, f"{visit.__name__}/{pool}")
        self._repeat(self.bystander.call, 0.02, self.traffic, "calls/quiet")
        restarts = Restarts(self._rig, self._ledger, self._random())
        self._repeat(restarts.restart, 0.5, self.traffic, "submit/restarted")
        for nuisance, pause in NEIGHBOURS:
            neighbour = Neighbour(self._rig, self._random())
            self._repeat(partial(nuisance, neighbour), pause, self._faults, nuisance.__name__)
        for kind in LIES:
            neighbour = Neighbour(self._rig, self._random())
            self._repeat(partial(neighbour.lie, kind), 4.0, self._faults, f"lie/{kind}")
        for blow, pause in CHAOS:
            chaos = Chaos(self._rig, self._random())
            self._repeat(partial(blow, chaos), pause, self._faults, blow.__name__)

    def _repeat(self, action: Callable[[], Awaitable[int]], pause: float, counts: Counter[str],
                kind: str) -> None:
        async def loop(random: Random) -> None:
            while not self._over:
                await asyncio.sleep(random.uniform(0, 2 * pause))
                while self._paused:
                    await asyncio.sleep(0.05)
                self._under_way += 1
                done = await action()
                self._under_way -= 1
                counts[kind] += done

        counts[kind] = 0
        self._group.create_task(loop(self._random()))

    def _random(self) -> Random:
        """One for each actor, so that its choices do not depend on how the others are timed."""
        return Random(self._seeds.getrandbits(64))
