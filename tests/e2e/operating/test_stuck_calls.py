"""An operator can find a stuck call, and end it without touching other workers."""
import json
import signal

import pytest
from harness import ONE, PUPPET, alive, eventually, kill
from gateways import dial, server


def slow_events(pool):
    records = map(json.loads, pool.log().splitlines())
    return [record for record in records if record["event"] == "slow"]


def test_a_stuck_call_is_found_and_ended(sandbox):
    pool = sandbox.serve("--size", 3, "--slow-call", "200ms", "--log-format", "json",
                         "--", *PUPPET)
    everyone = pool.pids()
    stuck = pool.client().send("CALL", "default", "sleep 999; " + "x" * 1000)
    event, = eventually(lambda: slow_events(pool))
    assert event["message"] == "a request of 1011 bytes has run for 200ms"
    busy, = (worker for worker in pool.workers() if worker["busy_ms"])
    assert busy["pid"] == event["pid"] and busy["busy_ms"] >= 200
    header, *rows = sandbox.procpool("status", "--workers").stdout.split("\n\n")[1].splitlines()
    column = header.split().index("BUSY")
    assert [row.split()[1] for row in rows if row.split()[column] != "-"] == [str(busy["pid"])]

    sandbox.procpool("retire", "--now", busy["pid"])
    assert "retired by the operator" in stuck.receive_refusal("CRASHED")
    pool.await_rest()
    assert everyone - pool.pids() == {busy["pid"]}
    assert (pool.retired("requested"), len(slow_events(pool))) == (1, 1)


def test_a_lease_that_is_only_held_is_not_slow_but_its_request_can_be(serve):
    pool = serve(*ONE, "--slow-call", "50ms", "--log-format", "json", "--", *PUPPET)
    client = pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    eventually(lambda: pool.workers()[0]["busy_ms"] > 100)
    assert not slow_events(pool)
    client.send("SEND", lease, "sleep 999")
    assert "9 bytes" in eventually(lambda: slow_events(pool))[0]["message"]
    client.close()


def test_a_slow_connection_shows_nothing_that_was_sent(sandbox):
    gateway = sandbox.path / "gateway"
    pool = sandbox.serve(*ONE, "--slow-call", "500ms", "--log-format", "json", "--gateway", gateway,
                         "--gateway-http", *server("systemd"))
    with dial(gateway, "sleep 999\r\nCookie: secret"):
        event, = eventually(lambda: slow_events(pool))
    assert event["message"] == "a connection has run for 500ms"


@pytest.mark.parametrize("busy", [False, True])
def test_a_retired_worker_is_replaced_first_and_finishes_its_call(sandbox, busy):
    pool = sandbox.serve(*ONE, "--probe", "up", "--", *PUPPET)
    pid, = pool.pids()
    if busy:
        running = pool.client().send("CALL", "default", "await go; finished")
        pool.await_status(busy=1)
    sandbox.procpool("retire", pid)
    assert pool.call("pid", "NOWAIT") != str(pid)
    sandbox.write("go", "")
    assert not busy or running.receive() == "finished"
    eventually(lambda: not alive(pid))


def test_a_worker_stays_if_none_can_take_its_place(sandbox):
    pool = sandbox.serve(*ONE, "--probe", "up", "--shell", "mkdir once && exec cat")
    pid, = pool.pids()
    assert "exists" in sandbox.procpool("retire", pid, status=70).stderr
    assert pool.call("x") == "x" and alive(pid)


def test_only_the_admin_retires_and_only_workers(sandbox):
    pool = sandbox.serve(*ONE, "--", "cat")
    pool.client().refused("DENIED", "RETIRE", *pool.pids())
    for words in ([pool.pid], ["0"], ["many"], []):
        sandbox.procpool("retire", "--now", *words, status=64)
    assert pool.status()["retirements"] == 0


def test_status_check(sandbox):
    pool = sandbox.serve(*ONE, "--pool", "sound", "--shell", "cat", "--pool", "broken",
                         "--probe", "up", "--shell", "echo no model >&2", ready=False)
    pool.await_rest("sound")
    eventually(lambda: pool.status("broken")["failed_starts"])
    result = sandbox.procpool("status", "--check", status=75)
    assert "pool broken" in result.stderr and "no model" in result.stderr
    result = sandbox.procpool("status", "--check", "--pool", "sound")
    assert result.stdout + result.stderr == ""

    holder = pool.client()
    holder.ask("CHECKOUT", "sound")
    pool.process.terminate()
    pool.await_log("stopping")
    assert "STOPPING" in sandbox.procpool("status", "--check", "--pool", "sound", status=75).stderr


def test_sigusr1_reopens_the_log_and_nothing_else(sandbox):
    log = sandbox.path / "log"
    pool = sandbox.serve(*ONE, "--log-file", log, "--", *PUPPET)
    before = pool.pids()
    log.rename(sandbox.path / "log.1")
    kill(pool.pid, signal.SIGUSR1)
    eventually(log.exists)
    pool.call(r"err afterwards\n")
    eventually(lambda: "afterwards" in log.read_text())
    assert pool.await_rest()["starts"] == 1 and pool.pids() == before
