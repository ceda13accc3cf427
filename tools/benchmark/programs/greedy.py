"""Functions that take as fast as they can, up to a bound, and write down each step and its time."""

import os
import time
from collections.abc import Callable

STEP_MIB = 4


def note_steps(path: str, count: int, step: Callable[[], int]) -> None:
    with open(path, "w", buffering=1) as notes:
        for _ in range(count):
            print(step(), time.monotonic(), file=notes)
    time.sleep(60)


def allocate(path: str) -> None:
    """Notes MiB."""
    taken = []

    def step() -> int:
        taken.append(b"x" * (STEP_MIB << 20))
        return STEP_MIB * len(taken)
    note_steps(path, 250, step)


def multiply(path: str) -> None:
    """Notes processes."""
    children = []

    def step() -> int:
        children.append(os.fork())
        if not children[-1]:
            time.sleep(60)
            os._exit(0)
        return len(children) + 1
    note_steps(path, 1000, step)
