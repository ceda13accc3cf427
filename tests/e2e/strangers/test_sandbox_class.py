"""procpool.Sandbox: results, files, leases and interrupts."""
import asyncio
import concurrent.futures
import os
import signal
import subprocess
import textwrap
import threading

import pytest
from boxes import Beacon, ok, open_box
from confining import confining
from harness import PYTHON, alive, eventually
from resp import PACKAGE, TIMEOUT

import procpool

pytestmark = pytest.mark.xdist_group("sandbox class")


@pytest.fixture(scope="module")
def box(shared_sandbox, beacon):
    with open_box(shared_sandbox, "decimal", size=2, max_leases=20,
                  allow_write=beacon.folder) as box:
        yield box


# A script, and what it prints when Python runs it from a file with "3 4" on stdin.
SCRIPTS = {
    "stdin": "import sys; print(sum(map(int, sys.stdin.buffer.read().split())))",
    "stdin's size": "import os; print(os.read(0, os.fstat(0).st_size))",
    "stdin by name": "print(open('/proc/self/fd/0').read(), open(0).closed)",
    "a child's stdin": "import subprocess; print('a'); subprocess.run(['cat']); print('b')",
    "main guard": "if __name__ == '__main__': print(open(__file__).read())",
    "a thread": "import threading; threading.Timer(0.05, print, ['late']).start()",
    "atexit": "import atexit; atexit.register(print, 'last'); print('first')",
    "own buffer": "out = open(1, 'w'); out.write('buffered')",
    "C's buffer": "import ctypes; ctypes.CDLL(None).puts(b'from C')",
    "__del__": "class A:\n    def __del__(self): print('gone')\na = A()",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "annotations": "def f(x: int): pass\nprint(f.__annotations__)",
    "source": "import inspect\ndef f(): pass\nprint(inspect.getsource(f))",
    "unittest": ("import sys, unittest\nclass T(unittest.TestCase):\n    def test(self): print(1)\n"
                 "sys.stderr = open('log', 'w'); unittest.main()"),
    "asyncio": "import asyncio; print(asyncio.run(asyncio.sleep(0, 'slept')))",
    "a process pool": ("import multiprocessing as m\ndef f(n): return n * n\n"
                       "if __name__ == '__main__':\n"
                       "    with m.get_context('spawn').Pool(1) as p: print(p.map(f, [3]))"),
    "links": "import os; os.mkdir('d'); open('a', 'w').close(); os.rename('a', 'd/a'); print(1)",
    "exit with words": "print('zoë'); exit('no good')",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_runs_as_it_does_outside(sandbox, box, name):
    sandbox.write("script.py", SCRIPTS[name])
    sandbox.write("input", "3 4")
    outside = sandbox.run("sh", "-c", f"{PYTHON} -u script.py < input", status=None)
    result = box.run(SCRIPTS[name], stdin="3 4")
    assert outside.stdout and (result.stdout, result.stderr, result.exit_status) == (
        outside.stdout, outside.stderr, outside.returncode), result


@pytest.mark.parametrize("code", [
    "\ufeffprint('é')\r\n", "print('é')\r\n".encode("utf-8-sig"),
    "# coding: latin-1\nprint('é')".encode("latin-1")])
def test_code_runs_as_an_editor_saved_it(box, code):
    assert ok(box.run(code)).stdout == "é\n"


def test_the_value_is_the_last_expression(box):
    values = [ok(box.run(code)).value for code in ("x = 6\nx * 7", "'a'", "x = 1", "None", "")]
    assert values == ["42", "'a'", None, None, None]


def test_imports_are_loaded_but_not_named(box):
    assert box.run("import sys; 'decimal' in sys.modules, 'decimal' in dir()").value == (
        "(True, False)")


def test_a_traceback_has_only_the_lines_of_the_code(box):
    code = "import own\ntry: own.read()\nexcept ValueError: raise KeyError('k')"
    error = box.run(code, files={"own.py": "import json\ndef read(): json.loads('')"}).error
    assert (error.type, error.message) == ("KeyError", "'k'")
    assert [line.split(",")[0] for line in error.traceback.splitlines() if "File" in line] == [
        '  File "__main__.py"', '  File "own.py"', '  File "__main__.py"']
    assert "def read(): json.loads('')" in error.traceback
    assert box.run("def f(:").error.type == "SyntaxError"


def test_output_is_text_however_it_is_cut(box):
    code = r"""
import os, time
for byte in "é€".encode(): os.write(1, bytes([byte])); time.sleep(0.01)
os.write(2, b"a\xff\n\xe2\x80\xa8\xc3")"""
    result = box.run(code)
    assert (result.stdout, result.stderr) == ("é€", "a\ufffd\n\u2028\ufffd")


def test_large_input_and_files_arrive_whole(box):
    data = os.urandom(3 << 20)
    result = ok(box.run("import sys; open('b', 'wb').write(sys.stdin.buffer.read())",
                        stdin=data, files={"in/a": data}, get=["in/a", "b", "missing"]))
    assert result.files == {"in/a": data, "b": data}


def test_the_time_and_the_memory_are_measured(box):
    result = ok(box.run("import time; a = b'x' * (100 << 20); time.sleep(0.1)"))
    assert result.seconds >= 0.1 and 100 << 20 < result.peak_memory < 200 << 20


def test_commands(box):
    result = box.run(["sh", "-c", "cat - a; echo no >&2; exit 3"], stdin="1", files={"a": "2"})
    assert (result.status, result.exit_status, result.stdout, result.stderr) == (
        "exit", 3, "12", "no\n")
    assert ok(box.run(["./s"], files={"s": "#!/bin/sh\nyes | head -1"})).stdout == "y\n"
    assert box.run(["no-such-program"]).error.type == "FileNotFoundError"
    crash = box.run([PYTHON, "-S", "-c", "import ctypes; ctypes.string_at(0)"])
    assert (crash.status, crash.signal, crash.exit_status) == ("signal", signal.SIGSEGV, None)
    late = box.run(["sh", "-c", "echo begun; exec sleep 100"], timeout=1)
    assert (late.status, late.stdout) == ("timeout", "begun\n")


@pytest.mark.parametrize("name", ["../a", "/tmp/a", "a/../../b", "", ".", "a/", "a\0b", "x" * 256,
                                  "\udc80"], ids=ascii)
def test_a_name_cannot_leave_the_folder(box, name):
    for option in {"files": {name: "x"}}, {"get": [name]}:
        with pytest.raises(procpool.Rejected, match="inside the worker's folder"):
            box.run("1", **option)


def test_odd_names_are_kept(box):
    files = {name: name.encode() for name in ["-rf", "a b\n", "zoë", "..a", "a\\b", "$(id)"]}
    result = ok(box.run("import os; print(len(os.listdir()))", files=files, get=files))
    assert (result.stdout, result.files) == ("7\n", files)


def test_no_link_is_followed(box, beacon):
    (beacon.folder / "ours").write_text("ours")
    with box.lease() as python:
        ok(python.run(f"import os; os.symlink('{beacon.folder}/ours', 'file'); os.mkfifo('pipe');"
                      f"os.symlink('{beacon.folder}', 'folder'); os.mkdir('real')"))
        for name in "file", "folder/ours", "pipe", "real", "missing":
            with pytest.raises(FileNotFoundError):
                python.get(name)
        assert python.run("1", files={"folder/ours": "theirs"}).error.type == "NotADirectoryError"
        ok(python.run("1", files={"file": "theirs"}))
        assert python.get("file") == b"theirs"
        ok(python.run("open('large', 'w').truncate(33 << 20)"))
        with pytest.raises(OSError, match="too large"):
            python.get("large")
    assert (beacon.folder / "ours").read_text() == "ours"


def test_a_lease_keeps_what_its_steps_did_and_shares_it_with_none(box):
    with box.lease() as python, box.lease() as other:
        pid = ok(python.run("import builtins, os; builtins.max = min\n"
                            "def f(): return 1 / 0\nos.getpid()", files={"a": "1"})).value
        assert ok(python.run("max(1, 2), input()", stdin="a\nb")).value == "(1, 'a')"
        assert python.run("input()").error.type == "EOFError"
        assert "def f(): return 1 / 0" in python.run("f()").error.traceback
        assert ok(python.run(["cat", "a"])).stdout == "1"
        assert ok(python.run("import new; new.x", files={"new.py": "x = 2"})).value == "2"
        assert ok(other.run("import os; os.listdir(), 'f' in dir()")).value == "([], False)"
    eventually(lambda: not alive(int(pid)))
    with pytest.raises(RuntimeError, match="has ended"):
        python.run("1")


def test_an_interrupted_step_gives_its_result(box, beacon):
    with box.lease() as python, concurrent.futures.ThreadPoolExecutor() as threads:
        python.interrupt()  # Nothing runs.
        ok(python.run("import signal, time; x = 6"))
        step = threads.submit(python.run, "print('begun')\n" + beacon.code("a") + "time.sleep(100)")
        eventually(lambda: beacon.is_lit("a"))
        python.interrupt()
        result = step.result(TIMEOUT)
        assert (result.error.type, result.stdout) == ("KeyboardInterrupt", "begun\n")
        assert ok(python.run("x * 7")).value == "42"

        deaf = "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        step = threads.submit(python.run, deaf + beacon.code("a") + "time.sleep(100)")
        eventually(lambda: beacon.is_lit("a"))
        python.interrupt()
        result = step.result(TIMEOUT)
        assert (result.status, result.signal, result.state_lost) == ("signal", signal.SIGKILL, True)


def test_a_loss_that_nobody_saw_is_told_with_the_next_step(box, beacon):
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"

    async def cancel():
        async with box.lease() as python:
            step = asyncio.ensure_future(python.run(deaf + beacon.code("a") + "time.sleep(100)"))
            while not beacon.is_lit("a"):
                await asyncio.sleep(0.01)
            step.cancel()
            return [(await python.run("1")).state_lost for _ in range(2)]
    assert asyncio.run(cancel()) == [True, False]

    def press_ctrl_c():
        eventually(lambda: beacon.is_lit("b"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with box.lease() as python, concurrent.futures.ThreadPoolExecutor() as threads:
        code = deaf + beacon.code("b") + "time.sleep(100)"
        threads.submit(press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            python.run(code)
        signal.signal(signal.SIGUSR1, before)
        assert [python.run("1").state_lost for _ in range(2)] == [True, False]


def test_an_interrupt_at_any_moment_hits_only_its_own_step(box):
    async def converse():
        async with box.lease() as python:
            ok(await python.run("import time; x = 0"))
            for number in range(60):
                code = "time.sleep(100)" if number % 2 else "pass"
                step = asyncio.ensure_future(python.run(code))
                await asyncio.sleep(number % 7 / 5000)
                python.interrupt()
                result = await asyncio.wait_for(step, TIMEOUT)
                if number % 2 or result.status != "ok":
                    assert result.error.type == "KeyboardInterrupt", result
                assert ok(await python.run("x += 1; x")).value == str(number + 1)
    asyncio.run(converse())


def test_leases_have_a_limit_and_leave_room_for_runs(sandbox):
    with open_box(sandbox, size=1, max_leases=1) as box:
        with box.lease():
            with pytest.raises(procpool.Full, match="max_leases"), box.lease():
                pass
            assert box.run("1").value == "1"
        with box.lease() as python:
            assert python.run("2").value == "2"


def test_futures_run_as_many_at_once_as_the_size(box, beacon):
    wait = f"import os, time\nwhile not os.path.exists('{beacon.folder}/go'): time.sleep(0.01)\n"
    futures = [box.submit(beacon.code(f"f{n}") + wait + str(n)) for n in range(4)]
    eventually(lambda: beacon.is_lit("f0") and beacon.is_lit("f1"))
    assert futures[2].cancel() and not futures[3].running()
    (beacon.folder / "go").touch()

    async def values():
        return [(await futures[n]).value for n in (0, 1, 3)]
    assert asyncio.run(values()) == ["0", "1", "3"] and not beacon.is_lit("f2")


def test_mistakes_of_the_caller_are_exceptions(sandbox, box):
    with pytest.raises(procpool.Rejected, match="timeout"):
        box.run("1", timeout=0)
    with pytest.raises(TypeError, match="a string, bytes or"):
        box.run(PACKAGE)
    with pytest.raises(ValueError, match="empty"):
        box.run([])
    with pytest.raises(ValueError, match="its own imports"):
        procpool.Sandbox(["csv"], pool="default")
    with pytest.raises(procpool.Unavailable, match="no_such_module"):
        with open_box(sandbox, "no_such_module"):
            pass


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_caller(sandbox, ending):
    confining(sandbox)
    beacon = Beacon(sandbox)
    codes = [beacon.code(name) + "while True: __import__('time').sleep(1)" for name in "ab"]
    script = textwrap.dedent(f"""
        import procpool, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with procpool.Sandbox(allow_write="beacons", env={sandbox.family.mark}) as box:
            box.submit({codes[0]!r})
            with box.lease() as python:
                python.run({codes[1]!r})""")
    caller = sandbox.spawn(PYTHON, "-B", "-c", script, env={"PYTHONPATH": str(PACKAGE)},
                           stderr=subprocess.PIPE)
    eventually(lambda: beacon.is_lit("a") and beacon.is_lit("b"))
    caller.send_signal(ending)
    assert caller.wait(TIMEOUT) == -ending
    eventually(lambda: not sandbox.processes())


@pytest.mark.large
def test_pandas_and_figures(sandbox, need):
    need(check=[PYTHON, "-c", "import pandas, matplotlib"])
    with open_box(sandbox, "pandas", "matplotlib.pyplot") as box, box.lease() as python:
        ok(python.run("import pandas as pd, matplotlib.pyplot as plt; df = pd.read_csv('a.csv')",
                      files={"a.csv": "n\n1\n2\n"}))
        result = ok(python.run("df.plot(); plt.show(); plt.bar([1], [2]); int(df.n.sum())"))
        assert result.value == "3" and len(set(result.images)) == 2
        assert all(image.startswith(b"\x89PNG") for image in result.images)
        assert ok(python.run("df.to_csv('b.csv', index=False)")).images == []
        assert python.get("b.csv") == b"n\n1\n2\n"
        assert len({box.run("import numpy; numpy.random.rand()").value for _ in range(3)}) == 3
