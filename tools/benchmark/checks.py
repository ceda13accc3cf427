"""What keeps a fast wrong answer, or no answer, out of the table."""

import time
from collections.abc import Callable

# Seconds that any one step may take before the benchmark gives up on it.
PATIENCE = 60


class Failure(Exception):
    """A measure that cannot be trusted."""


class Skipped(Exception):
    """A measure that cannot be taken here. It says what is missing."""


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise Failure(f"{what}: wanted {wanted!r:.200}, got {actual!r:.200}")


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE} s for {what}")
        time.sleep(0.002)
