"""Whether cost is linear in the size of a request: a byte should cost no more in a larger one.

The cost is the server's own CPU time, which leaves out this client's copying. Quadratic code
would show as 4 against a quarter of the size. Caches and page faults make large buffers dearer for
any server, so a tenth of the size is shown too, with redis-server as a control.
"""

from collections.abc import Iterator
from functools import partial

from .. import servers
from ..checks import expect
from ..resp import Client, encode
from ..results import Result, Row, Target, ratio_at_most
from ..rig import Rig
from ..servers import Server

LARGEST = 16_000_000
CALLS = 3
MARKER = r"\nEND%{nonce}\n"

# For each way to end a reply: the settings that suit `cat`, and what the reply keeps of the suffix.
FRAMINGS = {
    "line": (["--framing", "line"], b""),
    "nul": (["--framing", "nul"], b""),
    "length": (["--framing", "length"], b""),
    "eof": (["--framing", "eof"], b""),
    "until": (["--suffix", MARKER, "--until", MARKER], b""),
    "until-line": (["--suffix", r"\nEND\n", "--until-line", "^END$"], b"\nEND"),
}


def every_framing(outer: Rig) -> Iterator[Result]:
    """a byte of a 16 MB request against one of 4 MB, under every framing"""
    for name, (settings, kept) in FRAMINGS.items():
        with outer.nested() as rig:
            pool = servers.procpool(rig, *settings, "--", "cat")
            yield compare(rig, name, pool, 4, ratio_at_most(1.5), kept)
    for name, server in (("line", servers.cat_pool(outer)), ("redis ECHO", servers.redis(outer))):
        yield compare(outer, name, server, 1.6)


def compare(rig: Rig, name: str, server: Server, megabytes: float, target: Target | None = None,
            kept: bytes = b"") -> Row:
    client = rig.enter_context(Client(server.socket))

    def nanoseconds_per_byte(size: int) -> float:
        request = b"x" * size  # One long line is the worst case for code that searches it again.
        call = encode(*server.echo, request)
        before = server.process.cpu_seconds()
        for _ in range(CALLS):
            client.send(call)
            reply = client.receive()
            expect("the reply", reply.removesuffix(b"\n") if kept else reply, request + kept)
        return (server.process.cpu_seconds() - before) * 1e9 / (CALLS * size)

    large, small = rig.interleave(partial(nanoseconds_per_byte, LARGEST),
                                  partial(nanoseconds_per_byte, int(megabytes * 1e6)))
    return Row(f"A 16 MB request, {name}", "ns of CPU per byte", target, large,
               f"{megabytes} MB", small)
