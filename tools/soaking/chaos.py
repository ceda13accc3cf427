"""What is done to the pools from outside."""

import asyncio
import signal
from random import Random

from procpool.wire import as_map

from .checks import require
from .pools import MAX_OVERFLOW, POOLS, SIZE
from .resp import Refusal, Word, connect
from .rig import Rig


class Chaos:
    """Each public method makes one attempt, and returns whether it took effect."""

    def __init__(self, rig: Rig, random: Random) -> None:
        self._rig = rig
        self._random = random

    async def kill(self) -> bool:
        with self._rig.family.handle(await self._victim()) as handle:
            return handle.send(signal.SIGKILL)

    async def freeze(self) -> bool:
        with self._rig.family.handle(await self._victim()) as handle:
            frozen = handle.send(signal.SIGSTOP)
            # Some wake before their call times out, some after, and the rest never.
            if self._random.random() < 0.5:
                await asyncio.sleep(self._random.uniform(0, 0.7))
                handle.send(signal.SIGCONT)
            return frozen

    async def kill_template(self) -> bool:
        return await self._signal_template(signal.SIGKILL)

    async def freeze_template(self) -> bool:
        return await self._signal_template(signal.SIGSTOP)

    async def reload(self) -> bool:
        one_or_all = [self._pool()] if self._random.random() < 0.5 else []
        return await self._order("RELOAD", *one_or_all)

    async def resize(self) -> bool:
        pool = self._pool()
        overflow = 0 if POOLS[pool].listens else self._random.randint(0, 2 * MAX_OVERFLOW)
        return await self._order("RESIZE", pool, self._random.randint(1, 2 * SIZE), overflow)

    def _pool(self) -> str:
        return self._random.choice(list(POOLS))

    async def _victim(self) -> int:
        """The pid of a worker, or 0, whose handle sends nothing."""
        async with connect(self._rig.socket) as connection:
            workers = await connection.ask("WORKERS", self._pool())
        return self._random.choice([as_map(worker)["pid"] or 0 for worker in workers] or [0])

    async def _signal_template(self, number: signal.Signals) -> bool:
        async with connect(self._rig.socket) as connection:
            status = as_map(await connection.ask("STATUS", "preloaded"))
        with self._rig.family.handle(status["template_pid"] or 0) as handle:
            return handle.send(number)

    async def _order(self, *words: Word) -> bool:
        async with connect(self._rig.admin_socket) as connection:
            reply = await connection.ask(*words)
        # It rightly fails when a new worker is killed before it is ready.
        failed = isinstance(reply, Refusal) and reply.code == "FAILED"
        require(failed or reply == "OK", f"wrong reply: {words} got {reply}")
        return not failed
