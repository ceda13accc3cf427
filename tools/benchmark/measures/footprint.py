"""What procpool costs when there is next to nothing to do."""

import time
from collections.abc import Iterator

from rigging import procfs

from .. import servers
from ..results import Result, Row, at_most
from ..rig import Rig

SETTLE_SECONDS = 2
WATCH_SECONDS = 10


def idle_supervisor(rig: Rig) -> Iterator[Result]:
    """memory and wake-ups of an idle supervisor, beside php-fpm's master

    One long watch instead of rounds: a median of short ones would miss a rare timer.
    """
    pool, fpm = servers.cat_pool(rig).process.pid, servers.php_fpm(rig).process.pid
    time.sleep(SETTLE_SECONDS)  # A worker's first second is still watched for a failed start.
    ours, theirs = procfs.wakeups(pool), procfs.wakeups(fpm)
    time.sleep(WATCH_SECONDS)
    yield Row("Idle supervisor's memory", "MiB", at_most(8), [procfs.resident_kib(pool) / 1024],
              "php-fpm", [procfs.resident_kib(fpm) / 1024])
    yield Row("Idle supervisor's wake-ups", f"in {WATCH_SECONDS} s", at_most(0),
              [procfs.wakeups(pool) - ours], "php-fpm", [procfs.wakeups(fpm) - theirs])
