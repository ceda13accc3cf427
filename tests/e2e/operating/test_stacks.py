"""`procpool calls` and `procpool stack` tell what is stuck, and where."""
import json
import re

import pytest
from harness import ONE, PYTHON, eventually

DEADLOCK = """\
import threading
lock = threading.Lock()
def helper():
    threading.Event().wait()
def f(request):
    threading.Thread(target=helper, daemon=True).start()
    open("begun", "w").close()
    with lock:
        with lock:
            return request
"""


def stuck_function(sandbox, *flags, name="stuck.py", code=DEADLOCK):
    sandbox.write(name, code)
    pool = sandbox.serve(*ONE, "--shutdown-timeout", 0, "--function", f"{name}:f", *flags)
    client = pool.client().send("CALL", "default", "1", "ID", "first")
    eventually((sandbox.path / "begun").exists)
    return pool, client


def events(pool, name):
    return [each for each in map(json.loads, pool.log().splitlines()) if each["event"] == name]


def test_two_commands_give_the_call_and_its_line(sandbox, both_ways):
    pool, client = stuck_function(sandbox)
    client.send("CALL", "default", "2", "ID", "second", "WAIT", "FOREVER")
    pool.await_status(waiting=1)
    pid, = pool.pids()
    _, running, waiting = (line.split() for line in sandbox.procpool("calls").stdout.splitlines())
    assert running[:5] == ["first", "default", "running", "-", str(pid)]
    assert waiting[:5] == ["second", "default", "waiting", "-", "-"]
    listed = map(json.loads, sandbox.procpool("calls", "--json").stdout.splitlines())
    assert [(each["id"], each["pid"]) for each in listed] == [("first", pid), ("second", None)]

    for name in ("first", pid):
        stack = eventually(lambda: re.search(r'(?s)stuck.py", line 9 in f.*line 4 in helper.*',
                                             sandbox.procpool("stack", name).stdout))
        assert "runner" not in stack.string
    assert "still waits" in sandbox.procpool("stack", "second", status=64).stderr
    assert "procpool calls" in sandbox.procpool("stack", pool.pid, status=64).stderr
    pool.client().refused("DENIED", "STACK", pid)
    pool.client().refused("DENIED", "CALLS")

    metrics = pool.metrics()
    assert metrics['procpool_oldest_call_age_seconds{pool="default"}'] > 0
    assert metrics['procpool_memory_bytes{pool="default"}'] > 1e6
    assert pool.pids() == {pid}


def test_busy_threads_go_on_unharmed(sandbox):
    pool, client = stuck_function(sandbox, "--interpreter", PYTHON, code="""if True:
        import os, threading
        def deep(n):
            return n and deep(n - 1)
        def spin():
            while not os.path.exists("go"):
                deep(300)
        def f(request):
            threads = [threading.Thread(target=spin) for _ in range(3)]
            [each.start() for each in threads]
            open("begun", "w").close()
            [each.join() for each in threads]
            return request""")
    for _ in range(20):
        eventually(lambda: "in deep" in pool.ask("STACK", "first", admin=True))
    sandbox.write("go", "")
    assert client.receive() == "1"


def test_a_ruby_function_shows_its_threads(sandbox, need, both_ways):
    need("ruby")
    stuck_function(sandbox, name="stuck.rb", code="""def f(request)
      Thread.new { sleep }
      File.write("begun", "")
      sleep
    end""")
    eventually(lambda: re.search(r"(?s)stuck.rb:4.*stuck.rb:2",
                                 sandbox.procpool("stack", "first").stdout))


def test_another_worker_shows_its_processes(sandbox):
    pool = sandbox.serve(*ONE, "--shutdown-timeout", 0, "--shell",
                         "while read -r line; do sleep 999; done")
    pool.client().send("CALL", "default", "x", "ID", "nap")
    pool.await_status(busy=1)
    eventually(lambda: re.search(r"\(sh\) waits in wait4\nprocess \d+ \(sleep\) waits in \w*sleep",
                                 sandbox.procpool("stack", "nap").stdout))


def test_a_stuck_thread_shows_beside_an_idle_one(sandbox):
    sandbox.write("threads.py", "import sys, threading, time\n"
                  "threading.Thread(target=time.sleep, args=[999], daemon=True).start()\n"
                  "sys.stdin.read()")
    pool = sandbox.serve(*ONE, "--", PYTHON, "threads.py")
    pid, = pool.pids()
    eventually(lambda: re.search(r"^process .* waits in read.*\n  thread .* waits in \w*sleep",
                                 sandbox.procpool("stack", pid).stdout))


@pytest.mark.parametrize("flag, limit", [("--slow-call", "2s"), ("--call-timeout", "2s")])
def test_the_log_has_the_stack_and_the_caller_does_not(sandbox, flag, limit):
    pool, client = stuck_function(sandbox, flag, limit, "--log-format", "json")
    event, = eventually(lambda: events(pool, "stack"))
    assert event["id"] == "first" and "line 9 in f" in event["message"]
    if flag == "--call-timeout":
        assert "line 9" not in client.receive_refusal("CALLTIMEOUT")
        eventually(lambda: event["pid"] not in pool.pids())
        pool.await_rest()


def test_metrics_tell_of_the_last_reload(sandbox):
    pool = sandbox.serve(*ONE, "--", "cat")
    assert pool.metrics()["procpool_last_reload_timestamp_seconds"] == 0
    sandbox.procpool("reload")
    metrics = pool.metrics()
    assert metrics["procpool_last_reload_timestamp_seconds"] > 1.7e9
    assert metrics["procpool_last_reload_successful"] == 1
