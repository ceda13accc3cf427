"""With --gateway-http, a worker is lent for a request, and no byte is changed."""
import json
import re

import pytest

from gateways import dial, read_to_end
from harness import ONE, PYTHON, WORKERS, alive, eventually


def site(sandbox, *flags, threads=False, http=True):
    return sandbox.serve(*ONE, "--worker-socket", "path", "--gateway", "web.sock",
                         *["--gateway-http"] * http, *flags, "--", PYTHON, "-SB",
                         WORKERS / "web_server.py", "%{socket}", *["threads"] * threads)


class Visitor:
    def __init__(self, sandbox):
        self.socket = sandbox.cleanup.enter_context(dial(sandbox.path / "web.sock"))
        self.input = sandbox.cleanup.enter_context(self.socket.makefile("rb"))

    def send(self, path, *headers, method="GET", body=b""):
        lines = [f"{method} {path} HTTP/1.1", "Host: a", *headers, "", ""]
        self.socket.sendall("\r\n".join(lines).encode() + body)
        return self

    def head(self):
        return b"".join(iter(self.input.readline, b"\r\n")).decode()

    def body(self):
        return self.input.read(int(re.search(r"Content-Length: (\d+)", self.head())[1]))

    def who(self, path="/"):
        """The worker's pid, and how many requests its connection has had."""
        return tuple(map(int, self.send(path).body().split()))


def test_a_kept_connection_moves_to_the_new_code(sandbox):
    pool, visitor = site(sandbox), Visitor(sandbox)
    old, _ = visitor.who()
    assert sandbox.procpool("reload").stderr == ""
    assert {visitor.who()[0]} == pool.pids() != {old}
    eventually(lambda: not alive(old))
    status = pool.await_rest()
    assert (status["connections"], status["relays"]) == (1, 2)


def test_without_the_flag_a_reload_says_who_still_has_the_old_code(sandbox):
    site(sandbox, "--concurrency", 5, threads=True, http=False)
    visitor = Visitor(sandbox)
    old, _ = visitor.who()
    assert "1 old worker still has connections" in sandbox.procpool("reload").stderr
    assert visitor.who()[0] == old


def test_clients_take_turns_at_a_server_with_one_thread_and_share_no_connection(sandbox):
    site(sandbox, "--probe-http", "/", "--probe-every", "10ms")
    visitors = [Visitor(sandbox) for _ in range(3)]
    assert {each.who()[1] for _ in range(5) for each in visitors} == {1}


def test_a_connection_to_a_worker_is_reused_but_not_after_a_second(sandbox):
    pool, visitor = site(sandbox), Visitor(sandbox)
    eventually(lambda: visitor.who()[1] > 1)
    age = pool.workers()[0]["age_ms"]
    eventually(lambda: pool.workers()[0]["age_ms"] > age + 1100)
    assert visitor.who()[1] == 1


def test_a_client_outlasts_a_worker_that_closes_its_idle_connection(sandbox):
    site(sandbox)
    visitor = Visitor(sandbox)
    visitor.who("/and-close")
    Visitor(sandbox).who()  # The server has one thread, so by now it has closed.
    assert visitor.who()[1] == 1


def test_pipelined_requests_each_count_as_a_use(sandbox):
    site(sandbox, "--max-uses", 2)
    visitor = Visitor(sandbox)
    visitor.socket.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n" * 6)
    pids = [visitor.body().split()[0] for _ in range(6)]
    assert [pids.count(pid) for pid in pids] == [2] * 6


def test_every_kind_of_message_ends_where_it_should(sandbox):
    pool, visitor = site(sandbox), Visitor(sandbox)
    chunks = b"3;note=x\r\nabc\r\n0\r\nSum: 3\r\n\r\n"
    visitor.send("/echo", "Transfer-Encoding: chunked", method="POST")
    for byte in chunks:
        visitor.socket.sendall(bytes([byte]))
    assert visitor.body() == chunks
    pool.await_rest()

    visitor.send("/echo", "Content-Length: 3000000", "Expect: 100-continue", method="POST")
    assert " 100 " in visitor.head() and pool.status()["busy"] == 1
    visitor.socket.sendall(b"abc" * 1_000_000)
    assert visitor.body() == b"abc" * 1_000_000
    pool.await_rest()

    for path, method in (("/", "HEAD"), ("/unchanged", "GET")):
        assert "Content-Length" in visitor.send(path, method=method).head()
        pool.await_rest()

    assert visitor.send("/early", "Content-Length: 4", method="POST", body=b"ab").body() == b"early"
    assert pool.status()["busy"] == 1
    visitor.socket.sendall(b"cd")
    pool.await_rest()

    visitor.send("/events").head()
    assert visitor.input.read(6) == b"1\r\na\r\n" and pool.status()["busy"] == 1
    sandbox.write("go", "")
    assert visitor.head() == "1\r\nb\r\n0\r\nSum: 2\r\n"
    assert pool.await_rest()["relays"] == 6

    visitor.send("/unmeasured").head()
    assert visitor.input.read() == b"all of it"
    assert pool.await_rest()["retirements"] == 0


def test_after_an_upgrade_the_connection_keeps_its_worker(sandbox):
    pool, visitor = site(sandbox, "--concurrency", 2, threads=True), Visitor(sandbox)
    old, = pool.pids()
    assert " 101 " in visitor.send("/upgrade", "Upgrade: shouting", body=b"one\n").head()
    sandbox.procpool("reload")
    visitor.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert visitor.input.read(22) == b"ONE\nGET / HTTP/1.1\r\n\r\n" and alive(old)


def test_what_does_not_parse_is_the_worker_s_to_answer(sandbox):
    site(sandbox)
    assert b"400" in read_to_end(dial(sandbox.path / "web.sock", "what is this\r\n\r"))


@pytest.mark.parametrize("reused", [False, True])
def test_a_request_that_crashed_a_worker_is_not_sent_again(sandbox, reused):
    pool, visitor = site(sandbox), Visitor(sandbox)
    if reused:
        visitor.who()
    assert visitor.send("/crash?key=secret", method="POST").input.read() == b""
    eventually(lambda: pool.status()["crashes"])
    Visitor(sandbox).who()
    assert (sandbox.path / "crashes").read_text() == "x"
    pool.await_log("POST /crash")
    assert "secret" not in pool.log()


def test_limits_and_the_log_are_about_requests(sandbox):
    pool = site(sandbox, "--lease-timeout", "3s", "--slow-call", "2s", "--log-calls",
                "--log-format", "json")
    kept, stuck = Visitor(sandbox), Visitor(sandbox)
    kept.who("/cart?key=secret")
    stuck.send("/wait?key=secret")
    eventually(lambda: "GET /wait" in sandbox.procpool("calls").stdout)
    assert stuck.input.read() == b""
    kept.who("/last")
    pool.await_log("GET /last")
    events = [(each["event"], each.get("code"), each["message"])
              for each in map(json.loads, pool.log().splitlines()) if "GET /" in each["message"]]
    assert events[:2] == [("call", "OK", "GET /cart 200"),
                          ("slow", None, "GET /wait has run for 2s")]
    assert events[2][1] == "CALLTIMEOUT" and "--lease-timeout" in events[2][2]
    assert "secret" not in pool.log()


def test_a_stop_ends_the_running_request_and_waits_for_no_idle_client(sandbox):
    pool = site(sandbox, "--concurrency", 2, "--shutdown-timeout", "forever", threads=True)
    idle, busy = Visitor(sandbox), Visitor(sandbox)
    idle.who()
    pool.await_rest()
    busy.send("/wait")
    pool.await_status(holders=1)
    pool.process.terminate()
    assert idle.input.read() == b""
    sandbox.write("go", "")
    assert busy.body() and busy.input.read() == b""
    pool.stop()
