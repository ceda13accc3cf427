"""Builds a queue in a known order, behind a lease on a pool's only worker."""
import contextlib

from resp import Refusal


def codes(replies):
    """The replies, with a code in place of each error."""
    return [reply.code if isinstance(reply, Refusal) else reply for reply in replies]


class Queue:
    def __init__(self, pool):
        self.pool = pool
        self.callers = []

    def add(self, *words):
        """Each command has a connection of its own, and waits before the next is sent."""
        self.callers.append(self.pool.client().send(*words))
        self.pool.await_status(waiting=len(self.callers))
        return self.callers[-1]

    def call(self, request, *options):
        return self.add("CALL", "default", request, "WAIT", "FOREVER", *options)

    def outcomes(self):
        return codes(caller.receive() for caller in self.callers)


@contextlib.contextmanager
def held(pool):
    """The worker comes free when the block ends."""
    holder = pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    yield Queue(pool)
    assert holder.ask("CHECKIN", lease) == 1


def queued(pool, *requests):
    with held(pool) as queue:
        for request in requests:
            queue.call(request)
    return queue


def one_batch(pool, *requests):
    """The outcomes of calls that wait together on one connection, as a loop's batch needs."""
    client = pool.client()
    with held(pool):
        for request in requests:
            client.send("CALL", "default", request, "WAIT", "FOREVER")
        pool.await_status(waiting=min(len(requests), pool.status()["batch"]))
    return codes(client.receive() for _ in requests)
