"""The machine misbehaves, and the pool goes on or comes back."""
import os
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import BINARY, ONE, PUPPET, SANITIZED, STATIC, eventually, peak_memory


def lost_lines(pool):
    return pool.metrics()["procpool_lost_log_lines_total"]


def test_a_stop_waits_for_a_log_that_is_slow_but_moves(sandbox):
    line = b"x" * 1000
    pool = sandbox.serve(*ONE, "--", *PUPPET, stderr=subprocess.PIPE)
    assert pool.call(f"sh yes {line.decode()} | head -n 600 >&2 && echo done") == "done"
    pool.process.terminate()
    log = b""
    while piece := os.read(pool.process.stderr.fileno(), 65536):
        log += piece
        time.sleep(len(piece) / 300_000)
    assert log.count(line) == 600 and pool.process.wait() == 0


def test_no_descriptors_are_left(serve):
    pool = serve(*ONE, "--", *PUPPET)
    client = pool.client()
    client.call("x")
    limits = resource.prlimit(pool.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pool.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    late = pool.client().send("PING")
    client.refused("CRASHED", "CALL", "default", "exit 1")
    assert "Too many open files" in client.refused("UNAVAILABLE", "CALL", "default", "x")
    resource.prlimit(pool.pid, resource.RLIMIT_NOFILE, limits)
    assert late.receive() == "PONG"
    pool.await_rest()


def test_too_low_a_limit_on_files_is_refused_at_the_start(sandbox):
    result = sandbox.run("prlimit", "--nofile=64", BINARY, "serve", "--", "cat", status=78)
    assert "open files" in result.stderr


def test_fork_fails(sandbox, root):
    # The limit on processes does not bind root, and only its owner may change it.
    nobody = {"user": 65534, "group": 65534, "extra_groups": []}
    sandbox.path.chmod(0o777)
    copy = shutil.copy(BINARY, sandbox.path / "procpool")
    process = sandbox.spawn(copy, "serve", *ONE, "--", "cat", **nobody)
    eventually(sandbox.socket.exists)
    eventually(lambda: sandbox.procpool("call", "x", status=None).returncode == 0)
    client = sandbox.client()
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    sandbox.run("prlimit", "--pid", process.pid, "--nproc=0:", **nobody)
    lease, pid, _ = client.ask("CHECKOUT", "default")
    # A directory that is not empty is removed by a thread, which cannot be started either.
    (next(sandbox.temp.glob("procpool-run.*/*")) / "litter").touch()
    client.ask("CHECKIN", lease, "FAIL")
    assert "cannot start a process" in client.refused("UNAVAILABLE", "CALL", "default", "x")
    sandbox.run("prlimit", "--pid", process.pid, f"--nproc={soft}:", **nobody)
    eventually(lambda: client.send("CALL", "default", "x").receive() == "x")


def test_the_disk_under_the_log_is_full(serve):
    pool = serve(*ONE, "--log-file", "/dev/full", "--", *PUPPET)
    assert pool.call(r"err one\ntwo\n; mine") == "mine"
    eventually(lambda: lost_lines(pool) >= 2)


def test_the_disk_under_the_workers_directories_is_full(sandbox, need):
    unshare = ["unshare", "--map-root-user", "--mount"]
    need("unshare", check=[*unshare, "mount", "-t", "tmpfs", "none", "/tmp"])
    mount = 'mount -t tmpfs -o nr_inodes=20 none "$TMPDIR" && exec "$@"'
    pool = sandbox.serve(*ONE, "--", *PUPPET, prefix=[*unshare, "sh", "-c", mount, "sh"])
    disk = Path(f"/proc/{pool.pid}/root{sandbox.temp}")
    with pytest.raises(OSError, match="No space"):
        for number in range(20):
            (disk / f"filler{number}").touch()
    client = pool.client()
    held = client.ask("CHECKOUT", "default")[0]
    assert "No space" in pool.client(admin=True).refused("FAILED", "RESIZE", "default", 2)
    assert client.ask("SEND", held, "mine") == "mine"
    client.ask("CHECKIN", held)
    (disk / "filler0").unlink()
    pool.await_rest()


def test_nobody_reads_stderr_while_a_worker_floods_it(serve):
    pool = serve(*ONE, "--", *PUPPET, stderr=subprocess.PIPE)
    before = peak_memory(pool.pid)
    assert pool.call("sh yes 'a line of noise' | head -c 10M >&2; mine") == "mine"
    assert pool.call("sh head -c 10M /dev/zero >&2; mine") == "mine"
    assert lost_lines(pool) > 100_000
    assert SANITIZED or peak_memory(pool.pid) - before < 8 << 20
    flags = Path(f"/proc/{pool.pid}/fdinfo/2").read_text().partition("flags:")[2].split()[0]
    assert not int(flags, 8) & os.O_NONBLOCK
    pool.stop()


def test_the_reader_of_stderr_has_gone(serve):
    pool = serve(*ONE, "--", *PUPPET, stderr=subprocess.PIPE)
    pool.process.stderr.close()
    assert pool.call(r"err noise\n; mine") == "mine"
    eventually(lambda: lost_lines(pool) > 0)


@pytest.mark.skipif(STATIC, reason="a static binary takes no LD_PRELOAD")
@pytest.mark.parametrize("step", ["+3650d", "-3650d"])
def test_the_wall_clock_steps(sandbox, need, step):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), "libfaketime")
    need(check=["test", "-e", str(library)])
    clock = sandbox.write("clock", "+0")
    pool = sandbox.serve(*ONE, "--max-age", "1h", "--env", "LD_PRELOAD=", "--", *PUPPET, env={
        "LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_DISABLE_SHM": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"})
    running = pool.client().send("CALL", "default", r"await go; err stepped\n; mine")
    pool.await_status(busy=1)
    sandbox.write("clock", step)
    pool.client().refused("WAITTIMEOUT", "CALL", "default", "x", "WAIT", 50)
    sandbox.write("go", "")
    assert running.receive() == "mine"
    pool.await_log("stepped")
    assert abs(int(pool.log().splitlines()[-1][:4]) - time.gmtime().tm_year) >= 9
    assert pool.status()["retirements"] == 0
