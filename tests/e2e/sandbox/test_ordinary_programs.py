"""Ordinary programs print the same under --sandbox as outside. They are in ordinary/*.txt."""
import json
import os
import shutil
from pathlib import Path

import pytest
from confining import NOBODY, OLD_KERNEL, as_ordinary_user, confined, confining
from harness import ONE, PYTHON, WORKERS
from preloading import ask, evaluating

PLACE = {"LANG": "C.UTF-8", "TZ": "Asia/Tokyo"}
SCIENCE = ("pandas matplotlib.pyplot scipy.stats sklearn.cluster sklearn.datasets "
           "sklearn.ensemble")

# What procpool(7) says is different. A program that begins to work has to leave this list.
DIFFERENT = {"set a file's time", "a folder's mode", "a file in /tmp by name", "a terminal",
             "end a child's group", "a server on loopback", "install and cp"}

each_kernel = pytest.mark.parametrize("kernel", [{}, OLD_KERNEL], ids=["this kernel", "Linux 6.1"])


def programs_of(subject):
    text = (Path(__file__).parent / "ordinary" / f"{subject}.txt").read_text()
    parts = (part.partition("\n") for part in f"\n{text}".split("\n## ")[1:])
    return {name: {"shell": subject == "shell", "source": source} for name, _, source in parts}


def results(sandbox, programs, flags, env, python=PYTHON):
    """Each program has a new worker, of a supervisor that is not root."""
    shutil.copy(WORKERS / "ordinary.py", sandbox.path)
    pool = sandbox.serve("--size", 1, "--max-uses", 1, "--env", "OMP_NUM_THREADS=1", *flags,
                         "--interpreter", python, "--function", "ordinary.py:run",
                         env={**PLACE, **env}, **as_ordinary_user(sandbox))
    found = {name: ask(pool, program) for name, program in programs.items()}
    pool.stop()
    return found


def compare(sandbox, programs, flags, kernels, python=PYTHON):
    outside = results(sandbox, programs, [*flags, "--cwd", "%{dir}"],
                      {"HOME": str(sandbox.path)}, python)
    assert {name: each for name, each in outside.items()
            if each["failure"] or not each["printed"]} == {}
    for kernel in kernels:
        inside = results(sandbox, programs, [*flags, *confining(sandbox)], kernel, python)
        different = {name: (outside[name], inside[name]) for name in programs
                     if inside[name] != outside[name]}
        assert set(different) == DIFFERENT & set(programs), json.dumps([kernel, different],
                                                                       indent=1)


@pytest.mark.parametrize("subject", ["files", "processes", "library", "shell",
                                     pytest.param("science", marks=pytest.mark.large)])
def test_in_forks(sandbox, need, subject):
    imports = {"science": SCIENCE, "processes": "asyncio multiprocessing.pool psutil"}
    modules = imports.get(subject, "")
    need("gcc", "make", "perl")
    need(PYTHON, check=[PYTHON, "-c", "import importlib.util as u; assert all(u.find_spec("
                        f"m.split('.')[0]) for m in {modules.split()})"])
    compare(sandbox, programs_of(subject), ["--preload", "--env", f"IMPORTS={modules}"],
            [{}, OLD_KERNEL])


def test_in_cold_workers(sandbox, need):
    need("gcc", check=[PYTHON, "-c", "import psutil"])
    programs = {**programs_of("processes"), **programs_of("shell")}
    names = ["Pool", "Pool by forkserver", "Manager", "psutil", "C", "count characters", "tar"]
    compare(sandbox, {name: programs[name] for name in names}, [], [{}, OLD_KERNEL])


DEFAULT_POOL = """
import concurrent.futures, multiprocessing as mp
def put(shared, n): shared[n] = n * n
if __name__ == "__main__":
    with mp.Manager() as manager, mp.Pool(2) as pool, mp.Lock():
        pool.starmap(put, [(shared := manager.dict(), 2), (shared, 3)])
        print(mp.get_start_method(), sorted(shared.items()))
    print(concurrent.futures.ProcessPoolExecutor(1).submit(abs, -1).result())"""


@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["cold", "forked"])
def test_the_usual_pool_of_python_3_14(sandbox, flags):
    python = shutil.which("python3.14") or pytest.skip("it needs python3.14")
    compare(sandbox, {"pool": {"shell": False, "source": DEFAULT_POOL}}, flags, [{}, OLD_KERNEL],
            python)


@pytest.mark.large
@pytest.mark.parametrize("command, expected", [
    (["node", "-p", "[process.memoryUsage().rss > 0, new Date(0).getHours()].join()"], "true,9"),
    (["ruby", "-e", "puts STDIN.read.chomp.upcase"], "ZOË"),
    (["java", "Echo.java"], "ZOË")], ids=["node", "ruby", "java"])
def test_other_languages(sandbox, need, command, expected):
    need(command[0])
    if command[0] == "java" and not shutil.which("javac"):
        pytest.skip("it needs javac")
    sandbox.write("Echo.java", "class Echo { public static void main(String[] a) { System.out."
                  "println(new java.util.Scanner(System.in).next().toUpperCase()); } }")
    pool = confined(sandbox, "--framing", "eof", "--", *command, env=PLACE)
    assert pool.call("zoë").strip() == expected


def test_a_program_of_musl(sandbox, need):
    need("musl-gcc")
    source = programs_of("shell")["C with a semaphore"]["source"].replace("gcc", "musl-gcc")
    compare(sandbox, {"musl": {"shell": True, "source": source}}, [], [{}])


@each_kernel
def test_a_child_gets_its_signal_whatever_it_is_doing(sandbox, kernel):
    """It may be in its exec, asleep, or gone."""
    loading = """from subprocess import Popen
def end(command, signal, delay):
    child = Popen(command)
    time.sleep(delay / 5000)
    os.kill(child.pid, signal)
    return child.wait()"""
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", loading), env=kernel)
    for signal in (9, 15):
        assert ask(pool, f"[*{{end(['env', 'sleep', '99'], {signal}, n) for n in range(20)}}]") == [
            -signal]
        assert {*ask(pool, f"[end(['true'], {signal}, n) for n in range(20)]")} <= {0, -signal}


# ---- None of it opens anything

READS = """
def reads(path):
    try: return bool(open(path).read(1))
    except OSError: return False"""


@pytest.mark.usefixtures("both_ways")
@each_kernel
def test_of_proc_it_reads_only_about_itself(sandbox, kernel):
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", READS), env=kernel)
    own = [f"/proc/self/{name}" for name in ("stat", "statm", "status")]
    others = [f"/proc/{pid}/{name}" for pid in (pool.pid, pool.status()["template_pid"] or 1)
              for name in ("stat", "status", "cmdline")]
    machine = ["/proc/self/net/unix", "/proc/self/mountinfo", "/proc/sys/kernel/hostname"]
    assert all(map(os.path.exists, others + machine))
    assert ask(pool, f"list(filter(reads, {own + others + machine}))") == own


SHARING = """import _posixshmem, ctypes, socket
libc = ctypes.CDLL(None)
libc.sem_open.restype = ctypes.c_void_p
def make(name):
    global listener
    listener = socket.create_server(os.path.abspath("s"), family=socket.AF_UNIX)
    _posixshmem.shm_open(name, os.O_CREAT | os.O_RDWR, 0o600)
    libc.sem_open(name.encode(), os.O_CREAT, 0o600, 1)
    return listener.getsockname()
def finds(name, address):
    return [libc.shm_open(name.encode(), os.O_RDWR, 0) >= 0, bool(libc.sem_open(name.encode(), 0)),
            socket.socket(socket.AF_UNIX).connect_ex(address) == 0]"""


@pytest.mark.usefixtures("both_ways")
def test_workers_share_no_semaphore_memory_or_socket(sandbox):
    (sandbox.path / "both").mkdir()
    pool = confined(sandbox, "--size", 2, "--max-uses", 0, "--allow-write", "both", "--cwd", "both",
                    *evaluating(sandbox, "function", "py", SHARING))
    client, name = pool.client(), f"/{sandbox.path.name}"
    first, second = (client.ask("CHECKOUT", "default")[0] for _ in range(2))

    def send(lease, code):
        return json.loads(client.ask("SEND", lease, json.dumps(code)))
    address = send(first, f"make({name!r})")
    assert send(first, f"finds({name!r}, {address!r})") == [True] * 3
    assert send(second, f"finds({name!r}, {address!r})") == [False] * 3
    assert not list(Path("/dev/shm").glob(f"*{sandbox.path.name}"))


def test_a_lock_that_a_template_made_is_each_forks_own(sandbox):
    pool = confined(sandbox, "--preload", *evaluating(
        sandbox, "function", "py", "import multiprocessing; lock = multiprocessing.Lock()"))
    assert [ask(pool, "lock.acquire(False)") for _ in range(2)] == [True, True]


@pytest.mark.usefixtures("both_ways")
def test_the_stand_ins_reach_a_worker_of_another_user(sandbox, root):
    pool = confined(sandbox, "--user", NOBODY, "--shell",
                    "while read -r x; do echo echo $x > s; chmod +x s; ./s; done")
    assert pool.call("ran") == "ran"


def test_only_the_language_and_time_zone_are_passed_on(sandbox):
    env = {**PLACE, "LC_TIME": "C", "LANGUAGE_KEY": "secret"}
    for flags, expected in ([], {"LANG", "TZ", "LC_TIME"}), (["--clear-env"], set()):
        pool = sandbox.serve(*ONE, *confining(sandbox), *flags, "--framing", "eof",
                             "--shell", "cat; env", env=env, name=f"s{len(flags)}")
        assert {line.partition("=")[0] for line in pool.call("").splitlines()} & {*env} == expected
