"""With --function --preload, the runners of Python and Ruby make their own forks."""
import json
import os
import re
import pwd
import signal
from pathlib import Path

import pytest
from harness import PYTHON, eventually, kill
from preloading import (ask, evaluator, preloaded, python, refusal, status_field, template_of,
                        without_syscall_file)


@pytest.fixture(params=["py", "rb"])
def function(request, sandbox, need):
    """Takes each language's code, and gives the flags for a function that evaluates requests."""
    need("ruby" if request.param == "rb" else PYTHON)

    def flags(**loading):
        return evaluator(sandbox, request.param, loading.get(request.param, ""))
    flags.choose = lambda **texts: texts[request.param]
    return flags


def test_a_fork_is_a_whole_worker(sandbox, function):
    pool = preloaded(sandbox, *function())
    pid, = pool.pids()
    assert ask(pool, function.choose(py="os.getpid()", rb="Process.pid")) == pid
    assert (os.getpgid(pid), os.getsid(pid), int(status_field(pid, "PPid"))) == (pid, pid, pool.pid)
    assert int(status_field(pid, "SigBlk"), 16) == 0

    def held(process):
        return {os.readlink(fd) for fd in Path(f"/proc/{process}/fd").iterdir()}
    assert not [name for name in held(pid) & held(template_of(pool))
                if name.startswith(("pipe:", "socket:"))]
    ask(pool, function.choose(py="print('said')", rb="puts 'said'"))
    eventually(lambda: re.search(rf"\[{pid}] (id=\w+ )?output: said", pool.log()))


def test_it_needs_no_right_to_look_into_another_users_process(sandbox, root, need, function):
    unable = ["setpriv", "--bounding-set", "-sys_ptrace"]
    need("setpriv", check=[*unable, "true"])
    pool = preloaded(sandbox, "--user", "nobody", "--max-uses", 1, *function(), prefix=unable)
    for _ in range(3):
        user = ask(pool, function.choose(py="os.getuid()", rb="Process.uid"))
        assert user == pwd.getpwnam("nobody").pw_uid
    for name, cause, loading in [
            ("pipe", "a pipe (descriptor", {"py": "a = os.pipe()", "rb": "A = IO.pipe"}),
            ("thread", "threads", {"py": "threading.Thread(target=time.sleep, args=[99]).start()",
                                   "rb": "Thread.new { sleep }"})]:
        other = preloaded(sandbox, "--user", "nobody", *function(**loading), prefix=unable,
                          name=name, ready=False)
        other.await_log(cause)


def test_it_needs_no_syscall_file(sandbox, function):
    pool = preloaded(sandbox, *function(), env=without_syscall_file(sandbox))
    assert ask(pool, "6 * 7") == 42


@pytest.mark.parametrize("cause, loading", [
    ("and a fork would have only the first",
     {"py": "threading.Thread(target=time.sleep, args=[99]).start()",
      "rb": "Thread.new { sleep }"}),
    ('would share "sleep"', {"py": "import subprocess; subprocess.Popen(['sleep', '99'])",
                             "rb": "spawn 'sleep', '99'"}),
    ("/log (descriptor", {"py": "log = open('log', 'a')", "rb": "LOG = File.open('log', 'a')"}),
    ("a socket (descriptor", {"py": "import socket; kept = socket.socketpair()",
                              "rb": "require 'socket'; KEPT = UNIXSocket.pair"}),
    ("did not load the function within --start-timeout 3s",
     {"py": "time.sleep(99)", "rb": "sleep"})], ids=["thread", "child", "file", "socket", "slow"])
def test_what_cannot_be_forked_is_refused(sandbox, function, cause, loading):
    limit = ["--start-timeout", "3s"] * ("timeout" in cause)
    assert cause in refusal(sandbox, *limit, *function(**loading))


@pytest.mark.parametrize("extension, interpreter", [("py", PYTHON), ("rb", "ruby")])
def test_an_interpreter_that_is_not_started_with_exec(sandbox, need, extension, interpreter):
    need(interpreter)
    wrapper = sandbox.write("wrapper", f'#!/bin/sh\n{interpreter} "$@"\nexit', 0o755)
    error = refusal(sandbox, *evaluator(sandbox, extension, interpreter=wrapper))
    assert f'its child "{Path(interpreter).name}"' in error and "with exec" in error


@pytest.mark.parametrize("start, preload", [
    ("exec", None), ("exec env -i PATH=$PATH", None),
    ("LD_PRELOAD=libanl.so.1 exec", "libanl.so.1"),
    ("LD_PRELOAD=libanl.so.1:$LD_PRELOAD exec", "libanl.so.1:")],
    ids=["plain", "cleared", "own", "extended"])
def test_the_shim_passes_through_a_wrapper_but_reaches_no_child(sandbox, function, start, preload):
    interpreter = function.choose(py=PYTHON, rb="ruby")
    wrapper = sandbox.write("wrapper", f'#!/bin/sh\n{start} {interpreter} "$@"', 0o755)
    look = "echo ${LD_PRELOAD-None}; ls /proc/self/fd"
    child = function.choose(py=f"os.popen('{look}').read().split()", rb=f"`{look}`.split")
    pool = preloaded(sandbox, *evaluator(sandbox, function.choose(py="py", rb="rb"),
                                         f"EARLY = {child}", wrapper))
    assert ask(pool, "EARLY") == ask(pool, child) == [str(preload), *"0123"]


def started_with_execl(sandbox, interpreter, first=""):
    """A wrapper whose exec the shim does not see."""
    words = ", ".join([f'"{interpreter}"'] * 2 + [f"v[{n}]" for n in range(1, 6)])
    source = f"""#include <stdlib.h>
        #include <unistd.h>
        int main(int, char** v) {{ {first}; execlp({words}, nullptr); }}"""
    sandbox.run("c++", sandbox.write("wrapper.cpp", source), "-o", "wrapper")
    return sandbox.path / "wrapper"


def test_a_wrapper_may_start_ruby_with_execl(sandbox, need):
    need("ruby")
    wrapper = started_with_execl(sandbox, "ruby")
    assert ask(preloaded(sandbox, *evaluator(sandbox, "rb", interpreter=wrapper)), "6 * 7") == 42


def test_a_python_that_starts_without_the_shim_has_whole_workers(sandbox):
    wrapper = started_with_execl(sandbox, PYTHON, 'unsetenv("LD_PRELOAD")')
    pool = preloaded(sandbox, "--max-uses", 1, *evaluator(sandbox, "py", interpreter=wrapper))
    for _ in range(2):
        assert ask(pool, "[os.getppid(), os.getsid(0) == os.getpid()]") == [pool.pid, True]


def test_a_ruby_that_starts_without_the_shim_is_refused(sandbox, need):
    need("ruby")
    wrapper = started_with_execl(sandbox, "ruby", 'unsetenv("LD_PRELOAD")')
    error = refusal(sandbox, *evaluator(sandbox, "rb", interpreter=wrapper))
    assert "did not load the library" in error and "execl" in error


COUNT_FORKS = """
#include <pthread.h>
int copies = 0;
int hooked = pthread_atfork(nullptr, nullptr, [] { ++copies; });
extern "C" int count_copies() { return copies; }
"""


def test_a_worker_is_one_copy_of_the_template(sandbox, need, function):
    need(check=function.choose(py=["true"], rb=["ruby", "-rfiddle", "-e", ""]))
    sandbox.run("c++", "-shared", "-fPIC", sandbox.write("count.cpp", COUNT_FORKS), "-o", "count")
    pool = preloaded(sandbox, *function(
        py="import ctypes; count = ctypes.CDLL('./count').count_copies",
        rb="""require 'fiddle'; LIBRARY = Fiddle.dlopen('./count')
            def count = Fiddle::Function.new(LIBRARY['count_copies'], [], Fiddle::TYPE_INT).call"""
    ))
    assert ask(pool, "count()") == 1


def test_preload_anyway_shares_a_log_and_what_was_buffered_is_written(sandbox, function):
    pool = preloaded(sandbox, "--preload-anyway", "--max-uses", 1, "--exit-timeout", "1m",
                     *function(py="log = open('log', 'a')", rb="LOG = File.open('log', 'a')"))
    for _ in range(3):
        assert ask(pool, function.choose(py="log.write('x')", rb="LOG.write('x')")) == 1
    eventually(lambda: (sandbox.path / "log").read_text() == "xxx")


def test_each_fork_has_its_own_offsets_temp_directory_and_seed(sandbox, function):
    sandbox.write("data", "0123456789")
    pool = preloaded(sandbox, "--size", 2, *function(
        py="import random, tempfile; random.random(); tempfile.gettempdir()\n"
           "file = open('data', 'rb', 0); file.read(3); os.unlink('data')",
        rb="require 'tmpdir'; rand; FILE = File.open('data'); FILE.sysread(3)\n"
           "File.unlink('data'); FOLDER = Dir.open('.')"))
    question = function.choose(py="[int(file.read(2)), tempfile.gettempdir(), random.random()]",
                               rb="[FILE.sysread(2).to_i, Dir.tmpdir, rand]")
    read, directories, numbers = zip(*(ask(pool, question) for _ in range(4)))
    assert (read, len(set(directories)), len(set(numbers))) == ((34, 34, 56, 56), 2, 4)


def test_the_supervisor_sees_how_a_fork_ends(sandbox, function):
    client = preloaded(sandbox, *function()).client()
    for code, cause in [(function.choose(py="os._exit(3)", rb="exit!(3)"), "status 3"),
                        (function.choose(py="os.kill(os.getpid(), 9)",
                                         rb="Process.kill(9, Process.pid); sleep"), "SIGKILL")]:
        assert cause in client.refused("CRASHED", "CALL", "default", json.dumps(code))


def test_fork_hooks_run_once_in_a_whole_worker(sandbox, function):
    pool = preloaded(sandbox, *function(
        py="seen = []; os.register_at_fork(after_in_child=lambda: seen.append(os.getpgrp()))",
        rb="""$seen = []
            Process.singleton_class.prepend(Module.new do
              def _fork = super.tap { |pid| $seen << Process.getpgrp if pid.zero? }
            end)"""))
    assert ask(pool, function.choose(py="seen", rb="$seen")) == [*pool.pids()]


def test_exit_handlers_run_in_each_fork_and_never_in_the_template(sandbox, function):
    pool = preloaded(sandbox, "--max-uses", 1, "--exit-timeout", "1m", *function(
        py="import atexit; atexit.register(lambda: open(f'left{os.getpid()}', 'w').close())",
        rb='at_exit { File.write("left#{Process.pid}", "") }'))
    template = template_of(pool)
    pid = ask(pool, function.choose(py="os.getpid()", rb="Process.pid"))
    eventually((sandbox.path / f"left{pid}").exists)
    kill(template, signal.SIGTERM)
    pool.stop()
    assert not (sandbox.path / f"left{template}").exists()


@pytest.mark.parametrize("leaving", [
    "kept.append(open('out', 'w')) or kept[0].write('done')",
    "kept.append(gzip.open('out', 'wt')) or kept[0].write('done')",
    "threading.Thread(target=lambda: threading.main_thread().join() or save()).start()",
    "kept.append(type('Saver', (), {'__del__': lambda _, save=save: save()})())",
    "libc.fputs(b'done', ctypes.c_void_p(libc.fopen(b'out', b'w')))"],
    ids=["file", "gzip", "thread", "finalizer", "C"])
@pytest.mark.parametrize("shim", [False, True], ids=["function", "program"])
def test_a_fork_of_python_finishes_its_work_at_exit(sandbox, leaving, shim):
    loading = """if True:
        import ctypes, gzip, os, threading
        kept, libc = [], ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        def save(os=os):
            os.write(os.open("out", os.O_CREAT | os.O_WRONLY), b"done")"""
    worker = python(loading) if shim else evaluator(sandbox, "py", loading)
    sandbox.procpool("map", "--preload", "-j1", "--exit-timeout", "1m", *worker,
                     input=(leaving if shim else json.dumps(leaving)) + "\n")
    assert sandbox.run("zcat", "-f", "out").stdout == "done"


def test_the_function_may_have_modules_named_as_ours(sandbox):
    names = ["runner", "forking", "renewal"]
    for name in names:
        sandbox.write(f"{name}.py", f"mine = '{name}'")
    pool = preloaded(sandbox, *evaluator(sandbox, "py", "import runner, forking, renewal"))
    assert ask(pool, "[runner.mine, forking.mine, renewal.mine]") == names


def test_a_template_with_no_room_for_a_forks_descriptors_says_so(sandbox, function):
    pool = preloaded(sandbox, *function(
        py="import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9))",
        rb="require 'socket'; require 'json'; Process.setrlimit(:NOFILE, 11)"), ready=False)
    assert "Too many open files" in pool.client().refused("UNAVAILABLE", "CALL", "default", "1")


# While the file `hold` exists, a fork stops at the named point, and makes the file `held`.
HOLD_PYTHON = """if True:
    def hold():
        while os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.005)
    os.register_at_fork(%s=hold)"""
HOLD_RUBY = """
    Process.singleton_class.prepend(Module.new do
      def hold(point)
        File.write('held', '') && sleep(0.005) while point == :%s && File.exist?('hold')
      end
      def _fork = hold(:before) || super.tap { hold(_1.zero? ? :after_in_child : :after_in_parent) }
    end)"""


@pytest.mark.parametrize("point", ["before", "after_in_parent", "after_in_child"])
def test_kill_9_in_the_middle_of_a_fork_leaves_nothing(sandbox, function, point):
    pool = preloaded(sandbox, *function(py=HOLD_PYTHON % point, rb=HOLD_RUBY % point))
    sandbox.write("hold", "")
    kill(*pool.pids())
    eventually((sandbox.path / "held").exists)
    pool.kill()
    eventually(lambda: not sandbox.processes())


@pytest.mark.parametrize("started", [1, 20])
def test_kill_9_in_a_burst_of_forks_leaves_nothing(sandbox, function, started):
    # A worker that only saw its requests end would stay in its exit handler.
    pool = preloaded(sandbox, "--size", 100, *function(
        py="import atexit; atexit.register(time.sleep, 999)", rb="at_exit { sleep }"), ready=False)
    eventually(lambda: pool.status()["idle"] >= started)
    pool.kill()
    eventually(lambda: not sandbox.processes())
