"""--concurrency: many calls at once in one async function."""
import json
import textwrap

import pytest
from harness import MEGABYTE, ONE, eventually, peak_memory
from languages import ask, await_file, copy_functions, need_language


@pytest.fixture(params=["py", "cjs"])
def waits(request, sandbox, need):
    return copy_functions(sandbox, need, f"waits.{request.param}")


@pytest.fixture
def start(serve, waits):
    def start_pool(*flags, name="act", drain="1m"):
        return serve(*ONE, "--concurrency", 256, "--drain-timeout", drain, "--wait-timeout", "1m",
                     *flags, "--function", f"{waits}:{name}")
    return start_pool


def begin(pool, request, *options):
    return pool.client().send("CALL", "default", json.dumps(request), *options)


def await_running(pool, count):
    eventually(lambda: ask(pool, ["running", 0]) == count)


def test_calls_run_at_once_and_each_gets_its_own_answer(sandbox, start):
    pool = start()
    callers = [begin(pool, ["wait", number]) for number in range(200)]
    await_running(pool, 200)
    assert "only mine" in begin(pool, ["fail", "only mine"]).receive_refusal("FAILED")
    assert "not JSON" in pool.client().refused("FAILED", "CALL", "default", "{")
    assert ask(pool, ["echo", "x" * MEGABYTE]) == "x" * MEGABYTE
    sandbox.write("go", "")
    assert [caller.receive() for caller in callers] == [str(number) for number in range(200)]
    assert pool.await_rest()["starts"] == 1


def test_each_call_has_its_own_parameters(start):
    pool = start(name="with_call")
    rejected, *callers = [begin(pool, 0, "PARAM", "n", number) for number in range(50)]
    assert [caller.receive() for caller in callers] == [f'"{number}"' for number in range(1, 50)]
    assert "zero" in rejected.receive_refusal("REJECTED")


def test_a_timeout_or_a_caller_that_leaves_cancels_one_call(sandbox, start):
    pool = start("--call-timeout", "1m")
    staying, leaving = begin(pool, ["wait", 1]), begin(pool, ["wait", 2])
    await_running(pool, 2)
    leaving.close()
    for number in range(10, 30):
        begin(pool, ["wait", number], "TIMEOUT", 1).receive_refusal("CALLTIMEOUT")
    await_running(pool, 1)
    sandbox.write("go", "")
    assert staying.receive() == "1" and pool.await_rest()["starts"] == 1


def test_a_call_that_swallows_its_cancellation_retires_the_worker_after_the_others(sandbox, start):
    pool = start(drain="100ms")
    first = pool.pids()
    innocent = begin(pool, ["wait", 1])
    await_running(pool, 1)
    begin(pool, ["stubborn", 0], "TIMEOUT", 50).receive_refusal("CALLTIMEOUT")
    eventually(lambda: ask(pool, ["running", 0]) == 0)  # Only a new worker can say so.
    sandbox.write("go", "")
    assert innocent.receive() == "1"
    pool.await_rest()
    assert not pool.pids() & first


def test_a_call_that_blocks_the_loop_delays_the_others_but_not_their_timeouts(sandbox, start):
    pool = start()
    blocker = begin(pool, ["block", 1])
    await_file(sandbox, "started")
    patient = begin(pool, ["echo", "x" * MEGABYTE])
    begin(pool, ["echo", 3], "TIMEOUT", 50).receive_refusal("CALLTIMEOUT")
    sandbox.write("go", "")
    assert (blocker.receive(), json.loads(patient.receive())) == ("1", "x" * MEGABYTE)
    assert pool.await_rest()["starts"] == 1


def test_a_stalled_stream_waits_alone(sandbox, start):
    pool = start()
    reader = pool.client()
    token = reader.ask("STREAM", "default", '["stream", 0]')

    def stalled_at():
        counts = {ask(pool, ["made", 0]) for _ in range(20)}
        return len(counts) == 1 and counts.pop()
    made = eventually(stalled_at)
    assert pool.call('["stream", 3]') == "0\n1\n2\n"
    received = 0
    while received < (made + 100) * 1000:
        received += len(reader.ask("NEXT", token))
    eventually(stalled_at)
    reader.close()
    await_file(sandbox, "closed")
    assert pool.await_rest()["starts"] == 1


def test_streams_that_outlast_the_lease_timeout_end_alone_with_or_without_a_reader(sandbox, start):
    pool = start("--lease-timeout", "1s")
    staying, leaving, reading = begin(pool, ["wait", 1]), pool.client(), pool.client()
    await_running(pool, 1)
    leaving.ask("STREAM", "default", '["stubborn", 0]')
    token = reading.ask("STREAM", "default", '["wait", 2]')
    await_running(pool, 2)
    leaving.close()
    assert "--lease-timeout" in reading.refused("CALLTIMEOUT", "NEXT", token)
    sandbox.write("go", "")
    assert staying.receive() == "1" and pool.await_rest()["starts"] == 1


def test_a_long_stream_takes_no_more_memory_than_a_short_one(start):
    pool = start("--env", "NODE_OPTIONS=--max-semi-space-size=1")
    (pid,) = pool.pids()
    reader = pool.client()
    token = reader.ask("STREAM", "default", '["stream", 0]')

    def peak_after(size):
        while size > 0:
            size -= len(reader.ask("NEXT", token))
        return peak_memory(pid)
    short = peak_after(2 * MEGABYTE)
    assert peak_after(20 * MEGABYTE) - short < 12 * MEGABYTE


def test_a_crash_ends_every_call_of_the_worker(start):
    pool = start()
    callers = [begin(pool, ["wait", number]) for number in range(200)]
    await_running(pool, 200)
    for caller in [begin(pool, ["exit", 0]), *callers]:
        caller.receive_refusal("CRASHED")
    assert ask(pool, ["running", 0]) == 0 and pool.await_rest()["crashes"] == 1


@pytest.mark.parametrize("function", ["waits.py:plain", "waits.cjs:plain", "calls.rb:act",
                                      "calls.R:act"])
def test_a_function_that_is_not_async_fails_the_start(sandbox, need, function):
    copy_functions(sandbox, need, function.partition(":")[0])
    result = sandbox.procpool("serve", "--detach", *ONE, "--concurrency", 2,
                              "--function", function, status=75)
    assert "--concurrency needs an async function" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--concurrency", 2]], ids=["serial", "concurrent"])
def test_python_tasks_from_the_load_run_between_calls(sandbox, serve, flags):
    sandbox.write("f.py", """if True:
        import asyncio, functools, pathlib
        async def touch(): pathlib.Path("ran").touch()
        task = asyncio.new_event_loop().create_task(touch())
        async def negate(x): return -x
        @functools.wraps(negate)
        def decorated(x): return negate(x)""")
    pool = serve(*ONE, *flags, "--function", "f.py:decorated")
    await_file(sandbox, "ran")
    assert ask(pool, 3) == -3


# Each call leaves a task, which awaits the file `go`, works for so many seconds, and writes `done`.
LEAVERS = {
    "py": """
        import asyncio, atexit, os, pathlib
        atexit.register(pathlib.Path("saved").touch)
        tasks = []
        async def later(seconds):
            while not os.path.exists("go"): await asyncio.sleep(0.01)
            await asyncio.sleep(seconds)
            pathlib.Path("done").touch()
        async def f(seconds): tasks.append(asyncio.create_task(later(seconds)))
        async def g(seconds, call): await f(seconds)""",
    "cjs": """
        const fs = require("fs"), { setTimeout: sleep } = require("timers/promises");
        process.on("exit", () => fs.writeFileSync("saved", ""));
        async function later(seconds) {
          while (!fs.existsSync("go")) await sleep(10);
          await sleep(1000 * seconds);
          fs.writeFileSync("done", "");
        }
        exports.f = async (seconds) => { later(seconds); };""",
    "rb": """
        at_exit { File.write('saved', '') }
        Thread.new { sleep } # No call left it, so it is not waited for.
        def f(seconds)
          Thread.new { sleep 0.01 until File.exist?('go'); sleep seconds; File.write('done', '') }
          nil
        end""",
}


@pytest.fixture(params=["py:f", "py:g", "py:f --concurrency 2", "py:f --preload", "cjs:f",
                        "cjs:f --concurrency 2", "rb:f"])
def leaver(request, sandbox, serve, need):
    extension = request.param.partition(":")[0]
    need_language(need, extension)
    sandbox.write(f"f.{extension}", textwrap.dedent(LEAVERS[extension]))
    return lambda *flags: serve(*ONE, *flags, "--function", *f"f.{request.param}".split())


def test_a_task_goes_on_after_its_reply(sandbox, leaver):
    assert ask(leaver(), 0) is None
    sandbox.write("go", "")
    await_file(sandbox, "done")


def test_a_task_has_the_exit_timeout_to_finish(sandbox, leaver):
    pool = leaver("--exit-timeout", "10m")
    sandbox.write("go", "")
    ask(pool, 1)
    pool.stop()
    assert (sandbox.path / "done").exists() and (sandbox.path / "saved").exists()


def test_a_task_that_never_ends_does_not_cost_the_exit_handlers(sandbox, leaver):
    pool = leaver("--stop-timeout", "10m")
    ask(pool, 0)
    pool.stop()
    assert (sandbox.path / "saved").exists() and "Traceback" not in pool.log()


EXITS = """
    import asyncio, os, pathlib, sys
    async def leave():
        pathlib.Path("left").touch()
        sys.exit("no more")
    async def f(how):
        if how == "wait":
            pathlib.Path("started").touch()
            while not os.path.exists("go"): await asyncio.sleep(0.01)
        else:
            await eval(how)
        return "well"
"""


@pytest.mark.parametrize("how", ["asyncio.gather(leave(), leave())", "asyncio.create_task(leave())",
                                 "asyncio.wait_for(leave(), 60)"])
def test_sys_exit_in_a_task_fails_only_its_call(sandbox, serve, how):
    sandbox.write("f.py", textwrap.dedent(EXITS))
    pool = serve(*ONE, "--concurrency", 2, "--function", "f.py:f")
    innocent = begin(pool, "wait")
    await_file(sandbox, "started")
    assert "SystemExit: no more" in begin(pool, how).receive_refusal("FAILED")
    sandbox.write("go", "")
    assert innocent.receive() == '"well"' and pool.await_rest()["starts"] == 1


def test_sys_exit_in_a_task_that_was_left_fails_no_call(sandbox, serve):
    sandbox.write("f.py", textwrap.dedent(EXITS))
    pool = serve(*ONE, "--function", "f.py:f")
    assert ask(pool, "asyncio.sleep(0.01, asyncio.create_task(leave()))") == "well"
    await_file(sandbox, "left")
    assert ask(pool, "asyncio.sleep(0)") == "well" and pool.await_rest()["starts"] == 1
