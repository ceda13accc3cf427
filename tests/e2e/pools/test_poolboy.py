"""Replays what poolboy 1.5.2 did under 960 random steps, recorded in poolboy.txt.

`pool SIZE MAX_OVERFLOW` starts a pool. Each other line is a step, and the state once it settled:

    STEP CLIENT -> STATE IDLE OVERFLOW BUSY holding=CLIENTS waiting=CLIENTS

A client is a letter, with a connection of its own; `-` is nobody.
"""
from pathlib import Path

import pytest
from harness import eventually, kill

TRACES = [trace.splitlines() for trace in
          Path(__file__).with_name("poolboy.txt").read_text().split("pool ")[1:]]


class Replay:
    def __init__(self, pool):
        self.pool = pool
        self.clients = {}
        self.leases = {}
        self.asking = set()

    def client(self, name):
        if name not in self.clients:
            self.clients[name] = self.pool.client()
        return self.clients[name]

    def kill_worker(self, pid):
        kill(pid)
        eventually(lambda: pid not in self.pool.pids())

    def step(self, verb, name, holding):
        if verb == "try" and name not in holding:
            self.client(name).refused("FULL", "CHECKOUT", "default", "NOWAIT")
        elif verb in ("try", "wait"):
            patience = ["NOWAIT"] if verb == "try" else ["WAIT", "FOREVER"]
            self.client(name).send("CHECKOUT", "default", *patience)
            self.asking.add(name)
        elif verb == "checkin":
            assert self.client(name).ask("CHECKIN", self.leases.pop(name)[0]) == 1
        elif verb == "crash":
            self.kill_worker(self.leases.pop(name)[1])
        elif verb == "crash-idle":
            self.kill_worker(next(w["pid"] for w in self.pool.workers() if w["state"] == "idle"))
        else:
            assert verb == "quit"
            self.clients.pop(name).close()
            self.asking.discard(name)
            if name in self.leases:
                pid = self.leases.pop(name)[1]
                eventually(lambda: pid not in self.pool.pids())

    def check(self, line):
        verb, name, _, state, idle, overflow, busy, holding, waiting = line.split()
        holding, waiting = (set(each.partition("=")[2]) - {"-"} for each in (holding, waiting))
        self.step(verb, name, holding)
        for granted in holding & self.asking:
            self.leases[granted] = self.clients[granted].receive()
            self.asking.remove(granted)
        self.pool.await_status(state=state, idle=int(idle), overflow=int(overflow), busy=int(busy),
                               waiting=len(waiting), starting=0, stopping=0)
        assert (set(self.leases), self.asking) == (holding, waiting), line
        lent = sorted(worker["pid"] for worker in self.pool.workers() if worker["state"] == "busy")
        assert sorted(lease[1] for lease in self.leases.values()) == lent, line


def test_the_recording_is_whole():
    assert sum(len(trace) - 1 for trace in TRACES) == 960


@pytest.mark.parametrize("trace", TRACES, ids=range(len(TRACES)))
def test_does_what_poolboy_did(serve, trace):
    size, max_overflow = trace[0].split()
    replay = Replay(serve("--size", size, "--max-overflow", max_overflow, "--", "cat"))
    for line in trace[1:]:
        replay.check(line)
