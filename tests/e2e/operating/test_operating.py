"""What an operator sees and does: signals, help, statuses, probes and sockets from systemd."""
import contextlib
import json
import signal
import socket
import subprocess

import pytest
from harness import BINARY, ONE, PUPPET, PYTHON, eventually, kill
from http_clients import ask
from resp import TIMEOUT, as_map
from terminal import Terminal

ACTIVATE = ["sh", "-c", 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"', "sh"]
SITE = """
import http.server, os
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        known = self.headers["Host"] == "shop.test" and self.path in ("/", "/up?deep=1")
        self.send_error(200 if known else 400)
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Page).serve_forever()
"""
# How each language says that the file `settings` is missing.
FAILURES = {
    "python": ([PYTHON, "-c", "def f(n): f(n - 1) if n else open('settings')\nf(9)"],
               "FileNotFoundError: [Errno 2] No such file or directory: 'settings'"),
    "node": (["node", "-e", "require('fs').readFileSync('settings')"],
             "Error: ENOENT: no such file or directory, open 'settings'"),
    "ruby": (["ruby", "-e", "def f = File.read('settings')\nf"], "- settings (Errno::ENOENT)"),
    "shell": (["sh", "-c", "echo loading >&2; cat settings"], "No such file or directory"),
}


def table(text):
    head, *rows = text.split("\n\n")[0].splitlines()
    return [dict(zip(head.split(), row.split())) for row in rows]


def test_sigquit_lets_a_running_call_finish(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET)
    call = sandbox.spawn(BINARY, "call", "await go", stdout=subprocess.PIPE)
    pool.await_status(busy=1)
    kill(pool.pid, signal.SIGQUIT)
    eventually(lambda: "SIGQUIT" in pool.log() or pool.process.poll() is not None)
    sandbox.write("go", "")
    assert call.communicate(timeout=TIMEOUT)[0] == b"done\n" and pool.process.wait(TIMEOUT) == 0


def test_sigusr2_reloads(sandbox):
    pool = sandbox.serve(*ONE, "--", "cat")
    kill(pool.pid, signal.SIGUSR2)
    eventually(lambda: pool.retired("reload") == 1)


def test_help_takes_a_command(sandbox):
    assert sandbox.procpool("help", "serve").stdout == sandbox.procpool("serve", "--help").stdout
    assert sandbox.procpool("help", "help").stdout == sandbox.procpool("--help").stdout
    assert "did you mean serve?" in sandbox.procpool("help", "serv", status=64).stderr


def test_status_does_not_claim_to_see_into_a_shared_listener(sandbox):
    sandbox.serve("--size", 1, "--worker-socket", "systemd", "--listen", "web", "--", "sleep", 600)
    pools, workers = sandbox.procpool("status", "--workers").stdout.split("\n\n")
    (pool,), (worker,) = table(pools), table(workers)
    assert [pool[key] for key in ("STATE", "IDLE", "BUSY", "CALLS")] == ["running", "?", "?", "?"]
    assert [worker[key] for key in ("STATE", "USES", "BUSY")] == ["running", "?", "?"]
    shown = json.loads(sandbox.procpool("status", "--json").stdout)
    assert (shown["kind"], shown["idle"], shown["calls"]) == ("listening", 1, 0)
    drawn = Terminal(sandbox, "procpool", "status", "--watch").await_text("\x1b[J")
    assert "1 running" in drawn and "idle" not in drawn


def test_status_counts_old_workers_that_still_serve(sandbox):
    pool = sandbox.serve(*ONE, "--worker-socket", "systemd", "--concurrency", 2, "--", "sleep", 600)
    with contextlib.closing(pool.client()) as holder:
        holder.ask("CHECKOUT", "default")
        sandbox.procpool("retire", *pool.pids())
        assert table(sandbox.procpool("status").stdout)[0]["STOPPING"] == "1"


@pytest.mark.parametrize("language", FAILURES)
def test_status_gives_the_reason_and_not_the_traceback(sandbox, need, language):
    command, reason = FAILURES[language]
    need(command[0])
    pool = sandbox.serve(*ONE, "--probe", "up", "--", *command, ready=False)
    eventually(lambda: pool.status()["failed_starts"])
    for text in (sandbox.procpool("status").stdout,
                 sandbox.procpool("status", "--check", status=75).stderr):
        line = text.splitlines()[-1]
        assert line.endswith(reason) and "\\n" not in line
    assert "\\n" in pool.status()["last_error"]


def test_a_failed_reload_has_a_line_for_each_pool(sandbox):
    for name in "abc":
        sandbox.write(f"{name}.py", "f = abs")
    pool = sandbox.serve(*ONE, *(word for name in "abc" for word in (
        "--pool", name, "--function", f"{name}.py:f", "--interpreter", PYTHON)))
    sandbox.write("a.py", "import json; json.loads('{')")
    sandbox.write("c.py", "{}['key']")
    summary, *lines = sandbox.procpool("reload", status=70).stderr.splitlines()
    assert "2 pools were not reloaded; the other pools were reloaded" in summary
    first, second = sorted(lines)
    assert first.startswith("pool a: ") and "JSONDecodeError: Expecting" in first
    assert second.startswith("pool c: ") and second.endswith("KeyError: 'key'")
    only, = sandbox.procpool("reload", "--pool", "c", status=70).stderr.splitlines()
    assert only.endswith("KeyError: 'key'") and "Traceback" in pool.log()


def test_a_reload_whose_new_worker_is_retired_says_so(sandbox):
    pool = sandbox.serve(*ONE, "--probe", "up", "--shell", "test -e slow && sleep 600; exec cat")
    old = pool.pids()
    sandbox.write("slow", "")
    reload = sandbox.spawn(BINARY, "reload", stderr=subprocess.PIPE, text=True)
    new, = eventually(lambda: pool.pids() - old)
    sandbox.procpool("retire", "--now", new)
    said = reload.communicate(timeout=TIMEOUT)[1]
    assert said.endswith(f"worker {new} was retired by the operator\n") and pool.pids() == old


@pytest.mark.parametrize("url", ["http://shop.test/up?deep=1", "HTTP://shop.test"])
def test_a_probe_takes_its_host_from_a_url(sandbox, url):
    pool = sandbox.serve(*ONE, "--worker-socket", "port", "--probe-http", url, "--", PYTHON, "-c",
                         SITE)
    assert pool.status()["failed_starts"] == 0


@pytest.mark.parametrize("url", ["https://shop.test/", "http:///up", "http://a/b c", "up"])
def test_a_probe_that_cannot_be_sent_is_refused(sandbox, url):
    said = sandbox.procpool("serve", "--check", "--worker-socket", "port", "--probe-http", url,
                            "--", "cat", status=78).stderr
    assert "--probe-http takes a path" in said


@pytest.fixture
def bare_port():
    """What systemd makes of ListenStream=PORT, but tied to the loopback device."""
    if not socket.has_dualstack_ipv6():
        pytest.skip("it needs IPv6")
    with socket.socket(socket.AF_INET6) as listener:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        listener.bind(("::", 0))
        listener.listen()
        yield listener


def test_systemds_bare_port_stands_for_all_addresses(sandbox, bare_port):
    port = bare_port.getsockname()[1]
    sandbox.serve(*ONE, "--http", f"0.0.0.0:{port}", "--http-open", "--", "cat", stdin=bare_port,
                  prefix=ACTIVATE)
    assert ask(port, "POST", "/call", "x").text == "x"


def test_systemds_bare_port_does_not_stand_for_loopback(sandbox, bare_port):
    port = bare_port.getsockname()[1]
    said = sandbox.run(*ACTIVATE, BINARY, "serve", "--http", port, "--", "cat", input=None,
                       stdin=bare_port, encoding="utf-8", status=78).stderr
    assert f"systemd passed a socket on [::]:{port}" in said


def test_systemds_path_stands_for_a_relative_one(sandbox):
    with socket.create_server(str(sandbox.path / "web"), family=socket.AF_UNIX) as listener:
        sandbox.serve(*ONE, "--gateway", "web", "--", "cat", stdin=listener, prefix=ACTIVATE)
    client = sandbox.client(sandbox.path / "web")
    client.socket.sendall(b"+through\r\n")
    assert client.receive() == "through"


SHARED = ["--size", 4, "--max-overflow", 0, "--worker-socket", "systemd", "--concurrency", 2,
          "--max-uses", 1, "--", "sleep", 600]


def test_clients_leave_descriptors_for_retired_workers_that_still_serve(sandbox):
    pool = sandbox.serve(*SHARED, prefix=["prlimit", "--nofile=680"])
    holder, admin = pool.client(), pool.client(admin=True)

    def is_full():
        return "\nprocpool_refused_clients_total 0" not in admin.ask("METRICS")
    while not is_full():
        pool.client()
    for _ in range(24):  # Each retires its worker, which stays for the lease.
        holder.ask("CHECKOUT", "default")
    status = as_map(admin.ask("STATUS", "default"))
    assert (status["stopping"], status["failed_starts"]) == (24, 0)
    assert "open files" not in pool.log()


def test_a_limit_too_low_for_retired_workers_is_named_but_not_refused(sandbox):
    pool = sandbox.serve(*SHARED, prefix=["prlimit", "--nofile=109"])
    pool.await_log("could keep a worker from starting; raise it to 677")
