"""procpool.Sandbox, against a Jupyter kernel and against bubblewrap with a cold Python."""

import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

from procpool import Sandbox
from rigging import procfs
from rigging.waiting import PATIENCE

from .. import servers
from ..checks import Skipped, expect
from ..process import FAMILY
from ..results import Result, Row, ratio_at_most
from ..rig import Rig
from .confinement import BUBBLEWRAP

CORES = len(os.sched_getaffinity(0))
LIBRARIES = "pandas,matplotlib.pyplot"
FIRST_STEP = """
import pandas, matplotlib.pyplot
frame = pandas.DataFrame({"n": range(1000)})
int(frame.n.sum())"""
FIRST_VALUE = "499500"
STEPS = 500
SOLUTIONS = 500
LEASES = 100
KERNELS = 5  # A hundred would need over 10 GB, so their memory is worked out from these.
SOLUTION = "import sys\nprint(sum(map(int, sys.stdin.read().split())))"
PANDAS_SOLUTION = """import sys, pandas
print(pandas.Series(list(map(int, sys.stdin.read().split()))).sum())"""


def need_modules(*names: str) -> None:
    if missing := [name for name in names if not importlib.util.find_spec(name)]:
        raise Skipped(f"it needs {' and '.join(missing)} for {sys.executable}")


def open_box(rig: Rig, imports: str) -> tuple[servers.Server, Sandbox]:
    pool = servers.procpool(rig, "--preset", "python", "--interpreter", sys.executable, "--env",
                            f"IMPORTS={imports}", "--max-overflow", str(LEASES), size=CORES)
    return pool, rig.enter_context(Sandbox(socket=pool.socket))


class Kernel:
    """ipykernel, through jupyter_client."""

    def __enter__(self) -> Self:
        os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # Or its debugger prints a warning.
        manager: Any = importlib.import_module("jupyter_client.manager")
        self.manager, self.client = manager.start_new_kernel(
            env={**os.environ, **FAMILY.mark, "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"},
            stderr=subprocess.DEVNULL)
        self.pid: int = self.manager.provisioner.pid
        return self

    def __exit__(self, *_: object) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def value_of(self, code: str) -> str | None:
        messages: list[Any] = []
        self.client.execute_interactive(code, output_hook=messages.append, timeout=PATIENCE)
        return next((each["content"]["data"]["text/plain"] for each in messages
                     if each["msg_type"] == "execute_result"), None)


def against_jupyter(rig: Rig) -> Iterator[Result]:
    """a new lease's first result with pandas and matplotlib, and a trivial step, against Jupyter"""
    need_modules("pandas", "matplotlib", "ipykernel", "jupyter_client")
    _, box = open_box(rig, LIBRARIES)

    def measure(began: float, value_of: Callable[[str], str | None]) -> tuple[float, float]:
        expect("the first value", value_of(FIRST_STEP), FIRST_VALUE)
        first = time.perf_counter()
        for number in range(STEPS):
            expect("the value", value_of(f"{number} + 1"), str(number + 1))
        return (first - began) * 1000, (time.perf_counter() - first) * 1000 / STEPS

    def on_lease() -> tuple[float, float]:
        began = time.perf_counter()
        with box.lease() as python:
            return measure(began, lambda code: python.run(code).value)

    def in_kernel() -> tuple[float, float]:
        began = time.perf_counter()
        with Kernel() as kernel:
            return measure(began, kernel.value_of)

    ours, theirs = rig.interleave(on_lease, in_kernel)
    rows = [("From no lease to a first result, with pandas and matplotlib", 50),
            ("A trivial step on a lease", 10)]
    for index, (label, times) in enumerate(rows):
        yield Row(label, "ms", ratio_at_most(1 / times), [each[index] for each in ours],
                  "a Jupyter kernel", [each[index] for each in theirs])


def solutions(rig: Rig) -> Iterator[Result]:
    """small solutions, each in a fresh process, against bubblewrap with a cold Python"""
    need_modules("pandas")
    rig.need("bwrap")
    bubblewrap = list(map(str, BUBBLEWRAP))
    if subprocess.run([*bubblewrap, "true"], capture_output=True).returncode:
        raise Skipped("bubblewrap cannot make its namespaces here")
    threads = rig.enter_context(ThreadPoolExecutor(CORES))

    def each_takes(run: Callable[[str], str], count: int) -> float:
        began = time.perf_counter()
        outputs = list(threads.map(run, [f"{number} 1" for number in range(count)]))
        expect("the outputs", outputs, [f"{number + 1}\n" for number in range(count)])
        return (time.perf_counter() - began) * 1000 / count

    def cold(code: str, stdin: str) -> str:
        return subprocess.run([*bubblewrap, sys.executable, "-c", code], input=stdin, text=True,
                              env={**FAMILY.mark, "OPENBLAS_NUM_THREADS": "1"},
                              capture_output=True, timeout=PATIENCE).stdout

    # A cold start with pandas is so slow that fewer show its rate.
    for imports, code, cold_count, times in (("", SOLUTION, SOLUTIONS, 4),
                                             ("pandas", PANDAS_SOLUTION, SOLUTIONS // 25, 25)):
        with rig.nested() as inner:
            _, box = open_box(inner, imports)
            ours, theirs = rig.interleave(
                lambda: each_takes(lambda stdin: box.run(code, stdin=stdin).stdout, SOLUTIONS),
                lambda: each_takes(lambda stdin: cold(code, stdin), cold_count), rounds=3)
        yield Row(f"Each of {SOLUTIONS} small solutions{' with pandas' * bool(imports)}", "ms",
                  ratio_at_most(1 / times), ours, "bubblewrap and a cold Python", theirs)


def idle_leases(rig: Rig) -> Iterator[Result]:
    """the memory of 100 idle leases that each hold a small frame, against Jupyter kernels"""
    need_modules("pandas", "matplotlib", "ipykernel", "jupyter_client")

    def in_leases() -> float:
        with rig.nested() as inner:
            pool, box = open_box(inner, LIBRARIES)
            for _ in range(LEASES):
                python = inner.enter_context(box.lease())
                expect("the first value", python.run(FIRST_STEP).value, FIRST_VALUE)
            pids = procfs.with_descendants(pool.process.pid)
            total = sum(map(procfs.proportional_kib, pids))
        return total / 1024

    def in_kernels() -> float:
        totals = []
        with ExitStack() as stack:
            pids = []
            for _ in range(KERNELS):
                kernel = stack.enter_context(Kernel())
                expect("the first value", kernel.value_of(FIRST_STEP), FIRST_VALUE)
                pids.append(kernel.pid)
                totals.append(sum(map(procfs.proportional_kib, pids)) / 1024)
        # The first has the libraries' pages, which the others share.
        return totals[0] + (totals[-1] - totals[0]) / (KERNELS - 1) * (LEASES - 1)

    ours, theirs = rig.interleave(in_leases, in_kernels, rounds=1)
    yield Row(f"Memory of {LEASES} idle leases, each with a small frame", "MiB",
              ratio_at_most(1 / 5), ours, f"as many Jupyter kernels, going by {KERNELS}", theirs)
