"""A deploy, a resize or a recycle never drops a call."""
import signal

import pytest
from harness import ONE, PUPPET, Load, accepts, alive, eventually, kill
from reloading import configured, reload

pytestmark = pytest.mark.usefixtures("both_ways")

COMMAND = f"command = {[str(word) for word in PUPPET]}\n"
QUICK = COMMAND + 'probe = "up"\n'


def test_reloads_resizes_and_recycling_under_load_fail_no_call(sandbox):
    pool = sandbox.serve("--size", 4, "--max-overflow", 0, "--wait-timeout", "1m", "--probe", "up",
                         "--", "cat")
    with Load(pool):
        for _ in range(20):
            before = pool.pids()
            sandbox.procpool("reload")
            # A reload waits only so long for a busy worker, but that one is not lent again.
            assert not [worker for worker in pool.workers()
                        if worker["pid"] in before and worker["state"] == "idle"]
            eventually(lambda: not pool.pids() & before)
        for size in (8, 1, 6, 2):
            sandbox.procpool("resize", "--size", size)
            eventually(lambda: len(pool.pids()) == size)
    assert pool.await_rest()["failures"] == 0


@pytest.mark.parametrize("flags, steps", [(["--max-uses", 50], ""), (["--max-age", "200ms"], ""),
                                          (["--max-memory", "30M"], "grow 1;")],
                         ids=["uses", "age", "memory"])
def test_recycling_under_load_fails_no_call(serve, flags, steps):
    pool = serve("--size", 4, "--max-overflow", 0, "--wait-timeout", "1m", "--probe", "up", *flags,
                 "--", *PUPPET, ready=False)
    with Load(pool, steps=steps):
        eventually(lambda: pool.retired(flags[0][2:].replace("-", "_")) >= 10)


@pytest.mark.parametrize("readiness", ["", 'probe = "up"'])
@pytest.mark.parametrize("broken", ["echo bad deploy >&2; exit 1",
                                    "read x; echo bad deploy >&2; exit 1"])
def test_a_reload_to_a_broken_program_under_load_changes_nothing(sandbox, readiness, broken):
    if "read" in broken and not readiness:
        broken = "sleep 0.2; " + broken.partition(";")[2]
    pool = configured(sandbox, f'size = 2\nmax-overflow = 0\nshell = "exec cat"\n{readiness}')
    before = pool.pids()
    with Load(pool, clients=4):
        result = reload(sandbox, f'size = 5\nshell = "{broken}"\n{readiness}', status=70)
    assert "bad deploy" in result.stderr
    assert (pool.pids(), pool.status()["size"]) == (before, 2)
    kill(min(before))
    eventually(lambda: len(pool.pids() - before) == 1)
    assert [pool.call("old") for _ in range(2)] == ["old"] * 2


@pytest.mark.cold("a template loads only once")
def test_a_reload_that_fails_at_its_second_worker_is_undone(sandbox):
    rules = 'max-overflow = 0\nprobe = "up"\n'
    pool = configured(sandbox, rules + 'size = 3\nshell = "exec cat"')
    with Load(pool, clients=2):
        result = reload(sandbox, rules + 'size = 3\nshell = "mkdir once && exec cat"', status=70)
        # An old worker made way for the first new one, which now makes way in turn.
        eventually(lambda: pool.retired("reload") == 2)
    assert "exists" in result.stderr
    before = pool.pids()
    for pid in before:
        kill(pid)
    eventually(lambda: len(pool.pids() - before) == 3)
    pool.await_rest()


@pytest.mark.parametrize("text, cause", [
    ("size = = 1", "pools.toml:1"), (QUICK + "sise = 1", "did you mean size"),
    ('command = ["no-such-program"]', "no-such-program"), (QUICK + 'socket = "new"', "of socket"),
    (QUICK + 'gateway = "/no/such/place"', "/no/such/place"),
    (QUICK + 'log-file = "/no/such/log"', "/no/such/log")], ids=range(6))
def test_a_bad_file_changes_nothing(sandbox, text, cause):
    pool = configured(sandbox, QUICK + "size = 1")
    before = pool.pids()
    assert cause in reload(sandbox, text, status=70).stderr
    assert pool.pids() == before
    pool.await_log(cause)


@pytest.mark.parametrize("size", [1, 2])
def test_a_lease_is_held_through_reloads(sandbox, size):
    rules = f"{QUICK}size = {size}\nmax-overflow = 0\n"
    pool = configured(sandbox, rules + "env.VERSION = 0")
    client = pool.client()
    lease, pid, _ = client.ask("CHECKOUT", "default")
    for version in (1, 2):
        reload(sandbox, f"{rules}env.VERSION = {version}")
        assert {pool.call("env VERSION") for _ in range(4)} == {str(version)}
        assert client.ask("SEND", lease, "env VERSION") == "0"
    assert client.ask("CHECKIN", lease) == 1
    eventually(lambda: not alive(pid))
    pool.await_rest()


def test_a_reload_adds_removes_and_resizes_pools(sandbox):
    gateway = sandbox.path / "gateway"
    pool = configured(sandbox,
                      f'{QUICK}size = 1\n[pools.kept]\n[pools.gone]\ngateway = "{gateway}"')
    running = pool.client().send("CALL", "gone", "await go; finished")
    pool.await_status("gone", busy=1)
    reload(sandbox, QUICK + "size = 1\n[pools.kept]\nsize = 3\n[pools.added]")
    assert pool.ask("POOLS") == ["kept", "added"]
    assert pool.status("added")["idle"] == 1 and not gateway.exists()
    assert pool.await_rest("kept")["size"] == 3
    sandbox.write("go", "")
    assert running.receive() == "finished"


def test_a_pool_is_not_removed_for_one_that_cannot_start(sandbox):
    pool = configured(sandbox, "[pools.old]\n" + QUICK)
    assert "pool new" in reload(sandbox, '[pools.new]\nshell = "exit 1"', status=70).stderr
    assert pool.ask("POOLS") == ["old"]


def test_a_reload_that_fails_for_one_pool_says_that_the_others_changed(sandbox):
    pool = configured(sandbox, "[pools.old]\n" + QUICK)
    result = reload(sandbox, '[pools.old]\nshell = "exit 1"\n[pools.new]\n' + QUICK, status=70)
    assert "the other pools were reloaded" in result.stderr
    assert pool.ask("POOLS") == ["old", "new"]


def test_a_reload_of_one_pool_leaves_the_others(sandbox):
    pool = configured(sandbox, QUICK + "size = 1\n[pools.a]\n[pools.b]")
    a, b = pool.pids("a"), pool.pids("b")
    reload(sandbox, QUICK + "size = 1\n[pools.a]", "--pool", "a")
    assert pool.pids("a") != a and pool.pids("b") == b
    for command in (["reload"], ["resize", "--size", 2]):
        assert "NOPOOL" in sandbox.procpool(*command, "--pool", "c", status=64).stderr


def test_a_reload_mends_a_pool_that_cannot_start(sandbox):
    pool = sandbox.serve("--config", sandbox.write("pools.toml", 'shell = "exit 1"'), ready=False)
    pool.client().refused("UNAVAILABLE", "CALL", "default", "x")
    reload(sandbox, QUICK)
    assert pool.call("x") == "x"


def test_a_waiting_request_is_checked_against_the_framing_that_it_meets(sandbox):
    pool = configured(sandbox, 'size = 1\nmax-overflow = 0\nshell = "exec cat"\nframing = "nul"')
    holder = pool.client()
    holder.ask("CHECKOUT", "default")
    waiter = pool.client().send("CALL", "default", "two\nlines", "WAIT", "FOREVER")
    pool.await_status(waiting=1)
    reload(sandbox, QUICK + "size = 1\nmax-overflow = 0")
    waiter.receive_refusal("BADREQUEST")
    assert pool.call("next") == "next"


def test_a_gateway_can_move(sandbox):
    first, second = sandbox.path / "first", sandbox.path / "second"
    configured(sandbox, f'{QUICK}size = 1\ngateway = "{first}"')
    reload(sandbox, f'{QUICK}size = 1\ngateway = "{second}"')
    assert accepts(second) and not first.exists()


def test_sighup_reloads_and_reopens_the_log(sandbox):
    log = sandbox.path / "log"
    pool = sandbox.serve(*ONE, "--log-file", log, "--probe", "up", "--", "cat")
    before = pool.pids()
    log.rename(sandbox.path / "log.1")
    kill(pool.pid, signal.SIGHUP)
    eventually(lambda: log.exists() and "reload: done" in log.read_text())
    assert pool.pids() != before


def test_reloads_at_once_all_succeed_and_a_stop_ends_one(sandbox):
    pool = sandbox.serve(*ONE, "--probe", "up", "--", *PUPPET, "await gate", ready=False)
    gate = sandbox.write("gate", "")
    pool.await_rest()
    admins = [pool.client(admin=True).send("RELOAD") for _ in range(3)]
    assert [admin.receive() for admin in admins] == ["OK"] * 3
    gate.unlink()
    admins[0].send("RELOAD")
    pool.await_status(starting=1)
    assert admins[1].ask("STOP") == "OK"
    assert "stopped" in admins[0].receive_refusal("FAILED")
    assert pool.process.wait() == 0


def test_a_resize_is_done_when_it_returns_and_outlasts_a_reload(sandbox):
    pool = sandbox.serve(*ONE, "--probe", "up", "--", *PUPPET, "sleep 0.1")
    sandbox.procpool("resize", "--size", 3, "--max-overflow", 1)
    assert pool.status()["idle"] == 3
    sandbox.procpool("reload")
    pool.await_status(size=3, max_overflow=1, idle=3)
    sandbox.procpool("resize", "--size", 0)
    assert pool.status()["idle"] == 0
    for flags in (["--max-overflow", 0], ["--size", "many"], []):
        sandbox.procpool("resize", *flags, status=64)


def test_overflow_lingers_after_the_last_burst(serve):
    def burst(pool):
        client = pool.client()
        leases = [client.ask("CHECKOUT", "default") for _ in range(3)]
        for lease, _, _ in leases:
            client.ask("CHECKIN", lease)
        return {pid for _, pid, _ in leases}

    slow = ["--size", 2, "--probe", "up", "--", *PUPPET, "sleep 0.2"]
    lingering = serve("--overflow-linger", "1h", *slow)
    assert burst(lingering) == burst(lingering) == burst(lingering)
    lingering.await_status(idle=3, overflow=1, starts=3)
    brief = serve("--overflow-linger", "200ms", *slow, name="brief")
    burst(brief)
    brief.await_rest()


def test_spares_are_started_ahead_of_demand(serve):
    pool = serve("--size", 2, "--max-overflow", 2, "--spares", 2, "--", "cat")
    client = pool.client()
    for busy, idle in ((1, 2), (2, 2), (3, 1)):
        client.ask("CHECKOUT", "default")
        pool.await_status(busy=busy, idle=idle, starting=0)
    client.close()
    pool.await_rest()


def test_aged_workers_are_replaced_one_by_one_at_full_capacity(serve):
    pool = serve("--size", 8, "--max-overflow", 0, "--max-age", "500ms", "--probe", "up",
                 "--", *PUPPET, "sleep 0.1", ready=False)
    eventually(lambda: pool.status()["idle"] >= 8)

    def all_replaced():
        status = pool.status()
        seen.add((status["idle"] + status["busy"], status["starting"]))
        return not pool.pids() & first

    first, seen = pool.pids(), set()
    with Load(pool, clients=4):
        eventually(all_replaced)
    assert seen <= {(8, 0), (8, 1), (9, 0)}


def test_a_call_outlives_max_age_and_then_its_worker_retires(sandbox):
    pool = sandbox.serve(*ONE, "--max-age", "300ms", "--probe", "up", "--", *PUPPET, ready=False)
    client = pool.client().send("CALL", "default", "await go; pid")
    pool.await_status(busy=1, idle=1)
    sandbox.write("go", "")
    pid = client.receive()
    eventually(lambda: not alive(pid))
    pool.await_log(f"[{pid}] retire (max_age)")


def test_max_uses_is_never_exceeded_and_is_staggered(serve):
    pool = serve("--size", 2, "--max-uses", 8, "--max-overflow", 0, "--", *PUPPET)
    first = pool.workers()
    client = pool.client()
    pids = [int(client.call("pid")) for _ in range(40)]
    assert {worker["slot"]: pids.count(worker["pid"]) for worker in first} == {0: 8, 1: 6}
    assert max(map(pids.count, pids)) == 8


def test_a_workers_child_counts_towards_max_memory(serve):
    pool = serve(*ONE, "--max-memory", "60M", "--", *PUPPET)
    client = pool.client()
    lease, pid, _ = client.ask("CHECKOUT", "default")
    client.ask("SEND", lease, "grow-child 80")
    eventually(lambda: pool.workers()[0]["memory_bytes"] > 80 << 20)
    assert client.ask("SEND", lease, "pid") == str(pid)
    client.ask("CHECKIN", lease)
    eventually(lambda: client.call("pid") != str(pid))  # Children are weighed now and then.
    assert pool.retired("max_memory") == 1


def test_a_worker_that_grows_while_idle_is_recycled(sandbox):
    pool = sandbox.serve(*ONE, "--max-memory", "60M", "--trust-replies", "--", *PUPPET)
    pool.call(r"out ok\n; await go; grow 80; mute")
    sandbox.write("go", "")
    eventually(lambda: pool.retired("max_memory") == 1)
