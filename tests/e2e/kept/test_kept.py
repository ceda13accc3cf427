"""Kept calls: they run once however often they are sent, and outlive their connections."""
import contextlib
import json
import os
import select
import socket
import threading

import pytest
from harness import (MEGABYTE, ONE, PUPPET, PYTHON, SANITIZED, accepts, eventually, free_port, kill,
                     peak_memory)
from http_clients import EVENTS, Site
from keeping import ASYNC, KEEP, SLOW, outcome, runs
from queueing import held
from resp import encode
from tagging import NUMBERED


@pytest.fixture
def pool(serve):
    return serve(*ONE, *KEEP, "--", *PUPPET)


# ---- Once

def test_twenty_repeats_at_once_run_once_and_so_does_a_later_one(sandbox, pool):
    callers = [pool.client().send("CALL", "default", SLOW, "ONCE", "k") for _ in range(20)]
    eventually(lambda: runs(sandbox))
    callers.pop(0).close()
    assert pool.status()["waiting"] == 0
    sandbox.write("go", "")
    assert [each.receive() for each in callers] == ["done"] * 19
    assert (pool.call(SLOW, "ONCE", "k"), runs(sandbox)) == ("done", 1)
    assert (pool.call(SLOW, "ONCE", "other"), runs(sandbox)) == ("done", 2)


def test_it_runs_to_its_end_though_its_caller_leaves(sandbox, serve):
    pool = serve(*ONE, *KEEP, "--drain-timeout", 0, "--", *PUPPET)
    with held(pool) as queue:
        queue.call(SLOW, "ONCE", "k").close()
        eventually(lambda: pool.metrics()["procpool_clients"] <= 2)
    eventually(lambda: runs(sandbox))
    sandbox.write("go", "")
    assert (pool.call(SLOW, "ONCE", "k"), runs(sandbox), pool.status()["starts"]) == ("done", 1, 1)


def test_a_crash_is_an_outcome_too(sandbox, pool):
    errors = {pool.client().refused("CRASHED", "CALL", "default", "note ran; exit 3", "ONCE", "k")
              for _ in range(3)}
    assert (len(errors), runs(sandbox)) == (1, 1)


def test_a_key_is_for_one_request_with_its_parameters(serve):
    pool = serve(*ONE, *KEEP, *NUMBERED, "params")
    first = ["PARAM", "a", "1", "PARAM", "b", "2"]
    for words in (first, [*first[3:], *first[:3]]):
        assert pool.call("x", "ONCE", "k", *words) == "x"
    for words in (["y", *first], ["x"], ["x", "PARAM", "a", "12", "PARAM", "b", ""]):
        assert "another" in pool.client().refused("BADREQUEST", "CALL", "default", *words,
                                                  "ONCE", "k")
    assert pool.status()["calls"] == 1


def test_keys_belong_to_a_pool(serve):
    pool = serve(*ONE, *KEEP, "--pool", "a", "--shell", "exec cat",
                 "--pool", "b", "--shell", "exec sed -u s/x/y/")
    assert [pool.call("x", "ONCE", "k", pool=name) for name in "ab"] == ["x", "y"]


@pytest.mark.parametrize("code, options", [("FULL", ["NOWAIT"]), ("WAITTIMEOUT", ["WAIT", 10])])
def test_a_call_that_no_worker_saw_leaves_its_key_free(pool, code, options):
    with held(pool):
        pool.client().refused(code, "CALL", "default", "first", "ONCE", "k", *options)
    assert pool.status()["kept"] == 0
    assert pool.call("second", "ONCE", "k") == "second"


def test_a_call_that_moves_to_another_worker_is_still_one_call(sandbox, serve):
    pool = serve(*ONE, *KEEP, "--trust-replies", "--", *PUPPET)
    pid = pool.call(r"out early\n; sleep 999") and pool.pids().pop()
    client = pool.client().send("CALL", "default", "note ran; mine", "ONCE", "k")
    pool.await_status(busy=1)
    kill(pid)
    assert (client.receive(), runs(sandbox)) == ("mine", 1)


@pytest.mark.parametrize("words", [["STREAM", "default", "x", "ONCE", "k"],
                                   ["CALL", "default", "x", "ONCE", ""],
                                   ["CALL", "default", "x", "ONCE", "k" * 257]])
def test_keys_that_are_refused(pool, words):
    pool.client().refused("BADREQUEST", *words)


def test_an_outcome_and_its_key_go_after_the_time(sandbox, serve):
    pool = serve(*ONE, "--keep-results", "50ms", "--", *PUPPET)
    token = pool.ask("SUBMIT", "default", "note ran", "ONCE", "k")
    eventually(lambda: runs(sandbox) and pool.status()["kept"] == 0)
    assert outcome(pool, token).code == "NOCALL" and pool.metrics()["procpool_kept_bytes"] == 0
    assert pool.call("another", "ONCE", "k") == "another"


# ---- Submitted

def test_a_token_gives_the_outcome_as_often_as_it_is_asked(sandbox, pool):
    token = pool.ask("SUBMIT", "default", SLOW, "ONCE", "k")
    assert pool.ask("SUBMIT", "default", SLOW, "ONCE", "k") == token
    for wait in ([], ["WAIT", 10]):
        pool.client().refused("PENDING", "RESULT", token, *wait)
    waiting = pool.client().send("RESULT", token, "WAIT", "FOREVER")
    sandbox.write("go", "")
    assert (waiting.receive(), pool.ask("RESULT", token), runs(sandbox)) == ("done", "done", 1)
    pool.client().refused("NOCALL", "RESULT", token[:-1])


def test_it_waits_without_a_limit_unless_it_gives_one_and_counts_as_a_waiter(serve):
    pool = serve(*ONE, *KEEP, "--wait-timeout", "1ms", "--max-waiting", 2, "--", "cat")
    with held(pool):
        patient = pool.ask("SUBMIT", "default", "a")
        assert outcome(pool, pool.ask("SUBMIT", "default", "b", "WAIT", 50)).code == "WAITTIMEOUT"
        pool.ask("SUBMIT", "default", "c")
        pool.client().refused("FULL", "SUBMIT", "default", "d")
    assert outcome(pool, patient) == "a"


def test_it_counts_though_its_sender_has_gone_before_it_is_read(sandbox, pool):
    client = pool.client()
    client.ask("PING")
    with pool.paused():
        client.send("SUBMIT", "default", "note ran").close()
    eventually(lambda: runs(sandbox))


@pytest.mark.parametrize("stage", ["waiting", "running", "done"])
def test_a_cancelled_call_keeps_its_key(sandbox, serve, stage):
    pool = serve(*ONE, *KEEP, "--drain-timeout", "1m", *NUMBERED)
    request = "note ran; done" if stage == "done" else "note ran; cancelled"
    with held(pool) if stage == "waiting" else contextlib.nullcontext():
        token = pool.ask("SUBMIT", "default", request, "ONCE", "k")
        follower = pool.client().send("RESULT", token, "WAIT", "FOREVER")
        eventually(lambda: stage == "waiting" or runs(sandbox))
        assert stage != "done" or follower.receive() == "done"
        assert [pool.ask("CANCEL", token) for _ in range(2)] == ["OK", "OK"]
    assert stage == "done" or follower.receive_refusal("CANCELLED")
    pool.client().refused("CANCELLED", "CALL", "default", request, "ONCE", "k")
    assert (pool.await_rest()["starts"], runs(sandbox)) == (1, stage != "waiting")


# ---- Room

def test_when_it_is_full_new_calls_are_refused_and_no_key_is_forgotten(serve):
    pool = serve(*ONE, *KEEP, "--max-kept", "64k", "--", *PUPPET)
    client = pool.client()
    token = client.ask("SUBMIT", "default", "size 50000")
    assert len(outcome(pool, token)) == 50000
    assert len(client.call("size 20000", "ONCE", "large")) == 20000
    assert "ran" in client.refused("FAILED", "CALL", "default", "size 20000", "ONCE", "large")
    assert "--max-kept" in client.refused("FULL", "SUBMIT", "default", "x" * 20000)
    assert client.call("x" * 20000) and pool.metrics()["procpool_kept_bytes"] <= 65536
    client.ask("CANCEL", token)
    assert client.ask("SUBMIT", "default", "x" * 20000)


def test_many_followers_of_a_large_reply_stay_within_max_buffered(sandbox, serve):
    pool = serve(*ONE, *KEEP, "--max-buffered", "16M", "--", *PUPPET)
    token = pool.ask("SUBMIT", "default", f"await go; size {2 * MEGABYTE}")
    client = pool.client()
    client.socket.sendall(encode("RESULT", token, "WAIT", "FOREVER") * 500)
    assert pool.ask("PING") == "PONG"
    sandbox.write("go", "")
    assert len(outcome(pool, token)) == 2 * MEGABYTE
    with contextlib.suppress(EOFError, ConnectionError):
        for _ in range(500):
            client.receive()
    assert SANITIZED or peak_memory(pool.pid) < 150 * MEGABYTE


# ---- Reloads and stops

def test_they_survive_a_reload_even_one_that_removes_their_pool(sandbox, serve):
    def configure(*names):
        command = json.dumps([str(word) for word in PUPPET])
        return sandbox.write("pools.toml", "size = 1\nmax-overflow = 0\nkeep-results = '1h'\n"
                             + "".join(f"[pools.{name}]\ncommand = {command}\n" for name in names))
    pool = serve("--config", configure("default", "old"))
    assert pool.call("note ran; kept", "ONCE", "k") == "kept"
    done, running, waiting = (pool.ask("SUBMIT", "old", each)
                              for each in ("early", "note began; await go; late", "never"))
    eventually((sandbox.path / "began").exists)
    configure("default")
    sandbox.procpool("reload")
    sandbox.write("go", "")
    assert [outcome(pool, done), outcome(pool, running)] == ["early", "late"]
    assert outcome(pool, waiting).code == "STOPPING"
    assert sandbox.procpool("result", done).stdout.strip() == "early"
    assert (pool.call("note ran; kept", "ONCE", "k"), runs(sandbox)) == ("kept", 1)


def test_without_a_file_a_stop_lets_one_finish_and_says_how_many_are_lost(sandbox, serve):
    pool = serve(*ONE, *KEEP, "--keep-file", ":memory:", "--", *PUPPET)
    running, waiting = (pool.ask("SUBMIT", "default", each) for each in (SLOW, "never"))
    follower, watcher = pool.client(), pool.client()
    follower.send("RESULT", running, "WAIT", "FOREVER")
    eventually(lambda: runs(sandbox))
    watcher.ask("PING")
    pool.process.terminate()
    watcher.refused("STOPPING", "RESULT", waiting, "WAIT", "FOREVER")
    sandbox.write("go", "")
    assert follower.receive() == "done"
    pool.process.wait()
    assert "2 kept calls were dropped" in pool.log()


def test_a_second_signal_ends_a_supervisor_that_has_them(sandbox, pool):
    for _ in range(3):
        pool.client().send("RESULT", pool.ask("SUBMIT", "default", SLOW), "WAIT", "FOREVER")
    eventually(lambda: runs(sandbox))
    pool.process.terminate()
    pool.await_log("stopping")
    pool.stop()


def test_without_the_setting_the_commands_name_it_and_prefer_is_ignored(sandbox):
    site = Site(sandbox, *ONE, "--", *PUPPET)
    for code, words in [("BADREQUEST", ["CALL", "default", "x", "ONCE", "k"]),
                        ("BADREQUEST", ["SUBMIT", "default", "x"]),
                        ("NOCALL", ["RESULT", "t"]), ("NOCALL", ["CANCEL", "t"])]:
        assert "--keep-results" in site.pool.client().refused(code, *words)
    for _ in range(2):
        assert site.call("note ran", headers=ASYNC).text == "done"
    assert runs(sandbox) == 2


# ---- The other ways in

def test_the_command_line(sandbox, pool):
    token = sandbox.procpool("call", "--detach", SLOW).stdout.strip()
    assert "PENDING" in sandbox.procpool("result", token, status=124).stderr
    assert "Calls in default: 1 kept" in sandbox.procpool("status").stdout
    sandbox.write("go", "")
    assert sandbox.procpool("result", "--wait", "forever", token).stdout == "done\n"
    sandbox.procpool("cancel", token)
    sandbox.procpool("result", token, status=70)
    for command in ("result", "cancel"):
        sandbox.procpool(command, "nothing", status=66)
    for _ in range(2):
        assert sandbox.procpool("call", "--once", "k", "note ran").stdout == "done\n"
    assert runs(sandbox) == 2
    sandbox.procpool("call", "--detach", "--stream", "x", status=64)
    sandbox.procpool("with", "--", "procpool", "call", "--once", "k", "x", status=64)


def test_over_http(sandbox):
    site = Site(sandbox, *ONE, *KEEP, "--http-origin", "http://a.example", *NUMBERED)
    accepted = site.call("await go; send type image/png; picture",
                         headers={"Prefer": "wait=1, Respond-Async", "Origin": "http://a.example"})
    place = accepted.headers["Location"]
    assert (accepted.status, place) == (202, "/calls/" + json.loads(accepted.body)["token"])
    assert "Location" in accepted.headers["Access-Control-Expose-Headers"]
    assert site.get(place).problem == site.get(f"{place}?wait=10ms").problem == (202, "PENDING")
    waiting = site.raw(f"GET {place}?wait=forever HTTP/1.1\r\n\r\n".encode() * 2)
    site.raw(f"GET {place}?wait=forever HTTP/1.1\r\n\r\n".encode()).close()
    sandbox.write("go", "")
    for answer in (waiting.receive("GET"), waiting.receive("GET"), site.get(place)):
        assert (answer.text, answer.headers["Content-Type"]) == ("picture", "image/png")
    assert site.ask("DELETE", place).status == 204
    assert site.get(place).problem == (410, "CANCELLED")
    assert site.get(place + "0").problem == (404, "NOCALL")
    assert site.call("", place).status == 405


def test_a_failure_over_http_is_as_the_call_would_have_given_it(sandbox):
    site = Site(sandbox, *ONE, *KEEP, *NUMBERED)
    first, again = (site.call("send reject 404 no such row",
                              headers={"Idempotency-Key": key, "X-Request-Id": name})
                    for key, name in [('"k"', "first"), ("k", "again")])
    assert (first.problem, first.body) == ((404, "REJECTED"), again.body)
    assert again.headers["X-Request-Id"] == "again" and site.pool.status()["calls"] == 1
    assert site.call("x", headers={"Idempotency-Key": "s", **EVENTS}).problem == (400, "BADREQUEST")


def test_a_form_is_the_same_request_whatever_its_boundary(sandbox, need):
    need("curl")
    site = Site(sandbox, *ONE, *KEEP, *NUMBERED, "params")
    sandbox.write("job", "note ran; about")

    def post(width):
        return sandbox.run("curl", "-s", "-H", "Idempotency-Key: k", "-F", "file=@job",
                           "-F", f"width={width}", f"{site.url}/call").stdout
    assert post(1) == post(1) and "BADREQUEST" in post(2) and runs(sandbox) == 1


def test_a_kept_call_needs_the_token_of_the_door(sandbox):
    site = Site(sandbox, *ONE, *KEEP, "--http-token-file", sandbox.write("tokens", "t"),
                "--", "cat")
    place = site.call("x", headers={"Authorization": "Bearer t", **ASYNC}).headers["Location"]
    assert site.get(place).status == site.ask("DELETE", place).status == 401


# ---- Real clients

@contextlib.contextmanager
def cutting_proxy(path, cuts):
    """Passes commands on, but cuts the connection in place of the first replies to a CALL."""
    def relay(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as server:
                    server.connect(str(path))
                    called = False
                    while True:
                        source = select.select([client, server], [], [])[0][0]
                        data = source.recv(65536)
                        called = called or b"CALL" in data
                        if not data or (source is server and called and cuts and cuts.pop()):
                            break
                        (server if source is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


REDIS_PY = """if True:
    import sys, redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
    # What it does by default since version 6.
    old = {"retry": Retry(NoBackoff(), 3), "retry_on_error": [redis.ConnectionError]}
    client = redis.Redis("127.0.0.1", int(sys.argv[1]), **(old if redis.VERSION < (6,) else {}))
    print(client.execute_command("CALL", "default", "note ran", *sys.argv[2:]).decode())"""


@pytest.mark.parametrize("options, count", [([], 3), (["ONCE", "k"], 1)])
def test_the_retries_of_redis_py(sandbox, need, pool, options, count):
    python = os.environ.get("REDIS_PYTHON", PYTHON)
    need(check=[python, "-c", "import redis"])
    with cutting_proxy(pool.socket, [True, True]) as port:
        assert sandbox.run(python, "-c", REDIS_PY, port, *options).stdout == "done\n"
    assert runs(sandbox) == count


NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {
        listen 127.0.0.1:%d;
        location / { proxy_pass http://127.0.0.1:%d; proxy_read_timeout 200ms; }
    }
}
"""


@pytest.mark.large
def test_curl_retries_behind_an_nginx_that_gives_up(sandbox, need):
    need("nginx", "curl")
    site, port = Site(sandbox, *ONE, *KEEP, "--drain-timeout", 0, "--", *PUPPET), free_port()
    config = sandbox.write("nginx.conf", NGINX % (port, site.address))
    sandbox.spawn("nginx", "-e", "stderr", "-p", sandbox.path, "-c", config)
    eventually(lambda: accepts(port))
    curl = sandbox.spawn("curl", "-sf", "--retry", 50, "--retry-delay", 1, "-o", "reply",
                         "-d", SLOW, "-H", "Idempotency-Key: k", f"http://127.0.0.1:{port}/call")
    eventually(lambda: (sandbox.path / "access.log").read_text().count('" 504 ') >= 2)
    sandbox.write("go", "")
    assert (curl.wait(), (sandbox.path / "reply").read_text(), runs(sandbox)) == (0, "done", 1)
