"""Clients that cancel their calls, and clients whose calls or leases outlive their connections."""

from typing import Any

from .checks import in_time, require
from .http_client import HttpClient
from .ledger import NO_WORKER, Request, Stamp, Verdict
from .resp import Refusal, connect


class KeepingClient(HttpClient):
    async def time_out(self) -> int:
        """Its own timeouts come at any moment of a call, and must harm no other."""
        async with connect(self._rig.socket) as connection:
            requests = [self._ledger.open(self._pool, act, 100) for act in ("echo", "slow", "echo")]
            for request in requests:
                connection.send("CALL", self._pool, request.text,
                                "TIMEOUT", self._random.choice((1, 2, 20, 50)))
            return sum([not self._ledger.answer(request, await connection.receive(request))
                        for request in requests])

    async def retry_with_key(self) -> int:
        """Sends a request until it has run, and drops the connection of most attempts."""
        request = self._request() if self._random.random() < 0.5 else self._ledger.open(
            self._pool, "slow", 100)
        command = ("CALL", self._pool, request.text, "ONCE", request.id)
        patience: tuple[str, ...] = ()
        async with in_time(f"{request} is still refused"):
            while True:
                async with connect(self._rig.socket) as connection:
                    connection.send(*command, *patience)
                    if self._random.random() < 0.6:
                        await self._linger()
                        continue
                    outcome = await connection.receive(request)
                    if isinstance(outcome, Refusal) and outcome.code in NO_WORKER:
                        # On a slow machine, the queue may always be longer than the usual wait.
                        patience = ("WAIT", "FOREVER")
                        await self._linger()
                        continue
                    again = await connection.ask(*command)
                    break
        # A lack of memory can spoil either attempt, whatever was kept.
        require(again == outcome or any(isinstance(each, Refusal) and "--max-buffered" in each.text
                                        for each in (outcome, again)),
                f"wrong reply: {request} got {outcome!r}, and then {again!r}")
        return bool(self._ledger.answer(request, outcome))

    async def submit(self) -> int:
        """Asks for the outcome on another connection, and may cancel first."""
        request = self._ledger.open(self._pool, self._random.choice(("echo", "slow")), 100)
        async with connect(self._rig.socket) as connection:
            token = await connection.ask("SUBMIT", self._pool, request.text)
        if isinstance(token, Refusal):
            return bool(self._ledger.answer(request, token))
        await self._linger()
        async with connect(self._rig.socket) as connection:
            if self._random.random() < 0.7:
                outcome = await connection.ask("RESULT", token, "WAIT", "FOREVER")
                return bool(self._ledger.answer(request, outcome))
            answers = [await connection.ask("CANCEL", token), await connection.ask("RESULT", token)]
        require(answers[0] == "OK" and getattr(answers[1], "code", None) == "CANCELLED",
                f"wrong reply: {request} was cancelled, and got {answers}")
        self._ledger.close(request, "cancelled", Verdict.MAY_HAVE_RUN)
        return 0

    async def kept_lease(self) -> int:
        """Each call has a connection of its own."""
        if not (granted := await self._keep_lease()):
            return 0
        stamps = [await self._step(granted, self._request()) for _ in range(4)]
        serials = [stamp.serial for stamp in stamps if stamp]
        require(serials == sorted(set(serials)), f"a kept lease ran out of order: {stamps}")
        async with connect(self._rig.socket) as connection:
            await self._checkin(connection, granted[0], healthy=all(stamps))
        return len(serials)

    async def interrupt_kept_lease(self) -> int:
        """The reply to a call that was given up must not reach the lease's next call."""
        if not (granted := await self._keep_lease()):
            return 0
        async with connect(self._rig.socket) as connection:
            for request in self._abandoned(2):
                connection.send("SEND", granted[0], request.text,
                                "TIMEOUT", self._random.choice((1, 20, 400)))
            await self._linger()
        survived = await self._step(granted, self._ledger.open(self._pool, "echo", 100))
        async with connect(self._rig.socket) as connection:
            await self._checkin(connection, granted[0], healthy=True)
        return bool(survived)

    async def forget_kept_lease(self) -> int:
        """It never comes back, and the pool must still return to its size."""
        return bool(await self._keep_lease())

    async def _keep_lease(self) -> Any:
        async with connect(self._rig.socket) as connection:
            return await self._checkout(connection, "KEEP")

    async def _step(self, granted: Any, request: Request) -> Stamp | None:
        token, pid, _ = granted
        async with connect(self._rig.socket) as connection:
            (stamp,) = await self._send(connection, token, [request])
        require(not stamp or stamp.pid == pid, f"a kept lease of worker {pid} got {stamp}")
        return stamp
