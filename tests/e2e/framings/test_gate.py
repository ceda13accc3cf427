"""A loop's reply is passed on only when it has finished, however it reads, blocks and errs."""
import itertools
import json
import os
import re
import shlex

import pytest
from confining import as_ordinary_user
from gateways import dial
from harness import ONE, PUPPET, PYTHON, WORKERS, eventually, strings
from queueing import codes, held, one_batch, queued
from resp import Refusal, encode

PROTECTED = ["stdin", "another descriptor"]
UNSEEN = ["an event loop", "a thread", "polling"]
BLOCKS = ["sleep", "naps", "select", "recv", "lock", "child", "pipe", "compute"]
FRAMINGS = ["line", "nul", "length"]
WAYS_OUT = ["--function", "%{nonce}", "--framing eof", "--trust-replies"]
NONCE = ["--suffix", r" %{nonce}\n", "--until", r" %{nonce}\n"]


def careless(reads="stdin", blocks="select", framing="line"):
    return ["--framing", framing, "--", PYTHON, "-S", WORKERS / "careless.py", reads, blocks,
            framing]


def mixed(*axes):
    """Every way to block with every mistake, while the other axes take turns."""
    pairs = itertools.product(BLOCKS, ["before", "after"])
    return [(*pair, *(axis[number // (place + 1) % len(axis)] for place, axis in enumerate(axes)))
            for number, pair in enumerate(pairs)]


def mapped(sandbox, requests, *settings, status=70):
    """The reply or the error code for each line."""
    result = sandbox.procpool("map", "-j1", "--json", *settings, status=status,
                              input="".join(f"{each}\n" for each in requests))
    lines = map(json.loads, result.stdout.splitlines())
    return [line["reply"] if "reply" in line else line["error"].split()[0] for line in lines]


def pipelined(pool, requests):
    client = pool.client()
    client.socket.sendall(b"".join(encode("CALL", "default", each, "WAIT", "FOREVER")
                                   for each in requests))
    return [client.receive() for _ in requests]


LATE = """import os, sys, time
for line in sys.stdin:
    print(line, end="", flush=True)
    while not os.path.exists("go"): time.sleep(0.005)
    if line.startswith("stray"): print("for the last caller", flush=True)
"""


@pytest.mark.parametrize("first, starts", [("stray", 2), ("quiet", 1)])
def test_a_gateway_connection_waits_for_the_end_of_the_last_call(sandbox, first, starts):
    pool = sandbox.serve(*ONE, *NONCE, "--gateway", "door", "--", PYTHON, "-S", "-c", LATE)
    assert pool.call(first) == first
    with dial(sandbox.path / "door", "mine") as stream, stream.makefile() as lines:
        eventually(lambda: pool.status()["busy"] == 1)
        sandbox.write("go", "")
        assert lines.readline() == "mine\n"
        assert pool.status()["starts"] == starts


def test_a_call_follows_a_gateway_client_that_left_while_it_waited(sandbox):
    pool = sandbox.serve(*ONE, *NONCE, "--gateway", "door", "--", PYTHON, "-S", "-c", LATE)
    assert pool.call("stray") == "stray"
    with dial(sandbox.path / "door"):
        eventually(lambda: pool.status()["busy"] == 1)
    waiting = pool.client().send("CALL", "default", "mine", "WAIT", "FOREVER")
    sandbox.write("go", "")
    assert waiting.receive() == "mine"


@pytest.mark.parametrize("blocks, mistake, framing, reads, preload",
                         mixed(FRAMINGS, PROTECTED, ["", "--preload"]))
def test_a_stray_line_fails_its_own_line_of_a_map(sandbox, blocks, mistake, framing, reads,
                                                  preload):
    outcomes = mapped(sandbox, ["a", f"{mistake} b", "c", "d"], *preload.split(),
                      *careless(reads, blocks, framing))
    assert outcomes == ["for a", "BADREPLY", "for c", "for d"]


@pytest.mark.parametrize("blocks, mistake, batch, framing, reads", mixed([1, 4, 4], FRAMINGS,
                                                                         PROTECTED))
def test_no_caller_gets_anothers_line(serve, blocks, mistake, batch, framing, reads):
    pool = serve(*ONE, "--batch", batch, *careless(reads, blocks, framing))
    requests = [f"{mistake} a", "b", "c", f"{mistake} d", "e", "f", "g", "h", "i", "j"]
    for request, outcome in zip(requests, pipelined(pool, requests)):
        if isinstance(outcome, Refusal):
            assert outcome.code == "BADREPLY" and (batch > 1 or request.startswith(mistake))
        else:
            assert outcome == f"for {request}" and not request.startswith(mistake)


def test_the_script_that_everyone_has_written(sandbox):
    script = ["--", PYTHON, "-c", r"""if True:
        import select, sys
        for line in sys.stdin:
            if line == "2\n": print("debug")
            select.select([], [], [], .1); print("for", line, end="")"""]
    right = [f"for {number}" for number in range(1, 7)]
    assert mapped(sandbox, range(1, 7), *script) == [right[0], "BADREPLY", *right[2:]]
    batched = mapped(sandbox, range(1, 7), "--batch", 8, *script)
    assert batched[1] == "BADREPLY"
    assert all(got in (wanted, "BADREPLY") for got, wanted in zip(batched, right))


NODE_LOOP = """import readline from 'node:readline';
console.log('loaded');
for await (const l of readline.createInterface({input: process.stdin})) {
    if (l == 'stray') console.log('debug');
    await new Promise(r => setTimeout(r, 10)); console.log('for', l); }"""


def test_a_node_loop_gets_no_request_and_one_message(sandbox, need):
    need("node")
    sandbox.write("w.mjs", NODE_LOOP)
    result = sandbox.procpool("map", "-j1", "--", "node", "w.mjs", input="a\nstray\nb\n", status=75)
    said, = [line for line in result.stderr.splitlines() if "output: loaded" not in line
             and "event loop" in line]
    assert result.stdout == "" and all(way in said for way in WAYS_OUT)
    assert mapped(sandbox, "abc", "--trust-replies", "--", "node", "w.mjs", status=0) == [
        "for a", "for b", "for c"]


@pytest.mark.parametrize("loads", [0, 1.5])
def test_an_event_loop_is_a_failed_start_though_nobody_calls(serve, loads):
    program = shlex.join(strings(careless("an event loop")[3:]))
    pool = serve(*ONE, "--shell", f"sleep {loads}; exec {program}", ready=False)
    eventually(lambda: pool.status()["failed_starts"] > 0)
    assert "event loop" in pool.client().refused("UNAVAILABLE", "CALL", "default", "a")


def test_but_not_behind_a_gateway(sandbox):
    pool = sandbox.serve(*ONE, "--gateway", "door", *careless("an event loop"))
    with dial(sandbox.path / "door", "mine") as stream, stream.makefile() as lines:
        assert [lines.readline(), lines.readline()] == ["loaded\n", "for mine\n"]
    assert pool.status()["failed_starts"] == 0


@pytest.mark.parametrize("reads, why", [("a thread", "another writes"), ("select", "a poll"),
                                        ("hidden", "/proc hides it")])
def test_a_loop_that_shows_at_its_first_reply_that_it_cannot_be_seen(sandbox, reads, why):
    worker = sandbox.write("careless.py", (WORKERS / "careless.py").read_text())
    pool = sandbox.serve(*ONE, "--", PYTHON, "-S", worker, reads, "sleep", "line",
                         **as_ordinary_user(sandbox))
    client = pool.client()
    for code in ("BADREPLY", "UNAVAILABLE"):  # Only the first request runs.
        error = client.refused(code, "CALL", "default", "a")
        assert why in error and all(way in error for way in WAYS_OUT)


def test_with_a_probe_that_is_known_at_the_start(sandbox):
    result = sandbox.procpool("serve", "--detach", *ONE, "--probe", "up", "--probe-reply", "for up",
                              *careless("a thread"), status=75)
    assert "another writes" in result.stderr


def test_a_loop_that_is_never_seen_to_finish_times_out_with_advice(serve):
    pool = serve(*ONE, "--call-timeout", "500ms", *careless("polling"))
    assert "--trust-replies" in pool.client().refused("CALLTIMEOUT", "CALL", "default", "a")


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("reads", [*UNSEEN, "select", "hidden"])
def test_each_of_those_works_if_it_is_trusted(sandbox, reads, batch):
    worker = sandbox.write("careless.py", (WORKERS / "careless.py").read_text())
    pool = sandbox.serve("--size", 2, "--max-overflow", 0, "--batch", batch, "--trust-replies",
                         "--", PYTHON, "-S", worker, reads, "sleep", "line",
                         **as_ordinary_user(sandbox))
    requests = [str(number) for number in range(12)]
    assert pipelined(pool, requests) == [f"for {each}" for each in requests]
    assert pool.status()["retirements"] == 0


@pytest.mark.parametrize("loop", [
    "select.select([0], [], [])\nfor line in sys.stdin: print(line, end='')",
    "while not select.select([0], [], [], 0)[0]: time.sleep(0.01)\n"
    "for line in sys.stdin: print(line, end='')",
    "print(input())",
    "def spin():\n    while True: pass\nthreading.Thread(target=spin, daemon=True).start()\n"
    "for line in sys.stdin: print('log', file=sys.stderr); print(line, end='')",
    "def log():\n    while True: os.write(2, b'tick, tock\\n'); time.sleep(0.001)\n"
    "threading.Thread(target=log, daemon=True).start()\n"
    "for line in sys.stdin: time.sleep(0.02); print(line, end='')",
    "threading.Thread(target=time.sleep, args=[99], daemon=True).start()\n"
    "for line in sys.stdin: os.system(f'echo {line}')",
    "threading.Thread(target=lambda: [print(line, end='') for line in sys.stdin]).start()",
], ids=["glances", "polls at first", "exits", "computes", "logs", "by a child", "second thread"])
def test_a_loop_that_blocks_in_a_read_is_never_refused(sandbox, loop):
    pool = sandbox.serve(*ONE, "--log-level", "error", "--", PYTHON, "-Sc",
                         f"import os, select, sys, threading, time\n{loop}",
                         **as_ordinary_user(sandbox))
    assert [pool.call(request) for request in "abc"] == list("abc")


def test_text_with_no_newline_joins_no_other_clients_reply(serve):
    pool = serve(*ONE, "--batch", 8, "--shell", """while read -r line; do
        echo "$line"; [ "$line" != first ] || printf 'secret '; done""")
    pool.call("warm")
    assert queued(pool, "first", "second").outcomes() == ["BADREPLY", "second"]


def test_check_says_that_such_a_pool_makes_no_batch_of_http_calls(sandbox):
    flags = ["serve", "--check", "--batch", 8, "--http", 8000]
    assert "will not be batched" in sandbox.procpool(*flags, "--", "cat").stderr
    assert sandbox.procpool(*flags, "--trust-replies", "--", "cat").stderr == ""


def test_a_worker_with_idle_threads_is_protected(sandbox):
    outcomes = mapped(sandbox, "abc", "--", PYTHON, "-c", """if True:
        import sys, threading, time
        def tick():
            while True: time.sleep(0.01)
        threading.Thread(target=tick, daemon=True).start()
        for line in sys.stdin:
            if "b" in line: print("debug"); time.sleep(0.2)
            print(line, end="")""")
    assert outcomes == ["a", "BADREPLY", "c"]


def test_so_is_one_that_napped_while_it_loaded(sandbox):
    outcomes = mapped(sandbox, "abc", "--shell", """
        for nap in 1 2 3 4 5 6 7 8; do sleep 0.02; done
        while read -r line; do [ "$line" = b ] && echo debug && sleep 0.2; echo "$line"; done""")
    assert outcomes == ["a", "BADREPLY", "c"]


def test_a_read_of_another_pipe_on_descriptor_0_is_no_wait_for_a_request(sandbox):
    outcomes = mapped(sandbox, "abcd", "--", "bash", "-c", """while read -r line; do
        [ "$line" = c ] && echo debug
        read -r reply < <(sleep 0.05; echo "$line"); echo "$reply"; done""")
    assert outcomes == ["a", "b", "BADREPLY", "d"]


SLOW_FILTER = 'while read -r line; do sleep 0.05; echo "$line"; done'


@pytest.mark.parametrize("rest", [SLOW_FILTER, f"cat | {SLOW_FILTER}", "(sleep 0.3; cat)"])
def test_a_banner_that_is_slow_to_pass_a_filter(sandbox, rest):
    assert mapped(sandbox, "abc", "--shell", f"(seq 6; cat) | {rest}", status=0) == list("abc")


def test_a_stray_line_that_is_slow_to_pass_a_filter(sandbox):
    outcomes = mapped(sandbox, "abc", "--shell", f"sed -u '/b/i debug' | {SLOW_FILTER}")
    assert outcomes == ["a", "BADREPLY", "c"]


def test_a_stray_line_of_a_helper_that_writes_the_replies(serve):
    pool = serve(*ONE, "--", PYTHON, "-c", """if True:
        import subprocess, sys
        helper = subprocess.Popen(sys.argv[1], shell=True, stdin=subprocess.PIPE, bufsize=0)
        for line in sys.stdin.buffer: helper.stdin.write(line)""",
                 'while read -r x; do [ $x = c ] && echo "debug $x" && sleep 0.1; echo $x; done')
    assert codes(pipelined(pool, "abcdef")) == ["a", "b", "BADREPLY", "d", "e", "f"]


def test_a_thread_that_reads_and_logs_does_not_pass_for_the_one_that_works(serve):
    pool = serve(*ONE, "--", PYTHON, "-c", """if True:
        import os, queue, sys, threading
        lines = queue.Queue()
        def read():
            for line in sys.stdin: print("got one", file=sys.stderr); lines.put(line)
            os._exit(0)
        threading.Thread(target=read).start()
        while True: print(lines.get(), end="")""")
    assert "another writes" in pool.client().refused("BADREPLY", "CALL", "default", "a")


def test_a_trusted_pipeline_whose_last_process_polls(serve):
    poller = shlex.join(strings(careless("polling")[3:]))
    pool = serve(*ONE, "--start-timeout", "1h", "--call-timeout", "1h", "--trust-replies",
                 "--probe", "up", "--probe-reply", "for up", "--shell", f"cat | {poller}")
    assert pipelined(pool, "abc") == ["for a", "for b", "for c"]


def test_a_banner_between_waking_and_reading_never_wedges_the_worker(sandbox):
    requests = [str(number) for number in range(120)]
    assert requests == mapped(sandbox, requests, "--max-uses", 2, "--", PYTHON, "-Sc", """if True:
        import select, sys
        select.select([0], [], []); print("loaded")
        for line in sys.stdin: print(line, end="")""", status=0)


def test_a_request_whose_caller_leaves_while_its_worker_loads_never_runs(sandbox, serve):
    pool = serve(*ONE, "--", PYTHON, "-Sc", f"""if True:
        import os
        while not os.path.exists("go"): pass
        os.execv({PYTHON!r}, {strings(PUPPET)!r})""")
    client = pool.client().send("CALL", "default", "note ran")
    pool.await_status(busy=1)
    client.close()
    pool.await_rest()
    sandbox.write("go", "")
    assert pool.call("next") == "next" and not (sandbox.path / "ran").exists()
    assert pool.status()["starts"] == 1


def test_a_batch_for_a_worker_that_reads_by_another_descriptor(serve):
    pool = serve(*ONE, "--batch", 8, "--", "cat", "/dev/stdin")
    pool.call("warm")
    assert one_batch(pool, *"abc") == list("abc")


def test_a_batch_with_a_missing_reply_and_then_a_crash(serve):
    pool = serve(*ONE, "--batch", 8, *careless())
    pool.call("warm")
    assert one_batch(pool, "a", "skip b", "c", "crash d") == ["CRASHED"] * 4


@pytest.mark.parametrize("end, outcome", [("exec >&-; sleep 999", "CRASHED"), ("exit 3", "CRASHED"),
                                          ("kill -9 $$", "CRASHED"), ("sleep 999", "CALLTIMEOUT")])
def test_a_batch_whose_stray_line_makes_up_for_a_last_reply_that_never_comes(serve, end, outcome):
    pool = serve(*ONE, "--batch", 8, "--call-timeout", "2s", "--shell", f"""while read -r line; do
        case $line in a) echo debug;; c) {end};; esac; echo "$line"; done""")
    pool.call("warm")
    assert one_batch(pool, *"abc") == [outcome] * 3


def test_a_batch_whose_worker_exits_with_0_after_each_reply_that_it_owed(serve):
    pool = serve(*ONE, "--batch", 8, "--shell",
                 'for use in 1 2 3; do read -r line; echo "$line"; done')
    pool.call("warm")
    assert one_batch(pool, *"abcde") == list("abcde")


@pytest.mark.parametrize("then", ["sleep 0.1", "exit 0", "exec >&-; sleep 999"])
def test_a_worker_may_go_on_after_its_reply(sandbox, then):
    loop = f'while read -r line; do echo "$line"; {then}; done'
    assert mapped(sandbox, "abc", "--shell", loop, status=0) == list("abc")


@pytest.mark.parametrize("options", [[], ["HOLD"]])
def test_a_reply_waits_until_its_worker_has_finished(sandbox, serve, options):
    pool = serve(*ONE, "--", *PUPPET)
    client = pool.client().send("CALL", "default", r"out one\n; note ran; await go; two", *options)
    eventually((sandbox.path / "ran").exists)
    assert pool.status()["busy"] == 1
    sandbox.write("go", "")
    client.receive_refusal("BADREPLY")


def test_on_a_lease_too(serve):
    client = serve(*ONE, "--", *PUPPET).client()
    lease = client.ask("CHECKOUT", "default")[0]
    client.refused("BADREPLY", "SEND", lease, r"out debug\n; sleep 0.05; real")


def test_that_wait_counts_towards_the_calls_time(serve):
    pool = serve(*ONE, "--", *PUPPET)
    pool.call("warm")
    assert "go back to reading" in pool.client().refused(
        "CALLTIMEOUT", "CALL", "default", r"out one\n; sleep 999", "TIMEOUT", 1000)


def test_a_trusted_reply_is_passed_on_at_once(serve):
    pool = serve(*ONE, "--trust-replies", "--", *PUPPET)
    assert pool.call(r"out one\n; sleep 999") == "one"


READLINE = ["--", "node", "-e", """require('readline').createInterface({input: process.stdin})
    .on('line', async (line) => {
        await (globalThis.last = Promise.resolve(globalThis.last)
            .then(() => new Promise((done) => setTimeout(done, 20))));
        console.log(`for ${line}`);
    })"""]


@pytest.mark.parametrize("batch", [1, 8])
def test_a_request_that_node_takes_for_two_lines_shifts_no_reply(serve, need, batch):
    need("node")
    pool = serve(*ONE, "--batch", batch, "--trust-replies", *READLINE)
    assert pool.call("warm") == "for warm"
    with held(pool) as queue:
        for request in ("a", "x\ry", "b", "c\r", "d"):
            queue.call(request)
    first, split, *rest = queue.outcomes()
    assert (first, rest) == ("for a", ["for b", "for c", "for d"])
    assert split in ("for x", "BADREPLY")


def test_a_protected_worker_is_kept_after_such_a_request(serve):
    pool = serve(*ONE, "--", "cat")
    assert pipelined(pool, ["x\ry"] * 3) == ["x\ry"] * 3
    assert pool.status()["retirements"] == 0


@pytest.mark.large
def test_a_file_that_a_loading_worker_reads_is_never_touched(sandbox, need):
    """On a slow mount, even a stat of it would stall."""
    traced = ["strace", "-D", "-ff", "-b", "execve", "-o", "trace", "-e", "trace=%file"]
    need("strace", check=["strace", "-D", "-o", "/dev/null", "true"])
    os.mkfifo(sandbox.path / "model")
    pool = sandbox.serve(*ONE, "--", "bash", "-c", "read -r -u 7 7<> model; exec cat",
                         prefix=traced, env={"ASAN_OPTIONS": "detect_leaks=0"})
    client = pool.client()
    client.send("CALL", "default", "hello")

    def looks():
        return [(trace.name, call) for trace in sandbox.path.glob("trace.*")
                for call in re.findall(r'.*"/proc/\d+/fd/7".* = ', trace.read_text())]

    eventually(looks)
    (sandbox.path / "model").write_text("loaded\n")
    assert client.receive() == "hello"
    for trace, call in looks():
        assert call.startswith("readlink") or "AT_SYMLINK_NOFOLLOW" in call
        assert trace != f"trace.{pool.process.pid}"
