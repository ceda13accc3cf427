"""What RFC 9110 and 9112 ask of the HTTP door, and what real clients and checks rely on."""
import json

import pytest
from harness import MEGABYTE, ONE, PUPPET, PYTHON, SANITIZED, eventually, peak_memory
from http_clients import EVENTS, Site, post
KEY = {"Idempotency-Key": "k"}
ASYNC = {"Prefer": "respond-async"}

READ_WITH_REQUESTS = """
import requests, sys
print(requests.post(sys.argv[1], "café".encode()).text)
stream = requests.post(sys.argv[1], "café".encode(), headers={"Accept": "text/event-stream"})
print(stream.text.splitlines()[0])
"""


def echo(sandbox, data, *flags):
    sandbox.write("same.py", "def same(x): return x")
    return Site(sandbox, *ONE, "--function", "same.py:same", "--interpreter", PYTHON,
                "--data", data, *flags)


def test_python_requests_reads_text_and_events_as_utf8(sandbox, need):
    need(check=[PYTHON, "-c", "import requests"])
    site = echo(sandbox, "text")
    result = sandbox.run(PYTHON, "-c", READ_WITH_REQUESTS, site.url + "/call")
    assert result.stdout == "café\ndata: café\n"


def test_a_path_may_be_percent_encoded(sandbox):
    site = Site(sandbox, *ONE, "--", "cat")
    for path in ("/call/%64efault", "/%63all", site.url + "/ca%6C%6c/default?wait=1s"):
        assert site.call("x", path).text == "x"
    assert site.get("/ready/d%65fault").status == 200
    assert site.call("x", "/call/%2564efault").problem == (404, "NOPOOL")
    assert site.call("x", "/call/a%0D%0Ab%00%ff").problem == (404, "NOPOOL")
    assert site.call("x", "/call%2Fdefault").problem == (404, "BADREQUEST")
    assert site.call("x", "/call/%6").problem == (400, "BADREQUEST")


def test_the_weights_of_accept_choose_between_a_reply_and_events(sandbox):
    site = echo(sandbox, "json")

    def chosen(*accepts):
        answer = site.raw(post("1", "/call", *(f"Accept: {each}" for each in accepts))).receive()
        return answer.headers.get_content_type()
    assert chosen("application/json, text/event-stream;q=0.1") == "application/json"
    assert chosen("text/event-stream;q=0.1", "*/*") == "application/json"
    assert chosen("application/json, text/event-stream") == "text/event-stream"
    assert chosen("text/html", "text/event-stream;q=0.1") == "text/event-stream"


def test_a_request_with_two_hosts_does_not_run(sandbox):
    site = Site(sandbox, *ONE, "--", "cat")
    assert site.raw(post("x", "/call", "Host: y")).receive().problem == (400, "BADREQUEST")
    assert site.pool.status()["checkouts"] == 0
    assert site.raw(b"GET /health HTTP/1.1\r\n\r\n").receive().status == 200


@pytest.mark.large
def test_events_of_nothing_but_newlines_stay_within_the_budget(sandbox):
    site = echo(sandbox, "bytes", "--max-buffered", "32M")
    lines = 15 * MEGABYTE
    response = site.raw(post("\n" * lines, "/call", "Accept: text/event-stream")).begin()
    # Nothing more is read for now, and others are served. The worker's shared memory soon goes.
    eventually(lambda: site.pool.metrics()["procpool_buffered_bytes"] < 17 * MEGABYTE)
    assert site.call("x", headers=EVENTS).events == [("message", "x"), ("done", "")]
    whole = response.read() == b"data: \n" * (lines + 1) + b"\nevent: done\ndata: \n\n"
    assert whole
    assert SANITIZED or peak_memory(site.pool.pid) < 100 * MEGABYTE


def test_a_check_can_count_a_cold_pool_as_ready(sandbox):
    site = Site(sandbox, "--size", 0, "--max-overflow", 1, "--overflow-linger", 0,
                "--shell", "test -e broken || exec cat")
    assert site.get("/ready").problem == (503, "UNAVAILABLE")
    assert site.get("/ready?cold=ok").text == site.get("/ready/default?t=1&cold=ok").text

    sandbox.write("broken", "")
    assert site.call("x").problem == (503, "UNAVAILABLE")
    eventually(lambda: site.get("/ready?cold=ok").status == 503)
    (sandbox.path / "broken").unlink()
    # It mends with no call, which a balancer would not send.
    eventually(lambda: site.pool.retired("overflow"))
    eventually(lambda: site.get("/ready?cold=ok").status == 200)


def test_a_key_that_the_pool_cannot_honour_is_refused(sandbox):
    site = Site(sandbox, *ONE, "--", "cat")
    for headers in (KEY, {**KEY, **ASYNC}, {**KEY, **EVENTS}):
        answer = site.call("x", headers=headers)
        assert answer.problem == (400, "BADREQUEST") and b"--keep-results" in answer.body
    assert site.pool.status()["checkouts"] == 0
    assert site.call("x", headers=ASYNC).text == "x"


def test_keep_results_0_ignores_the_header_and_keeps_no_call(sandbox):
    site = Site(sandbox, *ONE, "--keep-results", 0, "--", "cat")
    for headers in (KEY, KEY, ASYNC, {**KEY, **ASYNC}):
        assert site.call("x", headers=headers).text == "x"
    assert site.call("x", headers={**KEY, **EVENTS}).events == [("message", "x"), ("done", "")]
    for code, words in [("BADREQUEST", ["CALL", "default", "x", "ONCE", "k"]),
                        ("BADREQUEST", ["SUBMIT", "default", "x"]), ("NOCALL", ["RESULT", "t"])]:
        assert "--keep-results above 0" in site.pool.client().refused(code, *words)
    status = site.pool.status()
    assert (status["calls"], status["kept"]) == (5, 0)


def test_a_callers_timeout_can_only_shorten_the_pools(sandbox):
    site = Site(sandbox, *ONE, "--keep-results", "1h", "--call-timeout", "1m", "--", *PUPPET)
    for timeout in ("60001ms", "forever"):
        for headers in ({}, KEY, ASYNC, EVENTS):
            answer = site.call("x", f"/call?timeout={timeout}", headers)
            assert answer.problem == (400, "BADREQUEST") and b"raise --call-timeout" in answer.body
    assert site.pool.status()["checkouts"] == 0
    assert site.call("x", "/call?timeout=1m").text == "x"
    assert site.pool.call("x", "TIMEOUT", "FOREVER") == "x"
    assert site.call("await never", "/call?timeout=20ms").problem == (504, "CALLTIMEOUT")


def test_a_pool_without_a_time_limit_takes_any_timeout(sandbox):
    site = Site(sandbox, *ONE, "--call-timeout", "forever", "--", "cat")
    assert site.call("x", "/call?timeout=forever").text == "x"


@pytest.mark.parametrize("flags, body", [(["--function", "parts.py:parts"], b"\x89PNG"),
                                         (["--framing", "eof", "--", "cat"], b"text\xe2\x82")],
                         ids=["a part", "the end of the output"])
def test_events_fail_rather_than_spoil_bytes_that_are_not_text(sandbox, flags, body):
    sandbox.write("parts.py", "def parts(x): yield from (b'text', x, b'more')")
    function = ["--interpreter", PYTHON, "--data", "bytes"] if "--function" in flags else []
    site = Site(sandbox, *ONE, *function, *flags)
    first, (name, data) = site.call(body, headers=EVENTS).events
    assert (first, name, json.loads(data)["code"]) == (("message", "text"), "error", "BADREPLY")
    assert body in site.call(body).body


def test_an_error_keeps_its_code_when_memory_runs_out(sandbox):
    sandbox.write("no.py", "import os, time\n"
                           "def no(x, call):\n"
                           "    while not os.path.exists('go'): time.sleep(0.005)\n"
                           "    call.reject('no ' * 400)\n")
    site = Site(sandbox, *ONE, "--function", "no.py:no", "--interpreter", PYTHON,
                "--keep-results", "1h", "--max-buffered", "256k", "--call-timeout", "forever")
    followers = []
    for _ in range(6):
        followers += [site.raw(post("1", "/call", "Idempotency-Key: k")) for _ in range(60)]
        eventually(lambda: site.pool.metrics()["procpool_clients"] == len(followers) + 1)
        site.await_buffered(lambda held: held < 1000)
    sandbox.write("go", "")
    assert {each.receive().problem for each in followers} == {(400, "REJECTED")}
