"""status, events, logs and metrics say what happened."""
import json
import re
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from harness import ONE, PUPPET, Load, accepts, eventually, free_port
from resp import TIMEOUT, as_map
from terminal import Terminal


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
        return response.read().decode()


def do_a_little_of_everything(pool):
    client = pool.client()
    for _ in range(7):
        client.call("x")
    client.refused("CRASHED", "CALL", "default", "exit 1")
    client.ask("CHECKOUT", "default")
    for _ in range(2):
        client.refused("FULL", "CALL", "default", "x", "NOWAIT")


def test_status(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET)
    do_a_little_of_everything(pool)
    head, row, _, error, _, worker_head, worker = (
        sandbox.procpool("status", "--workers").stdout.splitlines())
    assert dict(zip(head.split(), row.split())) == {
        "POOL": "default", "STATE": "full", "SIZE": "1", "IDLE": "0", "BUSY": "1",
        "OVERFLOW": "0/0", "WAITING": "0", "CALLS": "8", "FAILED": "1", "CRASHES": "1",
        "STOPPING": "0"}
    assert "exited with status 1" in error
    assert worker.split()[:4] == ["default", str(*pool.pids()), "0", "busy"]
    shown = json.loads(sandbox.procpool("status", "--json", "--workers").stdout)
    assert shown.pop("workers")[0].keys() == pool.workers()[0].keys()
    assert shown == {"pool": "default", **pool.status()}


@pytest.mark.parametrize("no_color", ["", "1"])
def test_watch_fits_a_terminal_and_has_colour_unless_told_not_to(sandbox, no_color):
    pool = sandbox.serve("--size", 2, "--max-overflow", 2, "--", *PUPPET)
    pool.client().refused("CRASHED", "CALL", "default", f"err {'long ' * 50}; exit 1")
    holder = pool.client()
    for _ in range(3):
        holder.ask("CHECKOUT", "default")
    terminal = Terminal(sandbox, "procpool", "status", "--watch", env={"NO_COLOR": no_color})
    drawn = terminal.await_text("\x1b[J")
    assert bool(re.search(r"\x1b\[\d+m", drawn)) == (not no_color)
    plain = re.sub(r"\x1b\[\d*\w", "", drawn)
    assert "[########++++    ]" in plain and max(map(len, plain.splitlines())) <= 80
    with Load(pool, clients=1):
        eventually(lambda: re.search(r" [1-9]\d* calls/s", terminal.await_text("")))


def test_a_retirement_has_the_same_name_everywhere_and_json_stays_valid(sandbox):
    pool = sandbox.serve(*ONE, "--log-format", "json", "--", *PUPPET)
    follower = pool.follow_events()
    pid, = pool.pids()
    assert pool.call(rb"err \xff\xfe\n; \xff\xfe") == b"\xff\xfe"
    pool.client().refused("CRASHED", "CALL", "default", r'err \xff"\x1b\n; exit 1')
    assert pool.retired("crashed") == 1
    assert r"\xff" in json.loads(sandbox.procpool("status", "--json").stdout)["last_error"]
    pool.await_rest()
    pool.stop()
    events = [json.loads(line) for line in follower.stdout]
    log = [json.loads(line) for line in pool.log_path.read_bytes().splitlines()]
    for records in (events, log):
        retirement = next(each for each in records if each["event"] == "retire")
        assert (retirement["pool"], retirement["pid"]) == ("default", pid)
        assert retirement["reason"] == "crashed"
    assert [each["message"] for each in log if each["event"] == "output"] == [
        "\ufffd\ufffd", '\ufffd"\x1b']
    assert {"start", "ready", "stopping"} <= {each["event"] for each in events}
    assert follower.wait() == 0


def test_events_ends_with_its_reader_though_nothing_happens(sandbox):
    pool = sandbox.serve("--size", 1, "--probe", "up", "--", "cat")
    follower = sandbox.spawn("procpool", "events", stdout=subprocess.PIPE)
    eventually(lambda: pool.metrics()["procpool_clients"] == 2)
    follower.stdout.close()
    eventually(lambda: follower.poll() is not None)
    assert follower.returncode == 0


def test_events_ends_as_calmly_if_a_write_finds_the_reader_gone(sandbox):
    pool = sandbox.serve(*ONE, "--max-age", "50ms", "--", "cat", ready=False)
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.shutdown(socket.SHUT_RD)  # Unlike a closed pipe, this shows only in a write.
        assert sandbox.spawn("procpool", "events", stdout=writer).wait(TIMEOUT) == 0, pool.log()


def test_a_workers_text_cannot_forge_a_log_line(serve):
    pool = serve(*ONE, "--", *PUPPET)
    pool.call(r"err a\rb\x1b[2J{}\n")
    pool.await_log(r" output: a\rb\x1b[2J{}")


def test_the_log_level(serve):
    pool = serve(*ONE, "--log-level", "error", "--", *PUPPET)
    pool.client().refused("CRASHED", "CALL", "default", r"err noise\n; exit 1")
    pool.stop()
    assert ["call code=CRASHED" in line for line in pool.log().splitlines()] == [True]


def test_a_slow_reader_of_events_loses_some_and_is_told_how_many(serve):
    pool = serve(*ONE, "--log-level", "error", "--probe", "up", "--", "cat")
    reader, admin = pool.client(admin=True), pool.client(admin=True)
    assert reader.ask("EVENTS") == "OK"
    for _ in range(20000):
        admin.ask("RESIZE", "default", 1)
    lost = pool.metrics()["procpool_lost_events_total"]
    assert 0 < lost < 20000 and pool.call("x") == "x"
    events = [as_map(reader.receive()) for _ in range(20000 - int(lost) + 1)]
    assert (events[-1]["event"], events[-1]["count"]) == ("lost", lost)


def test_the_metrics_port_shrugs_off_bad_clients(serve):
    port = free_port()
    serve(*ONE, "--metrics-listen", port, "--", "cat")
    idlers = [socket.create_connection(("127.0.0.1", port)) for _ in range(50)]
    idlers[-1].sendall(b"x" * 20_000)
    assert idlers[-1].recv(12) == b"HTTP/1.1 431"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(port, "/other")
    assert 'procpool_size{pool="default"} 1\n' in get(port, "/metrics")
    for idler in idlers:
        idler.close()


def test_promtool_finds_nothing_wrong(sandbox, need):
    need("promtool")
    sandbox.serve(*ONE, "--shell", "cat", "--pool", "a", "--pool", "b.c-d")
    sandbox.run("promtool", "check", "metrics", input=sandbox.procpool("metrics").stdout)


def test_prometheus_scrapes_what_was_done(sandbox, need):
    need("prometheus")
    port = free_port()
    do_a_little_of_everything(sandbox.serve(*ONE, "--metrics-listen", port, "--", *PUPPET))
    config = sandbox.write("prometheus.yml", json.dumps({"scrape_configs": [{
        "job_name": "pools", "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}]}))
    web = free_port()
    sandbox.spawn("prometheus", f"--config.file={config}", "--storage.tsdb.path=data",
                  f"--web.listen-address=127.0.0.1:{web}", "--log.level=error")
    eventually(lambda: accepts(web))

    def query(expression):
        try:
            page = get(web, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        except urllib.error.HTTPError:
            return None
        return [float(series["value"][1]) for series in json.loads(page)["data"]["result"]]

    eventually(lambda: query("up") == [1])
    for expression, count in {
            "calls_total": 8, "checkouts_total": 9, "starts_total": 2, 'workers{state="busy"}': 1,
            'errors_total{code="FULL"}': 2, 'errors_total{code="CRASHED"}': 1,
            'retirements_total{reason="crashed"}': 1, 'call_seconds_bucket{le="60"}': 8,
            "wait_seconds_count": 9}.items():
        assert query("procpool_" + expression) == [count], expression
