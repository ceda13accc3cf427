"""A loop gets a request only when it waits for one, however it reads, blocks and errs."""
import itertools
import json
import os
import re
import shlex

import pytest
from gateways import dial
from harness import ONE, PUPPET, PYTHON, WORKERS, eventually, strings
from queueing import held, queued
from resp import Refusal, encode

PROTECTED = ["stdin", "another descriptor"]
UNPROTECTED = ["an event loop", "a thread", "polling"]
BLOCKS = ["sleep", "naps", "select", "recv", "lock", "child", "pipe", "compute"]
FRAMINGS = ["line", "nul", "length"]
NOTICE = "replies are not protected"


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


@pytest.mark.parametrize("flags", [[], ["--suffix", r" %{nonce}\n", "--until", r" %{nonce}\n"]],
                         ids=["plain", "nonce"])
@pytest.mark.parametrize("first, starts", [("stray", 2), ("quiet", 1)])
def test_a_gateway_connection_waits_for_the_end_of_the_last_call(sandbox, flags, first, starts):
    pool = sandbox.serve(*ONE, *flags, "--gateway", "door", "--", PYTHON, "-S", "-c", LATE)
    assert pool.call(first) == first
    with dial(sandbox.path / "door", "mine") as stream, stream.makefile() as lines:
        eventually(lambda: pool.status()["busy"] == 1)
        sandbox.write("go", "")
        assert lines.readline() == "mine\n"
        assert pool.status()["starts"] == starts


def test_a_call_follows_a_gateway_client_that_left_while_it_waited(sandbox):
    pool = sandbox.serve(*ONE, "--gateway", "door", "--", PYTHON, "-S", "-c", LATE)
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
            assert outcome in (f"for {request}", f"debug {request}")
    assert NOTICE not in pool.log()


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


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("reads", UNPROTECTED)
def test_other_ways_to_read_work_and_the_log_says_once_that_they_are_at_risk(serve, reads, batch):
    pool = serve("--size", 2, "--max-overflow", 0, "--batch", batch, *careless(reads))
    requests = [str(number) for number in range(12)]
    assert pipelined(pool, requests) == [f"for {each}" for each in requests]
    assert pool.status()["retirements"] == 0
    pool.stop()
    assert pool.log().count(NOTICE) == 1


def test_so_does_a_worker_that_proc_hides(serve, need, root):
    need("setpriv")
    pool = serve(*ONE, "--batch", 4, *careless("hidden"),
                 prefix=["setpriv", "--bounding-set", "-sys_ptrace", "--inh-caps", "-sys_ptrace"])
    assert pipelined(pool, "abcdef") == [f"for {each}" for each in "abcdef"]
    pool.await_log("/proc hides it")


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
    replies = pipelined(pool, "abcdef")
    pool.stop()
    # If the helper was caught at work, there is no telling whether it ever reads.
    assert replies == ["a", "b", "debug c", "d", "e", "f"] or NOTICE in pool.log()


def test_a_thread_that_reads_and_logs_does_not_pass_for_the_one_that_works(serve):
    pool = serve(*ONE, "--", PYTHON, "-c", """if True:
        import os, queue, sys, threading
        lines = queue.Queue()
        def read():
            for line in sys.stdin: print("got one", file=sys.stderr); lines.put(line)
            os._exit(0)
        threading.Thread(target=read).start()
        while True: print(lines.get(), end="")""")
    assert pipelined(pool, "abc") == list("abc")
    pool.await_log(NOTICE)


def test_a_pipeline_whose_last_process_polls(serve):
    poller = shlex.join(strings(careless("polling")[3:]))
    pool = serve(*ONE, "--start-timeout", "1h", "--call-timeout", "1h", "--probe", "up",
                 "--probe-reply", "for up", "--shell", f"cat | {poller}")
    assert pipelined(pool, "abc") == ["for a", "for b", "for c"]


def test_a_banner_between_waking_and_reading_never_wedges_the_worker(sandbox):
    requests = [str(number) for number in range(120)]
    assert requests == mapped(sandbox, requests, "--max-uses", 2, "--", PYTHON, "-Sc", """if True:
        import select, sys
        select.select([0], [], []); print("loaded")
        for line in sys.stdin: print(line, end="")""", status=0)


def test_a_request_whose_caller_leaves_while_it_waits_for_the_worker_never_runs(sandbox, serve):
    pool = serve(*ONE, "--", *PUPPET)
    assert pool.call(r"out one\n; await go; mute") == "one"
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
    assert queued(pool, *"abc").outcomes() == list("abc")


def test_a_batch_with_a_missing_reply_and_then_a_crash(serve):
    pool = serve(*ONE, "--batch", 8, *careless())
    pool.call("warm")
    assert queued(pool, "a", "skip b", "c", "crash d").outcomes() == ["CRASHED"] * 4


@pytest.mark.parametrize("end, outcome", [("exec >&-; sleep 999", "CRASHED"), ("exit 3", "CRASHED"),
                                          ("kill -9 $$", "CRASHED"), ("sleep 999", "CALLTIMEOUT")])
def test_a_batch_whose_stray_line_makes_up_for_a_last_reply_that_never_comes(serve, end, outcome):
    pool = serve(*ONE, "--batch", 8, "--call-timeout", "2s", "--shell", f"""while read -r line; do
        case $line in a) echo debug;; c) {end};; esac; echo "$line"; done""")
    pool.call("warm")
    assert queued(pool, *"abc").outcomes() == [outcome] * 3


def test_a_batch_whose_worker_exits_with_0_after_each_reply_that_it_owed(serve):
    pool = serve(*ONE, "--batch", 8, "--shell",
                 'for use in 1 2 3; do read -r line; echo "$line"; done')
    pool.call("warm")
    assert queued(pool, *"abcde").outcomes() == list("abcde")


@pytest.mark.parametrize("then", ["sleep 0.1", "exit 0", "exec >&-; sleep 999"])
def test_a_worker_may_go_on_after_its_reply(sandbox, then):
    loop = f'while read -r line; do echo "$line"; {then}; done'
    assert mapped(sandbox, "abc", "--shell", loop, status=0) == list("abc")


def test_a_lone_reply_is_passed_on_at_once_unless_it_is_held(sandbox, serve):
    pool = serve(*ONE, "--", *PUPPET)
    assert pool.call(r"out one\n; await first; mute") == "one"
    assert pool.status()["idle"] == 1
    sandbox.write("first", "")
    client = pool.client().send("CALL", "default", r"out two\n; note ran; await go; three", "HOLD")
    eventually((sandbox.path / "ran").exists)
    assert pool.status()["busy"] == 1
    sandbox.write("go", "")
    client.receive_refusal("BADREPLY")


def test_the_wait_for_a_worker_to_finish_counts_towards_the_next_calls_time(serve):
    pool = serve(*ONE, "--", *PUPPET)
    assert pool.call(r"out one\n; sleep 999") == "one"
    error = pool.client().refused("CALLTIMEOUT", "CALL", "default", "note ran", "TIMEOUT", 100)
    assert "go back to reading" in error and not (pool.sandbox.path / "ran").exists()


READLINE = ["--", "node", "-e", """require('readline').createInterface({input: process.stdin})
    .on('line', async (line) => {
        await (globalThis.last = Promise.resolve(globalThis.last)
            .then(() => new Promise((done) => setTimeout(done, 20))));
        console.log(`for ${line}`);
    })"""]


@pytest.mark.parametrize("batch", [1, 8])
def test_a_request_that_node_takes_for_two_lines_shifts_no_reply(serve, need, batch):
    need("node")
    pool = serve(*ONE, "--batch", batch, *READLINE)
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
