"""What one pool does cannot stop the others. How little it slows them is for tools/bench."""
import socket
import subprocess

import pytest
from harness import (CAPPED, MEGABYTE, ONE, PUPPET, SANITIZED, Load, eventually, kill,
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
