"""What the manual of release 1.2.0 showed, less the breaks that CHANGELOG.md lists.

Things may be added, but nothing here may go or change its type.
"""
import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from confining import confining
from cpp_programs import build
from harness import ONE, PUPPET
from http_clients import Site
from resp import as_map

import procpool  # `resp` has put it on the path.

STORED = Path(__file__).with_name("stored")

POOL_FLAGS = """shell function interpreter data vectorized preset preload preload-anyway env
    clear-env cwd user rlimit sandbox allow-read allow-write allow-net memory-limit process-limit
    size max-overflow overflow-linger spares strategy max-waiting call-timeout drain-timeout
    start-timeout exit-timeout stop-timeout stop-signal slow-call framing suffix until until-line
    fail-reply ok-status stderr pty batch max-request max-reply reset ready-output probe probe-reply
    probe-every concurrency max-uses max-age max-memory"""
SETTINGS = f"""{POOL_FLAGS} wait-timeout lease-timeout keep-results reply-type worker-socket gateway
    gateway-http probe-http listen socket socket-mode socket-group log-file log-level log-format
    log-calls max-buffered max-kept shutdown-timeout metrics-listen http http-token-file http-open
    http-origin http-timeout private-errors"""
FLAGS = {
    "serve": f"config check detach pool {SETTINGS}",
    "call": "socket pool wait nowait timeout key priority id param once detach stream",
    "result": "socket wait",
    "cancel": "socket",
    "map": f"""socket pool priority param j jobs 0 null raw json unordered files output journal
        retries halt log-level {POOL_FLAGS}""",
    "try": """json files env cwd call-timeout start-timeout suffix until until-line ok-status stderr
        max-request max-reply""",
    "attach": "socket pool wait nowait timeout key priority id param",
    "with": "socket pool wait nowait key priority keep",
    "status": "socket pool workers json watch check",
    "events": "socket",
    "metrics": "socket",
    "resize": "socket pool size max-overflow",
    "reload": "socket pool",
    "retire": "socket now",
    "stop": "socket",
    "presets": "",
    "completion": "",
}
DEFAULTS = """data=json size=5 max-overflow=10 overflow-linger=0 spares=0 strategy=fifo
    max-waiting=10000 wait-timeout=5s call-timeout=60s lease-timeout=forever drain-timeout=1s
    start-timeout=30s exit-timeout=1s stop-timeout=2s stop-signal=TERM framing=line ok-status=0
    stderr=log batch=1 max-request=16M max-reply=16M concurrency=1 socket-mode=0600 log-level=info
    log-format=text max-buffered=256M max-kept=256M shutdown-timeout=10s http-timeout=75s"""
PRESETS = """chromium exiftool graphicsmagick html-pdf libreoffice office-pdf php-cgi plantuml
    sqlite3"""
PYTHON_NAMES = """BadReply BadRequest CallTimeout Cancelled Client Crashed Denied Disconnected Error
    Failed Full Future Lease NoCall NoLease NoPool NoSupervisor Pending Pool Rejected Stopping
    Unavailable WaitTimeout"""

STATUS = {str: "state kind framing", type(None): "data template_pid last_error last_error_brief",
          int: """size max_overflow idle busy overflow waiting starting stopping batch concurrency
              holders kept checkouts calls connections relays relay_us refusals failures starts
              failed_starts crashes retirements wait_us call_us"""}
WORKER = {str: "state", type(None): "address",
          int: "pid slot uses age_ms busy_ms holders memory_bytes pss_bytes"}
RETIREMENT = {str: "time level event pool reason message", int: "pid"}

METRICS = {
    "gauge": """size max_overflow workers overflow concurrency holders waiting kept_calls clients
        buffered_bytes kept_bytes longest_turn_seconds""",
    "counter": """checkouts_total calls_total connections_total errors_total starts_total
        failed_starts_total retirements_total refused_clients_total lost_log_lines_total
        lost_events_total""",
    "histogram": "wait_seconds call_seconds relay_seconds",
}
LABELS = {
    ("workers", "state"): "starting idle busy stopping",
    ("errors_total", "code"): """FULL WAITTIMEOUT UNAVAILABLE STOPPING CRASHED CALLTIMEOUT FAILED
        BADREPLY REJECTED""",
    ("retirements_total", "reason"): """overflow spent max_uses max_age max_memory reload stop
        exited crashed start_failed start_timeout call_timeout lease_timeout drain_timeout
        holder_died holder_failed bad_reply stray_output closed_stream probe_failed requested
        in_doubt memory_limit process_limit""",
}

TAGGED = r"""echo ready 2 >&4
while read -r kind call length <&3; do
    text=$(head -c "$length" <&3)
    printf 'part %d 1\n>reply %d %d\n%s' "$call" "$call" "$length" "$text" >&4
done"""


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


def test_the_stored_files_have_every_key():
    files = [tomllib.loads(path.read_text()) for path in STORED.glob("*.toml")]
    keys = {key for file in files for table in (file, *file["pools"].values()) for key in table}
    assert keys == {"pools", "command", "needs", *SETTINGS.split()}


@pytest.mark.parametrize("release", ["1_0_0", "1_2_0"])
def test_a_stored_file_still_opens(sandbox, release):
    path = STORED / f"settings_{release}.toml"
    if "sandbox" in path.read_text():
        confining(sandbox)
    sandbox.write("f.py", "f = list")
    sandbox.write("tokens", "a-token-for-this-test\n", 0o600)
    (sandbox.path / "scratch").mkdir()
    result = sandbox.procpool("serve", "--check", "--config", path)
    assert result.stdout.count("is valid") == len(tomllib.loads(path.read_text())["pools"])
    assert not result.stderr


def test_the_names_of_the_python_package():
    assert [name for name in PYTHON_NAMES.split() if not hasattr(procpool, name)] == []


@pytest.mark.parametrize("name", PRESETS.split())
def test_the_presets(sandbox, name):
    printed = sandbox.procpool("presets", name).stdout
    sandbox.write("printed.toml", printed)
    for flags in (["--preset", name], ["--config", "printed.toml"]):
        worker = ["--function", "os:getcwd"] if "function =" in printed else ["--", "true"]
        sandbox.procpool("serve", "--check", *flags, "--user", os.geteuid(), *worker)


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


def test_the_fields_of_try(sandbox):
    found = json.loads(sandbox.procpool("try", "--json", "a", "--", "cat").stdout)
    assert isinstance(found["flags"], list) and found["replies"] == ["a"]
    assert isinstance(found["toml"], str) and isinstance(found["findings"][0], str)


def test_the_commands_of_the_protocol_with_a_tagged_worker(serve):
    pool = serve(*ONE, "--framing", "tagged", "--shell", TAGGED)
    client = pool.client(admin=True)
    assert client.call("a", "KEY", "k", "PRIORITY", "high") == ">a"
    token = client.ask("STREAM", "default", "b")
    assert [client.ask("NEXT", token) for _ in range(3)] == [">", "b", None]
    assert client.ask("RETIRE", *pool.pids(), "NOW") == client.ask("WITHDRAW") == "OK"
    assert client.ask("UNORDERED") == "OK" and client.ask("PING") == [1, "PONG"]


def test_the_paths_and_statuses_of_http(sandbox):
    site = Site(sandbox, *ONE, "--stderr", "fail", "--probe", "x", "--", *PUPPET)
    for path in ("/health", "/ready", "/ready/default", "/status", "/metrics"):
        assert site.get(path).status == 200
    assert site.call("a", "/call/default?key=k&priority=low&wait=1m&timeout=1m").text == "a"
    for request, path, problem in [("err oops", "/call", (422, "FAILED")),
                                   ("exit 1", "/call", (502, "CRASHED")),
                                   ("mute", "/call?timeout=20ms", (504, "CALLTIMEOUT")),
                                   ("a", "/call/other", (404, "NOPOOL"))]:
        assert site.call(request, path).problem == problem


def test_the_commands_and_paths_of_kept_calls(sandbox):
    site = Site(sandbox, *ONE, "--keep-results", "1h", "--", "cat")
    client = sandbox.client()
    assert [client.call("a", "ONCE", "key", "ID", "name") for _ in range(2)] == ["a", "a"]
    token = client.ask("SUBMIT", "default", "b")
    assert client.ask("RESULT", token, "WAIT", "FOREVER") == site.get(f"/calls/{token}").text == "b"
    assert client.ask("CANCEL", token) == client.ask("EXPLAIN") == "OK"
    sandbox.procpool("result", token, status=70)
    sandbox.procpool("result", "default-0", status=66)


def test_the_cpp_example(sandbox, need):
    need("g++")
    program = build(STORED / "client.cpp", sandbox.path / "client")
    sandbox.serve(*ONE, "--", "cat")
    assert sandbox.run(program).stdout.splitlines() == [
        "call: hello", "lease: one", "lease: two", "transaction: three four", "refused: BADREQUEST"]
