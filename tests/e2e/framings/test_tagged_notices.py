"""The second tagged framing: each message names its call, which can be cancelled or run beside
others."""
import pytest
from harness import ONE, Load, alive, eventually, kill
from queueing import held, queued
from resp import encode
from tagging import NUMBERED, TAGGED

SHARED = [*ONE, "--concurrency", 4]


def notices(sandbox):
    path = sandbox.path / "notices"
    return [line.strip() for line in path.read_text().splitlines()] if path.exists() else []


def running(pool, request):
    """A client whose call has begun."""
    began = pool.sandbox.path / "began"
    began.unlink(missing_ok=True)
    client = pool.client().send("CALL", "default", f"note began; {request}")
    eventually(began.exists)
    return client


def test_a_second_answer_reaches_nobody_though_the_next_call_has_been_read(sandbox, serve):
    pool = serve(*ONE, *NUMBERED)
    pool.client().refused("FAILED", "CALL", "default", "send error no; await go; late")
    client = pool.client().send("CALL", "default", "mine")
    pool.await_status(busy=1)
    sandbox.write("go", "")
    outcome = client.receive()
    assert outcome == "mine" or outcome.code == "BADREPLY"
    assert pool.call("next") == "next" and pool.retired("stray_output") == 1


def test_a_missing_answer_fails_only_its_own_call(serve):
    pool = serve(*ONE, "--batch", 4, "--call-timeout", "1s", *NUMBERED)
    assert queued(pool, "a", "mute", "c").outcomes() == ["a", "CALLTIMEOUT", "c"]


@pytest.mark.parametrize("line", ["reply 1", "reply x 0", "reply 1 0 0", "pong 1 0", "ready 2"])
def test_a_malformed_message_is_a_bad_reply(serve, line):
    client = serve(*ONE, *NUMBERED).client()
    client.refused("BADREPLY", "CALL", "default", rf"raw {line}\n; sleep 999")


def test_a_hint_is_logged_once_for_the_pool(serve):
    pool = serve("--size", 2, *NUMBERED)
    for _ in range(4):
        pool.call(r"raw hint 0 8\ntry this; done")
    pool.stop()
    assert pool.log().count("hint: try this") == 1


@pytest.mark.parametrize("worker", [NUMBERED, TAGGED], ids=["second", "first"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_callers_own_timeout_ends_only_its_own_call_of_a_batch(sandbox, serve, worker, place):
    pool = serve(*ONE, "--batch", 8, "--drain-timeout", "1m", *worker)
    with held(pool) as queue:
        callers = [queue.call("await go; done", *(["TIMEOUT", 50] if each == place else []))
                   for each in range(3)]
    assert "50ms" in callers.pop(place).receive_refusal("CALLTIMEOUT")
    sandbox.write("go", "")
    assert [each.receive() for each in callers] == ["done", "done"]
    assert pool.await_rest()["starts"] == 1


# ---- Cancelling

def test_a_worker_is_told_of_a_timeout_and_stays(serve):
    pool = serve(*ONE, "--drain-timeout", "1m", *NUMBERED)
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "cancelled; send error x",
                          "TIMEOUT", 50)
    assert pool.call("next") == "next"
    status = pool.status()
    assert (status["starts"], status["failures"]) == (1, 1)


@pytest.mark.parametrize("command, body", [("CALL", "cancel"), ("STREAM", "cancel stream")])
def test_a_worker_is_told_when_its_caller_leaves(sandbox, serve, command, body):
    pool = serve(*ONE, "--drain-timeout", "1m", *NUMBERED)
    client = pool.client().send(command, "default", "note began; cancelled")
    eventually((sandbox.path / "began").exists)
    client.close()
    assert (pool.call("next"), notices(sandbox)) == ("next", [body])
    assert pool.status()["starts"] == 1


def test_one_that_goes_on_past_the_drain_timeout_is_retired(serve):
    pool = serve(*ONE, "--drain-timeout", "50ms", *NUMBERED)
    running(pool, "sleep 999").close()
    eventually(lambda: pool.retired("drain_timeout") == 1)


def test_a_worker_that_was_slow_to_start_gets_as_long_and_its_waiter_waits(serve):
    pool = serve(*ONE, "--wait-timeout", "100ms", "--framing", "tagged", "--", "sh", "-c",
                 'sleep 4; exec "$@"', "sh", *NUMBERED[3:])
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "sleep 1.3", "TIMEOUT", 10)
    assert (pool.call("next"), pool.status()["starts"]) == ("next", 1)


# ---- Many calls at once

def test_calls_overlap_up_to_the_limit(sandbox, serve):
    pool = serve(*SHARED, *NUMBERED, "concurrent")
    slow = [running(pool, f"await go; {number}") for number in range(3)]
    assert pool.call("quick") == "quick"
    slow.append(running(pool, "await go; 3"))
    pool.client().refused("FULL", "CALL", "default", "x", "NOWAIT")
    sandbox.write("go", "")
    assert [each.receive() for each in slow] == list("0123")


def test_one_connection_can_fill_them(sandbox, serve):
    pool = serve(*SHARED, *NUMBERED, "concurrent")
    client = pool.client()
    client.socket.sendall(encode("CALL", "default", "await go; x") * 8)
    eventually(lambda: pool.workers()[0]["holders"] == 4)
    sandbox.write("go", "")
    assert [client.receive() for _ in range(8)] == ["x"] * 8


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("flags", [[], ["--journal", "done.db"]])
def test_map_fills_them(sandbox, serve, private, flags):
    worker = ["--concurrency", 4, *NUMBERED, "concurrent"]
    if not private:
        serve(*ONE, *worker)
    lines = "await go; a\nawait go; b\nawait go; c\nnote go; d\n"
    result = sandbox.procpool("map", "-j1", *flags, *(worker if private else []), input=lines)
    assert result.stdout == "a\nb\nc\nd\n"


def test_many_clients_each_get_their_own_replies_through_recycling_and_probes(serve):
    pool = serve("--size", 2, "--max-overflow", 0, "--concurrency", 4, "--max-uses", 200,
                 "--probe", "up", "--probe-every", "5ms", "--wait-timeout", "1m",
                 *NUMBERED, "concurrent")
    with Load(pool) as load:
        load.wait_for(lambda: load.calls > 1000)
    assert pool.await_rest()["failures"] == 0


def test_every_timeout_cancels(serve):
    pool = serve(*SHARED, "--call-timeout", "100ms", "--drain-timeout", "1m",
                 *NUMBERED, "concurrent")
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "cancelled")
    assert pool.await_rest()["starts"] == 1


def test_a_call_that_will_not_end_retires_its_worker_once_the_others_are_done(sandbox, serve):
    pool = serve(*SHARED, "--drain-timeout", "50ms", *NUMBERED, "concurrent")
    pid, = pool.pids()
    other = running(pool, "await go; pid")
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "sleep 999", "TIMEOUT", 10)
    eventually(lambda: int(pool.call("pid")) != pid)
    sandbox.write("go", "")
    assert int(other.receive()) == pid
    eventually(lambda: pool.retired("drain_timeout") == 1 and not alive(pid))


def test_a_death_crashes_all_its_calls(serve):
    pool = serve(*SHARED, *NUMBERED, "concurrent")
    callers = [running(pool, "sleep 999") for _ in range(3)]
    kill(*pool.pids())
    for caller in callers:
        caller.receive_refusal("CRASHED")
    assert pool.call("next") == "next"


def test_a_stream_that_is_not_read_is_paused_by_itself(sandbox, serve):
    pool = serve(*SHARED, *NUMBERED, "concurrent")
    client = pool.client()
    stream = client.ask("STREAM", "default", "; ".join([f"send part {'x' * 60000}"] * 20)
                        + "; await go; end")
    eventually(lambda: "pause" in notices(sandbox))
    assert pool.call("quick") == "quick"
    sandbox.write("go", "")
    assert "".join(iter(lambda: client.ask("NEXT", stream), None)) == "x" * 1_200_000 + "end"


def test_a_lease_that_ends_in_a_call_spares_the_other_holders(sandbox, serve):
    pool = serve(*SHARED, "--drain-timeout", "1m", *NUMBERED, "concurrent")
    other = running(pool, "await go; mine")
    client = pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    client.refused("CALLTIMEOUT", "SEND", lease, "cancelled; late", "TIMEOUT", 50)
    eventually(lambda: notices(sandbox) == ["cancel"])
    sandbox.write("go", "")
    assert other.receive() == "mine"


@pytest.mark.parametrize("worker", [NUMBERED, TAGGED])
def test_a_worker_that_does_not_offer_it_fails_to_start(sandbox, worker):
    assert "concurrent" in sandbox.procpool("serve", "--detach", *SHARED, *worker, status=75).stderr


@pytest.mark.parametrize("flags", [["--", "cat"], ["--batch", 2, *NUMBERED],
                                   ["--reset", "x", *NUMBERED]])
def test_settings_that_do_not_go_with_it(sandbox, flags):
    assert "--concurrency" in sandbox.procpool("serve", "--check", *SHARED, *flags,
                                               status=78).stderr
