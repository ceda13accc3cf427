"""--memory-limit and --process-limit. Each greedy worker stops by itself, well past its limit."""
import json
import os

import pytest
from confining import confining
from harness import ONE, PYTHON, eventually
from preloading import ask, evaluating

GREEDY = """
import ctypes, subprocess
def take(megabytes): return b"x" * (megabytes << 20)
def hold(megabytes, seconds=999):
    taken = take(megabytes)
    time.sleep(seconds)
def children(count, work, seconds=999):
    for _ in range(count):
        if not os.fork():
            work()
            os._exit(0)
    time.sleep(seconds)
def without_first_thread(work):
    threading.Thread(target=lambda: (time.sleep(0.1), work())).start()
    ctypes.CDLL(None).pthread_exit(None)
def hidden(work):
    ctypes.CDLL(None).prctl(4, 0)
    work()
def spawn(taken):
    for _ in range(300): subprocess.run("true")
"""
LIMITS = ["--memory-limit", "100M", "--process-limit", 8]


@pytest.fixture(params=["cold", "a confined fork"])
def pool(request, sandbox):
    flags = [] if request.param == "cold" else ["--preload", *confining(sandbox)]
    return sandbox.serve(*ONE, *flags, *LIMITS, *evaluating(sandbox, "function", "py", GREEDY))


@pytest.mark.parametrize("code, limit", [
    ("hold(150)", "memory"),
    ("children(4, lambda: hold(40))", "memory"),
    ("hidden(lambda: children(4, lambda: hold(40)))", "memory"),
    ("without_first_thread(lambda: hold(150))", "memory"),
    ("children(12, lambda: time.sleep(999))", "process"),
    ("children(12, lambda: None)", "process"),  # Zombies hold pids too.
])
def test_a_worker_past_a_limit_is_ended_in_its_call(sandbox, pool, code, limit):
    before = sandbox.processes() - pool.pids()
    assert f"past --{limit}-limit" in pool.client().refused("CRASHED", "CALL", "default",
                                                            json.dumps(code))
    assert ask(pool, "6 * 7") == 42 and pool.retired(f"{limit}_limit") == 1
    assert sandbox.processes() - pool.pids() == before


@pytest.mark.parametrize("code", [
    "hold(60, 0.2)",
    "(take(50), children(5, lambda: time.sleep(999), 0.3))[1]",  # What they share counts once.
    "spawn(take(60))",  # For a moment each child shows its parent's memory.
])
def test_a_worker_within_its_limits_stays(pool, code):
    pids = pool.pids()
    assert ask(pool, code) is None and pool.pids() == pids


def test_an_idle_worker_is_watched_too(pool):
    ask(pool, "threading.Timer(0.05, hold, [150]).start()")
    eventually(lambda: pool.retired("memory_limit") == 1)
    pool.await_rest()


@pytest.mark.usefixtures("both_ways")
def test_a_program_that_passes_the_limit_as_it_loads_fails_to_start(sandbox):
    flags = [*sandbox.extra_flags, *LIMITS,
             *evaluating(sandbox, "function", "py", GREEDY + "hold(150)")]
    assert "past --memory-limit 100M" in sandbox.procpool("serve", "--detach", *ONE, *flags,
                                                          status=75).stderr


def test_a_server_is_ended_too(sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, "--worker-socket", "systemd", "--gateway", "gateway", "--",
                         PYTHON, "-c", "import socket, time; listener = socket.socket(fileno=3); "
                         "caller = listener.accept(); taken = b'x' * (150 << 20); time.sleep(999)")
    with pytest.raises((EOFError, ConnectionResetError)):
        sandbox.client(sandbox.path / "gateway").ask("hello")
    eventually(lambda: pool.retired("memory_limit") == 1)


def test_the_kernel_would_take_a_worker_before_the_supervisor(pool):
    def score(pid):
        with open(f"/proc/{pid}/oom_score_adj") as file:
            return int(file.read())
    assert score(*pool.pids()) == 1000 and score(pool.pid) == score(os.getpid())
