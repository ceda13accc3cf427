"""worker.py as a generator, for --function. Its acts come in the middle of the stream."""

import atexit
from collections.abc import Iterator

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
