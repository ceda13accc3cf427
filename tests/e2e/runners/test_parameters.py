"""A call's id, parameters and headers, its reply's type, and its rejection, through every door."""
import json
import re

import pytest
from harness import ONE, eventually, kill
from http_clients import EVENTS, Site, post
from queueing import held
from tagging import NUMBERED

TAKING = [*ONE, *NUMBERED, "params"]
ODD = 'a "b" \\ \n\0\x1b é😀 %41 &=+'


def numbered(count):
    return [word for each in range(count) for word in ("PARAM", f"p{each}", each)]


def test_each_command_brings_its_id_and_parameters(serve):
    client = serve(*TAKING).client()
    options = ["id", "order-17", "param", ODD, ODD, "OFFER", "name", "", "TIMEOUT", 60_000]
    wanted = {"id": "order-17", "params": {ODD: ODD, "name": ""}, "headers": {}}
    assert json.loads(client.call("about", *options)) == wanted
    stream = client.ask("STREAM", "default", "about", *options)
    assert json.loads(client.ask("NEXT", stream)) == wanted
    assert "is not an option" in client.refused("ERR", "CHECKOUT", "default", "ID", "x")
    lease = client.ask("CHECKOUT", "default")[0]
    assert json.loads(client.ask("SEND", lease, "about", *options)) == {**wanted, "lease": True}
    assert json.loads(client.ask("SEND", lease, "about"))["params"] == {}


def test_a_call_without_an_id_gets_one_of_its_own(serve):
    client = serve(*TAKING).client()
    ids = {json.loads(client.call("about"))["id"] for _ in range(50)}
    assert len(ids) == 50 and all(re.fullmatch("[0-9a-f]{15}", each) for each in ids)


def test_a_parameter_wins_over_an_offer_in_either_order(serve):
    client = serve(*TAKING).client()
    for options in ["PARAM a 1 OFFER a 2", "OFFER a 2 PARAM a 1"]:
        assert json.loads(client.call("about", *options.split()))["params"] == {"a": "1"}


@pytest.mark.parametrize("worker", [NUMBERED, ["--", "cat"]], ids=["tagged", "loop"])
def test_a_worker_that_takes_none_refuses_parameters_and_ignores_offers(serve, worker):
    pool = serve(*ONE, *worker)
    client, pids = pool.client(), pool.pids()
    assert '"width"' in client.refused("BADREQUEST", "CALL", "default", "x", "PARAM", "width", 5)
    assert client.call("x", "OFFER", "name", "a", "ID", "b") == "x"
    lease = client.ask("CHECKOUT", "default")[0]
    client.refused("BADREQUEST", "SEND", lease, "x", "PARAM", "width", 5)
    assert client.ask("SEND", lease, "y") == "y" and pool.pids() == pids


def test_what_is_past_a_limit_is_refused_without_waiting_for_a_worker(serve):
    pool = serve(*TAKING)
    client = pool.client()
    with held(pool):
        for complaint, options in [
                ("1 to 128", ["ID", "x" * 129]), ("1 to 128", ["ID", "a b"]), ("1 to 128", ["ID"]),
                ("1 to 128", ["PARAM", "x" * 129, ""]), ("1 to 128", ["PARAM", "", "x"]),
                ("32k", ["PARAM", "a", "x" * 32768, "OFFER", "b", "x"]),
                ("past the 64", numbered(65)), ("256 words", numbered(100)),
                ("twice", ["PARAM", "a", 1, "PARAM", "a", 1]), ("a value", ["PARAM", "a"]),
                ("UTF-8", ["PARAM", "a", b"\xe9"]), ("UTF-8", ["OFFER", b"\xed\xa0\x80", "a"])]:
            assert complaint in client.refused("BADREQUEST", "CALL", "default", "x", *options)


def test_all_the_limits_can_be_reached_together(serve):
    params = {f"{each:0128}": "x" * 512 for each in range(64)}
    options = [word for pair in params.items() for word in ("PARAM", *pair)]
    reply = serve("--max-request", 5, *TAKING).call(
        "about", *options, "ID", "i" * 128, "WAIT", "FOREVER", "TIMEOUT", "FOREVER", "KEY", "k",
        "PRIORITY", "low", "HOLD")
    assert json.loads(reply) == {"id": "i" * 128, "params": params, "headers": {}}


def test_parameters_and_headers_count_as_buffered_while_they_wait(sandbox):
    site = Site(sandbox, *TAKING)
    lease = site.pool.client()
    token = lease.ask("CHECKOUT", "default")[0]
    lease.send("SEND", token, "await go; x").send("SEND", token, "x", "PARAM", "a", "x" * 30_000)
    site.await_buffered(lambda size: size > 30_000)
    caller = site.pool.client().send("CALL", "default", "x", "PARAM", "a", "x" * 30_000)
    site.await_buffered(lambda size: size > 60_000)
    web = site.raw(post("x", "/call?a=" + "x" * 7000, "B: " + "x" * 7000))
    site.await_buffered(lambda size: size > 74_000)
    sandbox.write("go", "")
    lease.send("CHECKIN", token)
    assert caller.receive() == web.receive().text == "x"
    site.await_buffered(lambda size: size < 5000)


@pytest.mark.parametrize("first, then", [("params", ""), ("", "params")])
def test_a_request_that_moves_is_judged_by_its_new_worker(sandbox, first, then):
    form = '--b\r\nContent-Disposition: form-data; name="f"; filename="n"\r\n\r\nfile\r\n--b--'
    sandbox.write("worker.sh", f"""
        if mkdir first; then echo ready 2 {first} >&4; exec sleep 999; fi
        echo ready 2 {then} >&4
        while read -r kind number length; do
            head -c "$length" > body
            if [ "$kind" = call ]; then echo reply "$number" "$length"; cat body; fi
        done <&3 >&4""")
    site = Site(sandbox, *ONE, "--framing", "tagged", "--", "sh", "worker.sh")
    web = site.raw(post(form, "/call", "Content-Type: multipart/form-data; boundary=b"))
    site.pool.await_status(busy=1)
    kill(*site.pool.pids())
    assert web.receive().text == ("file" if then else form)


def test_http_brings_the_query_and_the_headers_but_no_credentials(sandbox):
    site = Site(sandbox, *TAKING)
    answer = site.raw(post(
        "about", "/call?wait=1m&width=50&caf%C3%A9=a+b%26&flag&k%65y=k", "X-Request-Id: order-17",
        "Authorization: Bearer a", "proxy-authorization: b", "Cookie: c=d", "X-Tag: 1",
        'x-tag: "é"').replace(b"Host: x", b"Host: \xe9")).receive()
    assert answer.headers["X-Request-Id"] == "order-17"
    assert json.loads(answer.text) == {
        "id": "order-17", "params": {"width": "50", "café": "a b&", "flag": ""},
        "headers": {"host": "\ufffd", "content-length": "5", "x-request-id": "order-17",
                    "x-tag": '1, "é"'}}
    for query in ["a=1&a=2", "a=%e9", "a=%", "=1", "&".join(f"p{n}" for n in range(65))]:
        assert site.call("x", f"/call?{query}").problem == (400, "BADREQUEST")


def test_an_unfit_id_is_replaced_and_every_response_to_a_call_has_one(sandbox):
    site = Site(sandbox, "--http-origin", "https://a.example", *TAKING)
    for given in [[], [""], ["a b"], ["é"], ["x" * 129], ["a", "b"]]:
        headers = [f"X-Request-Id: {each}" for each in given]
        answer = site.raw(post("about", "/call", *headers)).receive()
        assert re.fullmatch("[0-9a-f]{15}", answer.headers["X-Request-Id"])
        assert json.loads(answer.text)["id"] == answer.headers["X-Request-Id"]
    for target, more in [("/call", EVENTS), ("/call/none", {}), ("/call?wait=x", {})]:
        headers = site.call("x", target, {"X-Request-Id": "mine", "Origin": "https://a.example",
                                          **more}).headers
        assert headers["X-Request-Id"] == "mine"
        assert "X-Request-Id" in headers["Access-Control-Expose-Headers"]


def test_a_reply_has_the_type_that_its_worker_gave_it(sandbox):
    site = Site(sandbox, "--reply-type", "text/csv", *TAKING)
    assert site.call("send type image/png; x").headers["Content-Type"] == "image/png"
    assert site.call("x").headers["Content-Type"] == "text/csv"
    answer = site.call("send type a/b\r\nSet-Cookie: c; x")
    assert answer.problem == (422, "FAILED") and "Set-Cookie" not in answer.headers


def test_a_rejection_is_the_callers_mistake_at_every_door(sandbox):
    site = Site(sandbox, *TAKING)
    request, pids = "send reject 409 it is taken", site.pool.pids()
    assert site.pool.client().refused("REJECTED", "CALL", "default", request).endswith("is taken")
    for headers in [{}, EVENTS]:
        answer = site.call(request, headers=headers)
        assert answer.problem == (409, "REJECTED")
        assert json.loads(answer.body) == {
            "title": "Conflict", "status": 409, "code": "REJECTED", "detail": "it is taken",
            "id": answer.headers["X-Request-Id"]}
    part, (name, error) = site.call(f"send part a; {request}", headers=EVENTS).events
    assert (part[1], name, json.loads(error)["status"]) == ("a", "error", 409)
    assert "REJECTED it is taken" in sandbox.procpool("call", request, status=64).stderr
    assert sandbox.procpool("attach", input=f"{request}\nnext\n", status=64).stdout == "next\n"
    assert site.pool.metrics()['procpool_errors_total{pool="default",code="REJECTED"}'] == 6
    assert site.pool.status()["failures"] == 0
    eventually(lambda: site.pool.pids() == pids)


def test_the_command_line_gives_an_id_and_parameters(sandbox, serve):
    serve(*TAKING)
    flags = ["--id", "mine", "--param", "a=1", "--param", "b==é", "--param", "a=", "--key", "k"]
    for command in [["call"], ["call", "--stream"], ["attach"]]:
        assert json.loads(sandbox.procpool(*command, *flags, input="about\n").stdout) == {
            "id": "mine", "params": {"a": "", "b": "=é"}, "headers": {},
            **({"lease": True} if command == ["attach"] else {})}
    assert "NAME=VALUE" in sandbox.procpool("call", "--param", "a", "x", status=64).stderr
    assert "1 to 128" in sandbox.procpool("call", "--id", "a b", "x", status=64).stderr
