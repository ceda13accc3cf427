"""Starts, reloads and stops, where the program or its surroundings are not as they should be."""
import contextlib
import json
import re
import shlex
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import (BINARY, ONE, PUPPET, PYTHON, WORKERS, accepts, alive, eventually, kill,
                     process_state, strings)
from resp import TIMEOUT, Refusal
from rigging import procfs
from gateways import dial, fetch, read_to_end, server
from reloading import configured, reload

SERVER = shlex.join(strings([PYTHON, "-SB", WORKERS / "server.py"]))
GATED = "until [ -e go ]; do sleep 0.01; done"


def events(pool, name):
    lines = pool.log().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == name]


def stop_or_kill(pool):
    """For a supervisor that a fault would leave deaf to SIGTERM."""
    pool.sandbox.cleanup.callback(pool.kill)
    return pool


# ---- Reloads

@pytest.mark.parametrize("readiness, good, doomed", [
    ('worker-socket = "port"', f"exec {SERVER} port",
     f"exec {PYTHON} -c 'import socket, time; s = socket.create_server((\"127.0.0.1\", %{{port}}));"
     " time.sleep(0.3); exit(3)'"),
    ('ready-output = "up"', "echo up; exec cat", "echo up; sleep 0.3; exit 3"),
    ('probe = "up"', "exec cat", "read x; echo up; sleep 0.3; exit 3"),
], ids=["port", "ready-output", "probe"])
def test_a_reload_to_a_program_that_dies_just_after_it_is_ready(sandbox, readiness, good, doomed):
    rules = f"size = 2\n{readiness}\nshell = "
    pool = configured(sandbox, rules + json.dumps(good))
    before = pool.pids()
    assert "status 3" in reload(sandbox, rules + json.dumps(doomed), status=70).stderr
    assert pool.pids() == before


def test_a_worker_that_died_while_the_supervisor_was_stopped_has_proved_nothing(sandbox):
    pool = configured(sandbox, 'size = 2\nshell = "exec cat"')
    before = pool.pids()
    sandbox.write("pools.toml", f"""size = 2
        shell = "mkdir once || exec cat; sleep 0.2; kill -STOP {pool.pid}; exit 3"
        """)
    admin = pool.client(admin=True).send("RELOAD")
    eventually(lambda: process_state(pool.pid) == "T")
    eventually(lambda: "Z" in map(process_state, procfs.children(pool.pid)))
    time.sleep(1.1)  # The worker's second must pass unseen.
    kill(pool.pid, signal.SIGCONT)
    assert "status 3" in admin.receive_refusal("FAILED")
    assert pool.pids() == before


def test_only_the_first_new_worker_needs_a_second(serve):
    # At a second each, the answer would come too late for the client.
    pool = serve("--size", TIMEOUT + 4, "--max-overflow", 0, "--", "cat")
    before = pool.pids()
    assert pool.ask("RELOAD", admin=True) == "OK"
    assert not pool.pids() & before


def test_sighups_during_a_reload_make_one_more(sandbox):
    gate = sandbox.write("go", "")
    pool = sandbox.serve(*ONE, "--log-format", "json", "--probe", "up",
                         "--shell", f"{GATED}; exec cat")
    gate.unlink()
    for _ in range(20):
        kill(pool.pid, signal.SIGHUP)
        pool.await_status(starting=1)  # Also keeps the kernel from merging the signals.
    sandbox.write("go", "")
    eventually(lambda: len(events(pool, "reload")) >= 2)
    pool.ask("RELOAD", admin=True)  # It comes after any that are still queued.
    pool.stop()
    assert len(events(pool, "reload")) == 3


@pytest.mark.parametrize("flags", [[], ["--cwd", "."]], ids=["inherited", "relative"])
def test_a_reload_follows_the_link_that_the_supervisor_was_started_in(sandbox, flags):
    for release in ("old", "new"):
        (sandbox.path / release).mkdir()
        sandbox.write(f"{release}/pools.toml", 'size = 1\ncommand = ["./worker"]')
        sandbox.write(f"{release}/worker", f"#!/bin/sh\nexec sed -u s/.*/{release}/\n", 0o755)
    current = sandbox.path / "current"
    current.symlink_to("old")
    pool = sandbox.serve("--config", "pools.toml", *flags, cwd=current, env={"PWD": str(current)})
    assert pool.call("x") == "old"
    current.unlink()
    current.symlink_to("new")
    shutil.rmtree(sandbox.path / "old")
    sandbox.procpool("reload")
    assert pool.call("x") == "new"
    assert Path(f"/proc/{min(pool.pids())}/cwd").resolve() == (sandbox.path / "new").resolve()


def test_a_pwd_that_names_another_directory_is_not_followed(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET, env={"PWD": str(sandbox.temp)})
    sandbox.procpool("reload")
    assert pool.call("sh pwd -P") == str(sandbox.path.resolve())


@pytest.mark.parametrize("slow", ["a", "b"])
def test_a_gateway_that_moves_to_another_pool_resets_no_connection(sandbox, slow):
    def settings(owner, gated):
        return 'size = 1\nworker-socket = "port"\n' + "".join(
            f"[pools.{name}]\nenv.NAME = '{name}'\n" + f"gateway = '{gateway}'\n" * (name == owner)
            + "shell = " + json.dumps(f"{GATED}; " * (name == gated) + f"exec {SERVER} port") + "\n"
            for name in "ab")

    gateway, quick = sandbox.path / "gateway", "b" if slow == "a" else "a"
    pool = configured(sandbox, settings("a", None))
    before = pool.pids(quick)
    sandbox.write("pools.toml", settings("b", slow))
    admin = pool.client(admin=True).send("RELOAD")
    eventually(lambda: not pool.pids(quick) & before)
    between = dial(gateway, "env NAME")
    pool.status(slow)  # By now it has been accepted.
    sandbox.write("go", "")
    assert read_to_end(between) in (b"a", b"b")
    assert (admin.receive(), fetch(gateway, "env NAME")) == ("OK", "b")


@pytest.mark.parametrize("script", [
    """exec "$@" --config <(echo 'shell = "cat"')""",
    """mkfifo fifo; echo 'shell = "cat"' > fifo & exec "$@" --config fifo""",
    """exec "$@" --config /dev/stdin < <(echo 'shell = "cat"')""",
], ids=["substitution", "fifo", "stdin"])
def test_settings_that_came_through_a_pipe_cannot_be_reloaded(serve, script):
    pool = stop_or_kill(serve(*ONE, prefix=["bash", "-c", script, "bash"]))
    before = pool.pids()
    assert "not a regular file" in pool.client(admin=True).refused("FAILED", "RELOAD")
    assert (pool.call("x"), pool.pids()) == ("x", before)
    pool.stop()


# ---- Starts

@pytest.mark.parametrize("flags", [[], ["--probe", "up"]], ids=["plain", "probe"])
def test_a_worker_that_is_born_above_max_memory_stays_until_it_is_used(sandbox, flags):
    pool = sandbox.serve(*ONE, "--max-memory", "2M", "--log-format", "json", *flags, "--", *PUPPET)
    eventually(lambda: events(pool, "hint") or pool.retired("max_memory"))
    assert pool.retired("max_memory") == 0
    hint = events(pool, "hint")[0]["message"]
    sizes = re.findall(r"\b[\d.]+ ?[kKM]", hint)
    assert "--max-memory" in hint and "2M" in sizes and len(set(sizes)) == 2, hint
    assert pool.ask("RELOAD", admin=True) == "OK"
    assert pool.retired("max_memory") == 0
    assert pool.call("pid") != pool.call("pid")


@pytest.mark.parametrize("flags, door", [
    (["--probe", "up"], "call"), (["--framing", "eof", "--ready-output", "up"], "call"),
    (["--worker-socket", "port"], "gateway"), (["--worker-socket", "port"], "lease"),
], ids=["call", "eof", "gateway", "lease"])
def test_rare_failed_starts_do_not_add_up_when_each_worker_is_used_once(sandbox, flags, door):
    def use():
        if door == "call":
            return client.call("x")
        if door == "gateway":
            return fetch(gateway, "x")
        lease, _, address = client.ask("CHECKOUT", "default")
        reply = fetch(address, "x")
        client.ask("CHECKIN", lease)
        return reply

    gateway = sandbox.path / "gateway"
    program = f"{SERVER} port" if "port" in flags else "cat"
    pool = sandbox.serve(*ONE, "--max-uses", 1, "--gateway", gateway, *flags, "--shell", f"""
        echo >> starts; [ $(($(wc -l < starts) % 4)) = 0 ] && exit 1
        echo up >&2; exec {program}""")
    client = pool.client()
    # Two failures that add up would have callers refused until the next start.
    assert [use() for _ in range(12)] == ["x"] * 12
    assert pool.status()["failed_starts"] >= 3


@pytest.mark.large
def test_a_supervisor_that_starts_does_not_take_anothers_new_directory_for_abandoned(sandbox, need):
    # Each lock is slow to come, which widens the moment between making a directory and owning it.
    slowly = ["strace", "-D", "-o", "/dev/null", "-e", "inject=flock:delay_enter=200ms"]
    need("strace", check=[*slowly, "true"])
    neighbours = sandbox.spawn("sh", "-c", "until [ -e done ]; do procpool map -j1 -- cat; done")
    pool = sandbox.serve(*ONE, "--", "cat", prefix=slowly, ready=False,
                         env={"ASAN_OPTIONS": "detect_leaks=0"})  # It cannot look while traced.
    eventually(lambda: pool.status()["idle"] or pool.status()["failed_starts"])
    sandbox.write("done", "")
    assert (neighbours.wait(), pool.status()["failed_starts"]) == (0, 0)


@pytest.mark.parametrize("kind, door", [("fastcgi", "gateway"), ("path", "lease")])
@pytest.mark.parametrize("victim", ["procpool-run.*", "."], ids=["run", "temp"])
def test_socket_workers_come_back_when_their_directory_is_deleted(sandbox, kind, door, victim):
    def gateway_works():
        with contextlib.suppress(ConnectionError):
            return fetch(gateway, "mine") == "mine"

    def lent_address_works():
        lent = client.send("CHECKOUT", "default").receive()
        assert not isinstance(lent, Refusal)
        works = accepts(lent[2])
        client.send("CHECKIN", lent[0]).receive()
        return works

    gateway, temp = sandbox.path / "gateway", sandbox.path / "own"
    temp.mkdir()
    pool = sandbox.serve("--size", 2, "--gateway", gateway, *server(kind),
                         env={"TMPDIR": str(temp)})
    client = pool.client()
    shutil.rmtree(temp if victim == "." else next(temp.glob(victim)))
    if door == "gateway":
        eventually(gateway_works)
    else:
        eventually(lambda: lent_address_works() and lent_address_works())


@pytest.mark.parametrize("reloading", [False, True], ids=["by itself", "at a reload"])
def test_a_gateway_comes_back_when_its_file_is_deleted(sandbox, reloading):
    gateway = sandbox.path / "gateway"
    pool = sandbox.serve(*ONE, "--gateway", gateway, "--socket-mode", 660, *server("systemd"))
    gateway.unlink()
    sandbox.procpool("reload") if reloading else eventually(lambda: accepts(gateway))
    assert (fetch(gateway, "mine"), gateway.stat().st_mode & 0o777) == ("mine", 0o660)
    pool.stop()
    assert not gateway.exists()


@pytest.mark.parametrize("option", ["--block-signal=CHLD", "--block-signal", "--ignore-signal"])
def test_signals_that_were_blocked_or_ignored_at_the_start(serve, option):
    pool = stop_or_kill(serve(*ONE, "--", "cat", prefix=["env", option]))
    pid, = pool.pids()
    status = Path(f"/proc/{pid}/status").read_text()
    for field in ("SigIgn:", "SigBlk:"):
        assert int(status.partition(field)[2].split()[0], 16) & 0x7fffffff == 0
    kill(pid)
    eventually(lambda: pool.retired("crashed") == 1)
    assert pool.call("x") == "x"
    pool.stop()


@pytest.mark.parametrize("kind, address", [("port", "%{port}"), ("path", "%{socket}")],
                         ids=["port", "path"])
@pytest.mark.parametrize("first", ["exit", "reset"])
def test_a_request_that_a_child_outside_the_group_ran_is_not_run_again(sandbox, kind, address,
                                                                       first):
    gateway = sandbox.path / "gateway"
    pool = sandbox.serve(*ONE, "--gateway", gateway, "--worker-socket", kind,
                         "--", PYTHON, "-SB", WORKERS / "deserter.py", address, first)
    stream = dial(gateway, "note ran")
    eventually(lambda: pool.retired("exited"))
    sandbox.write("go", "")
    assert read_to_end(stream) == b""
    assert len((sandbox.path / "ran").read_text().split()) == 1


# ---- systemd

def test_systemd_hears_ready_and_which_pool_cannot_start(sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(sandbox.path / "notify"))
        manager.settimeout(TIMEOUT)
        pool = sandbox.serve(*ONE, "--pool", "sound", "--shell", "cat",
                             "--pool", "broken", "--shell", "test -e mended && exec cat",
                             ready=False, env={"NOTIFY_SOCKET": manager.getsockname()})
        heard = {}

        def hear():
            heard.update(line.split("=", 1) for line in manager.recv(9999).decode().splitlines())

        while "READY" not in heard:
            hear()
        assert "broken" in heard["STATUS"] and pool.call("x", pool="sound") == "x"
        sandbox.write("mended", "")
        while "broken" in heard["STATUS"]:
            hear()


@pytest.mark.parametrize("family", [socket.AF_UNIX, socket.AF_INET], ids=["unix", "tcp"])
def test_a_listener_from_systemd_outlives_its_pool(sandbox, family):
    place = str(sandbox.path / "gateway") if family == socket.AF_UNIX else ("127.0.0.1", 0)
    with socket.create_server(place, family=family) as listener:
        address = place if family == socket.AF_UNIX else "%s:%d" % listener.getsockname()
        without = "size = 1\nshell = 'head -n 1'\n[pools.other]\n"
        whole = f"{without}[pools.web]\ngateway = '{address}'\n"
        passing = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        sandbox.serve("--config", sandbox.write("pools.toml", whole), stdin=listener,
                      prefix=["sh", "-c", passing, "sh"])
        assert fetch(address, "before") == "before\n"
        reload(sandbox, without)
        reload(sandbox, whole)
        assert fetch(address, "after") == "after\n"


# ---- Stops

@pytest.mark.parametrize("cause", ["stop", "removal"])
def test_a_call_that_a_stop_ends_says_so(sandbox, cause):
    rules = 'size = 1\nshutdown-timeout = "100ms"\nshell = "sh"\n[pools.kept]\n'
    pool = configured(sandbox, rules + "[pools.default]")
    client = pool.client().send("CALL", "default", "touch ran; sleep 999")
    eventually((sandbox.path / "ran").exists)
    pool.stop() if cause == "stop" else reload(sandbox, rules)
    assert "--shutdown-timeout" in client.receive_refusal("CALLTIMEOUT")


def test_a_stop_gives_up_on_a_worker_that_cannot_be_signalled(sandbox, root, need):
    # The supervisor is not root, and its worker becomes yet another user, as under sudo.
    as_user = ["setpriv", "--reuid=54322", "--inh-caps=+setuid", "--ambient-caps=+setuid"]
    need("setpriv", check=[*as_user, "setpriv", "--reuid=54323", "true"])
    sandbox.path.chmod(0o777)
    shutil.copy(BINARY, sandbox.path / "procpool")
    pool = stop_or_kill(sandbox.serve(
        *ONE, "--stop-timeout", "100ms", "--ready-output", "up",
        "--", "setpriv", "--reuid=54323", "sh", "-c", "echo up; exec sleep 999",
        prefix=[*as_user, "sh", "-c", 'shift; exec ./procpool "$@"', "sh"]))
    pid, = pool.pids()
    sandbox.cleanup.callback(kill, pid)
    sandbox.procpool("stop", timeout=TIMEOUT)
    assert pool.process.wait(TIMEOUT) == 0 and alive(pid)
    assert any(str(pid) in line and "cannot be signalled" in line
               for line in pool.log().splitlines())
