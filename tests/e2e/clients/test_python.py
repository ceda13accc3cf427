"""The Python package."""
import asyncio
import concurrent.futures
import itertools
import json
import math
import os
import pickle
import pydoc
import re
import signal
import sqlite3
import subprocess
import textwrap
import threading
import time

import pytest
from harness import ONE, PUPPET, PYTHON, ROOT, alive, eventually, kill, process_state
from resp import PACKAGE, TIMEOUT

import procpool
from procpool.pipeline import LEAST_WINDOW as WINDOW

MODEL = """
import os, time
def work(request, call):
    if request == "crash": os._exit(3)
    if request == "reject": call.reject("not that")
    if request == "raise": raise KeyError("oops")
    if request == "die": os.kill(os.getpid(), 9)
    if request == "params": return [call.params, call.id]
    if request == "pid": return os.getpid()
    if request == "wait":
        with open("began", "a") as file: file.write("x")
        while not call.cancelled and not os.path.exists("go"): time.sleep(0.005)
        open("cancelled" if call.cancelled else "went", "w").close()
    return request
def count(end):
    try: yield from range(end)
    finally: open("closed", "w").close()
def same(request): return request
def size(request): return str(len(request))
"""
WORK = ["--function", "model.py:work"]


@pytest.fixture(autouse=True)
def model(sandbox, monkeypatch):
    sandbox.write("model.py", MODEL)
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(sandbox.path)


@pytest.fixture
def connect(sandbox):
    def serve(*arguments):
        sandbox.serve(*arguments)
        return sandbox.cleanup.enter_context(procpool.Client())
    return serve


def script(sandbox, source, **options):
    return sandbox.spawn(PYTHON, "-B", "-W", "error::ResourceWarning", "-c",
                         "import os, procpool, sys\n" + textwrap.dedent(source),
                         env={"PYTHONPATH": str(PACKAGE)}, stdout=subprocess.PIPE, text=True,
                         **options)


def await_file(name):
    eventually(lambda: os.path.exists(name))


def test_a_pool_calls_submits_and_maps_and_leaves_nothing(sandbox):
    with procpool.Pool(function="model.py:work", size=2, call_timeout="10s") as pool:
        assert pool.status()["idle"] == 2
        assert pool.call({"é": [1, None]}) == {"é": [1, None]}
        future = pool.submit([4, 5])
        assert isinstance(future, concurrent.futures.Future) and future.result() == [4, 5]
        assert list(pool.map(range(3000))) == list(range(3000))
        assert pool.call("params", params={"a": 1, "b": True}, id="x") == [
            {"a": "1", "b": "true"}, "x"]
        late = [pool.submit(number) for number in range(1000)]
    assert [each.result(0) for each in late] == list(range(1000))
    assert not sandbox.processes() and not os.path.exists(pool.socket)
    with pytest.raises(RuntimeError, match="closed"):
        pool.call(1)


def test_numpy_numbers_are_sent_as_json_and_its_times_are_refused():
    numpy = pytest.importorskip("numpy")
    with procpool.Pool(function="model.py:same", size=1) as pool:
        assert list(pool.map(numpy.eye(2))) == [[1, 0], [0, 1]]
        assert pool.call({"count": numpy.int64(3)}) == {"count": 3}
        with pytest.raises(TypeError, match="JSON has no datetime64"):
            pool.call(numpy.array([1], "datetime64[ns]"))
        with pytest.raises(TypeError, match="JSON has no set"):
            pool.call({1})


def test_text_and_bytes():
    with procpool.Pool(["cat"], size=1, env={"A": "b"}, framing="length") as pool:
        assert (pool.call("é"), pool.call(b"\xff\n"), pool.call("")) == ("é", b"\xff\n", "")
        assert pool.submit(bytes(15 << 20)).result() == bytes(15 << 20)
        with pytest.raises(TypeError, match="str or bytes"):
            pool.call([1])
    for data, reply in (("text", "x"), ("bytes", b"x")):
        with procpool.Pool(function="model.py:same", data=data, size=1) as pool:
            assert pool.call("x") == pool.call(b"x") == reply


def test_a_pool_does_not_take_another_supervisor_for_its_own(sandbox):
    with procpool.Pool(["cat"], size=1, socket="pool.sock") as first:
        with pytest.raises(ValueError, match="another supervisor"):
            procpool.Pool(["rev"], size=1, socket="pool.sock")
        assert first.call("ab") == "ab"


def test_a_pool_that_cannot_start_says_why(sandbox):
    with pytest.raises(ValueError, match="--sise"):
        procpool.Pool(["cat"], sise=1)
    sandbox.write("broken.py", "import nowhere")
    with pytest.raises(procpool.Unavailable, match="nowhere"):
        procpool.Pool(function="broken.py:f", size=1)
    assert not sandbox.processes()


@pytest.mark.parametrize("how", [lambda client, *words, **options: client.call(*words, **options),
                                 lambda client, *words, **options:
                                     client.submit(*words, **options).result()],
                         ids=["call", "submit"])
def test_errors_are_classes(connect, how):
    client = connect(*ONE, *WORK)
    with pytest.raises(procpool.Failed, match="line 6") as failed:
        how(client, "raise")
    copy = pickle.loads(pickle.dumps(failed.value))
    assert copy.code == "FAILED" and "Traceback" in copy.details and "\n" not in copy.summary
    for request, options, error in [("crash", {}, procpool.Crashed),
                                    ("reject", {}, procpool.Rejected),
                                    ("wait", {"timeout": 0.05}, procpool.CallTimeout),
                                    (1, {"once": "key"}, procpool.BadRequest)]:
        with pytest.raises(error) as raised:
            how(client, request, **options)
        assert not raised.value.retry_is_safe
    with client.lease(wait=math.inf), pytest.raises(procpool.Full) as full:
        how(client, 1, wait=0)
    assert full.value.retry_is_safe and how(client, 2) == 2


def test_every_code_of_the_manual_has_a_class():
    codes = set(re.findall(r"^\.It Er (\w+)", (ROOT / "man/procpool-protocol.7").read_text(), re.M))
    assert codes - {name.upper() for name in dir(procpool)} == {"ERR"}


def test_threads_share_a_client(connect):
    client = connect("--size", 3, "--max-overflow", 0, "--wait-timeout", "forever", *WORK)

    def work(name):
        requests = [[name, number] for number in range(150)]
        futures = [client.submit(request) for request in requests]
        assert [client.call(request) for request in requests] == requests
        assert list(client.map(requests)) == [each.result() for each in futures] == requests
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_asyncio_awaits_futures_and_goes_on_meanwhile(connect):
    client = connect("--size", 2, *WORK)

    async def main():
        slow = client.submit("wait")
        assert await asyncio.gather(*map(client.submit, range(500))) == list(range(500))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(slow, 0.01)
        open("go", "w").close()
        assert await slow == "wait"
    asyncio.run(main())


def test_a_call_can_be_cancelled_until_it_begins_and_then_killed(connect):
    client = connect(*ONE, *WORK)
    futures = [client.submit("wait") for _ in range(WINDOW + 30)]
    await_file("began")
    assert [each.running() for each in futures[:30]] == [True] + [False] * 29
    assert not futures[0].cancel() and all(each.cancel() for each in futures[1:])
    assert futures[0].kill() and isinstance(futures[0].exception(TIMEOUT), procpool.Cancelled)
    await_file("cancelled")
    assert not futures[0].kill() and client.submit(1).result() == 1
    assert open("began").read() == "x"


def test_a_call_that_the_supervisor_has_not_read_can_be_cancelled(connect):
    client = connect(*ONE, "--max-buffered", "1M", *WORK)
    first = client.submit("wait")
    await_file("began")
    large = [client.submit("x" * 100_000) for _ in range(2)]
    last = client.submit("crash")
    eventually(lambda: last._number)
    assert not last.running() and last.cancel()
    open("go", "w").close()
    assert [len(each.result(TIMEOUT)) for each in (first, *large)] == [4, 100_000, 100_000]
    assert client.submit(1).result() == 1 and client.status()["crashes"] == 0


def test_only_the_holder_of_its_token_steers_a_pipeline(sandbox):
    sandbox.serve(*ONE, *WORK)
    own, other = sandbox.client(), sandbox.client()
    token = own.ask("PIPELINE", "TOKEN")
    own.ask("UNORDERED")
    own.send("CALL", "default", '"wait"').send("CALL", "default", "2")
    await_file("began")
    for wrong in (token.partition("-")[0], token[:-1], "", "99-0"):
        assert other.ask("PIPELINE", "ABANDON", wrong, 1) == 0
    for words in (["WAITS"], ["STOP", token, 1], ["WAITS", token, 0], ["WAITS", token, "x"]):
        other.refused("ERR", "PIPELINE", *words)
    assert [other.ask("PIPELINE", "WITHDRAW", token, n) for n in (1, 2, 2)] == [0, 1, 0]
    number, error = own.receive()
    assert (number, error.code) == (2, "WAITTIMEOUT")
    assert other.ask("PIPELINE", "ABANDON", token, 1) == 1
    number, error = own.receive()
    assert (number, error.code) == (1, "CANCELLED")


def test_a_program_that_ends_waits_for_its_calls(sandbox):
    program = script(sandbox, """
        pool = procpool.Pool(["sh", "-c", "cat >> seen"], framing="eof", size=1, max_overflow=0)
        for _ in range(20): pool.submit("x")
        procpool.Pool(["sh", "-c", "cat >> seen"], framing="eof", size=1).submit("x")""")
    assert program.wait(TIMEOUT) == 0 and open("seen").read() == "x" * 21


def test_a_reply_of_map_does_not_wait_for_the_next_input(connect):
    client = connect(*ONE, *WORK)
    answered = threading.Semaphore(0)

    def requests():
        for number in range(3):
            yield number
            assert answered.acquire(timeout=TIMEOUT)
        raise KeyError("no more")
    replies = client.map(requests())
    for number in range(3):
        assert next(replies) == number
        answered.release()
    with pytest.raises(KeyError, match="no more"):
        next(replies)
    assert list(client.map(sqlite3.connect(":memory:").execute("SELECT 1"))) == [[1]]


def test_dropped_clients_leave_no_thread_or_connection(sandbox):
    sandbox.serve(*ONE, *WORK)
    program = script(sandbox, """
        import threading, time
        def held(): return threading.active_count(), len(os.listdir("/proc/self/fd"))
        before = held()
        futures = [procpool.Client().submit(number) for number in range(200)]
        assert [each.result() for each in futures] == list(range(200))
        while held() != before: time.sleep(0.01)""")
    assert program.wait(TIMEOUT) == 0


def test_a_reload_that_changes_the_data_gives_one_error_and_then_right_results(sandbox):
    def configure(data):
        sandbox.write("pool.toml",
                      f'[pools.default]\nfunction = "model.py:size"\nsize = 1\ndata = "{data}"')
    configure("json")
    pool = sandbox.serve("--config", "pool.toml")
    with procpool.Client() as one, procpool.Client() as two:
        assert one.call("ab") == two.submit("ab").result() == "2"
        configure("text")
        pool.ask("RELOAD", admin=True)
        for call in (one.call, lambda request: two.submit(request).result()):
            with pytest.raises(procpool.BadRequest, match="--data has changed"):
                call("ab")
            assert call("ab") == "2"


def test_a_crash_says_how_the_worker_ended(sandbox):
    sandbox.serve(*ONE, *WORK, "--keep-results", "1m", "--http", "./web")
    with procpool.Client() as client:
        for request, fields in (("crash", {"exit_status": 3}), ("die", {"signal": 9})):
            wanted = {"reason": "crashed", "signal": None, "exit_status": None, **fields}
            token = client.detach(request)
            for get in (lambda: client.call(request), lambda: client.result(token),
                        lambda: client.result(token)):
                with pytest.raises(procpool.Crashed) as crash:
                    get()
                assert {name: getattr(crash.value, name) for name in wanted} == wanted
            problem = json.loads(sandbox.run("curl", "-s", "--unix-socket", "web", "-d",
                                             f'"{request}"', "http://localhost/call").stdout)
            assert {name: problem.get(name) for name in wanted} == wanted


def test_help_is_short():
    assert len(pydoc.render_doc(procpool).splitlines()) < 80


def test_map_is_lazy_and_leaving_it_cancels_the_rest(connect):
    client = connect(*ONE, *WORK)
    replies = client.map(itertools.chain([1, 2], itertools.repeat("wait")))
    assert (next(replies), next(replies)) == (1, 2)
    await_file("began")
    replies.close()
    await_file("cancelled")
    with pytest.raises(procpool.Failed):
        list(client.map([1, "raise", 3]))
    assert open("began").read() == "x"


def test_streams(connect):
    client = connect(*ONE, "--function", "model.py:count")
    assert list(client.stream(3)) == client.call(3) == [0, 1, 2] and client.call(0) == []
    os.unlink("closed")
    parts = client.stream(10 ** 12)
    assert next(parts) == 0
    parts.close()
    await_file("closed")


def test_a_stream_of_text_may_be_cut_inside_a_character(connect):
    client = connect(*ONE, "--framing", "eof", "--shell",
                     r"cat; printf '\303'; until [ -e go ]; do sleep 0.01; done; printf '\251'")
    parts = client.stream("")
    first = next(parts)
    open("go", "w").close()
    assert first + "".join(parts) == "é"


def test_leases(connect):
    client = connect("--size", 2, *WORK)
    with client.lease() as lease:
        assert [lease.call("pid") for _ in range(3)] == [lease.pid] * 3
    assert client.status()["busy"] == 0 and alive(lease.pid)
    with pytest.raises(procpool.NoLease):
        lease.call(1)
    with pytest.raises(ZeroDivisionError), client.lease() as lease:
        1 / 0
    eventually(lambda: not alive(lease.pid))


def test_a_lease_ends_only_after_the_call_of_another_thread(connect):
    client = connect(*ONE, *WORK)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        with client.lease() as lease:
            call = threads.submit(lease.call, "wait")
            eventually(lease._lock.locked)
            threads.submit(open("go", "w").close)
        assert call.result(TIMEOUT) == "wait"
    assert client.call("pid") == lease.pid


def test_kept_calls(connect):
    client = connect(*ONE, "--keep-results", "1m", *WORK)
    token = client.detach("wait", once="order")
    with pytest.raises(procpool.Pending):
        client.result(token, wait=0)
    open("go", "w").close()
    assert client.result(token) == client.call("wait", once="order") == "wait"
    assert open("began").read() == "x"
    client.cancel(token)
    with pytest.raises(procpool.Cancelled):
        client.result(token)


def test_a_killed_supervisor_fails_each_call_once_and_the_next_one_is_used(sandbox):
    pool = sandbox.serve(*ONE, *WORK)
    with procpool.Client() as client, concurrent.futures.ThreadPoolExecutor() as threads:
        client.call(0)
        futures = [client.submit("wait") for _ in range(WINDOW + 44)]
        await_file("began")
        futures.append(threads.submit(client.call, "wait", wait=math.inf))
        eventually(lambda: futures[WINDOW - 1]._number and pool.status()["waiting"] == 2)
        pool.kill()
        errors = [type(each.exception(TIMEOUT)) for each in futures]
        assert errors == [*[procpool.Disconnected] * WINDOW, *[procpool.NoSupervisor] * 44,
                          procpool.Disconnected]
        with pytest.raises(procpool.NoSupervisor):
            client.call(1)
        sandbox.serve(*ONE, *WORK)
        assert (client.call(2), client.submit(3).result()) == (2, 3)
    assert open("began").read() == "x"


def test_a_restart_between_calls_is_not_noticed(sandbox):
    with procpool.Client() as client:
        for number in range(2):
            pool = sandbox.serve(*ONE, *WORK)
            assert client.call(number) == number
            pool.stop()


def test_a_call_that_is_interrupted_never_gives_its_reply_to_the_next(connect):
    client = connect("--size", 2, "--", *PUPPET)

    def interrupt(*_):
        raise TimeoutError("too late")
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            client.call("sleep 0.3; late")
            time.sleep(TIMEOUT)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert client.call("sleep 0.3; own") == "own"


@pytest.mark.parametrize("waiting", ['pool.call("wait")', 'pool.submit("wait").result()',
                                     'list(pool.map(["wait"] * 9))', 'pool.submit("wait")'])
def test_ctrl_c_cancels_the_call_and_stops_the_pool(sandbox, waiting):
    program = script(sandbox, f"""
        import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
        with procpool.Pool(function="model.py:work", size=1, max_overflow=0) as pool:
            {waiting}""", start_new_session=True)
    await_file("began")
    # Python misses a signal that comes just before it blocks.
    eventually(lambda: process_state(program.pid) == "S")
    assert program.pid > 1
    os.killpg(program.pid, signal.SIGINT)
    assert program.wait(TIMEOUT) == -signal.SIGINT
    assert os.path.exists("cancelled") and not sandbox.processes()


def test_the_pool_goes_with_a_parent_that_is_killed_though_its_fork_lives(sandbox):
    program = script(sandbox, """
        pool = procpool.Pool(function="model.py:work", size=1)
        if not os.fork():
            print(os.getpid(), flush=True)
            sys.stdin.read()
            os._exit(0)
        pool.call("wait")""", stdin=subprocess.PIPE)
    child = int(program.stdout.readline())
    await_file("began")
    kill(program.pid)
    eventually(lambda: sandbox.processes() == {child})
    assert not list(sandbox.temp.iterdir())
    program.stdin.close()


def test_forks_use_the_pool_beside_their_parent_and_leave_it_running(sandbox):
    program = script(sandbox, """
        def check(name):
            requests = [[name, number] for number in range(300)]
            futures = [pool.submit(request) for request in requests]
            assert [pool.call(request) for request in requests] == requests
            assert [future.result() for future in futures] == requests
        with procpool.Pool(function="model.py:work", size=3) as pool:
            slow = pool.submit("wait")
            check("before")
            for name in range(3):
                if not os.fork():
                    check(name)
                    sys.exit(0)
            check("parent")
            print([os.wait()[1] for _ in range(3)])
            open("go", "w").close()
            print(slow.result(), pool.call("after"))""")
    assert program.stdout.read() == "[0, 0, 0]\nwait after\n" and program.wait() == 0


def test_a_pool_outlives_the_thread_that_made_it_and_ends_with_the_program(sandbox):
    program = script(sandbox, """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as threads:
            pool = threads.submit(procpool.Pool, ["cat"], size=1).result()
        print(pool.submit("hello").result())""")
    assert program.stdout.read() == "hello\n" and program.wait() == 0
    assert not sandbox.processes()


def test_the_example_of_a_client(sandbox):
    sandbox.serve("--", "cat")
    example, = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/clients.md").read_text(),
                          re.M | re.S)
    assert sandbox.run(PYTHON, "-B", "-c", example, env={"PYTHONPATH": str(PACKAGE)}).stdout == (
        "hello\nin parts\none two\n")
