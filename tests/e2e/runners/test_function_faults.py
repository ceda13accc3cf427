"""Functions that get in their runner's way: by forking, by signals, by closing its connections."""
import re
import signal
import textwrap
from pathlib import Path

import pytest
from harness import MEGABYTE, ONE, await_blocked, eventually, kill, process_state
from languages import ask, await_file, need_language, run_function
from queueing import queued

# Each forks at a request of 1, and waits for its child, which returns -1 to the runner.
FORKERS = {
    "os.py": """
        import os
        def f(x):
            if x == 1: x = os.wait() and 1 if os.fork() else -1
            return x""",
    "c.py": """
        import ctypes, os
        def f(x):
            if x == 1: x = os.wait() and 1 if ctypes.PyDLL(None).fork() else -1
            return x""",
    "parts.py": """
        import ctypes, os
        def f(x):
            if x == 1: x = os.wait() and 1 if ctypes.PyDLL(None).fork() else -1
            yield x""",
    "kernel.rb": """
        def f(x)
          return -1 if x == 1 && !(fork && Process.wait)
          x
        end""",
    "c.rb": """
        def f(x)
          clone = RUBY_PLATFORM =~ /x86_64/ ? 56 : 220
          return -1 if x == 1 && !(syscall(clone, 17, 0, 0, 0, 0) > 0 && Process.wait) # SIGCHLD
          x
        end""",
    "parallel.R": """
        f <- function(x) {
          if (x == 1) {
            if (inherits(child <- parallel:::mcfork(), "masterProcess")) return(-1)
            parallel:::readChild(child)
          }
          stopifnot(dir.exists(tempdir()))
          x
        }""",
}


@pytest.mark.parametrize("file", FORKERS)
def test_a_fork_that_returns_to_the_runner_answers_nothing(sandbox, serve, need, file):
    need_language(need, file.rpartition(".")[2])
    sandbox.write(f"fork_{file}", textwrap.dedent(FORKERS[file]))
    pool = serve(*ONE, "--batch", 4, "--function", f"fork_{file}:f")
    assert [ask(pool, number) for number in (1, 2, 1, 3)] == [1, 2, 1, 3]
    assert list(map(int, queued(pool, "2", "1", "3").outcomes())) == [2, 1, 3]
    assert pool.await_rest()["starts"] == 1 and "Traceback" not in pool.log()


# Each streams large parts, and raises when SIGALRM comes, wherever it is then.
ALARMED = {
    "f.py": """
        import pathlib, signal
        def ring(*_):
            pathlib.Path("rang").touch()
            raise TimeoutError("too slow")
        signal.signal(signal.SIGALRM, ring)
        def f(size):
            while size: yield "x" * size""",
    "async_f.py": """
        import pathlib, signal
        def ring(*_):
            pathlib.Path("rang").touch()
            raise TimeoutError("too slow")
        signal.signal(signal.SIGALRM, ring)
        async def f(size):
            while size: yield "x" * size""",
    "trap.rb": """
        trap('ALRM') { File.write('rang', ''); raise 'too slow' }
        def f(size) = Enumerator.new { |parts| parts << 'x' * size while size > 0 }""",
    "thread.rb": """
        # As Timeout does it.
        main = Thread.current
        trap('ALRM') { Thread.new { main.raise('too slow'); File.write('rang', '') } }
        def f(size) = Enumerator.new { |parts| parts << 'x' * size while size > 0 }""",
}


def has_stalled(pool, pid):
    """It has filled the pipe, and procpool has had several turns in which to read more."""
    def written():
        pool.ask("PING")
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])
    counts = {written() for _ in range(20)}
    return len(counts) == 1 and process_state(pid) == "S" and pool.metrics()[
        "procpool_buffered_bytes"] > 0


@pytest.mark.parametrize("size", [1000, MEGABYTE])
@pytest.mark.parametrize("file", ALARMED)
def test_an_alarm_in_the_middle_of_a_part_fails_the_call(sandbox, serve, need, file, size):
    need_language(need, file.rpartition(".")[2])
    sandbox.write(file, textwrap.dedent(ALARMED[file]))
    pool = serve(*ONE, "--function", f"{file}:f")
    (pid,) = pool.pids()
    reader = pool.client()
    token = reader.ask("STREAM", "default", size)
    eventually(lambda: has_stalled(pool, pid))
    if file.endswith(".py"):  # Python misses a signal that comes just before it blocks.
        await_blocked(pid, "write", 4)
    kill(pid, signal.SIGALRM)
    await_file(sandbox, "rang")
    received = []
    while isinstance(part := reader.send("NEXT", token).receive(), str):
        received.append(part)
    assert part.code == "FAILED" and "too slow" in str(part)
    assert set("".join(received).splitlines(keepends=True)) == {f'"{"x" * size}"\n'}
    assert pool.call("0") == "" and pool.pids() == {pid}


@pytest.mark.parametrize("size", [1, MEGABYTE])
def test_an_alarm_while_the_reply_is_written_loses_nothing(sandbox, serve, size):
    sandbox.write("f.py", textwrap.dedent(ALARMED["f.py"]) + textwrap.dedent("""
        import fcntl, os, time
        def g(size):
            pathlib.Path("started").touch()
            while not os.path.exists("go"): time.sleep(0.005)
            # A part that fills the pipe to its last byte, so that even a short reply must wait.
            room = fcntl.fcntl(4, fcntl.F_GETPIPE_SZ) - 19
            os.write(4, b"part 1 %011d\\n%b" % (room, b" " * room))
            pathlib.Path("returned").touch()
            return "x" * size"""))
    pool = serve(*ONE, "--function", "f.py:g")
    (pid,) = pool.pids()
    caller = pool.client().send("CALL", "default", size)
    await_file(sandbox, "started")
    with pool.paused():
        sandbox.write("go", "")
        await_file(sandbox, "returned")
        await_blocked(pid, "write", 4)
        kill(pid, signal.SIGALRM)
        await_file(sandbox, "rang")
    assert caller.receive().strip() == f'"{"x" * size}"'
    pool.await_log("too slow")
    assert pool.await_rest()["starts"] == 1


def test_an_alarm_does_not_leave_a_coroutine_to_run_in_the_next_call(sandbox):
    late, cleaned = run_function(sandbox, "f.py:f", """
        import asyncio, signal
        def ring(*_): raise TimeoutError("too slow")
        signal.signal(signal.SIGALRM, ring)
        async def f(seconds):
            if seconds:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                await asyncio.sleep(seconds)
            return len(asyncio.all_tasks())""", 1000, 0)
    assert "too slow" in late and cleaned == "1"


def test_r_may_close_all_its_connections(sandbox, need):
    need_language(need, "R")
    assert run_function(sandbox, "f.R:f", """
        closeAllConnections()
        f <- function(x) {
          file("left open", "w")
          base::closeAllConnections()
          x + nrow(showConnections())
        }""", 1, 2) == ["1", "2"]
