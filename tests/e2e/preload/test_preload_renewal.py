"""What a fork makes anew, in a function and in an unmodified program.

Where Debian's version of a library lacks a fault, a few lines stand in for it.
test_current_libraries.py has
the real ones.
"""
import ctypes
import json

import pytest
from harness import PYTHON, eventually, kill
from preloading import evaluating, evaluator, preloaded, python, refusal, without_syscall_file

both_kinds = pytest.mark.parametrize("kind", ["function", "program"])


def start(sandbox, kind, extension, loading, *flags, **options):
    """Returns the pool, and a function that evaluates code there."""
    pool = preloaded(sandbox, *flags, *evaluating(sandbox, kind, extension, loading), **options)
    return pool, lambda code: json.loads(pool.call(json.dumps(code), "WAIT", "FOREVER"))


# ---- Random numbers

def compare_with_cold(sandbox, kind, extension, loading, question):
    """Forks must repeat the draws that cold workers repeat, and no others. Returns their names."""
    def repeats(*flags):
        lines = sandbox.procpool(
            "map", "-j1", "--max-uses", 1, *flags, *evaluating(sandbox, kind, extension, loading),
            input=2 * (json.dumps(question) + "\n")).stdout.splitlines()
        first, second = map(json.loads, lines)
        return {name: value for name, value in first.items() if second[name] == value}
    cold = repeats()
    assert repeats("--preload") == cold
    return set(cold)


PYTHON_GENERATORS = """
import copy, gc, pickle, random
from random import Random
class Own(Random): pass
reseeded, fixed = Random(1), Random()
reseeded.seed(), fixed.seed(a=1)
made = {"plain": Random(), "subclass": Own(), "copy": copy.deepcopy(Random()), "again": reseeded,
        "seeded": Random(1), "seeded later": fixed, "global": random,
        "seeded pickle": pickle.loads(pickle.dumps(Random(1)))}
%s
[each.gauss(0, 1) for each in made.values()]
gc.freeze()"""


@both_kinds
@pytest.mark.parametrize("seeding, seeded", [
    ("", []), ("random.seed(1)", ["global"]),
    ("state = random.getstate(); random.seed(1); random.setstate(state)", [])],
    ids=["unseeded", "seeded", "put back"])
def test_generators_of_python_are_as_in_cold_workers(sandbox, kind, seeding, seeded):
    assert compare_with_cold(
        sandbox, kind, "py", PYTHON_GENERATORS % seeding,
        "{name: each.gauss(0, 1) for name, each in made.items()}") == {
            "seeded", "seeded later", "seeded pickle", *seeded}


NUMPY_GENERATORS = """
import copy, pickle
from numpy import random as r
made = {"global": r}
for name, seed in {"plain": None, "seeded": 0x8c3c010cb4754c905776bdac5ee7501f}.items():
    for bits in (r.PCG64, r.MT19937, r.Philox, r.SFC64):
        made[f"{name} {bits.__name__}"] = r.Generator(bits(seed))
    made[f"{name} default"] = r.default_rng(seed)
    made[f"{name} copy"] = copy.deepcopy(r.default_rng(seed))
    made[f"{name} jumped"] = r.Generator(r.PCG64(seed).jumped())
    made[f"{name} child"] = r.default_rng(r.SeedSequence(seed).spawn(1)[0])
    made[f"{name} legacy"] = r.RandomState(seed and 1)
made["seeded pickle"] = pickle.loads(pickle.dumps(r.RandomState(1)))
sequences = {"plain sequence": r.SeedSequence(), "seeded sequence": r.SeedSequence(1)}
%s
[each.normal() for each in made.values()]"""


@pytest.mark.large
@both_kinds
@pytest.mark.parametrize("seeding, seeded", [
    ("", False), ("r.seed(1)", True),
    ("r.rand(999); state = r.get_state(); r.seed(1); r.set_state(state)", False)],
    ids=["unseeded", "seeded", "put back"])
def test_generators_of_numpy_are_as_in_cold_workers(sandbox, need, kind, seeding, seeded):
    need(check=[PYTHON, "-c", "import numpy"])
    repeats = compare_with_cold(
        sandbox, kind, "py", NUMPY_GENERATORS % seeding,
        "{name: each.normal() for name, each in [*made.items(), *("
        "(name, r.default_rng(each.spawn(1)[0])) for name, each in sequences.items())]}")
    assert sorted(name.split()[0] for name in repeats) == ["global"] * seeded + ["seeded"] * 11


@both_kinds
@pytest.mark.parametrize("seeding, seeded", [("", []), ("srand 1", ["global"])],
                         ids=["unseeded", "seeded"])
def test_generators_of_ruby_are_as_in_cold_workers(sandbox, need, kind, seeding, seeded):
    need("ruby")
    loading = f"""{seeding}
        MADE = {{ plain: Random.new, copy: Random.new.dup, seeded: Random.new(1), global: Random }}
        MADE.each_value {{ |each| 999.times {{ each.rand }} }}"""
    assert compare_with_cold(sandbox, kind, "rb", loading,
                             "MADE.transform_values(&:rand)") == {"seeded", *seeded}


@both_kinds
@pytest.mark.parametrize("seed, different", [(1, 1), (0x8c3c010cb4754c90, 3)],
                         ids=["seeded", "unseeded"])
def test_the_generator_of_torch(sandbox, kind, seed, different):
    loading = f"""if True:
        import random, types
        torch = sys.modules["torch"] = types.ModuleType("torch")
        torch.default_generator = random.Random({seed})
        torch.default_generator.initial_seed = lambda: {seed}"""
    _, evaluate = start(sandbox, kind, "py", loading, "--max-uses", 1)
    assert len({evaluate("torch.default_generator.random()") for _ in range(3)}) == different


@both_kinds
def test_a_forks_own_children_do_not_repeat_the_seeded_numbers(sandbox, kind):
    loading = """import random; random.seed(1)
def in_child():
    reader, writer = os.pipe()
    if not os.fork():
        os._exit(os.write(writer, b"%d" % random.getrandbits(64)))
    return int(os.read(reader, 99))"""
    _, evaluate = start(sandbox, kind, "py", loading)
    assert evaluate("len({in_child(), in_child(), random.getrandbits(64)})") == 3


def test_a_python_that_checks_its_allocations_exits_cleanly(sandbox):
    pool = preloaded(sandbox, "--framing", "eof", "--", PYTHON, "-X", "dev", "-c", "print(input())")
    assert pool.call("x") == "x\n"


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
    "early = tempfile.mkdtemp(); weakref.finalize(os, shutil.rmtree, early)",
    "early = tempfile.mkdtemp(); atexit.register(lambda: shutil.rmtree(early))"],
    ids=["object", "with", "atexit", "finalize", "handler"])
def test_a_fork_of_python_removes_its_own_temporary_directory_but_not_the_templates(
        sandbox, kind, loading):
    loading = "import atexit, shutil, tempfile, weakref\n" + loading
    pool, evaluate = start(sandbox, kind, "py", loading, "--max-uses", 1, "--exit-timeout", "1m")
    own = evaluate("globals().setdefault('own', tempfile.TemporaryDirectory(dir='.')).name")
    pool.await_status(retirements=1, stopping=0)
    assert evaluate(f"[os.path.isdir(early), os.path.isdir({own!r})]") == [True, False]


@both_kinds
def test_a_fork_of_ruby_removes_its_own_files_but_not_the_templates(sandbox, need, kind):
    need("ruby")
    loading = """require 'tmpdir'; EARLY = Dir.mktmpdir; File.write("#{EARLY}/model", 'kept')
        at_exit { FileUtils.rm_rf([EARLY, 'own']) }"""
    pool, evaluate = start(sandbox, kind, "rb", loading, "--max-uses", 1, "--exit-timeout", "1m")
    evaluate("File.write('own', '')")
    pool.await_status(retirements=1, stopping=0)
    assert evaluate("[File.exist?(EARLY + '/model'), File.exist?('own')]") == [True, False]


# ---- Shared memory

@both_kinds
def test_a_fork_that_is_killed_with_a_lock_holds_up_no_other(sandbox, kind):
    loading = "import multiprocessing; lock = multiprocessing.Lock()"
    pool, evaluate = start(sandbox, kind, "py", loading, "--size", 2)
    client = pool.client().send("CALL", "default", json.dumps(
        "[lock.acquire(), open('held', 'w').write(str(os.getpid())), time.sleep(999)]"))
    kill(eventually(lambda: (held := sandbox.path / "held").exists() and held.read_text()))
    assert "CRASHED" in str(client.receive())
    pool.await_rest()
    # One of them was alive at the time, and the other is new.
    taken = dict(evaluate("[os.getpid(), lock.acquire(False)]") for _ in range(2))
    assert taken == dict.fromkeys(pool.pids(), True)


@both_kinds
def test_a_fork_shares_memory_with_its_children_and_not_with_other_forks(sandbox, kind):
    loading = """import mmap; memory = mmap.mmap(-1, 1 << 20); memory[-1] = 1
def add_in_child():
    if not os.fork():
        memory[-1] += 1
        os._exit(0)
    os.wait()
    return memory[-1]"""
    _, evaluate = start(sandbox, kind, "py", loading, "--max-uses", 1)
    assert [evaluate("add_in_child()") for _ in range(2)] == [2, 2]


def test_a_fork_of_ruby_has_its_own_shared_memory(sandbox, need):
    need("ruby", check=["ruby", "-rfiddle", "-e", ""])
    loading = """require 'fiddle'
        MEMORY = Fiddle::Function.new(Fiddle::Handle::DEFAULT['mmap'], [Fiddle::TYPE_LONG] * 6,
                                      Fiddle::TYPE_VOIDP).call(0, 4096, 3, 0x21, -1, 0)
        MEMORY[0] = 1"""
    _, evaluate = start(sandbox, "function", "rb", loading, "--max-uses", 1)
    assert [evaluate("MEMORY[0] += 1") for _ in range(2)] == [2, 2]


MAPPING = """import ctypes
libc = ctypes.CDLL(None)
libc.mmap.restype = libc.sem_open.restype = ctypes.c_void_p
def view(file):
    os.ftruncate(file, 4096)
    return ctypes.c_byte.from_address(libc.mmap(None, 4096, 3, 1, file, 0))
def add(byte):
    byte.value += 1
"""


def test_two_views_stay_one_memory_and_what_has_a_name_stays_shared(sandbox):
    name = f"/{sandbox.path.name}".encode()
    sandbox.cleanup.callback(ctypes.CDLL(None).sem_unlink, name)
    loading = MAPPING + f"""
memory, file = os.memfd_create("twice"), os.open("named", os.O_CREAT | os.O_RDWR)
one, other, named = view(memory), view(memory), view(file)
os.close(memory), os.close(file)
semaphore = ctypes.c_void_p(libc.sem_open({name}, os.O_CREAT, 0o600, 1))"""
    _, evaluate = start(sandbox, "function", "py", loading, "--max-uses", 1)
    question = "add(one) or add(named) or [other.value, named.value, libc.sem_trywait(semaphore)]"
    assert [evaluate(question) for _ in range(2)] == [[1, 1, 0], [1, 2, -1]]


def test_too_much_shared_memory_is_refused_unless_forks_may_share_it(sandbox):
    loading = "import mmap; memory = mmap.mmap(-1, 65 << 20)"
    error = refusal(sandbox, *evaluating(sandbox, "function", "py", loading))
    assert "shared memory" in error and "--preload-anyway" in error
    _, evaluate = start(sandbox, "function", "py", loading, "--preload-anyway", "--max-uses", 1)
    evaluate("memory.write(b'x')")
    assert evaluate("memory[:1].decode()") == "x"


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


@both_kinds
def test_threads_of_ruby_that_have_ended_are_no_obstacle(sandbox, need, kind):
    need("ruby")
    loading = """require 'timeout'
        Timeout.timeout(60) { Array.new(3) { Thread.new { sleep 0.01 } }.each(&:join) }"""
    _, evaluate = start(sandbox, kind, "rb", loading, "--max-uses", 1)
    for _ in range(2):
        assert evaluate("Timeout.timeout(0.01) { sleep } rescue 'late'") == "late"


def test_a_thread_of_a_c_library_is_not_taken_for_one_that_has_ended(sandbox, need):
    need("ruby", check=["ruby", "-rfiddle", "-e", ""])
    loading = """require 'fiddle'; Thread.new {}.join; libc = Fiddle::Handle::DEFAULT
        Fiddle::Function.new(libc['pthread_create'], [Fiddle::TYPE_VOIDP] * 4, Fiddle::TYPE_INT)
                        .call(Fiddle::Pointer.malloc(8), nil, libc['sleep'], 999)"""
    assert "would have only the first" in refusal(sandbox, *evaluator(sandbox, "rb", loading))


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
