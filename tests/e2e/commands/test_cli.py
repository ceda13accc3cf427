"""serve, call, attach, with and stop, and what they say about mistakes."""
import json
import signal
import socket
import subprocess

import pytest
from harness import ONE, PUPPET, alive, eventually, kill


def test_detach_returns_when_ready_and_stop_when_gone(sandbox):
    sandbox.procpool("serve", "--detach", "--size", 2, "--probe", "up", "--", *PUPPET, "sleep 0.2")
    assert json.loads(sandbox.procpool("status", "--json").stdout)["idle"] == 2
    sandbox.procpool("stop")
    assert not sandbox.processes()
    assert "serving" in (sandbox.path / "sock.log").read_text()
    assert "procpool serve" in sandbox.procpool("stop", status=69).stderr


@pytest.mark.parametrize("flags, cause", [
    (["--shell", "sleep 0.2; echo no model >&2; exit 1"], "no model"),
    (["--start-timeout", "50ms", "--ready-output", "x", "--", "cat"], "--ready-output"),
    (["--pool", "good", "--shell", "cat", "--pool", "bad", "--shell", "false"], "pool bad")])
def test_a_failed_detach_says_why_and_leaves_nothing(sandbox, flags, cause):
    assert cause in sandbox.procpool("serve", "--detach", *flags, status=75).stderr
    assert not sandbox.processes() and not sandbox.socket.exists()


@pytest.mark.parametrize("arguments, status, cause", [
    ([], 64, "--help"),
    (["sevre"], 64, "did you mean serve"),
    (["serve", "--max-overflw", "1", "--", "cat"], 64, "did you mean --max-overflow"),
    (["serve", "--workers", "4", "--", "cat"], 64, "did you mean --size?"),
    (["serve", "-w", "4", "--", "cat"], 64, "did you mean --size?"),
    (["serve", "--timeout", "5s", "--", "cat"], 64, "did you mean --call-timeout?"),
    (["serve", "--port=80", "--", "cat"], 64, "did you mean --http or --gateway?"),
    (["serve", "--max-requests", "9", "--", "cat"], 64, "did you mean --max-uses?"),
    (["serve", "--max_uses", "9", "--", "cat"], 64, "did you mean --max-uses?"),
    (["serve", "--sort", "--", "cat"], 64, "unknown flag --sort\n"),
    (["call", "--call-timeout", "5s", "x"], 64, "did you mean --timeout?"),
    (["serve", "cat"], 64, "put -- before"),
    (["serve", "--size"], 64, "--size"),
    (["serve"], 78, "no program"),
    (["serve", "--", "no-such-program"], 78, "no-such-program"),
    (["serve", "--", "/etc/passwd"], 78, "not an executable"),
    (["serve", "--size", "-1", "--", "cat"], 78, '--size: "-1"'),
    (["serve", "--call-timeout", "5", "--", "cat"], 78, "--call-timeout"),
    (["serve", "--worker-socket", "port", "--framing", "line", "--", "cat"], 78, "--framing"),
    (["serve", "--socket", "x" * 102, "--", "cat"], 78, "too long"),
    (["serve", "--socket", "/no/such/sock", "--", "cat"], 78, "No such file"),
    (["serve", "--detach", "--log-file", "/no/such/log", "--", "cat"], 78, "/no/such/log"),
    (["serve", "--config", "missing.toml"], 78, "missing.toml"),
    (["call", "one", "two"], 64, '"two"'),
    (["call", "--wait", "soon", "x"], 64, "--wait"),
    (["call", "-s3 photo.png"], 64, "put -- first"),
    (["call", "x"], 69, "sock"),
    (["map", "-j0"], 64, "--jobs"),
    (["map", "--size", "2"], 64, "private pool"),
    (["map", "--pool", "p", "--", "cat"], 64, "--pool"),
    (["map", "--", "no-such-program"], 78, "no-such-program"),
    (["with"], 64, "no command"),
    (["try", "--", "cat"], 64, "give some requests"),
    (["try", "x", "", "--", "cat"], 64, "is empty"),
    (["try", "--files", "missing", "--", "cat"], 64, "missing"),
    (["try", "x", "--", "no-such-program"], 78, "no-such-program"),
    (["presets", "exif"], 64, "exiftool"),
], ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "")
def test_a_mistake_gets_one_clear_line(sandbox, arguments, status, cause):
    result = sandbox.procpool(*arguments, status=status)
    assert cause in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_a_second_supervisor_is_refused_even_with_the_socket_deleted(sandbox):
    first = sandbox.serve(*ONE, "--", "cat")
    client = first.client()
    for _ in range(2):
        result = sandbox.procpool("serve", "--detach", "--", "cat", status=78)
        assert f"pid {first.pid}" in result.stderr
        sandbox.socket.unlink(missing_ok=True)
    assert client.call("x") == "x"


def test_what_is_in_the_way_of_a_socket_is_left_alone(sandbox):
    sandbox.write("sock", "precious")
    assert "not a socket" in sandbox.procpool("serve", "--", "cat", status=78).stderr
    assert sandbox.socket.read_text() == "precious"
    sandbox.socket.unlink()
    path = str(sandbox.path / "taken")
    with socket.create_server(path, family=socket.AF_UNIX), \
            socket.create_server(("127.0.0.1", 0)) as tcp:
        for flag, address in (("--socket", path), ("--gateway", path),
                              ("--gateway", tcp.getsockname()[1]),
                              ("--metrics-listen", tcp.getsockname()[1])):
            error = sandbox.procpool("serve", flag, address, "--", "cat", status=78).stderr
            assert f"{address}" in error and "in use" in error
    assert sorted(each.name for each in sandbox.path.iterdir()) == ["taken", "tmp"]


def test_call_treats_text_as_lines_and_bytes_as_bytes(sandbox):
    sandbox.serve(*ONE, "--shell", "cat", "--pool", "line",
                  "--pool", "length", "--framing", "length")
    assert sandbox.procpool("call", "--pool", "line", input="hi\n").stdout == "hi\n"
    for request in ("[1, 2]", "", "-5", "a=b"):
        assert sandbox.procpool("call", "--pool", "line", request).stdout == request + "\n"
    assert sandbox.procpool("call", "--pool=line", "--", "--x").stdout == "--x\n"
    for data in (b"\xff\0\n", b"no newline"):
        assert sandbox.procpool("call", "--pool", "length", input=data).stdout == data
    assert "line, length" in sandbox.procpool("call", "x", status=64).stderr


def test_the_exit_status_of_call_tells_whether_to_retry(sandbox):
    pool = sandbox.serve("--pool", "only", *ONE, "--", *PUPPET)
    assert "CRASHED" in sandbox.procpool("call", "exit 1", status=70).stderr
    assert "CALLTIMEOUT" in sandbox.procpool("call", "--timeout", "20ms", "mute", status=70).stderr
    assert "BADREQUEST" in sandbox.procpool("call", input="a\nb\n", status=64).stderr
    pool.client().ask("CHECKOUT", "only")
    assert "FULL" in sandbox.procpool("call", "--nowait", "x", status=75).stderr
    assert "WAITTIMEOUT" in sandbox.procpool("call", "--wait", "10ms", "x", status=75).stderr


def test_a_call_that_loses_its_supervisor_may_have_run(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET)
    call = sandbox.spawn("procpool", "call", "mute", stderr=subprocess.PIPE, text=True)
    pool.await_status(busy=1)
    pool.kill()
    assert call.wait() == 70 and "may have run" in call.stderr.read()


def test_attach_keeps_one_worker(sandbox):
    pool = sandbox.serve("--size", 2, "--stderr", "fail", "--", *PUPPET)
    assert sandbox.procpool("attach", input="set one\r\nget").stdout == "done\none\n"
    result = sandbox.procpool("attach", input="err oops\nstill\n", status=70)
    assert "oops" in result.stderr and result.stdout == "still\n"
    assert pool.status()["retirements"] == 0
    assert sandbox.procpool("attach", input="exit 1\nnever\n", status=70).stdout == ""


def test_with_lends_one_worker_to_a_whole_script(sandbox):
    sandbox.serve("--size", 2, "--pool", "a", "--shell", "cat", "--pool", "b", "--", *PUPPET)
    script = "procpool call pid; procpool call pid; echo $PROCPOOL_PID; procpool call --pool a pid"
    *pids, other = sandbox.procpool("with", "--pool", "b", "--", "sh", "-c", script).stdout.split()
    assert len(set(pids)) == 1 and alive(pids[0]) and other == "pid"


def test_a_lease_counts_only_on_the_supervisor_that_gave_it(sandbox):
    sandbox.serve(*ONE, "--pool", "b", "--", *PUPPET)
    sandbox.procpool("serve", "--detach", "--socket", "other.sock", *ONE, "--", "cat")
    script = """procpool call --socket other.sock pid
        ln -s "$PROCPOOL_SOCKET" same.sock; procpool call --socket same.sock --nowait pid
        procpool stop --socket other.sock"""
    other, pid = sandbox.procpool("with", "--", "sh", "-c", script).stdout.split()
    assert other == "pid" and alive(pid)


@pytest.mark.parametrize("command, status", [(["sh", "-c", "exit 7"], 7),
                                             (["sh", "-c", "exit 127"], 127),
                                             (["sh", "-c", "kill -9 $$"], 137)])
def test_with_passes_on_a_failure_and_has_the_worker_replaced(sandbox, command, status):
    pool = sandbox.serve(*ONE, "--", "cat")
    sandbox.procpool("with", "--", *command, status=status)
    assert pool.retired("holder_failed") == 1


@pytest.mark.parametrize("arguments, status", [
    (["--keep", "--", "sh", "-c", "exit 7"], 7), (["--keep", "--", "sh", "-c", "kill -9 $$"], 137),
    (["--", "./nosuch"], 127), (["--", "/dev/null"], 126), (["--", "echo", "%{port}"], 64)])
def test_with_spares_the_worker_if_told_to_or_if_no_command_ran(sandbox, arguments, status):
    pool = sandbox.serve(*ONE, "--", "cat")
    before = pool.pids()
    sandbox.procpool("with", *arguments, status=status)
    assert pool.await_rest()["retirements"] == 0 and pool.pids() == before


def test_with_passes_a_signal_on_and_holds_the_lease_to_the_end(sandbox):
    sandbox.serve(*ONE, "--", "cat")
    script = "trap 'procpool call bye; exit' TERM; touch up; while :; do sleep 0.02; done"
    process = sandbox.spawn("procpool", "with", "--", "sh", "-c", script, stdout=subprocess.PIPE)
    eventually((sandbox.path / "up").exists)
    kill(process.pid, signal.SIGTERM)
    assert (process.stdout.read(), process.wait()) == (b"bye\n", 0)


def test_a_full_disk_under_stdout_is_an_error(sandbox):
    result = sandbox.run("sh", "-c", "echo x | procpool map -- cat > /dev/full", status=74)
    assert "No space" in result.stderr
