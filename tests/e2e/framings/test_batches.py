"""--batch: several waiting calls in one exchange, and each reply still with its own caller."""
import pytest
from harness import MEGABYTE, ONE, PUPPET, PYTHON, Load, eventually, kill
from queueing import held, one_batch, queued
from resp import encode
from tagging import TAGGED

# It echoes, so it suits any framing, and notes the size of each read.
COUNTING_CAT = ["--", PYTHON, "-Sc", """
import os
while data := os.read(0, 65536):
    print(len(data), file=open("reads", "a"), flush=True)
    os.write(1, data)
"""]
# The shell reads a byte at a time, so it leaves later calls in the pipe.
SHELL = ["--shell", 'while read -r request; do echo "$request" >>ran; eval "$request"; done']
NONCE = ["--suffix", r"; echo END%{nonce}\n", "--until", r"END%{nonce}\n"]


@pytest.fixture
def batching(serve):
    """A pool whose one worker is past its first exchange."""
    def start(size, *settings):
        pool = serve(*ONE, "--batch", size, *settings)
        pool.call("echo")
        return pool
    return start


def reads(sandbox):
    return [int(size) for size in (sandbox.path / "reads").read_text().split()]


@pytest.mark.parametrize("framing, framed", [("line", 5), ("nul", 5), ("length", 8)])
def test_a_free_worker_takes_up_to_so_many_calls(sandbox, batching, framing, framed):
    pool = batching(4, "--framing", framing, "--trust-replies", *COUNTING_CAT)
    requests = [f"n{number:03}" for number in range(10)]
    (sandbox.path / "reads").unlink()
    assert queued(pool, *requests).outcomes() == requests
    assert reads(sandbox) == [count * framed for count in (4, 4, 2)]
    assert pool.await_rest()["calls"] == 11


def test_a_tagged_worker_is_told_the_count(batching):
    assert queued(batching(3, *TAGGED), *["batch"] * 7).outcomes() == list("3333331")


def test_the_bytes_of_a_batch(sandbox, serve):
    pool = serve(*ONE, "--batch", 8, "--framing", "tagged", "--shell", r"""
        echo ready 2 >&4; head -c 31 <&3 >got; printf 'reply 1 1\nAerror 2 1\nB' >&4; cat <&3""")
    assert queued(pool, "a", "bc").outcomes() == ["A", "FAILED"]
    assert (sandbox.path / "got").read_text() == "batch 2 0\ncall 1 1\nacall 2 2\nbc"


def test_the_default_is_one_call_at_a_time(serve):
    assert queued(serve(*ONE, *TAGGED), "batch", "batch").outcomes() == ["1", "1"]


def test_a_worker_with_no_readiness_setting_gets_its_first_call_alone(sandbox, serve):
    pool = serve(*ONE, "--batch", 8, "--shell",
                 "echo banner; until [ -e go ]; do sleep 0.01; done; exec cat")
    client = pool.client()
    client.socket.sendall(b"".join(encode("CALL", "default", each) for each in "abc"))
    pool.await_status(busy=1, waiting=2)
    sandbox.write("go", "")
    assert [client.receive() for _ in "abc"] == list("abc")


def test_a_banner_is_in_no_reply_of_a_batch_that_follows_a_lease(serve):
    pool = serve(*ONE, "--batch", 8, "--shell", "echo banner; exec cat")
    assert queued(pool, "a", "b", "c").outcomes() == ["a", "b", "c"]


def test_idle_workers_are_used_first(sandbox, serve):
    pool = serve("--size", 3, "--max-overflow", 0, "--batch", 8, *TAGGED)
    client = pool.client()
    client.socket.sendall(encode("CALL", "default", "await go; pid") * 3)
    pool.await_status(busy=3, waiting=0)
    sandbox.write("go", "")
    assert {int(client.receive()) for _ in range(3)} == pool.pids()


def test_a_connection_has_capacity_times_batch_places_in_the_queue(batching):
    pool = batching(4, *TAGGED)
    client = pool.client()
    with held(pool):
        client.socket.sendall(b"".join(encode("CALL", "default", n, "WAIT", "FOREVER")
                                       for n in range(20)))
        assert eventually(lambda: pool.status()["waiting"]) == 4
    assert [client.receive() for _ in range(20)] == [str(n) for n in range(20)]


@pytest.mark.parametrize("worker", [["--", "cat"], ["--framing", "length", "--", "cat"], TAGGED])
def test_many_clients_each_get_their_own_replies(serve, worker):
    pool = serve("--size", 2, "--max-overflow", 0, "--batch", 5, *worker)
    with Load(pool) as load:
        eventually(lambda: load.calls > 2000)
    assert pool.await_rest()["starts"] == 2


def test_a_batch_larger_than_the_pipes_does_not_deadlock(batching):
    requests = [str(number) * MEGABYTE for number in range(4)]
    assert queued(batching(4, "--", "cat"), *requests).outcomes() == requests


def test_a_batch_takes_at_most_16_megabytes(batching):
    request = "x" * 6 * MEGABYTE + "; batch"
    assert queued(batching(8, *TAGGED), *[request] * 3).outcomes() == ["2", "2", "1"]


def test_a_lease_is_not_part_of_a_batch(batching):
    pool = batching(8, *TAGGED)
    with held(pool) as queue:
        first, borrower, last = queue.call("a"), queue.add("CHECKOUT", "default"), queue.call("b")
    assert first.receive() == "a"
    lease = borrower.receive()[0]
    assert borrower.ask("SEND", lease, "batch") == "1"
    borrower.ask("CHECKIN", lease)
    assert last.receive() == "b"


def test_an_error_fails_only_its_own_call(batching):
    assert queued(batching(8, *TAGGED), "a", "error no", "part b; c").outcomes() == [
        "a", "FAILED", "bc"]


def test_a_failing_reply_fails_only_its_own_call(batching):
    pool = batching(8, "--fail-reply", "^bad", "--", "cat")
    assert queued(pool, "a", "bad", "c").outcomes() == ["a", "FAILED", "c"]


@pytest.mark.parametrize("worker, requests, first", [
    (TAGGED, ["a", "await go; b"], "a"),
    (NONCE + SHELL, ["printf a", "until [ -e go ]; do sleep 0.01; done; printf b"], "a")])
def test_with_tags_or_a_nonce_a_reply_does_not_wait_for_the_rest(sandbox, batching, worker,
                                                                 requests, first):
    early, late = queued(batching(8, *worker), *requests).callers
    assert early.receive() == first
    sandbox.write("go", "")
    assert late.receive() == "b"


def test_without_them_a_stray_line_shifts_no_reply(batching):
    pool = batching(8, "--", *PUPPET)
    # In one write, as from a program that flushes when it has no more to read.
    outcomes = one_batch(pool, "mute", "mute", r"out a\nstray\nb\nc\n; mute")
    assert outcomes == ["BADREPLY"] * 3
    assert pool.call("next") == "next"


def test_without_them_a_missing_line_shifts_no_reply(batching):
    pool = batching(8, "--call-timeout", "1s", "--", *PUPPET)
    assert one_batch(pool, "mute", "b", "c") == ["CALLTIMEOUT"] * 3


@pytest.mark.parametrize("settings, first, ending", [([], "CRASHED", ""), (NONCE, "a\n", "\n")])
def test_at_a_death_only_replies_with_a_nonce_stand_and_unread_calls_go_first(
        sandbox, batching, settings, first, ending):
    pool = batching(4, *settings, *SHELL)
    requests = ["echo a", "exit 3", "echo c", "echo d", "echo e"]
    assert one_batch(pool, *requests) == [
        first, "CRASHED", f"c{ending}", f"d{ending}", f"e{ending}"]
    ran = [line.partition(";")[0] for line in (sandbox.path / "ran").read_text().splitlines()]
    assert ran == ["echo", *requests]


def test_the_same_under_tagged(sandbox, batching):
    pool = batching(4, *TAGGED)
    queue = queued(pool, "a", "part half; note reached; sleep 999", "c", "d")
    eventually((sandbox.path / "reached").exists)
    kill(*pool.pids())
    assert queue.outcomes() == ["a", "CRASHED", "c", "d"]


def test_calls_that_a_dead_worker_had_read_are_not_run_again(sandbox, batching):
    pool = batching(4, "--", *PUPPET)
    assert one_batch(pool, "a", "exit 3", "note ran", "note ran", "e") == [
        "CRASHED", "CRASHED", "CRASHED", "CRASHED", "e"]
    assert not (sandbox.path / "ran").exists()


def test_the_call_timeout_is_for_each_reply(batching):
    pool = batching(8, "--call-timeout", "2s", *TAGGED)
    assert queued(pool, *["sleep 0.3; batch"] * 8).outcomes() == ["8"] * 8


def test_a_timeout_spares_the_calls_before_and_those_unread(batching):
    pool = batching(8, "--call-timeout", "1s", *TAGGED)
    assert queued(pool, "a", "sleep 999", "c").outcomes() == ["a", "CALLTIMEOUT", "c"]


def test_a_caller_that_leaves_takes_no_other_reply_with_it(sandbox, batching):
    pool = batching(8, "--drain-timeout", "0", *TAGGED)
    first, leaver, last = queued(pool, "note began; await go; a", "b", "c").callers
    eventually((sandbox.path / "began").exists)
    leaver.close()
    assert pool.ask("PING") == "PONG"
    sandbox.write("go", "")
    assert (first.receive(), last.receive()) == ("a", "c")


def test_a_stop_lets_a_batch_finish(sandbox, batching):
    pool = batching(8, *TAGGED)
    watcher = pool.client()
    queue = queued(pool, "note began; await go; a", "b")
    eventually((sandbox.path / "began").exists)
    pool.process.terminate()
    eventually(lambda: watcher.send("PING").receive() != "PONG")
    sandbox.write("go", "")
    assert queue.outcomes() == ["a", "b"]
    pool.process.wait()


def test_map_keeps_its_order(sandbox):
    lines = "".join(f"{number}\n" for number in range(3000))
    assert sandbox.procpool("map", "--batch", 16, "-j", 2, "--", "cat", input=lines).stdout == lines


@pytest.mark.parametrize("flags", [
    [0], [4097], [2, "--framing", "eof"], [2, "--reset", "x"], [2, "--stderr", "fail"],
    [2, "--stderr", "merge"], [2, "--worker-socket", "systemd"]])
def test_settings_that_do_not_go_with_it(sandbox, flags):
    result = sandbox.procpool("serve", "--check", "--batch", *flags, "--", "cat", status=None)
    assert result.returncode in (64, 78) and "batch" in result.stderr


@pytest.mark.parametrize("flags", [[4096], [1, "--framing", "eof"]])
def test_settings_that_do(sandbox, flags):
    assert "valid" in sandbox.procpool("serve", "--check", "--batch", *flags, "--", "cat").stdout


def test_a_stray_line_in_a_batch_that_the_worker_has_buffered_shifts_no_reply(serve):
    pool = serve(*ONE, "--batch", 3, "--", *PUPPET)
    pool.call("warm")
    assert one_batch(pool, r"out stray\n; a", "b", "sleep 0.2; c") == ["BADREPLY"] * 3
    assert pool.call("next") == "next"


def test_one_callers_own_time_limit_does_not_cost_another_its_reply(serve):
    pool = serve(*ONE, "--batch", 2, "--", *PUPPET)
    with held(pool) as queue:
        queue.call("quick")
        queue.call("sleep 999", "TIMEOUT", 100)
    assert queue.outcomes() == ["quick", "CALLTIMEOUT"]


def test_a_deserted_call_gets_the_drain_timeout_once_the_others_are_answered(sandbox, serve, need):
    need("ruby")
    sandbox.write("f.rb", "def f(file)\n  sleep 0.01 until File.exist?(file)\n  'mine'\nend")
    pool = serve(*ONE, "--batch", 2, "--drain-timeout", "50ms", "--call-timeout", "forever",
                 "--function", "f.rb:f", "--data", "text")
    staying, leaving = queued(pool, "go", "never").callers
    leaving.close()
    pool.await_status(waiting=0)
    sandbox.write("go", "")
    assert staying.receive() == "mine"
    eventually(lambda: pool.retired("drain_timeout") == 1)
