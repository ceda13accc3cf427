"""map: slow lines, failures, batches and signals."""
import json
import os
import re
import signal
import subprocess

import pytest
from harness import MEGABYTE, ONE, PUPPET, SANITIZED, alive, eventually, kill, peak_memory
from mapping import Mapper, either_pool, noted, text_of
from terminal import Terminal


def signal_group(process, number):
    assert process.pid > 1
    os.killpg(process.pid, number)


# ---- A slow line

@either_pool
def test_quick_lines_go_on_behind_a_slow_one(sandbox, kind):
    lines = ["await last; 0", *range(1, 5000), "note last; 5000"]
    mapper = Mapper(sandbox, kind, worker=["--call-timeout", "forever", "--", *PUPPET])
    assert mapper.run(lines=lines).stdout == text_of(range(5001))


@either_pool
def test_unordered_replies_do_not_wait_for_a_slow_one(sandbox, kind):
    process = Mapper(sandbox, kind).start("--unordered", "--json",
                                          lines=["await go; slow", "b", "c"])
    early = [json.loads(process.stdout.readline()) for _ in range(2)]
    assert [(each["line"], each["reply"]) for each in early] == [(2, "b"), (3, "c")]
    sandbox.write("go", "")
    assert json.loads(process.stdout.read())["line"] == 1 and process.wait() == 0


def test_unordered_lines_have_no_window(sandbox):
    mapper = Mapper(sandbox, worker=["--batch", 50, "--call-timeout", "forever", "--", *PUPPET])
    process = mapper.start("--unordered", lines=["await go; slow", *range(20000)])
    for _ in range(19900):  # Some may share the slow one's batch.
        assert int(process.stdout.readline()) >= 0
    sandbox.write("go", "")
    assert len(process.stdout.read().split()) == 101 and process.wait() == 0


@pytest.mark.large
def test_large_replies_behind_a_slow_line_are_not_lost(sandbox):
    # All begin before any replies: map takes back the calls that still wait once it holds much.
    worker = """while read -r line; do
        echo >> begun; until [ "$(wc -l < begun)" -ge 32 ]; do sleep 0.1; done
        [ "$line" = slow ] && until [ -e go ]; do sleep 0.1; done
        head -c 10M /dev/zero; echo; echo >> ran
    done"""
    mapper = Mapper(sandbox, size=32, worker=["--shell", worker])
    process = mapper.start("--call-timeout", "10m", lines=["slow", *["quick"] * 33])
    mapper.await_count(31)
    sandbox.write("go", "")
    assert [len(line) for line in process.stdout.buffer] == [10 * MEGABYTE + 1] * 34
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_it_stops_sending_while_it_holds_many_replies(sandbox):
    worker = """while read -r line; do
        case $line in
            slow) until [ -e go ]; do sleep 0.1; done; echo >> ran; wc -l < ran;;
            *) head -c 4M /dev/zero; echo; echo >> ran;;
        esac
    done"""
    mapper = Mapper(sandbox, worker=["--shell", worker])
    process = mapper.start(lines=["slow", *["large"] * 300])
    mapper.await_count(17)
    seen = []  # Until it has been still for a while.
    eventually(lambda: seen.append(mapper.count()) or seen[-60:] == [seen[-1]] * 60)
    sandbox.write("go", "")
    assert int(process.stdout.readline()) < 100
    process.stdout.close()


def test_large_batches_of_large_replies_wait_on_the_disk_for_a_slow_reader(sandbox):
    sandbox.write("f.py", "import time\ntime.sleep(0.2)\n\ndef f(n):\n"
                  "    open('ran', 'a').write('\\n')\n    return n.rjust(3) * (1 << 20)\n")
    mapper = Mapper(sandbox, worker=["--batch", 64, "--function", "f.py:f", "--data", "text"])
    process = mapper.start(lines=range(128))
    seen = []  # Until it has been still for a while.
    mapper.await_count(22)
    eventually(lambda: seen.append(mapper.count()) or seen[-100:] == [seen[-1]] * 100)
    numbers = []
    for line in process.stdout.buffer:
        assert line == line[:3] * MEGABYTE + b"\n"
        numbers.append(int(line[:3]))
        if len(numbers) == 127:
            assert SANITIZED or peak_memory(process.pid) < 128 * MEGABYTE
    assert numbers == [*range(128)] and process.wait() == 0


def test_a_line_too_long_for_a_private_pool_fails_alone(sandbox):
    result = sandbox.run("sh", "-c", "{ echo a; head -c 300M /dev/zero; printf '\\nb\\n'; } |"
                         "procpool map -j1 --max-request 1G -- cat", status=70)
    assert result.stdout == "a\n\nb\n" and "line 2: BADREQUEST" in result.stderr


@pytest.mark.large
def test_a_line_too_long_for_a_running_pool_fails_alone(sandbox):
    mapper = Mapper(sandbox, "running", worker=["--max-buffered", "256k", "--", "cat"])
    result = mapper.run(lines=["a", "x" * MEGABYTE, "b"], status=70)
    assert result.stdout == "a\n\nb\n" and "line 2: FULL" in result.stderr


# ---- Signals

@either_pool
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_running_calls_end_and_starts_no_other(sandbox, kind, number):
    mapper = Mapper(sandbox, kind)
    lines = ["note held; await go; slow", *noted(50), "note held; await go; last",
             *["note late; sleep 0.2; late"] * 400]
    process = mapper.start("--journal", "done.db", lines=lines)
    mapper.await_count(2, "held")
    signal_group(process, number)
    sandbox.write("go", "")
    output, errors = process.communicate()
    late = ["late"] * mapper.count("late")  # They can only have raced with the signal.
    assert output == text_of(["slow", *range(50), "last", *late]) and len(late) < 20
    assert (errors, process.returncode) == ("", 128 + number)
    assert mapper.query("SELECT count(reply) FROM outcomes") == [(52 + len(late),)]


@either_pool
def test_a_second_signal_ends_it_at_once_and_keeps_what_is_complete(sandbox, kind):
    patient = ["--drain-timeout", "1h", "--stop-timeout", "1h"] if kind == "private" else []
    mapper = Mapper(sandbox, kind, worker=[*patient, "--", *PUPPET])
    process = mapper.start("--journal", "done.db", lines=["sleep 999", *noted(50), "note held; 50"])
    mapper.await_count(1, "held")
    eventually(lambda: mapper.query("SELECT count(*) FROM outcomes") == [(51,)])
    signal_group(process, signal.SIGINT)
    signal_group(process, signal.SIGTERM)
    assert process.communicate()[0] == text_of(["", *range(51)])
    assert process.returncode in (130, 143)


def test_a_signal_takes_back_a_call_that_waits_for_a_busy_pool(sandbox):
    mapper = Mapper(sandbox, "running", size=1)
    holder = mapper.pool.client()
    holder.ask("CHECKOUT", "default")
    process = mapper.start(lines=noted(3))
    mapper.pool.await_status(waiting=1)
    process.terminate()
    assert (process.communicate(), process.returncode) == (("", ""), 143)


def test_signals_end_it_though_nobody_reads_its_output(sandbox):
    mapper = Mapper(sandbox)
    process = mapper.start("--journal", "done.db", lines=["note ran; size 100000"] * 5000)
    mapper.await_count(10)
    eventually(lambda: mapper.query("SELECT count(*) FROM outcomes") == [(mapper.count(),)])
    # The 1000 calls that map sends ahead may all run before it sees that stdout is full.
    assert mapper.count() < 1100 and (SANITIZED or peak_memory(process.pid) < 160 * MEGABYTE)
    kill(process.pid, signal.SIGINT)
    kill(process.pid, signal.SIGTERM)
    assert process.wait() in (130, 143)


def test_a_reader_that_leaves_ends_it_as_it_would_any_filter(sandbox):
    process = Mapper(sandbox).start(lines=["one", "await go; two", "note held; sleep 999"])
    assert process.stdout.readline() == "one\n"
    eventually(lambda: Mapper(sandbox).count("held"))
    process.stdout.close()
    sandbox.write("go", "")
    assert (process.wait(), process.stderr.read()) == (-signal.SIGPIPE, "")
    assert not alive(int((sandbox.path / "held").read_text()))


# ---- Failures

FLAKY = ["--shell", """while read -r name tries; do
    echo >> "$name"; [ "$(wc -l < "$name")" -ge "$tries" ] || exit 1; echo "$name"
done"""]


@either_pool
def test_retries(sandbox, kind):
    mapper = Mapper(sandbox, kind, worker=FLAKY)
    result = mapper.run("--retries", 2, lines=["a 1", "b 3", "c 4", "d 2"], status=70)
    assert result.stdout == "a\nb\n\nd\n"
    assert re.findall(r"procpool: line (\d): (\w+)", result.stderr) == [("3", "CRASHED")]
    assert [mapper.count(name) for name in "abcd"] == [1, 3, 3, 2]


def test_nothing_runs_twice_without_retries(sandbox):
    mapper = Mapper(sandbox, worker=FLAKY)
    mapper.run(lines=["a 2"], status=70)
    assert mapper.count("a") == 1


def test_retries_outlast_a_killed_supervisor(sandbox):
    mapper = Mapper(sandbox, "running")
    process = mapper.start("--retries", 1, lines=["note ran; await go; a", "b"])
    mapper.await_count(1)
    mapper.pool.kill()
    sandbox.write("go", "")
    sandbox.serve(*ONE, "--", *PUPPET)
    assert (process.communicate(), process.returncode) == (("a\nb\n", ""), 0)


@either_pool
def test_halt(sandbox, kind):
    mapper = Mapper(sandbox, kind, size=1, worker=["--fail-reply", "bad", "--", *PUPPET])
    result = mapper.run("--halt", 3, lines=["note ran; good", "note ran; bad"] * 500, status=70)
    assert result.stdout == "good\n\n" * 3 and mapper.count() == 6
    assert "--halt" in result.stderr and "3 done, 3 failed" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("lines, printed", [(["bad"] * 200, 10),
                                            (["good"] * 30 + ["bad"] * 200, 40),
                                            (["good"] * 90 + ["bad"] * 200, 120),
                                            (["bad", *["good"] * 5] * 30, 180)])
def test_halt_at_a_share(sandbox, lines, printed):
    mapper = Mapper(sandbox, size=1, worker=["--fail-reply", "bad", "--", "cat"])
    assert mapper.run("--halt", "25%", lines=lines, status=70).stdout.count("\n") == printed


def test_a_summary_ends_a_run_with_failures_or_on_a_terminal(sandbox):
    result = Mapper(sandbox).run(lines=["a", "exit 1", "c"], status=70)
    assert re.search(r"^procpool: 2 done, 1 failed, in [\d.]+s\n\Z", result.stderr, re.M)
    with sandbox.write("input", "a\nb\n").open() as lines:
        Terminal(sandbox, "procpool", "map", "--", "cat", streams=["stderr"], stdin=lines,
                 stdout=subprocess.DEVNULL).await_text("2 done, 0 failed")


@pytest.mark.parametrize("flag, value", [
    ("--halt", "0"), ("--halt", "101%"), ("--halt", "soon"), ("--retries", "-1"),
    ("--priority", "top"), ("--journal", ""), ("--output", "%{base}.txt"), ("--output", "out/")])
def test_a_wrong_value_is_refused(sandbox, flag, value):
    result = sandbox.procpool("map", f"{flag}={value}", "--", "cat", input="x", status=64)
    assert flag in result.stderr and not result.stdout


# ---- Batches and priority

@either_pool
def test_batches_are_full(sandbox, kind):
    sandbox.write("size.py", "import time\n\ndef size(batch):\n"
                  "    time.sleep(0.05)\n    return [len(batch)] * len(batch)\n")
    worker = ["--function", "size.py:size", "--vectorized", "--batch", 600]
    sizes = Mapper(sandbox, kind, worker=worker).run(lines=range(12000)).stdout.split()
    assert len(sizes) == 12000 and sizes.count("600") >= 6000


# It reads a byte at a time, and so never more than the line that it is on.
CAREFUL = ["--shell", 'while read -r x; do [ "$x" = 700 ] && exit 1; echo "$x"; done']


@either_pool
def test_a_crash_in_a_batch_fails_only_what_the_worker_had_read(sandbox, kind):
    result = Mapper(sandbox, kind, worker=["--batch", 1000, *CAREFUL]).run(lines=range(3000),
                                                                           status=70)
    replies = result.stdout.splitlines()
    assert replies[700:] == ["", *map(str, range(701, 3000))]
    assert all(reply in ("", str(number)) for number, reply in enumerate(replies[:700]))


def test_retries_save_the_lines_that_shared_a_batch_with_a_crash(sandbox):
    lines = [*range(200), "exit 1", *range(200)]
    mapper = Mapper(sandbox, worker=["--batch", 100, "--", *PUPPET])
    result = mapper.run("--retries", 1, lines=lines, status=70)
    assert result.stdout == text_of([*range(200), "", *range(200)])


BAD_ROW = """
def double(rows):
    with open('sent', 'a') as sent:
        sent.write(' '.join(map(str, rows)) + '\\n')
    return [row * 2 + 0 // (row - 700) for row in rows]
"""


@pytest.mark.parametrize("kind, retries", [("private", 1), ("private", 3), ("running", 3)])
def test_retries_find_the_row_that_fails_a_vectorized_batch(sandbox, kind, retries):
    sandbox.write("f.py", BAD_ROW)
    mapper = Mapper(sandbox, kind, worker=["--function", "f.py:double", "--vectorized",
                                           "--batch", 256])
    result = mapper.run("--retries", retries, lines=range(2000), status=70)
    assert result.stdout == text_of("" if row == 700 else row * 2 for row in range(2000))
    batches = [line.split() for line in (sandbox.path / "sent").read_text().splitlines()]
    sizes = [len(batch) for batch in batches if "700" in batch]
    assert len(sizes) == retries + 1 and sizes[-1] == 1
    assert retries == 1 or sizes[1] <= 40 and sizes[2] <= 6


@pytest.mark.parametrize("flags, order", [([], "other map"), (["--priority", "high"], "map other")])
def test_it_lets_other_callers_go_first(sandbox, flags, order):
    mapper = Mapper(sandbox, "running", size=1, worker=["--shell", "tee order"])
    holder, other = mapper.pool.client(), mapper.pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    process = mapper.start(*flags, lines=["map"])
    mapper.pool.await_status(waiting=1)
    other.send("CALL", "default", "other", "WAIT", "FOREVER")
    mapper.pool.await_status(waiting=2)
    holder.ask("CHECKIN", lease)
    assert (other.receive(), process.wait()) == ("other", 0)
    eventually(lambda: (sandbox.path / "order").read_text().split() == order.split())


# ---- What it asks of the supervisor

def test_unordered_replies_bear_the_numbers_of_their_commands(serve, sandbox):
    client = serve("--size", 2, "--max-overflow", 0, "--", *PUPPET).client()
    client.send("CALL", "default", "await first; before").send("UNORDERED")
    client.send("CALL", "default", "note first; await go; slow").send("CALL", "default", "quick")
    assert [client.receive() for _ in range(3)] == ["before", "OK", [2, "quick"]]
    for number in range(3, 3000):  # More than may be unanswered.
        assert client.ask("ECHO", number) == [number, str(number)]
    sandbox.write("go", "")
    assert client.receive() == [1, "slow"]


def test_withdraw_refuses_only_the_waiting_calls_of_its_connection(serve, sandbox):
    pool = serve(*ONE, "--wait-timeout", "forever", "--", *PUPPET)
    client = pool.client().send("CALL", "default", "await go; running")
    pool.await_status(busy=1)
    other = pool.client().send("CALL", "default", "other")
    client.send("CALL", "default", "note ran").send("CALL", "default", "note ran").send("WITHDRAW")
    pool.await_status(refusals=2, waiting=1)
    sandbox.write("go", "")
    assert (client.receive(), other.receive()) == ("running", "other")
    assert all("withdrawn" in client.receive_refusal("WAITTIMEOUT") for _ in range(2))
    assert client.receive() == "OK" and not (sandbox.path / "ran").exists()
