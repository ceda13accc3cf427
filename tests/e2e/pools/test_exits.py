"""A healthy worker that is retired may finish by itself; a faulty one is signalled at once."""
import signal

import pytest
from harness import ONE, PUPPET, PUPPET_LINE, PYTHON, WORKERS, alive, eventually, kill
from resp import TIMEOUT

RECORDER = ["--", PYTHON, "-S", WORKERS / "recorder.py"]
# Longer than any test waits, so a test that ends shows that nobody waited for it.
PATIENT = ["--exit-timeout", f"{2 * TIMEOUT}s"]
# Only the first worker outlives its stdin, so that the pool can still be stopped.
LINGERER = ["--shell", f"mkdir first 2>/dev/null && rest=999; {PUPPET_LINE}; sleep ${{rest:-0}}"]


def records(sandbox):
    path = sandbox.path / "records"
    return sorted(path.read_text().split()) if path.exists() else []


@pytest.mark.parametrize("flags", [[], ["--max-uses", 20], ["--pty", *PATIENT]],
                         ids=["plain", "uses", "pty"])
def test_all_is_saved_when_map_returns(sandbox, flags):
    words = [f"{number:03}" for number in range(100)]
    sandbox.procpool("map", "-j2", *flags, *RECORDER, input="\n".join(words))
    assert records(sandbox) == words


@pytest.mark.parametrize("how", ["stop", "SIGTERM"])
def test_all_is_saved_when_the_supervisor_has_stopped(sandbox, how):
    pool = sandbox.serve("--size", 2, *RECORDER)
    assert [pool.call(word) for word in "abcd"] == list("abcd")
    sandbox.procpool("stop") if how == "stop" else pool.stop()
    assert records(sandbox) == list("abcd")
    assert pool.process.wait() == 0


@pytest.mark.parametrize("reason, flags, command", [
    ("max_uses", [*ONE, "--max-uses", 1], []),
    ("max_age", [*ONE, "--max-age", "1s"], []),
    ("max_memory", [*ONE, "--max-memory", "2M"], []),
    ("overflow", ["--size", 0], []),
    ("overflow", ["--size", 1], ["resize", "--size", 0]),
    ("reload", ONE, ["reload"]),
], ids=["uses", "age", "memory", "overflow", "resize", "reload"])
def test_all_is_saved_when_a_worker_is_retired(sandbox, reason, flags, command):
    pool = sandbox.serve(*flags, "--probe", "up", *RECORDER, ready=False)
    client = pool.client()
    lease, pid, _ = client.ask("CHECKOUT", "default")
    client.ask("SEND", lease, "mine")
    client.ask("CHECKIN", lease)
    if command:
        sandbox.procpool(*command)
    eventually(lambda: not alive(pid))
    assert "mine" in records(sandbox)
    assert pool.retired(reason) > 0 and pool.retired("stray_output") == 0


def test_a_call_that_ends_during_a_stop_is_saved_too(sandbox):
    pool = sandbox.serve(*ONE, "--shutdown-timeout", "1m", *RECORDER)
    client = pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    kill(pool.pid, signal.SIGTERM)
    pool.await_log("stopping")
    client.ask("SEND", lease, "mine")
    client.ask("CHECKIN", lease)
    assert (pool.process.wait(TIMEOUT), records(sandbox)) == (0, ["mine"])


def test_a_longer_exit_timeout_is_not_cut_short_by_the_stop_timeout(sandbox):
    pool = sandbox.serve(*ONE, *PATIENT, "--stop-timeout", "10ms",
                         "--shell", "cat; sleep 1.5; echo saved > records")
    pool.stop()
    assert records(sandbox) == ["saved"]


def test_an_exit_timeout_of_0_signals_at_once(sandbox):
    pool = sandbox.serve(*ONE, "--exit-timeout", 0,
                         "--shell", "cat; sleep 0.7; echo saved > records")
    pool.call("x")
    pool.stop()
    assert records(sandbox) == []


def test_a_worker_that_outlives_its_stdin_gets_sigterm_and_then_its_stop_timeout(sandbox):
    pool = sandbox.serve(*ONE, "--stop-timeout", "1m", "--shell", """
        trap 'sleep 0.1; echo tidied >> records; exit' TERM
        cat; sleep 0.02; echo saved >> records; sleep 999 & wait""")
    pool.call("x")
    pool.stop()
    assert records(sandbox) == ["saved", "tidied"]


@pytest.mark.parametrize("reason, words", [
    ("call_timeout", ["SEND", "mute", "TIMEOUT", 50]),
    ("bad_reply", ["SEND", r"out one\ntwo\n; mute"]),
    ("stray_output", ["SEND", r"out one\n; await go; two"]),
    ("holder_failed", ["CHECKIN", "FAIL"]),
], ids=["timeout", "bad reply", "stray", "FAIL"])
def test_a_faulty_worker_is_not_waited_for(sandbox, reason, words):
    pool = sandbox.serve(*ONE, *PATIENT, "--trust-replies", *LINGERER)
    client = pool.client()
    lease, pid, _ = client.ask("CHECKOUT", "default")
    client.ask("SEND", lease, "loaded")
    client.send(words[0], lease, *words[1:]).receive()
    sandbox.write("go", "")
    eventually(lambda: not alive(pid))
    assert pool.retired(reason) == 1


def test_a_call_that_a_stop_cuts_off_is_not_waited_for_again(serve):
    pool = serve(*ONE, *PATIENT, "--shutdown-timeout", "100ms", "--", *PUPPET)
    pool.client().send("CALL", "default", "note ran; sleep 999")
    eventually((pool.sandbox.path / "ran").exists)
    pool.stop()


def test_a_server_is_not_waited_for(serve):
    pool = serve(*ONE, "--log-level", "debug", "--worker-socket", "systemd", "--shell",
                 "trap 'echo signalled; exit' TERM; echo up; cat; sleep 0.9; echo finished")
    pool.await_log("up")
    pool.stop()
    assert "signalled" in pool.log() and "finished" not in pool.log()


def test_a_second_signal_ends_the_wait(sandbox):
    pool = sandbox.serve(*ONE, *PATIENT, *LINGERER)
    kill(pool.pid, signal.SIGTERM)
    pool.await_status(stopping=1)
    pool.stop()
    eventually(lambda: not sandbox.processes())


# The first to start serves, once the second is loading. That one complains of its signal.
COMPLAINER = """import os, signal, sys, time
try:
    os.mkdir("first")
except FileExistsError:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("cut short"))
    print("loading", file=sys.stderr)
    os.mkdir("second")
    time.sleep(999)
while not os.path.exists("second"):
    time.sleep(0.01)
def same(value):
    return value
"""


@pytest.mark.parametrize("level, shown", [("warn", False), ("debug", True)])
def test_a_complaint_of_being_stopped_while_loading_is_no_warning(sandbox, level, shown):
    sandbox.write("f.py", COMPLAINER)
    result = sandbox.procpool("map", "-j2", "--log-level", level, "--interpreter", PYTHON,
                              "--function", "f.py:same", input="1\n")
    assert result.stdout == "1\n" and "output: loading" in result.stderr
    assert ("cut short" in result.stderr) == shown


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("flags", [["--exit-timeout", 0], ["--exit-timeout", "50ms"]])
def test_only_a_worker_that_was_used_has_its_last_words_logged(serve, used, flags):
    pool = serve(*ONE, *flags, "--ready-output", "up", "--shell",
                 "trap 'echo cut short >&2; exit' TERM; echo up; cat; while :; do sleep 0.05; done")
    assert not used or pool.call("x") == "x"
    pool.stop()
    assert ("cut short" in pool.log()) == used


def test_a_reply_is_whole_though_its_worker_exits_without_reading(sandbox, serve):
    """A daemon keeps its stdin open, so the exit is all that the supervisor sees."""
    pool = serve(*ONE, "--framing", "eof", "--shell", """exec 5<&0
        setsid sh -c ': > left; exec sleep 999' <&5 &
        until [ -e go ]; do sleep 0.01; done; rm go; printf %060000d 0""")
    pid, = pool.pids()
    client = pool.client().send("CALL", "default", "unread")
    eventually(lambda: pool.status()["busy"] == 1 and (sandbox.path / "left").exists())
    with pool.paused():
        sandbox.write("go", "")
        eventually(lambda: not alive(pid))
    assert len(client.receive()) == 60_000
