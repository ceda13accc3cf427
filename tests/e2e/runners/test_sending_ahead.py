"""Calls go ahead to a quick Python function, and no caller can tell, except by the speed."""
import json
import random
import re
from pathlib import Path

import pytest
from harness import PYTHON, eventually
from resp import encode

HASTY = Path(__file__).parents[1] / "functions/hasty.py"
QUICK = 600  # So many instant calls come first, so that the pool is sending ahead.


def hasty(sandbox, *flags, size=1, name="f"):
    sandbox.write("ledger", "")
    return sandbox.serve("--size", size, "--interpreter", PYTHON, "--function", f"{HASTY}:{name}",
                         "--wait-timeout", "forever", "--log-format", "json", *flags)


def pipeline(pool, actions, *options):
    """Sends them all at once. Each call's name and id is its place in the list."""
    client = pool.client()
    client.socket.sendall(b"".join(
        encode("CALL", "default", json.dumps([name, action]), "ID", name, *options)
        for name, action in enumerate(actions)))
    return client


def ledger(sandbox):
    return list(map(int, (sandbox.path / "ledger").read_text().split()))


def expect_replies(client, names):
    assert [json.loads(client.receive())[0] for _ in names] == list(names)


@pytest.mark.parametrize("name", ["f", "with_call"])
@pytest.mark.parametrize("flags", [[], ["--batch", 50], ["--preload"]], ids=str)
def test_each_call_runs_once_in_order_and_only_the_one_that_crashed_fails(sandbox, name, flags):
    pool = hasty(sandbox, *flags, name=name)
    actions = random.Random(1).choices(["", "print", "crash", "large"], [1000, 6, 1.5, 4], k=3000)
    client = pipeline(pool, actions)
    for place, action in enumerate(actions):
        if action == "crash":
            assert re.findall(r"said by (\d+)", client.receive_refusal("CRASHED")) == [str(place)]
        else:
            assert json.loads(client.receive()) == [place, *["x" * 100_000] * (action == "large")]
    assert ledger(sandbox) == list(range(len(actions)))

    def printed():
        events = map(json.loads, pool.log().splitlines())
        return [(each["id"], each["message"]) for each in events if each["event"] == "output"]
    wanted = [(str(place), f"said by {place}") for place, action in enumerate(actions)
              if action in ("print", "crash")]
    assert eventually(lambda: len(printed()) >= len(wanted)) and printed() == wanted


def test_no_call_waits_behind_a_slow_one_while_another_worker_is_free(sandbox):
    pool = hasty(sandbox, size=2)
    client = pipeline(pool, [""] * QUICK + ["wait"] + [""] * 300)
    eventually(lambda: len(ledger(sandbox)) == QUICK + 301)
    pool.await_status(busy=1, holders=1, waiting=0)
    sandbox.write("go", "")
    expect_replies(client, range(QUICK + 301))
    assert sorted(ledger(sandbox)) == list(range(QUICK + 301))


def test_calls_behind_a_slow_one_never_run_once_their_caller_has_left(sandbox):
    pool = hasty(sandbox, "--drain-timeout", "forever")
    client = pipeline(pool, [""] * QUICK + ["wait"] + [""] * 300)
    eventually(lambda: QUICK in ledger(sandbox))
    client.close()
    pool.await_status(waiting=0)
    sandbox.write("go", "")
    assert pool.call('[9999, ""]') == "[9999]"
    assert ledger(sandbox) == [*range(QUICK + 1), 9999]


def test_calls_that_are_withdrawn_never_run_wherever_they_wait(sandbox):
    pool = hasty(sandbox)
    client = pipeline(pool, [""] * QUICK + ["wait"] + [""] * 300)
    expect_replies(client, range(QUICK - 50))
    client.send("WITHDRAW")
    pool.await_status(waiting=0)
    sandbox.write("go", "")
    outcomes = [client.receive() for _ in range(351)]
    ran = QUICK - 50 + sum(isinstance(each, str) for each in outcomes)
    assert ran <= QUICK + 1 and ledger(sandbox) == list(range(ran))


def test_a_time_limit_starts_when_the_call_begins(sandbox):
    pool = hasty(sandbox, "--call-timeout", "2s", "--drain-timeout", 0)
    client = pipeline(pool, [""] * QUICK + ["wait"] + [""] * 300, "TIMEOUT", 2000)
    expect_replies(client, range(QUICK))
    client.receive_refusal("CALLTIMEOUT")
    expect_replies(client, range(QUICK + 1, QUICK + 301))
    assert ledger(sandbox) == list(range(QUICK + 301))


def test_a_worker_gets_no_more_than_its_uses(sandbox):
    pool = hasty(sandbox, "--max-uses", 500, "--preload")
    expect_replies(pipeline(pool, [""] * 2000), range(2000))
    eventually(lambda: pool.retired("max_uses") == 4)


def test_large_messages_share_memory_that_is_counted_and_given_back(sandbox, both_ways):
    sandbox.write("echo.py", "def f(request): return request[::-1]")
    pool = sandbox.serve("--size", 1, "--data", "text", "--function", "echo.py:f")
    pid, = pool.pids()

    def shared():
        return Path(f"/proc/{pid}/fd/5").stat().st_blocks * 512

    def counted():
        return pool.metrics()["procpool_buffered_bytes"]

    def echo(size):
        text = random.Random(size).randbytes(size // 2).hex()
        assert pool.call(text) == text[::-1]
        return True

    for size in (32_766, 32_768, 40_000, 70_000, 3_000_000, 10, 2_000_000, 5_000_000, 33_000):
        echo(size)
    eventually(lambda: echo(10**6) and min(shared(), counted()) >= 10**6)
    eventually(lambda: max(shared(), counted()) < 70_000)
    echo(10**6), echo(10**6), echo(10**6)


def test_a_worker_that_abuses_its_shared_memory_harms_only_its_own_call(sandbox):
    sandbox.write("rude.py", """if True:
        import os
        def f(request):
            if request[0] == "s":
                os.ftruncate(5, 0)
            if request[0] == "l":
                os.write(4, b"reply-in-memory 5 7\\n9000000")
            return request""")
    pool = sandbox.serve("--size", 1, "--data", "text", "--function", "rude.py:f")
    for _ in range(3):
        assert pool.call("x" * 100_000) == "x" * 100_000
    assert "PermissionError" in pool.client().refused("FAILED", "CALL", "default", "s" * 100_000)
    assert "shared memory" in pool.client().refused("BADREPLY", "CALL", "default", "l" * 100_000)
    assert pool.call("fine") == "fine"
