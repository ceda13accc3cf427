"""Leases that outlive their connections, and calls that are given up on any lease."""
import json
import re
from pathlib import Path

import pytest
from harness import ONE, PYTHON, alive, eventually
from http_clients import EVENTS, Site, post

STEPS = Path(__file__).parents[1] / "functions/steps.py"
FUNCTION = ["--interpreter", PYTHON, "--data", "text", "--function"]
STEP = [*ONE, *FUNCTION, f"{STEPS}:step"]
KEEP = ["--lease-idle", "1h"]
PATIENT = ["--drain-timeout", "1m"]
GONE = (404, "NOLEASE")


def take(site, target="/leases", headers=None):
    answer = site.call("", target, headers)
    assert answer.status == 201, answer
    assert answer.headers["Location"] == "/leases/" + json.loads(answer.body)["token"]
    return answer.headers["Location"]


def await_file(sandbox, name):
    eventually((sandbox.path / name).exists)


def test_a_kept_lease_is_used_from_any_connection_at_either_door(sandbox):
    site = Site(sandbox, *STEP, *KEEP)
    token, pid, _ = site.pool.ask("CHECKOUT", "default", "KEEP", "WAIT", 9000, "KEY", "k",
                                  "PRIORITY", "low")
    lease = f"/leases/{token}"
    assert site.pool.ask("SEND", token, "add") == "1"
    assert site.call("add", lease, {"Prefer": "respond-async"}).text == "2"
    assert site.call("parts", lease, EVENTS).events == [("message", "a"), ("message", "b"),
                                                        ("done", "")]
    assert site.call("", "/leases?nowait").problem == (503, "FULL")
    assert site.ask("DELETE", lease).status == 204
    assert site.ask("DELETE", lease).problem == site.call("add", lease).problem == GONE
    assert site.pool.ask_or_refusal("SEND", token, "add").code == "NOLEASE"

    token = take(site, "/leases/default").split("/")[2]
    assert site.pool.ask("SEND", token, "add") == "3"
    assert site.pool.ask("CHECKIN", token) == 1 and site.pool.pids() == {pid}


def test_what_cannot_be_asked_of_a_lease(sandbox):
    site = Site(sandbox, *ONE, "--pool", "kept", *KEEP, "--shell", "exec cat",
                "--pool", "plain", "--shell", "exec cat")
    refusal = site.call("", "/leases/plain")
    assert refusal.problem == (400, "BADREQUEST") and b"--lease-idle" in refusal.body
    assert "--lease-idle" in site.pool.client().refused("BADREQUEST", "CHECKOUT", "plain", "KEEP")
    assert site.call("", "/leases/none").problem == (404, "NOPOOL")
    assert site.call("", "/leases/kept?timeout=1s").problem == (400, "BADREQUEST")
    held = site.pool.client().ask("CHECKOUT", "plain")[0]
    assert site.call("x", f"/leases/{held}").problem == GONE
    lease = take(site, "/leases/kept")
    for query in ["?key=k", "?nowait", "?priority=low", "?timeout=1h", "?colour=red"]:
        assert site.call("x", lease + query).problem == (400, "BADREQUEST")
    assert site.call("x", lease, {"Idempotency-Key": "k"}).problem == (400, "BADREQUEST")
    assert site.get(lease).status == site.get("/leases").status == 405
    assert site.call("x\n", lease).text == "x"


def test_a_kept_lease_belongs_to_its_callers_name(sandbox):
    tokens = sandbox.write("tokens", "ada-1 ada\nada-2 ada\nada-3 ada other\nbob-1 bob\nnone\n")
    site = Site(sandbox, "--http-token-file", tokens, *ONE, *KEEP, "--", "cat")

    def as_(token):
        return {"Authorization": f"Bearer {token}"}
    assert site.call("", "/leases").status == 401
    assert site.call("", "/leases/default", as_("ada-3")).status == 403
    lease = take(site, headers=as_("ada-1"))
    for stranger in "bob-1", "none", "ada-3":
        assert site.call("x", lease, as_(stranger)).problem == GONE
        assert site.ask("DELETE", lease, None, as_(stranger)).problem == GONE
    assert site.pool.ask("CHECKIN", lease.split("/")[2]) == 0
    assert site.call("x", lease, as_("ada-2")).text == "x"


def test_a_lease_ends_when_idle_but_not_during_a_call_or_its_upload(sandbox):
    site = Site(sandbox, *STEP, "--size", 3, "--lease-idle", "2s")
    busy = site.raw(post("add work", take(site)))
    upload = site.raw(post("add", take(site))[:-1])
    idle = take(site)
    eventually(lambda: site.pool.retired("holder_died") == 1)
    ended = site.call("add", idle)
    assert ended.problem == GONE and b"had no call for --lease-idle 2s" in ended.body
    sandbox.write("go", "")
    assert busy.receive().text == upload.send(b"d").receive().text == "1"
    eventually(lambda: site.pool.retired("holder_died") == 3)
    site.pool.await_rest()


def test_a_lease_that_lost_its_worker_never_gets_another(sandbox):
    site = Site(sandbox, *STEP, *KEEP)
    lease = take(site)
    assert site.call("exit", lease).problem == (502, "CRASHED")
    assert site.call("add", lease).problem == GONE
    lease = take(site)
    sandbox.run("kill", *site.pool.pids())
    eventually(lambda: site.pool.retired("crashed") == 2)
    ended = site.call("add", lease)
    assert ended.problem == GONE and b"SIGTERM" in ended.body


def test_a_kept_lease_obeys_the_lease_timeout(sandbox):
    site = Site(sandbox, *ONE, *KEEP, "--lease-timeout", "50ms", "--", "cat")
    lease = take(site)
    eventually(lambda: site.pool.retired("lease_timeout") == 1)
    assert site.call("x", lease).problem == GONE


@pytest.mark.parametrize("keep", [["KEEP"], []], ids=["kept", "held"])
def test_a_call_that_is_given_up_leaves_the_lease_alive(sandbox, keep):
    pool = sandbox.serve(*STEP, *KEEP, *PATIENT)
    owner = pool.client()
    token, pid, _ = owner.ask("CHECKOUT", "default", *keep)
    owner.refused("CALLTIMEOUT", "SEND", token, "add spin", "TIMEOUT", 50)
    assert owner.ask("SEND", token, "") == "1"
    (sandbox.path / "spin").unlink()
    sender = pool.client().send("SEND", token, "add spin")
    await_file(sandbox, "spin")
    sender.close()
    assert owner.ask("SEND", token, "add") == "3"
    assert owner.ask("CHECKIN", token) == 1 and pool.pids() == {pid}


def test_over_http_leaving_cancels_a_running_call_and_drops_a_waiting_one(sandbox):
    site = Site(sandbox, *STEP, *KEEP, *PATIENT)
    lease = take(site)
    running = site.raw(post("add spin", lease))
    await_file(sandbox, "spin")
    waiting = site.raw(post("add " * 10_000, lease))
    site.await_buffered(lambda size: size > 40_000)
    waiting.close()
    site.await_buffered(lambda size: size < 20_000)
    running.close()
    assert site.call("add", lease).text == "2"
    assert site.call("add spin", lease + "?timeout=50ms").problem == (504, "CALLTIMEOUT")
    assert site.call("", lease).text == "3"


@pytest.mark.parametrize("worker", [[f"{STEPS}:step"],
                                    [f"{STEPS}:shared_step", "--concurrency", 2]],
                         ids=["alone", "shared"])
def test_a_worker_that_ignores_the_cancel_takes_its_lease_with_it(sandbox, worker):
    site = Site(sandbox, *ONE, *KEEP, "--drain-timeout", "50ms", "--exit-timeout", 0, *FUNCTION,
                *worker)
    lease, (pid,) = take(site), site.pool.pids()
    running = site.raw(post("deaf", lease))
    await_file(sandbox, "deaf")
    running.close()
    ended = site.call("add", lease)
    assert ended.problem == GONE and b"still busy" in ended.body
    eventually(lambda: not alive(pid))
    site.pool.await_rest()


def test_a_stop_ends_an_idle_lease_at_once_and_a_busy_one_after_its_call(sandbox):
    pool = sandbox.serve(*STEP, "--size", 2, *KEEP, "--shutdown-timeout", "1h")
    idle, busy = (pool.ask("CHECKOUT", "default", "KEEP") for _ in range(2))
    sender = pool.client().send("SEND", busy[0], "add work")
    await_file(sandbox, "work")
    pool.process.terminate()
    eventually(lambda: not alive(idle[1]))
    sandbox.write("go", "")
    assert sender.receive() == "1"
    eventually(lambda: pool.process.poll() == 0)


def test_a_lease_keeps_its_workers_settings_across_a_reload_and_ends_with_its_pool(sandbox):
    def configure(*pools):
        return sandbox.write("pools.toml", "".join(
            f'[pools.{name}]\ncommand = ["cat"]\nsize = 1\nlease-idle = "1h"\n'
            f'reply-type = "{kind}"\n' for name, kind in pools))
    site = Site(sandbox, "--shutdown-timeout", "1h",
                "--config", configure(("a", "text/old"), ("b", "text/old")))
    stays, goes = take(site, "/leases/a"), take(site, "/leases/b")
    configure(("a", "text/new"))
    site.pool.ask("RELOAD", admin=True)
    assert site.call("x", stays).headers["Content-Type"] == "text/old"
    ended = site.call("x", goes)
    assert ended.problem == GONE and re.search(b"pool was stopped", ended.body)
