"""Notices to systemd, and sockets from it."""
import socket

import pytest
from harness import BINARY, ONE, PUPPET, eventually
from resp import TIMEOUT


@pytest.mark.parametrize("abstract", [False, True])
def test_it_tells_when_it_is_ready_reloading_and_stopping(sandbox, abstract):
    path = str(sandbox.path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + path if abstract else path)
        manager.settimeout(TIMEOUT)
        pool = sandbox.serve(*ONE, "--probe", "up", "--", *PUPPET, "sleep 0.2", ready=False,
                             env={"NOTIFY_SOCKET": "@" + path if abstract else path})
        assert manager.recv(99) == b"READY=1" and pool.status()["idle"] == 1
        sandbox.procpool("reload")
        assert manager.recv(99).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
        assert manager.recv(99) == b"READY=1"
        pool.stop()
        assert manager.recv(99) == b"STOPPING=1"


def activate(sandbox, paths, *flags):
    keep = [f"--setenv={name}" for name in sandbox.env if name != "PROCPOOL_SOCKET"]
    listen = [f"--listen={each}" for each in paths]
    process = sandbox.spawn("systemd-socket-activate", *keep, *listen,
                            BINARY, "serve", *flags, "--", "cat")
    listening = " 00010000 0001 01 "
    eventually(lambda: any(listening in line and line.endswith(f" {paths[-1]}\n")
                           for line in open("/proc/net/unix")))
    return process


def test_the_first_call_starts_it(sandbox, need):
    need("systemd-socket-activate")
    gateway = sandbox.path / "gateway"
    process = activate(sandbox, [gateway, sandbox.socket], "--gateway", gateway)
    assert sandbox.procpool("call", "first").stdout == "first\n"
    relayed = sandbox.client(gateway)
    relayed.socket.sendall(b"+through\r\n")
    assert relayed.receive() == "through"
    relayed.close()
    sandbox.procpool("stop")
    assert process.wait() == 0
    assert sandbox.socket.exists() and gateway.exists()


def test_a_socket_that_it_has_no_use_for_is_refused(sandbox, need):
    need("systemd-socket-activate")
    process = activate(sandbox, [sandbox.socket], "--socket", sandbox.path / "other")
    sandbox.client()
    assert process.wait() == 78


def test_it_tells_when_it_is_ready_even_after_failed_starts(sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(sandbox.path / "notify"))
        manager.settimeout(TIMEOUT)
        pool = sandbox.serve(*ONE, "--shell", "test -e mended && exec cat", ready=False,
                             env={"NOTIFY_SOCKET": manager.getsockname()})
        eventually(lambda: pool.status()["failed_starts"] > 2)
        assert manager.recv(999).startswith(b"STATUS=pool default cannot start")
        sandbox.write("mended", "")
        assert [manager.recv(999) for _ in range(2)] == [b"STATUS=", b"READY=1"]
