"""Waiting for a condition with a deadline, and the addresses that servers are awaited on."""

from __future__ import annotations

import select
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
# Seconds that any one step may take. It is long, so that a slow machine is not taken for a fault.
PATIENCE = 60


def eventually(condition: Callable[[], T], timeout: float = PATIENCE, pause: float = 0.005) -> T:
    """Waits until `condition()` is true and raises no AssertionError, and returns its value."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := condition():
                return value
            raise AssertionError(f"the condition never came true: it gave {value!r}")
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def is_readable(descriptor: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def accepts(address: int | str | Path) -> bool:
    """Whether something listens on a path, or on a loopback port."""
    by_port = isinstance(address, int)
    with socket.socket(socket.AF_INET if by_port else socket.AF_UNIX) as probe:
        return probe.connect_ex((LOOPBACK, address) if by_port else str(address)) == 0


def free_port() -> int:
    """For a server that sets SO_REUSEADDR. Left in TIME_WAIT, the port is given to nobody else."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return int(listener.getsockname()[1])
