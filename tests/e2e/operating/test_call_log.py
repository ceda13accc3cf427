"""What the log says of each call, and what a caller is told of a failure."""
import json
import re

import pytest
from harness import ONE, PYTHON, eventually
from http_clients import EVENTS, Site, post
from queueing import held
from resp import as_map, encode
from tagging import NUMBERED

JSON = ["--log-format", "json"]
BUGGY = """
def f(text):
    print("looking at", text)
    if text != "fine":
        raise ValueError(text)
"""


def buggy(sandbox, *flags):
    sandbox.write("f.py", BUGGY)
    return Site(sandbox, *ONE, *flags, "--interpreter", PYTHON, "--function", "f.py:f")


def calls(pool):
    """Stops the supervisor, and gives its call events by id. No call may have two."""
    pool.stop()
    events = [json.loads(line) for line in pool.log().splitlines() if '"event":"call"' in line]
    by_id = {event["id"]: event for event in events}
    assert len(by_id) == len(events)
    return by_id


def outcomes(pool):
    return {name: (event["level"], event["code"]) for name, event in calls(pool).items()}


@pytest.mark.parametrize("form", ["text", "json"])
def test_one_grep_for_the_id_gives_the_outcome_the_traceback_and_the_prints(sandbox, form):
    site = buggy(sandbox, "--log-format", form)
    answers = [site.call(json.dumps(text)) for text in ["fine", "first", "second", "fine"]]
    site.pool.stop()
    for answer, mine, other in [(answers[1], "first", "second"), (answers[2], "second", "first")]:
        lines = sandbox.run("grep", json.loads(answer.body)["id"], site.pool.log_path).stdout
        outcome, = [line for line in lines.splitlines() if "FAILED" in line]
        assert all(part in outcome for part in ["error", f"ValueError: {mine}", "Traceback",
                                                "line 5, in f", "wait_ms", "run_ms"])
        assert f"looking at {mine}" in lines and other not in lines and "fine" not in lines


def test_each_way_to_fail_is_one_event(serve):
    pool = serve(*ONE, *JSON, "--max-request", 40, *NUMBERED)
    client, pid = pool.client(), min(pool.pids())
    assert client.call("fine", "ID", "fine") == "fine"
    client.refused("FAILED", "CALL", "default", "send error a\\b\nc\nd", "ID", "bug")
    client.refused("REJECTED", "CALL", "default", "send reject 400 no", "ID", "rejected")
    client.refused("BADREQUEST", "CALL", "default", "x" * 41, "ID", "large")
    client.refused("BADREQUEST", "CALL", "default", "x", "PARAM", "a", 1, "ID", "param")
    client.refused("CALLTIMEOUT", "CALL", "default", "cancelled", "TIMEOUT", 30, "ID", "slow")
    with held(pool):
        client.refused("WAITTIMEOUT", "CALL", "default", "x", "WAIT", 30, "ID", "waited")
    stream = client.ask("STREAM", "default", "send error x", "ID", "stream")
    client.refused("FAILED", "NEXT", stream)
    client.refused("CRASHED", "CALL", "default", "exit 3", "ID", "crash")
    events = calls(pool)
    assert {name: (event["level"], event["code"]) for name, event in events.items()} == {
        "bug": ("error", "FAILED"), "rejected": ("info", "REJECTED"),
        "large": ("error", "BADREQUEST"), "param": ("error", "BADREQUEST"),
        "slow": ("error", "CALLTIMEOUT"), "waited": ("error", "WAITTIMEOUT"),
        "stream": ("error", "FAILED"), "crash": ("error", "CRASHED")}
    bug, waited = events["bug"], events["waited"]
    assert bug["message"].endswith("a\\b") and (bug["details"], bug["pid"]) == ("c\nd", pid)
    assert waited["wait_ms"] >= 29 and waited["run_ms"] == 0 and "pid" not in waited
    assert events["slow"]["run_ms"] > 0


def test_the_sends_of_a_lease_are_logged_as_calls_are(serve):
    pool = serve(*ONE, *JSON, "--log-calls", *NUMBERED)
    client = pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    sends = {"fine": "x", "bug": "send error x", "crash": "exit 3", "behind": "x"}
    client.socket.sendall(b"".join(encode("SEND", lease, request, "ID", name)
                                   for name, request in sends.items()))
    assert [client.receive() for _ in sends][0] == pool.call("x", "ID", "call")
    assert outcomes(pool) == {
        "fine": ("info", "OK"), "bug": ("error", "FAILED"), "crash": ("error", "CRASHED"),
        "behind": ("error", "NOLEASE"), "call": ("info", "OK")}


def test_a_caller_that_leaves_leaves_a_trace(sandbox):
    site = Site(sandbox, *ONE, *JSON, "--wait-timeout", "forever", *NUMBERED)
    pool = site.pool
    running = pool.client().send("CALL", "default", "cancelled; send error x", "ID", "running")
    pool.await_status(busy=1)
    waiting = site.raw(post("x", "/call", "X-Request-Id: waiting"))
    pool.await_status(waiting=1)
    waiting.close()
    pool.await_status(waiting=0)
    running.close()
    holder = pool.client()
    holder.send("SEND", holder.ask("CHECKOUT", "default")[0], "note began; mute", "ID", "leased")
    eventually((sandbox.path / "began").exists)
    holder.close()
    pool.await_rest()
    assert outcomes(pool) == dict.fromkeys(["running", "waiting", "leased"], ("info", "CANCELLED"))


def test_a_flood_of_refusals_is_cut_short_and_crowds_out_nothing(serve):
    pool = serve(*ONE, *JSON, *NUMBERED)
    client = pool.client()
    with held(pool):
        for _ in range(20):
            client.socket.sendall(encode("CALL", "default", "x", "NOWAIT") * 500)
            assert all(client.receive().code == "FULL" for _ in range(500))
    client.refused("FAILED", "CALL", "default", "send error x", "ID", "bug")
    assert pool.status()["refusals"] == 10_000
    logged = outcomes(pool)
    assert logged.pop("bug") == ("error", "FAILED")
    assert 100 <= len(logged) <= 100 * (pool.log().count("over 100 calls were refused") + 1) < 9000


def test_a_follower_gets_the_failed_calls(serve):
    pool = serve(*ONE, *NUMBERED)
    follower = pool.client(admin=True)
    follower.ask("EVENTS")
    pool.call("fine")
    pool.client().refused("FAILED", "CALL", "default", "send error x", "ID", "bug")
    event = as_map(follower.receive())
    assert (event["event"], event["id"], event["code"]) == ("call", "bug", "FAILED")


def test_map_does_not_show_a_failure_twice(sandbox):
    sandbox.write("f.py", "def f(n): return 1 // n")
    result = sandbox.procpool("map", "--interpreter", PYTHON, "--function", "f.py:f", input="0\n",
                              status=None)
    assert "ZeroDivisionError" in result.stderr and "run_ms" not in result.stderr


def test_a_message_that_looks_like_a_label_is_whole_over_http(sandbox):
    detail = json.loads(buggy(sandbox).call('"bad input; details: x"').body)["detail"]
    assert detail.endswith("ValueError: bad input; details: x")


def test_what_a_failed_program_printed_goes_to_the_log_and_never_over_http(sandbox):
    site = Site(sandbox, *ONE, "--framing", "eof", "--shell", "cat; echo secret; exit 3")
    answer = site.call("x")
    assert answer.problem == (422, "FAILED") and b"secret" not in answer.body
    assert "secret" not in site.call("x", headers=EVENTS).events[-1][1]
    eventually(lambda: re.search(f"id={answer.headers['X-Request-Id']} call code=FAILED .*secret",
                                 site.pool.log()))


def test_private_errors_tell_only_the_code_and_the_id(sandbox):
    site = Site(sandbox, *ONE, "--private-errors", *NUMBERED)
    for request, target, status, code in [("send error secret", "/call", 500, "FAILED"),
                                          ("cancelled", "/call?timeout=1ms", 504, "CALLTIMEOUT"),
                                          ("x", "/call/other", 404, "NOPOOL")]:
        answer = site.call(request, target, {"X-Request-Id": "mine"})
        fields = json.loads(answer.body)
        assert fields.pop("title") and answer.status == status
        assert fields == {"status": status, "code": code, "id": "mine"}
    name, error = site.call("send error secret", headers=EVENTS).events[-1]
    assert name == "error" and set(json.loads(error)) == {"title", "status", "code", "id"}
    assert b"too wide" in site.call("send reject 400 too wide").body
    assert b"width" in site.call("x", "/call?width=1").body
    assert "secret" in site.pool.client().refused("FAILED", "CALL", "default", "send error secret")
    site.pool.await_log("secret")


def explained(client):
    """The attribute before an error, and the error."""
    head = client.input.readline()
    assert head.startswith(b"|")
    return as_map([client.receive() for _ in range(2 * int(head[1:]))]), client.receive()


@pytest.mark.parametrize("version", [2, 3])
def test_explain_puts_the_fields_before_each_error(serve, version):
    client = serve(*ONE, *NUMBERED).client()
    client.ask("HELLO", version)
    assert "; details: b\\nc" in client.refused("FAILED", "CALL", "default", "send error a\nb\nc")
    assert client.ask("EXPLAIN") == "OK" and client.call("fine") == "fine"
    fields, error = explained(client.send("CALL", "default", "send batch-error a\nb\nc"))
    assert error.code == "FAILED" and fields.pop("summary").endswith(" a")
    assert fields == {"cause": "batch", "details": "b\nc", "stderr": ""}
    fields, error = explained(client.send("NONSENSE"))
    assert str(error) == "ERR " + fields.pop("summary") and not any(fields.values())


def test_explain_gives_the_stderr_of_a_crash_as_it_was_written(serve):
    client = serve(*ONE, "--shell", r"read x; printf 'a\\b\nc' >&2; exit 3").client()
    client.ask("EXPLAIN")
    fields, error = explained(client.send("CALL", "default", "x"))
    assert error.code == "CRASHED" and "status 3" in fields["summary"]
    assert (fields["stderr"], fields["reason"], fields["exit_status"]) == ("a\\b\nc", "crashed", 3)


def test_a_silent_stream_gets_comments_but_a_waiting_one_keeps_its_status(sandbox):
    site = Site(sandbox, "--size", 2, "--max-overflow", 0, "--call-timeout", "forever",
                "--wait-timeout", "forever", *NUMBERED)
    accept = "Accept: text/event-stream"
    streams = [site.raw(post(request, "/call", accept))
               for request in ["await go; last", "send part first; await go; last"]]
    site.pool.await_status(busy=2)
    waiting = site.raw(post("x", "/call?wait=11s", accept))
    silent, begun = [stream.begin() for stream in streams]
    assert silent.read(3) == b":\n\n" and begun.read(16) == b"data: first\n\n:\n\n"
    assert waiting.receive().problem == (503, "WAITTIMEOUT")
    sandbox.write("go", "")
    for response in silent, begun:
        assert response.read().lstrip(b":\n") == b"data: last\n\nevent: done\ndata: \n\n"
