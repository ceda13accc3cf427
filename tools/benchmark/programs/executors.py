"""Times one kind of process pool, and prints the figure.

usage: executors.py procpool|standard|forkserver|loky|pebble TRIAL WORKERS
"""
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

KIND, TRIAL, WORKERS = sys.argv[1], sys.argv[2], int(sys.argv[3])

if TRIAL.startswith(("array", "frame", "fresh")):
    import numpy
    import pandas

if KIND == "procpool":
    import procpool
else:
    import concurrent.futures.process
    import multiprocessing


def same(value: Any) -> Any:
    return value


def make(**options: Any) -> Any:
    if KIND == "procpool":
        return procpool.Executor(WORKERS, **options)
    if KIND == "loky":
        import loky
        return loky.ProcessPoolExecutor(WORKERS)
    if KIND == "pebble":
        import pebble
        return pebble.ProcessPool(WORKERS)
    context = multiprocessing.get_context(KIND) if KIND == "forkserver" else None
    return concurrent.futures.ProcessPoolExecutor(WORKERS, context, **options)


def seconds(work: Callable[[], Any], check: Callable[[Any], object]) -> float:
    began = time.perf_counter()
    result = work()
    took = time.perf_counter() - began
    if not check(result):
        sys.exit(f"{KIND} gave a wrong result in {TRIAL}")
    return took


def rate(work: Callable[[range], list[int]], count: int) -> float:
    return count / seconds(lambda: work(range(count)), lambda got: got == list(range(count)))


def measure() -> float:
    began = time.perf_counter()
    with make(**{"max_tasks_per_child": 1} if TRIAL == "fresh" else {}) as pool:
        def submit(value: Any) -> Any:
            return pool.schedule(same, [value]) if KIND == "pebble" else pool.submit(same, value)

        def all_at_once(numbers: range) -> list[int]:
            return [future.result() for future in list(map(submit, numbers))]

        seconds(lambda: submit(1).result(), lambda got: got == 1)
        if TRIAL == "start":
            return 1000 * (time.perf_counter() - began)
        if TRIAL == "fresh":
            return rate(all_at_once, 200 if KIND == "procpool" else 8)
        all_at_once(range(1000))  # Until every worker has started.
        if TRIAL == "submit":
            return rate(all_at_once, 10_000)
        if TRIAL == "single":
            return rate(lambda numbers: [submit(each).result() for each in numbers], 2000)
        if TRIAL == "chunks":
            return rate(lambda numbers: list(pool.map(same, numbers, chunksize=1000)), 1_000_000)
        if TRIAL == "million":
            rate(all_at_once, 1_000_000)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        shape, megabytes = TRIAL.split("-")
        grid = numpy.arange(int(megabytes) * 125_000.0).reshape(-1, 10)
        value = grid if shape == "array" else pandas.DataFrame(grid)
        count = max(2, 100 // int(megabytes))
        # The sum reads every page, which mapping the result has not done.
        total = sum(seconds(lambda: numpy.asarray(submit(value).result()).sum(),
                            grid.sum().__eq__) for _ in range(count))
        return count / total


if __name__ == "__main__":
    print(measure())
