"""STREAM and NEXT: a reply's parts, as they come and no faster than they are read."""
import subprocess
import time

import pytest
from harness import BINARY, ONE, PUPPET, alive, eventually, kill
from queueing import held
from resp import encode
from tagging import TAGGED

AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def tagged(serve):
    return lambda *flags: serve(*ONE, *flags, *TAGGED)


def stream(client, request, *options):
    return client.ask("STREAM", "default", request, *options)


def rest(client, token):
    return list(iter(lambda: client.ask("NEXT", token), None))


def test_each_part_comes_when_it_is_written(sandbox, tagged):
    client = tagged().client()
    token = stream(client, "part one; await go; part two; three")
    assert client.ask("NEXT", token) == "one"
    sandbox.write("go", "")
    assert rest(client, token) == ["two", "three"]


def test_empty_parts_and_an_empty_reply_are_not_passed_on(tagged):
    client = tagged().client()
    assert rest(client, stream(client, "part; part a; part;")) == ["a"]
    assert rest(client, stream(client, "")) == []


def test_an_unknown_or_finished_stream(tagged):
    client = tagged().client()
    client.refused("NOLEASE", "NEXT", "0" * 32)
    token = stream(client, "a")
    assert rest(client, token) == ["a"]
    client.refused("NOLEASE", "NEXT", token)


def test_an_error_comes_after_the_parts_and_spares_the_worker(tagged):
    pool = tagged()
    client = pool.client()
    token = stream(client, "part a; part b; error out of words")
    assert [client.ask("NEXT", token) for _ in range(2)] == ["a", "b"]
    assert "out of words" in client.refused("FAILED", "NEXT", token)
    client.refused("NOLEASE", "NEXT", token)
    assert pool.await_rest()["starts"] == 1


def test_a_death_is_never_taken_for_the_end(tagged):
    pool = tagged()
    client = pool.client()
    token = stream(client, "part a; sleep 999")
    assert client.ask("NEXT", token) == "a"
    kill(*pool.pids())
    client.refused("CRASHED", "NEXT", token)
    assert pool.call("next") == "next"


def test_parts_written_before_a_death_are_kept(tagged):
    pool = tagged()
    client = pool.client()
    token = stream(client, "part a; part b; exit 3")
    pool.await_status(crashes=1)
    assert [client.ask("NEXT", token) for _ in range(2)] == ["a", "b"]
    client.refused("CRASHED", "NEXT", token)


def test_a_refusal_is_the_answer_to_next(tagged):
    pool = tagged()
    client = pool.client()
    with held(pool):
        client.refused("FULL", "NEXT", stream(client, "a", "NOWAIT"))
        client.refused("WAITTIMEOUT", "NEXT", stream(client, "a", "WAIT", 10))
        token = stream(client, "a", "WAIT", "FOREVER", "KEY", "k", "PRIORITY", "low")
    assert rest(client, token) == ["a"]


def test_bad_commands(tagged):
    client = tagged().client()
    client.refused("NOPOOL", "STREAM", "nosuch", "a")
    client.refused("ERR", "STREAM", "default")
    client.refused("ERR", "STREAM", "default", "a", "SOON")
    client.refused("ERR", "NEXT")


def test_pipelined_nexts_get_the_parts_in_order(tagged):
    client = tagged().client()
    token = stream(client, "".join(f"part {n}; " for n in range(50)))
    client.socket.sendall(encode("NEXT", token) * 52)
    assert [client.receive() for _ in range(51)] == [*map(str, range(50)), None]
    client.receive_refusal("NOLEASE")


def test_two_streams_of_one_connection_do_not_mix(serve):
    client = serve("--size", 2, *TAGGED).client()
    tokens = {name: stream(client, f"part {name}1; part {name}2; {name}3") for name in "ab"}
    assert [client.ask("NEXT", tokens[name]) for name in "abbaab"] == "a1 b1 b2 a2 a3 b3".split()


def test_a_slow_reader_slows_the_worker_and_max_reply_is_for_each_part(sandbox, tagged):
    pool = tagged("--max-reply", "100k")
    client = pool.client()
    token = stream(client, "gush 600")
    for number in range(600):
        assert int(client.ask("NEXT", token)) == number
        pool.status()
        assert (sandbox.path / "gushed").stat().st_size < number + 100
    assert client.ask("NEXT", token) is None


def test_the_call_timeout_is_for_each_part(tagged):
    client = tagged("--call-timeout", "2s").client()
    assert rest(client, stream(client, "sleep 0.3; part a; " * 8)) == ["a"] * 8


def test_a_worker_that_falls_silent_times_out(tagged):
    client = tagged().client()
    token = stream(client, "part a; sleep 999", "TIMEOUT", 1000)
    assert client.ask("NEXT", token) == "a"
    client.refused("CALLTIMEOUT", "NEXT", token)


def test_the_readers_pause_is_not_the_workers_time(tagged):
    client = tagged("--call-timeout", "1s").client()
    token = stream(client, "gush 200")
    assert int(client.ask("NEXT", token)) == 0
    time.sleep(1.3)  # The pause is what is tested.
    assert [int(part) for part in rest(client, token)] == list(range(1, 200))


def test_the_lease_timeout_ends_a_stream_that_is_not_read(tagged):
    pool = tagged("--lease-timeout", "300ms", "--call-timeout", "forever")
    client = pool.client()
    token = stream(client, "gush 9999")
    assert pool.call("next", "WAIT", "FOREVER") == "next"
    while isinstance(outcome := client.send("NEXT", token).receive(), str):
        pass
    assert outcome.code == "CALLTIMEOUT"


@pytest.mark.parametrize("steps", ["part a; sleep 999", "gush 99999999"])
def test_a_stream_ends_with_its_connection(tagged, steps):
    pool = tagged("--drain-timeout", "50ms")
    (pid,) = pool.pids()
    client = pool.client()
    token = stream(client, steps)
    assert client.ask("NEXT", token)
    client.close()
    assert pool.call("next", "WAIT", "FOREVER") == "next"
    pool.client().refused("NOLEASE", "NEXT", token)
    eventually(lambda: not alive(pid))


def test_a_worker_that_finishes_an_abandoned_stream_stays(tagged):
    pool = tagged("--drain-timeout", "1m")
    pid = pool.call("pid")
    client = pool.client()
    assert client.ask("NEXT", stream(client, "gush 200"))
    client.close()
    assert pool.call("pid", "WAIT", "FOREVER") == pid


def test_a_waiting_stream_leaves_the_queue_with_its_connection(sandbox, tagged):
    pool = tagged()
    with held(pool) as queue:
        queue.add("STREAM", "default", "note ran").close()
        pool.await_status(waiting=0)
    assert pool.call("next") == "next" and not (sandbox.path / "ran").exists()


def test_a_stream_is_never_in_a_batch(tagged):
    pool = tagged("--batch", 8)
    with held(pool) as queue:
        queue.call("a")
        streamer = queue.add("STREAM", "default", "batch", "WAIT", "FOREVER")
        last = queue.call("b")
    assert rest(streamer, streamer.receive()) == ["1"]
    assert last.receive() == "b"


@pytest.mark.parametrize("framing", ["line", "nul", "length"])
def test_other_framings_give_one_part(serve, framing):
    client = serve(*ONE, "--framing", framing, "--", "cat").client()
    for request in ("x" * 500_000, ""):
        assert rest(client, stream(client, request)) == [request]


def test_under_eof_the_parts_are_the_output_as_it_comes(sandbox, serve):
    client = serve(*ONE, "--framing", "eof", "--", "sh").client()
    token = stream(client, f"printf one; {AWAIT_GO}; printf two; exit 3")
    assert client.ask("NEXT", token) == "one"
    sandbox.write("go", "")
    assert client.ask("NEXT", token) == "two"
    client.refused("FAILED", "NEXT", token)
    assert "".join(rest(client, stream(client, "seq 200000"))).split() == [
        str(number + 1) for number in range(200_000)]


def test_call_prints_parts_as_they_come(sandbox, tagged):
    tagged()
    caller = sandbox.spawn(BINARY, "call", "--stream", "part one; await go; part two; three",
                           stdout=subprocess.PIPE)
    assert caller.stdout.read(3) == b"one"
    sandbox.write("go", "")
    assert caller.stdout.read() == b"twothree\n" and caller.wait() == 0


def test_call_reports_an_error_after_the_parts(sandbox, tagged):
    tagged()
    result = sandbox.procpool("call", "--stream", "part one; error out of words", status=70)
    assert result.stdout.rstrip() == "one" and "out of words" in result.stderr


def test_call_prints_the_same_with_and_without_stream(sandbox, serve):
    serve(*ONE, "--", *PUPPET)
    assert [sandbox.procpool("call", *flag, "a").stdout for flag in ([], ["--stream"])] == [
        "a\n", "a\n"]


def test_a_one_shot_worker_that_never_reads_is_held_back_and_given_up_like_any_other(serve):
    pool = serve(*ONE, "--framing", "eof", "--max-buffered", "4M", "--drain-timeout", "50ms",
                 "--", "yes")
    client = pool.client()
    token = client.ask("STREAM", "default", "unread")
    eventually(lambda: pool.metrics()["procpool_buffered_bytes"] > 256 << 10)
    for _ in range(100):
        assert pool.metrics()["procpool_buffered_bytes"] < 1 << 20
    assert client.ask("NEXT", token).startswith("y\n")
    client.close()
    eventually(lambda: pool.retired("drain_timeout") == 1)
