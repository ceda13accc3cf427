"""%{index} chooses a GPU or a shard, so each number below capacity belongs to one worker."""
from pathlib import Path

import pytest
from harness import eventually, kill
from reloading import configured, reload

SETTINGS = 'max-overflow = 0\nprobe = "up"\nenv.INDEX = "%{index}"\n'
FLAGS = ["--probe", "up", "--env", "INDEX=%{index}"]


def index(pid):
    try:
        return Path(f"/proc/{pid}/environ").read_text().partition("INDEX=")[2].partition("\0")[0]
    except OSError:
        return "gone"


def serving(pool):
    return {worker["pid"] for worker in pool.workers() if worker["state"] in ("idle", "busy")}


def indexes(pool):
    return " ".join(sorted(map(index, serving(pool))))


@pytest.mark.parametrize("cause", ["reload", "max-age"])
def test_each_new_worker_gets_the_index_of_the_one_it_replaces(sandbox, cause):
    def admit_one():
        before = serving(pool)
        sandbox.write("ticket", "")
        eventually(lambda: serving(pool) - before)

    pool = sandbox.serve("--size", 3, "--max-overflow", 0, "--start-timeout", "1h", *FLAGS,
                         *["--max-age", "300ms"] * (cause == "max-age"),
                         "--shell", "until mv ticket $TMPDIR 2>&-; do sleep 0.01; done; exec cat",
                         ready=False)
    while len(serving(pool)) < 3:
        admit_one()
    if cause == "reload":
        pool.client(admin=True).send("RELOAD")
    for _ in range(3):
        admit_one()
        eventually(lambda: len(serving(pool)) == 3)
        assert indexes(pool) == "0 1 2"


@pytest.mark.parametrize("held", ["0", "1"])
def test_reloads_while_a_worker_is_held(sandbox, held):
    pool = configured(sandbox, SETTINGS + 'size = 2\nshell = "exec cat"')
    client = pool.client()
    leases = {index(pid): lease for lease, pid, _ in [client.ask("CHECKOUT", "default")
                                                      for _ in range(2)]}
    assert sorted(leases) == ["0", "1"]
    lease = leases.pop(held)
    client.ask("CHECKIN", *leases.values())
    for _ in range(2):
        sandbox.procpool("reload")
        assert set(indexes(pool).split()) == {"0", "1"}
    client.ask("CHECKIN", lease)
    pool.await_rest()
    assert indexes(pool) == "0 1"


def test_a_reload_that_fails_or_changes_the_size(sandbox):
    pool = configured(sandbox, SETTINGS + 'size = 3\nshell = "exec cat"')
    assert indexes(pool) == "0 1 2"
    reload(sandbox, SETTINGS + 'size = 3\nshell = "mkdir once && exec cat"', status=70)
    eventually(lambda: pool.retired("reload") == 2 and indexes(pool) == "0 1 2")
    for size, wanted in ((2, "0 1"), (4, "0 1 2 3")):
        reload(sandbox, SETTINGS + f'size = {size}\nshell = "exec cat"')
        pool.await_rest()
        assert indexes(pool) == wanted


def test_a_crashed_workers_replacement_gets_its_index(sandbox):
    pool = sandbox.serve("--size", 3, "--max-overflow", 2, *FLAGS, "--", "cat")
    sandbox.procpool("reload")
    pool.await_rest()
    for pid in pool.pids():
        before, wanted = serving(pool), index(pid)
        kill(pid)
        replacement, = eventually(lambda: serving(pool) - before)
        assert index(replacement) == wanted
    client = pool.client()
    for _ in range(5):
        client.ask("CHECKOUT", "default")
    assert indexes(pool) == "0 1 2 3 4"


def test_a_resize_leaves_the_lowest(sandbox):
    pool = sandbox.serve("--size", 4, "--max-overflow", 0, *FLAGS, "--", "cat")
    client = pool.client()
    leases = {index(pid): lease for lease, pid, _ in [client.ask("CHECKOUT", "default")
                                                      for _ in range(4)]}
    assert sorted(leases) == ["0", "1", "2", "3"]
    for each in "210":
        client.ask("CHECKIN", leases[each])
    sandbox.procpool("resize", "--size", 2)
    client.ask("CHECKIN", leases["3"])
    eventually(lambda: indexes(pool) == "0 1")
    sandbox.procpool("resize", "--size", 3)
    eventually(lambda: indexes(pool) == "0 1 2")
