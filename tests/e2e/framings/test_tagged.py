"""The tagged framing: calls on descriptor 3, answers on 4, and nothing else is a reply."""
import pytest
from harness import MEGABYTE, ONE, Load, eventually, kill
from tagging import TAGGED


@pytest.fixture
def tagged(serve):
    return lambda *flags: serve(*ONE, *flags, *TAGGED)


def test_many_clients_each_get_their_own_replies_whatever_is_printed(serve):
    pool = serve("--size", 3, "--max-overflow", 0, *TAGGED)
    with Load(pool, steps=r"out reply 5\nwrong; err error 2\nno; ") as load:
        eventually(lambda: load.calls > 1000)
    status = pool.await_rest()
    assert (status["starts"], status["framing"], status["data"]) == (3, "tagged", None)


def test_the_bytes_of_a_call(sandbox, serve):
    pool = serve(*ONE, "--framing", "tagged", "--shell", r"""
        echo ready 2 >&4
        head -c 13 <&3 >first; printf 'reply 1 3\n\0\n\377' >&4
        head -c 9 <&3 >second; echo reply 2 0 >&4
        cat <&3""")
    assert pool.call(b"a\n\0\xff") == b"\0\n\xff"
    assert pool.call(b"") == b""
    assert (sandbox.path / "first").read_bytes() == b"call 1 4\na\n\0\xff"
    assert (sandbox.path / "second").read_bytes() == b"call 2 0\n"


def test_what_is_printed_is_logged_and_stdin_is_empty(tagged):
    pool = tagged()
    assert pool.call(r"out on stdout\n; err on stderr\n; sh wc -c") == "0"
    pool.await_log("on stdout")
    pool.await_log("on stderr")
    assert pool.await_rest()["starts"] == 1


def test_a_worker_is_not_lent_until_it_says_ready(sandbox, serve):
    pool = serve(*ONE, *TAGGED, r"out ready\n; note loading; await go", ready=False)
    eventually((sandbox.path / "loading").exists)
    client = pool.client().send("CALL", "default", "hello")
    pool.await_status(starting=1, waiting=1)
    sandbox.write("go", "")
    assert client.receive() == "hello"


@pytest.mark.parametrize("start, flags, reason", [
    ("sleep 999", ["--start-timeout", "200ms"], "ready"),
    (r"err no model\n; exit 3", [], "no model"),
    (r"raw hello\n", [], "hello"),
    (r"raw reply 1 2\nhi", [], "reply 1 2"),
    (r"raw ready\n", [], 'say "ready 2", and read and write the call\'s number'),
])
def test_a_start_without_ready_has_failed(sandbox, start, flags, reason):
    result = sandbox.procpool("serve", "--detach", *ONE, *flags, *TAGGED, start, status=75)
    assert reason in result.stderr


def test_an_error_fails_the_call_and_spares_the_worker(tagged):
    pool = tagged()
    pid = pool.call("pid")
    assert "no such städt" in pool.client().refused("FAILED", "CALL", "default",
                                                    "part half; error no such städt")
    pool.client().refused("FAILED", "CALL", "default", "error")
    assert pool.call("pid") == pid
    assert pool.status()["failures"] == 2


def test_a_call_gets_the_parts_and_the_reply_joined(tagged):
    assert tagged().call("part a; part; part b; c") == "abc"


def test_a_message_may_come_in_pieces(tagged):
    pieces = ["re", "ply", " # 1", r"0\n01234", "56789"]
    assert tagged().call("; sleep 0.01; ".join(f"raw {each}" for each in pieces)) == "0123456789"


def test_large_calls_and_replies(tagged):
    request = "x" * 5 * MEGABYTE
    assert tagged().call(request) == request


def test_a_malformed_message_is_a_bad_reply_at_once_and_is_quoted(tagged):
    pool = tagged("--call-timeout", "forever")
    for line in ("answer 1 2", "reply", "reply 2", "reply 1 two", "reply 1 -1", "reply 1 1 1",
                 "reply 1 +1", "REPLY 1 1", "reply 1 99999999999999999999999", "ready", "call 1 1"):
        error = pool.client().refused("BADREPLY", "CALL", "default", rf"raw {line}\n; sleep 999")
        assert line in error
    assert pool.call("next") == "next"


def test_a_line_that_never_ends_is_a_bad_reply(tagged):
    pool = tagged("--call-timeout", "forever")
    assert "xxxx" in pool.client().refused("BADREPLY", "CALL", "default", "raw " + "x" * 5000)


def test_a_second_reply_reaches_nobody(sandbox, tagged):
    pool = tagged()
    assert pool.call(r"raw reply # 1\nareply # 1\nb") == "a"
    assert pool.call(r"raw reply # 5\nearly; await go; late") == "early"
    before = pool.pids()
    sandbox.write("go", "")
    eventually(lambda: not pool.pids() & before)
    assert pool.call("mine") == "mine"


@pytest.mark.parametrize("steps", [r"raw reply # 2000\n", f"part {'x' * 600}; size 600"])
def test_max_reply_bounds_a_reply_with_its_parts(tagged, steps):
    pool = tagged("--max-reply", "1k")
    assert "max-reply" in pool.client().refused("BADREPLY", "CALL", "default", steps)
    assert pool.call("size 1024") == "x" * 1024


@pytest.mark.parametrize("steps", ["exit 3", "part a; exit 0", r"raw reply # 9\nhalf; exit 0",
                                   "close 4; sleep 999"])
def test_a_worker_that_goes_in_a_call_has_crashed(tagged, steps):
    pool = tagged()
    pool.client().refused("CRASHED", "CALL", "default", steps)
    assert pool.call("next") == "next"


def test_a_crash_quotes_what_was_printed(tagged):
    assert "last words" in tagged().client().refused("CRASHED", "CALL", "default",
                                                     r"err last words\n; exit 3")


def test_closing_stdout_or_stdin_is_no_fault(tagged):
    pool = tagged()
    pid = pool.call("close 0; close 1; close 2; pid")
    assert pool.call("sleep 0.05; pid") == pid


def test_a_call_that_was_not_read_goes_to_another_worker(tagged):
    pool = tagged()
    (pid,) = pool.pids()
    assert pool.call(r"raw reply # 2\nok; sleep 999") == "ok"
    client = pool.client().send("CALL", "default", "mine")
    pool.await_status(busy=1)
    kill(pid)
    assert client.receive() == "mine"


def test_leases_probes_and_resets(tagged):
    pool = tagged("--probe", "get", "--probe-reply", "^clean$", "--reset", "set clean")
    client = pool.client()
    lease = client.ask("CHECKOUT", "default")[0]
    client.ask("SEND", lease, "set dirty")
    client.refused("FAILED", "SEND", lease, "error no")
    assert client.ask("SEND", lease, "part still-; get") == "still-dirty"
    assert client.ask("CHECKIN", lease) == 1
    assert pool.call("get") == "clean"
    assert pool.status()["starts"] == 1


def test_a_retired_worker_sees_the_end_of_descriptor_3(sandbox, serve):
    serve(*ONE, "--exit-timeout", "1m", "--framing", "tagged",
          "--shell", "echo ready 2 >&4; cat <&3; echo saved >result").stop()
    assert (sandbox.path / "result").read_text() == "saved\n"


def test_the_command_line_treats_it_as_text(sandbox, tagged):
    tagged()
    assert sandbox.procpool("call", input="part a\nb; c\n").stdout == "a\nbc\n"


@pytest.mark.parametrize("flags", [
    ["--pty"], ["--suffix", "x"], ["--until", "x"], ["--until-line", "x"], ["--gateway", "g.sock"],
    ["--stderr", "merge"], ["--stderr", "fail"], ["--worker-socket", "systemd"]])
def test_settings_that_do_not_go_with_it(sandbox, flags):
    result = sandbox.procpool("serve", "--check", *flags, *TAGGED, status=None)
    assert result.returncode in (64, 78) and flags[0][2:] in result.stderr
