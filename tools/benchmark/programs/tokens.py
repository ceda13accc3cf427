"""A model that is slow to load, and gives a token every so many milliseconds."""

import time
from collections.abc import Iterator

time.sleep(4)


def generate(milliseconds: int) -> Iterator[int]:
    for number in range(1000):
        yield number
        time.sleep(milliseconds / 1000)
