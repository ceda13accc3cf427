"""Queues, overflow and leases, through real connections."""
import socket

import pytest
from harness import ONE, PUPPET, Load, alive, eventually, kill
from resp import Refusal, encode

pytestmark = pytest.mark.usefixtures("both_ways")


def hold(pool, name="default"):
    client = pool.client()
    lease, pid, _ = client.ask("CHECKOUT", name, "WAIT", "FOREVER")
    return client, lease, pid


def test_overflow_comes_and_goes(serve):
    pool = serve("--size", 1, "--max-overflow", 2, "--", "cat")
    held = [hold(pool) for _ in range(3)]
    pool.await_status(state="full", busy=3, overflow=2)
    pool.client().refused("FULL", "CALL", "default", "x", "NOWAIT")
    for client, lease, _ in held:
        assert client.ask("CHECKIN", lease) == 1
    pool.await_rest()
    assert [alive(pid) for _, _, pid in held] == [False, False, True]


@pytest.mark.parametrize("strategy, distinct", [("fifo", 3), ("lifo", 1)])
def test_strategy(serve, strategy, distinct):
    client = serve("--size", 3, "--strategy", strategy, "--", *PUPPET).client()
    assert len({client.call("pid") for _ in range(6)}) == distinct


@pytest.mark.cold("it has a placeholder")
def test_a_warm_worker_is_not_killed_for_one_that_is_still_loading(sandbox):
    pool = sandbox.serve("--size", 1, "--max-overflow", 1, "--", *PUPPET, "await slot%{slot}")
    sandbox.write("slot0", "")
    warm, lease, pid = hold(pool)
    warm.ask("SEND", lease, "pid")
    cold = pool.client().send("CALL", "default", "slow")
    pool.await_status(busy=2)
    warm.ask("CHECKIN", lease)
    assert {warm.call("pid") for _ in range(20)} == {str(pid)}
    sandbox.write("slot1", "")
    assert cold.receive() == "slow"
    pool.await_rest()


def test_the_queue_has_a_deadline_and_a_length(serve):
    pool = serve(*ONE, "--wait-timeout", "50ms", "--max-waiting", 1, "--", "cat")
    holder, lease, _ = hold(pool)
    pool.client().refused("WAITTIMEOUT", "CALL", "default", "x")
    pool.client().refused("WAITTIMEOUT", "CALL", "default", "x", "WAIT", 0)
    patient = pool.client().send("CALL", "default", "mine", "WAIT", "FOREVER")
    pool.await_status(waiting=1)
    assert "--max-waiting" in pool.client().refused("FULL", "CALL", "default", "x")
    holder.ask("CHECKIN", lease)
    assert patient.receive() == "mine"


@pytest.mark.cold("it needs a start that is slow")
def test_a_waiter_outlasts_the_deadline_for_a_start(serve):
    pool = serve("--size", 0, "--wait-timeout", "10ms", "--probe", "up", "--", *PUPPET, "sleep 0.3")
    assert pool.call("x") == "x"
    pool.await_rest()
    pool.client().refused("WAITTIMEOUT", "CALL", "default", "x", "WAIT", 10)


def test_a_wait_that_expires_as_the_worker_returns_does_not_lose_it(serve):
    pool = serve(*ONE, "--", *PUPPET)
    slow, hasty = pool.client(), pool.client()
    pid = slow.call("pid")
    for round_ in range(150):
        slow.send("CALL", "default", "sleep 0.002; pid")
        reply = hasty.send("CALL", "default", "pid", "WAIT", round_ % 5).receive()
        assert reply == pid or reply.code == "WAITTIMEOUT"
        assert slow.receive() == pid
    pool.await_rest()


def test_twelve_thousand_waiters_give_up_together(serve):
    pool = serve("--size", 0, "--max-overflow", 40, "--max-waiting", 20000, "--", "cat")
    held = [hold(pool) for _ in range(40)]
    clients = [pool.client() for _ in range(300)]
    for client in clients:
        client.socket.sendall(encode("CALL", "default", "x", "WAIT", "FOREVER") * 40)
    pool.await_status(waiting=12000)
    for client in clients:
        client.close()
    assert held[0][0].ask("PING") == "PONG"
    pool.await_status(waiting=0, busy=40, calls=0)


def test_a_deep_pipeline_delays_another_client_by_one_round(sandbox):
    pool = sandbox.serve("--size", 2, "--max-overflow", 0, "--", *PUPPET)
    held = [hold(pool) for _ in range(2)]
    greedy = pool.client()
    greedy.socket.sendall(encode("CALL", "default", "note ran", "WAIT", "FOREVER") * 500)
    pool.await_status(waiting=2)
    modest = pool.client().send("CALL", "default", "sh wc -l < ran", "WAIT", "FOREVER")
    pool.await_status(waiting=3)
    held[0][0].ask("CHECKIN", held[0][1])
    assert modest.receive() == "2"
    assert {greedy.receive() for _ in range(500)} == {"done"}


def test_the_usual_deadline_runs_from_taking_a_place_and_a_named_one_from_reading(serve):
    client = serve(*ONE, "--wait-timeout", "2s", "--probe", "up", "--", *PUPPET).client()
    client.socket.sendall(encode("CALL", "default", "sleep 0.1") * 25
                          + encode("CALL", "default", "x", "WAIT", 2000))
    assert {client.receive() for _ in range(25)} == {"done"}
    client.receive_refusal("WAITTIMEOUT")


def test_a_checkin_passes_its_own_connections_waiting_calls(serve):
    client, lease, _ = hold(serve(*ONE, "--", "cat"))
    client.socket.sendall(encode("CALL", "default", "x", "WAIT", "FOREVER") * 5
                          + encode("CHECKIN", lease))
    assert [client.receive() for _ in range(6)] == ["x"] * 5 + [1]


def test_a_call_that_finishes_soon_after_its_client_left_keeps_its_worker(sandbox):
    pool = sandbox.serve(*ONE, "--drain-timeout", "1h", "--", *PUPPET)
    pid = pool.call("pid")
    client = pool.client().send("CALL", "default", "await go; not yours")
    pool.await_status(busy=1)
    client.close()
    eventually(lambda: pool.metrics()["procpool_clients"] == 1)
    sandbox.write("go", "")
    assert pool.call("pid") == pid


def test_a_call_that_spins_after_its_client_was_killed_loses_its_worker(sandbox):
    pool = sandbox.serve(*ONE, "--drain-timeout", "100ms", "--", *PUPPET)
    client = sandbox.spawn("procpool", "call", "note began; sleep 999")
    eventually((sandbox.path / "began").exists)
    client.kill()
    assert pool.call("next") == "next"
    assert pool.retired("drain_timeout") == 1


def test_any_connection_may_use_a_lease_in_order(serve):
    pool = serve("--", *PUPPET)
    _, lease, pid = hold(pool)
    other = pool.client()
    other.socket.sendall(encode("SEND", lease, "sleep 0.05; set one") + encode("SEND", lease, "get")
                         + encode("SEND", lease, "pid") + encode("CHECKIN", lease) * 2)
    assert [other.receive() for _ in range(5)] == ["done", "one", str(pid), 1, 0]
    other.refused("NOLEASE", "SEND", lease, "x")
    assert alive(pid)


@pytest.mark.parametrize("ending", ["close", "half-close", "QUIT", "FAIL"])
def test_a_worker_whose_state_is_unknown_is_replaced(serve, ending):
    pool = serve(*ONE, "--", "cat")
    client, lease, pid = hold(pool)
    client.send("SEND", lease, "last")
    if ending == "half-close":
        client.socket.shutdown(socket.SHUT_WR)
    elif ending != "close":
        client.send(*(["QUIT"] if ending == "QUIT" else ["CHECKIN", lease, "FAIL"]))
    assert client.receive() == "last"
    if ending == "close":
        client.close()
    eventually(lambda: not alive(pid))
    pool.client().refused("NOLEASE", "SEND", lease, "x")
    assert pool.retired("holder_failed" if ending == "FAIL" else "holder_died") == 1


@pytest.mark.parametrize("ahead", [0, 1, 2000])
def test_a_checkin_just_before_a_close_counts(serve, ahead):
    pool = serve(*ONE, "--drain-timeout", "1h", "--", "cat")
    for _ in range(10):
        client, lease, pid = hold(pool)
        client.socket.sendall(encode("SEND", lease, "x") * ahead + encode("CHECKIN", lease))
        client.close()
        pool.await_rest()
        assert pool.pids() == {pid}


def test_the_send_after_a_death_is_told_of_it(serve):
    pool = serve(*ONE, "--", "cat")
    client, lease, pid = hold(pool)
    kill(pid)
    pool.await_rest()
    assert "SIGKILL" in client.refused("CRASHED", "SEND", lease, "x")
    assert client.ask("CHECKIN", lease) == 0


def test_a_lease_can_time_out(serve):
    pool = serve(*ONE, "--lease-timeout", "100ms", "--", *PUPPET)
    client, lease, pid = hold(pool)
    assert pool.call("sleep 0.2; pid") != str(pid)
    assert "--lease-timeout" in client.refused("NOLEASE", "SEND", lease, "x")


def test_a_lease_on_a_one_shot_worker_is_good_for_one_request(serve):
    client, lease, _ = hold(serve(*ONE, "--framing", "eof", "--", "cat"))
    client.socket.sendall(encode("SEND", lease, "one") + encode("SEND", lease, "two"))
    assert client.receive() == "one"
    client.receive_refusal("NOLEASE")
    assert client.call("three") == "three"


def test_a_poison_request_runs_once_and_harms_nobody_else(sandbox):
    pool = sandbox.serve("--size", 2, "--max-overflow", 0, "--", *PUPPET)
    with Load(pool, clients=3):
        for _ in range(10):
            with pytest.raises(Refusal, match="^CRASHED"):
                pool.call("note ran; exit 1")
    assert len((sandbox.path / "ran").read_text().split()) == 10
    assert pool.status()["failed_starts"] == 0


def test_pools_are_independent(serve):
    pool = serve(*ONE, "--pool", "a", "--shell", "exec cat",
                 "--pool", "b", "--size", 2, "--", *PUPPET)
    assert pool.ask("POOLS") == ["a", "b"]
    held = hold(pool, "a")
    assert pool.call("size 3", pool="b") == "xxx"
    assert (pool.status("a")["state"], pool.status("b")["idle"]) == ("full", 2)
    assert "a, b" in held[0].refused("NOPOOL", "CALL", "default", "x")
