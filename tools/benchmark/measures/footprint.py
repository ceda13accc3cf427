"""What procpool costs when there is next to nothing to do."""

import json
import shlex
import time
from collections.abc import Iterator
from functools import partial

from .. import servers
from ..checks import expect
from ..process import output_of
from ..results import Result, Row, at_most, ratio_at_most
from ..rig import REQUEST, Rig

SETTLE_SECONDS = 2
WATCH_SECONDS = 10


def idle_supervisor(rig: Rig) -> Iterator[Result]:
    """memory and wake-ups of an idle supervisor, beside php-fpm's master

    One long watch instead of rounds: a median of short ones would miss a rare timer.
    """
    pool, fpm = servers.cat_pool(rig).process, servers.php_fpm(rig).process
    time.sleep(SETTLE_SECONDS)  # A worker's first second is still watched for a failed start.
    ours, theirs = pool.wakeups(), fpm.wakeups()
    time.sleep(WATCH_SECONDS)
    yield Row("Idle supervisor's memory", "MiB", at_most(8), [pool.resident_kib() / 1024],
              "php-fpm", [fpm.resident_kib() / 1024])
    yield Row("Idle supervisor's wake-ups", f"in {WATCH_SECONDS} s", at_most(0),
              [pool.wakeups() - ours], "php-fpm", [fpm.wakeups() - theirs])


def whole_process(rig: Rig) -> Iterator[Result]:
    """procpool call, from exec to exit, against redis-cli making the same call"""
    rig.need("redis-cli")
    pool = servers.cat_pool(rig)
    return race(rig, pool, 1.5, "redis-cli",
                ["redis-cli", "-e", "-s", str(pool.socket), *pool.echo])


def against_baseline(rig: Rig) -> Iterator[Result]:
    """the same with a static binary, against the build that --baseline names"""
    pool = servers.cat_pool(rig)
    return race(rig, pool, 0.5, "the baseline", call_command(rig.of_baseline(), pool))


def call_command(rig: Rig, pool: servers.Server) -> list[str]:
    return [str(rig.procpool), "call", "--socket", str(pool.socket)]


def race(rig: Rig, pool: servers.Server, target: float, peer: str,
         peers_command: list[str]) -> Iterator[Result]:
    rig.need("hyperfine")
    report = rig.directory() / "hyperfine.json"

    def milliseconds(command: list[str]) -> float:
        expect(f"the output of {command[0]}", output_of(command), f"{REQUEST}\n")
        output_of(["hyperfine", "--shell", "none", "--warmup", 5, "--runs", 50,
                   "--export-json", report, shlex.join(command)])
        return float(json.loads(report.read_text())["results"][0]["median"]) * 1000

    ours, theirs = rig.interleave(*(partial(milliseconds, [*command, REQUEST]) for command in
                                    (call_command(rig, pool), peers_command)), rounds=7)
    yield Row("procpool call as a process", "ms", ratio_at_most(target), ours, peer, theirs)
