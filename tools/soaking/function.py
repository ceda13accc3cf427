"""worker.py as generators, for --function. Their acts come in the middle of the stream."""

import atexit
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import worker

PART_SIZE = 20_000

logbook = worker.open_logbook()
worker.load()
atexit.register(worker.save)


def answer(request: bytes) -> Iterator[bytes]:
    act, reply = worker.record(request, logbook)
    head, space, rest = reply.partition(b" ")
    yield head + space
    worker.misbehave(act, 1)
    for start in range(0, len(rest), PART_SIZE):
        yield rest[start:start + PART_SIZE]


async def answer_beside_others(request: bytes) -> AsyncIterator[bytes]:
    import asyncio  # Here, since it would double the time that the other function takes to start.

    act, reply = worker.record(request, logbook)
    head, space, rest = reply.partition(b" ")
    yield head + space
    await asyncio.sleep(0.05 if act == "slow" else 0.001)
    while act == "deaf":
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(worker.AN_AGE)
    if act != "slow":
        worker.misbehave(act, 1)
    for start in range(0, len(rest), PART_SIZE):
        yield rest[start:start + PART_SIZE]
