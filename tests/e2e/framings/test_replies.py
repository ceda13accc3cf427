"""A reply goes only to the caller that asked, whatever the worker prints."""
import os
import signal

import pytest
from harness import (ONE, PUPPET, Load, alive, await_blocked, eventually, kill, peak_memory,
                     process_state)
from resp import encode

pytestmark = pytest.mark.usefixtures("both_ways")


@pytest.fixture
def puppet(serve):
    return lambda *flags: serve(*ONE, *flags, "--", *PUPPET)


def test_many_clients_each_get_their_own_replies(serve):
    pool = serve("--size", 3, "--max-overflow", 2, "--overflow-linger", "1m", "--", "cat")
    with Load(pool) as load:
        eventually(lambda: load.calls > 5000)


def test_a_late_line_retires_the_worker(puppet):
    pool = puppet("--trust-replies")
    first = pool.call("pid")
    assert pool.call(r"out early\n; await go; late") == "early"
    pool.sandbox.write("go", "")
    eventually(lambda: pool.retired("stray_output") == 1)
    assert pool.call("pid") != first
    assert '"late\\n" when no reply was due' in pool.status()["last_error"]


def test_a_late_line_that_is_seen_along_with_the_next_request_is_not_its_reply(puppet):
    pool = puppet("--trust-replies")
    client = pool.client()
    assert client.call(r"out early\n; await go; out late\n; note printed; mute") == "early"
    with pool.paused():
        client.send("CALL", "default", "mine")
        pool.sandbox.write("go", "")
        eventually((pool.sandbox.path / "printed").exists)
    assert client.receive() == "mine"


@pytest.mark.parametrize("output", [r"a\nb\n", r"a\nb", r"a\n\n"])
def test_more_than_one_reply_is_a_bad_reply(puppet, output):
    pool = puppet()
    error = pool.client().refused("BADREPLY", "CALL", "default", f"out {output}; mute")
    assert "more than one reply" in error
    assert pool.call("next") == "next"


@pytest.mark.cold("the program is not alone in its group")
def test_a_reply_before_the_whole_request_is_a_bad_reply(serve):
    pool = serve(*ONE, "--shell", "head -c 1 >/dev/null; echo hasty; sleep 999")
    error = pool.client().refused("BADREPLY", "CALL", "default", "x" * 1_000_000)
    assert "before it had the whole request" in error


@pytest.mark.cold("the program never reads")
def test_a_banner_is_never_a_reply(serve):
    # It prints only once the request is waiting in its pipe.
    worker = "import select; select.select([0], [], []); print('Welcome'); print(input())"
    pool = serve(*ONE, "--", PUPPET[0], "-c", worker)
    assert pool.call("hello") == "hello"
    pool.await_log("Welcome")


@pytest.mark.cold("the program is not alone in its group")
def test_a_length_worker_that_prints_text(serve):
    pool = serve(*ONE, "--framing", "length", "--shell", "head -c 1 >/dev/null; echo hello; cat")
    before = peak_memory(pool.pid)
    assert '"hello' in pool.client().refused("BADREPLY", "CALL", "default", "x")
    assert peak_memory(pool.pid) - before < 16 << 20


@pytest.mark.parametrize("framing, request_", [("line", b"a\nb"), ("nul", b"a\0b")])
def test_a_request_with_its_delimiter_reaches_no_worker(serve, framing, request_):
    pool = serve(*ONE, "--framing", framing, "--", "cat")
    client = pool.client()
    client.refused("BADREQUEST", "CALL", "default", request_)
    lease = client.ask("CHECKOUT", "default")[0]
    client.refused("BADREQUEST", "SEND", lease, request_)
    assert client.ask("SEND", lease, "fine") == "fine"
    assert pool.status()["calls"] == 1


@pytest.mark.parametrize("flags", [
    ["--framing", "line"], ["--framing", "nul"], ["--framing", "length"], ["--framing", "eof"],
    ["--pty"], ["--suffix", r"\nEND%{nonce}\n", "--until", r"\nEND%{nonce}\n"],
], ids=lambda flags: flags[-1])
def test_any_bytes_of_any_size_come_back_exactly(serve, flags):
    client = serve(*ONE, *flags, "--", "cat").client()
    forbidden = {"line": b"\n", "--pty": b"\n", "nul": b"\0"}.get(flags[-1], b"")
    for size in (0, 1, 4096, 65536, 8 << 20):
        request = os.urandom(size).translate(None, forbidden)
        assert client.call(request) == request


@pytest.mark.parametrize("flags", [[], ["--pty"]])
def test_the_last_line_may_end_in_crlf(puppet, flags):
    pool = puppet("--until-line", "^DONE$", *flags)
    for _ in range(2):
        assert pool.call(rb"out one\r\nNOT DONE\nDONE\r\n; mute") == b"one\r\nNOT DONE\nDONE\r\n"


@pytest.mark.parametrize("ending", [["--until", r"END%{nonce}\n"],
                                    ["--until-line", "^END%{nonce}$"]])
def test_data_that_looks_like_the_marker_does_not_end_a_reply(serve, ending):
    pool = serve(*ONE, "--suffix", r"\nEND%{nonce}\n", *ending, "--", "cat")
    forged = "END\nEND%{nonce}\nEND100000000000000000\nmore"
    assert pool.call(forged).startswith(forged + "\n")
    assert pool.call("next").startswith("next\n")


def test_a_late_second_copy_of_a_reply_is_not_part_of_the_next(serve):
    repeats = r'''while read -r word nonce; do
        printf "$last"; last="$word END$nonce\n"; printf "$last"; done'''
    client = serve(*ONE, "--suffix", r" %{nonce}\n", "--until", r" END%{nonce}\n",
                   "--shell", repeats).client()
    assert client.call("secret") == "secret"
    assert "secret" not in client.refused("BADREPLY", "CALL", "default", "next")


@pytest.mark.parametrize("framing", ["line", "length", "eof"])
def test_a_reply_one_byte_over_the_limit(serve, framing):
    pool = serve(*ONE, "--framing", framing, "--max-reply", "100k", "--", "cat")
    client = pool.client()
    assert "--max-reply" in client.refused("BADREPLY", "CALL", "default", "x" * 102401)
    assert client.call("y" * 102400) == "y" * 102400
    assert pool.retired("bad_reply") == 1


def test_a_timeout_replaces_the_worker_so_its_late_reply_reaches_nobody(puppet):
    pool = puppet("--call-timeout", "1h")
    client = pool.client()
    first = int(client.call("pid"))
    error = client.refused("CALLTIMEOUT", "CALL", "default", "sleep 999; late", "TIMEOUT", 50)
    assert "50ms" in error
    assert client.call("next") == "next"
    assert not alive(first)


def test_a_timeout_that_a_reply_overtook_is_not_charged_to_the_next_call(puppet):
    pool = puppet("--call-timeout", "forever", "--wait-timeout", "forever")
    client = pool.client()
    worker = client.call("pid")  # Also so that the timeout is not spent on loading.
    first = rf"sh kill -STOP {pool.pid}; sleep 2; out first\n; note ended; mute"
    client.socket.sendall(encode("CALL", "default", first, "TIMEOUT", 2000)
                          + encode("CALL", "default", "second"))
    eventually((pool.sandbox.path / "ended").exists)
    await_blocked(worker, "read", 0)  # Only then does its reply count.
    assert process_state(pool.pid) == "T"
    kill(pool.pid, signal.SIGCONT)
    assert (client.receive(), client.receive()) == ("first", "second")
    assert pool.status()["retirements"] == 0


def test_the_pool_has_a_timeout_of_its_own(serve):
    pool = serve(*ONE, "--call-timeout", "100ms", "--", *PUPPET)
    assert "100ms" in pool.client().refused("CALLTIMEOUT", "CALL", "default", "sleep 999")


@pytest.mark.parametrize("step, reason", [("close 1; sleep 999", "closed its stdout"),
                                          (r"err oh\nno\n; exit 3", r"status 3; stderr: oh\nno"),
                                          ("sh kill -ABRT $PPID", "SIGABRT")])
def test_a_crash_says_what_happened(puppet, step, reason):
    pool = puppet("--rlimit", "core=0")
    assert reason in pool.client().refused("CRASHED", "CALL", "default", step)
    assert pool.call("next") == "next"


def test_an_error_does_not_quote_the_stderr_of_an_earlier_call(puppet):
    client = puppet().client()
    client.call(r"err secret\n")
    assert "secret" not in client.refused("CRASHED", "CALL", "default", "exit 1")


def test_stderr_that_is_unread_when_a_call_begins_is_not_quoted_either(puppet):
    pool = puppet("--log-level", "error", "--wait-timeout", "1m")
    client = pool.client()
    # A pipe so large that one read does not empty it.
    first = "roomy 2; note began; await go; err " + "x" * 500_000 + r"secret; out ok\n; note ended"
    client.call("err warning")
    client.socket.sendall(encode("CALL", "default", first + "; mute")
                          + encode("CALL", "default", "exit 1"))
    eventually((pool.sandbox.path / "began").exists)
    pool.await_status(waiting=1)
    with pool.paused():
        pool.sandbox.write("go", "")
        eventually((pool.sandbox.path / "ended").exists)
    assert client.receive() == "ok"
    assert "secret" not in client.receive_refusal("CRASHED")


def test_a_reply_just_before_an_exit_is_delivered(serve):
    client = serve("--size", 3, "--shell", 'read -r line; echo "$line"').client()
    for number in range(200):
        client.send("CALL", "default", number, "WAIT", "FOREVER")
    assert [client.receive() for _ in range(200)] == [str(number) for number in range(200)]


def test_stderr_can_be_merged(puppet):
    assert puppet("--stderr", "merge").call("err warning:; fine") == "warning:fine"


def test_stderr_can_fail_a_call_and_the_worker_stays(puppet):
    client = puppet("--stderr", "fail").client()
    pid = client.call("pid")
    assert "no such file" in client.refused("FAILED", "CALL", "default", "err no such file")
    assert client.call("pid") == pid


def test_a_one_shot_worker_fails_by_its_status(serve):
    client = serve(*ONE, "--framing", "eof", "--", "sh").client()
    assert client.call("echo one; echo two") == "one\ntwo\n"
    assert "status 4; stderr: bad" in client.refused(
        "FAILED", "CALL", "default", "echo bad >&2; exit 4")
    client.refused("CRASHED", "CALL", "default", "exec sh -c 'kill -9 $$'")


@pytest.mark.cold("the program is not alone in its group")
def test_a_one_shot_worker_may_print_first_and_read_only_a_part(serve):
    pool = serve(*ONE, "--framing", "eof", "--shell", "echo title; head -c 3")
    assert [pool.call("x" * 1_000_000) for _ in range(3)] == ["title\nxxx"] * 3


@pytest.mark.cold("the program is not alone in its group")
def test_a_reply_does_not_wait_for_a_grandchild_that_holds_the_pipe(serve):
    pool = serve(*ONE, "--framing", "eof", "--shell", "setsid sleep 999 & cat")
    assert pool.call("hello") == "hello"


def test_reset_clears_what_a_call_or_lease_left(puppet):
    client = puppet("--reset", "set clean").client()
    pid = client.call("set dirty; pid")
    assert client.call("get") == "clean"
    lease = client.ask("CHECKOUT", "default")[0]
    client.ask("SEND", lease, "set dirty")
    assert client.ask("SEND", lease, "get") == "dirty"
    client.ask("CHECKIN", lease)
    assert (client.call("get"), client.call("pid")) == ("clean", pid)


@pytest.mark.parametrize("escape, octal", [(r"\f", "014"), (r"\e", "033"), (r"\x1E", "036")])
def test_a_marker_can_be_any_byte(serve, escape, octal):
    pool = serve(*ONE, "--until", escape, "--shell",
                 f'while read -r x; do printf "%s\\n%s\\{octal}" "$x" "$x"; done')
    assert [pool.call("a"), pool.call("b")] == ["a\na", "b\nb"]
