"""One simulated client, and the things that it can do."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

from . import pools, worker
from .checks import in_time, require
from .ledger import NO_WORKER, Ledger, Request, Stamp, Verdict
from .resp import Connection, Refusal, Word, connect, encode
from .rig import Rig

BANNERS = re.compile(rb"\A(?:%s)+" % worker.BANNER)
WORKER_PID = re.compile(r"CRASHED worker (\d+)")
FAULT_RATE = 0.02
MOST_DAEMONS = 5  # They stay until the supervisor stops.
OPTIONS: Sequence[Sequence[Word]] = ((), (), (), ("NOWAIT",), ("WAIT", 2), ("WAIT", "FOREVER"),
                                     ("PRIORITY", "high"), ("PRIORITY", "low"), ("KEY", "k"))


class Client:
    """Each public method is one visit. It returns how often it did what it came to do."""

    def __init__(self, rig: Rig, ledger: Ledger, pool: str, random: Random) -> None:
        self._rig = rig
        self._ledger = ledger
        self._pool = pool
        self._random = random

    async def calls(self) -> int:
        async with connect(self._rig.socket) as connection:
            return sum([await self._call(connection, 1) for _ in range(10)])

    async def pipeline(self) -> int:
        async with connect(self._rig.socket) as connection:
            return await self._call(connection, self._random.randint(2, 60),
                                    half_close=self._random.random() < 0.3)

    async def lease(self) -> int:
        async with connect(self._rig.socket) as connection:
            if not (granted := await self._checkout(connection)):
                return 0
            token, pid, address = granted
            requests = [self._request() for _ in range(self._random.randint(1, 6))]
            if address:
                stamps = [await self._visit(Path(address.decode()), each) for each in requests]
            else:
                stamps = await self._send(connection, token, requests)
            await self._checkin(connection, token, healthy=all(stamps))
        held = [stamp for stamp in stamps if stamp]
        # A request that failed between two replies may or may not have run.
        require(all(stamp.pid == pid for stamp in held)
                and all(a.serial < b.serial for a, b in pairwise(held))
                and (pools.POOLS[self._pool].shared
                     or all(a.serial + 1 == b.serial for a, b in pairwise(stamps) if a and b)),
                f"a lease did not have worker {pid} to itself, in order: {stamps}")
        return len(held)

    async def streams(self) -> int:
        async with connect(self._rig.socket) as connection:
            requests = [self._request() for _ in range(5)]
            return sum([bool(self._ledger.parts(each, *await self._stream(connection, each)))
                        for each in requests])

    async def kill_in_stream(self) -> int:
        request = self._ledger.open(self._pool, "killed", 0)
        async with connect(self._rig.socket) as connection:
            parts, ending = await self._stream(connection, request)
        self._ledger.parts(request, parts, ending)
        return bool(parts)

    async def kill_in_batch(self) -> int:
        """Large requests leave the end of the batch in the pipe, and small ones leave nothing."""
        size = self._random.choice((100, 20_000))
        requests = [self._ledger.open(self._pool, "killed" if place == 40 else "echo", size)
                    for place in range(50)]
        async with connect(self._rig.socket) as connection:
            for request in requests:
                connection.send("CALL", self._pool, request.text)
            replies = [await connection.receive(request) for request in requests]
        for request, reply in zip(requests, replies):
            self._ledger.answer(request, reply)
        losses = Counter(match[1] for reply in replies if isinstance(reply, Refusal)
                         and (match := WORKER_PID.match(reply.text)))
        # Only in a batch can one death fail two calls.
        return max(losses.values(), default=0) > 1

    async def gateway(self) -> int:
        request = self._request(pools.COMMON_FAULTS)
        return bool(await self._visit(pools.gateway(self._rig.directory, self._pool), request))

    async def vanish_in_call(self) -> int:
        async with connect(self._rig.socket) as connection:
            for request in self._abandoned(3):
                connection.send("CALL", self._pool, request.text)
            unfinished = self._ledger.open(self._pool, "echo", 100)
            self._ledger.close(unfinished, "half-sent", Verdict.DID_NOT_RUN)
            command = encode("CALL", self._pool, unfinished.text)
            connection.writer.write(command[:self._random.randrange(1, len(command) - 2)])
            await self._linger()
        return 1

    async def vanish_in_pipeline(self) -> int:
        async with connect(self._rig.socket) as connection:
            heard = [self._request() for _ in range(self._random.randint(1, 5))]
            for request in (*heard, *self._abandoned(40, self._random.choice((100, 30_000)))):
                connection.send("CALL", self._pool, request.text)
            for request in heard:
                self._ledger.answer(request, await connection.receive(request))
        return 1

    async def vanish_in_stream(self) -> int:
        async with connect(self._rig.socket) as connection:
            for request in self._abandoned(2, self._random.choice((100, 500_000))):
                token = await connection.ask("STREAM", self._pool, request.text)
                if isinstance(token, bytes) and self._random.random() < 0.5:
                    connection.send("NEXT", token)
                    break
            await self._linger()
        return 1

    async def vanish_in_sends(self) -> int:
        """Queues more than --max-buffered on a lease, from connections that do not stay."""
        async with connect(self._rig.socket) as owner:
            if not (granted := await self._checkout(owner)):
                return 0
            for _ in range(10):
                async with connect(self._rig.socket) as sender, in_time("SENDs are still not read"):
                    for request in self._abandoned(3, pools.MAX_BUFFERED // 20):
                        sender.send("SEND", granted[0], request.text)
                    with suppress(ConnectionError):  # It reads no reply, so it may be closed.
                        await sender.writer.drain()
            await self._checkin(owner, granted[0], healthy=True)
        return 1

    async def vanish_in_lease(self) -> int:
        async with connect(self._rig.socket) as connection:
            if not (granted := await self._checkout(connection)):
                return 0
            for request in self._abandoned(2):
                connection.send("SEND", granted[0], request.text)
            await self._linger()
        return 1

    async def vanish_in_gateway(self) -> int:
        async with connect(pools.gateway(self._rig.directory, self._pool)) as connection:
            for request in self._abandoned(1):
                connection.writer.write(request.text + self._random.choice((b"\n", b"")))
            await self._linger()
        return 1

    def _request(self, faults: Sequence[str] = ()) -> Request:
        if self._random.random() >= FAULT_RATE:
            # A few are larger than a pipe, so that they are caught half written.
            size = 200_000 if self._random.random() < 0.01 else self._random.randrange(200)
            return self._ledger.open(self._pool, "echo", size)
        run = self._ledger.acts_run
        choices = [fault for fault in faults or pools.POOLS[self._pool].faults
                   if fault != "daemon" or run[fault] < MOST_DAEMONS]
        # Those that have yet to happen go first, so that a short run has them all.
        fault = self._random.choice([each for each in choices if not run[each]] or choices)
        return self._ledger.open(self._pool, fault, 0)

    def _abandoned(self, count: int, size: int = 100) -> Iterator[Request]:
        for _ in range(count):
            request = self._ledger.open(self._pool, self._random.choice(("echo", "slow")), size)
            self._ledger.close(request, "abandoned", Verdict.MAY_HAVE_RUN)
            yield request

    async def _linger(self) -> None:
        await asyncio.sleep(self._random.choice((0, 0.002, 0.03)))

    async def _call(self, connection: Connection, depth: int, half_close: bool = False) -> int:
        requests = [self._request() for _ in range(depth)]
        for request in requests:
            connection.send("CALL", self._pool, request.text, *self._random.choice(OPTIONS))
        if half_close:
            connection.writer.write_eof()
        return sum([bool(self._ledger.answer(request, await connection.receive(request)))
                    for request in requests])

    async def _stream(self, connection: Connection, request: Request) -> tuple[list[bytes], object]:
        """The parts, and what ended them."""
        token = await connection.ask("STREAM", self._pool, request.text,
                                     *self._random.choice(OPTIONS))
        if not isinstance(token, bytes):
            return [], token
        parts = []
        while isinstance(part := await connection.ask("NEXT", token), bytes):
            parts.append(part)
            await self._linger()
        return parts, part

    async def _checkout(self, connection: Connection, *options: Word) -> Any:
        reply = await connection.ask("CHECKOUT", self._pool, *options,
                                     *self._random.choice(OPTIONS))
        if not isinstance(reply, Refusal):
            return reply
        require(reply.code in NO_WORKER, f"wrong error: CHECKOUT got {reply.text}")
        return None

    async def _checkin(self, connection: Connection, token: bytes, healthy: bool) -> None:
        ended = await connection.ask("CHECKIN", token, *([] if healthy else ["FAIL"]))
        require(ended in (0, 1), f"wrong reply: CHECKIN got {ended}")

    async def _send(self, connection: Connection, token: bytes,
                    requests: list[Request]) -> list[Stamp | None]:
        for request in requests:
            connection.send("SEND", token, request.text)
        return [self._ledger.answer(request, await connection.receive(request), leased=True)
                for request in requests]

    async def _visit(self, path: Path, request: Request) -> Stamp | None:
        data = b""
        # A leased worker's socket goes when the worker does, and a gateway resets those it refuses.
        with suppress(ConnectionError, FileNotFoundError):
            async with connect(path) as connection, in_time(f"unanswered: {request} is open"):
                connection.writer.write(request.text + b"\n")
                while not data.endswith(b"\n") and (more := await connection.reader.read(1 << 16)):
                    # On a gateway, what a worker prints first belongs to the connection.
                    data = BANNERS.sub(b"", data + more)
        return self._ledger.stream(request, data)
