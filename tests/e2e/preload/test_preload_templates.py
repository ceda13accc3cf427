"""Whatever happens to a template, no request is lost and no process is left."""
from pathlib import Path

import pytest
from harness import PUPPET, Load, alive, eventually, freeze, kill, process_state
from preloading import preloaded, python, template_of

# While the file `hold` exists, a fork stops at the named point, and makes the file `held`.
HOLD = """if True:
    import os, time
    def hold():
        while os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.005)
    os.register_at_fork(%s=hold)"""
POINTS = ["before", "after_in_parent", "after_in_child"]


def call_during_held_fork(sandbox, pool):
    """Returns a client whose call waits for a fork that has begun."""
    sandbox.write("hold", "")
    pool.client().refused("CRASHED", "CALL", "default", "os._exit(1)")
    client = pool.client().send("CALL", "default", "6 * 7", "WAIT", "FOREVER")
    eventually((sandbox.path / "held").exists)
    pool.await_status(waiting=1)
    return client


def test_a_template_that_dies_is_started_again_while_its_workers_go_on(sandbox):
    pool = preloaded(sandbox, "--size", 2, "--log-level", "debug", "--", *PUPPET)
    workers = pool.pids()
    with Load(pool, clients=2):
        for _ in range(3):
            victim = template_of(pool)
            kill(victim)
            pool.await_log(f"[{template_of(pool, other_than=victim)}] template: it has loaded")
    assert pool.pids() == workers and pool.status()["failed_starts"] == 0
    pool.await_log("the template was killed by signal 9")
    kill(min(workers))
    eventually(lambda: len(pool.pids() - workers) == 1)


def test_a_template_that_cannot_come_back_says_why_and_is_tried_at_each_start(sandbox):
    pool = preloaded(sandbox, "--shell",
                     "if test -e broken; then echo oh >&2; exit 3; fi; exec cat")
    broken = sandbox.write("broken", "")
    kill(template_of(pool))
    pool.await_log("status 3 before it could be forked; stderr: oh")
    assert pool.call("still") == "still"
    kill(*pool.pids())
    eventually(lambda: pool.status()["failed_starts"] >= 2)
    assert "stderr: oh" in pool.client().refused("UNAVAILABLE", "CALL", "default", "x")
    broken.unlink()
    pool.await_rest()
    assert pool.call("again") == "again"


def test_a_stopped_template_is_woken_for_a_fork(sandbox):
    pool = preloaded(sandbox, "--max-uses", 1, "--", "cat")
    template = template_of(pool)
    freeze(template)
    assert [pool.call(word, "WAIT", "FOREVER") for word in "ab"] == ["a", "b"]
    assert template_of(pool) == template


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("killed", [False, True], ids=["slow", "killed"])
def test_a_template_that_is_slow_or_killed_in_a_fork_loses_no_request(sandbox, point, killed):
    pool = preloaded(sandbox, *python(HOLD % point))
    client = call_during_held_fork(sandbox, pool)
    assert pool.ask("PING") == "PONG"
    if killed:
        kill(template_of(pool))
    (sandbox.path / "hold").unlink()
    assert client.receive() == "42"
    pool.await_rest()
    eventually(lambda: sandbox.processes() == {pool.pid, template_of(pool), *pool.pids()})


def test_a_template_that_hangs_in_a_fork_is_replaced(sandbox):
    hang = HOLD.replace('os.path.exists("hold")', 'os.path.exists(f"hold{os.getpid()}")')
    pool = preloaded(sandbox, "--start-timeout", "2s", "--max-uses", 1, *python(hang % "before"))
    template = template_of(pool)
    sandbox.write(f"hold{template}", "")
    assert [pool.call(n, "WAIT", "FOREVER") for n in "12"] == ["1", "2"]
    assert not alive(template)
    pool.await_log("the template did not fork within --start-timeout 2s")


def test_a_fork_that_dies_before_it_runs_is_a_failed_start(sandbox):
    loading = """if True:
        import os
        os.register_at_fork(after_in_child=lambda: os.write(2, b"oh") and os._exit(3))"""
    pool = preloaded(sandbox, *python(loading), ready=False)
    error = pool.client().refused("UNAVAILABLE", "CALL", "default", "1")
    assert "died in the fork; stderr: oh" in error


def test_a_template_with_no_room_for_a_forks_descriptors_says_so(sandbox):
    pool = preloaded(sandbox, "--rlimit", "nofile=6", "--", "cat", ready=False)
    assert "Too many open files" in pool.client().refused("UNAVAILABLE", "CALL", "default", "x")


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_an_end_in_the_middle_of_a_fork_leaves_nothing(sandbox, point, ending):
    pool = preloaded(sandbox, *python(HOLD % point))
    call_during_held_fork(sandbox, pool)
    getattr(pool, ending)()
    eventually(lambda: not sandbox.processes(), timeout=15 if ending == "kill" else 0)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_an_end_while_the_template_loads_leaves_nothing(sandbox, ending):
    pool = preloaded(sandbox, "--shell", "trap '' TERM; sleep 999 & touch began; wait", ready=False)
    eventually((sandbox.path / "began").exists)
    getattr(pool, ending)()
    eventually(lambda: not sandbox.processes(), timeout=15 if ending == "kill" else 0)


@pytest.mark.parametrize("started", [1, 20, 100])
def test_kill_9_in_a_burst_of_forks_leaves_nothing(sandbox, started):
    deaf = "import signal, time; signal.signal(15, signal.SIG_IGN); open(0).read(); time.sleep(999)"
    pool = preloaded(sandbox, "--size", 200, *python(deaf), ready=False)
    eventually(lambda: pool.status()["starts"] >= started)
    pool.kill()
    eventually(lambda: not sandbox.processes())


def test_forks_that_await_their_template_fit_the_descriptors_that_are_asked_for(sandbox):
    flags = ["--preload", "--size", 300, "--max-overflow", 0, "--", *PUPPET, "await go"]
    advice = sandbox.run("prlimit", "--nofile=100", "procpool", "serve", *flags, status=None).stderr
    needed = advice.partition("need ")[2].split()[0]
    pool = sandbox.serve(*flags, prefix=["prlimit", f"--nofile={needed}"], ready=False)
    eventually(lambda: len(list(sandbox.temp.glob("procpool-run.*/*"))) == 301)
    sandbox.write("go", "")
    assert pool.await_rest()["failed_starts"] == 0


# ---- Reloads

VERSIONED = """if True:
    import time
    version = open("version").read()
    while version == "slow":
        time.sleep(1)"""


def test_a_reload_keeps_the_old_template_until_the_new_one_is_proven(sandbox):
    sandbox.write("version", "1")
    pool = preloaded(sandbox, "--max-uses", 1, "--max-overflow", 1, *python(VERSIONED))
    old = template_of(pool)
    sandbox.write("version", "slow")
    admin = pool.client(admin=True).send("RELOAD")
    new, = eventually(lambda: {pid for pid in sandbox.processes() if process_state(pid) == "S"}
                      - {pool.pid, old, *pool.pids()})
    assert [pool.call("version") for _ in range(3)] == ["1"] * 3
    kill(new)
    assert "the template was killed" in admin.receive_refusal("FAILED")
    assert template_of(pool) == old and pool.call("version") == "1"

    sandbox.write("version", "2")
    sandbox.procpool("reload")
    assert pool.call("version") == "2"
    pool.await_rest()
    eventually(lambda: sandbox.processes() == {pool.pid, template_of(pool, old), *pool.pids()})


def test_a_held_worker_outlives_its_template_but_not_the_directory_that_it_knows(sandbox):
    pool = preloaded(sandbox, *python("import os; early = os.environ['TMPDIR']"))
    old, client = template_of(pool), pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    sandbox.procpool("reload")
    eventually(lambda: not alive(old))
    directory = Path(client.ask("SEND", lease, "early"))
    assert directory.is_dir()
    client.ask("CHECKIN", lease)
    eventually(lambda: not directory.exists())


def test_a_reload_can_begin_and_end_preloading_and_remove_a_pool(sandbox):
    def configure(text):
        return sandbox.write("pools.toml", f'size = 1\ncommand = ["cat"]\nprobe = "up"\n{text}')

    pool = sandbox.serve("--config", configure("[pools.default]\n[pools.gone]\npreload = true"))
    gone = pool.status("gone")["template_pid"]
    configure("preload = true")
    sandbox.procpool("reload")
    template = template_of(pool)
    configure("")
    sandbox.procpool("reload")
    assert pool.status()["template_pid"] is None
    eventually(lambda: not alive(gone) and not alive(template))
