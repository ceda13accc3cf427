"""Past a limit comes a clear refusal, and others are still served: all under a cap on memory."""
import contextlib
import resource

import pytest
from harness import CAPPED, MEGABYTE, ONE, PUPPET, SANITIZED, eventually, peak_memory
from resp import Refusal, encode


@pytest.fixture
def capped(serve):
    """A sanitizer reserves terabytes, so under one there is neither cap nor measure."""
    pools = []

    def start(*arguments, files=None):
        limits = [f"--nofile={files}"] if files else []
        pools.append(serve("--max-buffered", "32M", *arguments, prefix=[*CAPPED, *limits]))
        return pools[-1]

    yield start
    assert SANITIZED or peak_memory(pools[0].pid) < 128 * MEGABYTE


@pytest.fixture
def many_files():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def announcement(size):
    return b"*3\r\n$4\r\nCALL\r\n$7\r\ndefault\r\n$%d\r\n" % size


@pytest.mark.parametrize("limit", [10, MEGABYTE])
def test_a_request_one_byte_over_the_limit(capped, limit):
    client = capped(*ONE, "--max-request", limit, "--", "cat").client()
    assert "--max-request" in client.refused("BADREQUEST", "CALL", "default", "x" * (limit + 1))
    assert len(client.call("x" * limit)) == limit


def test_a_huge_request_is_refused_before_it_is_sent_and_never_held(capped):
    client = capped(*ONE, "--", "cat").client()
    client.socket.sendall(announcement(300 * MEGABYTE))
    client.receive_refusal("BADREQUEST")
    for _ in range(300):
        client.socket.sendall(bytes(MEGABYTE))
    client.socket.sendall(b"\r\n")
    assert client.call("next") == "next"


def test_too_many_words(capped):
    client = capped(*ONE, "--", "cat").client()
    assert "256 words" in client.refused("BADREQUEST", "INFO", *["x"] * 100_000)
    client.socket.sendall(b"INFO" + b" x" * 256 + b"\n")
    client.receive_refusal("BADREQUEST")
    assert "redis_version" in client.ask("INFO", *["x"] * 63)


@pytest.mark.parametrize("sent", [1, 300_000])
def test_a_thousand_clients_announce_16_megabytes_and_stall(capped, many_files, sent):
    pool = capped(*ONE, "--", "cat")
    hogs = [pool.client() for _ in range(1000)]
    for hog in hogs:
        hog.socket.sendall(announcement(16 * MEGABYTE) + bytes(sent))
    assert len(pool.call("x" * 4 * MEGABYTE)) == 4 * MEGABYTE
    assert pool.metrics()["procpool_buffered_bytes"] <= 32 * MEGABYTE
    if sent > 1:
        assert "--max-buffered" in hogs[0].receive_refusal("FULL")


def test_a_client_that_sends_a_byte_at_a_time_holds_nobody_up(capped):
    pool = capped(*ONE, "--", "cat")
    slow, other = pool.client(), pool.client()
    for byte in encode("CALL", "default", "slow"):
        assert other.call("fast") == "fast"
        slow.socket.sendall(bytes([byte]))
    assert slow.receive() == "slow"


def test_a_client_that_never_reads_is_refused_and_loses_no_reply(capped):
    pool = capped("--size", 2, "--max-overflow", 0, "--", *PUPPET)
    deaf = pool.client()
    deaf.socket.sendall(encode("CALL", "default", f"size {MEGABYTE}") * 20000)
    assert pool.call("mine") == "mine"
    eventually(lambda: pool.status()["refusals"] > 10000)
    replies = [deaf.receive() for _ in range(10000)]
    served = [reply for reply in replies if not isinstance(reply, Refusal)]
    assert {len(reply) for reply in served} == {MEGABYTE}
    assert {reply.code for reply in replies[len(served):]} == {"FULL"}


def test_a_client_that_never_reads_and_never_stops_is_closed(capped):
    pool = capped(*ONE, "--", "cat")
    deaf = pool.client()
    with pytest.raises(ConnectionError):
        for _ in range(10000):
            deaf.socket.sendall(encode("ECHO", "x" * 1000) * 100)
    assert pool.call("mine") == "mine"


def test_a_client_that_reads_may_pipeline_more_than_the_budget(capped):
    client = capped("--size", 2, "--max-overflow", 0, "--", *PUPPET).client()
    client.socket.sendall(encode("CALL", "default", f"size {MEGABYTE}") * 100)
    assert {len(client.receive()) for _ in range(100)} == {MEGABYTE}


def test_waiting_requests_give_way_when_memory_runs_out(capped):
    pool = capped(*ONE, "--", "cat")
    holder = pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    request = "x" * 3 * MEGABYTE
    waiters = [pool.client().send("CALL", "default", request, "WAIT", "FOREVER") for _ in range(40)]
    pool.await_status(waiting=10, refusals=30)
    holder.ask("CHECKIN", lease)
    replies = [waiter.receive() for waiter in waiters]
    assert {reply.code for reply in replies if reply != request} == {"FULL"}


def test_refused_requests_are_not_kept_behind_a_slow_call(capped):
    pool = capped(*ONE, "--", *PUPPET)
    client = pool.client().send("CALL", "default", "await go")
    for _ in range(300):
        client.send("CALL", "default", "x" * MEGABYTE, "NOWAIT")
    pool.await_status(refusals=300)


def test_a_reply_larger_than_the_budget_is_an_error(capped):
    client = capped(*ONE, "--max-buffered", "1M", "--", *PUPPET).client()
    assert "--max-buffered" in client.refused("FAILED", "CALL", "default", "size 2000000")
    assert client.call("next") == "next"


def test_a_pipeline_is_read_only_so_deep(capped):
    pool = capped(*ONE, "--", *PUPPET)
    client = pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    client.socket.sendall(encode("SEND", lease, "await go") + encode("PING") * 1022
                          + encode("CALL", "default", "x", "NOWAIT") * 5)
    pool.await_status(refusals=1)
    assert pool.status()["refusals"] == 1
    pool.sandbox.write("go", "")
    pool.await_status(refusals=5)


def test_clients_cannot_take_the_descriptors_that_workers_need(capped):
    pool = capped("--size", 2, "--max-overflow", 2, "--", *PUPPET, files=128)
    early = pool.client()
    crowd = [pool.client() for _ in range(200)]
    assert "too many clients" in crowd[-1].receive_refusal("FULL")
    early.refused("CRASHED", "CALL", "default", "exit 1")
    assert len({early.ask("CHECKOUT", "default")[1] for _ in range(4)}) == 4
    assert "open files" in pool.client(admin=True).refused("FAILED", "RESIZE", "default", 100)
    for client in crowd:
        client.close()

    def admitted():
        with contextlib.suppress(Refusal, ConnectionError):
            return pool.ask("PING") == "PONG"
    eventually(admitted)
