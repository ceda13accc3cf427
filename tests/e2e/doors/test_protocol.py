"""RESP as clients speak it, well and badly."""
import socket

import pytest
from harness import ONE, PUPPET, eventually
from resp import encode


@pytest.fixture
def pool(serve):
    return serve("--size", 2, "--", *PUPPET)


def test_redis_cli(pool, sandbox, need):
    need("redis-cli")
    for version in ("-2", "-3"):
        result = sandbox.run("redis-cli", version, "-s", pool.socket, "CALL", "default", "hello")
        assert result.stdout == "hello\n"
    sandbox.run("redis-cli", "-e", "-s", pool.socket, "CALL", "nowhere", "x", status=1)


def test_socat(pool, sandbox, need):
    need("socat")
    result = sandbox.run("socat", "-t60", "-", f"UNIX-CONNECT:{pool.socket}",
                         input=b'call default "sleep 0.1; two words"\nping\n')
    assert result.stdout == b"$9\r\ntwo words\r\n+PONG\r\n"


def test_redis_benchmark(sandbox, need):
    need("redis-benchmark")
    pool = sandbox.serve("--", "cat")
    sandbox.run("redis-benchmark", "-s", pool.socket, "-c", 16, "-P", 16, "-n", 20480,
                "CALL", "default", "x")
    status = pool.await_rest()
    assert status["calls"] >= 20480 and status["failures"] == status["refusals"] == 0


def test_pipelined_calls_run_together_and_are_answered_in_order(pool):
    client = pool.client()
    client.socket.sendall(encode("CALL", "default", "await second; one") + encode("PING")
                          + encode("CALL", "default", "note second; two"))
    assert [client.receive() for _ in range(3)] == ["one", "PONG", "two"]


def test_a_reply_is_not_held_back_by_a_slow_call_after_it(pool):
    client = pool.client()
    client.socket.sendall(encode("CALL", "default", "fast") + encode("CALL", "default", "await go"))
    assert client.receive() == "fast"
    pool.sandbox.write("go", "")
    assert client.receive() == "done"


def test_a_client_that_writes_everything_first_and_half_closes_gets_every_reply(serve):
    client = serve("--size", 2, "--max-overflow", 0, "--", "cat").client()
    client.socket.sendall(b"".join(encode("CALL", "default", n) for n in range(30000)))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.input.read() == b"".join(encode(n)[4:] for n in range(30000))


def test_a_half_closed_waiter_stays_and_a_dead_one_goes(serve):
    pool = serve(*ONE, "--", "cat")
    holder = pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    dead, living = (pool.client().send("CALL", "default", "x", "WAIT", "FOREVER") for _ in "ab")
    for client in (dead, living):
        client.socket.shutdown(socket.SHUT_WR)
    pool.await_status(waiting=2)
    dead.close()
    pool.await_status(waiting=1)
    holder.ask("CHECKIN", lease)
    assert living.receive() == "x"
    assert pool.status()["calls"] == 1


def test_resp_3(pool):
    client = pool.client()
    assert client.ask("HELLO", 3)["proto"] == 3
    assert client.ask("STATUS", "default")["size"] == 2
    assert [worker["slot"] for worker in client.ask("WORKERS", "default")] == [0, 1]
    client.send("CLIENT", "GETNAME").send("HELLO", 2).send("CLIENT", "GETNAME").send("QUIT")
    replies = client.input.read()
    assert replies.startswith(b"_\r\n*14\r\n") and replies.endswith(b"$-1\r\n+OK\r\n")


def test_what_libraries_send_to_connect(pool):
    client = pool.client()
    assert "loading:0" in client.ask("info")
    assert client.ask("client", "setinfo", "lib-name", "x") == client.ask("select", 0) == "OK"
    assert client.ask("command", "docs") == []
    assert client.ask("echo", b"\0\xff", raw=True) == b"\0\xff"


@pytest.mark.parametrize("end", ["EXEC", "DISCARD"])
def test_nothing_in_a_transaction_runs(pool, end):
    client = pool.client()
    for command in (["MULTI"], ["CALL", "default", "x"], [end]):
        assert "transaction" in client.refused("ERR", *command)
    assert pool.status()["calls"] == 0
    assert client.call("x") == "x"


@pytest.mark.parametrize("command, cause", [
    (["FROB\r\n+OK"], "unknown command"),
    (["CALL", "default"], "wrong number"),
    (["CALL", "default", "two", "words"], '"words" is not an option'),
    (["CALL", "default", "x", "WAIT"], "WAIT"),
    (["CALL", "default", "x", "WAIT", -1], '"-1"'),
    (["CALL", "default", "x", "NOWAIT", "WAIT", 5], "not an option"),
    (["CALL", "default", "x", "TIMEOUT", "9" * 30], "TIMEOUT"),
    (["CHECKOUT", "default", "TIMEOUT", 5], "not an option"),
    (["CHECKIN", "x", "FIAL"], "FIAL"),
    (["HELLO", 4], "NOPROTO"),
    (["SELECT", 1], "database"),
])
def test_a_wrong_command_gets_one_error_and_the_connection_goes_on(pool, command, cause):
    client = pool.client()
    assert cause in client.refused("ERR", *command)
    assert client.call("next") == "next"


@pytest.mark.parametrize("garbage", [b"*x\r\n", b"*1\r\n:1\r\n", b"*1\r\n$-1\r\n",
                                     b"*1\r\n$1\r\nlong\r\n", b"x" * 70000], ids=lambda g: g[:8])
def test_bytes_that_are_not_resp_end_only_that_connection(pool, garbage):
    bystander, client = pool.client(), pool.client()
    client.socket.sendall(encode("CALL", "default", "sleep 0.05; earlier") + garbage)
    assert client.receive() == "earlier"
    assert "Protocol error" in client.receive_refusal("ERR")
    eventually(lambda: pool.metrics()["procpool_clients"] == 2)
    assert bystander.call("x") == "x"
