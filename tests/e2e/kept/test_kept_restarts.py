"""To a kept call, a restart is like a reload."""
import contextlib
import json
import random
import types

import pytest
from harness import ONE, PUPPET, PUPPET_LINE, Clients, Supervisor, eventually
from http_clients import Site
from keeping import ASYNC, KEEP, SLOW, outcome, runs
from resp import Client, Refusal
from tagging import NUMBERED

POOL = [*ONE, *KEEP, "--", *PUPPET]


@pytest.mark.parametrize("end, error", [(Supervisor.kill, "CRASHED the supervisor ended"),
                                        (Supervisor.stop, "CALLTIMEOUT")])
def test_what_waited_runs_in_order_and_nothing_runs_again(sandbox, end, error):
    old = sandbox.serve("--shutdown-timeout", "50ms", *POOL)
    done = old.ask("SUBMIT", "default", "note ran; early", "ONCE", "done")
    cancelled = old.ask("SUBMIT", "default", "mine")
    assert (outcome(old, done), outcome(old, cancelled)) == ("early", "mine")
    old.ask("CANCEL", cancelled)
    running = old.ask("SUBMIT", "default", SLOW, "ONCE", "running")
    waiting = [old.ask("SUBMIT", "default", f"sh echo {n} >> order; {n}") for n in range(5)]
    eventually(lambda: runs(sandbox) == 2)
    assert "is running" in old.client().refused("PENDING", "RESULT", running)
    assert "is waiting" in old.client().refused("PENDING", "RESULT", waiting[0])
    end(old)
    assert not (sandbox.path / "order").exists()

    new = sandbox.serve(*POOL)
    assert [outcome(new, token) for token in waiting] == list("01234")
    assert (sandbox.path / "order").read_text().split() == list("01234")
    assert outcome(new, done) == new.call("note ran; early", "ONCE", "done") == "early"
    assert outcome(new, cancelled).code == "CANCELLED"
    cut_off = str(new.ask_or_refusal("CALL", "default", SLOW, "ONCE", "running"))
    assert cut_off == str(outcome(new, running)) and cut_off.startswith(error)
    assert runs(sandbox) == 2


def test_a_job_that_runs_through_a_graceful_restart_reaches_its_poller(sandbox):
    settings = [*ONE, *KEEP, "--shutdown-timeout", "30s", "--pool", "jobs", "--shell",
                f"exec {PUPPET_LINE}", "--pool", "other", "--shell", "exec cat"]
    old = Site(sandbox, *settings)
    keyed = {"Idempotency-Key": "k"}
    place = old.call(SLOW, "/call/jobs", {**ASYNC, **keyed}).headers["Location"]
    eventually(lambda: runs(sandbox))
    old.pool.process.terminate()
    old.pool.await_log("stopping")
    assert old.get("/ready").status == 503
    assert old.call("x", "/call/other").text == old.pool.call("x", pool="other") == "x"
    assert old.get(place).problem == (202, "PENDING")
    late = old.call("later", "/call/jobs", ASYNC).headers["Location"]
    assert old.call("x", "/call/jobs", {"Idempotency-Key": "new"}).problem == (503, "STOPPING")
    sandbox.write("go", "")
    assert old.pool.process.wait() == 0

    new = Site(sandbox, *settings, address=old.address)
    assert new.get(place).text == new.call(SLOW, "/call/jobs", keyed).text == "done"
    assert new.get(f"{late}?wait=forever").text == "later"
    assert new.call("y", "/call/jobs", {"Idempotency-Key": "new"}).text == "y"
    assert runs(sandbox) == 1


def test_the_next_supervisor_can_start_as_soon_as_stop_returns(sandbox):
    tokens = []
    for _ in range(10):
        sandbox.procpool("serve", "--detach", "--log-file", "log", *POOL)
        tokens.append(sandbox.procpool("call", "--detach", f"job {len(tokens)}").stdout.strip())
        sandbox.procpool("stop")
    pool = sandbox.serve(*POOL)
    assert [outcome(pool, token) for token in tokens] == [f"job {n}" for n in range(10)]


def test_a_call_keeps_all_that_came_with_it(sandbox, need):
    need("curl")
    settings = [*ONE, *KEEP, "--http-token-file", sandbox.write("tokens", "sesame ada"),
                *NUMBERED, "params"]
    sandbox.write("job", "about")

    site = Site(sandbox, *settings)
    site.pool.client().ask("CHECKOUT", "default")
    accepted = sandbox.run("curl", "-s", "-F", "file=@job", "-F", "text=zoë", "-H", "X-Colour: red",
                           "-H", "X-Request-Id: one", "-H", "Prefer: respond-async",
                           "--oauth2-bearer", "sesame", f"{site.url}/call?width=3").stdout
    site.pool.kill()
    about = json.loads(outcome(Site(sandbox, *settings).pool, json.loads(accepted)["token"]))
    assert (about["id"], about["caller"], about["headers"]["x-colour"]) == ("one", "ada", "red")
    assert about["params"] == {"width": "3", "text": "zoë", "name": "job"}


def submitted_and_killed(sandbox, *settings, options=()):
    pool = sandbox.serve(*settings)
    pool.client().ask("CHECKOUT", "default")
    token = pool.ask("SUBMIT", "default", "note ran; mine", "ONCE", "k", *options)
    pool.kill()
    return token


@pytest.mark.parametrize("settings, why", [
    (["--pool", "other", "--shell", "exec cat"], "its pool was gone"),
    (["--", "cat"], "its pool had another program")])
def test_a_call_is_not_given_to_a_program_that_it_was_not_meant_for(sandbox, settings, why):
    token = submitted_and_killed(sandbox, *POOL)
    pool = sandbox.serve(*ONE, *settings)
    failure = outcome(pool, token)
    assert failure.code == "UNAVAILABLE" and "did not run" in str(failure) and why in str(failure)
    assert "1 cannot be run" in pool.log()
    pool.stop()
    assert sandbox.serve(*POOL).call("another", "ONCE", "k") == "another"


def test_with_a_file_of_your_choice_the_program_may_change(sandbox):
    token = submitted_and_killed(sandbox, "--keep-file", "kept.db", *POOL)
    pool = sandbox.serve(*KEEP, "--keep-file", "kept.db", "--", "cat")
    assert outcome(pool, token) == "note ran; mine"


def test_a_password_is_never_stored(sandbox):
    settings = [*ONE, *KEEP, "--keep-file", "kept.db", *NUMBERED, "params"]
    token = submitted_and_killed(sandbox, *settings, options=["PARAM", "password", "swordfish"])
    stored = b"".join(path.read_bytes() for path in sandbox.path.glob("kept.db*"))
    assert token.encode() in stored and b"swordfish" not in stored
    failure = outcome(sandbox.serve(*settings), token)
    assert failure.code == "UNAVAILABLE" and "did not run" in str(failure) and not runs(sandbox)


def test_a_start_with_a_broken_worker_does_not_cost_the_calls_that_wait(sandbox):
    settings = [*ONE, *KEEP, "--shell", f"test -e broken && exit 1; exec {PUPPET_LINE}"]
    token = submitted_and_killed(sandbox, *settings)
    broken = sandbox.write("broken", "")
    pool = sandbox.serve(*settings, ready=False)
    eventually(lambda: pool.status()["failed_starts"] > 3)
    pool.client().refused("PENDING", "RESULT", token)
    broken.unlink()
    assert (outcome(pool, token), runs(sandbox)) == ("mine", 1)


def test_an_outcome_expires_while_no_supervisor_runs(sandbox):
    settings = ["--keep-results", "1ms", "--", "cat"]
    old = sandbox.serve(*settings)
    token = old.ask("SUBMIT", "default", "x", "ONCE", "k")
    old.await_status(calls=1)
    old.kill()
    new = sandbox.serve(*settings)
    new.await_status(kept=0)
    assert (outcome(new, token).code, new.call("y", "ONCE", "k")) == ("NOCALL", "y")


class Ledger:
    """What callers were told, by the request. Each request is also its own key."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.tokens = {}
        self.outcomes = {}
        self.clients = types.SimpleNamespace(running=True)  # The threads start before it is set.
        self.clients = Clients(self.work, range(6))

    def note(self, request, answer):
        # A repeat of a call that was killed is one of these too.
        told = str(answer) if isinstance(answer, Refusal) else answer
        assert told == request or told.startswith("CRASHED the supervisor ended"), answer
        assert self.outcomes.setdefault(request, told) == told

    def send(self, client, request, submits):
        if not submits:
            return self.note(request, client.send("CALL", "default", request, "ONCE", request,
                                                  "WAIT", "FOREVER").receive())
        token = client.ask("SUBMIT", "default", request, "ONCE", request)
        assert self.tokens.setdefault(request, token) == token

    def work(self, _, number):
        """A request is sent again until it has had an answer."""
        serial = 0
        while self.clients.running:
            client = eventually(self.connect)
            with contextlib.closing(client), contextlib.suppress(ConnectionError, EOFError):
                while self.clients.running:
                    self.send(client, f"{number}-{serial}", submits=serial % 4 != 0)
                    serial += 1

    def connect(self):
        with contextlib.suppress(Refusal):
            return Client(self.sandbox.socket)


def test_under_load_and_kill_9_every_token_has_one_outcome_and_no_key_runs_twice(sandbox):
    settings = ["--size", 3, "--max-overflow", 0, "--max-waiting", 100000, *KEEP, "--shell",
                'while read -r line; do echo "$line" >> ran; echo "$line"; done']
    chance, pool = random.Random(1), sandbox.serve(*settings)
    ledger = Ledger(sandbox)
    with ledger.clients as clients:
        for _ in range(15):
            goal = len(ledger.tokens) + chance.randrange(1, 100)
            clients.wait_for(lambda: len(ledger.tokens) >= goal)
            pool.kill()
            pool = sandbox.serve(*settings, ready=False)
    for _ in range(2):
        for request, token in ledger.tokens.items():
            ledger.note(request, outcome(pool, token))
        pool.kill()
        pool = sandbox.serve(*settings)
    ran = (sandbox.path / "ran").read_text().split()
    assert len(ran) == len(set(ran))
    replied = {request for request, told in ledger.outcomes.items() if told == request}
    # At each kill, a worker may have one call, and another whose outcome is not yet stored.
    assert replied <= set(ran) and len(ledger.outcomes) - len(replied) <= 15 * 3 * 2
