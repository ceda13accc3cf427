"""Runs the real binary in a directory of its own, and proves that it leaves nothing behind."""
import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from resp import ROOT, TIMEOUT, Client, as_map  # First, since it puts `rigging` on the path.
from rigging import procfs, signals, waiting
from rigging.family import Family, strings
from rigging.signals import kill
from rigging.waiting import accepts, free_port  # noqa: F401

BINARY = Path(os.environ.get("PROCPOOL_BINARY", ROOT / "build/procpool")).resolve()
SANITIZED = b"__asan_init" in BINARY.read_bytes()
STATIC = b"libuv.so.1\0" not in BINARY.read_bytes()
WORKERS = Path(__file__).parent / "workers"
PYTHON = "/usr/bin/python3"
PUPPET = [PYTHON, "-S", WORKERS / "puppet.py"]
PUPPET_LINE = shlex.join(map(str, PUPPET))
ONE = ["--size", 1, "--max-overflow", 0]
MEGABYTE = 1 << 20
# What tools/test-stalled has set.
STALLS = {name: os.environ[name] for name in ("PROCPOOL_STALL", "LD_PRELOAD")
          if "PROCPOOL_STALL" in os.environ}
# A prefix for a supervisor. A sanitizer reserves terabytes, so under one there is no cap.
CAPPED = ["prlimit", *([] if SANITIZED else [f"--data={192 * MEGABYTE}"])]


def eventually(condition, timeout=TIMEOUT):
    return waiting.eventually(condition, timeout)


def process_state(pid):
    """The letter that ps shows, or None."""
    stat = procfs.stat(pid)
    return stat and stat.state


def alive(pid):
    return process_state(pid) not in (None, "Z", "X")


def await_blocked(pid, call, descriptor):
    """Waits until the process sleeps in a "read" or a "write" of the descriptor."""
    eventually(lambda: procfs.blocked_in(int(pid)) == (call, descriptor))


def await_open(pid, path):
    eventually(lambda: str(path) in procfs.open_files(int(pid)))


def freeze(pid):
    """Stops a process, and waits: its other threads run on until one has taken the signal."""
    kill(pid, signal.SIGSTOP)
    eventually(lambda: procfs.thread_states(int(pid)) == {"T"})


def end(process):
    """Kills one that is too stuck to obey, so that its test fails and does not hang."""
    assert signals.end(process, TIMEOUT), f"{process.args} did not obey SIGTERM"


def peak_memory(pid):
    return procfs.peak_kib(pid) * 1024


class Supervisor:
    def __init__(self, sandbox, process, path, log_path):
        self.sandbox = sandbox
        self.process = process
        self.pid = process.pid
        self.socket = path
        self.log_path = log_path

    def client(self, admin=False):
        return self.sandbox.client(f"{self.socket}.admin" if admin else self.socket)

    def ask(self, *words, admin=False):
        with contextlib.closing(self.client(admin)) as client:
            return client.ask(*words)

    def ask_or_refusal(self, *words):
        with contextlib.closing(self.client()) as client:
            return client.send(*words).receive()

    def call(self, request, *options, pool="default"):
        with contextlib.closing(self.client()) as client:
            return client.call(request, *options, pool=pool)

    def status(self, pool="default"):
        return as_map(self.ask("STATUS", pool))

    def workers(self, pool="default"):
        return [as_map(worker) for worker in self.ask("WORKERS", pool)]

    def pids(self, pool="default"):
        return {worker["pid"] for worker in self.workers(pool) if worker["state"] != "stopping"}

    def metrics(self):
        samples = [line.rsplit(" ", 1) for line in self.ask("METRICS").splitlines()]
        return {name: float(value) for name, value in samples if not name.startswith("#")}

    def retired(self, reason, pool="default"):
        return self.metrics()[f'procpool_retirements_total{{pool="{pool}",reason="{reason}"}}']

    def await_status(self, pool="default", **wanted):
        def matches():
            status = self.status(pool)
            assert {field: status[field] for field in wanted} == wanted, status
            return status
        return eventually(matches)

    def await_rest(self, pool="default"):
        """Waits until the pool has exactly its size, all idle."""
        size = self.status(pool)["size"]
        return self.await_status(pool, idle=size, busy=0, starting=0, stopping=0, waiting=0)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def await_log(self, text):
        def found():
            assert text in self.log()
            return True
        eventually(found)

    def follow_events(self):
        """Starts `procpool events`, and returns once it has printed one. That is a resize."""
        follower = self.sandbox.spawn(BINARY, "events", "--socket", self.socket,
                                      stdout=subprocess.PIPE)
        size = self.status()["size"]

        def follows():
            self.ask("RESIZE", "default", size, admin=True)
            return select.select([follower.stdout], [], [], 0.05)[0]
        eventually(follows)
        return follower

    @contextlib.contextmanager
    def paused(self):
        """All that happens in the block is seen by the supervisor at once, afterwards."""
        try:
            freeze(self.pid)
            yield
        finally:
            kill(self.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT) == 0, self.log()


class Sandbox:
    """A directory, an environment that points into it, and all that was started there."""

    def __init__(self):
        self.path = Path(tempfile.mkdtemp(prefix="pp"))  # Short, since socket paths must be.
        self.path.chmod(0o755)
        self.temp = self.path / "tmp"
        self.temp.mkdir()
        self.temp.chmod(0o1777)
        self.socket = self.path / "sock"
        self.family = Family("SANDBOX", str(self.path))
        self.env = {
            "PATH": f"{BINARY.parent}:/usr/bin:/bin:/usr/sbin:/sbin:{os.environ['PATH']}",
            "HOME": str(self.path),
            "LANG": "C.UTF-8",
            "TMPDIR": str(self.temp),
            "PROCPOOL_SOCKET": str(self.socket),
            **self.family.mark,
            **STALLS,
            "ASAN_OPTIONS": f"log_path={self.temp}/sanitizer",
            "UBSAN_OPTIONS": f"log_path={self.temp}/sanitizer:print_stacktrace=1",
        }
        self.extra_flags = []  # For every supervisor that `serve` starts.
        self.supervisors = []
        self.cleanup = contextlib.ExitStack()

    def write(self, name, content, mode=0o644):
        path = self.path / name
        # By rename, since a program that is open for writing cannot be executed.
        draft = path.with_name(path.name + ".new")
        draft.write_bytes(content if isinstance(content, bytes) else content.encode())
        draft.chmod(mode)
        return draft.rename(path)

    def client(self, path=None):
        return self.cleanup.enter_context(contextlib.closing(Client(path or self.socket)))

    def spawn(self, *command, env=None, **options):
        """Starts a program in the background. It is terminated when the test ends."""
        options.setdefault("cwd", self.path)
        process = self.family.start(command, {**self.env, **(env or {})}, **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(end, process)
        return process

    def run(self, *command, input="", status=0, env=None, timeout=4 * TIMEOUT, **options):
        """Runs a program to its end, which must have the status, unless that is None."""
        options.setdefault("cwd", self.path)
        result = subprocess.run(
            strings(command), input=input, text=isinstance(input, str), capture_output=True,
            env={**self.env, **(env or {})}, timeout=timeout, **options)
        assert status is None or result.returncode == status, result
        return result

    def procpool(self, *arguments, **options):
        return self.run(BINARY, *arguments, **options)

    def serve(self, *arguments, ready=True, name="sock", prefix=(), env=None, **options):
        """Starts a supervisor, and unless told otherwise waits until each pool is at rest."""
        path, log_path = self.path / name, self.path / f"{name}.stderr"
        with log_path.open("wb") as log:
            options.setdefault("stderr", log)
            process = self.spawn(*prefix, BINARY, "serve", *self.extra_flags, *arguments,
                                 env={"PROCPOOL_SOCKET": str(path), **(env or {})}, **options)
        supervisor = Supervisor(self, process, path, log_path)
        self.supervisors.append(supervisor)
        eventually(lambda: accepts(path) or process.poll() is not None)
        assert process.poll() is None, supervisor.log()
        pools = supervisor.ask("POOLS")  # Once it answers, its other listeners are open too.
        for pool in pools if ready else ():
            supervisor.await_rest(pool)
        return supervisor

    def processes(self):
        """All that were started from here and still run, however they were orphaned."""
        return self.family.pids()

    def close(self):
        running = [each for each in self.supervisors if each.process.poll() is None]
        try:
            self.cleanup.close()
            for supervisor in running:
                assert supervisor.process.returncode == 0, supervisor.log()
            for supervisor in self.supervisors:
                assert supervisor.process.returncode in (0, -signal.SIGKILL), supervisor.log()
            eventually(lambda: not self.processes(), timeout=15)
            for report in self.temp.glob("sanitizer*"):
                raise AssertionError(report.read_text())
            if all(each.process.returncode == 0 for each in self.supervisors):
                assert not list(self.temp.glob("procpool-run.*"))
        finally:
            self.family.kill_all()
            shutil.rmtree(self.path, ignore_errors=True)


class Clients:
    """A thread for each item, which runs `work(item, number)` while a `with` block does.

    `work` is to return once `running` is false. What it raises is raised at the end of the block.
    """

    def __init__(self, work, items):
        self.running = True
        self.threads = ThreadPoolExecutor(len(items))
        self.results = [self.threads.submit(work, item, number)
                        for number, item in enumerate(items)]

    def wait_for(self, condition):
        """Also returns if a client has ended, since the condition may then never hold."""
        eventually(lambda: condition() or any(result.done() for result in self.results))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.running = False
        self.threads.shutdown()
        for result in self.results:
            result.result()


class Load(Clients):
    """Clients that call without pause, and check every reply."""

    def __init__(self, supervisor, clients=16, steps="", pool="default"):
        self.calls = 0
        self.steps = steps
        self.pool = pool
        super().__init__(self.call, [supervisor.client() for _ in range(clients)])

    def call(self, client, number):
        while self.running:
            text = f"{number}-{self.calls}"
            assert client.call(self.steps + text, pool=self.pool) == text
            self.calls += 1

    def __enter__(self):
        self.wait_for(lambda: self.calls)
        return self
