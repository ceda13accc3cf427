"""What a worker prints while it loads is in no reply, and the time it takes is in no call."""
import fcntl
import os
import shlex
import shutil
import subprocess
import termios
from pathlib import Path

import pytest
from harness import BINARY, ONE, PUPPET, PUPPET_LINE, PYTHON, WORKERS, eventually, process_state
from gateways import dial, read_to_end

INTERPRETERS = {"py": PYTHON, "js": "node", "rb": "ruby", "sh": "sh"}
BANNER = "echo model loaded"
LENGTH_ECHO = shlex.join([PYTHON, "-Sc", """if True:
    import sys
    while head := sys.stdin.buffer.read(4):
        sys.stdout.buffer.write(head + sys.stdin.buffer.read(int.from_bytes(head, "big")))"""])


def loading(steps=BANNER, program=PUPPET_LINE):
    """A worker that loads until the file `go` exists, takes the steps, and only then reads."""
    return ["--shell", f"until [ -e go ]; do sleep 0.01; done; {steps}; exec {program}"]


def stdin_of(pid):
    return open(os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb")


def has_unread_input(pid):
    with stdin_of(pid) as pipe:
        return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


def send_early(pool, *command):
    """Sends the command, and waits until its request lies before the one worker."""
    pid, = pool.pids()
    client = pool.client().send(*command)
    eventually(lambda: has_unread_input(pid))
    return client


def finish_loading_unseen(pool):
    """The worst order: the worker prints, reads and does all it can before the supervisor looks."""
    pid, = pool.pids()
    with pool.paused():
        pool.sandbox.write("go", "")
        eventually(lambda: not has_unread_input(pid) and process_state(pid) in ("S", "T"))


def first_call(pool, request):
    client = send_early(pool, "CALL", "default", request)
    finish_loading_unseen(pool)
    return client.receive()


def assert_only_logged(pool, text="model loaded"):
    pool.await_log(f"output: {text}")
    status = pool.status()
    assert (status["retirements"], status["failed_starts"], status["failures"]) == (0, 0, 0)


@pytest.mark.parametrize("door", ["map", "serve"])
@pytest.mark.parametrize("language, seconds, count", [
    ("py", 0, 60), ("py", 0.3, 60), ("sh", 0.3, 60),
    *[pytest.param(*case, marks=pytest.mark.large)
      for case in [("js", 0.3, 60), ("rb", 0.3, 60), ("sh", 3, 32), ("py", 0.3, 1000)]]])
def test_a_script_that_says_it_has_loaded_needs_no_flag(sandbox, need, door, language, seconds,
                                                        count):
    need(INTERPRETERS[language])
    trust = ["--trust-replies"] if language == "js" else []
    program = [*trust, "--", INTERPRETERS[language], WORKERS / f"shouter.{language}", seconds]
    if door == "serve":
        sandbox.serve("--size", 2, "--max-overflow", 14, "--max-uses", 5, *program, ready=False)
    lines = "".join(f"line {number}\n" for number in range(count))
    result = sandbox.procpool("map", "-j16", *(program if door == "map" else []), input=lines)
    assert result.stdout == lines.upper()


@pytest.mark.large
def test_hunspell_needs_only_the_end_of_its_replies(sandbox, need):
    need("hunspell")
    sandbox.write("tiny.aff", "TRY lo\n")
    sandbox.write("tiny.dic", "2\nhello\nworld\n")
    result = sandbox.procpool("map", "-j4", "--until-line", "^$", "--", "hunspell", "-d", "./tiny",
                              input="helo\nworld\n" * 50)
    assert result.stdout == "& helo 1 0: hello\n\n*\n\n" * 50


@pytest.mark.parametrize("flags, program, ending", [
    ([], PUPPET_LINE, ""),
    (["--framing", "nul"], "sed -uz ''", ""),
    (["--framing", "length"], LENGTH_ECHO, ""),
    (["--suffix", r"\nEND%{nonce}\n", "--until", r"\nEND%{nonce}\n"], "sed -u ''", ""),
    (["--until-line", "^$"], "sed -u G", "\n\n"),
    (["--pty"], "sed ''", ""),
], ids=["line", "nul", "length", "until", "until-line", "pty"])
def test_a_banner_that_comes_after_the_request_under_each_framing(serve, flags, program, ending):
    pool = serve(*ONE, *flags, *loading(r"printf 'model loaded\n\n'", program))
    assert (first_call(pool, "one"), pool.call("two")) == ("one" + ending, "two" + ending)
    assert_only_logged(pool)


@pytest.mark.parametrize("banner", ["true", BANNER], ids=["silent", "banner"])
@pytest.mark.parametrize("program, reply", [("cat", "one"), ("stdbuf -o0 tr a-z A-Z", "ONE")],
                         ids=["cat", "tr"])
def test_a_worker_that_answers_byte_by_byte_loses_none_to_its_banner(serve, banner, program, reply):
    pool = serve(*ONE, *loading(banner, program))
    assert first_call(pool, "one") == reply


def test_a_banner_with_no_request_waiting(sandbox):
    pool = sandbox.serve(*ONE, *loading())
    sandbox.write("go", "")
    pool.await_log("output: model loaded")
    assert pool.call("one") == "one"
    assert_only_logged(pool)


def test_a_banner_without_a_newline(serve):
    pool = serve(*ONE, *loading("printf 'model loaded>'"))
    assert first_call(pool, "one") == "one"
    assert_only_logged(pool, "model loaded>")


@pytest.mark.parametrize("early", [False, True], ids=["idle", "called"])
def test_a_banner_larger_than_a_pipe_and_than_a_reply(sandbox, early):
    pool = sandbox.serve(*ONE, "--max-reply", "1k", "--log-level", "error",
                         *loading("seq 300000; touch loaded"))
    client = send_early(pool, "CALL", "default", "one") if early else None
    sandbox.write("go", "")
    eventually(lambda: (sandbox.path / "loaded").exists() or pool.status()["retirements"])
    assert pool.status()["retirements"] == 0
    assert (client.receive() if early else pool.call("one")) == "one"


@pytest.mark.parametrize("use", ["log", "fail", "merge"])
def test_a_warning_while_loading_is_in_no_reply_and_fails_no_call(serve, use):
    pool = serve(*ONE, "--stderr", use, *loading("echo deprecated >&2"))
    assert first_call(pool, "one") == "one"
    assert_only_logged(pool, "deprecated")


def test_what_the_first_call_writes_to_stderr_still_fails_it(serve):
    pool = serve(*ONE, "--stderr", "fail", *loading("echo deprecated >&2"))
    error = first_call(pool, "err no such file")
    assert error.code == "FAILED" and "no such file" in str(error)
    assert "deprecated" not in str(error)


@pytest.mark.parametrize("early", [False, True], ids=["idle", "called"])
def test_a_banner_may_go_on_after_the_line_that_says_ready(sandbox, early):
    flag, command = loading()
    pool = sandbox.serve(*ONE, "--ready-output", "ready", flag, f"echo ready; {command}")
    if not early:
        sandbox.write("go", "")
        pool.await_log("model loaded")
    assert (first_call(pool, "one") if early else pool.call("one")) == "one"
    assert_only_logged(pool)


def test_a_banner_during_a_lease(serve):
    pool = serve(*ONE, *loading())
    holder = pool.client()
    lease, pid, _ = holder.ask("CHECKOUT", "default")
    holder.send("SEND", lease, "one")
    eventually(lambda: has_unread_input(pid))
    finish_loading_unseen(pool)
    assert (holder.receive(), holder.ask("SEND", lease, "two")) == ("one", "two")
    assert_only_logged(pool)


def test_a_banner_is_not_the_answer_to_a_reset(serve):
    pool = serve(*ONE, "--reset", "set fresh", *loading())
    holder = pool.client()
    lease, pid, _ = holder.ask("CHECKOUT", "default")
    holder.ask("CHECKIN", lease)
    eventually(lambda: has_unread_input(pid))
    finish_loading_unseen(pool)
    assert pool.call("get") == "fresh"
    assert_only_logged(pool)


@pytest.mark.parametrize("flags", [[], ["--probe-reply", "loaded"]], ids=["any", "matching"])
def test_a_banner_is_not_the_answer_to_a_probe(sandbox, flags):
    pool = sandbox.serve(*ONE, "--probe", "await answer; loaded", *flags, *loading(), ready=False)
    pid, = eventually(lambda: pool.pids() - {0, None})
    eventually(lambda: Path(f"/proc/{pid}/comm").read_text() == "sh\n" and has_unread_input(pid))
    finish_loading_unseen(pool)
    pool.await_log("output: model loaded")
    assert pool.status()["idle"] == 0
    sandbox.write("answer", "")
    assert pool.call("one") == "one"
    assert_only_logged(pool)


def test_the_reply_to_an_empty_first_request_is_not_taken_for_a_banner(serve):
    pool = serve(*ONE, *loading("true", "sed -u 's/.*/<&>/'"))
    assert (first_call(pool, ""), pool.call("two")) == ("<>", "<two>")


def test_a_banner_that_is_seen_while_an_empty_first_request_is_unread(sandbox):
    pool = sandbox.serve(*ONE, *loading(f"{BANNER}; until [ -e seen ]; do sleep 0.01; done"))
    client = send_early(pool, "CALL", "default", "")
    sandbox.write("go", "")
    pool.await_log("model loaded")
    sandbox.write("seen", "")
    assert (client.receive(), pool.call("two")) == ("", "two")
    assert_only_logged(pool)


def test_a_first_request_larger_than_a_pipe(sandbox):
    pool = sandbox.serve(*ONE, *loading())
    request = os.urandom(1 << 20).hex()
    client = send_early(pool, "CALL", "default", request)
    sandbox.write("go", "")
    assert client.receive() == request
    assert_only_logged(pool)
    # A pipe that stayed small would slow every large request.
    with stdin_of(*pool.pids()) as pipe:
        assert fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) >= 65536


def test_a_user_whose_pipes_cannot_grow(sandbox, root):
    pages = int(Path("/proc/sys/fs/pipe-user-pages-soft").read_text())
    if not 0 < pages <= 65536:
        pytest.skip("fs.pipe-user-pages-soft is out of reach")
    # The allowance is the user's, so this is one that no other test has. Empty pipes cost nothing.
    user = {"user": 54321, "group": 54321, "extra_groups": []}
    hoarder = sandbox.spawn(PYTHON, "-uc", """if True:
        import fcntl, os, time
        for size in (1 << 20, 1 << 16):
            try:
                for _ in range(300):
                    fcntl.fcntl(os.pipe()[0], fcntl.F_SETPIPE_SZ, size)
            except PermissionError:
                print("refused")
        time.sleep(999)""", stdout=subprocess.PIPE, **user)
    assert [hoarder.stdout.readline() for _ in range(2)] == [b"refused\n"] * 2
    copy = shutil.copy(BINARY, sandbox.path / "procpool")
    script = shutil.copy(WORKERS / "shouter.py", sandbox.path)
    lines = "".join(letter * 200_000 + "\n" for letter in "abcd")
    result = sandbox.run(copy, "map", "-j2", "--", PYTHON, script, 0.3, input=lines, **user)
    assert result.stdout.splitlines() == lines.upper().splitlines()


def test_a_call_moves_when_its_worker_dies_while_loading(sandbox):
    pool = sandbox.serve(*ONE, *loading(f"{BANNER}; mkdir died 2>/dev/null && exit 1"))
    client = send_early(pool, "CALL", "default", "note ran; mine")
    sandbox.write("go", "")
    assert client.receive() == "mine"
    assert len((sandbox.path / "ran").read_text().split()) == 1
    assert (pool.retired("crashed"), pool.retired("stray_output")) == (1, 0)


def test_a_failed_start_quotes_the_banner(serve):
    pool = serve(*ONE, "--shell", "echo no licence; sleep 0.1; exit 3", ready=False)
    error = pool.client().refused("UNAVAILABLE", "CALL", "default", "x")
    assert "status 3" in error and "no licence" in error


def test_under_eof_early_output_is_the_reply_but_early_warnings_fail_nothing(sandbox):
    pool = sandbox.serve(*ONE, "--framing", "eof", "--stderr", "fail",
                         *loading("echo title; echo deprecated >&2", "sort"))
    client = send_early(pool, "CALL", "default", "b\na\n")
    sandbox.write("go", "")
    assert client.receive() == "title\na\nb\n"


def test_on_a_gateway_early_output_goes_to_the_client(sandbox):
    gateway = sandbox.path / "gateway"
    pool = sandbox.serve(*ONE, "--gateway", gateway, *loading("echo 220 hello", "head -n 1"))
    stream = dial(gateway, "one")
    eventually(lambda: has_unread_input(*pool.pids()))
    sandbox.write("go", "")
    assert read_to_end(stream) == b"220 hello\none\n"


def test_a_call_to_a_pool_with_a_gateway_gets_no_banner(sandbox):
    pool = sandbox.serve(*ONE, "--gateway", sandbox.path / "gateway", *loading())
    assert first_call(pool, "one") == "one"
    assert_only_logged(pool)


@pytest.mark.parametrize("framing", ["line", "eof"])
def test_the_call_timeout_runs_from_the_first_read(serve, framing):
    client = serve(*ONE, "--framing", framing, "--call-timeout", "1s",
                   "--shell", "sleep 1.5; exec sh").client()
    assert client.call("echo one").strip() == "one"
    assert "1s" in client.refused("CALLTIMEOUT", "CALL", "default", "sleep 999")


def test_a_first_call_that_hangs_once_it_is_read_times_out(serve):
    pool = serve(*ONE, "--call-timeout", "100ms", "--start-timeout", "1h", "--", *PUPPET)
    assert "100ms" in pool.client().refused("CALLTIMEOUT", "CALL", "default", "sleep 999")
    assert pool.status()["failed_starts"] == 0


@pytest.mark.parametrize("start, call", [("1200ms", "100ms"), ("100ms", "1200ms")])
def test_a_worker_that_never_reads_is_a_failed_start(serve, start, call):
    pool = serve(*ONE, "--start-timeout", start, "--call-timeout", call, "--", "sleep", 999,
                 ready=False)
    pool.client().refused("UNAVAILABLE", "CALL", "default", "x", "WAIT", "FOREVER")
    assert pool.status()["failed_starts"] > 0 and pool.retired("call_timeout") == 0


def test_a_call_timeout_longer_than_the_start_timeout_leaves_time_to_load(serve):
    pool = serve(*ONE, "--start-timeout", "1s", "--shell", f"sleep 1.5; exec {PUPPET_LINE}")
    assert pool.call("one") == "one"


def test_a_worker_that_nobody_calls_need_not_read(sandbox):
    pool = sandbox.serve(*ONE, "--start-timeout", "1s", "--call-timeout", "1s",
                         "--shell", "sleep 1.5; touch loaded; exec sed -u ''")
    eventually((sandbox.path / "loaded").exists)
    assert (pool.call("one"), pool.status()["retirements"]) == ("one", 0)


def test_a_callers_own_timeout_includes_the_loading(serve):
    pool = serve(*ONE, "--start-timeout", "1h", "--", "sleep", 999)
    assert "50ms" in pool.client().refused("CALLTIMEOUT", "CALL", "default", "x", "TIMEOUT", 50)


# Each takes one read for one request, which holds as long as a request comes in one piece.
ANSWER = "os.write(1, os.read(0, 4096).upper() or sys.exit())"
CHUNK_READERS = {
    "node": ["node", "-e", """setTimeout(() => {
        console.log('loaded');
        process.stdin.on('data', (data) => console.log(String(data).trim().toUpperCase()));
    }, process.argv[1] * 1000)"""],
    **{name: [PYTHON, "-c", "import os, select, sys, time\ntime.sleep(float(sys.argv[1]))\n"
              f"print('loaded'); {setup}\nwhile True: {wait}; {ANSWER}"]
       for name, setup, wait in [
           ("read", "", "pass"), ("select", "", "select.select([0], [], [])"),
           ("poll", "p = select.poll(); p.register(0)", "p.poll()"),
           ("epoll", "p = select.epoll(); p.register(0, select.EPOLLIN)", "p.poll(9)")]}}


@pytest.mark.parametrize("seconds", [0, 1.5])
@pytest.mark.parametrize("reader", CHUNK_READERS)
def test_a_program_that_takes_each_read_for_a_request(sandbox, need, reader, seconds):
    need(CHUNK_READERS[reader][0])
    result = sandbox.procpool("map", "-j2", "--max-uses", 2, "--trust-replies", "--",
                              *CHUNK_READERS[reader], seconds, input="one\ntwo\nthree\nfour\n")
    assert result.stdout == "ONE\nTWO\nTHREE\nFOUR\n"


@pytest.mark.parametrize("then", ["print(word)", "time.sleep(0.2); print(word)"])
def test_a_banner_between_waking_and_reading(sandbox, then):
    pool = sandbox.serve(*ONE, "--", PYTHON, "-c", f"""if True:
        import os, select, sys, time
        select.select([0], [], [])
        while not os.path.exists("go"): time.sleep(0.01)
        print("model\\nloaded")
        for word in map(str.strip, sys.stdin): {then}""")
    client = send_early(pool, "CALL", "default", "one")
    finish_loading_unseen(pool)
    assert [client.receive(), client.call("two")] == ["one", "two"]
    pool.await_log("output: loaded")


def test_in_a_trusted_event_loop_that_cannot_be_told_from_a_reply(sandbox):
    pool = sandbox.serve(*ONE, "--trust-replies", "--", PYTHON, "-c", """if True:
        import os, select, sys, time
        select.select([0], [], [])
        while not os.path.exists("go"): time.sleep(0.01)
        print("loaded")
        for line in sys.stdin: print(line, end="")""")
    client = send_early(pool, "CALL", "default", "one")
    finish_loading_unseen(pool)
    assert "--ready-output" in client.receive_refusal("BADREPLY")


def test_a_one_shot_program_that_reads_once(sandbox):
    result = sandbox.procpool("map", "--framing", "eof", "--", PYTHON, "-c",
                              f"import os, sys; {ANSWER}", input="one\ntwo\n")
    assert result.stdout == "ONE\nTWO\n"


def test_the_call_timeout_runs_when_a_one_shot_worker_has_read_only_part(serve):
    client = serve(*ONE, "--framing", "eof", "--call-timeout", "100ms", "--start-timeout", "1h",
                   "--shell", "read -r x; sleep 999").client()
    assert "did not reply" in client.refused("CALLTIMEOUT", "CALL", "default", "one\ntwo\n")


@pytest.mark.parametrize("program", [
    "while not select.select([0], [], [], 0)[0]: time.sleep(0.02)\nloop()",
    # Its stdin is read by an orphan, which is not among its descendants.
    "if os.fork() == 0: os._exit(0) if os.fork() else loop()\nsignal.pause()"],
    ids=["polls", "passes it on"])
def test_a_worker_that_is_never_seen_to_wait_gets_its_request(serve, program):
    pool = serve(*ONE, "--start-timeout", "1h", "--exit-timeout", 0, "--trust-replies",
                 "--", PYTHON, "-c", "import os, select, signal, sys, time\n"
                 f"def loop(): [print(line.upper(), end='') for line in sys.stdin]\n{program}")
    assert pool.call("hello") == "HELLO"


def test_a_probe_is_not_kept_back_for_all_of_the_start_timeout(serve):
    pool = serve(*ONE, "--start-timeout", "6s", "--exit-timeout", 0, "--probe", "up",
                 "--trust-replies", "--shell", "exec 3<&0; (cat <&3 &); exec sleep 999")
    assert pool.call("hello") == "hello" and pool.status()["starts"] == 1
