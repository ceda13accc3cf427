"""Has the kernel keep a child process from other files and from TCP. See landlock(7)."""
from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # The same on every architecture.
ASK_VERSION, PATH_BENEATH, PR_SET_NO_NEW_PRIVS = 1, 1, 38
WRITE_FILE, READ_FILE, MAKE_FILE = 1 << 1, 1 << 2, 1 << 8
BIND_AND_CONNECT = 3
FIRST_VERSION_WITH_TCP = 4

libc = ctypes.CDLL(None, use_errno=True)


def call(function: Any, *arguments: int | bytes) -> int:
    result: int = function(*[ctypes.c_long(each) if isinstance(each, int) else each
                             for each in arguments])
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def confinement(readable: Iterable[Path], writable: Iterable[Path]) -> Callable[[], None]:
    """A function for the child to call before its exec. Paths that do not exist are left out."""
    has_tcp = call(libc.syscall, CREATE_RULESET, 0, 0, ASK_VERSION) >= FIRST_VERSION_WITH_TCP
    denied = struct.pack("=QQ", READ_FILE | WRITE_FILE | MAKE_FILE, BIND_AND_CONNECT * has_tcp)
    rules = call(libc.syscall, CREATE_RULESET, denied, len(denied), 0)
    for paths, access in (readable, READ_FILE), (writable, READ_FILE | WRITE_FILE | MAKE_FILE):
        for path in filter(os.path.exists, paths):
            place = os.open(path, os.O_PATH)
            allowed = access if path.is_dir() else access & ~MAKE_FILE
            call(libc.syscall, ADD_RULE, rules, PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
            os.close(place)

    def confine() -> None:
        call(libc.prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        call(libc.syscall, RESTRICT_SELF, rules, 0)
    return confine
