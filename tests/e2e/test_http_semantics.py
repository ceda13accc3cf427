"""What RFC 9110 and 9112 ask of the HTTP door, and what real clients and checks rely on."""
import pytest
from harness import MEGABYTE, ONE, PYTHON, SANITIZED, eventually, peak_memory
from http_clients import EVENTS, Site, post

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
    # Nothing more is read for now, and others are served.
    assert site.pool.metrics()["procpool_buffered_bytes"] < 17 * MEGABYTE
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
