"""What a broken promise is, and how long one may take to be kept."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from rigging.waiting import PATIENCE


class Violation(Exception):
    """The supervisor did what it must not, or the run proved too little."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Violation(complaint)


@asynccontextmanager
async def in_time(complaint: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    except TimeoutError:
        raise Violation(f"{complaint} after {PATIENCE} s") from None


async def until_none(what: str, find: Callable[[], Awaitable[object]]) -> None:
    """Waits until `find` finds nothing."""
    deadline = time.monotonic() + PATIENCE
    while found := await find():
        require(time.monotonic() < deadline, f"{what}: {found}")
        await asyncio.sleep(0.05)
