"""What a pool does for someone who gives it no more flags than it needs."""
import getpass
import json

import pytest
from confining import confined, confining
from harness import ONE, PUPPET, PYTHON, eventually

FUNCTIONS = """
import os, sys, time

def pid(_):
    return os.getpid()

def run(code):
    exec(code)

def patient(seconds, call):
    print("about to wait", file=sys.stderr)
    end = time.monotonic() + seconds
    while time.monotonic() < end and not call.cancelled:
        time.sleep(0.01)
    with open("ended", "a") as file:
        print(call.cancelled, file=file)
    return os.getpid()

def stubborn(_, call):
    time.sleep(999)

def drip(count):
    for _ in range(count):
        time.sleep(0.05)
        yield 0
"""


@pytest.fixture
def function(sandbox):
    sandbox.write("f.py", FUNCTIONS)
    return lambda name: ["--interpreter", PYTHON, "--function", f"f.py:{name}"]


def read_stream(client, request):
    """The number of parts, and what came after them."""
    token, parts = client.ask("STREAM", "default", request), 0
    while isinstance(last := client.send("NEXT", token).receive(), str):
        parts += 1
    return parts, last


@pytest.mark.parametrize("flags, overflow", [
    (["--size", 2], 0), (["--size", 0], 10), (["--size", 2, "--max-overflow", 3], 3)])
def test_a_function_has_no_overflow_unless_it_needs_some(sandbox, function, flags, overflow):
    said = sandbox.procpool("serve", "--check", *flags, *function("pid")).stdout
    assert said.endswith(f"max overflow {overflow}\n")


def test_any_other_pool_has_poolboys(sandbox):
    assert sandbox.procpool("serve", "--check", "--", "cat").stdout.endswith("max overflow 10\n")


def test_a_function_is_told_of_the_call_timeout_and_may_stay(sandbox, serve, function):
    pool = serve(*ONE, "--call-timeout", "1s", "--drain-timeout", "1m", *function("patient"))
    pid, = pool.pids()
    assert "within 1s" in pool.client().refused("CALLTIMEOUT", "CALL", "default", "999")
    assert pool.call("0") == str(pid)
    assert (sandbox.path / "ended").read_text().split() == ["True", "False"]


def test_one_that_does_not_listen_is_replaced(serve, function):
    pool = serve(*ONE, "--call-timeout", "100ms", "--drain-timeout", "100ms", *function("stubborn"))
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "0")
    eventually(lambda: pool.retired("call_timeout") == 1)
    assert pool.await_rest()["failures"] == 1


def test_a_callers_own_timeout_quotes_stderr(serve, function):
    pool = serve(*ONE, *function("patient"))
    assert "about to wait" in pool.client().refused("CALLTIMEOUT", "CALL", "default", "999",
                                                    "TIMEOUT", 1500)


def test_a_slow_event_has_the_calls_id_and_size_but_not_its_request(serve):
    pool = serve(*ONE, "--slow-call", "10ms", "--log-format", "json", "--", *PUPPET)
    pool.client().send("CALL", "default", "set s3cret; sleep 999", "ID", "mine")
    pool.await_log('"slow"')
    slow, = [event for event in map(json.loads, pool.log().splitlines())
             if event["event"] == "slow"]
    assert slow["id"] == "mine" and "21 bytes" in slow["message"] and "s3cret" not in pool.log()


@pytest.mark.parametrize("flags, workers", [
    ([], 3), (["--preload"], 3), (["--max-uses", 0], 1), (["--batch", 2], 1)])
def test_each_confined_request_gets_a_new_worker(sandbox, function, flags, workers):
    pool = confined(sandbox, *flags, *function("pid"))
    assert len({pool.call("0") for _ in range(3)}) == workers
    pool.stop()
    assert pool.log().count("--preload makes that quick") == (0 if flags else 1)


def test_a_confined_stream_has_the_call_timeout_in_all(sandbox, function):
    pool = confined(sandbox, "--call-timeout", "1s", *function("drip"))
    parts, last = read_stream(pool.client(), "200")
    assert parts < 200 and last.code == "CALLTIMEOUT"


def test_unless_it_has_a_lease_timeout(sandbox, function):
    pool = confined(sandbox, "--call-timeout", "2s", "--lease-timeout", "1m", *function("drip"))
    assert read_stream(pool.client(), "50") == (50, None)


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["cold", "forked"])
def test_a_confined_request_that_refills_its_pipe_runs_once(sandbox, function, preload):
    (sandbox.path / "out").mkdir()
    pool = confined(sandbox, *preload, "--allow-write", "out", "--data", "text", *function("run"))
    pool.client().refused("CRASHED", "CALL", "default", """if True:
        open("out/runs", "a", buffering=1).write("ran\\n")
        try:
            os.write(os.open("/proc/self/fd/3", os.O_WRONLY), bytes(4096))
        finally:
            os._exit(1)""")
    assert (sandbox.path / "out/runs").read_text() == "ran\n"
    assert pool.await_rest()["failed_starts"] == 0


@pytest.mark.parametrize("preset, program", [("chromium", "chromium"), ("libreoffice", "soffice")])
def test_a_preset_with_an_open_port_needs_a_user(sandbox, need, preset, program):
    need(program)
    check = ["serve", "--check", "--preset", preset]
    said = sandbox.procpool(*check, status=78).stderr
    assert "every local user" in said and "--user" in said
    sandbox.procpool(*check, "--user", getpass.getuser())


@pytest.mark.parametrize("preset, program", [("sqlite3", "sqlite3"), ("exiftool", "exiftool"),
                                             ("graphicsmagick", "gm")])
def test_a_preset_that_runs_requests_needs_a_guard_on_an_http_port(sandbox, need, preset, program):
    need(program)
    sandbox.write("tokens", "0123456789abcdef\n")
    check = ["serve", "--check", "--preset", preset, "--http"]
    assert "--http-token-file" in sandbox.procpool(*check, 8000, status=78).stderr
    for safe in ([8000, "--http-token-file", "tokens"], [8000, "--http-open"], ["http.sock"],
                 [8000, *confining(sandbox)]):
        sandbox.procpool(*check, *safe)
