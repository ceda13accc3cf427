"""Connections to the supervisor, on which silence or a hang-up is a violation.

These read for themselves, since the soak's clients stop and vanish in the middle of a reply.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from procpool.wire import encode as encode

from .checks import Violation, in_time

Word = bytes | str | int


@dataclass
class Refusal:
    text: str

    @property
    def code(self) -> str:
        return self.text.split()[0]


@dataclass
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(self, *words: Word) -> None:
        self.writer.write(encode(*words))

    async def receive(self, asked: object) -> Any:
        try:
            async with in_time(f"unanswered: no reply to {asked}"):
                return await self._value()
        except (asyncio.IncompleteReadError, ConnectionError):
            raise Violation(f"unanswered: the connection closed on {asked}") from None

    async def ask(self, *words: Word) -> Any:
        self.send(*words)
        return await self.receive(words)

    async def _value(self) -> Any:
        line = await self.reader.readuntil(b"\r\n")
        match line[:1], line[1:-2]:
            case b"$", b"-1":
                return None
            case b"$", size:
                return (await self.reader.readexactly(int(size) + 2))[:-2]
            case b"*", count:
                return [await self._value() for _ in range(int(count))]
            case b":", number:
                return int(number)
            case b"+", text:
                return text.decode()
            case b"-", text:
                return Refusal(text.decode(errors="replace"))
        raise Violation(f"a reply is not RESP: {line[:200]!r}")


@asynccontextmanager
async def connect(path: Path) -> AsyncIterator[Connection]:
    """The connection ends abruptly with the block, whatever is still unsent or unread."""
    reader, writer = await asyncio.open_unix_connection(path)
    try:
        yield Connection(reader, writer)
    finally:
        if not writer.is_closing():
            writer.transport.abort()
