"""A program says in its reply that a request failed: the call fails, and the worker stays."""
import pytest
from harness import ONE, PUPPET

SHELL = ["--suffix", r"\necho END%{nonce} $?\n", "--until", r"END%{nonce} %{status}\n", "--", "sh"]


def test_a_reply_that_matches_fails(serve):
    pool = serve(*ONE, "--fail-reply", "^ERROR", "--", *PUPPET)
    client = pool.client()
    pid = client.call("pid")
    assert "ERROR no such word" in client.refused("FAILED", "CALL", "default", "ERROR no such word")
    assert (client.call("no ERROR"), client.call("pid")) == ("no ERROR", pid)
    assert pool.metrics()['procpool_errors_total{pool="default",code="FAILED"}'] == 1


@pytest.mark.parametrize("flags", [
    ["--framing", "nul"], ["--framing", "length"], ["--framing", "eof"],
    ["--suffix", r"END%{nonce}\n", "--until", r"END%{nonce}\n"],
    ["--suffix", r"\nEND\n", "--until-line", "^END$"],
], ids=["nul", "length", "eof", "until", "until-line"])
def test_any_line_of_a_reply_may_match(serve, flags):
    client = serve(*ONE, *flags, "--fail-reply", "^FAIL$", "--", "cat").client()
    for reply in ("FAIL\nb", "a\nFAIL\nb", "a\nFAIL", "a\r\nFAIL\r\nb"):
        client.refused("FAILED", "CALL", "default", reply)
    assert client.call("no FAIL\nFAIL not").startswith("no FAIL\nFAIL not")


def test_a_lease_outlasts_a_failing_reply(serve):
    client = serve(*ONE, "--fail-reply", "^ERROR", "--", *PUPPET).client()
    lease = client.ask("CHECKOUT", "default")[0]
    client.refused("FAILED", "SEND", lease, "set mine; ERROR")
    assert client.ask("SEND", lease, "get") == "mine"


def test_a_banner_that_matches_fails_nothing(serve):
    pool = serve(*ONE, "--fail-reply", "^ERROR", "--", *PUPPET, r"sleep 0.2; out ERROR no GPU\n")
    assert pool.call("one") == "one"


def test_map_names_the_line_that_failed_and_goes_on(sandbox):
    result = sandbox.procpool("map", "-j1", "--fail-reply", "^ERROR", "--", *PUPPET,
                              input="one\nERROR two\nthree\n", status=70)
    assert result.stdout == "one\n\nthree\n"
    assert "line 2" in result.stderr and "ERROR two" in result.stderr


def test_a_bad_regex_is_refused(sandbox):
    result = sandbox.procpool("serve", "--check", "--fail-reply", "(", "--", "cat", status=78)
    assert "--fail-reply" in result.stderr


def test_the_status_in_the_marker_decides(serve):
    client = serve(*ONE, *SHELL).client()
    pid = client.call("echo $$")
    assert client.call("echo fine; echo only a warning >&2") == "fine\n"
    for status in (1, 10, 255):
        error = client.refused("FAILED", "CALL", "default", f"echo no file; (exit {status})")
        assert f"status {status}" in error and "no file" in error
    assert client.call("echo $$") == pid


@pytest.mark.parametrize("output, reply", [
    (r"a<0>\n", "a"),
    (r"a<00>\n", "a"),
    (r"a<-1>\n", None),
    (r"a<4294967296>\n", None),
    (r"a<18446744073709551616>\n", None),
    (r"<>\n<x>\n<->\n<1 >\n<<0>\n", "<>\n<x>\n<->\n<1 >\n<"),
    (r"a<; sleep 0.05; out 0; sleep 0.05; out >; sleep 0.05; out \n", "a"),
    (r"a<0; sleep 0.05; out 1; sleep 0.05; out 0>\n", None),
], ids=["0", "00", "negative", "2^32", "2^64", "no integers", "0 in pieces", "10 in pieces"])
def test_the_status_is_any_integer(serve, output, reply):
    pool = serve(*ONE, "--until", r"<%{status}>\n", "--call-timeout", "10s", "--", *PUPPET)
    client = pool.client().send("CALL", "default", f"out {output}; mute")
    assert client.receive_refusal("FAILED") if reply is None else client.receive() == reply
    assert (client.call(r"out next<0>\n; mute"), pool.status()["retirements"]) == ("next", 0)
