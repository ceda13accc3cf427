"""The example for several hosts, with every host on loopback."""
import contextlib
import json
import re
import socket
import ssl
import subprocess

import pytest

from examples import EXAMPLES, start_haproxy
from harness import BINARY, PUPPET, accepts, eventually
from resp import TIMEOUT

EXAMPLE = EXAMPLES / "haproxy"
JOBS = 4
LINES = range(1, 301)
HELD = range(100, 100 + JOBS)


class Host:
    """A supervisor whose workers know its name, behind an HAProxy of its own."""

    def __init__(self, sandbox, name):
        self.pool = sandbox.serve("--size", JOBS, "--max-overflow", 0, "--env", f"HOST={name}",
                                  "--shutdown-timeout", "1m", "--", *PUPPET, name=name)
        # HAProxy inherits its listener, so that no other test can take the port first.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
            env = {"LISTEN": f"fd@{listener.fileno()}", "PROCPOOL_SOCKET": str(self.pool.socket)}
            start_haproxy(sandbox, "host.cfg", env, pass_fds=[listener.fileno()])


@pytest.fixture
def certificates(sandbox, need):
    need("haproxy", "openssl")
    sandbox.run(EXAMPLE / "make-certificates.sh")


@pytest.fixture
def hosts(sandbox, certificates):
    """Two hosts, with the balancer on the default socket."""
    both = [Host(sandbox, "host1"), Host(sandbox, "host2")]
    for host in both:
        assert ping(sandbox, host, "client.pem") == b"+PONG\r\n"
    start_haproxy(sandbox, "balancer.cfg",
                  {f"HOST_{n}": f"127.0.0.1:{host.port}" for n, host in enumerate(both, 1)})
    eventually(lambda: accepts(sandbox.socket))
    return both


def ping(sandbox, host, certificate):
    context = ssl.create_default_context(cafile=sandbox.path / "ca.pem")
    if certificate:
        context.load_cert_chain(sandbox.path / certificate)
    with socket.create_connection(("127.0.0.1", host.port), TIMEOUT) as plain:
        with context.wrap_socket(plain, server_hostname="procpool-host") as secure:
            # Under TLS 1.3, a refusal comes only after the client's side of the handshake.
            with contextlib.suppress(ssl.SSLError, ConnectionError):
                secure.sendall(b"PING\r\n")
                return secure.recv(100)
    return b""


def await_balancer(sandbox, text):
    eventually(lambda: text in (sandbox.path / "balancer.cfg.log").read_text())


class Run:
    """A map through the balancer, paused in the middle with a call in flight for every job.

    Each request notes its worker, and replies with the name of its host.
    """

    def __init__(self, sandbox):
        self.sandbox = sandbox
        requests = sandbox.write("requests", "".join(
            f"note ran.{line}; {'await release; ' * (line in HELD)}env HOST\n" for line in LINES))
        with requests.open() as stdin:
            self.process = sandbox.spawn(BINARY, "map", "-j", JOBS, "--json", stdin=stdin,
                                         stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        eventually(lambda: all(self.workers_of(line) for line in HELD))

    def workers_of(self, line):
        note = self.sandbox.path / f"ran.{line}"
        return [int(pid) for pid in note.read_text().split()] if note.exists() else []

    def in_flight(self, host):
        pids = host.pool.pids()
        return [line for line in HELD if self.workers_of(line)[0] in pids]

    def finish(self, status):
        """Lets it go on. Returns each line's reply, which is None if it failed, and stderr."""
        self.sandbox.write("release", "")
        output, errors = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == status, errors
        results = [json.loads(line) for line in output.splitlines()]
        assert [result["line"] for result in results] == list(LINES)
        assert [line for line in LINES if len(self.workers_of(line)) != 1] == [], errors
        return {result["line"]: result.get("reply") for result in results}, errors


def test_a_host_lets_in_only_the_client_certificate_of_its_own_authority(sandbox, certificates):
    host = Host(sandbox, "host1")
    (sandbox.path / "other").mkdir()
    sandbox.run(EXAMPLE / "make-certificates.sh", cwd=sandbox.path / "other")
    for certificate in (None, "host.pem", "other/client.pem"):
        assert ping(sandbox, host, certificate) == b"", certificate
    assert ping(sandbox, host, "client.pem") == b"+PONG\r\n"


def test_map_spreads_its_work_over_the_hosts(sandbox, hosts):
    replies, errors = Run(sandbox).finish(status=0)
    assert set(replies.values()) == {"host1", "host2"} and errors == ""


def test_a_supervisor_that_is_killed_fails_only_its_calls_in_flight(sandbox, hosts):
    run = Run(sandbox)
    doomed = run.in_flight(hosts[0])
    assert 0 < len(doomed) < JOBS
    hosts[0].pool.kill()
    # The other jobs are still held, so only those that have connected again can get this far.
    eventually(lambda: run.workers_of(LINES[-1]))

    replies, errors = run.finish(status=70)
    assert [line for line in LINES if replies[line] is None] == doomed
    assert sorted(map(int, re.findall(r"line (\d+)", errors))) == doomed
    await_balancer(sandbox, "host1 is DOWN")


@pytest.mark.parametrize("noticed", [True, False], ids=["once it is marked down", "at once"])
def test_a_supervisor_that_stops_gently_fails_nothing(sandbox, hosts, noticed):
    run = Run(sandbox)
    running = run.in_flight(hosts[0])
    hosts[0].pool.process.terminate()
    hosts[0].pool.await_log("stopping")
    if noticed:
        await_balancer(sandbox, "host1 is DOWN")

    replies, _ = run.finish(status=0)
    assert {replies[line] for line in running} == {"host1"}
    assert {replies[line] for line in LINES if line > HELD[-1]} == {"host2"}
    assert hosts[0].pool.process.wait(TIMEOUT) == 0


def test_a_lease_ends_when_its_holder_leaves_the_balancer(sandbox, hosts):
    holder = sandbox.client()
    lease, pid, _ = holder.ask("CHECKOUT", "default")
    assert holder.ask("SEND", lease, "pid") == str(pid)
    holder.close()
    eventually(lambda: sum(host.pool.retired("holder_died") for host in hosts) == 1)
