"""HTTP clients that are old, hasty, slow, broken or gone."""
import contextlib
import random
import resource
import select
import socket

import pytest
from harness import CAPPED, MEGABYTE, ONE, PUPPET, PYTHON, ROOT, SANITIZED, eventually, peak_memory
from http_clients import HttpLoad, Site, call_on, post
from resp import TIMEOUT, as_map

STREAM = "Accept: text/event-stream"
CHUNKED = b"POST /call HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
GENERATORS = '''
import itertools, time

def run(request):
    if request == "one and hang":
        yield "one"
        time.sleep(600)
    for _ in itertools.count() if request == "endless" else range(int(request)):
        yield "x" * 50_000
'''


@pytest.fixture(params=["port", "path"])
def address(request, sandbox):
    return sandbox.path / "door" if request.param == "path" else None


def generator(sandbox, *flags, **options):
    sandbox.write("generators.py", GENERATORS)
    return Site(sandbox, *ONE, "--function", "generators.py:run", "--data", "text",
                "--interpreter", PYTHON, *flags, **options)


def trickle(client):
    """Sends a byte now and then, until there is an answer."""
    def answered():
        if select.select([client.socket], [], [], 0.02)[0]:
            return True
        client.send(b"x")
    eventually(answered)
    return client.receive()


def test_pipelined_requests_are_answered_in_order_even_after_a_half_close(sandbox, address):
    site = Site(sandbox, "--size", 2, "--", *PUPPET, address=address)
    client = site.raw(post("await go; first") + b"\r\n" + post("skipped", "/call/none")
                      + b"HEAD /health HTTP/1.1\r\n\r\n" + post("event", "/call", STREAM)
                      + CHUNKED + b"2\r\nch\r\n3\r\nunk\r\n0\r\n\r\n"
                      + b"".join(post(str(number)) for number in range(200)))
    client.socket.shutdown(socket.SHUT_WR)
    site.pool.await_status(busy=1)
    assert site.raw(post("other")).receive().text == "other"
    sandbox.write("go", "")
    assert client.receive().text == "first" and client.receive().status == 404
    assert client.receive("HEAD").status == 200
    assert client.receive().events == [("message", "event"), ("done", "")]
    assert [client.receive().text for _ in range(201)] == ["chunk", *map(str, range(200))]
    assert client.rest() == b""


def test_a_request_may_come_a_byte_at_a_time(sandbox):
    site = Site(sandbox, *ONE, "--", "cat")
    client = site.raw()
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in post("one") + CHUNKED + b"3\r\ntwo\r\n0\r\n\r\n":
        client.send(bytes([byte]))
        site.pool.ask("PING")
    assert [client.receive().text, client.receive().text] == ["one", "two"]


def test_http_1_0(sandbox):
    site = Site(sandbox, *ONE, "--", "cat")
    client = site.raw(post("a", "/call", "Connection: keep-alive", version="1.0"))
    assert client.receive().headers["Connection"] == "keep-alive"
    assert client.send(post("b", version="1.0")).receive().text == "b" and client.rest() == b""
    stream = site.raw(post("c", "/call", STREAM, "Connection: keep-alive", version="1.0")).rest()
    assert stream.endswith(b"\r\n\r\ndata: c\n\nevent: done\ndata: \n\n")
    assert site.raw(b"GET /health HTTP/1.0\n\n").rest().endswith(b"\r\n\r\nok\n")


def test_100_continue_comes_only_for_a_body_that_is_wanted(sandbox):
    site = Site(sandbox, *ONE, "--max-request", 10, "--", "cat")
    client = site.raw(post("hello", "/call", "Expect: 100-continue")[:-5])
    assert client.file.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert client.send(b"hello").receive().text == "hello"
    for body, target, status in (("x" * 20, "/call", b"413"), ("x", "/call/none", b"404")):
        client = site.raw(post(body, target, "Expect: 100-continue")[:-len(body)])
        assert client.rest().startswith(b"HTTP/1.1 " + status)


def test_a_body_past_the_limit_gets_413_even_if_all_of_it_is_sent(sandbox):
    site = Site(sandbox, *ONE, "--max-request", 1000, "--", "cat")
    for body in (b"x" * 1001, b"x" * 20 * MEGABYTE, iter([b"x" * 600] * 5000)):
        assert site.call(body).problem == (413, "BADREQUEST")
    assert site.pool.status()["checkouts"] == 0
    assert site.call(b"x" * 1000 + b"\n").text == "x" * 1000


def test_after_a_malformed_request_nothing_more_is_taken(sandbox):
    site = Site(sandbox, *ONE, "--", "cat")
    for request, status in (
            (post("0\r\n\r\n", "/call", "Transfer-Encoding: chunked"), 400),
            (CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n", 400),
            (CHUNKED.replace(b"chunked", b"xchunked"), 400), (CHUNKED + b"zz\r\n", 400),
            (post("x", "/call", "A: " + "b" * 20_000), 431), (b"PRI * HTTP/2.0\r\n\r\n", 400),
            (b"CALL default x\r\n", 400), (b"\x16\x03\x01", 400)):
        client = site.raw(request + post("smuggled"))
        assert client.receive().problem == (status, "BADREQUEST") and client.rest() == b""
    for unfinished in (post("hello")[:-1], post("hello")[:20], CHUNKED + b"1\r\nx\r\n"):
        client = site.raw(unfinished)
        client.socket.shutdown(socket.SHUT_WR)
        assert client.receive().status == 400 and client.rest() == b""
    # A body that is not wanted is not a request either.
    client = site.raw(post(post("smuggled").decode(), "/health") + HEALTH)
    assert client.receive().status == 405 and client.receive().text == "ok\n"
    assert site.pool.status()["checkouts"] == 0


def test_a_slow_client_runs_out_of_time_and_a_slow_call_does_not(sandbox):
    site = Site(sandbox, *ONE, "--http-timeout", "300ms", "--", *PUPPET)
    with site.pool.paused():
        caller, idle = site.raw(post("await go")), site.raw()
        head, body = site.raw(b"POST /call HTTP/1.1\r\nA: "), site.raw(post("x" * 9999)[:100])
    assert trickle(head).problem == (408, "BADREQUEST")
    assert body.receive().problem == (408, "BADREQUEST") and idle.rest() == b""
    with site.pool.paused():
        body = site.raw(post("x" * 9999)[:100])
    assert trickle(body).status == 408
    sandbox.write("go", "")
    assert caller.receive().text == "done" and caller.rest() == b""
    # None of them has closed its end.
    eventually(lambda: site.pool.metrics()["procpool_clients"] == 1)


@pytest.mark.parametrize("ahead", [b"", post("note ran")], ids=["alone", "with one sent ahead"])
def test_a_client_that_leaves_is_treated_as_on_the_socket(sandbox, address, ahead):
    site = Site(sandbox, *ONE, "--wait-timeout", "forever", "--call-timeout", "forever",
                "--drain-timeout", "50ms", "--", *PUPPET, address=address)
    running = site.raw(post("note began; sleep 600") + ahead)
    eventually((sandbox.path / "began").exists)
    waiting = site.raw(post("note ran") + ahead)
    site.pool.await_status(waiting=1)
    waiting.close()
    site.pool.await_status(waiting=0)
    running.close()
    eventually(lambda: site.pool.retired("drain_timeout") == 1)
    assert site.raw(post("next")).receive().text == "next" and not (sandbox.path / "ran").exists()


def test_a_client_that_leaves_a_stream_frees_its_worker(sandbox, address):
    site = generator(sandbox, "--call-timeout", "forever", "--drain-timeout", "50ms",
                     "--wait-timeout", "forever", address=address)
    for request in ("one and hang", "endless"):
        client = site.raw(post(request, "/call", STREAM))
        assert client.begin().readline().startswith(b"data: ")
        client.close()
        site.pool.await_rest()  # The generator is closed, or else its worker is replaced.
    site.await_buffered(lambda held: held == 0)


def test_a_slow_reader_slows_its_worker_and_loses_nothing(sandbox):
    site = generator(sandbox, "--max-buffered", "1M", address=sandbox.path / "door")
    client = site.raw(post("60", "/call", STREAM))
    site.await_buffered(lambda held: held > 32_000)
    assert site.pool.status()["busy"] == 1
    assert client.receive().events == [("message", "x" * 50_000)] * 60 + [("done", "")]


def test_a_reader_that_stalls_is_closed(sandbox):
    site = generator(sandbox, "--http-timeout", "300ms", "--max-reply", "1G",
                     "--drain-timeout", "50ms", "--wait-timeout", "forever",
                     address=sandbox.path / "door")
    with site.pool.paused():
        site.raw(post("endless", "/call", STREAM))
        site.raw(post("40"))
    eventually(lambda: site.pool.status()["calls"] == 2)
    site.await_buffered(lambda held: held == 0)
    site.pool.await_rest()


def test_bodies_and_replies_count_towards_max_buffered(sandbox):
    site = Site(sandbox, *ONE, "--max-buffered", "4M", "--wait-timeout", "forever", "--", *PUPPET,
                prefix=CAPPED)
    answer = site.call(f"size {5 * MEGABYTE}")
    assert answer.problem == (422, "FAILED") and b"--max-buffered" in answer.body
    holder = site.raw(post("await go"))
    site.pool.await_status(busy=1)
    request = post("x" * MEGABYTE)
    clients = [site.raw(request[:-1] if number % 2 else request) for number in range(60)]

    def answered():
        return [each for each in clients if select.select([each.socket], [], [], 0)[0]]

    eventually(lambda: len(answered()) >= 57)  # There is room for three.
    assert {each.receive().problem for each in answered()} == {(503, "FULL")}
    assert SANITIZED or peak_memory(site.pool.pid) < 40 * MEGABYTE
    sandbox.write("go", "")
    assert holder.receive().text == "done"


def test_idle_connections_count_towards_max_buffered(sandbox):
    site = Site(sandbox, *ONE, "--max-buffered", "256k", "--", *PUPPET)
    running = site.raw(post("await go"))
    site.pool.await_status(busy=1)
    idlers = [site.raw() for _ in range(200)]
    assert idlers[0].receive().problem == (503, "FULL")
    sandbox.write("go", "")
    assert running.receive().text == "done" and site.call("x").text == "x"


def test_a_call_is_refused_when_every_place_has_one(sandbox):
    site = Site(sandbox, *ONE, "--wait-timeout", "forever", "--", *PUPPET,
                prefix=["prlimit", "--nofile=90"], address=sandbox.path / "door")
    admin, clients = site.pool.client(admin=True), []

    def is_answered():
        return bool(select.select([clients[-1].socket], [], [], 0)[0])

    def calls():
        status = as_map(admin.ask("STATUS", "default"))
        return status["busy"] + status["waiting"]

    while not clients or not is_answered():
        with site.pool.paused():
            clients.append(site.raw(post("await go")))
        eventually(lambda: calls() == len(clients) or is_answered())
    assert clients.pop().receive().problem == (503, "FULL")
    sandbox.write("go", "")
    assert {client.receive().text for client in clients} == {"done"}


def test_idle_connections_give_way_when_descriptors_run_out(sandbox):
    site = Site(sandbox, *ONE, "--wait-timeout", "forever", "--", *PUPPET,
                prefix=["prlimit", "--nofile=100"])
    running = site.raw(post("await go"))
    site.pool.await_status(busy=1)
    idlers = [site.raw(b"GET /hea") for _ in range(150)]
    assert site.get("/health").status == 200 and site.pool.ask("PING") == "PONG"
    assert idlers[0].file.read(12) == b"HTTP/1.1 503"
    sandbox.write("go", "")
    assert running.receive().text == "done"


def test_clients_with_no_token_cannot_keep_their_places_by_not_reading(sandbox):
    site = Site(sandbox, *ONE, "--http-token-file", sandbox.write("tokens", "t"), "--", "cat",
                prefix=["prlimit", "--nofile=90"], address=sandbox.path / "door")
    hogs = [site.raw() for _ in range(30)]
    for hog in hogs:
        with contextlib.suppress(ConnectionError):
            hog.send(HEALTH * 1000)
    watcher = site.pool.client(admin=True)
    for _ in range(1000):  # Each takes a turn of the loop, as each of their requests does.
        watcher.ask("PING")
    assert site.raw(post("x", "/call", "Authorization: Bearer t")).receive().text == "x"


def test_ten_thousand_idle_connections(sandbox):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 11_000:
        pytest.skip("it needs 11,000 open files")
    site = Site(sandbox, *ONE, "--http-timeout", "1h", "--", "cat", address=sandbox.path / "door")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        idlers = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(10_000)]
        for idler in idlers:
            idler.connect(str(site.address))
        assert site.raw(post("x")).receive().text == "x"
        assert site.pool.metrics()["procpool_clients"] > 10_000
        assert SANITIZED or peak_memory(site.pool.pid) < 50 * MEGABYTE
        idlers[0].settimeout(TIMEOUT)
        idlers[0].sendall(HEALTH)
        assert idlers[0].recv(12) == b"HTTP/1.1 200"


def test_mangled_requests_leave_nothing_behind(sandbox):
    site = Site(sandbox, *ONE, "--http-origin", "http://a", "--pool", "a", "--", "cat")
    seeds = [path.read_bytes()[1:] for path in sorted((ROOT / "tests/fuzz/seeds/http").iterdir())]
    chance = random.Random(1)
    for _ in range(300):
        data = bytearray(b"".join(chance.choices(seeds, k=2)))
        for _ in range(chance.randrange(4)):
            start = chance.randrange(len(data))
            data[start:start + chance.randrange(3)] = chance.choices(data, k=chance.randrange(3))
        with contextlib.closing(site.raw(data[:chance.randrange(20, 2 * len(data))])) as client:
            if chance.random() < 0.7:
                client.socket.shutdown(socket.SHUT_WR)
                assert client.rest().startswith(b"HTTP/1.1 ")
    site.await_buffered(lambda held: held == 0)
    assert site.pool.await_rest("a")["calls"] > 50 and site.call("x").text == "x"


def test_a_reload_under_load_fails_no_call(sandbox):
    site = Site(sandbox, "--size", 2, "--wait-timeout", "forever", "--", "cat")
    before = site.pool.pids()

    def call(connection, text):
        assert call_on(connection, text).text == text
        return True

    with HttpLoad(site.address, call) as load:
        sandbox.procpool("reload")
        load.await_calls(50)
    assert not before & site.pool.pids()


def test_in_a_stop_under_load_each_call_runs_or_is_refused(sandbox):
    site = Site(sandbox, "--size", 2, "--wait-timeout", "forever", "--shell", "exec tee ran.$$")
    replied, refused = [], []

    def call(connection, text):
        answer = call_on(connection, text)
        if answer.status == 200:
            replied.append(answer.text)
        else:
            refused.append(answer.problem)
        return answer.status == 200

    idle = site.raw()
    with HttpLoad(site.address, call):
        site.pool.stop()
        eventually(lambda: len(refused) == 4)
    assert set(refused) == {(503, "STOPPING")} == {idle.receive().problem}
    ran = [text for path in sandbox.path.glob("ran.*") for text in path.read_text().split()]
    assert sorted(replied) == sorted(ran)


def test_a_stop_lets_a_large_reply_be_read(sandbox):
    site = Site(sandbox, *ONE, "--", *PUPPET)
    client = site.raw(post(f"await go; size {12 * MEGABYTE}"))
    site.pool.await_status(busy=1)
    site.pool.process.terminate()
    site.pool.await_log("stopping")
    sandbox.write("go", "")
    assert len(client.receive().text) == 12 * MEGABYTE
    assert site.pool.process.wait(TIMEOUT) == 0
