"""The Executor in the kinds of program that people write, from start to end."""
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from executor_programs import PYTHONS, await_no_process, environment, run, start, write
from harness import PYTHON, ROOT, eventually, kill
from resp import TIMEOUT

each_python = pytest.mark.parametrize("python", PYTHONS)
WITHOUT_CLOUDPICKLE = "sys.modules['cloudpickle'] = None\n"
BUSY = """
    def busy(name):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "1000"])
        open(name, "w").close()
        time.sleep(1000)
"""


@pytest.fixture
def cloudpickle(need):
    need(check=[PYTHON, "-c", "import cloudpickle"])


@each_python
@pytest.mark.parametrize("kind", ["procpool", "standard"])
def test_it_keeps_the_contract_of_the_standard_pool(sandbox, python, kind):
    shutil.copy(Path(__file__).with_name("contract.py"), sandbox.path)
    sandbox.run(python, "contract.py", kind, env=environment(sandbox))
    await_no_process(sandbox)


@each_python
def test_the_main_module_is_imported_once_and_only_tasks_print(sandbox, python):
    done = run(sandbox, """
        with open("imports", "a") as file: file.write("x")
        def shout(text):
            print(text, end="")
            os.write(2, b"\\xe2\\x82\\xac\\n")
            subprocess.run(["echo", "child"], stdout=2)
        """, """
        with procpool.Executor(3, max_tasks_per_child=1, timeout=60) as pool:
            for text in "ab":
                pool.submit(shout, text).result()
            assert isinstance(pool.submit(os.abort).exception(), procpool.Crashed)
            assert pool.with_timeout(0.01).submit(time.sleep, 60).exception()
        print("c")""", python, flags=["-W", "error"])
    assert (done.stdout, done.stderr) == ("abc\n", "€\nchild\n" * 2)
    assert (sandbox.path / "imports").read_text() == "xx"


@pytest.mark.parametrize("obstacle", [
    "threading.Thread(target=time.sleep, args=[1000], daemon=True).start()",
    "log = open('log', 'a')"], ids=["thread", "file"])
def test_a_module_that_cannot_be_forked_starts_cold(sandbox, obstacle):
    done = run(sandbox, f"{obstacle}\npid = os.getpid()\ndef cold(): return pid == os.getpid()",
               "with procpool.Executor(2) as pool: print(pool.submit(cold).result())")
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_neither_the_import_nor_the_initializer_counts_towards_a_timeout(sandbox):
    run(sandbox, "if __name__ != '__main__': time.sleep(2.1)", """
        with procpool.Executor(1, None, time.sleep, [2.1], timeout=2) as pool:
            assert pool.submit(abs, -1).result() == 1""")


@each_python
def test_a_script_without_a_guard_gets_one_clear_error(sandbox, python):
    done = run(sandbox, """
        with open("imports", "a") as file: file.write("x")
        if __name__ == "__main__":  # It is slow to notice, so that there is time for a second try.
            os.environ["CALLER"] = str(os.getpid())
            signal.signal(signal.SIGUSR1, lambda *_: time.sleep(1))
        else:
            os.kill(int(os.environ["CALLER"]), signal.SIGUSR1)
        print(procpool.Executor(4).submit(abs, 1).result())""", python=python, status=1)
    assert "if __name__ == '__main__'" in done.stderr.splitlines()[-1] and not done.stdout
    assert (sandbox.path / "imports").read_text() == "xx"
    await_no_process(sandbox)


def test_a_module_that_is_run_with_m(sandbox):
    (sandbox.path / "package").mkdir()
    sandbox.write("package/other.py", "WORD = 'relative'")
    write(sandbox, "from .other import WORD\ndef word(): return WORD, __debug__",
          "print(*procpool.Executor(1).submit(word).result())")
    (sandbox.path / "program.py").rename(sandbox.path / "package/job.py")
    done = sandbox.run(PYTHON, "-O", "-m", "package.job", env=environment(sandbox))
    assert done.stdout == "relative False\n"


@each_python
@pytest.mark.parametrize("how", ["script", "-c", "-"])
def test_lambdas_and_functions_with_no_file_see_what_the_initializer_set(sandbox, cloudpickle,
                                                                         python, how):
    write(sandbox, """
        model = None
        class Box:
            def __init__(self, value): self.value = value
        def load(value):
            global model
            model = value
        def predict(x): return Box(model * x)
        """, """
        with procpool.Executor(1, initializer=load, initargs=[7]) as pool:
            for more in 1, 2:
                box = pool.submit(lambda x: predict(x + more), 5).result()
                print(type(box) is Box, box.value, pool.submit(lambda: model).result())
            print(pool.submit(predict, 2).result().value, model)""")
    source = (sandbox.path / "program.py").read_text()
    words = {"script": ["program.py"], "-c": ["-c", source], "-": ["-"]}[how]
    done = sandbox.run(python, *words, input=source, env=environment(sandbox))
    assert done.stdout == "True 42 7\nTrue 49 7\n14 None\n"


@each_python
def test_what_a_worker_cannot_find_says_what_to_do(sandbox, python):
    main = """
        def late(): pass
        with procpool.Executor(1) as pool:
            for function in (lambda: 1), late: print(pool.submit(function).exception())
            print(pool.submit(len, "__main__").result())"""
    lines = run(sandbox, WITHOUT_CLOUDPICKLE, main, python).stdout.splitlines()
    assert "needs cloudpickle" in lines[0] and "under `if __name__" in lines[1]
    lines = sandbox.run(python, "-", input=(sandbox.path / "program.py").read_text(),
                        env=environment(sandbox)).stdout.splitlines()
    assert "needs cloudpickle" in lines[1] and lines[2] == "8"


def test_numeric_libraries_get_their_share_unless_the_user_has_said(sandbox):
    top = "def threads(): return os.environ['OMP_NUM_THREADS']"
    main = """
        for count in 1, 2:
            print(procpool.Executor(count).submit(threads).result())"""
    cores = len(os.sched_getaffinity(0))
    assert run(sandbox, top, main).stdout.split() == [str(cores), str(max(1, cores // 2))]
    assert run(sandbox, top, main, OMP_NUM_THREADS="7").stdout.split() == ["7", "7"]


@each_python
def test_a_program_that_ends_waits_for_its_tasks(sandbox, python):
    done = run(sandbox, """
        def work(): procpool.Executor(1).submit(print, "x", end="")
        """, """
        pool = procpool.Executor(1)
        pool.submit(time.sleep, 0.5)
        futures = [pool.submit(print, "x", end="") for _ in range(20)]
        import atexit
        atexit.register(lambda: print(all(each.done() for each in futures), file=sys.stderr))
        multiprocessing.get_context("spawn").Process(target=work).start()""", python)
    assert (done.stdout, done.stderr) == ("x" * 21, "True\n")
    await_no_process(sandbox)


def test_a_dropped_executor_leaves_no_thread_descriptor_or_worker(sandbox):
    run(sandbox, "def held(): return threading.active_count(), os.listdir('/proc/self/fd')", """
        import multiprocessing.resource_tracker as tracker
        tracker.ensure_running()
        before = held()
        pid = procpool.Executor(1).with_timeout(60).submit(os.getpid).result()
        while held() != before or os.path.exists(f"/proc/{pid}"): time.sleep(0.01)""")


def test_a_fork_of_the_caller_leaves_the_executor_to_its_parent(sandbox):
    done = run(sandbox, main="""
        with procpool.Executor(1) as pool:
            if not os.fork():
                try: pool.submit(abs, 1)
                except RuntimeError as error: sys.exit(print(error))
            os.wait()
            print(pool.submit(abs, -2).result())""")
    assert done.stdout == "a fork cannot use its parent's executor\n2\n"


@pytest.mark.parametrize("when", ["import", "initializer", "task"])
def test_a_caller_that_is_killed_leaves_nothing(sandbox, when):
    program = start(sandbox, BUSY + f"""
    if __name__ != "__main__" and {when == "import"}: busy("began")""", f"""
        pool = procpool.Executor(2, None, {"busy" if when == "initializer" else "len"}, ["began"])
        pool.submit(busy, "began").result()""")
    eventually((sandbox.path / "began").exists)
    kill(program.pid)
    await_no_process(sandbox)


def test_a_supervisor_that_is_killed_breaks_the_pool(sandbox):
    done = run(sandbox, BUSY, """
        pool = procpool.Executor(1)
        supervisor = pool.submit(os.getppid).result()
        futures = [pool.submit(busy, "began") for _ in range(600)]
        while not os.path.exists("began"): time.sleep(0.01)
        os.kill(supervisor, signal.SIGKILL)
        print({type(each.exception()).__name__ for each in futures})
        pool.submit(abs, 1)""", status=1)
    assert done.stdout == "{'BrokenProcessPool'}\n" and "BrokenProcessPool" in done.stderr
    eventually(lambda: not sandbox.processes())
    shutil.rmtree(*sandbox.temp.glob("procpool-run.*"))


@pytest.mark.parametrize("waiting", ["with pool: future.result()", "with pool: pass",
                                     "future.result()", "pass"])
def test_ctrl_c_ends_the_tasks_and_the_program(sandbox, waiting):
    program = start(sandbox, BUSY, f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = procpool.Executor(1)
        future, *_ = [pool.submit(busy, "began") for _ in range(9)]
        {waiting}""")
    eventually((sandbox.path / "began").exists)
    assert program.pid > 1
    os.killpg(program.pid, signal.SIGINT)
    program.wait(TIMEOUT)
    assert "KeyboardInterrupt" in program.stderr.read()
    await_no_process(sandbox)


@each_python
@pytest.mark.parametrize("kind", ["executor", "pool"])
def test_ctrl_c_at_any_moment_neither_hangs_nor_mixes_replies(sandbox, python, kind):
    sandbox.write("echo.py", "def echo(value): return value")
    done = run(sandbox, """
        import faulthandler, functools, itertools, random
        def interrupt(*_):
            if armed: raise KeyboardInterrupt
        def work(way):
            # It repeats, since one that strikes a finalizer is lost.
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0.00001, 0.002), 0.5)
            for number in numbers:
                if way == 3:
                    assert list(spread([number] * 5)) == [number] * 5
                    continue
                futures.append((number, submit(number)))
                if way == 1: futures[-1][1].result()
                if way == 2: futures[-1][1].cancel()
        """, f"""
        if {kind == "pool"}:
            pool = procpool.Pool(function="echo.py:echo", size=2)
            submit, spread = pool.submit, pool.map
        else:
            pool = procpool.Executor(2)
            submit, spread = functools.partial(pool.submit, abs), functools.partial(pool.map, abs)
        faulthandler.dump_traceback_later({TIMEOUT}, exit=True)
        signal.signal(signal.SIGALRM, interrupt)
        numbers, futures = itertools.count(), []
        for round in range(200):
            try:
                armed = True
                work(round % 4)
            except KeyboardInterrupt:
                armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        with pool:
            assert submit(7).result() == 7
        print(all(each.cancelled() or each.result(0) == number for number, each in futures))
        """, python)
    assert done.stdout == "True\n"


@pytest.mark.large
def test_dask_takes_it_as_a_scheduler(sandbox, need):
    need(check=[PYTHON, "-c", "import dask"])
    done = run(sandbox, "import dask", """
        parts = [dask.delayed(pow)(n, 2) for n in range(9)]
        with procpool.Executor(2) as pool:
            total, pid = dask.compute(dask.delayed(sum)(parts), dask.delayed(os.getpid)(),
                                      scheduler=pool)
        print(total, pid != os.getpid())""")
    assert done.stdout == "204 True\n"


@pytest.mark.large
def test_a_jupyter_kernel(sandbox, need, cloudpickle):
    need(check=[PYTHON, "-c", "import ipykernel, jupyter_client"])
    done = run(sandbox, """
        CELLS = ["import os, procpool; pool = procpool.Executor(2)",
                 "def f(x): return x + 1",
                 "print(list(pool.map(f, [1, 2])))",
                 "def f(x): return x * 10 if x else os.abort()",
                 "print([type(r).__name__ for r in pool.map(f, [0, 2], return_exceptions=True)])",
                 "print(pool.submit(f, 3).result())"]
        """, """
        from jupyter_client.manager import KernelManager
        manager = KernelManager(transport="ipc", ip=os.path.abspath("kernel"))
        manager.start_kernel()
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(60)
        for cell in CELLS:
            assert client.execute_interactive(cell, timeout=60)["content"]["status"] == "ok"
        manager.shutdown_kernel(now=True)""")
    assert done.stdout == "[2, 3]\n['Crashed', 'int']\n30\n"
    await_no_process(sandbox)


def test_the_examples_of_the_guide(sandbox):
    guide = (ROOT / "docs/python.md").read_text()
    examples = re.findall(r"^```python\n([^`]*)^```\n\n```text\n([^`]*)^```", guide, re.M)
    assert len(examples) == guide.count("```python") > 0
    for source, output in examples:
        sandbox.write("example.py", source)
        assert sandbox.run(PYTHON, "example.py", env=environment(sandbox)).stdout == output
