"""The example that balances HTTP calls over several hosts, with every host on loopback."""
import socket

import pytest
from harness import PUPPET, eventually
from http_clients import HttpLoad, Raw, Site, ask, call_on, post
from resp import TIMEOUT
from examples import start_haproxy


@pytest.fixture
def hosts(sandbox, need):
    need("haproxy")
    return [Site(sandbox, "--size", 2, "--max-overflow", 0, "--wait-timeout", "forever",
                 "--drain-timeout", "50ms", "--env", f"HOST={name}", "--", *PUPPET, name=name)
            for name in ("host1", "host2")]


@pytest.fixture
def port(sandbox, hosts):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = {f"HOST_{n}": f"127.0.0.1:{host.address}" for n, host in enumerate(hosts, 1)}
        start_haproxy(sandbox, "http.cfg", {**env, "LISTEN": f"fd@{listener.fileno()}"},
                      pass_fds=[listener.fileno()])
        return listener.getsockname()[1]


def test_a_host_that_stops_under_load_loses_no_call(sandbox, hosts, port):
    served_by = {}

    def call(connection, name):
        served_by[name] = call_on(connection, f"note ran.{name}; env HOST").text
        return True

    with HttpLoad(port, call) as load:
        eventually(lambda: hosts[0].pool.status()["calls"] > 10)
        hosts[0].pool.process.terminate()
        assert hosts[0].pool.process.wait(TIMEOUT) == 0
        load.await_calls(50)
    assert set(served_by.values()) == {"host1", "host2"}
    runs = {path.suffix[1:]: len(path.read_text().split()) for path in sandbox.path.glob("ran.*")}
    assert runs == dict.fromkeys(served_by, 1)


def test_a_full_host_is_passed_over(sandbox, hosts, port):
    for _ in range(2):
        hosts[0].raw(post("await go"))
    hosts[0].pool.await_status(busy=2)
    assert {ask(port, "POST", "/call?nowait", "env HOST").text for _ in range(6)} == {"host2"}
    assert hosts[0].pool.status()["refusals"] > 0


def test_a_call_that_may_have_run_is_not_sent_again(sandbox, hosts, port):
    assert ask(port, "POST", "/call", "note crashed; exit 1").problem == (502, "CRASHED")
    client = Raw(port).send(post("note killed; sleep 600"))
    pid = int(eventually(lambda: (note := sandbox.path / "killed").exists() and note.read_text()))
    next(host for host in hosts if pid in host.pool.pids()).pool.kill()
    assert client.receive().status == 502
    client.close()
    for name in ("crashed", "killed"):
        assert len((sandbox.path / name).read_text().split()) == 1


def test_a_client_that_leaves_the_balancer_leaves_its_call(sandbox, hosts, port):
    client = Raw(port).send(post("note began; sleep 600"))
    eventually((sandbox.path / "began").exists)
    client.close()
    eventually(lambda: sum(host.pool.retired("drain_timeout") for host in hosts) == 1)
