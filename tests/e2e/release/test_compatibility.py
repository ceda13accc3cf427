"""What release 1.0.0 offered. Things may be added, but nothing here may go or change its type."""
import json
import os
import re
import tomllib

import pytest
from cpp_programs import build
from harness import ONE, PUPPET, ROOT
from resp import as_map

RELEASE = ROOT / "tests/e2e/release_1_0_0"

POOL_FLAGS = """shell preset size max-overflow overflow-linger spares strategy max-waiting
    call-timeout drain-timeout start-timeout stop-timeout framing suffix until until-line stderr pty
    max-request max-reply ready-output probe probe-reply probe-every reset max-uses max-age
    max-memory env cwd user rlimit"""
SETTINGS = f"""{POOL_FLAGS} wait-timeout lease-timeout worker-socket gateway socket socket-mode
    socket-group log-file log-level log-format max-buffered shutdown-timeout metrics-listen"""
FLAGS = {
    "serve": f"config check detach pool {SETTINGS}",
    "call": "socket pool wait nowait timeout",
    "map": f"socket pool j jobs 0 null raw json log-level {POOL_FLAGS}",
    "attach": "socket pool wait nowait timeout",
    "with": "socket pool wait nowait",
    "status": "socket pool workers json watch",
    "events": "socket",
    "metrics": "socket",
    "resize": "socket pool size max-overflow",
    "reload": "socket pool",
    "stop": "socket",
    "presets": "",
    "completion": "",
}
DEFAULTS = """size=5 max-overflow=10 overflow-linger=0 spares=0 strategy=fifo max-waiting=10000
    wait-timeout=5s call-timeout=60s lease-timeout=forever drain-timeout=1s start-timeout=30s
    stop-timeout=2s framing=line stderr=log max-request=16M max-reply=16M socket-mode=0600
    log-level=info log-format=text max-buffered=256M shutdown-timeout=10s"""
PRESETS = "chromium exiftool libreoffice php-cgi sqlite3"

STATUS = {str: "state framing", type(None): "last_error",
          int: """size max_overflow idle busy overflow waiting starting stopping checkouts calls
              connections refusals failures starts failed_starts crashes retirements wait_us
              call_us"""}
WORKER = {str: "state", type(None): "address", int: "pid slot uses age_ms memory_bytes"}
RETIREMENT = {str: "time level event pool reason message", int: "pid"}

METRICS = {
    "gauge": "size max_overflow workers overflow waiting clients buffered_bytes",
    "counter": """checkouts_total calls_total connections_total errors_total starts_total
        failed_starts_total retirements_total refused_clients_total lost_log_lines_total
        lost_events_total""",
    "histogram": "wait_seconds call_seconds",
}
LABELS = {
    ("workers", "state"): "starting idle busy stopping",
    ("errors_total", "code"): """FULL WAITTIMEOUT UNAVAILABLE STOPPING CRASHED CALLTIMEOUT FAILED
        BADREPLY""",
    ("retirements_total", "reason"): """overflow spent max_uses max_age max_memory reload stop
        exited crashed start_failed start_timeout call_timeout lease_timeout drain_timeout
        holder_died holder_failed bad_reply stray_output closed_stream probe_failed""",
}


def assert_fields(found, expected):
    wanted = {name: kind for kind, names in expected.items() for name in names.split()}
    assert {name: type(found[name]) for name in wanted if name in found} == wanted


@pytest.mark.parametrize("command", FLAGS)
def test_the_commands_and_their_flags(sandbox, command):
    rows = re.findall(r"^  (?:-(\w), )?--([\w-]+)", sandbox.procpool(command, "-h").stdout, re.M)
    assert set(FLAGS[command].split()) <= {name for row in rows for name in row}


def test_the_defaults(sandbox):
    shown = sandbox.procpool("serve", "--help").stdout
    rows = re.findall(r"^  --([\w-]+)(?:.*\n {20})?.* \[(\w+)\]$", shown, re.M)
    found = {f"{name}={default}" for name, default in rows}
    assert set(DEFAULTS.split()) <= found


def test_a_file_with_every_key(sandbox):
    file = tomllib.loads((RELEASE / "settings.toml").read_text())
    assert set(file).union(*file["pools"].values()) == {"pools", "command", *SETTINGS.split()}
    result = sandbox.procpool("serve", "--check", "--config", RELEASE / "settings.toml")
    assert result.stdout.count("is valid") == len(file["pools"]) and not result.stderr


@pytest.mark.parametrize("name", PRESETS.split())
def test_the_presets(sandbox, name):
    sandbox.write("printed.toml", sandbox.procpool("presets", name).stdout)
    for flags in (["--preset", name], ["--config", "printed.toml"]):
        sandbox.procpool("serve", "--check", *flags, "--user", os.geteuid(), "--", "true")


def test_the_error_codes_and_their_exit_statuses(sandbox):
    def fails(code, status, *arguments, **options):
        said = sandbox.procpool("call", *arguments, status=status, **options).stderr
        assert said.startswith(f"procpool: {code} ")

    fails("NOSUPERVISOR", 69, "x")
    pool = sandbox.serve(*ONE, "--pool", "broken", "--shell", "false", "--probe", "x",
                         "--pool", "default", "--stderr", "fail", "--max-reply", 100,
                         "--probe", "x", "--shutdown-timeout", "1h", "--", *PUPPET, ready=False)
    fails("CRASHED", 70, "exit 1")
    fails("CALLTIMEOUT", 70, "--timeout", "20ms", "mute")
    fails("FAILED", 70, "err oops")
    fails("BADREPLY", 70, "size 1000")
    fails("BADREQUEST", 64, "two\nlines")
    fails("NOPOOL", 64, "--pool", "other", "x")
    fails("UNAVAILABLE", 75, "--pool", "broken", "x")
    holder = pool.client()
    holder.refused("NOLEASE", "SEND", "0" * 32, "x")
    holder.refused("DENIED", "STOP")
    holder.refused("ERR", "NOSUCHCOMMAND")
    lease, _, _ = holder.ask("CHECKOUT", "default", "WAIT", "FOREVER")
    fails("FULL", 75, "--nowait", "x")
    fails("WAITTIMEOUT", 75, "--wait", "1ms", "x")
    waiter = pool.client().send("CALL", "default", "x", "WAIT", "FOREVER")
    pool.await_status(waiting=1)
    pool.process.terminate()
    waiter.receive_refusal("STOPPING")
    assert holder.ask("CHECKIN", lease) == 1
    assert pool.process.wait() == 0


def test_the_other_exit_statuses(sandbox):
    sandbox.procpool("no-such-command", status=64)
    sandbox.procpool("serve", "--size", "many", "--", "cat", status=78)
    sandbox.procpool("serve", "--detach", "--", "false", status=75)
    sandbox.procpool("map", "--", *PUPPET, input="exit 1", status=70)
    sandbox.run("sh", "-c", "procpool --version > /dev/full", status=74)


def test_the_commands_of_the_protocol(serve):
    pool = serve(*ONE, "--probe", "x", "--", "cat")
    client = pool.client(admin=True)
    assert client.ask("CALL", "default", "a", "WAIT", 60_000, "TIMEOUT", "FOREVER") == "a"
    lease, pid, address = client.ask("CHECKOUT", "default", "NOWAIT")
    assert ({pid}, address) == (pool.pids(), None)
    assert client.ask("SEND", lease, "b", "TIMEOUT", 60_000) == "b"
    assert [client.ask("CHECKIN", lease, "FAIL") for _ in range(2)] == [1, 0]
    assert (client.ask("POOLS"), client.ask("PING")) == (["default"], "PONG")
    for command in (["RESIZE", "default", 2, 1], ["RELOAD"], ["RELOAD", "default"]):
        assert client.ask(*command) == "OK"
    assert client.ask("HELLO", 3)["proto"] == 3
    assert client.ask("STOP") == "OK" and pool.process.wait() == 0


def test_the_fields_of_status_and_workers(sandbox):
    pool = sandbox.serve(*ONE, "--", "cat")
    printed = json.loads(sandbox.procpool("status", "--json", "--workers").stdout)
    assert printed["pool"] == "default"
    for status, worker in ((pool.status(), pool.workers()[0]), (printed, printed["workers"][0])):
        assert_fields(status, STATUS)
        assert_fields(worker, WORKER)
        assert (status["state"], worker["state"]) == ("ready", "idle")


def test_the_fields_of_map(sandbox):
    printed = sandbox.procpool("map", "--json", "--", *PUPPET, input="a\nexit 1", status=70).stdout
    good, bad = map(json.loads, printed.splitlines())
    assert_fields(good, {int: "line", str: "request reply"})
    assert_fields(bad, {int: "line", str: "request error"})


def test_the_events_and_their_fields(sandbox):
    pool = sandbox.serve(*ONE, "--log-format", "json", "--log-level", "debug", "--probe", "x",
                         "--", *PUPPET, r"err hello\n")
    follower = pool.client(admin=True)
    assert follower.ask("EVENTS") == "OK"
    pool.ask("RESIZE", "default", 2, admin=True)
    pool.ask("RELOAD", admin=True)
    while (followed := as_map(follower.receive()))["event"] != "retire":
        pass
    assert_fields(followed, RETIREMENT)
    pool.stop()
    logged = {event["event"]: event for event in map(json.loads, pool.log().splitlines())}
    assert set("serving start ready output resize reload retire stopping".split()) <= set(logged)
    assert_fields(logged["retire"], RETIREMENT)


def test_the_metrics(serve):
    pool = serve(*ONE, "--", "cat")
    types = set(re.findall(r"^# TYPE procpool_(\w+) (\w+)$", pool.ask("METRICS"), re.M))
    assert {(name, kind) for kind, names in METRICS.items() for name in names.split()} <= types
    assert {f'procpool_{name}{{pool="default",{label}="{value}"}}'
            for (name, label), values in LABELS.items()
            for value in values.split()} <= set(pool.metrics())


def test_the_environment_of_with(sandbox):
    pool = sandbox.serve(*ONE, "--worker-socket", "fastcgi", "--", "sleep", 600)
    names = {line.split("=")[0] for line in sandbox.procpool("with", "--", "env").stdout.split()}
    assert {f"PROCPOOL_{name}" for name in "SOCKET LEASE POOL PID ADDRESS".split()} <= names
    assert sandbox.procpool("with", "--", "echo", "%{socket}").stdout.strip() == (
        pool.workers()[0]["address"])


def test_the_cpp_example(sandbox, need):
    need("g++")
    program = build(RELEASE / "client.cpp", sandbox.path / "client")
    sandbox.serve(*ONE, "--", "cat")
    assert sandbox.run(program).stdout.splitlines() == [
        "call: hello", "lease: one", "lease: two", "transaction: three four", "refused: BADREQUEST"]
