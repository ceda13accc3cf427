"""What this build costs against the one that --baseline names, beyond plain calls to cat."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from .. import servers
from ..load import CONCURRENT, SINGLE
from ..process import one_core
from ..results import Result, compare_speeds, ratio_at_least
from ..rig import PROGRAMS, REQUEST, Rig
from .functions import function_pool
from .http import ECHO, function, race


def functions(rig: Rig) -> Iterator[Result]:
    """a trivial function against the build that --baseline names, on the socket and over HTTP"""
    rig.need("redis-benchmark")
    rig.enter_context(one_core())
    rigs = rig, rig.of_baseline()
    pools = [function_pool(each, "functions.py:echo") for each in rigs]
    for load in (SINGLE, CONCURRENT):
        run = replace(load, request=json.dumps(REQUEST)).run
        ours, theirs = rig.interleave(*(partial(run, pool) for pool in pools))
        yield from compare_speeds(f"A function, {load.name}", ratio_at_least(1), ours,
                                  "the baseline", theirs)
    port, other = (function(each, "functions.py:echo") for each in rigs)
    yield from race(rig, "HTTP, a function", ECHO, port, "the baseline", 0.95, other)


def loop(rig: Rig) -> Iterator[Result]:
    """a loop whose calls take 1 ms, against the same"""
    rig.need("redis-benchmark")
    pools = [servers.checked(servers.procpool(each, "--", sys.executable, PROGRAMS / "working.py",
                                              size=1)) for each in (rig, rig.of_baseline())]
    for load in (SINGLE, CONCURRENT):
        run = replace(load, calls=1000).run
        ours, theirs = rig.interleave(*(partial(run, pool) for pool in pools))
        yield from compare_speeds(f"A loop of 1 ms, {load.name}", ratio_at_least(0.97), ours,
                                  "the baseline", theirs)
