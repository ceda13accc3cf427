"""A second supervisor, which is stopped or killed again and again while it has kept calls."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from random import Random

from rigging.family import Family
from rigging.waiting import accepts

from . import worker
from .checks import in_time, require, until_none
from .ledger import Ledger
from .resp import Connection, Refusal, connect
from .rig import Rig

POOL = "default"


class Restarts:
    def __init__(self, rig: Rig, ledger: Ledger, random: Random) -> None:
        self._rig = rig
        self._ledger = ledger
        self._random = random
        self._endings = [signal.SIGKILL, signal.SIGTERM]
        self._socket = rig.directory / "restarts"
        self._family = Family("PROCPOOL_SOAK_RESTARTS", str(rig.directory))

    async def restart(self) -> int:
        """Returns how many of the calls got a reply."""
        ending = self._endings[0]
        self._endings.reverse()
        requests = [self._ledger.open(POOL, self._random.choice(("echo", "slow")), 100)
                    for _ in range(40)]
        tokens: dict[int, bytes] = {}
        replied: list[bool] = []

        async def submit(connection: Connection) -> None:
            for request in requests:
                connection.send("SUBMIT", POOL, request.text, "ONCE", request.id)
            # The rest may be at any step of their way to the disk.
            for request in requests[:self._random.randrange(len(requests))]:
                tokens[request.id] = await connection.receive(request)
            await asyncio.sleep(self._random.choice((0, 0.01, 0.1)))

        async def collect(connection: Connection) -> None:
            for request in requests:
                token = await connection.ask("SUBMIT", POOL, request.text, "ONCE", request.id)
                require(tokens.setdefault(request.id, token) == token,
                        f"wrong reply: {request} had {tokens[request.id]!r}, and then {token!r}")
                outcome = await connection.ask("RESULT", token, "WAIT", "FOREVER")
                lost = isinstance(outcome, Refusal) and outcome.code == "CRASHED"
                require(isinstance(outcome, bytes) or (lost and ending == signal.SIGKILL),
                        f"lost: after {ending.name}, {request} got {outcome}")
                replied.append(bool(self._ledger.answer(request, outcome)))

        await self._live(submit, ending)
        await self._live(collect, signal.SIGTERM)
        return sum(replied)

    async def _live(self, visit: Callable[[Connection], Awaitable[None]],
                    ending: signal.Signals) -> None:
        """One supervisor, from its start to its end."""
        process = self._family.start(
            [self._rig.binary, "serve", "--socket", self._socket, "--size", 2, "--max-overflow", 0,
             "--keep-results", "1h", "--keep-file", self._rig.directory / "restarts.db",
             "--log-level", "error", "--", sys.executable, "-ISB", worker.__file__, "line"],
            {**self._rig.environment, "LOGBOOK": str(self._rig.logbook),
             "TMPDIR": str(self._rig.directory)})

        async def not_listening() -> bool:
            require(process.poll() is None, "a supervisor did not start on the last one's file")
            return not accepts(self._socket)

        async def survivors() -> set[int]:
            return self._family.pids()

        try:
            await until_none("the supervisor is not listening", not_listening)
            async with connect(self._socket) as connection:
                await visit(connection)
                process.send_signal(ending)
            async with in_time("a supervisor with kept calls did not end"):
                status = await asyncio.to_thread(process.wait)
            require(status in (0, -signal.SIGKILL), f"a supervisor exited with status {status}")
            await until_none("processes outlived a supervisor", survivors)
        finally:
            self._family.kill_all()
