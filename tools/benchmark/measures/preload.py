"""What --preload saves in time and in memory."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from rigging import procfs
from rigging.waiting import PATIENCE

from .. import servers
from ..checks import Failure, expect, wait_until
from ..process import Process
from ..resp import Client, connect
from ..results import Result, Row, at_most, ratio_at_most
from ..rig import PROGRAMS, Rig
from . import starts

PYTHON = "/usr/bin/python3"  # Debian's, which has the libraries.
SIZE = 8
CALLS = 1000
KILLS = 7
FILTER_RUNS = 20

UGLY = b"def f(a,b = 1):\n  return {  'a':a,'b':[b,\n2]}\n"


def respawn(rig: Rig) -> Iterator[Result]:
    """from kill -9 of a pandas worker until its replacement answers, forked and cold"""
    def trial(*flags: str) -> Callable[[], float]:
        pool = servers.procpool(rig, *flags, "--", PYTHON, PROGRAMS / "frames.py", size=1)
        return partial(recovery_ms, pool.process, rig.enter_context(Client(pool.socket)))

    forked, cold = rig.interleave(trial("--preload"), trial(), rounds=3)
    yield Row("Replacing a killed pandas worker, preloaded", "ms", ratio_at_most(1 / 20),
              forked, "a cold start", cold)


def recovery_ms(supervisor: Process, client: Client) -> float:
    def answering_pid() -> int:
        pid, total = client.ask("CALL", "default", "1 2 3").split()
        expect("the sum", total, b"6")
        return int(pid)

    delays = []
    for _ in range(KILLS):
        victim = answering_pid()
        began = time.perf_counter()
        supervisor.kill_child(victim)
        if answering_pid() == victim:
            raise Failure(f"the killed worker {victim} answered")
        delays.append((time.perf_counter() - began) * 1000)
    return median(delays)


def model_memory(rig: Rig) -> Iterator[Result]:
    """PSS of 8 scikit-learn workers, against cold ones and gunicorn --preload

    One at a time, or each would be charged only a share of the libraries.
    """
    rig.need("gunicorn")
    forked, cold, theirs = rig.interleave(partial(pool_mib, rig, "--preload"),
                                          partial(pool_mib, rig), partial(gunicorn_mib, rig),
                                          rounds=3)
    label = f"PSS of {SIZE} scikit-learn workers, preloaded"
    yield Row(label, "MiB", ratio_at_most(0.3), forked, "cold workers", cold)
    yield Row(label, "MiB", ratio_at_most(1), forked, "gunicorn --preload", theirs)


def pool_mib(outer: Rig, *flags: str) -> float:
    with outer.nested() as rig:
        pool = servers.procpool(rig, *flags, "--probe", "0", "--start-timeout", "2m",
                                "--", PYTHON, PROGRAMS / "classifier.py", size=SIZE)

        def predict(number: int) -> bytes:
            with Client(pool.socket) as client:
                return bytes(client.ask("CALL", "default", str(number)))

        size = mib_after_predictions(pool.process, predict)
    return size


def gunicorn_mib(outer: Rig) -> float:
    with outer.nested() as rig:
        path = rig.directory() / "gunicorn.sock"
        master = servers.listen(rig, [PYTHON, "-B", "-m", "gunicorn", "--preload",
                                      "--workers", SIZE, "--bind", f"unix:{path}",
                                      "--chdir", PROGRAMS, "classifier"], path)
        wait_until("gunicorn's workers",
                   lambda: len(procfs.with_descendants(master.pid)) == SIZE + 1)

        def predict(number: int) -> bytes:
            with connect(path) as connection, connection.makefile("rb") as response:
                connection.sendall(b"GET /?%d HTTP/1.0\r\n\r\n" % number)
                return response.read().partition(b"\r\n\r\n")[2]

        size = mib_after_predictions(master, predict)
    return size


def mib_after_predictions(server: Process, predict: Callable[[int], bytes]) -> float:
    with ThreadPoolExecutor(SIZE) as threads:
        for number, answer in enumerate(threads.map(predict, range(CALLS))):
            expect("the prediction", answer, b"%d True" % number)
    return proportional_mib(server)


def one_shot_filter(rig: Rig) -> Iterator[Result]:
    """procpool call to a preloaded black, back to back, against running black"""
    rig.need("black")
    black = ["black", "-q", "-"]
    pool = servers.procpool(rig, "--preload", "--framing", "eof", "--", *black)

    def output(command: list[str]) -> bytes:
        return subprocess.run(command, input=UGLY, capture_output=True, timeout=PATIENCE).stdout

    tidy = output(black)
    if tidy in (b"", UGLY):
        raise Failure("black did not format the sample")

    def milliseconds(command: list[str]) -> float:
        began = time.perf_counter()
        for _ in range(FILTER_RUNS):
            expect(f"the output of {command[0]}", output(command), tidy)
        return (time.perf_counter() - began) * 1000 / FILTER_RUNS

    call = [str(rig.procpool), "call", "--socket", str(pool.socket)]
    ours, theirs = rig.interleave(partial(milliseconds, call), partial(milliseconds, black),
                                  rounds=3)
    yield Row("procpool call to a preloaded black", "ms", ratio_at_most(1 / 5), ours,
              "running black", theirs)


def thousand_forks(rig: Rig) -> Iterator[Result]:
    """starting 1,000 forked workers, and PING meanwhile"""
    (rounds,) = rig.interleave(partial(starts.start_supervised, rig, "--preload"))
    yield Row(f"Starting {starts.MANY:,} forked workers", "s", None, [took for took, _ in rounds])
    yield Row("Slowest PING during those forks", "ms", at_most(20),
              [ping * 1000 for _, ping in rounds])


def proportional_mib(server: Process) -> float:
    """Of the server and all its descendants."""
    return sum(map(procfs.proportional_kib, procfs.with_descendants(server.pid))) / 1024
