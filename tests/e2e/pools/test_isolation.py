"""What one pool does cannot stop the others. How little it slows them is for tools/bench."""
import os
import socket
import subprocess

import pytest
from harness import (CAPPED, MEGABYTE, ONE, PUPPET, SANITIZED, STATIC, Load, eventually, kill,
                     peak_memory)
from resp import Refusal, as_map, encode

QUIET = ["--pool", "quiet", *ONE, "--shell", "cat"]


@pytest.mark.parametrize("noise", ["yes", "cat /dev/zero"], ids=["short lines", "no lines"])
def test_a_pool_that_floods_stderr_serves_its_calls_and_lets_others_serve_theirs(serve, noise):
    pool = serve("--log-file", "/dev/null", "--max-buffered", "16M", "--wait-timeout", "forever",
                 *QUIET, "--pool", "noisy", "--size", 4, "--max-overflow", 0,
                 "--shell", f"{noise} >&2 & exec cat", prefix=CAPPED)
    with Load(pool, 4, pool="noisy") as noisy, Load(pool, 1, pool="quiet") as quiet:
        eventually(lambda: min(noisy.calls, quiet.calls) >= 100)
    assert SANITIZED or peak_memory(pool.pid) < 80 * MEGABYTE


@pytest.mark.parametrize("flags", [["--ready-output", "^never$"], ["--probe", "up"]],
                         ids=lambda flags: flags[0])
def test_a_pool_whose_banner_never_ends_lets_others_serve(serve, flags):
    pool = serve("--log-file", "/dev/null", "--max-buffered", "16M", *QUIET, "--pool", "noisy",
                 "--size", 4, "--start-timeout", "1h", *flags, "--shell", "yes",
                 prefix=CAPPED, ready=False)
    pool.await_rest("quiet")
    eventually(lambda: len(pool.workers("noisy")) == 4)
    with Load(pool, 1, pool="quiet") as quiet:
        eventually(lambda: quiet.calls >= 100)
    assert SANITIZED or peak_memory(pool.pid) < 80 * MEGABYTE


def test_a_long_line_is_not_searched_from_each_of_its_letters(serve):
    # That would take an hour.
    client = serve(*ONE, "--suffix", r"\ntheEND\n", "--until-line", "[a-z]+END$",
                   "--", "cat").client()
    request = "a" * 2 * MEGABYTE
    reply = client.send("CALL", "default", request).receive()
    if isinstance(reply, Refusal):
        assert reply.code == "BADREPLY" and "--until-line" in str(reply)
    else:
        assert reply.splitlines() == [request, "theEND"]
    assert client.call("next").splitlines() == ["next", "theEND"]


def test_the_litter_of_many_workers_that_end_together_is_all_removed(sandbox):
    pool = sandbox.serve(*QUIET, "--pool", "default", "--size", 12, "--max-overflow", 0,
                         "--shell", 'cd "$TMPDIR" && read x && seq 500 | xargs touch; echo; cat')
    holder = pool.client()
    for lease in [holder.ask("CHECKOUT", "default")[0] for _ in range(12)]:
        holder.ask("SEND", lease, "litter")
    littered = [path.parent for path in sandbox.temp.glob("procpool-run.*/*/500")]
    assert len(littered) == 12
    with Load(pool, 1, pool="quiet"):
        holder.close()
        eventually(lambda: not any(path.exists() for path in littered))


SLOW_DISK = """
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
extern "C" int unlinkat(int parent, const char* name, int flags) {
    if (!strncmp(name, "slow", 4) && access(getenv("SLOW_WHILE"), F_OK) == 0) usleep(50000);
    return syscall(SYS_unlinkat, parent, name, flags);
}
"""
LITTER = 'sh cd "$TMPDIR" && seq -f slow%g 2000 | xargs touch && echo done'


@pytest.fixture
def slow_disk(sandbox):
    """Variables under which LITTER takes 100 s to remove, while the file `slow` exists."""
    if STATIC:
        pytest.skip("a static binary takes no LD_PRELOAD")
    sandbox.run("c++", "-shared", "-fPIC", sandbox.write("disk.cpp", SLOW_DISK), "-o", "disk")
    slow = sandbox.write("slow", "")
    yield {"LD_PRELOAD": str(sandbox.path / "disk"), "SLOW_WHILE": str(slow),
           "ASAN_OPTIONS": sandbox.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}
    slow.unlink(missing_ok=True)


def test_only_the_pool_whose_litter_piles_up_waits_for_its_removal(sandbox, slow_disk):
    pool = sandbox.serve("--max-uses", 1, *QUIET, "--pool", "default", *ONE, "--", *PUPPET,
                         env=slow_disk)
    for _ in range(4):
        assert pool.call(LITTER) == "done"
    waiter = pool.client().send("CALL", "default", "mine", "WAIT", "FOREVER")
    for _ in range(10):
        assert pool.call("x", pool="quiet") == "x"
    status = pool.status()
    assert (status["starts"], status["waiting"]) == (4, 1)
    os.unlink(slow_disk["SLOW_WHILE"])
    assert waiter.receive() == "mine"


def test_a_stop_leaves_what_it_has_no_time_to_remove_to_the_next_start(sandbox, slow_disk):
    flags = [*ONE, "--shutdown-timeout", "1s", "--", *PUPPET]
    pool = sandbox.serve(*flags, env=slow_disk)
    assert pool.call(LITTER) == "done"
    left, = sandbox.temp.glob("procpool-run.*")
    pool.stop()
    assert f"no time to remove all of {left}" in pool.log()
    assert sandbox.serve(*flags, env=slow_disk).call("mine") == "mine" and left.exists()
    os.unlink(slow_disk["SLOW_WHILE"])
    eventually(lambda: not left.exists())


def test_map_removes_its_workers_files_however_long_that_takes(sandbox, slow_disk):
    litter = LITTER.replace("2000", "50")
    result = sandbox.procpool("map", "-j", 1, "--", *PUPPET, input=litter, env=slow_disk)
    assert (result.stdout, result.stderr) == ("done\n", "")
    assert not list(sandbox.temp.glob("procpool-run.*"))


def test_a_call_just_after_a_kill_succeeds_though_another_pool_is_never_at_rest(sandbox):
    pool = sandbox.serve(*ONE, "--wait-timeout", "1m", "--pool", "busy", "--shell", "cat",
                         "--pool", "default", "--", *PUPPET)
    source = sandbox.spawn("yes", stdout=subprocess.PIPE)
    sandbox.spawn("procpool", "map", "--pool", "busy", stdin=source.stdout,
                  stdout=subprocess.DEVNULL)
    eventually(lambda: pool.status("busy")["calls"] > 100)
    client = pool.client()
    for _ in range(30):
        kill(client.call("pid"))
    assert pool.status()["failures"] == 0


def test_a_client_that_stops_reading_and_sends_on_gets_only_a_share_of_each_turn(serve):
    pool = serve(*ONE, "--", *PUPPET)
    pids, flooder, other = pool.pids(), pool.client(), pool.client()
    flooder.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MEGABYTE)
    if flooder.socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) < 2 * MEGABYTE:
        pytest.skip("net.core.wmem_max is too small")
    lease = flooder.ask("CHECKOUT", "default")[0]
    other.ask("PING")
    with pool.paused():
        flooder.socket.shutdown(socket.SHUT_RD)
        flooder.socket.sendall(encode("ECHO", "x" * 1000) * 1000 + encode("CHECKIN", lease))
        # More than one read takes, so that STATUS is run in the second turn.
        other.socket.sendall(encode("ECHO", "x" * 70_000) + encode("STATUS", "default"))
    other.receive()
    assert as_map(other.receive())["busy"] == 1
    pool.await_rest()
    assert pool.pids() == pids  # Its CHECKIN counted.
    with pytest.raises(BrokenPipeError):
        flooder.send("PING")
