"""The preset python, as curl and other languages meet it."""
import asyncio
import base64
import json
import subprocess

import pytest
from boxes import ok
from confining import confining
from http_clients import EVENTS, Site, post
from resp import TIMEOUT

import procpool

pytestmark = pytest.mark.xdist_group("python preset")


@pytest.fixture(scope="module")
def site(shared_sandbox, beacon):
    return Site(shared_sandbox, "--preset", "python", *confining(shared_sandbox),
                "--allow-write", beacon.folder, "--env", "MAX_OUTPUT=100",
                "--memory-limit", "200M")


@pytest.fixture
def curl(site, need):
    need("curl")
    return lambda path, *words: json.loads(
        site.sandbox.run("curl", "-s", *words, site.url + path).stdout)


def test_the_reply(site):
    answer = site.call("import sys; print('a' * 200); sys.stderr.write(input())", "/call?stdin=b")
    assert answer.headers["Content-Type"] == "application/json"
    result = json.loads(answer.text)
    assert result.pop("seconds") > 0 and result.pop("peak_memory") > 1 << 20
    assert result == {"status": "ok", "stdout": "a" * 100, "stderr": "b", "truncated": True,
                      "value": "1", "error": None, "images": [], "files": {}, "exit_status": 0,
                      "signal": None, "state_lost": False}


def test_a_forms_files_are_in_the_folder(site, curl):
    listing = "import os; sorted(os.listdir())[1:]"
    site.sandbox.write("code.py", listing)
    site.sandbox.write("a", b"\xff")
    files = ["-F", "f=@a", "-F", "f=@a;filename=../../b", "-F", "g=@a;filename=c"]
    assert curl("/call", "-F", "code=@code.py", *files)["value"] == "['a', 'b', 'c']"
    result = curl("/call", "--form-string", f"code={listing}", *files, "-F", "get=b", "-F", "get=c")
    assert (result["value"], result["files"]) == ("['a', 'b', 'c']", {"b": "/w==", "c": "/w=="})


def test_a_call_ends_as_a_script_does(site):
    code = "import threading; threading.Timer(0.05, print, ['late']).start()"
    assert json.loads(site.call(code).text)["stdout"] == "late\n"


def test_a_json_request(site):
    request = {"command": ["sh", "-c", "cat - a > b"], "stdin": "1", "files": {"a": "Mg=="},
               "get": ["b"]}
    result = json.loads(site.call(json.dumps(request), "/call?json=true").text)
    assert base64.b64decode(result["files"]["b"]) == b"12"


@pytest.mark.parametrize("body, query, said", [
    (b"\xff", "", "cannot be run"), ("1", "parts=maybe", "`parts` must be"),
    ("1", "get=../a", "inside the worker's folder"), ("1", "colour=red", "there are code"),
    ("[]", "json=true", "not a JSON object"), ('{"cod": ""}', "json=true", "no field 'cod'"),
    ('{"code": 1}', "json=true", "`code` must be"), ('{"get": [1]}', "json=true", "only strings"),
    ('{"files": {"a": "a"}}', "json=true", "base64"),
    ("[" * 100_000, "json=true", "cannot be run"),
    ('{"code": "", "command": []}', "json=true", "both")], ids=lambda each: ascii(each)[:20])
def test_a_bad_request_is_told_why(site, body, query, said):
    answer = site.call(body, f"/call?{query}")
    assert answer.status == 400 and said in json.loads(answer.body)["detail"], answer


def test_a_timeout_cannot_pass_the_pools(sandbox, serve):
    pool = serve("--preset", "python", *confining(sandbox), "--call-timeout", "4s")
    assert "within --call-timeout 4s" in pool.client().refused(
        "REJECTED", "CALL", "default", "1", "PARAM", "timeout", "5")
    result = json.loads(pool.call("import time; print('so far'); time.sleep(100)"))
    assert (result["status"], result["stdout"]) == ("timeout", "so far\n")


def test_output_can_be_streamed(site):
    code = "import time; print('a'); time.sleep(0.2); 7"
    *parts, last = site.call(code, "/call?parts=true", EVENTS).events
    parts = [json.loads(data) for _, data in parts]
    assert last[0] == "done" and parts[-1]["value"] == "7"
    assert "".join(part["stdout"] for part in parts) == "a\n"


def test_a_killed_workers_output_comes_with_the_error(site):
    code = "print('so far'); a = [b'x' * (2**20 + n) for n in range(400)]\nwhile True: pass"
    problem = json.loads(site.call(code, "/call?parts=true").body)
    assert (problem["code"], problem["reason"]) == ("CRASHED", "memory_limit")
    parts = map(json.loads, problem["parts"].splitlines())
    assert "".join(part["stdout"] for part in parts) == "so far\n"


def test_a_stream_whose_reader_leaves_is_interrupted(site):
    lease = site.ask("POST", "/leases").headers["Location"]
    code = "import time; x = 42\nwhile True: print(); time.sleep(0.005)"
    reader = site.raw(post(code, lease + "?parts=true", "Prefer: stream"))
    assert b"stdout" in reader.begin().readline()
    reader.close()
    assert json.loads(site.call("x", lease).text)["value"] == "42"
    assert site.ask("DELETE", lease).status == 204


def test_twenty_conversations_and_one_by_curl_each_survive_an_interrupt(site, beacon, curl):
    def endless(name):
        return f"print('step of', name)\n{beacon.code(name)}while True: time.sleep(1)"

    names = [f"c{number}" for number in range(20)]

    async def all_are_in_their_steps():
        while not all(map(beacon.is_lit, [*names, "curl"])):
            await asyncio.sleep(0.02)

    async def converse(box, name, cancels):
        async with box.lease() as python:
            ok(await python.run(f"import time; name = '{name}'", files={"own": name}))
            step = asyncio.ensure_future(python.run(endless(name)))
            await all_are_in_their_steps()
            if cancels:
                step.cancel()
            else:
                python.interrupt()
                result = await step
                assert (result.error.type, result.stdout) == (
                    "KeyboardInterrupt", f"step of {name}\n")
            return ok(await python.run("name")).value, await python.get("own")

    async def everyone():
        with procpool.Sandbox(socket=site.pool.socket) as box:
            return await asyncio.wait_for(asyncio.gather(*[
                converse(box, name, number % 2) for number, name in enumerate(names)]), 4 * TIMEOUT)

    lease = "/leases/" + curl("/leases", "-X", "POST")["token"]
    assert curl(lease, "-d", "import time; name = 'curl'")["status"] == "ok"
    step = site.sandbox.spawn("curl", "-s", "--data-binary", endless("curl"), site.url + lease,
                              "-H", "X-Request-Id: endless", stdout=subprocess.DEVNULL)
    assert asyncio.run(everyone()) == [(repr(name), name.encode()) for name in names]
    step.terminate()
    result = curl(lease + "?again=endless", "-d", "")
    assert (result["error"]["type"], result["stdout"]) == ("KeyboardInterrupt", "step of curl\n")
    assert curl(lease, "-d", "name")["value"] == "'curl'"
    assert site.ask("DELETE", lease).status == 204
    site.pool.await_rest()
