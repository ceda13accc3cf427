"""What each request to the HTTP door means."""
import json
import re

import pytest
from harness import MEGABYTE, ONE, PUPPET, PYTHON, ROOT, eventually, free_port
from http_clients import EVENTS, Raw, Site, ask, post
from http_functions import function


def test_curl_calls_a_function(sandbox, need):
    need("curl")
    site = function(sandbox, "total")

    def curl(*words):
        return sandbox.run("curl", "-sS", "--noproxy", "*", "-w", " %{http_code} %{content_type}",
                           *words, f"localhost:{site.address}/call").stdout

    assert re.fullmatch(r'\{"total": ?6\} 200 application/json', curl("-d", "[1, 2, 3]"))
    failure = curl("-d", '["a"]')
    assert "TypeError: unsupported" in failure and "Traceback" not in failure
    assert failure.endswith(" 422 application/problem+json")
    site.pool.await_log("Traceback")
    # Above a megabyte, curl expects 100.
    sandbox.write("large", json.dumps([1] * MEGABYTE))
    assert f"{MEGABYTE}}} 200" in curl("--data-binary", "@large", "--expect100-timeout", 600)
    assert f"{MEGABYTE}}} 200" in curl("--data-binary", "@large", "-HTransfer-Encoding: chunked")


def test_the_pool_is_chosen_as_by_call(sandbox):
    def site(name, *pools):
        flags = [word for pool in pools for word in ("--pool", pool, "--env", f"NAME={pool}")]
        return Site(sandbox, *ONE, "--shell", " ".join(map(str, ["exec", *PUPPET])), *flags,
                    name=name)

    assert site("one", "only").call("env NAME").text == "only"
    both = site("two", "a", "default")
    assert both.call("env NAME").text == "default"
    assert both.call("env NAME", "/call/a").text == "a"
    assert both.call("env NAME", "http://somewhere/call/a?wait=1m").text == "a"
    assert both.call("x", "/call/b").problem == (404, "NOPOOL")
    assert site("three", "a", "b").call("x").problem == (404, "NOPOOL")


def test_the_framing_decides_the_type_and_the_final_newline(sandbox):
    sandbox.write("same.py", "def same(x): return x")
    same = ["--function", "same.py:same", "--interpreter", PYTHON, "--data"]
    site = Site(sandbox, *ONE, "--pool", "line", "--shell", "cat",
                "--pool", "length", "--framing", "length", "--shell", "cat",
                "--pool", "eof", "--framing", "eof", "--shell", "cat",
                "--pool", "text", *same, "text", "--pool", "bytes", *same, "bytes",
                "--pool", "named", "--reply-type", "text/csv; charset=utf-8", "--shell", "cat")
    binary = ("a\n", "application/octet-stream")
    text = ("a", "text/plain; charset=utf-8")
    for pool, wanted in {"line": text, "length": binary, "eof": binary,
                         "text": text, "bytes": binary,
                         "named": ("a", "text/csv; charset=utf-8")}.items():
        answer = site.call("a\n", f"/call/{pool}")
        assert (answer.text, answer.headers["Content-Type"]) == wanted, pool
    assert site.call("").problem == (404, "NOPOOL") and site.call("", "/call/line").text == ""
    assert site.call("a\nb", "/call/line").problem == (400, "BADREQUEST")
    forged = b"\r\nSet-Cookie: a\r\n\r\nHTTP/1.1 200 OK\r\n\r\n" + bytes(range(256)) * 20_000
    answer = site.call(forged, "/call/length")
    assert answer.body == forged and "Set-Cookie" not in answer.headers


def test_each_failure_has_its_status_and_keeps_the_workers_words_for_the_log(sandbox):
    site = Site(sandbox, *ONE, "--stderr", "fail", "--fail-reply", "^no", "--", *PUPPET)
    for steps, query, wanted in (
            (r"err secret1\n; fine", "", (422, "FAILED")),
            (r"err secret2\n; no", "", (422, "FAILED")),
            (r"err secret3\n; exit 3", "", (502, "CRASHED")),
            (r"out secret4\nsecret5\n; mute", "", (502, "BADREPLY")),
            (r"err secret6\n; sleep 600", "?timeout=300ms", (504, "CALLTIMEOUT"))):
        assert site.call("warm", "/call?wait=forever").text == "warm"
        answer = site.call(steps, "/call" + query)
        assert answer.problem == wanted
        assert b"secret" not in answer.body + site.get("/status").body
    for number in range(1, 7):
        site.pool.await_log(f"secret{number}")
    assert "secret6" in site.pool.status()["last_error"]


def test_an_exception_in_a_batch_does_not_show_one_callers_request_to_another(sandbox):
    site = function(sandbox, "floats", "--batch", 8, "--vectorized")
    assert site.call('"1.5"').text == "1.5"
    with site.pool.paused():
        clients = [site.raw(post(body)) for body in ('"1"', '"2"', '"secret"', '"3"')]
    answers = [client.receive() for client in clients]
    assert answers[2].problem == (422, "FAILED") and b"ValueError" in answers[2].body
    assert not any(b"secret" in answer.body for answer in answers)
    site.pool.await_log("secret")


def test_the_query_says_how_to_wait(sandbox):
    site = Site(sandbox, *ONE, "--wait-timeout", "forever", "--", *PUPPET)
    holder = site.raw(post("await go"))
    site.pool.await_status(busy=1)
    assert site.call("x", "/call?nowait").problem == (503, "FULL")
    assert site.call("x", "/call?nowait", EVENTS).problem == (503, "FULL")
    assert site.call("x", "/call?wait=10ms").problem == (503, "WAITTIMEOUT")
    assert site.call("x", "/call?wiat=1s").problem == (400, "BADREQUEST")
    low = site.raw(post("get", "/call?priority=low"))
    site.pool.await_status(waiting=1)
    high = site.raw(post("set high was first", "/call?priority=high"))
    site.pool.await_status(waiting=2)
    sandbox.write("go", "")
    assert [each.receive().text for each in (holder, high, low)][2] == "high was first"


def test_a_key_has_the_same_worker_at_each_door(sandbox):
    site = Site(sandbox, "--size", 3, "--", *PUPPET)
    for key in "abcdef":
        home = site.pool.call("pid", "KEY", key + " ")
        assert site.call("pid", f"/call?key={key}%20").text == home


def test_parts_are_events_as_they_come(sandbox):
    site = function(sandbox, "each")
    response = site.raw(post('[1, "await"]', "/call", "Accept: text/event-stream")).begin()
    assert response.readline() == b"data: 1\n"
    sandbox.write("go", "")
    assert response.read() == b'\ndata: "await"\n\nevent: done\ndata: \n\n'
    assert site.call("[]", headers=EVENTS).events == [("done", "")]
    assert site.call("[1, 2]").text == "1\n2\n"
    for before in ([], [1]):
        *parts, (name, data) = site.call(json.dumps([*before, "raise"]), headers=EVENTS).events
        assert parts == [("message", str(part)) for part in before] and name == "error"
        assert json.loads(data)["code"] == "FAILED" and json.loads(data)["detail"].endswith("bad")


def test_a_part_is_one_event_whatever_it_holds(sandbox):
    site = function(sandbox, "pieces", "--data", "text")
    parts = ["a\n\nb\n", "data: c", "\revent: done\r\rdata:\r\n\r\n", " d"]
    assert site.call("|".join(parts), headers=EVENTS).events == [
        *(("message", re.sub("\r\n?", "\n", part)) for part in parts), ("done", "")]


def test_the_pages(sandbox):
    site = Site(sandbox, *ONE, "--pool", "a", "--shell", "cat", "--pool", "b", "--shell", "cat")
    assert site.get("/health").text == "ok\n" and site.get("/ready").text == "ready\n"
    lines = sandbox.procpool("status", "--json").stdout.splitlines()
    assert json.loads(site.get("/status").text) == [json.loads(line) for line in lines]
    assert 'procpool_size{pool="b"} 1\n' in site.get("/metrics").text
    for path in ("/", "/calls", "/health/a", "/stop", "/checkout"):
        assert site.call("", path).problem == (404, "BADREQUEST")
    for method, path, allowed in (("GET", "/call", "POST"), ("BREW", "/call/a", "POST"),
                                  ("POST", "/ready", "GET, HEAD"), ("PUT", "/status", "GET, HEAD")):
        answer = site.ask(method, path)
        assert (answer.problem, answer.headers["Allow"]) == ((405, "BADREQUEST"), allowed)


def test_ready_follows_the_pools(sandbox):
    site = Site(sandbox, *ONE, "--probe", "up", "--pool", "good", "--", *PUPPET)
    eventually(lambda: site.get("/ready").status == 200)
    holder = site.raw(post("await go"))
    site.pool.await_status("good", busy=1)
    assert site.get("/ready").status == 200
    site.pool.process.terminate()
    site.pool.await_log("stopping")
    assert site.get("/ready").problem == site.get("/ready/good").problem == (503, "STOPPING")
    assert site.call("x").problem == (503, "STOPPING") and site.get("/health").status == 200
    sandbox.write("go", "")
    answer = holder.receive()
    assert answer.text == "done" and answer.headers["Connection"] == "close"


def test_a_pool_that_cannot_start_is_not_ready(sandbox):
    site = Site(sandbox, *ONE, "--probe", "up", "--pool", "good", "--shell", "cat", "--pool", "bad",
                "--shell", "test -e mended && exec cat; echo secret >&2; exit 1", ready=False)
    eventually(lambda: site.get("/ready/good").status == 200)
    assert site.get("/ready").problem == site.get("/ready/bad").problem == (503, "UNAVAILABLE")
    unknown = site.get("/ready/other")
    assert unknown.problem == (404, "NOPOOL") and b"good" not in unknown.body
    refusal = site.call("x", "/call/bad?wait=forever")
    assert refusal.problem == (503, "UNAVAILABLE")
    assert b"secret" not in refusal.body + site.get("/status").body + site.get("/ready").body
    sandbox.write("mended", "")
    eventually(lambda: site.get("/ready").status == 200)


def test_servers_cannot_be_called(sandbox):
    site = Site(sandbox, *ONE, "--worker-socket", "systemd", "--", "sleep", 600)
    assert site.call("x").problem == (400, "BADREQUEST")


@pytest.mark.parametrize("flag", ["--http", "--metrics-listen"])
def test_head_gives_the_head_of_get(sandbox, flag):
    port = free_port()
    sandbox.serve(*ONE, flag, port, "--", "cat")
    for path, status in (("/metrics", 200), ("/other", 404)):
        client = Raw(port).send(f"HEAD {path} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())
        head = client.receive("HEAD")
        assert client.rest() == b""
        client.close()
        got = ask(port, "GET", path)
        assert (head.status, head.headers["Content-Type"]) == (status, got.headers["Content-Type"])
        assert int(head.headers["Content-Length"]) > 0


def test_the_metrics_port_offers_nothing_else_and_needs_no_token(sandbox):
    port = free_port()
    Site(sandbox, *ONE, "--metrics-listen", port, "--http-token-file", sandbox.write("t", "x"),
         "--", "cat")
    assert ask(port, "GET", "/").headers["Connection"] == "close"
    assert "procpool_size" in ask(port, "GET", "/metrics?a=b").text
    for method, path in (("POST", "/call"), ("GET", "/status"), ("GET", "/ready")):
        assert ask(port, method, path).status == 404


def test_the_manual_shows_every_flag(sandbox):
    manual = (ROOT / "man/procpool-http.7").read_text()
    assert all(flag in manual for flag in re.findall(
        r"-(-http[\w-]*)", sandbox.procpool("serve", "--help").stdout))
