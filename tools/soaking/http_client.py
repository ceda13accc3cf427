"""One simulated client of the HTTP door."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from . import pools
from .checks import Violation, in_time, require
from .client import Client
from .ledger import Request, Verdict
from .resp import Connection, Refusal, connect

QUERIES = ("", "", "?nowait", "?wait=2ms", "?wait=forever", "?key=a&priority=low")
STATUSES = {"FAILED": 422, "CRASHED": 502, "BADREPLY": 502, "CALLTIMEOUT": 504,
            "FULL": 503, "WAITTIMEOUT": 503, "UNAVAILABLE": 503}
# A connection that holds a request this large, or its reply, may be closed for --max-buffered.
LARGE = 20_000

# The parts of a reply, and the error that ended it.
Outcome = tuple[list[bytes], Refusal | None]


class HttpClient(Client):
    async def http_calls(self) -> int:
        async with connect(pools.http_door(self._rig.directory)) as connection:
            count = 0
            for _ in range(10):
                replies, stays_open = await self._exchange(connection, [self._request()])
                count += replies
                if not stays_open:
                    break
            return count

    async def http_pipeline(self) -> int:
        async with connect(pools.http_door(self._rig.directory)) as connection:
            requests = [self._request() for _ in range(self._random.randint(2, 20))]
            return (await self._exchange(connection, requests, self._random.random() < 0.3))[0]

    async def vanish_in_http(self) -> int:
        async with connect(pools.http_door(self._rig.directory)) as connection:
            for request in self._abandoned(self._random.randrange(3)):
                connection.writer.write(self._encode(request))
            unfinished = self._ledger.open(self._pool, "echo", self._random.choice((100, 10**6)))
            self._ledger.close(unfinished, "half-sent", Verdict.DID_NOT_RUN)
            message = self._encode(unfinished)
            connection.writer.write(message[:self._random.randrange(1, len(message))])
            await self._linger()
        return 1

    def _encode(self, request: Request) -> bytes:
        lines = [f"POST /call/{self._pool}{self._random.choice(QUERIES)} HTTP/1.1"]
        if self._random.random() < 0.2:
            lines.append("Accept: text/event-stream")
        body = request.text
        if self._random.random() < 0.3:
            lines.append("Transfer-Encoding: chunked")
            cut = self._random.randrange(1, len(body))
            body = b"".join(b"%x\r\n%s\r\n" % (len(each), each)
                            for each in (body[:cut], body[cut:], b""))
        else:
            lines.append(f"Content-Length: {len(body)}")
        return "\r\n".join([*lines, "", ""]).encode() + body

    async def _exchange(self, connection: Connection, requests: Sequence[Request],
                        half_close: bool = False) -> tuple[int, bool]:
        """Returns how many got a reply, and whether the connection can be used again."""
        connection.writer.write(b"".join(map(self._encode, requests)))
        if half_close:
            connection.writer.write_eof()
        replies, answered, stays_open = 0, 0, False
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            for request in requests:
                async with in_time(f"unanswered: {request} is open"):
                    outcome, stays_open = await read_response(connection.reader)
                replies += self._judge(request, *outcome)
                answered += 1
        for request in requests[answered:]:
            require(any(len(each.text) > LARGE for each in requests),
                    f"unanswered: the connection of {request} was closed")
            self._ledger.close(request, "connection-closed", Verdict.MAY_HAVE_RUN)
        return replies, stays_open and answered == len(requests)

    def _judge(self, request: Request, parts: list[bytes], error: Refusal | None) -> bool:
        # Over HTTP, the error does not say when the request before or beside it was to blame.
        if error and error.code == "BADREPLY" and self._pool in ("nonce", *pools.BATCHED):
            self._ledger.close(request, error.code, Verdict.MAY_HAVE_RUN)
            return False
        return bool(self._ledger.parts(request, parts, error))


async def read_response(reader: asyncio.StreamReader) -> tuple[Outcome, bool]:
    """The outcome, and whether the connection stays open."""
    head = await reader.readuntil(b"\r\n\r\n")
    require(head.startswith(b"HTTP/1.1 "), f"wrong reply: a response began {head[:200]!r}")
    status, stays_open = int(head.split()[1]), b"Connection: close" not in head
    if not (length := re.search(rb"Content-Length: (\d+)", head)):
        return await read_events(reader), stays_open
    body = await reader.readexactly(int(length[1]))
    return ([body], None) if status == 200 else ([], as_refusal(body, status)), stays_open


async def read_events(reader: asyncio.StreamReader) -> Outcome:
    stream = b""
    while size := int(await reader.readuntil(b"\r\n"), 16):
        stream += (await reader.readexactly(size + 2))[:-2]
    await reader.readexactly(2)
    events = [each for each in stream.split(b"\n\n") if each not in (b"", b":")]
    *parts, last = [re.sub(rb"(?m)^data: ", b"", event) for event in events]
    name, _, data = last.partition(b"\n")
    if name == b"event: done":
        return parts, None
    if name == b"event: error":
        return parts, as_refusal(data, json.loads(data)["status"])
    raise Violation(f"wrong reply: the events were {stream[:200]!r}")


def as_refusal(body: bytes, status: int) -> Refusal:
    problem = json.loads(body)
    require(STATUSES.get(problem["code"]) == status, f"wrong error: {status} for {problem}")
    require(b"flood" not in body, f"wrong error: it quotes stderr: {problem}")
    return Refusal(f"{problem['code']} {problem['detail']}")
