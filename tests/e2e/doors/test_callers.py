"""Tokens with names and pools."""
import json

import pytest
from harness import ONE
from http_clients import Site
from keeping import ASYNC, KEEP, runs
from languages import need_language

TOKENS = """# Customers
ada-1 ada
ada-2 ada
bob-1 bob
cy-1  cy\tsecond
nameless-1
nameless-2
"""
COUNTER = 'while read -r line; do echo x >> ran; wc -l < ran; done'


def bearer(token, **headers):
    return {"Authorization": f"Bearer {token}", **headers}


@pytest.fixture(params=["plain", "windows"])
def site(sandbox, request):
    text = TOKENS if request.param == "plain" else "\ufeff" + TOKENS.replace("\n", "\r\n")
    return Site(sandbox, *ONE, *KEEP, "--http-token-file", sandbox.write("tokens", text),
                "--log-calls", "--log-format", "json", "--pool", "default", "--shell", COUNTER,
                "--pool", "second", "--shell", "exec cat")


def keyed(site, token):
    return site.call("x", headers={**bearer(token), "Idempotency-Key": "k"})


def test_each_name_has_its_own_keys(sandbox, site):
    assert [keyed(site, token).text for token in ("ada-1", "bob-1", "ada-2", "bob-1")
            ] == ["1", "2", "1", "2"]
    assert site.pool.call("x", "ONCE", "k") == "3"
    callers = [event.get("caller") for event in map(json.loads, site.pool.log().splitlines())
               if event["event"] == "call"]
    assert callers[:2] == ["ada", "bob"]


def test_a_repeat_under_another_nameless_token_neither_runs_nor_gets_the_reply(sandbox, site):
    assert keyed(site, "nameless-1").text == keyed(site, "nameless-1").text == "1"
    assert (keyed(site, "nameless-2").problem, runs(sandbox)) == ((400, "BADREQUEST"), 1)


def test_a_token_with_pools_can_call_and_see_only_those(sandbox, site):
    cy = bearer("cy-1")
    assert site.call("x", "/call/second", cy).text == site.call("x", "/call", cy).text == "x"
    for target in ("/call/default", "/call/none"):
        assert site.call("x", target, cy).problem == (403, "DENIED")
    assert [pool["pool"] for pool in json.loads(site.get("/status", cy).text)] == ["second"]
    assert site.get("/metrics", cy).problem == (403, "DENIED")
    assert site.get("/metrics", bearer("ada-1")).status == 200 and not runs(sandbox)

    place = site.call("x", "/call/default", bearer("ada-1", **ASYNC)).headers["Location"]
    assert site.get(place, cy).status == site.ask("DELETE", place, headers=cy).status == 404
    assert site.get(f"{place}?wait=forever", bearer("ada-2")).text == "1"


@pytest.mark.parametrize("line, words", [("Bearer sesame", "Bearer"), ("sesame a\nsesame b", "2"),
                                         ("sesame a,b", "name"), ("sésame", "line 1")])
def test_a_bad_line_is_named_and_not_quoted(sandbox, line, words):
    error = sandbox.procpool("serve", "--check", "--http", 8000, "--http-token-file",
                             sandbox.write("tokens", line), "--", "cat", status=None)
    assert error.returncode and words in error.stderr and "same" not in error.stderr


@pytest.mark.parametrize("extension, source", [
    ("py", "def f(x, call): return [call.caller or 'nobody']"),
    ("cjs", "exports.f = (x, call) => [call.caller ?? 'nobody'];"),
    ("rb", "def f(x, call) = [call.caller || 'nobody']"),
    ("R", "f <- function(x, call) list(if (is.null(call$caller)) 'nobody' else call$caller)")])
def test_a_function_is_told_its_caller(sandbox, need, extension, source):
    need_language(need, extension)
    sandbox.write(f"who.{extension}", source + "\n")
    site = Site(sandbox, *ONE, "--http-token-file", sandbox.write("tokens", TOKENS),
                "--function", f"who.{extension}:f")
    assert [json.loads(site.call("1", headers=bearer(token)).text)
            for token in ("ada-2", "nameless-1")] == [["ada"], ["nobody"]]
