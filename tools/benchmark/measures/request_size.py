"""Whether cost is linear in the size of a request: a byte should cost no more in a larger one.

The cost is the server's own CPU time, which leaves out this client's copying. Quadratic code
would show as 4 against a quarter of the size.
"""

from collections.abc import Iterator
from functools import partial

from rigging import procfs

from .. import servers
from ..checks import expect
from ..resp import Client, encode
from ..results import Result, Row, ratio_at_most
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
            yield compare(rig, name, pool, kept)


def compare(rig: Rig, name: str, server: Server, kept: bytes) -> Row:
    client = rig.enter_context(Client(server.socket))

    def nanoseconds_per_byte(size: int) -> float:
        request = b"x" * size  # One long line is the worst case for code that searches it again.
        call = encode(*server.echo, request)
        before = procfs.cpu_seconds(server.process.pid)
        for _ in range(CALLS):
            client.send(call)
            reply = client.receive()
            expect("the reply", reply.removesuffix(b"\n") if kept else reply, request + kept)
        return (procfs.cpu_seconds(server.process.pid) - before) * 1e9 / (CALLS * size)

    large, small = rig.interleave(partial(nanoseconds_per_byte, LARGEST),
                                  partial(nanoseconds_per_byte, LARGEST // 4))
    return Row(f"A 16 MB request, {name}", "ns of CPU per byte", ratio_at_most(1.5), large,
               "4 MB", small)
