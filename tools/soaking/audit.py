"""What must hold when the load is over, and when the supervisor has stopped."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Any

from procpool.wire import as_map
from rigging import procfs, signals
from rigging.waiting import PATIENCE

from .checks import require, until_none
from .pools import ALL_POOLS, MAX_OVERFLOW, POOLS, SIZE, STDIO
from .resp import Connection
from .rig import Rig

LONGEST_TURN = 2  # Seconds, with those for which the load keeps the supervisor off a core.


class Audit:
    """A supervisor tidies up in its own time, so each check waits for what it wants to see."""

    def __init__(self, rig: Rig, admin: Connection) -> None:
        self._rig = rig
        self._admin = admin
        self._descriptors: Counter[str] = Counter()
        self._must_save: set[int] = set()

    async def before_load(self) -> None:
        await self._await_rest()
        self._descriptors = self._rig.descriptors()

    async def after_load(self) -> None:
        metrics = (await self._admin.ask("METRICS")).decode()
        turn = float(metrics.partition("\nprocpool_longest_turn_seconds ")[2].split()[0])
        print(f"the longest turn of the loop took {turn * 1000:.0f} ms")
        require(turn < LONGEST_TURN, f"the loop stood still for {turn} s")
        await self._await_rest()
        for pool in POOLS:  # Descriptors can only be compared at the same sizes.
            await self._admin.ask("RESIZE", pool, SIZE, 0 if POOLS[pool].listens else MAX_OVERFLOW)
        await self._await_rest()
        await until_none("zombies", self._zombies)
        await until_none("orphans", self._orphans)
        await until_none("processes that are listed but dead", self._ghosts)
        await until_none("leaked descriptors", self._leaked_descriptors)
        await until_none("leaked directories", self._leaked_directories)
        awake = {process.pid for process in self._rig.family.members() if process.state != "T"}
        self._must_save = await self._workers(STDIO) & awake

    async def stop(self) -> None:
        rig = self._rig
        stopped = await asyncio.to_thread(signals.end, rig.process, PATIENCE)
        require(stopped, "the supervisor did not stop")
        status = rig.process.returncode
        require(status == 0, f"the supervisor exited with status {status}")
        require(not rig.sanitizer_reports(), "a sanitizer made a report")
        await until_none("processes outlived the supervisor", self._survivors)
        cut_short = self._must_save - set(rig.workers_that_saved())
        require(not cut_short, f"the stop cut short the exit work of workers {cut_short}")
        left = [*rig.temp.iterdir(), *rig.directory.glob("*.sock*")]
        require(not left, f"files outlived the supervisor: {left}")

    async def _await_rest(self) -> None:
        await until_none("pools are not at their size", self._restless_pools)

    async def _restless_pools(self) -> dict[str, dict[str, Any]]:
        statuses = {pool: as_map(await self._admin.ask("STATUS", pool)) for pool in ALL_POOLS}
        return {pool: status for pool, status in statuses.items()
                if status["idle"] != status["size"]
                or any(status[count] for count in ("busy", "starting", "stopping", "waiting"))}

    async def _workers(self, pools: Iterable[str] = ALL_POOLS) -> set[int]:
        return {as_map(worker)["pid"] for pool in pools
                for worker in await self._admin.ask("WORKERS", pool)}

    async def _leaders(self) -> set[int]:
        """Those of all groups that should be there: the workers, and the one template."""
        status = as_map(await self._admin.ask("STATUS", "preloaded"))
        return await self._workers() | {status["template_pid"] or 0}

    async def _zombies(self) -> list[procfs.Stat]:
        return [process for process in procfs.stats(procfs.all_pids())
                if process.state == "Z" and process.parent == self._rig.process.pid]

    async def _orphans(self) -> list[procfs.Stat]:
        groups = {self._rig.process.pid, *await self._leaders()}
        # One that left its group may live until the supervisor stops.
        return [process for process in self._rig.family.members() if process.group not in groups
                and not (process.name == "sleep" and process.group == process.pid)]

    async def _ghosts(self) -> set[int]:
        return await self._leaders() - self._rig.family.pids()

    async def _leaked_descriptors(self) -> dict[str, int]:
        # The supervisor keeps these files of a worker open once it has had to look at it.
        watched = Counter(f"/proc/{pid}/{name}" for pid in await self._workers()
                          for name in ("syscall", "stat"))
        return dict(self._rig.descriptors() - (self._descriptors | watched))

    async def _leaked_directories(self) -> int:
        # A fork keeps that of its template, which may have been killed since.
        needed = len(await self._leaders()) + len(await self._workers(["preloaded"]))
        return max(0, len(list(self._rig.temp.glob("*/*"))) - needed)

    async def _survivors(self) -> list[procfs.Stat]:
        return self._rig.family.members()
