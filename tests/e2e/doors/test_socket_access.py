"""Who may do what."""
import os
import shutil
import stat

import pytest
from harness import BINARY, ONE, eventually

NOBODY = 65534
NO_SOCKET = {"PROCPOOL_SOCKET": ""}


@pytest.fixture
def as_nobody(sandbox, root):
    copy = shutil.copy(BINARY, sandbox.path / "procpool")
    return lambda *arguments, **options: sandbox.run(
        copy, *arguments, user=NOBODY, group=NOBODY, extra_groups=[], **options)


def mode(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def test_the_default_socket_admits_only_its_owner(sandbox, as_nobody):
    sandbox.procpool("serve", "--detach", *ONE, "--probe", "x", "--", "cat", env=NO_SOCKET, umask=0)
    path = sandbox.temp / "procpool-0/procpool.sock"
    assert (mode(path.parent), mode(path), mode(f"{path}.admin")) == (0o700, 0o600, 0o600)
    assert "Permission denied" in as_nobody("call", "--socket", path, "x", status=69).stderr
    assert sandbox.procpool("call", "x", env=NO_SOCKET).stdout == "x\n"
    sandbox.procpool("stop", env=NO_SOCKET)


def test_the_runtime_directory_comes_before_the_temp_directory(sandbox):
    env = {**NO_SOCKET, "XDG_RUNTIME_DIR": str(sandbox.path)}
    assert f"{sandbox.path}/procpool.sock" in sandbox.procpool("status", env=env, status=69).stderr


@pytest.mark.parametrize("trap", ["another's", "open to all", "a link"])
def test_a_default_directory_that_someone_prepared_is_refused(sandbox, root, trap):
    directory = sandbox.temp / "procpool-0"
    if trap == "a link":
        (sandbox.path / "elsewhere").mkdir(0o700)
        directory.symlink_to(sandbox.path / "elsewhere")
    else:
        directory.mkdir(0o700)
        os.chown(directory, NOBODY, NOBODY) if trap == "another's" else directory.chmod(0o777)
    for command, status in ((["serve", "--", "cat"], 78), (["call", "secret"], 69)):
        assert "only you" in sandbox.procpool(*command, env=NO_SOCKET, status=status).stderr
    assert not list(directory.iterdir())


def test_a_group_may_call_but_not_administer(sandbox, as_nobody):
    gateway = sandbox.path / "gateway"
    pool = sandbox.serve("--socket-mode", "660", "--socket-group", NOBODY, "--gateway", gateway,
                         "--", "cat", umask=0o077)
    assert (mode(gateway), gateway.stat().st_gid) == (0o660, NOBODY)
    assert as_nobody("call", "x").stdout == "x\n"
    for command in (["stop"], ["reload"], ["events"], ["resize", "--size", 1]):
        assert "Permission denied" in as_nobody(*command, status=69).stderr
    for command in (["STOP"], ["RELOAD"], ["EVENTS"], ["RESIZE", "default", 1]):
        pool.client().refused("DENIED", *command)
    pool.await_status(size=5, retirements=0)


def test_a_lease_is_random_and_shown_nowhere(sandbox):
    pool = sandbox.serve("--size", 20, "--log-level", "debug", "--", "cat")
    follower = pool.follow_events()
    client = pool.client()
    leases = [client.ask("CHECKOUT", "default")[0] for _ in range(20)]
    # Unlike a count or a time, every one of the 32 digits varies.
    assert [len(set(digits)) > 3 for digits in zip(*leases)] == [True] * 32
    client.refused("NOLEASE", "SEND", leases[0][:-1], "x")
    shown = str([pool.status(), pool.workers(), pool.ask("METRICS"), pool.ask("INFO")])
    client.close()
    eventually(lambda: pool.retired("holder_died") == 20)
    pool.stop()
    for text in (pool.log(), follower.stdout.read().decode()):
        assert "holder_died" in text
        shown += text
    assert not any(lease[:12] in shown for lease in leases)


def test_workers_of_another_user_cannot_reach_the_supervisor(sandbox, root):
    pool = sandbox.serve(*ONE, "--user", "nobody", "--framing", "eof", "--", "sh")
    assert pool.call("id -u; id -G; echo $USER").split() == [str(NOBODY), str(NOBODY), "nobody"]
    assert pool.call("touch $TMPDIR/mine && echo can") == "can\n"
    for attempt in (f"kill -0 {pool.pid}", f"test -w {pool.socket}.admin", "ls $TMPDIR/.."):
        assert pool.call(f"{attempt} || echo cannot") == "cannot\n"
    pool.await_rest()
    pool.kill()
    eventually(lambda: not sandbox.processes())


@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["cold", "preloaded"])
def test_a_worker_of_another_user_can_open_its_stderr_by_name(serve, root, flags):
    pool = serve(*ONE, "--user", "nobody", *flags, "--shell",
                 'while read x; do echo "got $x" >/dev/stderr; echo $?; done')
    assert pool.call("x") == "0"
    pool.await_log("got x")


def test_only_root_may_choose_the_user(as_nobody):
    assert "only root" in as_nobody("serve", "--user", "root", "--", "cat", status=78).stderr
