"""What a function sees when its caller leaves. Its worker stays."""
import pytest
from harness import ONE, eventually
from languages import PROGRAMS, ask, await_file, copy_functions
from queueing import held

PATIENT = [*ONE, "--drain-timeout", "1m", "--wait-timeout", "1m"]


@pytest.fixture(params=PROGRAMS)
def calls(request, sandbox, need):
    return copy_functions(sandbox, need, f"calls.{request.param}")


def leave_once_started(sandbox, pool, command, request):
    caller = pool.client().send(command, "default", request)
    await_file(sandbox, "started")
    (sandbox.path / "started").unlink()
    caller.close()


def test_a_streamed_generator_is_closed(sandbox, serve, calls):
    pool = serve(*PATIENT, "--function", f"{calls}:endless")
    for _ in range(3):
        reader = pool.client()
        assert reader.ask("NEXT", reader.ask("STREAM", "default", "0")).startswith("0\n")
        reader.close()
    assert pool.await_rest()["starts"] == 1
    assert (sandbox.path / "closed").exists() or calls.endswith(".R")


def test_a_generator_that_was_not_streamed_runs_on(sandbox, serve, calls):
    pool = serve(*PATIENT, "--function", f"{calls}:until_go")
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "0", "TIMEOUT", 100)
    sandbox.write("go", "")
    assert pool.await_rest()["starts"] == 1 and (sandbox.path / "finished").exists()


def test_a_busy_function_can_see_that_it_was_cancelled(sandbox, serve, calls):
    pool = serve(*PATIENT, "--function", f"{calls}:act")
    leave_once_started(sandbox, pool, "CALL", '"spin"')
    await_file(sandbox, "noticed")
    for _ in range(20):  # Some of these cancels come with their call, and some with its answer.
        pool.client().refused("CALLTIMEOUT", "CALL", "default", '"spin"', "TIMEOUT", 1)
        pool.client().send("CALL", "default", '"show"').close()
        assert ask(pool, "show")["cancelled"] is False
    assert pool.await_rest()["starts"] == 1


def test_a_worker_that_may_have_lost_a_message_is_replaced(sandbox, serve):
    sandbox.write("f.py", """if True:
        import os, pathlib
        def read_and_ring(*arguments, read=os.read):  # As a signal's handler can.
            read(*arguments)
            raise TimeoutError
        def f(request, call):
            if request:
                os.read = read_and_ring
                pathlib.Path("started").touch()
                while not call.cancelled: pass
            return os.getpid()""")
    pool = serve(*PATIENT, "--function", "f.py:f")
    first = ask(pool, 0)
    leave_once_started(sandbox, pool, "CALL", "1")
    eventually(lambda: first not in pool.pids())
    assert ask(pool, 0) != first


def test_a_cancel_in_a_batch_is_for_one_call(sandbox, serve, calls):
    pool = serve(*PATIENT, "--batch", 8, "--function", f"{calls}:act")
    with held(pool) as queue:
        before, spinner, after = map(queue.call, ['"show"', '"spin"', '"show"'])
    await_file(sandbox, "started")
    spinner.close()
    assert '"cancelled":false' in before.receive() and '"cancelled":false' in after.receive()
    assert pool.await_rest()["starts"] == 1


COROUTINES = """if True:
    import asyncio, os, pathlib, threading
    async def wait():
        pathlib.Path("started").touch()
        try:
            while not os.path.exists("go"):
                await asyncio.sleep(0.005)
            pathlib.Path("finished").touch()
        finally:
            await asyncio.sleep(0.01)
            pathlib.Path("closed").touch()
    async def plain(_): await wait()
    async def with_call(_, call): await wait()
    async def silent(_): yield await wait()
    async def eager(_):
        pathlib.Path("started").touch()
        try:
            while True: yield "x" * 10000
        finally:
            await asyncio.sleep(0.01)
            pathlib.Path("closed").touch()
    def in_thread(_, call):
        def spin():
            pathlib.Path("started").touch()
            while not call.cancelled: pass
            pathlib.Path("closed").touch()
        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()"""


@pytest.mark.parametrize("name, command", [
    ("with_call", "CALL"), ("silent", "STREAM"), ("eager", "STREAM"), ("in_thread", "CALL")])
def test_python_work_that_is_stopped(sandbox, serve, name, command):
    sandbox.write("f.py", COROUTINES)
    pool = serve(*PATIENT, "--function", f"f.py:{name}")
    for _ in range(2):
        leave_once_started(sandbox, pool, command, "0")
        await_file(sandbox, "closed")
        assert pool.await_rest()["starts"] == 1
        (sandbox.path / "closed").unlink()


def test_a_coroutine_of_one_argument_runs_on(sandbox, serve):
    sandbox.write("f.py", COROUTINES)
    pool = serve(*PATIENT, "--function", "f.py:plain")
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "0", "TIMEOUT", 100)
    sandbox.write("go", "")
    assert pool.await_rest()["starts"] == 1 and (sandbox.path / "finished").exists()


def test_nodes_signal_aborts_what_the_function_awaits(sandbox, serve, need):
    need("node")
    sandbox.write("f.mjs", """
        import { writeFileSync } from "node:fs";
        import { setTimeout } from "node:timers/promises";
        export async function f(ms, call) {
          writeFileSync("started", "");
          return setTimeout(ms, "slept", { signal: call.signal });
        }""")
    pool = serve(*PATIENT, "--function", "f.mjs:f")
    leave_once_started(sandbox, pool, "CALL", "1e9")
    assert ask(pool, 1) == "slept" and pool.await_rest()["starts"] == 1
