"""A supervisor of this program's own."""
from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .client import Client
from .errors import NoSupervisor, error_from

OTHER_LANGUAGES = (".js", ".mjs", ".cjs", ".rb", ".R", ".r")


class Pool(Client):
    """Starts a private supervisor, waits until its workers are ready, and is a Client of it.

        Pool(function="model.py:predict", size=4, preload=True)
        Pool(["black", "-q", "-"], framing="eof")

    The settings are those of procpool-settings(7), with _ for -. A dict or a list stands for a flag
    that is repeated. Three defaults differ: a Python function runs in this interpreter, callers
    wait for a worker without limit, and only warnings and errors are logged, to stderr.

    Raises ValueError for bad settings, and Unavailable if the workers cannot start. The supervisor
    stops at `close`, and at the latest when this process ends, even by `kill -9`.
    """

    def __init__(self, command: Sequence[str | os.PathLike[str]] = (), **settings: Any) -> None:
        if isinstance(command, str):
            raise TypeError("the command is a list of words; for a command line, give shell=")
        defaults = {"log_level": "warn", "wait_timeout": "forever", "keep_file": ":memory:",
                    "socket": fresh_socket()}
        file = str(settings.get("function") or "").rpartition(":")[0]
        if file and not file.endswith(OTHER_LANGUAGES):
            defaults["interpreter"] = sys.executable
        settings = {**defaults, **settings}
        super().__init__(settings["socket"], settings.get("pool", "default"))
        supervisor = Supervisor(settings, command)
        self.pid = supervisor.process.pid
        self._stop = weakref.finalize(self, supervisor.stop)
        try:
            supervisor.await_pool(self, _has_its_workers)
        except BaseException:
            self.close(wait=False)
            raise

    def close(self, wait: bool = True) -> None:
        """As Client.close, and then stops the workers. In a fork, it leaves them to the parent."""
        try:
            super().close(wait)
        finally:
            self._stop()


def fresh_socket() -> str:
    return f"{tempfile.gettempdir()}/procpool-{os.urandom(8).hex()}"


def _has_its_workers(pool: Mapping[str, Any]) -> bool:
    return bool(pool["idle"] + pool["busy"] >= pool["size"])


class Supervisor:
    """Its lifeline is a pipe. When the last writer goes, the kernel sends it SIGTERM."""

    def __init__(self, settings: Mapping[str, Any],
                 command: Sequence[str | os.PathLike[str]] = ()) -> None:
        serve = [_binary(), "serve"]
        arguments = [*_flags(settings), *(["--", *map(str, command)] if command else [])]
        check = subprocess.run([*serve, "--check", *arguments], capture_output=True,
                               stdin=subprocess.DEVNULL, errors="replace")
        if check.returncode:
            raise ValueError(check.stderr.strip())
        reader, writer = os.pipe()
        self.lifeline = open(writer, "wb", buffering=0)
        _supervisors.add(self)
        with open(reader, "rb"):
            # The shell waits until the lifeline is armed. In its own session, Ctrl-C misses it.
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", 'read -r _ && exec "$@"', "procpool", *serve, *arguments],
                stdin=subprocess.PIPE, pass_fds=[reader], start_new_session=True)
            fcntl.fcntl(reader, fcntl.F_SETOWN, self.process.pid)
            fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGTERM)
            fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        assert self.process.stdin
        with self.process.stdin as go:
            go.write(b"\n")

    def await_pool(self, client: Client, is_ready: Callable[[Mapping[str, Any]], bool],
                   pause: Callable[[float], object] = time.sleep) -> None:
        """Until `is_ready` accepts the pool's status."""
        while self.process.poll() is None:
            with contextlib.suppress(NoSupervisor):
                if b"process_id:%d\r\n" % self.process.pid not in client.ask("INFO"):
                    raise ValueError("another supervisor has that socket")
                pool = client.status()
                if pool["failed_starts"]:
                    raise error_from(f"UNAVAILABLE its workers cannot start: {pool['last_error']}")
                if is_ready(pool):
                    return
            pause(0.005)
        raise error_from(
            f"NOSUPERVISOR it exited with status {self.process.returncode}; see stderr")

    def stop(self) -> None:
        if not self.lifeline.closed:
            self.process.terminate()
            self.process.wait()
            self.lifeline.close()


def _binary() -> str:
    """The one that was installed with this package, or else the one on the PATH."""
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    for record in glob.glob(f"{glob.escape(site)}/procpool-*.dist-info/RECORD"):
        with open(record, encoding="utf-8") as lines:
            listed = [line.rsplit(",", 2)[0] for line in lines]
        # `pip install --target` moves it to bin, and leaves the old place in the record.
        for path in [*listed, "bin/procpool"]:
            if path.endswith("/procpool") and os.path.isfile(path := os.path.join(site, path)):
                return path
    if found := shutil.which("procpool"):
        return found
    raise FileNotFoundError("the program procpool is not on the PATH")


def _flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, (list, tuple)) else [value]:
            if each is True:
                yield flag
            elif each is not False and each is not None:
                yield from (flag, str(each))


_supervisors: weakref.WeakSet[Supervisor] = weakref.WeakSet()


def _leave_to_parent() -> None:
    for supervisor in list(_supervisors):
        supervisor.lifeline.close()


os.register_at_fork(after_in_child=_leave_to_parent)
