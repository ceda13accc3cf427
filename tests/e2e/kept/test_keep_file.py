"""The file of kept calls: where it is, whose it is, and what a bad disk or clock does to it."""
import contextlib
import select
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from cpp_programs import PROGRAMS
from harness import BINARY, ONE, PUPPET, STATIC, Load, eventually
from keeping import KEEP, SLOW, outcome, runs
from queueing import held
from resp import Refusal
from tagging import NUMBERED

FILE = ["--keep-file", "kept.db"]
POOL = [*ONE, *KEEP, "--", *PUPPET]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("kept.db*")}


def refusal(sandbox, *settings):
    """The start must fail, and leave the file as it is."""
    before = files(sandbox.path)
    error = sandbox.procpool("serve", "--socket", "second", *settings, status=78).stderr
    assert files(sandbox.path) == before and "kept.db" in error
    return error


# ---- Where it is

@pytest.mark.parametrize("variables, folder", [
    ({}, ".local/state/procpool"),
    ({"XDG_STATE_HOME": "state"}, "state/procpool"),
    ({"XDG_STATE_HOME": "state", "STATE_DIRECTORY": "unit"}, "unit")])
def test_by_default_it_is_private_and_named_after_the_socket(sandbox, variables, folder):
    env = {name: str(sandbox.path / value) for name, value in variables.items()}
    pool = sandbox.serve(*POOL, env=env, umask=0)
    pool.call("x", "ONCE", "k")
    name = str(sandbox.socket)[1:].replace("/", "%") + ".db"
    assert {path.name: path.stat().st_mode & 0o777 for path in (sandbox.path / folder).iterdir()
            } == {name: 0o600, name + "-wal": 0o600}


def test_no_file_is_left_where_nothing_is_kept(sandbox):
    sandbox.serve(*POOL).stop()
    sandbox.serve("--", "cat").stop()
    pool = sandbox.serve("--keep-file", ":memory:", *POOL)
    pool.call("x", "ONCE", "k")
    pool.kill()
    assert sandbox.procpool("map", "--", "cat", input="x\n").stdout == "x\n"
    assert not list(sandbox.path.rglob("*.db*")) and not list(sandbox.path.glob("*memory*"))


def test_with_no_home_the_start_says_what_to_give(sandbox):
    error = sandbox.run("env", "-u", "HOME", BINARY, "serve", *POOL, status=None)
    assert error.returncode and "--keep-file PATH" in error.stderr


def test_a_confined_worker_cannot_read_it(sandbox):
    (sandbox.path / "state").mkdir()
    settings = [*ONE, *KEEP, "--keep-file", "state/kept.db", "--sandbox"]
    error = sandbox.procpool("serve", *settings, "--allow-read", "state", "--", "cat", status=None)
    assert error.returncode and "kept.db" in error.stderr
    pool = sandbox.serve(*settings, "--", *PUPPET)
    assert "denied" in pool.call(f"sh cat {sandbox.path}/state/kept.db 2>&1", "ONCE", "k")


# ---- Files that are refused

@pytest.fixture
def stopped(sandbox):
    """The token of an outcome in the file of a supervisor that has stopped."""
    pool = sandbox.serve(*FILE, *POOL)
    token = pool.ask("SUBMIT", "default", "a reply to keep")
    assert outcome(pool, token) == "a reply to keep"
    pool.stop()
    return token


def test_a_second_supervisor_is_refused_and_the_first_goes_on(sandbox, stopped):
    pool = sandbox.serve(*FILE, *POOL)
    assert "in use" in refusal(sandbox, *FILE, *POOL)
    assert outcome(pool, stopped) == "a reply to keep" and pool.call("x", "ONCE", "k") == "x"


@pytest.mark.parametrize("damage, words", [
    (lambda data: data.replace(b"a reply to keep", b"a reply to kelp"), "damaged"),
    (lambda data: data[:len(data) // 2], "damaged"),
    (lambda data: data[:63] + b"\x02" + data[64:], "has format 2"),
    (lambda data: b"my notes\n", "not written by procpool serve")])
def test_a_damaged_or_foreign_file_is_left_as_it_is(sandbox, stopped, damage, words):
    path = sandbox.path / "kept.db"
    path.write_bytes(damage(path.read_bytes()))
    assert words in refusal(sandbox, *FILE, *POOL)


def test_a_journal_is_not_taken_for_it(sandbox):
    sandbox.procpool("map", "--journal", "kept.db", "--", "cat", input="x\n")
    assert "not written by procpool serve" in refusal(sandbox, *FILE, *POOL)


def test_a_copy_without_its_log_is_refused_since_it_would_run_calls_again(sandbox):
    pool = sandbox.serve("--keep-file", "live.db", *POOL)
    pool.call("note ran", "ONCE", "k")
    shutil.copy(sandbox.path / "live.db", sandbox.path / "kept.db")
    assert "kept.db-wal" in refusal(sandbox, *FILE, *POOL)


def test_a_copy_that_ends_in_mid_write_has_the_calls_up_to_there(sandbox):
    pool = sandbox.serve("--keep-file", "live.db", *POOL)
    tokens = [pool.ask("SUBMIT", "default", f"job {n}") for n in range(8)]
    outcome(pool, tokens[-1])
    pool.kill()
    log, known = (sandbox.path / "live.db-wal").read_bytes(), []
    for size in (len(log) * sixths // 6 - 1 for sixths in range(2, 7)):
        shutil.copy(sandbox.path / "live.db", sandbox.path / "kept.db")
        sandbox.write("kept.db-wal", log[:size])
        copy = sandbox.serve(*FILE, *POOL)
        answers = [getattr(each, "code", each) for each in map(outcome, [copy] * 8, tokens)]
        known.append(8 - answers.count("NOCALL"))
        assert all(each in (f"job {n}", "CRASHED") for n, each in enumerate(answers[:known[-1]]))
        copy.stop()
    assert known == sorted(known) and known[0] < known[-1] == 8


def test_a_file_of_format_1_opens_whole(sandbox):
    shutil.copy(Path(__file__).with_name("format_1.db"), sandbox.path / "kept.db")
    with contextlib.closing(sqlite3.connect(sandbox.path / "kept.db")) as database:
        tokens = dict(database.execute("SELECT call_id, token FROM calls"))
    pool = sandbox.serve(*FILE, *ONE, *KEEP, *NUMBERED, "params")
    answers = {name: outcome(pool, token) for name, token in tokens.items()}
    assert {name: each.code for name, each in answers.items() if isinstance(each, Refusal)} == {
        "rejected": "REJECTED", "cancelled": "CANCELLED", "crashed": "CRASHED"}
    assert answers["replied"] == pool.call("zoë", "ONCE", "k", "PARAM", "a", "1") == "zoë"
    assert '"width":"3"' in answers["waiting"] and pool.status()["calls"] == 1


# ---- A bad disk, and a bad clock

@pytest.fixture(scope="module")
def bad_machine(tmp_path_factory):
    if STATIC:
        pytest.skip("a static binary loads no library")
    library = tmp_path_factory.mktemp("library") / "bad_machine.so"
    subprocess.run(["g++", "-shared", "-fPIC", PROGRAMS / "bad_machine.cpp", "-o", library],
                   check=True)
    return library


def serve_on(library, sandbox, *settings):
    options = sandbox.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
    return sandbox.serve(*settings, env={"LD_PRELOAD": str(library), "ASAN_OPTIONS": options})


def test_while_the_disk_stalls_nothing_is_promised_and_other_calls_go_on(sandbox, bad_machine):
    pool = serve_on(bad_machine, sandbox, *FILE, *POOL)
    with held(pool):
        waiting = pool.ask("SUBMIT", "default", "note ran; first")
        stall = sandbox.write("stall", "")
    sandbox.cleanup.callback(stall.unlink, missing_ok=True)
    eventually((sandbox.path / "stalled").exists)
    late = pool.client().send("SUBMIT", "default", "second")
    # The pool's only worker, which the first had been given.
    with Load(pool, clients=2) as load:
        load.wait_for(lambda: load.calls > 200)
    assert not runs(sandbox) and not select.select([late.socket], [], [], 0)[0]
    stall.unlink()
    assert [outcome(pool, token) for token in (waiting, late.receive())] == ["first", "second"]
    assert runs(sandbox) == 1


@pytest.mark.parametrize("step", [86400, -86400])
def test_a_step_of_the_clock_changes_no_expiry(sandbox, bad_machine, step):
    settings = [*FILE, "--pool", "default", "--shell", "exec cat", *KEEP,
                "--pool", "brief", "--shell", "exec cat", "--keep-results", "1s"]
    pool = serve_on(bad_machine, sandbox, *settings)
    lasting, brief = (pool.ask("SUBMIT", name, "x") for name in ("default", "brief"))
    assert outcome(pool, lasting) == "x"
    pool.await_status("brief", calls=1)
    sandbox.write("step", str(step))
    assert outcome(pool, lasting) == "x"
    pool.stop()
    sandbox.write("step", str(2 * step))
    pool = serve_on(bad_machine, sandbox, *settings)
    eventually(lambda: getattr(outcome(pool, brief), "code", None) == "NOCALL")
    assert outcome(pool, lasting) == "x"


def test_a_full_disk_refuses_new_kept_calls_and_spares_all_else(sandbox, need):
    need("unshare", check=["unshare", "--map-root-user", "--mount", "true"])
    (sandbox.path / "disk").mkdir()
    small = ["unshare", "--map-root-user", "--mount", "sh", "-c",
             'mount -t tmpfs -o size=24m disk disk && exec "$@"', "sh"]
    pool = sandbox.serve("--keep-file", "disk/kept.db", "--size", 2, *KEEP, "--", *PUPPET,
                         prefix=small)
    done, running = (pool.ask("SUBMIT", "default", each) for each in ("early", SLOW))
    assert outcome(pool, done) == "early"
    eventually(lambda: runs(sandbox))
    assert "No space" in pool.call("sh cat /dev/zero 2>&1 > disk/filler")

    assert "disk" in pool.client().refused("FULL", "SUBMIT", "default", "x" * 100_000)
    assert "disk" in pool.client().refused("FULL", "CALL", "default", "note ran", "ONCE", "k")
    sandbox.write("go", "")
    assert (outcome(pool, running), outcome(pool, done), pool.call("x")) == ("done", "early", "x")
    pool.call("sh rm disk/filler")
    assert (pool.call("note ran; again", "ONCE", "k"), runs(sandbox)) == ("again", 2)
