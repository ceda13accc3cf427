"""The pool always returns to its size: readiness, crashes and back-off."""
import pytest
from harness import ONE, PUPPET, alive, eventually, freeze, kill
from queueing import queued


def test_every_worker_is_killed_at_once_ten_times_over(serve):
    pool = serve("--size", 4, "--", "cat")
    for _ in range(10):
        doomed = pool.pids()
        for pid in doomed:
            kill(pid)
        eventually(lambda: not pool.pids() & doomed)
        pool.await_rest()
        assert sorted(worker["slot"] for worker in pool.workers()) == [0, 1, 2, 3]
    assert pool.call("x") == "x"


def test_a_call_just_after_every_idle_worker_was_killed_succeeds(serve):
    pool = serve("--size", 3, "--", *PUPPET)
    client = pool.client()
    for _ in range(20):
        pool.await_rest()
        for pid in [client.call("pid") for _ in range(3)]:
            kill(pid)
        assert client.call("mine") == "mine"


def test_a_call_that_was_written_but_never_read_moves(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET)
    pid = pool.call("pid")
    freeze(pid)
    client = pool.client().send("CALL", "default", "note ran; mine")
    pool.await_status(busy=1)
    kill(pid)
    assert client.receive() == "mine"
    assert len((sandbox.path / "ran").read_text().split()) == 1


def test_a_call_does_not_move_forever(serve):
    pool = serve(*ONE, "--shell", "sleep 1.2; echo no module >&2; exit 1")
    assert "no module" in pool.client().refused("UNAVAILABLE", "CALL", "default", "x")


def test_a_worker_that_closes_stdin_is_replaced(serve):
    client = serve(*ONE, "--trust-replies", "--", *PUPPET).client()
    assert client.call(r"close 0; out first\n; sleep 999") == "first"
    assert client.call("second") == "second"


def test_a_crashed_workers_replacement_gets_its_slot(serve):
    pool = serve("--size", 1, "--max-overflow", 2, "--env", "SLOT=%{slot}", "--", *PUPPET)
    client = pool.client()
    leases = [client.ask("CHECKOUT", "default")[0] for _ in range(3)]
    assert [client.ask("SEND", lease, "env SLOT") for lease in leases] == ["0", "1", "2"]
    client.ask("CHECKIN", leases[0])
    client.ask("CHECKIN", leases[1])
    pool.await_status(stopping=0)
    client.refused("CRASHED", "SEND", leases[2], "exit 1")
    assert client.call("env SLOT") == "2"


@pytest.mark.parametrize("size", [0, 3])
def test_a_program_that_exits_at_once_is_throttled_and_recovers_when_mended(sandbox, size):
    program = sandbox.write("worker", "#!/bin/sh\necho licence expired >&2; exit 1\n", 0o755)
    pool = sandbox.serve("--size", size, "--", program, ready=False)
    client = pool.client()
    for _ in range(100):
        assert "licence expired" in client.refused("UNAVAILABLE", "CALL", "default", "x")
    about_starts = [line for line in pool.log().splitlines() if " call code=" not in line]
    assert pool.status()["starts"] < 40 and len(about_starts) < 80
    sandbox.write("worker", "#!/bin/sh\nexec cat\n", 0o755)
    eventually(lambda: client.send("CALL", "default", "x").receive() == "x")
    pool.await_rest()


def test_a_program_that_vanishes_is_named(sandbox):
    program = sandbox.write("worker", "#!/bin/sh\nexec cat\n", 0o755)
    pool = sandbox.serve(*ONE, "--", program)
    pool.call("x")
    program.unlink()
    kill(*pool.pids())
    error = pool.client().refused("UNAVAILABLE", "CALL", "default", "x")
    assert f"cannot run {program}: No such file" in error


def test_a_failed_start_quotes_what_was_said_before_the_probe(serve):
    pool = serve(*ONE, "--ready-output", "^go$", "--probe", "up",
                 "--shell", "echo no licence >&2; echo go; read x; exit 1", ready=False)
    assert "no licence" in pool.client().refused("UNAVAILABLE", "CALL", "default", "x")


@pytest.mark.parametrize("flags, banner", [
    (["--ready-output", "^go$"], r"out Welcome\ngo\r\nmore\n"),
    (["--ready-output", "^go$"], r"out Welcome\n; err go\n"),
    (["--probe", "ping", "--probe-reply", "^ping$"], r"out Welcome\n; sleep 0.1; out again\n"),
    (["--probe", "ping"], r"out Welcome\n; sleep 0.3"),
    (["--probe", "ping", "--ready-output", "come"], r"out Welcome\n"),
])
def test_a_banner_before_readiness_is_logged_and_never_a_reply(serve, flags, banner):
    pool = serve(*ONE, *flags, "--", *PUPPET, banner)
    assert [pool.call(word) for word in ("one", "two")] == ["one", "two"]
    pool.await_log(f"default[{min(pool.pids())}] output: Welcome")


@pytest.mark.parametrize("flags", [["--ready-output", "never"], ["--probe", "mute"],
                                   ["--worker-socket", "port"]], ids=lambda flags: flags[0])
def test_a_worker_that_never_gets_ready_is_stopped(serve, flags):
    pool = serve(*ONE, *flags, "--start-timeout", "100ms", "--", *PUPPET, ready=False)
    error = pool.client().refused("UNAVAILABLE", "CHECKOUT", "default", "WAIT", "FOREVER")
    assert "--start-timeout 100ms" in error


@pytest.mark.parametrize("sickness", ["wrong answer", "no answer"])
def test_an_idle_worker_that_fails_its_probe_is_replaced(serve, sickness):
    pool = serve(*ONE, "--probe", "get", "--probe-reply", "clean", "--probe-every", "20ms",
                 "--call-timeout", "2s", "--", *PUPPET)
    pid = pool.call("set sick; pid" if sickness == "wrong answer" else "pid")
    if sickness == "no answer":
        freeze(pid)
    eventually(lambda: not alive(pid))
    assert (pool.retired("probe_failed"), pool.call("get")) == (1, "clean")


def test_a_worker_that_buffers_gets_a_hint(serve):
    pool = serve(*ONE, "--drain-timeout", 0, "--", "tr", "a-z", "A-Z")
    pool.client().send("CALL", "default", "hello")
    pool.await_log("it may be buffering")
    assert serve(*ONE, "--pty", "--", "tr", "a-z", "A-Z", name="cured").call("hello") == "HELLO"


@pytest.mark.parametrize("flags, hint", [
    (["--", "tr", "a-z", "A-Z"], "buffering its output"),
    (["--pty", "--", "sort"], "buffering its input"),
    (["--until-line", "^END$", "--", "cat"], '"hello\\n" lacks the end')])
def test_a_first_call_that_times_out_carries_the_hint(serve, flags, hint):
    client = serve(*ONE, "--call-timeout", "3s", *flags).client()
    assert hint in client.refused("CALLTIMEOUT", "CALL", "default", "hello")


def test_a_batch_that_times_out_carries_the_hint_too(serve):
    pool = serve(*ONE, "--call-timeout", "3s", "--batch", 2, "--", "tr", "a-z", "A-Z")
    assert "buffering its output" in str(queued(pool, "a", "b").callers[0].receive())


def test_workers_that_die_late_in_loading_get_a_hint(serve):
    serve("--size", 3, "--shell", "sleep 2; exit 1", ready=False).await_log("give --probe")


def test_a_worker_that_is_only_slow_gets_no_hint(serve):
    pool = serve(*ONE, "--", *PUPPET)
    assert pool.call("sleep 3") == "done"
    assert "hint" not in pool.log()


def test_overflow_that_keeps_coming_and_going_gets_a_hint(serve):
    pool = serve("--size", 0, "--", "cat")
    for _ in range(8):
        pool.call("x")
    pool.await_log("--overflow-linger")
    assert pool.log().count("hint") == 1
