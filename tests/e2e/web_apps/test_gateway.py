"""Socket workers, and the gateway to them."""
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateways import KINDS, dial, fetch, read_to_end, server
from harness import (ONE, PYTHON, SANITIZED, WORKERS, alive, eventually, free_port, kill,
                     peak_memory)


@pytest.fixture
def gateway(sandbox):
    return sandbox.path / "gateway"


@pytest.fixture
def front(sandbox, gateway):
    return lambda *flags, **options: sandbox.serve("--gateway", gateway, *flags, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_lease_gives_the_workers_own_address(serve, kind):
    client = serve("--size", 2, *server(kind)).client()
    leases = [client.ask("CHECKOUT", "default") for _ in range(2)]
    assert [int(fetch(address, "pid")) for _, _, address in leases] == [p for _, p, _ in leases]
    client.refused("BADREQUEST", "SEND", leases[0][0], "x")
    client.refused("BADREQUEST", "CALL", "default", "x")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("over_tcp", [False, True])
def test_bytes_pass_both_ways_with_back_pressure_and_half_close(sandbox, gateway, kind, over_tcp):
    port = free_port()
    pool = sandbox.serve(*ONE, "--gateway", port if over_tcp else gateway, *server(kind))
    data = os.urandom(20 << 20)
    stream = dial(f"127.0.0.1:{port}" if over_tcp else gateway, "echo")
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: (stream.sendall(data), stream.shutdown(socket.SHUT_WR)))
        assert read_to_end(stream) == data
    pool.await_status(idle=1, connections=1, checkouts=1, retirements=0)


@pytest.mark.parametrize("kind", ["path", "port"])
def test_a_client_may_go_on_sending_after_the_workers_half_close(front, gateway, kind):
    front(*ONE, "--drain-timeout", "1m", *server(kind))
    with dial(gateway, "sink") as stream:
        assert stream.recv(1) == b""
        stream.sendall(b"afterwards")
    assert fetch(gateway, "get") == "afterwards"


def test_connections_share_the_queue_and_overflow_of_checkouts(sandbox, front, gateway):
    pool = front("--size", 1, "--max-overflow", 1, "--max-waiting", 1, "--wait-timeout", "1h",
                 *server("systemd"))
    pool.client().ask("CHECKOUT", "default")
    running = dial(gateway, "await go; first")
    pool.await_status(busy=2, overflow=1)
    with dial(gateway, "note ran"):
        pool.await_status(waiting=1)
        assert read_to_end(dial(gateway)) == b""
    pool.await_status(waiting=0, refusals=1)
    pool.await_log("the gateway closed a client: FULL")
    waiting = dial(gateway, "second")
    sandbox.write("go", "")
    assert (read_to_end(running), read_to_end(waiting)) == (b"first", b"second")
    assert not (sandbox.path / "ran").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_that_exits_after_some_requests_loses_no_connection(sandbox, front, gateway, kind):
    pool = front("--size", 2, "--max-overflow", 0, "--wait-timeout", "1m", *server(kind, 10))
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda n: fetch(gateway, f"note ran; {n}"), range(200)))
    assert replies == [str(n) for n in range(200)]
    assert len((sandbox.path / "ran").read_text().split()) == 200
    assert pool.retired("exited") >= 18


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("status", [0, 1])
def test_a_request_that_ends_its_worker_is_not_run_again(sandbox, front, gateway, kind, status):
    front(*ONE, *server(kind))
    assert fetch(gateway, f"note ran; exit {status}") == ""
    assert fetch(gateway, "next") == "next"
    assert len((sandbox.path / "ran").read_text().split()) == 1


@pytest.mark.parametrize("kind", ["fastcgi", "systemd"])
def test_a_request_that_was_read_in_part_is_not_run_again(sandbox, front, gateway, kind):
    front("--size", 3, *server(kind))
    assert fetch(gateway, "note ran; exit 0\n" + "unread" * 5000) == ""
    assert len((sandbox.path / "ran").read_text().split()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_connection_just_after_an_idle_worker_was_killed_is_served(front, gateway, kind):
    pool = front(*ONE, *server(kind))
    for _ in range(5):
        pid = fetch(gateway, "pid")
        pool.await_rest()
        kill(pid)
        assert fetch(gateway, "mine") == "mine"


def test_a_worker_whose_client_left_is_not_lent_until_it_has_finished(sandbox, front, gateway):
    pool = front("--size", 2, "--strategy", "lifo", "--drain-timeout", "1h", *server("fastcgi"))
    with dial(gateway, "note ran; await go; size 1000000"):
        eventually((sandbox.path / "ran").exists)
    assert fetch(gateway, "next") == "next"
    pool.await_status(busy=1)
    sandbox.write("go", "")
    pool.await_status(idle=2, retirements=0)


@pytest.mark.parametrize("flags, reason", [
    (["--drain-timeout", "50ms"], "drain_timeout"), (["--call-timeout", "200ms"], "call_timeout"),
    (["--lease-timeout", "200ms"], "lease_timeout")])
def test_a_client_holds_a_worker_for_a_bounded_time(sandbox, front, gateway, flags, reason):
    pool = front(*ONE, *flags, *server("path"))
    pid, = pool.pids()
    with dial(gateway, "sleep 999") as stream:
        eventually(lambda: pool.status()["checkouts"] == 1)
        assert reason == "drain_timeout" or stream.recv(1) == b""
    eventually(lambda: not alive(pid))
    assert pool.retired(reason) == 1


@pytest.mark.parametrize("request_", ["sleep 999", "echo"])
def test_a_client_that_floods_and_never_reads_is_held_back(front, gateway, request_):
    pool = front(*ONE, "--call-timeout", "500ms", *server("systemd"))
    before = peak_memory(pool.pid)
    with dial(gateway, request_) as stream, pytest.raises(ConnectionError):
        for _ in range(1000):
            stream.sendall(bytes(1 << 20))
    assert SANITIZED or peak_memory(pool.pid) - before < 4 << 20
    assert pool.retired("call_timeout") == 1


@pytest.mark.parametrize("flags", [[], ["--pty"]])
def test_a_stdio_worker_serves_one_connection_and_may_speak_first(front, gateway, flags):
    pool = front(*ONE, *flags, "--shell", "echo $$; cat")
    data = os.urandom(1 << 20)
    pids = set()
    for _ in range(3):
        stream = dial(gateway)
        with ThreadPoolExecutor() as threads:
            threads.submit(lambda: (stream.sendall(data), stream.shutdown(socket.SHUT_WR)))
            pid, _, rest = read_to_end(stream).partition(b"\n")
        assert rest == data
        pids.add(pid)
    assert len(pids) == 3
    eventually(lambda: pool.retired("spent") == 3)


def test_a_port_that_another_process_took_is_a_failed_start(sandbox):
    first_never_binds = '[ -e go ] && exec "$PY" -SB "$IT" port; echo %{port} > ports; sleep 999'
    pool = sandbox.serve(*ONE, "--worker-socket", "port", "--shell", first_never_binds,
                         ready=False, env={"PY": PYTHON, "IT": str(WORKERS / "server.py")})
    ports = sandbox.path / "ports"
    port = int(eventually(lambda: ports.exists() and ports.read_text()))
    sandbox.write("go", "")
    with socket.create_server(("127.0.0.1", port)):
        _, pid, address = pool.client().ask("CHECKOUT", "default")
        assert address != f"127.0.0.1:{port}" and int(fetch(address, "pid")) == pid
    assert f"lost port {port}" in pool.status()["last_error"]


def test_a_server_that_closes_its_port_while_it_starts_has_not_lost_it(sandbox, serve):
    script = sandbox.write("fickle.py", """if True:
        import os, socket, time
        address = ("127.0.0.1", int(os.environ["PORT"]))
        for pause in 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 999:
            with socket.create_server(address) as listener:
                listener.accept()
                time.sleep(pause)
        """)
    pool = serve("--size", 8, "--worker-socket", "port", "--", PYTHON, "-SB", script)
    assert pool.status()["failed_starts"] == 0, pool.log()


def test_a_server_that_crashes_as_it_listens_has_not_lost_its_port(sandbox):
    """Its first thread has gone, as for a moment in each crash of Node."""
    script = sandbox.write("crashing.py", """if True:
        import ctypes, os, socket, threading, time
        def serve():
            while ") Z " not in open("/proc/self/stat").read(): time.sleep(0.005)
            listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
            for _ in range(3): listener.accept()
            os._exit(3)
        threading.Thread(target=serve).start()
        ctypes.CDLL(None).pthread_exit(0)
        """)
    pool = sandbox.serve(*ONE, "--worker-socket", "port", "--", PYTHON, "-SB", script, ready=False)
    assert "exited with status 3" in eventually(lambda: pool.status()["last_error"])


@pytest.mark.parametrize("kind, deafening", [("path", "sh rm $TMPDIR/socket"), ("path", "deafen"),
                                             ("port", "deafen")])
def test_a_server_that_stops_listening_is_replaced(front, gateway, kind, deafening):
    pool = front(*ONE, *server(kind))
    fetch(gateway, deafening)
    assert fetch(gateway, "mine") == "mine"
    assert pool.retired("closed_stream") == 1


def test_curl_downloads_a_gigabyte_from_http_server_in_flat_memory(sandbox, front, gateway, need):
    need("curl")
    os.truncate(sandbox.write("large", ""), 1 << 30)
    sandbox.write("small", "hello")
    pool = front(*ONE, "--worker-socket", "port",
                 "--", PYTHON, "-m", "http.server", "--bind", "127.0.0.1", "%{port}")
    curl = ["curl", "-sSf", "--unix-socket", gateway]
    assert sandbox.run(*curl, "http://localhost/small").stdout == "hello"
    before = peak_memory(pool.pid)
    got = sandbox.run(*curl, "-o", "/dev/null", "-w", "%{size_download}", "http://localhost/large")
    assert int(got.stdout) == 1 << 30
    assert SANITIZED or peak_memory(pool.pid) - before < 2 << 20


def test_curl_reaches_gunicorn(sandbox, front, gateway, need):
    need("curl", "gunicorn")
    front(*ONE, "--worker-socket", "systemd", "--", "gunicorn", "-w1",
          "wsgiref.simple_server:demo_app")
    for _ in range(3):
        result = sandbox.run("curl", "-sSf", "--unix-socket", gateway, "http://localhost/")
        assert result.stdout.startswith("Hello world!")


def test_with_gives_its_command_the_address(sandbox):
    sandbox.serve(*ONE, *server("port"))
    result = sandbox.procpool("with", "--", "sh", "-c",
                              "echo %{port} $PROCPOOL_ADDRESS $PROCPOOL_PID")
    port, address, pid = result.stdout.split()
    assert (address, fetch(address, "pid")) == (f"127.0.0.1:{port}", pid)
    assert "%{socket}" in sandbox.procpool("with", "--", "echo", "%{socket}", status=64).stderr
    for command in ("call", "map", "attach"):
        assert "servers" in sandbox.procpool(command, status=64).stderr
