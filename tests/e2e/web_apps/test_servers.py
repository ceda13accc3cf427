"""Shared workers, a shared listener, probes of servers, and the gateway's HTTP manners."""
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import (ONE, PUPPET, PYTHON, WORKERS, accepts, alive, eventually, free_port, freeze,
                     kill)
from gateways import KINDS, dial, fetch, read_to_end, server

THREADED = [PYTHON, "-SB", WORKERS / "threaded.py"]


@pytest.fixture
def gateway(sandbox):
    return sandbox.path / "gateway"


@pytest.fixture
def shared(sandbox, gateway):
    return lambda *flags, **options: sandbox.serve(
        "--gateway", gateway, "--worker-socket", "systemd", *flags, "--", *THREADED, **options)


def ask(stream, line):
    stream.sendall(line.encode() + b"\n")
    with stream.makefile() as file:
        return file.readline().strip()


def held(address):
    """A connection that stays open, and its worker."""
    stream = dial(address)
    return stream, int(ask(stream, "pid"))


# ---- --concurrency

def test_connections_are_spread_and_overflow_starts_when_all_places_are_taken(shared, gateway):
    pool = shared("--size", 2, "--max-overflow", 1, "--concurrency", 3)
    first = [held(gateway) for _ in range(6)]
    assert [worker["holders"] for worker in pool.workers()] == [3, 3]
    pool.await_status(busy=2, starts=2)
    stream, pid = held(gateway)
    assert pid not in {each for _, each in first}
    stream.close()
    eventually(lambda: not alive(pid))
    for stream, _ in first:
        stream.close()
    assert pool.await_rest()["relays"] == 7


@pytest.mark.parametrize("flags, act", [
    (["--call-timeout", "1s"], "stay silent"), (["--drain-timeout", "50ms"], "leave")])
def test_one_clients_timeout_ends_only_its_connection(shared, gateway, flags, act):
    pool = shared(*ONE, "--concurrency", 2, *flags)
    steady, pid = held(gateway)
    other = dial(gateway, "sleep 999")
    eventually(lambda: pool.workers()[0]["holders"] == 2 or pool.status()["relays"])
    if act == "leave":
        other.close()
    eventually(lambda: ask(steady, "pid") == str(pid) and pool.status()["relays"] == 1)
    assert pool.status()["retirements"] == 0


def test_a_holder_that_dies_or_runs_out_of_time_spares_the_others_worker(shared):
    pool = shared(*ONE, "--concurrency", 3, "--lease-timeout", "2s")
    early, dying, late = (pool.client() for _ in range(3))
    token, pid, _ = early.ask("CHECKOUT", "default")
    assert dying.ask("CHECKOUT", "default")[1] == pid
    dying.close()

    def outlasted():
        kept.append(late.ask("CHECKOUT", "default"))
        late.ask("CHECKIN", kept[-2][0])
        return early.send("SEND", token, "x").receive().code == "NOLEASE"

    kept = [late.ask("CHECKOUT", "default")]
    eventually(outlasted)
    assert {lease[1] for lease in kept} == {pid}


def test_old_connections_stay_through_reloads_and_new_ones_reach_new_workers(sandbox, shared,
                                                                             gateway):
    pool = shared(*ONE, "--concurrency", 10)
    streams = []
    for _ in range(3):
        streams.append(held(gateway))
        sandbox.procpool("reload")
    assert len({pid for _, pid in streams}) == 3
    pool.await_status(idle=1, stopping=3)
    for stream, pid in streams:
        assert ask(stream, "pid") == str(pid)
        stream.close()
    assert pool.await_rest()["retirements"] == pool.retired("reload") == 3


def test_a_burst_beyond_the_servers_backlog_waits(sandbox, gateway):
    pool = sandbox.serve(*ONE, "--gateway", gateway, "--concurrency", 50, "--worker-socket", "path",
                         "--", *THREADED, "%{socket}")
    pid, = pool.pids()
    freeze(pid)
    streams = [dial(gateway, str(number)) for number in range(30)]
    eventually(lambda: pool.workers()[0]["holders"] == 30)
    kill(pid, signal.SIGCONT)
    assert [ask(stream, "") for stream in streams] == [str(number) for number in range(30)]
    assert pool.pids() == {pid}


# ---- --listen

@pytest.mark.parametrize("kind", ["fastcgi", "systemd"])
@pytest.mark.parametrize("over_tcp", [False, True])
def test_workers_share_a_listener_that_outlives_them(sandbox, gateway, kind, over_tcp):
    address = f"127.0.0.1:{free_port()}" if over_tcp else gateway
    pool = sandbox.serve("--size", 2, "--listen", address, *server(kind))
    first = dial(address, "note ran; await go; pid")
    eventually((sandbox.path / "ran").exists)
    second = int(fetch(address, "pid"))
    sandbox.write("go", "")
    assert {int(read_to_end(first)), second} == pool.pids()

    doomed = pool.pids()
    for pid in doomed:
        kill(pid)
    eventually(lambda: not any(map(alive, doomed)))
    assert fetch(address, "mine") == "mine"
    sandbox.procpool("resize", "--size", 3)
    pool.await_status(idle=3, max_overflow=0, connections=0)
    assert str(address) in pool.client().refused("BADREQUEST", "CHECKOUT", "default")
    assert "no overflow" in sandbox.procpool("resize", "--max-overflow", 1, status=64).stderr
    pool.stop()
    assert not gateway.exists()


def test_a_listening_worker_that_is_retired_may_finish_its_request(sandbox, gateway):
    pool = sandbox.serve("--size", 1, "--listen", gateway, "--stop-signal", "quit",
                         "--stop-timeout", "1m", "--worker-socket", "systemd", "--", *THREADED)
    stream, pid = held(gateway)
    sandbox.procpool("reload")
    pool.await_log("no longer accepting")
    assert held(gateway)[1] != pid
    assert ask(stream, "pid") == str(pid)
    stream.close()
    eventually(lambda: not alive(pid))


def test_a_listening_worker_that_grows_is_replaced(sandbox, gateway):
    pool = sandbox.serve("--size", 1, "--listen", gateway, "--max-memory", "60M",
                         *server("systemd"))
    pid = fetch(gateway, "pid")
    eventually(lambda: pool.workers()[0]["age_ms"] > 1500)  # It has been measured.
    assert fetch(gateway, "grow 80; pid") == pid
    eventually(lambda: not alive(pid))
    assert (pool.retired("max_memory"), fetch(gateway, "mine")) == (1, "mine")


@pytest.mark.parametrize("flags, cause", [
    (["--max-overflow", 1], "sees no connection"), (["--max-uses", 5], "sees no connection"),
    (["--probe", "x"], "sees no connection"), (["--gateway", "g"], "sees no connection"),
    (["--concurrency", 2], "sees no connection"), (["--worker-socket", "port"], "inherit")])
def test_what_does_not_go_with_listen_is_refused(sandbox, flags, cause):
    result = sandbox.procpool("serve", "--check", "--worker-socket", "systemd", "--listen", "l",
                              *flags, "--", "cat", status=78)
    assert cause in result.stderr


@pytest.mark.parametrize("flags", [["--listen", "l"], ["--concurrency", 2], ["--probe-http", "/"]])
def test_settings_for_servers_are_refused_for_stdio_workers(sandbox, flags):
    result = sandbox.procpool("serve", "--check", *flags, "--", "cat", status=78)
    assert "--worker-socket" in result.stderr


# ---- Probes

@pytest.mark.parametrize("kind", KINDS)
def test_a_server_is_ready_when_it_passes_its_probe(sandbox, gateway, kind):
    pool = sandbox.serve(*ONE, "--gateway", gateway, "--probe", "note probed; sh cat state",
                         "--probe-reply", "^up$", *server(kind), ready=False)
    probed = sandbox.path / "probed"
    eventually(lambda: probed.exists() and len(probed.read_text().split()) > 2)
    pool.await_status(starting=1, idle=0, failed_starts=0)
    sandbox.write("state", "up")
    assert fetch(gateway, "mine") == "mine"


def test_no_caller_gets_the_503s_of_a_server_that_is_loading(sandbox, shared, gateway):
    def get(_):
        with dial(gateway) as stream:
            return ask(stream, "GET / HTTP/1.1\r\n\r")

    shared("--size", 2, "--probe-http", "/health", "--env", "UNREADY_FOR=0.5", ready=False)
    with ThreadPoolExecutor(4) as threads:
        reloading = threads.submit(sandbox.procpool, "reload")
        while not reloading.done():
            assert set(threads.map(get, range(10))) == {"HTTP/1.1 200 OK"}
        reloading.result()


def test_a_start_that_never_passes_its_probe_says_what_it_answered(shared):
    pool = shared(*ONE, "--probe-http", "/", "--env", "UNREADY_FOR=999", "--start-timeout", "2s",
                  ready=False)
    eventually(lambda: '"HTTP/1.1 503 Loading"' in (pool.status()["last_error"] or ""))


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_server_that_died_under_its_wrapper_is_replaced_though_it_is_never_idle_long(
        sandbox, concurrency):
    pool = sandbox.serve(*ONE, "--concurrency", concurrency, "--worker-socket", "path",
                         "--probe", "up", "--probe-every", "300ms",
                         "--", "sh", "-c", '"$@"; sleep 999', "sh", *THREADED, "%{socket}")
    client = pool.client()

    def lent_address_works():
        token, _, address = client.ask("CHECKOUT", "default")
        works = accepts(address)
        client.ask("CHECKIN", token)
        return works

    fetch(pool.workers()[0]["address"], "exit 1")
    eventually(lambda: lent_address_works() and pool.retired("probe_failed") == 1)


# ---- --gateway-http, and stops

def test_connections_that_send_nothing_take_no_worker(sandbox, gateway):
    pool = sandbox.serve("--size", 2, "--max-overflow", 0, "--gateway", gateway, "--gateway-http",
                         *server("systemd"))
    silent = [dial(gateway) for _ in range(3)]
    assert fetch(gateway, "mine") == "mine"
    silent[0].sendall(b"late\n")
    assert read_to_end(silent[0]) == b"late"
    silent[1].close()
    pool.await_status(checkouts=2, idle=2)
    pool.stop()
    assert read_to_end(silent[2]) == b""


def test_a_refused_http_client_gets_503(sandbox, need):
    need("curl")
    port = free_port()
    pool = sandbox.serve(*ONE, "--max-waiting", 0, "--gateway", port, "--gateway-http",
                         *server("systemd"))
    pool.client().ask("CHECKOUT", "default")
    shown = sandbox.run("curl", "-sSi", "-H", "Expect:", "--data-binary", "@-",
                        f"http://127.0.0.1:{port}/", input="x" * 500_000).stdout
    assert shown.startswith("HTTP/1.1 503") and "Retry-After" in shown and shown.endswith("FULL\n")


@pytest.mark.parametrize("worker", [server("systemd"), ["--", *PUPPET]], ids=["server", "stdio"])
def test_a_stop_serves_the_connections_that_wait(sandbox, gateway, worker):
    pool = sandbox.serve(*ONE, "--gateway", gateway, "--wait-timeout", "1m",
                         "--shutdown-timeout", "1m", *worker)
    streams = [dial(gateway, f"await go; {number}") for number in range(5)]
    for stream in streams:
        stream.shutdown(socket.SHUT_WR)
    pool.await_status(busy=1, waiting=4)
    admin = pool.client(admin=True).send("STOP")
    pool.await_log("stopping")
    assert read_to_end(dial(gateway)) == b""
    sandbox.write("go", "")
    assert [int(read_to_end(stream)) for stream in streams] == list(range(5))
    assert admin.receive() == "OK"
    assert pool.process.wait() == 0


def test_a_stop_leaves_new_clients_of_a_listener_from_systemd_to_the_next(sandbox, gateway):
    def start():
        passing = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        return sandbox.serve(*ONE, "--gateway", gateway, *server("systemd"), stdin=listener,
                             prefix=["sh", "-c", passing, "sh"])

    with socket.create_server(str(gateway), family=socket.AF_UNIX) as listener:
        pool = start()
        running = dial(gateway, "await go; first")
        pool.await_status(busy=1)
        pool.process.terminate()
        pool.await_log("stopping")
        late = dial(gateway, "second")
        sandbox.write("go", "")
        assert (read_to_end(running), pool.process.wait()) == (b"first", 0)
        start()
        assert read_to_end(late) == b"second"


# ---- What a worker is given

def test_a_cleared_environment(serve):
    pool = serve(*ONE, "--clear-env", "--env", "KEPT=1", "--", "cat", env={"SECRET": "1"})
    variables = Path(f"/proc/{min(pool.pids())}/environ").read_text().split("\0")[:-1]
    assert {each.partition("=")[0] for each in variables} == {
        "PATH", "KEPT", "TMPDIR", "PYTHONUNBUFFERED"}


@pytest.mark.parametrize("user, wanted", [("54321", "54321 54321"), ("54321:4321", "54321 4321"),
                                          ("nobody:4321", "65534 4321")])
def test_a_user_by_number(serve, root, user, wanted):
    pool = serve(*ONE, "--user", user, "--shell", "while read x; do echo $(id -u) $(id -G); done")
    assert pool.call("x") == wanted


def test_status_counts_connections_as_calls(sandbox, gateway):
    pool = sandbox.serve(*ONE, "--gateway", gateway, *server("systemd"))
    assert fetch(gateway, "sleep 0.05") == "done"
    pool.await_status(relays=1)
    assert json.loads(sandbox.procpool("status", "--json").stdout)["relay_us"] >= 50_000
    header, row = (line.split() for line in sandbox.procpool("status").stdout.splitlines())
    assert row[header.index("CALLS")] == "1"
