"""Runs runner.py as a template: the function loads once, and each worker is a fork.

It takes the runner's arguments. worker/preload/shim_protocol.hpp describes what it says to the
supervisor. All the judging is done there.
"""
from __future__ import annotations

import array
import atexit
import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import renewal
import runner

CONTROL_FD = 41
REPORT, KILL_PIPE, MOST_ENCLOSURES = 0, slice(1, 3), 10
REOPEN = -1
ORDER_HEAD, LONGEST_ORDER = struct.Struct("4096s4096s6iQ3072sQ8192s"), 1 << 16
MAPPING = struct.Struct("4Q")
PROT_READ, MAP_SHARED_FIXED = 1, 0x11

# As in sandbox/kernel_protocol.hpp.
OWN_PID, OWN_GROUP, SETSID_KEY = 0x7E570001, 0x7E570002, 0x7E570003
LANDLOCK_RESTRICT_SELF, SET_FILTER, ALL_THREADS = 446, 1, 1

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


class CallNumbers(NamedTuple):
    setsid: int
    seccomp: int
    memfd_create: int
    mprotect: int
    pwrite: int
    mmap: int


class Order(NamedTuple):
    temp_directory: bytes
    home: bytes
    numbers: CallNumbers
    filter: bytes  # Empty unless the fork is to be confined.
    mappings: bytes
    changes: list[tuple[int, int]]  # A descriptor, and the enclosure that replaces it or REOPEN.
    enclosures: list[int]


def complain(order: Order, what: str, error: OSError) -> None:
    with contextlib.suppress(OSError):  # Nobody may want this fork any more.
        os.write(order.enclosures[REPORT], f"cannot {what}: {error.strerror}".encode())


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def system_call(*arguments: int) -> int:
    return checked(libc.syscall(*map(ctypes.c_long, arguments)))


def apply_filter(order: Order) -> None:
    own = {OWN_PID: os.getpid(), OWN_GROUP: -os.getpid()}
    code = array.array("i", [own.get(word, word) for word in array.array("i", order.filter)])
    program = array.array("L", [len(order.filter) // 8, code.buffer_info()[0]])
    if system_call(order.numbers.seccomp, SET_FILTER, ALL_THREADS, program.buffer_info()[0]):
        raise RuntimeError("a thread could not be confined")


def arm_kill_pipe(ends: list[int]) -> None:
    """As in kill_pipe_linux.hpp."""
    for end in ends:
        fcntl.fcntl(end, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def replace(fd: int, other: int) -> None:
    fcntl.fcntl(other, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL))
    os.dup2(other, fd, inheritable=os.get_inheritable(fd))


def reopen(fd: int) -> None:
    """Or else all forks would have one offset, and the same locks."""
    again = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE)
    with contextlib.suppress(OSError):  # Not every file has an offset.
        os.lseek(again, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    replace(fd, again)
    os.close(again)


def copy_shared_memory(order: Order) -> None:
    numbers, name = order.numbers, ctypes.create_string_buffer(b"procpool-copy")
    copy = system_call(numbers.memfd_create, ctypes.addressof(name), 0)
    for address, length, offset, protection in MAPPING.iter_unpack(order.mappings):
        system_call(numbers.mprotect, address, length, PROT_READ)
        if system_call(numbers.pwrite, copy, address, length, offset) < length:
            raise RuntimeError("the template's shared memory could not be copied")
        system_call(numbers.mmap, address, length, protection, MAP_SHARED_FIXED, copy, offset)
    os.close(copy)


def leave_parent() -> None:
    """Goes on in a child, which the supervisor adopts. os.fork would run every hook again."""
    if checked(libc.fork()):
        os._exit(0)


class Template:
    def __init__(self) -> None:
        self.control = socket.socket(fileno=CONTROL_FD)
        self.control.set_inheritable(False)
        self.first_in_child: Callable[[], None] = lambda: None
        self.blocked_signals: set[int] = set()
        # Before the function's file can register any, so that its hooks find a whole worker.
        os.register_at_fork(after_in_child=lambda: self.first_in_child())

    def serve(self) -> None:
        """Returns only in a worker."""
        # No handler of the function's may run here, and no exit handler either.
        self.blocked_signals = {*signal.pthread_sigmask(signal.SIG_BLOCK, signal.Signals)}
        self.freeze()
        while True:
            order, whole = self.receive_order()
            try:
                if not whole:
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                if self.fork(lambda: self.become_worker(order)):
                    return
            except OSError as error:
                complain(order, "fork the template", error)
            for fd in reversed(order.enclosures):  # The report last.
                os.close(fd)

    def freeze(self) -> None:
        # Some libraries end their threads at a fork, so the supervisor counts them after this one.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self.fork(lambda: os._exit(0))
        renewal.prepare()
        for fd in sorted(map(int, os.listdir("/proc/self/fd"))):
            with contextlib.suppress(FileNotFoundError):  # The listing's own is closed by now.
                self.describe(fd, os.readlink(b"/proc/self/fd/%d" % fd))
        self.control.send(b"f %d 0" % os.getpid())

    def describe(self, fd: int, name: bytes) -> None:
        file, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
        self.control.send(b"d %d %d %d %d %d %d %b" % (
            fd, flags, file.st_mode, file.st_dev, file.st_ino, file.st_rdev, name))

    def receive_order(self) -> tuple[Order, bool]:
        """And whether its descriptors all fit under the limit on open files."""
        enclosures = array.array("i")
        body, extras, flags, _ = self.control.recvmsg(
            LONGEST_ORDER, socket.CMSG_SPACE(MOST_ENCLOSURES * enclosures.itemsize),
            socket.MSG_CMSG_CLOEXEC)
        if not extras:
            os._exit(0)
        enclosures.frombytes(extras[0][2])
        temp_directory, home, *numbers, length, code, count, mappings = ORDER_HEAD.unpack_from(body)
        changes = [(fd, source) for fd, source in struct.iter_unpack("ii", body[ORDER_HEAD.size:])]
        order = Order(temp_directory.partition(b"\0")[0], home.partition(b"\0")[0],
                      CallNumbers(*numbers), code[:8 * length], mappings[:MAPPING.size * count],
                      changes, list(enclosures))
        return order, not flags & socket.MSG_CTRUNC

    def fork(self, first_in_child: Callable[[], None]) -> bool:
        """True in the child. The parent waits for it."""
        self.first_in_child = first_in_child
        try:
            child = os.fork()
        finally:
            self.first_in_child = lambda: None
        if child:
            with contextlib.suppress(ChildProcessError):  # SIGCHLD may be ignored.
                os.waitpid(child, 0)
        return not child

    def become_worker(self, order: Order) -> None:
        self.first_in_child = lambda: None
        try:
            if order.filter:
                system_call(LANDLOCK_RESTRICT_SELF, order.enclosures[-1], 0)
            leave_parent()
            system_call(order.numbers.setsid, SETSID_KEY)
            arm_kill_pipe(order.enclosures[KILL_PIPE])
            if order.filter:
                apply_filter(order)
            self.control.close()
            for fd, source in order.changes:
                reopen(fd) if source == REOPEN else replace(fd, order.enclosures[source])
            if order.mappings:
                copy_shared_memory(order)
            renewal.renew(order.temp_directory, order.home)
            os.write(order.enclosures[REPORT], b"%d" % os.getpid())
            for fd in reversed(order.enclosures):
                os.close(fd)
        except BaseException as error:  # Python would only print it, and let the fork go on.
            complain(order, "set up a fork", OSError(0, f"{type(error).__name__}: {error}"))
            os._exit(127)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked_signals)


def finish() -> None:
    """Exits as Python does, but if it can, without taking the template's objects apart.

    That would copy every page that they are on, and take longer than most calls.
    """
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if not renewal.wind_up():
        ctypes.PyDLL(None).exit(0)  # C libraries have exit handlers and buffers too.


def main() -> None:
    del sys.modules["renewal"], sys.modules["runner"]  # The function may have modules so named.
    renewal.generators.watch()
    runner.main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4], after_load=Template().serve)
    finish()


if __name__ == "__main__":
    main()
