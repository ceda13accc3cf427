"""Functions for --function."""

import time
from collections.abc import Iterator
from typing import Any


def echo(request: object) -> object:
    return request


def gush(request: bytes) -> Iterator[bytes]:
    """Tells the time, pauses, and then gives so many parts of so many bytes."""
    count, size = map(int, request.split())
    yield b"%f" % time.monotonic()
    time.sleep(0.5)
    for number in range(count):
        yield (b"%d" % number).ljust(size)


def echo_with_call(request: object, call: Any) -> object:
    return request if len(call.params) == 2 else None
