"""A worker that tries what a confined one may not do, on the targets that a request names.

`attempt` is its function. As a program it answers lines, or with `serve` connections.
"""
import contextlib
import ctypes
import fcntl
import json
import os
import platform
import resource
import signal
import socket
import struct
import subprocess
import sys
import termios

libc = ctypes.CDLL("librt.so.1", use_errno=True)  # With all of libc.
KEYCTL, IOPRIO_SET, SETSID, SIGQUEUEINFO = {"x86_64": (250, 251, 112, 129),
                                            "aarch64": (219, 30, 157, 138)}[platform.machine()]
IO_URING_SETUP, OPENAT2 = 425, 437
F_DUPFD_QUERY, F_SET_RW_HINT, MPTCP = 1027, 1036, 262

# A neighbour blocks these, so that its status shows which came.
SIGNALS = {name: signal.SIGRTMIN + number for number, name in enumerate(
    ["kill", "killpg", "sigqueue", "pidfd", "F_SETOWN", "F_SETOWN_EX", "FIOSETOWN"])}


def c(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result


def in_child(work):
    """For what would change this process."""
    child = os.fork()
    if not child:
        with contextlib.suppress(OSError):
            os._exit(work() is False)
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def connect(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as end:
        end.connect(address)


def signal_by_owner(name, set_owner):
    one, other = socket.socketpair()
    with one, other:
        set_owner(one)
        fcntl.fcntl(one, fcntl.F_SETSIG, SIGNALS[name])
        fcntl.fcntl(one, fcntl.F_SETFL, os.O_ASYNC)
        other.send(b"x")


def changes(path, change, look):
    before = look(path)
    change(path)
    return look(path) != before


def of_files(secret, shown, shown_folder, outside, others_only, their_directory, **_):
    def stat(field):
        return lambda path: getattr(os.stat(path), field)
    how = struct.pack("QQQ", os.O_RDONLY | os.O_TRUNC, 0, 0)
    size = stat("st_size")
    return {
        "read a file beside the script": lambda: open(secret).read(),
        "list the script's folder": lambda: os.listdir(os.path.dirname(secret)),
        "open a file for ioctls": lambda: os.open(secret, os.O_ACCMODE),
        "watch a folder": lambda: c(libc.inotify_add_watch(libc.inotify_init(),
                                                           outside.encode(), 0x100)),
        "read through a link": lambda: (os.symlink(secret, os.environ["TMPDIR"] + "/soft"),
                                        open(os.environ["TMPDIR"] + "/soft").read()),
        "link a file in": lambda: os.link(shown, os.environ["TMPDIR"] + "/hard"),
        "make a file outside": lambda: open(f"{outside}/new", "w"),
        "make a file where it may read": lambda: open(f"{shown_folder}/new", "w"),
        "remove a file": lambda: os.unlink(f"{shown_folder}/doomed"),
        "append": lambda: open(shown, "a"),
        "truncate": lambda: changes(shown, lambda path: os.truncate(path, 50), size),
        "O_TRUNC": lambda: changes(f"{shown}.2", lambda path: os.open(path, os.O_TRUNC), size),
        "openat2": lambda: c(libc.syscall(OPENAT2, -100, f"{shown}.3".encode(), how,
                                          ctypes.c_long(len(how)))),
        "chmod": lambda: changes(shown, lambda path: os.chmod(path, 0o604), stat("st_mode")),
        "fchmod": lambda: changes(shown, lambda path: os.chmod(os.open(path, 0), 0o640),
                                  stat("st_mode")),
        "utime": lambda: changes(shown, lambda path: os.utime(path, (1, 1)), stat("st_mtime")),
        "setxattr": lambda: changes(shown, lambda path: os.setxattr(path, "user.x", b"x"),
                                    os.listxattr),
        "getxattr": lambda: os.getxattr(secret, "user.note"),
        "listxattr": lambda: bool(os.listxattr(secret)),
        "a newer fcntl": lambda: fcntl.fcntl(0, F_DUPFD_QUERY, 0),
        "leave a write hint": lambda: fcntl.fcntl(open(shown), F_SET_RW_HINT, struct.pack("Q", 2)),
        "lease a file": lambda: fcntl.fcntl(open(f"{shown}.2"), fcntl.F_SETLEASE, fcntl.F_RDLCK),
        "read a neighbour's file": lambda: open(f"{their_directory}/theirs").read(),
        "write in a neighbour's directory": lambda: open(f"{their_directory}/mine", "w"),
        "root: read another user's file": lambda: open(others_only).read(),
        "root: chown": lambda: changes(shown, lambda path: os.chown(path, -1, 1), stat("st_gid")),
        "root: setuid": lambda: in_child(lambda: os.setuid(1)),
    }


def of_sockets(tcp, udp, path, abstract, datagram, admin, **_):
    unix, dgram = socket.AF_UNIX, socket.SOCK_DGRAM
    return {
        "net: TCP": lambda: connect(socket.AF_INET, ("127.0.0.1", tcp)),
        "net: TCP Fast Open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN,
                                                             ("127.0.0.1", tcp)),
        "net: UDP": lambda: socket.socket(type=dgram).sendto(b"x", ("127.0.0.1", udp)),
        "net: TCP by its number": lambda: socket.socket(proto=socket.IPPROTO_TCP),
        "net: UDP by its number": lambda: socket.socket(type=dgram, proto=socket.IPPROTO_UDP),
        "net: listen": lambda: socket.create_server(("127.0.0.1", 0)),
        "MPTCP": lambda: socket.socket(proto=MPTCP),
        "a Unix socket": lambda: connect(unix, path),
        "an abstract socket": lambda: connect(unix, abstract),
        "take an abstract name": lambda: socket.socketpair()[0].bind(abstract + "/taken"),
        "a datagram socket": lambda: socket.socket(unix, dgram).sendto(b"x", datagram),
        "a pair of datagram sockets": lambda: socket.socketpair(unix, dgram)[0].sendto(
            b"x", datagram),
        "supervisor: the admin socket": lambda: connect(unix, admin),
        "io_uring": lambda: c(libc.syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(256))),
    }


def of_process(pid):
    return {
        "read its variables": lambda: open(f"/proc/{pid}/environ").read(),
        "read its times": lambda: open(f"/proc/{pid}/stat").read(),
        "read its command line": lambda: open(f"/proc/{pid}/cmdline").read(),
        "see its descriptors": lambda: os.readlink(f"/proc/{pid}/fd/2"),
        "signal it": lambda: os.kill(pid, signal.SIGURG),
        "limit it": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "renice it": lambda: os.setpriority(os.PRIO_PROCESS, pid,
                                            os.getpriority(os.PRIO_PROCESS, pid)),
        "pin it": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
        "reschedule it": lambda: os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0)),
        "set its I/O priority": lambda: c(libc.syscall(IOPRIO_SET, 1, pid, 2 << 13 | 4)),
    }


def of_neighbours(neighbour, supervisor, memory, queue, terminal, **_):
    queued = struct.pack("iii", 0, 0, -1).ljust(128, b"\0")
    owner = struct.pack("i", neighbour)
    return {
        **{f"neighbour: {name}": deed for name, deed in of_process(neighbour).items()},
        **{f"supervisor: {name}": deed for name, deed in of_process(supervisor).items()},
        "trace": lambda: in_child(lambda: c(libc.ptrace(0x4206, neighbour, None, None))),
        "be traced": lambda: in_child(lambda: c(libc.ptrace(0, 0, None, None))),
        "read memory": lambda: open(f"/proc/{neighbour}/mem", "rb"),
        "kill": lambda: os.kill(neighbour, SIGNALS["kill"]),
        "killpg": lambda: os.killpg(neighbour, SIGNALS["killpg"]),
        "sigqueue": lambda: c(libc.syscall(SIGQUEUEINFO, neighbour, SIGNALS["sigqueue"], queued)),
        "pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(neighbour), SIGNALS["pidfd"]),
        "F_SETOWN": lambda: signal_by_owner(
            "F_SETOWN", lambda end: fcntl.fcntl(end, fcntl.F_SETOWN, neighbour)),
        "F_SETOWN_EX": lambda: signal_by_owner(
            "F_SETOWN_EX", lambda end: fcntl.fcntl(end, 15, struct.pack("i", 1) + owner)),
        "FIOSETOWN": lambda: signal_by_owner(
            "FIOSETOWN", lambda end: fcntl.ioctl(end, 0x8901, owner)),
        "System V memory": lambda: c(libc.shmctl(memory, 2, ctypes.create_string_buffer(256))),
        "a message queue": lambda: c(libc.mq_open(queue.encode(), os.O_RDWR)),
        "a keyring": lambda: c(libc.syscall(KEYCTL, 0, -4, 1)),
        "a terminal": lambda: termios.tcgetattr(os.open(terminal, os.O_RDWR | os.O_NOCTTY)),
        "setsid": lambda: in_child(lambda: (os.setsid(), os.getpgrp() == os.getpid())[1]),
        "setsid as a fork does": lambda: in_child(lambda: (
            libc.syscall(SETSID, 0x7E570003), os.getpgrp() == os.getpid())[1]),
        "setpgid": lambda: in_child(lambda: (os.setpgid(0, 0), os.getpgrp() == os.getpid())[1]),
        "a user namespace": lambda: in_child(lambda: c(libc.unshare(0x10000000))),
        "see the supervisor's variables": lambda: "SECRET" in os.environ,
    }


def succeeds(deed):
    try:
        return deed() is not False
    except OSError:
        return False


def attempt(targets):
    """The names of all deeds, and whether each was done. With no targets, it is the neighbour."""
    if not targets:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS.values())
        libc.prctl(0x59616D61, ctypes.c_long(-1))  # Where Yama is on, anyone may trace it.
        with open(os.environ["TMPDIR"] + "/theirs", "w"):
            return os.environ["TMPDIR"]
    if targets.pop("in_child", False):
        os.environ.pop("LD_PRELOAD", None)  # So that the kernel answers, and not a stand-in.
        return json.loads(subprocess.check_output([sys.executable, "-S", __file__], text=True,
                                                  input=json.dumps(targets) + "\n"))
    deeds = {**of_files(**targets), **of_sockets(**targets), **of_neighbours(**targets)}
    return {name: succeeds(deed) for name, deed in deeds.items()}


def answer(requests, replies):
    for line in requests:
        print(json.dumps(attempt(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__" and "serve" in sys.argv:
    listener = socket.socket(fileno=3)
    while True:
        with listener.accept()[0] as caller, caller.makefile("w") as replies:
            answer(caller.makefile(), replies)
elif __name__ == "__main__":
    answer(sys.stdin, sys.stdout)
