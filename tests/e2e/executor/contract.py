"""What the documentation of concurrent.futures promises. usage: contract.py procpool|standard

It is a script, so that any Python can run it, and its workers have a main module to import.
"""
import asyncio
import concurrent.futures as futures
import dataclasses
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import shared_memory

import procpool

CONTEXT = multiprocessing.get_context("forkserver")
PATIENCE = 60
state = None
guarded = "as imported"


@dataclasses.dataclass
class Point:
    x: int


class Mistake(Exception):
    pass


def same(*arguments, **keywords):
    return arguments, keywords


def throw(error):
    raise error


def remember(*values):
    global state
    state = values


def recall():
    return state, guarded


def use_state():
    lock, queue, counter, pipe = state
    with lock:
        counter.value += 1
    queue.put("queued")
    pipe.send("sent")


def await_file(path):
    open(f"{path}.began", "a").close()
    while not os.path.exists(path):
        time.sleep(0.005)
    return path


def write_shared(name):
    memory = shared_memory.SharedMemory(name)
    memory.buf[0] += 1
    memory.close()


def surroundings():
    return (os.getcwd(), sys.path, sys.argv, os.environ.get("TMPDIR"), tempfile.gettempdir(),
            os.environ.get("PYTHONUNBUFFERED"), bytes(multiprocessing.current_process().authkey))


def parent():
    return multiprocessing.parent_process().pid, multiprocessing.parent_process().is_alive()


def nested(numbers):
    with Executor(1) as inner, CONTEXT.Pool(1) as other:
        return list(inner.map(abs, numbers)), other.map(abs, numbers)


def Executor(*arguments, **keywords):
    kind = procpool.Executor if sys.argv[1] == "procpool" else futures.ProcessPoolExecutor
    return kind(*arguments, mp_context=CONTEXT, **keywords)


def since(*version):
    return unittest.skipIf(sys.argv[1] != "procpool" and sys.version_info < version, "too old")


class Contract(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.pool = Executor(2)
        cls.addClassCleanup(cls.pool.shutdown)

    def setUp(self):
        self.gate = os.path.abspath(self.id())
        self.addCleanup(self.open_gate)

    def open_gate(self):
        open(self.gate, "a").close()

    def occupy(self, pool):
        future = pool.submit(await_file, self.gate)
        while not os.path.exists(f"{self.gate}.began"):
            time.sleep(0.005)
        return future

    def test_values_are_pickled(self):
        value = {1: (2, 3), "set": {b"\xff"}, "point": Point(4)}
        self.assertEqual(self.pool.submit(same, value, fn=1, self=2, timeout=3).result(),
                         ((value,), {"fn": 1, "self": 2, "timeout": 3}))

    def test_an_exception_is_raised_as_itself_with_its_traceback(self):
        for error in Mistake("a", 1), SystemExit(3), KeyboardInterrupt(), OSError(2, "no", "file"):
            raised = self.pool.submit(throw, error).exception()
            self.assertEqual((type(raised), str(raised)), (type(error), str(error)))
            self.assertIn("raise error", str(raised.__cause__))
        self.assertRaises(KeyError, self.pool.submit(throw, KeyError()).result)

    def test_what_cannot_be_pickled_fails_its_task(self):
        self.assertRaisesRegex(TypeError, "lock", self.pool.submit(same, threading.Lock()).result)
        self.assertRaisesRegex(TypeError, "memoryview", self.pool.submit(memoryview, b"").result)
        self.assertEqual(self.pool.submit(abs, -1).result(), 1)

    def test_map(self):
        for size in 1, 3, 100:
            self.assertEqual(list(self.pool.map(pow, range(10), itertools.repeat(2),
                                                chunksize=size)), [n * n for n in range(10)])
        self.assertEqual(list(self.pool.map(abs, [])), [])
        results = self.pool.map(int, ["1", "x", "3"])
        self.assertEqual(next(results), 1)
        self.assertRaises(ValueError, next, results)
        self.assertRaises(ValueError, self.pool.map, abs, [1], chunksize=0)

    def test_map_submits_at_once_and_its_timeout_is_for_waiting(self):
        numbers = iter([self.gate])
        results = self.pool.map(await_file, numbers, timeout=0.01)
        self.assertEqual(list(numbers), [])
        self.assertRaises(futures.TimeoutError, next, results)

    @since(3, 14)
    def test_buffersize(self):
        numbers = itertools.count()
        results = self.pool.map(abs, numbers, buffersize=4)
        self.assertEqual([next(results), next(results), next(numbers)], [0, 1, 6])
        self.assertRaises(ValueError, self.pool.map, abs, [], buffersize=0)
        self.assertRaises(TypeError, self.pool.map, abs, [], buffersize=1.0)

    def test_the_states_of_a_future(self):
        future, called = self.occupy(self.pool), threading.Event()
        future.add_done_callback(lambda _: called.set())
        self.assertEqual((future.running(), future.done(), future.cancel()), (True, False, False))
        self.assertRaises(futures.TimeoutError, future.result, 0)
        self.assertRaises(futures.TimeoutError, future.exception, 0.01)
        self.open_gate()
        self.assertTrue(called.wait(PATIENCE))
        self.assertEqual((future.running(), future.done(), future.cancel(), future.exception()),
                         (False, True, False, None))
        self.assertIn("finished returned str", repr(future))

    def test_wait_and_as_completed(self):
        slow, quick = self.occupy(self.pool), self.pool.submit(int, "x")
        for when in futures.FIRST_COMPLETED, futures.FIRST_EXCEPTION:
            self.assertEqual(futures.wait([slow, quick], return_when=when), ({quick}, {slow}))
        order = futures.as_completed([slow, quick])
        self.assertIs(next(order), quick)
        self.open_gate()
        self.assertEqual(list(order), [slow])

    def test_a_callback_may_fail_cancel_and_submit(self):
        later = futures.Future()
        first = self.occupy(self.pool)
        with self.assertLogs("concurrent.futures"):
            first.add_done_callback(lambda _: 1 / 0)
            first.add_done_callback(lambda _: self.pool.submit(abs, 0).cancel())
            first.add_done_callback(lambda _: later.set_result(self.pool.submit(abs, -2)))
            self.open_gate()
            self.assertEqual(later.result(PATIENCE).result(PATIENCE), 2)

    def test_threads_share_it(self):
        def work(name):
            return [self.pool.submit(same, name, n).result()[0] for n in range(100)]
        with futures.ThreadPoolExecutor(6) as threads:
            self.assertEqual(list(threads.map(work, range(6))),
                             [[(name, n) for n in range(100)] for name in range(6)])

    def test_asyncio(self):
        async def main():
            loop = asyncio.get_running_loop()
            return await asyncio.gather(*(loop.run_in_executor(self.pool, abs, -n)
                                          for n in range(50)))
        self.assertEqual(asyncio.run(main()), list(range(50)))

    def test_a_worker_is_a_child_with_the_callers_surroundings_but_not_its_guarded_globals(self):
        self.assertEqual(self.pool.submit(surroundings).result(), surroundings())
        self.assertEqual(self.pool.submit(parent).result(), (os.getpid(), True))
        self.assertEqual(self.pool.submit(recall).result(), (None, "as imported"))

    def test_a_task_may_have_processes_of_its_own(self):
        self.assertEqual(self.pool.submit(nested, [-1, -2]).result(), ([1, 2], [1, 2]))

    def test_a_connection_may_be_an_argument(self):
        ours, theirs = CONTEXT.Pipe()
        self.pool.submit(type(theirs).send, theirs, "hello").result()
        self.assertEqual(ours.recv(), "hello")

    def test_shutdown_cancels_what_waits_and_takes_no_more(self):
        pool = Executor(1)
        running, waiting = self.occupy(pool), [pool.submit(abs, n) for n in range(9)]
        self.assertTrue(waiting[-1].cancel() and waiting[-1].cancelled())
        self.assertRaises(futures.CancelledError, waiting[-1].result)
        pool.shutdown(wait=False, cancel_futures=True)
        self.assertRaisesRegex(RuntimeError, "after shutdown", pool.submit, abs, 1)
        self.assertRaises(futures.CancelledError, waiting[-2].result, PATIENCE)
        self.open_gate()
        self.assertEqual(running.result(PATIENCE), self.gate)
        pool.shutdown()

    def test_initargs_may_be_locks_queues_values_and_pipes(self):
        ours, theirs = CONTEXT.Pipe()
        queue, counter = CONTEXT.Queue(), CONTEXT.Value("i", 0)
        with Executor(2, initializer=remember,
                      initargs=(CONTEXT.Lock(), queue, counter, theirs)) as pool:
            tasks = [pool.submit(use_state) for _ in range(4)]
        self.assertEqual([(each.result(0), queue.get(timeout=PATIENCE), ours.recv())
                          for each in tasks], [(None, "queued", "sent")] * 4)
        self.assertEqual(counter.value, 4)

    def test_a_failed_initializer_breaks_the_pool(self):
        for initializer, argument in (throw, Mistake()), (os._exit, 3):
            with Executor(1, initializer=initializer, initargs=[argument]) as pool:
                with self.assertRaises(BrokenProcessPool):
                    pool.submit(abs, 1).result(PATIENCE)
                self.assertRaises(BrokenProcessPool, pool.submit, abs, 1)

    @since(3, 11)
    def test_max_tasks_per_child_and_shared_memory_that_outlives_a_worker(self):
        memory = shared_memory.SharedMemory(create=True, size=1)
        with Executor(1, max_tasks_per_child=1) as pool:
            for _ in range(2):
                pool.submit(write_shared, memory.name).result()
            self.assertNotEqual(pool.submit(os.getpid).result(), pool.submit(os.getpid).result())
        self.assertEqual(memory.buf[0], 2)
        memory.close()
        memory.unlink()

    @since(3, 14)
    def test_terminate_workers_and_kill_workers(self):
        for method, handler in ("terminate_workers", signal.SIG_DFL), ("kill_workers",
                                                                       signal.SIG_IGN):
            self.gate += method
            pool = Executor(1, initializer=signal.signal, initargs=(signal.SIGTERM, handler))
            future = self.occupy(pool)
            getattr(pool, method)()
            self.assertRaises(BrokenProcessPool, future.result, PATIENCE)
            self.assertRaises(RuntimeError, pool.submit, abs, 1)

    def test_bad_arguments(self):
        self.assertRaises(ValueError, Executor, 0)
        self.assertRaises(TypeError, Executor, 1, initializer=1)
        with self.assertRaises((pickle.PicklingError, TypeError)):
            with Executor(1, initializer=remember, initargs=[threading.Lock()]) as pool:
                pool.submit(abs, 1)


if __name__ == "__main__":
    guarded = "set under the guard"
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
