"""The load generators: redis-benchmark for RESP and wrk for HTTP."""

import csv
import json
from dataclasses import dataclass

from .checks import Failure, expect
from .process import Command, output_of
from .results import Speed
from .rig import PROGRAMS, REQUEST
from .servers import Server


@dataclass(frozen=True)
class Load:
    name: str
    clients: int
    pipeline: int
    calls: int
    request: str = REQUEST
    options: tuple[str, ...] = ()  # In these, __rand_int__ becomes a random number.

    def run(self, server: Server, under: Command = ()) -> Speed:
        output = output_of([*under, "redis-benchmark", "--csv", "-s", server.socket,
                            "-c", self.clients, "-P", self.pipeline, "-n", self.calls,
                            *(["-r", str(2**31 - 1)] if self.options else []),
                            *server.echo, self.request, *self.options])
        # It gives up at the first error reply, so a refusal never counts as a call.
        # The first field is the command, which it does not escape.
        rows = [",".join(line.split(",")[-7:]) for line in output.splitlines()]
        report = next(csv.DictReader(rows), None)
        if report is None:
            raise Failure(f"redis-benchmark gave up on {server.name}")
        return Speed(per_second=float(report["rps"]), p50_ms=float(report["p50_latency_ms"]),
                     p99_ms=float(report["p99_latency_ms"]))


SINGLE = Load("1 client", clients=1, pipeline=1, calls=20_000)
CONCURRENT = Load("16 clients", clients=16, pipeline=1, calls=32_000)
PIPELINED = Load("16 clients pipelining 16", clients=16, pipeline=16, calls=51_200)


def wrk_command(url: str, connections: int, seconds: int) -> Command:
    return ["wrk", "--threads", 1, "--connections", connections, "--duration", f"{seconds}s",
            "--script", PROGRAMS / "wrk_report.lua", url]


def wrk(url: str, connections: int = 16, seconds: int = 1) -> Speed:
    output = output_of(wrk_command(url, connections, seconds))
    report = json.loads(output.splitlines()[-1])
    expect(f"failed requests to {url}", report.pop("failures"), 0)
    return Speed(**report)
