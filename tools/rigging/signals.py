"""Signals that reach the process that is meant, and never pid 0 or 1."""

from __future__ import annotations

import errno
import os
import signal
from contextlib import closing, suppress
from subprocess import Popen
from typing import Any

from .waiting import is_readable


class Handle:
    """A pidfd, which no reuse of the pid can turn on a stranger.

    A handle that is closed, or was made for pid 0, pid 1 or a process that is gone, acts as one
    whose process has exited.
    """

    def __init__(self, pid: int) -> None:
        self._pidfd: int | None = None
        try:
            if pid > 1:
                self._pidfd = os.pidfd_open(pid)
        except OSError as error:
            # The last two mean that the number has passed to a thread.
            if error.errno not in (errno.ESRCH, errno.EINVAL, errno.ENOENT):
                raise

    def close(self) -> None:
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None

    def send(self, number: int) -> bool:
        """False if the process is gone."""
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)
                return True
        return False

    def exits_within(self, seconds: float) -> bool:
        """It does not reap the process."""
        return self._pidfd is None or is_readable(self._pidfd, seconds)


def kill(pid: int | str, number: int = signal.SIGKILL) -> None:
    """Signals a process, unless it is gone."""
    with suppress(ProcessLookupError):
        os.kill(_guarded(int(pid)), number)


def end(child: Popen[Any], patience: float, with_group: bool = False) -> bool:
    """Terminates a child and reaps it. False if it did not obey in time, and was killed.

    `with_group` is for a child that leads a process group, and kills the rest of that group too.
    """
    if child.returncode is not None:  # It is reaped, so its pid may be a stranger's.
        return True
    with closing(Handle(child.pid)) as handle:
        try:
            handle.send(signal.SIGTERM)
            return handle.exits_within(patience)
        finally:
            # The leader is reaped last, so that the group's id cannot have passed to a stranger.
            if handle.send(signal.SIGKILL) and with_group:
                os.killpg(_guarded(child.pid), signal.SIGKILL)
            child.wait()


def _guarded(pid: int) -> int:
    if pid <= 1:
        raise ValueError(f"a signal to pid {pid} would reach processes that are not ours")
    return pid
