"""map: every line's reply, in order."""
import json
import os
import signal
import subprocess

import pytest
from harness import ONE, PUPPET, SANITIZED, eventually, peak_memory
from terminal import Terminal


@pytest.fixture(params=["private", "running"])
def mapper(request, sandbox):
    """The command line of a map over three puppets."""
    if request.param == "running":
        sandbox.serve("--size", 3, "--", *PUPPET)
    tail = ["-j3", "--", *PUPPET] if request.param == "private" else []
    return lambda *flags: ["procpool", "map", *flags, *tail]


def test_replies_come_in_the_order_of_the_input(sandbox, mapper):
    lines = ["await last; 0", *map(str, range(1, 300)), "note last; 300"]
    result = sandbox.run(*mapper(), input="\n".join(lines))
    assert result.stdout.split() == [str(number) for number in range(301)]


def test_failures_are_named_and_keep_their_line(sandbox, mapper):
    result = sandbox.run(*mapper(), input="one\nexit 3\n\nfour\n", status=70)
    assert result.stdout == "one\n\n\nfour\n"
    assert "line 2: CRASHED" in result.stderr and "line 3" not in result.stderr


def test_json(sandbox, mapper):
    result = sandbox.run(*mapper("--json"), input=b'a"b\nexit 1\n\nout \\xff\\n; mute\n', status=70)
    first, second, third, fourth = map(json.loads, result.stdout.splitlines())
    assert first == {"line": 1, "request": 'a"b', "reply": 'a"b'}
    assert list(second) == ["line", "request", "error"] and second["error"].startswith("CRASHED")
    assert (third["reply"], fourth["reply"]) == ("", "\ufffd")


def test_each_reply_is_printed_before_the_input_ends(sandbox, mapper):
    process = sandbox.spawn(*mapper(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    for word in (b"one\n", b"two\n"):
        process.stdin.write(word)
        assert process.stdout.readline() == word
    process.stdin.close()
    assert process.wait() == 0


def test_it_runs_no_more_at_once_than_asked(sandbox):
    pool = sandbox.serve("--size", 2, "--", *PUPPET)
    assert len(set(sandbox.procpool("map", input="pid\n" * 200).stdout.split())) == 2
    assert pool.status()["starts"] == 2


def test_it_waits_for_a_worker_without_limit(sandbox):
    pool = sandbox.serve(*ONE, "--wait-timeout", "1ms", "--max-waiting", 1, "--", *PUPPET)
    assert sandbox.procpool("map", "-j4", input="sleep 0.01\n" * 12).stdout == "done\n" * 12
    assert pool.status()["calls"] == 12


@pytest.mark.parametrize("flags, text, expected", [
    ([], b"\xef\xbb\xbfa\r\n\r\nb c \r\nd", b"a\n\nb c \nd\n"),
    (["--raw"], b"\xef\xbb\xbfa\r\nb\n", b"\xef\xbb\xbfa\r\nb\n"),
    (["-0", "--framing", "nul"], b"a\nb\0c\r\0", b"a\nb\nc\r\n"),
    ([], b"", b""),
])
def test_input_as_people_save_it(sandbox, flags, text, expected):
    assert sandbox.procpool("map", *flags, "--", "cat", input=text).stdout == expected


@pytest.mark.parametrize("text, cause", [("a\nb\n".encode("utf-16"), b"UTF-16"),
                                         (b"a\rb\r", b"CR")])
def test_input_that_would_be_misread_is_refused(sandbox, text, cause):
    result = sandbox.procpool("map", "--", "cat", input=text, status=64)
    assert cause in result.stderr and not result.stdout


def test_a_program_that_cannot_start_is_reported_once(sandbox):
    result = sandbox.procpool("map", "--shell", "echo no model >&2; exit 1",
                              input="line\n" * 5000, status=75)
    assert not result.stdout and result.stderr.count("UNAVAILABLE") == 1
    assert "no model" in result.stderr.splitlines()[-1]


def test_a_one_shot_program_gets_its_newline_from_a_suffix(sandbox):
    for flags, lines in (([], "0\n"), (["--suffix", r"\n"], "1\n")):
        result = sandbox.procpool("map", "--framing", "eof", *flags, "--", "wc", "-l", input="x\n")
        assert result.stdout == lines


def test_a_private_pool_goes_without_a_word_when_the_terminal_does(sandbox):
    with sandbox.write("input", "note began; sleep 999\n").open() as lines:
        process = sandbox.spawn("env", "--default-signal", "procpool", "map", "--drain-timeout",
                                "1h", "--", *PUPPET, stdin=lines, stderr=subprocess.PIPE,
                                start_new_session=True)
    eventually((sandbox.path / "began").exists)
    assert process.pid > 1
    os.killpg(process.pid, signal.SIGHUP)
    assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGHUP)


def test_it_reads_only_so_far_ahead_of_a_slow_line(sandbox):
    source = sandbox.spawn("sh", "-c", "echo await go; exec yes", stdout=subprocess.PIPE)
    pool = sandbox.serve("--size", 2, "--call-timeout", "forever", "--", *PUPPET)
    process = sandbox.spawn("procpool", "map", stdin=source.stdout)
    for calls in range(0, 16383, 1000):  # In steps, so that a slow machine has time.
        eventually(lambda: pool.status()["calls"] >= calls)
    pool.await_status(calls=16383, busy=1)
    assert SANITIZED or peak_memory(process.pid) < 32 << 20
    sandbox.write("go", "")  # Or a signal would wait for that call.


def test_it_carries_on_when_the_supervisor_is_back(sandbox):
    first = sandbox.serve(*ONE, "--", *PUPPET)
    with sandbox.write("input", "one\nmute\nthree\n").open() as lines:
        process = sandbox.spawn("procpool", "map", stdin=lines, stdout=subprocess.PIPE,
                                stderr=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "one\n"  # A call is counted before its reply is sent.
    first.await_status(calls=1, busy=1)
    first.kill()
    sandbox.serve(*ONE, "--", *PUPPET)
    output, errors = process.communicate()
    assert (output, process.returncode) == ("\nthree\n", 70)
    assert errors.startswith("procpool: line 2: DISCONNECTED") and errors.count("line ") == 1


@pytest.mark.large
def test_it_gives_up_on_a_supervisor_that_stays_away(sandbox):
    pool = sandbox.serve(*ONE, "--", "cat")
    process = sandbox.spawn("procpool", "map", stdin=subprocess.PIPE, stderr=subprocess.PIPE,
                            stdout=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"one\n")
    eventually(lambda: pool.status()["calls"] == 1)
    pool.stop()
    output, errors = process.communicate(b"two\n")
    assert (output, process.returncode) == (b"one\n\n", 69) and b"line 2" in errors


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(sandbox):
    with sandbox.write("input", "one      \nawait go \n").open() as lines:
        terminal = Terminal(sandbox, "procpool", "map", "--", *PUPPET, streams=["stderr"],
                            stdin=lines, stdout=subprocess.PIPE)
    assert "[############            ]" in terminal.await_text("50%  1 done")
    sandbox.write("go", "")
    assert terminal.process.stdout.read() == b"one\ndone\n"
    assert sandbox.procpool("map", "--", "cat", input="x\n").stderr == ""
