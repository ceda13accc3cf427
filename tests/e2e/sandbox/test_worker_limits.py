"""--memory-limit and --process-limit. Each greedy worker stops by itself, well past its limit."""
import json
import os
import re

import pytest
from confining import NOBODY, as_ordinary_user, confining
from harness import BINARY, ONE, PYTHON, eventually
from preloading import ask, evaluating

GREEDY = """
import ctypes, mmap, subprocess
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
def spawn_slowly(taken):
    os.mkfifo("gate")
    opener = subprocess.Popen(["sh", "-c", "for i in 1 2 3 4 5; do sleep 0.1; done; : > gate"])
    os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 9, "gate", 0, 0)])
    opener.wait()
def filled(megabytes):
    file = os.memfd_create("filled")
    for _ in range(megabytes): os.write(file, take(1))
    return file
def fill(*sizes):
    for size in sizes: filled(size)
    time.sleep(999)
def mapped(megabytes, flags):
    memory = mmap.mmap(filled(megabytes), 0, flags)
    for at in range(0, len(memory), 4096): memory[at] = 1
    return memory
def with_own_descriptors(work):
    def unshared():
        assert ctypes.CDLL(None).syscall(436, 999, 999, 2) == 0  # close_range, new in glibc 2.34
        work()
    in_thread(unshared)
def in_thread(work):
    threading.Thread(target=work).start()
    time.sleep(999)
def threads(count, seconds=999):
    threading.stack_size(1 << 16)
    for _ in range(count): threading.Thread(target=time.sleep, args=[999], daemon=True).start()
    time.sleep(seconds)
def orphan(work):
    if not os.fork():
        if not os.fork():
            time.sleep(0.1)
            work()
        os._exit(0)
    os.wait()
    time.sleep(999)
"""
LIMITS = ["--memory-limit", "100M", "--process-limit", 8]


def crash_of(pool, code):
    return pool.client().refused("CRASHED", "CALL", "default", json.dumps(code))


def greedy(sandbox):
    return evaluating(sandbox, "function", "py", GREEDY)


@pytest.fixture(params=["cold", "a confined fork"])
def pool(request, sandbox):
    flags = [] if request.param == "cold" else ["--preload", "--max-uses", 0, *confining(sandbox)]
    return sandbox.serve(*ONE, *flags, *LIMITS, *greedy(sandbox))


@pytest.mark.parametrize("code, limit", [
    ("hold(150)", "memory"),
    ("children(4, lambda: hold(40))", "memory"),
    ("without_first_thread(lambda: hold(150))", "memory"),
    ("orphan(lambda: hold(150))", "memory"),
    ("in_thread(lambda: children(1, lambda: hold(150)))", "memory"),
    ("fill(50, 50, 50)", "memory"),
    ("children(3, lambda: fill(50))", "memory"),
    ("without_first_thread(lambda: fill(150))", "memory"),
    ("with_own_descriptors(lambda: fill(150))", "memory"),
    ("(mapped(60, mmap.MAP_PRIVATE), time.sleep(999))", "memory"),
    ("children(12, lambda: time.sleep(999))", "process"),
    ("children(12, lambda: None)", "process"),  # Zombies hold pids too.
])
def test_a_worker_past_a_limit_is_ended_in_its_call(sandbox, pool, code, limit):
    before = sandbox.processes() - pool.pids()
    assert f"past --{limit}-limit" in crash_of(pool, code)
    assert ask(pool, "6 * 7") == 42 and pool.retired(f"{limit}_limit") == 1
    assert sandbox.processes() - pool.pids() == before


@pytest.mark.parametrize("code", [
    "hold(60, 0.2)",
    "(take(50), children(5, lambda: time.sleep(999), 0.3))[1]",  # What they share counts once.
    "spawn(take(60))",  # For a moment each child shows its parent's memory.
    "(mapped(60, mmap.MAP_SHARED), time.sleep(0.3))[1]",  # Open and mapped, it counts once.
    "(filled(50), children(5, lambda: time.sleep(999), 0.3))[1]",
    "(os.ftruncate(filled(1), 1 << 30), time.sleep(0.3))[1]",
    "threads(500, 0.3)",
])
def test_a_worker_within_its_limits_stays(pool, code):
    pids = pool.pids()
    assert ask(pool, code) is None and pool.pids() == pids


def test_a_child_that_is_slow_to_execute_its_program_does_not_double_the_memory(sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, *greedy(sandbox))
    assert ask(pool, "spawn_slowly(take(60))") is None


def test_threads_have_a_bound(pool):
    assert "threads, past the 1024 that --process-limit 8" in crash_of(pool, "threads(1200)")
    assert ask(pool, "6 * 7") == 42 and pool.retired("process_limit") == 1


def test_a_process_counts_though_its_parent_has_left_the_group(sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, *greedy(sandbox))
    leave = "lambda: (os.setsid(), os.wait()) if os.fork() else (time.sleep(0.1), hold(150))"
    assert "past --memory-limit" in crash_of(pool, f"orphan({leave})")


def test_processes_that_close_their_shares_count_in_full(sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, *greedy(sandbox), **as_ordinary_user(sandbox))
    assert ask(pool, "hidden(lambda: time.sleep(0.3))") is None
    assert "past --memory-limit" in crash_of(pool, "children(4, lambda: hold(40))")


def test_a_confined_worker_cannot_hide_its_open_files(sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, *confining(sandbox), *greedy(sandbox),
                         **as_ordinary_user(sandbox))
    assert "hid a process from /proc" in crash_of(pool, "hidden(lambda: fill(150))")


def test_a_confined_worker_cannot_bury_a_memfd_under_other_descriptors(sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, *confining(sandbox), "--rlimit", "nofile=12000",
                         *greedy(sandbox))
    assert "10000 open files" in crash_of(pool, "([os.dup(0) for _ in range(11000)], fill(150))")


def test_memfds_count_for_root_in_a_container_whose_workers_are_another_user(root, sandbox):
    pool = sandbox.serve(*ONE, *LIMITS, *confining(sandbox), "--user", NOBODY, *greedy(sandbox),
                         prefix=["setpriv", "--bounding-set", "-sys_ptrace"])
    assert ask(pool, "(mapped(60, mmap.MAP_SHARED), time.sleep(0.3))[1]") is None
    assert "past --memory-limit" in crash_of(pool, "fill(150)")


@pytest.mark.parametrize("hidepid", [1, 2])
@pytest.mark.parametrize("flag, limit, work", [
    ("--memory-limit", "100M", "hold(150)"),
    ("--process-limit", 8, "children(12, lambda: time.sleep(999))")])
def test_the_limits_hold_under_hidepid(root, sandbox, need, hidepid, flag, limit, work):
    mount = f"mount -t proc -o hidepid={hidepid} proc /proc"
    private = ["unshare", "--mount", "--propagation", "private", "sh", "-c"]
    need("unshare", "setpriv", check=[*private, mount])
    os.chown(sandbox.path, NOBODY, NOBODY)
    # That user may not be able to reach the binary by its path.
    copy = sandbox.write("procpool", BINARY.read_bytes(), 0o755)
    run = f'exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {copy} "$@"'
    pool = sandbox.serve(*ONE, flag, limit, *greedy(sandbox),
                         prefix=[*private, f"{mount} && {run}"])
    assert ask(pool, "(spawn(None), children(3, lambda: None, 0.3))[1]") is None
    assert flag in crash_of(pool, f"hidden(lambda: (time.sleep(0.2), {work}))")
    assert ask(pool, "6 * 7") == 42


@pytest.mark.parametrize("uses", [0, 1])
@pytest.mark.parametrize("length, logged", [(1, 1000), (1023, 128)])
def test_each_confined_call_may_log_only_so_much(sandbox, uses, length, logged):
    pool = sandbox.serve(*ONE, *confining(sandbox), "--max-uses", uses, "--log-format", "json",
                         *greedy(sandbox))
    for letter in "xy":
        code = f"print(('{letter}' * {length} + chr(10)) * 3000, end='', flush=True)"
        pool.call(json.dumps(code), "ID", letter)
    pool.stop()
    records = [json.loads(line) for line in pool.log().splitlines()]
    for letter in "xy":
        assert sum(record.get("message") == letter * length for record in records) == logged
    drops = [re.match(r"(\d+) lines \((\d+) bytes\) of its output were dropped", record["message"])
             for record in records if record["event"] == "limit"]
    rest = 3000 - logged
    assert [drop.groups() for drop in drops] == [(str(rest), str(rest * (length + 1)))] * 2


def test_an_idle_pool_with_a_limit_starts_no_thread(root, sandbox, need):
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    need("unshare", check=[*unshare, "true"])
    # In a namespace of its own, only the supervisor's threads take up pids.
    last_pid = "(time.sleep(0.3), open('/proc/sys/kernel/ns_last_pid').read())[1]"
    pool = sandbox.serve(*ONE, *LIMITS, *greedy(sandbox), prefix=unshare)
    pool.workers()
    seen = {ask(pool, last_pid) for _ in range(2)}
    sandbox.procpool("stop")
    assert pool.process.wait() == 0 and len(seen) == 1


def test_an_idle_worker_is_watched_too(pool):
    ask(pool, "threading.Timer(1, hold, [150]).start()")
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
