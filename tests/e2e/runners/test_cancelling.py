"""A Python function's call is cancelled at every moment, by the socket and by HTTP. The worker
stays, and the next caller gets its own reply."""
from pathlib import Path

import pytest
from harness import ONE, PYTHON, eventually
from http_clients import Site, post
from queueing import held
from resp import TIMEOUT, Refusal

FUNCTIONS = """
import os, time

def note(text):
    with open("notes", "a") as notes:
        notes.write(text + "\\n")

def wait(name, call=None):
    while not (os.path.exists(name) or call and call.cancelled):
        time.sleep(0.005)

if os.path.exists("slow-load"):
    note("loading")
    wait("loaded")

def work(name, call):
    note(name)
    if name.startswith("slow"):
        wait("go", call)
    if call.cancelled:
        note(name + " was cancelled")
    return name

def parts(name):
    try:
        yield name
        while name == "endless":
            yield "x" * 3_000_000
    finally:
        note(name + " was closed")
"""


class SocketCaller:
    def __init__(self, site, request, timeout=None, stream=False):
        options = ["TIMEOUT", timeout] if timeout else []
        self.client = site.pool.client()
        if stream:
            token = self.client.ask("STREAM", "default", request, *options)
            self.client.send("NEXT", token).send("NEXT", token)
        else:
            self.client.send("CALL", "default", request, *options)
        self.leave, self.read = self.client.close, self.client.input.read

    def outcome(self):
        reply = self.client.receive()
        return reply.code if isinstance(reply, Refusal) else reply


class HttpCaller:
    def __init__(self, site, request, timeout=None, stream=False):
        self.client = site.raw(post(request, f"/call?timeout={timeout}ms" if timeout else "/call",
                                    *["Accept: text/event-stream"] * stream))
        self.leave, self.read = self.client.close, self.client.file.read

    def outcome(self):
        answer = self.client.receive()
        return answer.text if answer.status == 200 else answer.problem[1]


class Scene:
    """A pool of one worker, and callers that come by one door."""

    def __init__(self, sandbox, door):
        self.sandbox, self.door = sandbox, door
        sandbox.write("f.py", FUNCTIONS)
        sandbox.write("notes", "")

    def serve(self, *flags, function="work", **options):
        self.site = Site(self.sandbox, *ONE, "--wait-timeout", "forever", "--drain-timeout", "1m",
                         "--data", "text", "--interpreter", PYTHON, "--function",
                         f"f.py:{function}", *flags, **options)
        self.pool = self.site.pool
        return self.pool

    def call(self, request, **options):
        return self.door(self.site, request, **options)

    def running(self, request, **options):
        caller = self.call(request, **options)
        self.await_note(request)
        return caller

    def waiting(self, *requests, **options):
        callers = []
        for request in requests:
            before = self.pool.status()["waiting"]
            callers.append(self.call(request, **options))
            self.pool.await_status(waiting=before + 1)
        return callers

    def notes(self):
        return (self.sandbox.path / "notes").read_text().splitlines()

    def await_note(self, text):
        eventually(lambda: text in self.notes())

    def assert_unharmed(self):
        assert self.call("next").outcome() == "next"
        assert self.pool.await_rest()["starts"] == 1


@pytest.fixture(params=[SocketCaller, HttpCaller], ids=["socket", "http"])
def scene(sandbox, request):
    return Scene(sandbox, request.param)


def test_in_the_queue(scene):
    pool = scene.serve()
    with held(pool):
        leaver, stayer = scene.waiting("leaver", "stayer")
        leaver.leave()
        pool.await_status(waiting=1)
    assert stayer.outcome() == "stayer"
    scene.assert_unharmed()
    assert scene.notes() == ["stayer", "next"]


def test_while_the_worker_loads(sandbox, scene):
    sandbox.write("slow-load", "")
    pool = scene.serve(ready=False)
    scene.await_note("loading")
    scene.waiting("leaver")[0].leave()
    pool.await_status(waiting=0)
    sandbox.write("loaded", "")
    scene.assert_unharmed()
    assert scene.notes() == ["loading", "next"]


def test_while_it_runs(scene):
    scene.serve()
    scene.running("slow").leave()
    scene.await_note("slow was cancelled")
    assert scene.call("slower", timeout=50).outcome() == "CALLTIMEOUT"
    scene.assert_unharmed()


@pytest.mark.parametrize("place", [0, 1, 2])
def test_among_calls_that_came_together(sandbox, scene, place):
    pool = scene.serve("--batch", 8)
    names = ["slow0", "slow1", "slow2"]
    with held(pool):
        callers = scene.waiting(*names)
    scene.await_note("slow0")
    callers.pop(place).leave()
    pool.await_log("code=CANCELLED")
    sandbox.write("go", "")
    del names[place]
    assert [caller.outcome() for caller in callers] == names
    scene.assert_unharmed()
    assert not {f"{name} was cancelled" for name in names} & set(scene.notes())


def test_by_a_timeout_in_a_batch(sandbox, scene):
    pool = scene.serve("--batch", 8)
    with held(pool):
        hasty, patient = scene.waiting("slow0", timeout=50) + scene.waiting("slow1")
    assert hasty.outcome() == "CALLTIMEOUT"
    sandbox.write("go", "")
    assert patient.outcome() == "slow1"
    scene.assert_unharmed()


def test_in_the_middle_of_a_part(scene):
    scene.serve(function="parts")
    for times in range(1, 4):
        caller = scene.call("endless", stream=True)
        assert caller.read(10_000).endswith(b"x" * 9000)
        caller.leave()
        eventually(lambda: scene.notes().count("endless was closed") == times)
    scene.assert_unharmed()


def test_just_as_the_reply_comes(sandbox, scene):
    pool = scene.serve()
    caller = scene.running("slow")
    behind, = scene.waiting("behind")
    io = Path(f"/proc/{min(pool.pids())}/io")

    def written():
        return io.read_text().split()[3]
    before = written()
    with pool.paused():
        sandbox.write("go", "")
        eventually(lambda: written() != before)
        caller.leave()
    assert behind.outcome() == "behind"
    for number in range(100):
        scene.call(f"left{number}").leave()
        hasty = scene.call(f"hasty{number}", timeout=1)
        assert hasty.outcome() in (f"hasty{number}", "CALLTIMEOUT")
        assert scene.call(f"kept{number}").outcome() == f"kept{number}"
    scene.assert_unharmed()
    assert len(set(scene.notes())) == len(scene.notes())


def test_during_a_reload(sandbox, scene):
    pool = scene.serve()
    old, caller = pool.pids(), scene.running("slow")
    sandbox.write("slow-load", "")
    reload = pool.client(admin=True).send("RELOAD")
    scene.await_note("loading")
    caller.leave()
    scene.await_note("slow was cancelled")
    caller = scene.running("slower")
    assert old <= pool.pids()
    sandbox.write("loaded", "")
    # The new worker serves while the old one still has its call.
    assert scene.call("next").outcome() == "next"
    caller.leave()
    scene.await_note("slower was cancelled")
    assert reload.receive() == "OK"
    pool.await_rest()
    assert not old & pool.pids() and pool.retired("reload") == pool.status()["retirements"] == 1


def test_during_a_stop(scene):
    pool = scene.serve("--shutdown-timeout", "1h", "--call-timeout", "forever")
    caller = scene.running("slow")
    waiter, = scene.waiting("waiter")
    pool.process.terminate()
    assert waiter.outcome() == "STOPPING"
    caller.leave()
    assert pool.process.wait(TIMEOUT) == 0
    assert scene.notes() == ["slow", "slow was cancelled"]
