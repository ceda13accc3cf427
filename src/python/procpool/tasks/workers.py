"""The pool behind an Executor."""
from __future__ import annotations

import contextlib
import itertools
import multiprocessing.context
import multiprocessing.resource_tracker
import multiprocessing.spawn
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..client import Client
from ..errors import Crashed, Disconnected, Error, NoSupervisor, Stopping, Unavailable
from ..pipeline import Job, Pipeline
from ..pool import Supervisor, fresh_socket
from ..wire import as_map
from . import pickling
from .desk import Desk
from .pickling import Raised
from .running import DESK_VARIABLE, KEY_SIZE, START, Inherited

ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "entry.py")
# OpenBLAS, MKL, numexpr, torch and pyarrow all follow the first, unless they have their own.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS")
DEFAULTS = {
    "wait_timeout": "forever", "start_timeout": "forever", "max_waiting": 1_000_000,
    "max_overflow": 0, "max_buffered": "64G", "exit_timeout": "10s",
    # A task cannot be told that it is unwanted, so its worker goes at once.
    "drain_timeout": 0, "stop_signal": "KILL",
}
FIXED = {"function": f"{ENTRY}:run", "data": "bytes", "probe": START.decode(),
         "keep_file": ":memory:"}


class Workers:
    """`broken` says why they take no more tasks, if it is for a failure."""

    def __init__(self, count: int, initializer: Callable[..., object] | None,
                 initargs: tuple[Any, ...], settings: Mapping[str, Any]) -> None:
        self.broken = ""
        self.signalled = False
        self.keys = itertools.count()
        self._initargs = initargs  # A Lock is removed when its maker drops it.
        self._pipelines: list[Pipeline] = []
        self._ending = contextlib.ExitStack()
        preparation = _preparation()
        self.main_by_name = any(name.startswith("init_main") for name in preparation)
        environment = _environment(count, settings.get("env") or {})
        try:
            spawning = _Spawning(self._ending)
            setup = {"preparation": preparation, "environment": environment,
                     "main_by_name": self.main_by_name,
                     "parent": (multiprocessing.current_process().name, os.getpid()),
                     "initializer": spawning.dump((initializer, initargs), self.main_by_name)}
            self.desk = Desk(spawning.dump_plainly(setup), spawning.fds, self.fail)
            self._ending.callback(self.desk.close)
            quiet = {} if "log_level" in settings else {"log_file": os.devnull}
            self._start({**DEFAULTS, **quiet, "socket": fresh_socket(), "preload": True, **settings,
                         **FIXED, "size": count, "interpreter": sys.executable,
                         "env": {**_interpreter_variables(), **(settings.get("env") or {}),
                                 "TMPDIR": tempfile.gettempdir(),
                                 "OMP_NUM_THREADS": environment["OMP_NUM_THREADS"],
                                 DESK_VARIABLE: self.desk.address}})
            self.pipeline = Pipeline(self._client._connect(), count, on_end=self._ending.close)
        except BaseException:
            self._ending.close()
            raise
        self._pipelines.append(self.pipeline)
        if self.broken:
            self.pipeline.abort(cancel=False)

    def fail(self, why: str) -> None:
        """Every task that is not done gets BrokenProcessPool."""
        self.broken = self.broken or why
        for pipeline in self._pipelines:
            pipeline.abort(cancel=False)

    def signal(self, number: int) -> None:
        """Cancels the tasks that wait, signals each worker, and takes no more tasks."""
        self.signalled = True
        self.pipeline.cancel_waiting()
        with contextlib.suppress(Error, RuntimeError):  # They have stopped already.
            pids = [as_map(each)["pid"] for each in self._client.ask("WORKERS", "default")]
            self.broken = self.broken or "the executor's workers were told to end"
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    if pid and pid > 1:
                        os.kill(pid, number)
        self.pipeline.finish()

    def error(self) -> BaseException:
        # Only now, since it is slow to load.
        from concurrent.futures.process import BrokenProcessPool
        summary, _, details = self.broken.partition("\n")
        error = BrokenProcessPool(summary)
        error.__cause__ = pickling.RemoteTraceback(f'\n"""\n{details}"""') if details else None
        return error

    def _start(self, settings: dict[str, Any]) -> None:
        """Returns once a worker has the main module. The initializer may wait for the caller."""
        with contextlib.ExitStack() as attempt:
            supervisor = Supervisor(settings)
            attempt.callback(supervisor.stop)
            self._client = attempt.enter_context(Client(settings["socket"]))
            try:
                supervisor.await_pool(self._client, lambda _: self.desk.has_worker.is_set(),
                                      self.desk.has_worker.wait)
            except Unavailable as error:
                if not settings["preload"]:
                    self.broken = self.broken or error.summary
            if self.desk.has_worker.is_set():
                self._ending.push(attempt.pop_all())
                return
        if self.broken:
            raise self.error()
        self._start({**settings, "preload": False, "preload_anyway": False})


class Task(Job):
    """It is pickled when it is about to be sent, so that a long queue holds no copies."""
    __slots__ = ("workers", "words", "call", "key")

    def __init__(self, workers: Workers, words: tuple[bytes, bytes], call: Any) -> None:
        self.workers, self.words, self.call = workers, words, call
        self.key = b""

    def command(self) -> bytes:
        workers = self.workers
        key = self.key = next(workers.keys).to_bytes(KEY_SIZE, "little")
        data, fd = pickling.pack(self.call, workers.main_by_name)
        self.weight = len(data)
        if fd >= 0:
            workers.desk.kept[key] = fd
            self.weight = os.fstat(fd).st_size
        before, after = self.words
        return b"%b%d\r\n%b%b%b" % (before, KEY_SIZE + len(data), key, data, after)

    def outcome(self, reply: bytes) -> tuple[Any, BaseException | None]:
        if reply:
            value = pickle.loads(reply)
        else:
            value = pickling.unpack(self.workers.desk.kept.pop(self.key))
        return (None, value.error) if type(value) is Raised else (value, None)

    def failure(self, error: Error) -> BaseException:
        workers = self.workers
        workers.desk.forget(self.key)
        if isinstance(error, Unavailable):
            workers.fail(error.summary)
        elif isinstance(error, (Disconnected, NoSupervisor, Stopping)):
            workers.fail(f"the executor was stopped: {error.summary}")
        elif not isinstance(error, Crashed):
            return error
        return workers.error() if workers.broken else error

    def dropped(self) -> None:
        self.workers.desk.discard(self.key)


class _Spawning:
    """Stands for multiprocessing's Popen, without which a Lock or a Queue cannot be pickled."""
    DupFd = Inherited

    def __init__(self, ending: contextlib.ExitStack) -> None:
        self._ending = ending
        sentinel, held = os.pipe()
        ending.callback(os.close, held)
        ending.callback(os.close, sentinel)
        self.fds: list[int] = []
        for fd, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
            with open(os.devnull, "wb") as null:
                self.duplicate_for_child(fd if stream else null.fileno())
        self.duplicate_for_child(multiprocessing.resource_tracker.getfd() or 0)
        self.duplicate_for_child(sentinel)

    def duplicate_for_child(self, fd: int) -> int:
        self.fds.append(os.dup(fd))
        self._ending.callback(os.close, self.fds[-1])
        return len(self.fds) - 5  # The first four are no part of `initargs`.

    def dump(self, value: Any, main_by_name: bool) -> bytes:
        with self._as_popen():
            return pickle.dumps(pickling.Joined(*pickling.dump(value, main_by_name)), 5)

    def dump_plainly(self, value: Any) -> bytes:
        with self._as_popen():
            return pickle.dumps(value)

    @contextlib.contextmanager
    def _as_popen(self) -> Iterator[None]:
        context: Any = multiprocessing.context
        context.set_spawning_popen(self)
        try:
            yield
        finally:
            context.set_spawning_popen(None)


def _preparation() -> dict[str, Any]:
    """What multiprocessing tells a child, but for a main module that the child would not load."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise RuntimeError("each worker imports the main module, which makes an Executor as it is "
                           "imported; put that under `if __name__ == '__main__':`")
    data = dict(multiprocessing.spawn.get_preparation_data("procpool"))
    if data.get("init_main_from_name", "").rpartition(".")[2] == "__main__":
        del data["init_main_from_name"]
    path = data.get("init_main_from_path")
    if path and (not os.path.isfile(path) or os.path.basename(path) in ("ipython", "ipython3")):
        del data["init_main_from_path"]
    return data


def _environment(workers: int, own: Mapping[str, object]) -> dict[str, str]:
    share = str(max(1, len(os.sched_getaffinity(0)) // workers))
    return {**dict.fromkeys(THREAD_VARIABLES, share), **os.environ,
            **{name: str(value) for name, value in own.items()}}


def _interpreter_variables() -> dict[str, object]:
    """For this interpreter's flags, such as -O."""
    flags = sys.flags
    variables = {"PYTHONOPTIMIZE": flags.optimize, "PYTHONNOUSERSITE": flags.no_user_site,
                 "PYTHONDONTWRITEBYTECODE": flags.dont_write_bytecode,
                 "PYTHONDEVMODE": int(flags.dev_mode), "PYTHONUTF8": flags.utf8_mode,
                 "PYTHONWARNINGS": ",".join(sys.warnoptions)}
    return {name: value for name, value in variables.items() if value}
