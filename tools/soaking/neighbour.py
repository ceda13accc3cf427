"""Clients that ask the supervisor for more than their share of its time or memory."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, suppress
from random import Random

from .checks import in_time, require
from .hasty import ACTS
from .liar import LIES
from .pools import MAX_BUFFERED, runs_of_liars
from .resp import Refusal, connect, encode
from .rig import Rig


class Neighbour:
    """Each public method is one visit. It returns whether it did what it came to do."""

    def __init__(self, rig: Rig, random: Random) -> None:
        self._rig = rig
        self._random = random

    async def flood_stderr(self) -> bool:
        requests = [b"%d" % self._random.getrandbits(64) for _ in range(40)]
        served = 0
        async with connect(self._rig.socket) as connection:
            for request in requests:
                connection.send("CALL", "noisy", request)
            for request in requests:
                reply = await connection.receive("a call to the noisy pool")
                require(reply == request or is_refusal(reply, "FULL"),
                        f"wrong reply: the noisy pool gave {reply} for {request!r}")
                served += reply == request
        return served > 0

    async def flood_stdout(self) -> bool:
        async with connect(self._rig.socket) as connection:
            reply = await connection.ask("CALL", "gushing", "go")
        require(is_refusal(reply, "BADREPLY", "FULL"),
                f"wrong reply: the gushing pool gave {reply!r:.200}")
        return bool(reply.code == "BADREPLY")

    async def lie(self, kind: str) -> bool:
        """The lie runs once and fails, and an honest call beside it is not harmed."""
        name = f"{self._random.getrandbits(64):x}"
        honest = f"{name}-honest truth".encode()
        async with connect(self._rig.socket) as liar, connect(self._rig.socket) as other:
            other.send("CALL", "liars", honest)
            outcome = token = await liar.ask("STREAM", "liars", f"{name} {kind}")
            while isinstance(outcome, bytes):
                outcome = await liar.ask("NEXT", token)
            reply = await other.receive("an honest call beside a liar")
        require(reply == honest or is_refusal(reply, "FULL", "FAILED", "CALLTIMEOUT"),
                f"wrong reply: beside the lie {kind}, an honest call got {reply}")
        require(is_refusal(outcome, LIES[kind], "CALLTIMEOUT", "FULL", "FAILED"),
                f"wrong reply: the lie {kind} got {outcome}")
        runs = runs_of_liars(self._rig.directory) / name
        require(not runs.exists() or runs.stat().st_size <= 1, f"run twice: the lie {kind}")
        runs.unlink(missing_ok=True)
        runs.with_name(f"{name}-honest").unlink(missing_ok=True)
        return reply == honest and is_refusal(outcome, LIES[kind])

    async def rush(self) -> bool:
        """Calls are sent ahead, and yet each runs at most once, and only a culprit crashes."""
        run = f"rush-{self._random.getrandbits(64):x}"
        # A long rush is often refused for --max-buffered, before it has come to a crash.
        count = self._random.choice((60, 60, 600))
        acts = self._random.choices(list(ACTS), list(ACTS.values()), k=count)
        requests = [f"{run} {number} {act}".encode() for number, act in enumerate(acts)]
        async with connect(self._rig.socket) as connection:
            for request in requests:
                connection.send("CALL", "hasty", request)
            replies = [await connection.receive("a call to the hasty pool") for _ in requests]
        ledger = runs_of_liars(self._rig.directory) / run
        runs = Counter(map(int, ledger.read_text().split() if ledger.exists() else []))
        ledger.unlink(missing_ok=True)
        for number, (act, request, reply) in enumerate(zip(acts, requests, replies)):
            excuses = ("FULL", "FAILED", "CALLTIMEOUT", *["CRASHED"] * (act == "crash"))
            require(reply == request or is_refusal(reply, *excuses),
                    f"wrong reply: the hasty pool gave {reply} for {request!r}")
            require((reply == request) <= runs[number] <= (not is_refusal(reply, "FULL")),
                    f"run {runs[number]} times: {request!r}, which got {reply}")
        return any(is_refusal(reply, "CRASHED") for reply in replies)

    async def vanish_in_reports(self) -> bool:
        command = self._random.choice((b"METRICS\n", b"METRICS\n", b"WORKERS line\n"))
        async with connect(self._rig.socket) as connection:
            connection.writer.write(command * 5000)
            if self._random.random() < 0.5:
                connection.writer.write_eof()
            await asyncio.sleep(self._random.choice((0, 0.03)))
        return True

    async def hoard(self) -> bool:
        """Fills --max-buffered with requests that never end."""
        unfinished = encode("ECHO", bytes(MAX_BUFFERED // 10))[:-3]
        async with AsyncExitStack() as connections, in_time("a hoard is still not read"):
            # All at once, since each is read only once in a turn of the supervisor's loop.
            hoarders = [await connections.enter_async_context(connect(self._rig.socket))
                        for _ in range(12)]
            for hoarder in hoarders:
                hoarder.writer.write(unfinished)
            for hoarder in hoarders:
                with suppress(ConnectionError):  # It deserves to be closed.
                    await hoarder.writer.drain()
            await asyncio.sleep(self._random.uniform(0, 0.2))
        return True


def is_refusal(reply: object, *codes: str) -> bool:
    return isinstance(reply, Refusal) and reply.code in codes
