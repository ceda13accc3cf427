"""What release 1.1.0 added. Things may be added, but nothing here may go or change its type."""
import json
import re

import pytest
from harness import ONE, PUPPET
from http_clients import Site

POOL_FLAGS = """function interpreter data vectorized preload preload-anyway clear-env exit-timeout
    stop-signal slow-call fail-reply batch"""
FLAGS = {
    "serve": f"""{POOL_FLAGS} reply-type gateway-http probe-http concurrency listen http
        http-token-file http-open http-origin http-timeout""",
    "call": "key priority stream",
    "map": f"{POOL_FLAGS} priority unordered files output journal retries halt",
    "try": """json files env cwd call-timeout start-timeout suffix until until-line stderr
        max-request max-reply""",
    "attach": "key priority",
    "with": "key priority keep",
    "status": "check",
    "retire": "socket now",
}
DEFAULTS = "data=json exit-timeout=1s stop-signal=TERM batch=1 concurrency=1 http-timeout=75s"
PRESETS = "graphicsmagick html-pdf office-pdf plantuml"

TAGGED = r"""echo ready 2 >&4
while read -r kind call length <&3; do
    text=$(head -c "$length" <&3)
    printf 'part %d 1\n>reply %d %d\n%s' "$call" "$call" "$length" "$text" >&4
done"""


@pytest.mark.parametrize("command", FLAGS)
def test_the_commands_and_their_flags(sandbox, command):
    shown = re.findall(r"^  --([\w-]+)", sandbox.procpool(command, "-h").stdout, re.M)
    assert set(FLAGS[command].split()) <= set(shown)


def test_the_defaults_and_presets(sandbox):
    rows = re.findall(r"^  --([\w-]+).* \[(\w+)\]$", sandbox.procpool("serve", "-h").stdout, re.M)
    assert set(DEFAULTS.split()) <= {f"{name}={default}" for name, default in rows}
    assert set(PRESETS.split()) <= set(sandbox.procpool("presets").stdout.split())


def test_the_fields_and_metrics(sandbox):
    sandbox.write("f.py", "f = sum")
    pool = sandbox.serve(*ONE, "--preload", "--function", "f.py:f")
    status = json.loads(sandbox.procpool("status", "--json", "--workers").stdout)
    assert status["data"] == "json"
    for fields, names in ((status, "batch template_pid relays relay_us"),
                          (status["workers"][0], "busy_ms holders pss_bytes")):
        assert {type(fields[name]) for name in names.split()} == {int}
    assert "# TYPE procpool_relay_seconds histogram\n" in pool.ask("METRICS")
    assert pool.retired("requested") == 0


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
