"""KEY chooses among idle workers, and PRIORITY among waiters."""
from collections import Counter
from itertools import pairwise

import pytest
from harness import BINARY, ONE, PUPPET, eventually, kill
from queueing import held
from tagging import TAGGED

TELL_SLOT = ["--max-overflow", 0, "--shell", "while read -r _; do echo %{slot}; done"]
# Each reply is the request's place in the order of service, from 1.
COUNT = ["--shell", "n=0; while read -r _; do echo $((n += 1)); done"]
KEYS = [f"user-{number}" for number in range(300)]


def slots(pool, keys=KEYS):
    client = pool.client()
    return {key: int(client.call("", "KEY", key)) for key in keys}


def pid_of(pool, slot):
    return next(worker["pid"] for worker in pool.workers() if worker["slot"] == slot)


@pytest.mark.parametrize("strategy", ["fifo", "lifo"])
def test_a_key_keeps_its_slot_and_keys_are_spread(serve, strategy):
    pool = serve("--size", 8, "--strategy", strategy, *TELL_SLOT)
    first = slots(pool)
    assert slots(pool, KEYS[::-1]) == first
    loads = Counter(first.values())
    assert len(loads) == 8 and max(loads.values()) < 2 * len(KEYS) / 8


def test_a_key_may_be_any_bytes(serve):
    pool = serve("--size", 4, *TELL_SLOT)
    keys = [b"\0\xff\r\n", "städte", "NOWAIT", "k" * 200]
    assert slots(pool, keys) == slots(pool, keys[::-1])


def test_a_resize_moves_few_keys_and_only_to_the_new_worker(sandbox, serve):
    pool = serve("--size", 8, *TELL_SLOT)
    before = slots(pool)
    sandbox.procpool("resize", "--size", 9)
    moved = [slot for key, slot in slots(pool).items() if slot != before[key]]
    assert set(moved) == {8} and len(moved) < len(KEYS) / 5


def test_a_shrink_moves_only_the_keys_of_the_worker_that_went(sandbox, serve):
    pool = serve("--size", 8, *TELL_SLOT)
    before = slots(pool)
    sandbox.procpool("resize", "--size", 7)
    pool.await_rest()
    after = slots(pool)
    assert len({slot for key, slot in before.items() if slot != after[key]}) == 1


def test_a_replacement_inherits_the_keys(serve):
    pool = serve("--size", 4, *TELL_SLOT)
    before = slots(pool)
    kill(pid_of(pool, 2))
    pool.await_status(starts=5, idle=4)
    assert slots(pool) == before


def test_a_call_never_waits_for_its_keys_worker(serve):
    pool = serve("--size", 3, *TELL_SLOT)
    home = slots(pool, ["k"])["k"]
    holder = pool.client()
    lease, pid, _ = holder.ask("CHECKOUT", "default", "KEY", "k")
    assert pid == pid_of(pool, home)
    assert int(pool.call("", "KEY", "k", "NOWAIT")) != home
    holder.ask("CHECKIN", lease)
    assert slots(pool, ["k"]) == {"k": home}


def test_a_stream_and_the_command_line_take_a_key(sandbox, serve):
    pool = serve("--size", 5, "--max-overflow", 0, "--", *PUPPET)
    client = pool.client()
    for key in ("a", "b"):
        pid = pool.call("pid", "KEY", key)
        assert client.ask("NEXT", client.ask("STREAM", "default", "pid", "KEY", key)) == pid
        for command in (["call", "--key", key], ["attach", "--key", key],
                        ["with", "--key", key, "--", "procpool", "call"]):
            pool.await_rest()
            assert sandbox.procpool(*command, input="pid\n").stdout == f"{pid}\n"


def places(pool, priorities):
    """In which place each call is served, when they all wait in this order."""
    with held(pool) as queue:
        for priority in priorities:
            queue.call("", *(["PRIORITY", priority] if priority else []))
    return [int(place) for place in queue.outcomes()]


def test_the_higher_class_goes_first_and_each_is_first_in_first_out(serve):
    priorities = ["low", "normal", "HIGH", None, "low", "high"]
    assert places(serve(*ONE, *COUNT), priorities) == [5, 3, 1, 4, 6, 2]


@pytest.mark.parametrize("classes", [("high", "low"), ("high", "normal"), ("normal", "low"),
                                     ("high", "normal", "low")])
def test_a_lower_class_gets_one_worker_in_eight(serve, classes):
    top, *lower = classes
    priorities = [top] * 30 + lower * 3
    served = dict(zip(places(serve(*ONE, *COUNT), priorities), priorities))
    for priority in lower:
        turns = [place for place, each in served.items() if each == priority]
        assert all(0 < later - earlier <= 8 for earlier, later in pairwise([0, *turns]))
    assert [served[place] for place in range(1, 17)].count(top) >= 16 - 2 * len(lower)


def test_a_batch_is_filled_from_the_top(serve):
    pool = serve(*ONE, "--batch", 2, *TAGGED)
    with held(pool) as queue:
        for priority in ("low", "high", "high"):
            queue.call("batch", "PRIORITY", priority)
    assert queue.outcomes() == ["1", "2", "2"]


def test_a_low_call_does_not_wait_while_a_worker_is_idle(serve):
    assert serve(*ONE, *COUNT).call("", "PRIORITY", "low", "NOWAIT") == "1"


def test_a_low_waiter_still_times_out_and_leaves(serve):
    pool = serve(*ONE, *COUNT)
    with held(pool) as queue:
        queue.call("", "PRIORITY", "high")
        pool.client().refused("WAITTIMEOUT", "CALL", "default", "", "PRIORITY", "low", "WAIT", 10)
        queue.call("", "PRIORITY", "low").close()
        pool.await_status(waiting=1)
    assert pool.call("") == "2"


def test_a_checkout_takes_a_priority(serve):
    pool = serve(*ONE, *COUNT)
    with held(pool) as queue:
        caller = queue.call("")
        borrower = queue.add("CHECKOUT", "default", "PRIORITY", "high", "WAIT", "FOREVER")
    lease = borrower.receive()[0]
    assert borrower.ask("SEND", lease, "") == "1"
    borrower.ask("CHECKIN", lease)
    assert caller.receive() == "2"


@pytest.mark.parametrize("command, tail", [("call", []), ("attach", []),
                                           ("with", ["--", "procpool", "call"])])
def test_the_command_line_takes_a_priority(sandbox, serve, command, tail):
    pool = serve(*ONE, "--wait-timeout", "forever", *COUNT)
    with held(pool) as queue, sandbox.write("in", "x\n").open() as line:
        queue.call("")
        urgent = sandbox.spawn(BINARY, command, "--priority", "high", *tail, stdin=line)
        eventually(lambda: pool.status()["waiting"] == 2)
    assert queue.outcomes() == ["2"] and urgent.wait() == 0


def test_bad_options(sandbox, serve):
    client = serve(*ONE, *COUNT).client()
    assert "high" in client.refused("ERR", "CALL", "default", "", "PRIORITY", "urgent")
    client.refused("ERR", "CALL", "default", "", "PRIORITY")
    client.refused("ERR", "CALL", "default", "", "KEY")
    assert "high" in sandbox.procpool("call", "--priority", "urgent", "x", status=64).stderr
