"""A program that cannot be forked safely fails to start, and is told why and what to try."""
import os
import shutil

import pytest
from harness import PUPPET, PYTHON
from preloading import preloaded, python, refusal

ECHO = """
#include <stdio.h>
int main() {
    int sum = 0;
    #pragma omp parallel for reduction(+:sum)
    for (int i = 0; i < 100; ++i) sum += i;
    for (char line[99]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        #pragma omp parallel for reduction(+:sum)
        for (int i = 0; i < 100; ++i) sum += i;
        printf("%d\\n", sum);
    }
}
"""


def compiled(sandbox, *flags):
    sandbox.run("c++", *flags, sandbox.write("sums.cpp", ECHO), "-o", "sums")
    return sandbox.path / "sums"


@pytest.mark.parametrize("flags, cause", [
    (["--", "cat", "%{slot}"], "%{slot}"), (["--shell", "exec cat %{index}"], "%{index}"),
    (["--env", "A=%{dir}", "--", "cat"], "%{dir}"),
    (["--worker-socket", "systemd", "--", "cat", "%{socket}"], "%{socket}"),
    (["--worker-socket", "path", "--", "cat", "%{socket}"], "inherits its listener"),
    (["--worker-socket", "port", "--", "cat"], "inherits its listener")], ids=range(6))
def test_check_refuses_what_would_differ_between_workers(sandbox, flags, cause):
    sandbox.procpool("serve", "--check", *flags)
    error = sandbox.procpool("serve", "--check", "--preload", *flags, status=78).stderr
    assert "--preload" in error and cause in error


@pytest.mark.large
def test_node(sandbox, need):
    need("node")
    error = refusal(sandbox, "--", "node", "-e", "process.stdin.pipe(process.stdout)")
    assert "event loop" in error and "leave out --preload" in error


@pytest.mark.parametrize("wrapper", [[], ["env"]])
def test_a_static_program(sandbox, wrapper):
    error = refusal(sandbox, "--", *wrapper, compiled(sandbox, "-static"))
    assert "did not load the library" in error and "static" in error


def test_a_setuid_program(sandbox, root):
    if os.statvfs(sandbox.path).f_flag & os.ST_NOSUID:
        pytest.skip("the temp directory is mounted nosuid")
    program = shutil.copy("/bin/cat", sandbox.path)
    shutil.chown(program, "nobody")
    os.chmod(program, 0o4755)
    assert "setuid" in refusal(sandbox, "--", program)


def test_a_supervisor_that_may_not_look_into_its_workers(sandbox, root, need):
    unable = ["setpriv", "--bounding-set", "-sys_ptrace"]
    need("setpriv", check=[*unable, "true"])
    pool = preloaded(sandbox, "--user", "nobody", "--", "cat", prefix=unable, ready=False)
    pool.await_log("CAP_SYS_PTRACE")


def test_an_openmp_loop_and_its_cure(sandbox):
    program = compiled(sandbox, "-fopenmp")
    error = refusal(sandbox, "--env", "OMP_NUM_THREADS=3", "--", program)
    assert "has 3 threads" in error and "--env OMP_NUM_THREADS=1" in error
    assert preloaded(sandbox, "--env", "OMP_NUM_THREADS=1", "--", program).call("x") == "9900"


def test_a_thread_even_with_preload_anyway(sandbox):
    loading = "import threading, time; threading.Thread(target=time.sleep, args=[999]).start()"
    assert "has 2 threads" in refusal(sandbox, "--preload-anyway", *python(loading))


def test_threads_that_end_at_a_fork_are_no_obstacle(sandbox):
    loading = """if True:
        import os, threading
        done = threading.Event()
        thread = threading.Thread(target=done.wait)
        thread.start()
        os.register_at_fork(before=lambda: (done.set(), thread.join()))"""
    assert preloaded(sandbox, *python(loading)).call("threading.active_count()") == "1"


@pytest.mark.parametrize("command, cause", [
    ("cat; true", 'its child "cat" waits for work; in --shell or a script, start the program'),
    ("cat | cat", "not in a pipeline"),
    ("sleep 999 & until grep -q sleep /proc/$!/comm; do :; done; exec cat", 'would share "sleep"')],
    ids=["wrapper", "pipeline", "helper"])
def test_a_program_that_is_not_alone(sandbox, command, cause):
    error = refusal(sandbox, "--shell", command)
    assert "not alone in its process group" in error and cause in error


def test_an_open_database_and_preload_anyway(sandbox, need):
    need("sqlite3")
    sandbox.run("sqlite3", "shop.db", "create table t(x); insert into t values (42)")
    sqlite = ["--", "sqlite3", "-batch", "-cmd", "select x from t where 0", "shop.db"]
    error = refusal(sandbox, *sqlite)
    assert f"{sandbox.path}/shop.db (descriptor 3)" in error and "--preload-anyway" in error
    pool = sandbox.serve("--preload-anyway", *sqlite)
    assert pool.status()["template_pid"] and pool.call("select x from t;") == "42"


@pytest.mark.parametrize("loading, named", [
    ("import socket; kept = socket.socketpair()",
     "a socket (descriptor 3), a socket (descriptor 4)"),
    ("import os; os.pipe()", "a pipe (descriptor 4)"),
    ("import tempfile; kept = tempfile.TemporaryFile()", "(deleted) (descriptor 3)"),
    (r"kept = open('a\nb', 'a')", r"/a\nb (descriptor 3)"),
    ("kept = [open(str(n), 'w') for n in range(20)]", "(descriptor 10), 12 more")], ids=range(5))
def test_whatever_forks_would_share_is_named(sandbox, loading, named):
    assert named in refusal(sandbox, *python(loading))


def test_dev_null_may_be_shared(sandbox):
    pool = preloaded(sandbox, *python("null = open('/dev/null', 'w')"))
    assert pool.call("null.write('a')") == "1"


@pytest.mark.parametrize("arguments, cause", [
    (["--", "sleep", "999"], "did not wait in a read of its requests within --start-timeout 1s"),
    (["--worker-socket", "systemd", "--", "cat"], "did not wait in an accept on its listener"),
    (["--", "perl", "-e", "vec($in, 0, 1) = 1; select($in, undef, undef, undef)"],
     "it is in poll or select"),
    (["--ready-output", "never", "--", "cat"], "did not print a line that matches --ready-output"),
    (["--", "env", "--block-signal", "cat"], "it may block signal"),
    (["--", PYTHON, "-Sc", "import threading; threading.Thread(target=input).start()"],
     "it waits on a second thread")], ids=range(6))
def test_a_program_that_is_not_frozen_in_time(sandbox, arguments, cause):
    assert cause in refusal(sandbox, "--start-timeout", "1s", *arguments)


@pytest.mark.parametrize("arguments, cause", [
    (python("import no_such_module"), "No module named 'no_such_module'"),
    (python("import os; os.closerange(3, 100)"), "closed descriptor 41"),
    (["--framing", "eof", "--", PYTHON, "-c", "print('x' * 70000); input()"], "more than 64k")],
    ids=range(3))
def test_other_failures(sandbox, arguments, cause):
    assert cause in refusal(sandbox, *arguments)


def test_a_pool_of_size_0_logs_the_refusal_with_no_caller(sandbox):
    pool = sandbox.serve("--preload", "--size", 0, "--", *PUPPET, "exit 3")
    pool.await_log("the template exited with status 3")
