"""What a fork makes anew, in a function and in an unmodified program.

Where Debian's version of a library lacks a fault, a few lines stand in for it. test_current.py has
the real ones.
"""
import json

import pytest
from harness import eventually
from preloading import evaluating, preloaded, python, refusal, without_syscall_file

both_kinds = pytest.mark.parametrize("kind", ["function", "program"])


def start(sandbox, kind, extension, loading, *flags, **options):
    """Returns the pool, and a function that evaluates code there."""
    pool = preloaded(sandbox, *flags, *evaluating(sandbox, kind, extension, loading), **options)
    return pool, lambda code: json.loads(pool.call(json.dumps(code), "WAIT", "FOREVER"))


# ---- Random numbers

@both_kinds
def test_the_generator_of_torch(sandbox, kind):
    loading = """if True:
        import random, types
        torch = sys.modules["torch"] = types.ModuleType("torch")
        torch.default_generator = random.Random(1)"""
    _, evaluate = start(sandbox, kind, "py", loading, "--max-uses", 1)
    assert len({evaluate("torch.default_generator.random()") for _ in range(3)}) == 3


@pytest.mark.large
@both_kinds
def test_r_has_its_own_seed_and_temporary_files(sandbox, need, kind):
    need("Rscript", check=["Rscript", "-e", "library(jsonlite)"])
    loading = 'set.seed(1, kind = "Wichmann-Hill"); early <- tempfile(); writeLines("kept", early)'
    pool, evaluate = start(sandbox, kind, "R", loading, "--max-uses", 1, "--exit-timeout", "1m")
    numbers = set()
    for _ in range(3):
        numbers.add(evaluate("runif(1)"))
        pool.await_rest()
        assert evaluate("""writeLines("new", late <- tempfile())
            c(readLines(early), readLines(late), RNGkind()[1])""") == [
                "kept", "new", "Wichmann-Hill"]
    assert len(numbers) == 3


# ---- Temporary files

@both_kinds
@pytest.mark.parametrize("loading", [
    "kept = tempfile.TemporaryDirectory(); early = kept.name",
    "kept = tempfile.TemporaryDirectory(); early = kept.name; atexit.register(lambda: "
    "kept.__exit__(None, None, None))",
    "early = tempfile.mkdtemp(); atexit.register(shutil.rmtree, early)",
    "early = tempfile.mkdtemp(); weakref.finalize(os, shutil.rmtree, early)"],
    ids=["object", "with", "atexit", "finalize"])
def test_a_fork_of_python_removes_its_own_temporary_directory_but_not_the_templates(
        sandbox, kind, loading):
    loading = "import atexit, shutil, tempfile, weakref\n" + loading
    pool, evaluate = start(sandbox, kind, "py", loading, "--max-uses", 1, "--exit-timeout", "1m")
    own = evaluate("globals().setdefault('own', tempfile.TemporaryDirectory(dir='.')).name")
    pool.await_status(retirements=1, stopping=0)
    assert evaluate(f"[os.path.isdir(early), os.path.isdir({own!r})]") == [True, False]


# ---- Threads

NAMED_THREAD = """if True:
    def start(name):
        thread = threading.Thread(target=time.sleep, args=[999], daemon=True)
        thread.start()
        with open(f"/proc/self/task/{thread.native_id}/comm", "w") as comm:
            comm.write(name)
"""
ALLOCATOR = NAMED_THREAD + """
if "background_thread:false" not in os.environ.get("JE_ARROW_MALLOC_CONF", ""):
    start("jemalloc_bg_thd")"""


@both_kinds
def test_the_thread_of_pyarrows_allocator_is_turned_off_unless_the_user_has_chosen(sandbox, kind):
    error = refusal(sandbox, *evaluating(sandbox, kind, "py", ALLOCATOR),
                    env={"JE_ARROW_MALLOC_CONF": "narenas:1"})
    assert '"jemalloc_bg_thd"' in error and "background_thread:false" in error
    assert start(sandbox, kind, "py", ALLOCATOR)[1]("threading.active_count()") == 1


def test_threads_are_named_and_advice_that_is_followed_is_not_given_again(sandbox):
    loading = NAMED_THREAD + "import ctypes; ctypes.CDLL('libgomp.so.1'); start('a'); start('a')"
    worker = evaluating(sandbox, "function", "py", loading + "; start('python3')")
    assert '2 of "a", "python3"; for OpenMP' in refusal(sandbox, *worker)
    assert "OpenMP" not in refusal(sandbox, "--env", "OMP_NUM_THREADS=1", *worker)


@both_kinds
@pytest.mark.parametrize("loading", [
    "Object.send(:remove_const, :RUBY_VERSION); RUBY_VERSION = '3.3.0'; Thread.new { sleep }",
    "Thread.new { sleep }.name = 'Timeout'"], ids=["timer", "timeout"])
def test_a_thread_that_ruby_starts_anew_is_let_be_but_no_other(sandbox, need, kind, loading):
    need("ruby")
    worker = evaluating(sandbox, kind, "rb", loading + "; Thread.new { sleep }")
    assert "has 3 threads" in refusal(sandbox, *worker)
    assert start(sandbox, kind, "rb", loading)[1]("Thread.list.size") == 1


STDIO = """
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
int blocked = -1;
void* flush(void*) { fflush(NULL); return NULL; }
void run() { pthread_t t; pthread_create(&t, NULL, flush, NULL); pthread_join(t, NULL); }
void look() { sigset_t s; sigprocmask(SIG_BLOCK, NULL, &s); blocked = sigismember(&s, SIGTERM); }
int main() {
    run();
    pthread_atfork(NULL, NULL, look);
    for (char line[99]; fgets(line, sizeof line, stdin); run()) printf("%d %s", blocked, line);
}
"""


def test_a_fork_of_c_has_the_locks_of_stdio_and_its_hooks_get_signals(sandbox):
    sandbox.run("c++", "-pthread", sandbox.write("flusher.cpp", STDIO), "-o", "flusher")
    pool = preloaded(sandbox, "--", sandbox.path / "flusher")
    assert [pool.call(word) for word in "abc"] == ["0 a", "0 b", "0 c"]


# ---- Fork hooks

@both_kinds
def test_a_hook_of_python_can_start_a_thread_and_a_process(sandbox, kind):
    loading = """if True:
        import multiprocessing, signal
        def note(name):
            with open(name + ".new", "w") as file:
                print(os.getpgrp(), len(signal.pthread_sigmask(signal.SIG_BLOCK, [])), file=file)
            os.rename(name + ".new", name)
            time.sleep(999)
        def start(template=os.getpid()):
            if "STARTED" not in os.environ:
                os.environ["STARTED"] = ""
                multiprocessing.Process(target=note, args=["process"], daemon=True).start()
                threading.Thread(target=note, args=["thread"], daemon=True).start()
        os.register_at_fork(after_in_child=start)"""
    _, evaluate = start(sandbox, kind, "py", loading)
    pid = evaluate("os.getpid()")
    for note in (sandbox.path / "process", sandbox.path / "thread"):
        eventually(note.exists)
        assert note.read_text() == f"{pid} 0\n"


@both_kinds
def test_a_hook_of_ruby_runs_once_and_can_start_a_thread_and_a_process(sandbox, need, kind):
    need("ruby")
    loading = """$seen = []
        Process.singleton_class.prepend(Module.new do
          def _fork
            super.tap do |pid|
              next unless pid.zero? && !$started
              $started = true
              fork { sleep }
              blocked = Thread.new { File.read('/proc/thread-self/status')[/SigBlk:(.*)/, 1].hex }
              $seen << Process.getpgrp << blocked.value
            end
          end
        end)"""
    pool, evaluate = start(sandbox, kind, "rb", loading)
    assert evaluate("$seen") == [*pool.pids(), 0]


# ---- Time

@both_kinds
def test_each_fork_has_its_own_start_timeout(sandbox, kind):
    loading = "os.register_at_fork(before=lambda: time.sleep(0.3))"
    pool, _ = start(sandbox, kind, "py", loading, "--size", 12, "--start-timeout", "3s")
    assert (pool.status()["starts"], pool.status()["failed_starts"]) == (12, 0)


def test_a_kernel_without_the_syscall_file_is_named_before_any_timeout(sandbox):
    error = refusal(sandbox, "--start-timeout", "1h", *python(), env=without_syscall_file(sandbox))
    assert "/proc/PID/syscall" in error and "gVisor" in error
