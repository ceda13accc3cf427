"""What the Executor adds to the standard pool. These run in pytest's own process."""
import asyncio
import concurrent.futures
import ctypes
import multiprocessing
import os
import pickle
import signal
import subprocess
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import resource_tracker
from pathlib import Path

import pytest
from harness import alive, eventually
from resp import TIMEOUT

import procpool

pytestmark = pytest.mark.xdist_group("executor")
LARGE = 3 << 20


class Particular(Exception):
    def __init__(self, code, *, place):
        super().__init__(f"{code} at {place}")
        self.code = code


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def same(value):
    return value


def throw(kind):
    raise {"particular": Particular(7, place="home"), "locked": ValueError(threading.Lock())}[kind]


def hang(path):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "1000"])
    Path(f"{path}.new").write_text(f"{os.getpid()} {child.pid}")
    os.rename(f"{path}.new", path)
    time.sleep(1000)


def pids_in(path):
    eventually(path.exists)
    return [int(word) for word in path.read_text().split()]


def misbehave(deed):
    if deed == "segfault":
        ctypes.string_at(0)
    if deed == "exit":
        os._exit(3)
    if deed in ("hang", "eat"):
        food = b"x" * (400 << 20) if deed == "eat" else None
        time.sleep(1000)
        return food
    return abs(deed)


def memory_files():
    """The descriptors and the mappings of large values."""
    links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    return (sum("memfd:procpool" in link for link in links),
            Path("/proc/self/maps").read_text().count("memfd:procpool"))


@pytest.fixture(scope="module")
def make(shared_sandbox):
    resource_tracker.ensure_running()  # It lasts as long as pytest, so it is not the sandbox's.

    def make(*arguments, **settings):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in shared_sandbox.env.items():
                patch.setenv(name, value)
            executor = procpool.Executor(*arguments, **settings)
        shared_sandbox.cleanup.callback(executor.shutdown)
        shared_sandbox.cleanup.callback(executor.kill_workers)
        return executor
    return make


@pytest.fixture(scope="module")
def pool(make):
    return make(1)


def test_of_a_thousand_tasks_exactly_the_bad_ones_fail_each_with_its_reason(make):
    pool = make(4, memory_limit="300M", rlimit={"core": 0})
    bad = {"segfault": (procpool.Crashed, "crashed", signal.SIGSEGV, None),
           "exit": (procpool.Crashed, "crashed", None, 3),
           "eat": (procpool.Crashed, "memory_limit", signal.SIGKILL, None)}
    deeds = list(range(1000))
    deeds[50::100] = ["segfault", "hang", "exit", "eat", "hang"] * 2
    futures = [(pool.with_timeout(0.3) if deed == "hang" else pool).submit(misbehave, deed)
               for deed in deeds]
    for deed, future in zip(deeds, futures):
        error = future.exception(4 * TIMEOUT)
        if deed in bad:
            assert (type(error), error.reason, error.signal, error.exit_status) == bad[deed]
        elif deed == "hang":
            assert type(error) is procpool.CallTimeout
            assert not isinstance(error, concurrent.futures.TimeoutError)
        else:
            assert future.result() == deed


def test_a_timeout_ends_the_task_with_its_children_and_can_be_lifted(make, tmp_path):
    pool = make(2, timeout=1.5)
    patient = pool.with_timeout(None).submit(time.sleep, 1.7)
    with pytest.raises(procpool.CallTimeout):
        pool.submit(hang, tmp_path / "pids").result(TIMEOUT)
    eventually(lambda: not any(map(alive, pids_in(tmp_path / "pids"))))
    assert patient.result(TIMEOUT) is None


def test_a_task_can_be_cancelled_until_it_begins_and_then_killed(pool, tmp_path):
    first = pool.submit(hang, tmp_path / "pids")
    rest = [pool.submit(Path.touch, tmp_path / "ran") for _ in range(700)]
    pids = pids_in(tmp_path / "pids")
    assert first.running() and not any(each.running() for each in rest) and not first.cancel()
    assert all(each.cancel() for each in rest[1:]) and not concurrent.futures.wait(rest[1:], 0)[1]

    async def give_up():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(rest[0], 0.01)
    asyncio.run(give_up())
    assert rest[0].cancelled() and first.kill()
    assert type(first.exception(TIMEOUT)) is procpool.Cancelled
    assert pool.submit(abs, -1).result(TIMEOUT) == 1 and not (tmp_path / "ran").exists()
    eventually(lambda: not any(map(alive, pids)))


def test_a_task_that_was_cancelled_never_runs_however_close_the_race(pool, tmp_path):
    futures = []
    for number in range(600):
        futures.append(pool.submit(Path.touch, tmp_path / str(number)))
        if number % 3 == 2:
            futures[number - number % 2].cancel()
    assert not concurrent.futures.wait(futures, TIMEOUT).not_done
    assert sorted(int(each.name) for each in tmp_path.iterdir()) == [
        number for number, each in enumerate(futures) if not each.cancelled()]


def test_a_kill_among_quick_tasks_ends_no_other(pool):
    for round in range(20):
        futures = [pool.submit(abs, number) for number in range(400)]
        doomed = pool.submit(time.sleep, 1000 if round % 2 else 0.0005)
        futures += [pool.submit(abs, number) for number in range(400, 500)]
        while not (doomed.running() or doomed.done()):
            pass
        doomed.kill()
        assert [each.result(TIMEOUT) for each in futures] == list(range(500))


@pytest.mark.parametrize("uses", [None, 1])
def test_a_storm_of_crashes_does_not_break_the_pool(make, uses):
    pool = make(2, max_tasks_per_child=uses)
    for status in 0, 1:
        errors = pool.map(os._exit, [status] * 30, return_exceptions=True)
        assert [(type(each), each.exit_status) for each in errors] == [
            (procpool.Crashed, status)] * 30
    hasty = pool.with_timeout(0.001).map(time.sleep, [1000] * 20, return_exceptions=True)
    assert set(map(type, hasty)) == {procpool.CallTimeout}
    assert pool.submit(abs, -1).result(TIMEOUT) == 1


def test_a_worker_runs_at_most_max_tasks_per_child(make):
    pool = make(2, max_tasks_per_child=3)
    pids = [each.result() for each in [pool.submit(os.getpid) for _ in range(30)]]
    assert max(map(pids.count, pids)) == 3


def test_map_gives_each_failure_in_its_place(pool):
    def kinds(deeds, size):
        return [type(each) for each in pool.map(misbehave, deeds, chunksize=size,
                                                return_exceptions=True)]
    assert kinds([1, "exit", "x", 2], 1) == [int, procpool.Crashed, TypeError, int]
    assert kinds([1, "x", 2, "exit", 3], 2) == [int, TypeError, *[procpool.Crashed] * 2, int]


def test_what_cannot_be_pickled_or_unpickled_fails_only_its_task(pool):
    worker = pool.submit(os.getpid).result()
    for future in pool.submit(same, Unloadable()), pool.submit(Unloadable):
        with pytest.raises(ValueError, match="not a number"):
            future.result()
    error = pool.submit(throw, "particular").exception()
    assert (type(error), str(error), error.code) == (Particular, "7 at home", 7)
    error = pool.submit(throw, "locked").exception()
    assert type(error) is pickle.PicklingError and "ValueError" in str(error)
    assert "in throw" in str(error.__cause__) and pool.submit(os.getpid).result() == worker


def test_arrays_and_frames_arrive_equal_and_writable(pool):
    numpy, pandas = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    for size in 8, 100_000, LARGE:
        grid = numpy.arange(size // 8 * 2.0).reshape(2, -1)
        frozen = grid.copy()
        frozen.flags.writeable = False
        for array in grid, grid.T, grid[:, ::2], frozen, grid.astype("M8[s]"), grid[:0]:
            back, again = pool.submit(same, [array, array]).result()
            assert numpy.array_equal(back, array) and back.dtype == array.dtype
            assert back.flags.writeable and back.flags.aligned and again is back
        assert pool.submit(numpy.ndarray.fill, frozen, 5).result() is None and frozen[0, 0] == 0
    frame = pandas.DataFrame({"x": grid[0], "name": "text"})
    back = pool.submit(same, frame).result()
    assert back.equals(frame)
    back.loc[0, "x"] = 9


def test_large_values_hold_no_descriptor_and_are_freed_whatever_becomes_of_the_task(pool, tmp_path):
    numpy = pytest.importorskip("numpy")
    before = memory_files()
    results = list(pool.map(numpy.full, [1 << 17] * 20, range(20)))
    assert [each[-1] for each in results] == list(range(20))
    assert memory_files() == (before[0], before[1] + 20)
    del results
    first = pool.submit(hang, tmp_path / "pids")
    queued = [pool.submit(len, bytes(LARGE)) for _ in range(100)]
    pids_in(tmp_path / "pids")
    assert memory_files()[0] < 20 and all(each.cancel() for each in queued) and first.kill()
    assert pool.submit(same, bytes(20 << 20)).result() == bytes(20 << 20)
    eventually(lambda: memory_files() == before)


def test_a_large_result_outlives_its_worker(make):
    assert list(make(1, max_tasks_per_child=1).map(bytes, [LARGE] * 3)) == [bytes(LARGE)] * 3


def test_a_failed_initializer_is_quoted(make):
    with pytest.raises(BrokenProcessPool, match="initializer failed.*7 at home") as broken:
        make(2, initializer=throw, initargs=["particular"]).submit(abs, 1).result(TIMEOUT)
    assert "in throw" in str(broken.value.__cause__)


@pytest.mark.parametrize("settings, error, words", [
    ({"sandbox": True}, ValueError, "runs code in the caller"),
    ({"mp_context": multiprocessing.get_context("fork")}, ValueError, "'fork'"),
    ({"size": 3}, ValueError, "max_workers"),
    ({"memory_limt": "1G"}, ValueError, "memory-limt"),
    ({"timeout": 0}, ValueError, "greater than 0"),
    ({"timeout": "5s"}, TypeError, "seconds"),
    ({"initializer": id, "initargs": [multiprocessing.get_context("fork").Queue()]}, RuntimeError,
     "forkserver")])
def test_what_it_refuses(make, settings, error, words):
    with pytest.raises(error, match=words):
        make(1, **settings)
