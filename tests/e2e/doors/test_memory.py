"""Memory stays near --max-buffered on every path, however clients send, read and close."""
import contextlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CAPPED, MEGABYTE, ONE, PUPPET, PUPPET_LINE, SANITIZED, eventually, peak_memory
from resp import TIMEOUT, Refusal, encode

BUDGET = 16 * MEGABYTE
# Under a sanitizer memory is not measured, so a tenth of a flood shows as much.
SCALE = 10 if SANITIZED else 1
EIGHT = ["--size", 8, "--max-overflow", 0, "--call-timeout", "forever"]

# Inline commands, which are short beside their replies, and how a reply to each begins.
REPORTS = {b"METRICS": b"$", b"WORKERS w": b"*40", b"STATUS w": b"*", b"INFO": b"$",
           b"HELLO": b"*14", b"ECHO " + b"x" * 1000: b"$1000", b"FROB": b"-ERR"}
each_report = pytest.mark.parametrize("command", REPORTS, ids=lambda line: line.split()[0])


@pytest.fixture
def capped(serve):
    pools = []

    def start(*arguments):
        pools.append(serve("--max-buffered", BUDGET, *arguments, prefix=CAPPED))
        return pools[-1]

    yield start
    assert pools[0].process.poll() is None, pools[0].log()
    assert SANITIZED or peak_memory(pools[0].pid) < 80 * MEGABYTE


@pytest.fixture
def reporter(capped):
    """A supervisor whose reports are long."""
    return capped(*ONE, "--shell", "cat", "--pool", "default", "--pool", "w", "--size", 40)


def flood_of(command, size=160_000):
    """By default, as many as a socket takes while nobody reads it."""
    return (command + b"\n") * (size // SCALE // len(command + b"\n"))


def buffered(pool):
    return pool.metrics()["procpool_buffered_bytes"]


def await_clients(pool, count):
    eventually(lambda: pool.metrics()["procpool_clients"] == count + 1)


def push(pool, writes):
    """Writes to each client's socket until the supervisor takes no more. Returns what is left."""
    left = {client: memoryview(data) for client, data in writes.items()}
    idle_turns = 0
    while any(left.values()) and idle_turns < 5:
        before = sum(map(len, left.values()))
        for client, data in left.items():
            client.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                left[client] = data[client.socket.send(data):]
            client.socket.settimeout(TIMEOUT)
        if sum(map(len, left.values())) < before:
            idle_turns = 0
        else:
            pool.ask("PING")  # It has had a turn in which to read.
            idle_turns += 1
    return left


def busy_lease(pool):
    """A lease whose worker reads nothing more until there is a file named go."""
    owner = pool.client()
    lease, pid, _ = owner.ask("CHECKOUT", "default")
    owner.send("SEND", lease, f"note began.{pid}; await go")
    eventually((pool.sandbox.path / f"began.{pid}").exists)
    return owner, lease, pid


def padded(size, steps):
    return "x" * size + "; " + steps


@each_report
@pytest.mark.parametrize("half_close_first", [False, True])
def test_a_client_that_hung_up_is_not_answered_but_is_heard(reporter, command, half_close_first):
    lease, pid, _ = reporter.client().ask("CHECKOUT", "default")
    client = reporter.client()
    client.ask("PING")
    with reporter.paused():
        client.socket.sendall(flood_of(command) + encode("SEND", lease, "x")
                              + encode("CHECKIN", lease))
        if half_close_first:
            client.socket.shutdown(socket.SHUT_WR)
        else:
            client.close()
    if half_close_first:
        client.receive()
        client.close()
    assert reporter.await_rest()["calls"] == 1
    assert reporter.pids() == {pid}
    eventually(lambda: buffered(reporter) < 1000)


@each_report
def test_a_half_closed_client_that_reads_gets_all_even_beyond_the_budget(reporter, command):
    client = reporter.client()
    # Fewer WORKERS, since each answer reads /proc.
    flood = flood_of(command, 32_000) if command.startswith(b"WORKERS") else flood_of(command)
    client.socket.sendall(flood + encode("ECHO", "the end"))
    client.socket.shutdown(socket.SHUT_WR)
    first = last = client.input.read(100)
    size = len(first)
    while more := client.input.read(MEGABYTE):
        last = last[-100:] + more
        size += len(more)
    assert first.startswith(REPORTS[command]) and last.endswith(b"$7\r\nthe end\r\n")
    if command in (b"METRICS", b"WORKERS w"):
        assert size > BUDGET // SCALE


@pytest.mark.parametrize("half_close", [False, True])
def test_many_clients_ask_for_reports_and_read_none(reporter, half_close):
    clients = [reporter.client() for _ in range(20)]
    with reporter.paused():
        for client in clients:
            client.socket.sendall(flood_of(b"METRICS"))
            if half_close:
                client.socket.shutdown(socket.SHUT_WR)
    for _ in range(20):
        assert buffered(reporter) <= BUDGET
        assert reporter.call("mine") == "mine"
    for client in clients:
        client.close()
    await_clients(reporter, 0)
    assert buffered(reporter) < 1000


def test_very_many_clients_await_one_report(capped):
    pool = capped(*ONE, "--shell", "cat", "--size", 0, "--max-overflow", 1,
                  *[word for number in range(40) for word in ("--pool", f"p{number}")])
    clients = [pool.client() for _ in range(300)]
    assert all(client.ask("PING") for client in clients)
    with pool.paused():
        for client in clients:
            client.send("METRICS")
    pages = [page for client in clients if isinstance(page := client.receive(), str)]
    figures = [float(re.search(r"^procpool_buffered_bytes (.*)", page, re.M)[1]) for page in pages]
    assert len(pages[0]) * len(clients) > 1.5 * BUDGET and max(figures) <= BUDGET


def test_the_calls_of_a_client_that_hung_up_leave_nothing_held(capped):
    pool = capped(*ONE, "--wait-timeout", "forever", "--", *PUPPET)
    holder = pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    calls = encode("CALL", "default", padded(100_000, "note ran")) * 15
    for _ in range(100 // SCALE):
        with contextlib.closing(pool.client()) as client:
            push(pool, {client: calls})
    await_clients(pool, 1)
    assert buffered(pool) < 1000
    holder.ask("CHECKIN", lease)
    assert pool.call("mine") == "mine"
    assert not (pool.sandbox.path / "ran").exists()


@pytest.mark.parametrize("sender", ["the owner", "another"])
def test_a_queued_send_is_counted_until_its_worker_has_it(capped, sender):
    pool = capped(*ONE, "--call-timeout", "forever", "--drain-timeout", "1h", "--", *PUPPET)
    owner, lease, pid = busy_lease(pool)
    client = owner if sender == "the owner" else pool.client()
    client.socket.sendall(encode("SEND", lease, padded(500_000, "note ran")) * 3
                          + encode("CHECKIN", lease))
    client.close()
    await_clients(pool, 0 if client is owner else 1)
    assert buffered(pool) >= 3 * 500_000
    pool.sandbox.write("go", "")
    pool.await_rest()
    assert (pool.sandbox.path / "ran").read_text().split() == [str(pid)] * 3
    assert buffered(pool) < 1000


def test_queued_sends_are_given_up_with_their_lease(capped):
    pool = capped(*ONE, "--call-timeout", "forever", "--", *PUPPET)
    owner, lease, _ = busy_lease(pool)
    for _ in range(5):
        pool.client().send("SEND", lease, padded(MEGABYTE, "note ran")).close()
    await_clients(pool, 1)
    assert buffered(pool) >= 5 * MEGABYTE
    owner.close()
    eventually(lambda: buffered(pool) < 1000)
    assert not (pool.sandbox.path / "ran").exists()


def test_sends_from_connections_that_then_close_stay_within_the_budget(capped):
    pool = capped(*EIGHT, "--", *PUPPET)
    leases = [busy_lease(pool) for _ in range(8)]
    for _, lease, _ in leases * (60 // SCALE):
        with contextlib.closing(pool.client()) as client:
            push(pool, {client: encode("SEND", lease, padded(1_000_000, "ok"))})
    await_clients(pool, 8)
    assert buffered(pool) <= BUDGET
    pool.sandbox.write("go", "")
    for owner, lease, _ in leases:
        assert (owner.receive(), owner.ask("CHECKIN", lease)) == ("done", 1)
    assert pool.await_rest()["retirements"] == 0


@pytest.mark.parametrize("sender", ["the owner", "another"])
def test_a_client_that_pipelines_sends_is_slowed_or_refused_but_never_closed(capped, sender):
    pool = capped(*EIGHT, "--", *PUPPET)
    leases = [busy_lease(pool) for _ in range(8)]
    senders = [owner if sender == "the owner" else pool.client() for owner, _, _ in leases]
    left = push(pool, {
        client: b"".join(encode("SEND", lease, padded(3_000_000, str(n))) for n in range(5))
        for client, (_, lease, _) in zip(senders, leases)})
    assert buffered(pool) <= BUDGET
    pool.sandbox.write("go", "")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda client: client.socket.sendall(left[client]), senders))

    assert [owner.receive() for owner, _, _ in leases] == ["done"] * 8
    replies = [(str(n), client.receive()) for client in senders for n in range(5)]
    refusals = [reply for wanted, reply in replies if reply != wanted]
    assert all(isinstance(each, Refusal) and each.code == "FULL" for each in refusals), refusals
    assert len(refusals) < len(replies)
    for owner, lease, pid in leases:
        assert (owner.ask("SEND", lease, "pid"), owner.ask("CHECKIN", lease)) == (str(pid), 1)


def test_a_waiting_pipeline_is_refused_but_not_closed_when_others_fill_the_budget_at_once(serve):
    pool = serve(*ONE, "--max-buffered", "1M", "--max-request", "100k", "--wait-timeout", "forever",
                 "--", "cat")
    holder, waiting, *hoarders = [pool.client() for _ in range(42)]
    lease = holder.ask("CHECKOUT", "default")[0]
    await_clients(pool, 42)
    # It is read up to its share, which it passes early in the second read.
    with pool.paused():
        waiting.socket.sendall(encode("CALL", "default", "x" * 250) * 450)
    eventually(lambda: buffered(pool) > MEGABYTE // 8)
    with pool.paused():
        for hoarder in hoarders:
            hoarder.socket.sendall(encode("ECHO", bytes(60_000))[:-3])
    waiting.receive_refusal("FULL")
    holder.ask("CHECKIN", lease)
    replies = [waiting.receive() for _ in range(449)]
    assert all(reply == "x" * 250 or reply.code == "FULL" for reply in replies)


@pytest.mark.parametrize("stalls", [False, True])
def test_a_reader_in_the_middle_of_a_reply_is_closed_for_others_only_once_it_stalls(serve, stalls):
    pool = serve(*ONE, "--max-buffered", "8M", "--max-request", "6M", "--", "cat")
    reader, other = pool.client(), pool.client()
    reply = b"$5000000\r\n" + b"x" * 5_000_000 + b"\r\n"
    reader.send("CALL", "default", b"x" * 5_000_000)
    received = reader.socket.recv(1000)

    def crowd():
        other.send("ECHO", b"y" * 5_000_000)
        return other.receive()

    if stalls:
        eventually(lambda: not isinstance(crowd(), Refusal))
    else:
        assert crowd().code == "FULL"
    while len(received) < len(reply) and (more := reader.socket.recv(MEGABYTE)):
        received += more
    assert (received == reply) != stalls


def test_replies_that_are_shed_keep_their_code_and_their_fields(serve):
    pool = serve(*ONE, "--max-buffered", "256k", "--call-timeout", "forever",
                 "--pool", "default", "--shell", PUPPET_LINE,
                 "--pool", "large", "--shell", PUPPET_LINE,
                 "--pool", "broken", "--size", 0, "--max-overflow", 1,
                 "--shell", "seq 1000 >&2; exit 1")
    client = pool.client()
    assert client.ask("EXPLAIN") == "OK"
    assert "1000" in client.refused("UNAVAILABLE", "CALL", "broken", "x")
    client.socket.sendall(encode("CALL", "default", "await go")
                          + encode("CALL", "large", "await grow; size 300000")
                          + encode("CALL", "broken", "x") * 2)
    pool.await_status("broken", refusals=3)
    pool.sandbox.write("grow", "")
    pool.await_log("--max-buffered was reached")
    pool.sandbox.write("go", "")
    done, lost, *refused = [client.receive() for _ in range(4)]
    assert [each.code for each in refused] == ["UNAVAILABLE"] * 2
    assert all(each.summary.endswith("...") for each in refused)
    assert (done, lost.code, lost.cause) == ("done", "FAILED", "max_buffered")


def test_the_replies_to_sends_whose_client_left_are_not_kept(capped):
    pool = capped(*ONE, "--call-timeout", "forever", "--", *PUPPET)
    owner, lease, _ = busy_lease(pool)
    with contextlib.closing(pool.client()) as client:
        client.socket.sendall(encode("SEND", lease, f"size {MEGABYTE}") * (200 // SCALE))
    await_clients(pool, 1)
    pool.sandbox.write("go", "")
    assert (owner.receive(), owner.ask("CHECKIN", lease)) == ("done", 1)
    assert pool.status()["calls"] == 1 + 200 // SCALE
    assert buffered(pool) < 1000


def test_many_followers_of_events_read_none(capped):
    pool = capped(*ONE, "--log-level", "error", "--probe", "up", "--", "cat")
    for _ in range(120):
        assert pool.client(admin=True).ask("EVENTS") == "OK"
    admin = pool.client(admin=True)
    for _ in range(60 // SCALE):
        admin.socket.sendall(encode("RESIZE", "default", 1) * 100)
        assert {admin.receive() for _ in range(100)} == {"OK"}
        assert buffered(pool) <= BUDGET
    assert pool.call("mine") == "mine"


def test_gateway_clients_that_wait_are_held_back_and_lose_nothing(capped, sandbox):
    gateway = sandbox.path / "gateway"
    pool = capped(*ONE, "--gateway", gateway, "--wait-timeout", "forever",
                  "--call-timeout", "forever", "--", "wc", "-c")
    holder = pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    clients = [sandbox.client(gateway) for _ in range(100 // SCALE)]
    pool.await_status(waiting=len(clients))
    left = push(pool, dict.fromkeys(clients, bytes(2 * MEGABYTE)))
    assert all(left.values())
    holder.ask("CHECKIN", lease)
    for client in clients:
        client.socket.sendall(left[client])
        client.socket.shutdown(socket.SHUT_WR)
        assert int(client.input.read()) == 2 * MEGABYTE
