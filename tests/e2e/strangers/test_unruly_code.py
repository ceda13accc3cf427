"""Whatever a stranger's code does, it gets a result, and the next run sees no trace of it."""
import signal

import pytest
from boxes import ok, open_box
from confining import OLD_KERNEL
from harness import alive, eventually

pytestmark = pytest.mark.xdist_group("unruly")

SOON = 1  # The timeout of code that never ends.
LOOK_AROUND = """
import builtins, os, sys, threading
print(os.listdir(), hasattr(builtins, "mark"), "mark" in globals(), "MARK" in os.environ,
      threading.active_count(), repr(sys.stdin.read()))
"""
LEAVE_MARKS = """
import builtins, os, signal, subprocess, sys, threading, time
builtins.mark = mark = os.environ["MARK"] = "x"
open("mark", "w").close()
print("so far", os.getpid())
"""
IGNORE_SIGNALS = """
for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(each, signal.SIG_IGN)
"""
GARBAGE = r"""
for fd in range(3, 300):
    try:
        os.write(fd, b'reply 1 2\n{}{"status": "forged"}\n\xff')
    except OSError:
        pass
"""

# The code, and the fields that it must give.
UNRULY = {
    "loops": ("while True: pass", {"status": "timeout", "state_lost": False}),
    "sleeps": ("time.sleep(100)", {"status": "timeout", "state_lost": False}),
    "is stuck in C": ("sum(range(10**15))", {"status": "timeout", "state_lost": True}),
    "catches the interrupt": ("try: time.sleep(100)\nexcept BaseException: pass",
                              {"status": "timeout", "exit_status": None}),
    "ignores signals": (IGNORE_SIGNALS + "time.sleep(100)",
                        {"status": "timeout", "state_lost": True}),
    "stops its group": ("os.killpg(os.getpgid(0), signal.SIGSTOP)",
                        {"status": "timeout"}),
    "prints without end": ("while True: print('x' * 999)",
                           {"status": "timeout", "truncated": True}),
    "has a child that prints without end": ("subprocess.run(['yes'])",
                                            {"status": "timeout", "truncated": True}),
    "forks": ("for _ in range(60):\n    os.fork() or os._exit(time.sleep(100))\ntime.sleep(100)",
              {"status": "processes", "state_lost": True}),
    "forks, and both go on": ("os.fork() and os.wait()", {"status": "ok"}),
    "leaves a child": ("subprocess.Popen(['sleep', '100']); None", {"status": "ok"}),
    "eats memory": ("a = [b'x' * (2**20 + n) for n in range(400)]; time.sleep(100)",
                    {"status": "memory", "state_lost": True}),
    "exits": ("sys.exit(3)", {"status": "exit", "exit_status": 3, "state_lost": False}),
    "exits at once": ("os._exit(4)", {"status": "exit", "exit_status": 4, "state_lost": True}),
    "becomes another program": ("os.execlp('false', 'false')",
                                {"status": "exit", "exit_status": 1}),
    "crashes": ("import ctypes; ctypes.string_at(0)",
                {"status": "signal", "signal": signal.SIGSEGV, "state_lost": True}),
    "kills its group": ("os.killpg(os.getpgid(0), signal.SIGKILL)",
                        {"status": "signal", "signal": signal.SIGKILL, "state_lost": True}),
    "recurses": ("def f(): f()\nf()", {"status": "error", "exit_status": 1}),
    "reads stdin": ("input()", {"status": "error"}),
    "closes its descriptors": ("os.closerange(0, 1024)", {"status": "exit", "exit_status": 0}),
    "closes its streams": ("sys.stdout.close(); sys.stderr = None; sys.stdin.close()",
                           {"status": "ok"}),
    "patches builtins": ("for name in list(vars(builtins)): builtins.__dict__[name] = None\n1 / 0",
                         {"status": "error"}),
    "patches json": ("import json; json.dumps = None; 7", {"status": "ok", "value": "7"}),
    "has a bad repr": ("class A(Exception):\n    __repr__ = __str__ = None\nraise A()",
                       {"status": "error"}),
    "has a huge value": ("'x' * 10**7", {"status": "ok"}),
    "leaves a daemon thread": (
        "threading.Thread(target=time.sleep, args=[100], daemon=True).start()", {"status": "ok"}),
    "leaves a thread": ("threading.Thread(target=time.sleep, args=[100]).start()",
                        {"status": "timeout"}),
    "writes garbage": (GARBAGE + "7", {"status": "ok", "value": "7"}),
    "forges a misshapen report": (
        "import python_interpreter as own\n"
        "own.to_json = lambda _: '{\"status\": \"ok\", \"images\": [\"!\"]}'", {"status": "error"}),
    "writes to the worker's channel": ("open(f'/proc/{os.getppid()}/fd/4', 'w')",
                                       {"status": "error", "state_lost": False}),
    "removes its folder": ("import shutil; shutil.rmtree(os.getcwd(), ignore_errors=True)",
                           {"status": "ok"}),
}
# Where the kernel cannot tell a worker's own processes from others, the worker ends them otherwise.
ON_OLD_KERNELS = ["loops", "is stuck in C", "ignores signals", "leaves a child",
                  "has a child that prints without end"]


@pytest.fixture(scope="module")
def box(shared_sandbox):
    with open_box(shared_sandbox, "subprocess", size=1, memory_limit="200M",
                  process_limit=40) as box:
        yield box


@pytest.fixture(scope="module")
def old_box(shared_sandbox):
    with open_box(shared_sandbox, "subprocess", size=1, outside=OLD_KERNEL) as box:
        yield box


def check(box, name):
    code, wanted = UNRULY[name]
    timeout = SOON if wanted["status"] == "timeout" else None
    result = box.run(LEAVE_MARKS + code, timeout=timeout)
    assert {field: getattr(result, field) for field in wanted} == wanted, result
    assert ok(box.run(LOOK_AROUND)).stdout == "['__main__.py'] False False False 1 ''\n"
    assert result.stdout.startswith("so far ") and len(result.stdout) <= 1 << 20, result
    assert len(result.value or "") <= 100_000
    eventually(lambda: not alive(int(result.stdout.split()[2])))


@pytest.mark.parametrize("name", UNRULY)
def test_code_that(box, name):
    check(box, name)


@pytest.mark.parametrize("name", ON_OLD_KERNELS)
def test_on_an_old_kernel_code_that(old_box, name):
    check(old_box, name)


@pytest.mark.parametrize("name", ["exits at once", "crashes", "is stuck in C", "eats memory"])
def test_a_lease_goes_on_with_a_new_process_after_code_that(box, name):
    code, wanted = UNRULY[name]
    with box.lease() as python:
        child = ok(python.run(LEAVE_MARKS + "subprocess.Popen(['sleep', '100']).pid")).value
        result = python.run(f"print(1); print(2, file=sys.stderr)\n{code}",
                            timeout=SOON if wanted["status"] == "timeout" else None)
        assert (result.status, result.state_lost) == (wanted["status"], True)
        assert (result.stdout, result.stderr) == ("1\n", "2\n")
        assert ok(python.run("'mark' in globals()")).value == "False"
        eventually(lambda: not alive(int(child)))


@pytest.mark.parametrize("name", ["loops", "exits", "closes its streams", "writes garbage",
                                  "leaves a daemon thread", "prints without end"])
def test_a_lease_keeps_its_variables_after_code_that(box, name):
    code, wanted = UNRULY[name]
    with box.lease() as python:
        ok(python.run(LEAVE_MARKS))
        result = python.run(code, timeout=SOON if wanted["status"] == "timeout" else None)
        assert (result.status, result.state_lost) == (wanted["status"], False)
        result = ok(python.run("mark"))
        assert (result.value, result.stdout) == ("'x'", "")


def test_a_lease_that_is_killed_between_steps_says_so_at_the_next(box):
    with box.lease() as python:
        pid = ok(python.run("""
import os, threading, time
def eat():
    global food
    while not os.path.exists("go"): time.sleep(0.01)
    food = [b'x' * (2**20 + n) for n in range(400)]
threading.Thread(target=eat).start()
os.getpid()""")).value
        first = python.run("", files={"go": ""})
        eventually(lambda: not alive(int(pid)))
        results = [first, python.run("1"), python.run("1")]
        assert [each.status for each in results if each.state_lost] == ["memory"]
        assert results[-1].value == "1"


def test_the_code_has_none_of_our_files_and_no_network(shared_sandbox, box):
    secret = shared_sandbox.write("secret", "1234")
    for code in (f"open('{secret}')", f"open('{secret}.2', 'w')", "import socket; socket.socket()",
                 "import os; os.listdir('..')"):
        assert box.run(code).error.type == "PermissionError"
