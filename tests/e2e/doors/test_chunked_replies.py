"""Prefer: stream, which gives a reply's parts as they are."""
import http.client

import pytest
from harness import MEGABYTE, ONE, PYTHON, eventually
from http_clients import EVENTS, Site, post
from languages import FUNCTIONS

STREAM = {"Prefer": "stream"}
FIRST = b"\xff\r\n\0"


@pytest.fixture
def site(sandbox):
    return Site(sandbox, *ONE, "--interpreter", PYTHON, "--data", "bytes", "--keep-results", "1h",
                "--lease-idle", "1h", "--drain-timeout", "1m",
                "--function", FUNCTIONS / "audio.py:speak")


def begin(site, request, target="/call"):
    client = site.raw(post(request, target, "Prefer: wait=5, Stream"))
    response = client.begin()
    assert response.read(len(FIRST)) == FIRST
    return client, response


@pytest.mark.parametrize("leased", [False, True])
def test_each_part_comes_at_once_and_whole(sandbox, site, leased):
    target = site.call("", "/leases").headers["Location"] if leased else "/call"
    client, response = begin(site, "", target)
    assert response.headers["Content-Type"] == "audio/wav"
    assert response.headers["Preference-Applied"] == "stream"
    sandbox.write("go", "")
    assert response.read() == b"\xfe"
    assert client.send(post("whole", target)).receive().text == '{"whole":true}'


def test_a_half_close_adds_no_byte(sandbox, site):
    client, response = begin(site, "")
    client.socket.shutdown(1)
    assert site.get("/health").status == 200
    sandbox.write("go", "")
    assert response.read() == b"\xfe"


@pytest.mark.parametrize("kind", ["late", "crash"])
def test_a_failure_cuts_the_body_off(sandbox, site, kind):
    _, response = begin(site, kind)
    sandbox.write("go", "")
    with pytest.raises(http.client.IncompleteRead):
        response.read()


def test_without_a_part_the_response_is_an_ordinary_one(site):
    whole = site.call("whole", headers=STREAM)
    assert (whole.text, whole.headers["Content-Type"]) == ('{"whole":true}', "application/json")
    assert site.call("early", headers=STREAM).problem == (422, "FAILED")
    assert site.call("", "/call?type=a/b%0D%0AX:y", STREAM).problem == (422, "FAILED")


def test_the_worker_waits_for_a_slow_reader_and_stops_when_it_leaves(sandbox, site):
    pids = site.pool.pids()
    client, response = begin(site, "endless")
    assert response.read(64 * MEGABYTE) == bytes(64 * MEGABYTE)
    site.await_buffered(lambda size: size > 0)
    assert len((sandbox.path / "made").read_bytes()) < 128
    client.close()
    eventually(lambda: site.call("whole").text)
    assert site.pool.pids() == pids


def test_a_preference_that_cannot_be_met_is_ignored(sandbox, site):
    sandbox.write("go", "")
    keyed = site.call("", headers={**STREAM, "Idempotency-Key": "k"})
    old = site.raw(post("", "/call", "Prefer: stream", version="1.0")).receive()
    for answer in keyed, old:
        assert answer.body == FIRST + b"\xfe" and "Preference-Applied" not in answer.headers
    events = site.call("whole", headers={**EVENTS, "Prefer": "respond-async, stream"})
    assert events.events == [("message", '{"whole":true}'), ("done", "")]
