"""A pandas function. Run as a program, it answers its argument, or times bare forks of itself."""

import json
import os
import sys
import time

import pandas


def total(numbers: list[int]) -> int:
    return int(pandas.Series(numbers).sum())


def ms_for_a_fork(count: int) -> float:
    """The least that a fresh process for each call could cost."""
    began = time.perf_counter()
    for _ in range(count):
        if not os.fork():
            os._exit(total([1, 2, 3]) != 6)
        if os.wait()[1]:
            sys.exit("a fork failed")
    return (time.perf_counter() - began) * 1000 / count


if __name__ == "__main__":
    argument = json.loads(sys.argv[1])
    print(total(argument) if isinstance(argument, list) else ms_for_a_fork(argument))
