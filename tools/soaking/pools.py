"""The pools under test, and the ways in which their workers can be told to misbehave."""

import json
import sys
from pathlib import Path

from . import worker

SIZE, MAX_OVERFLOW = 3, 2

# Each is an act of worker.py.
COMMON_FAULTS = ("crash", "exit", "hang", "flood", "orphan", "setsid", "daemon", "litter")
STDIO_FAULTS = (*COMMON_FAULTS, "double", "oversize", "close-stdout")
# Only a nonce keeps these from shifting the replies.
ALL_FAULTS = (*STDIO_FAULTS, "stray", "late-stray", "late-double")
FAULTS = {"line": STDIO_FAULTS, "nonce": ALL_FAULTS, "server": COMMON_FAULTS}
POOLS = tuple(FAULTS)


def settings(directory: Path, journal: Path) -> str:
    def command(pool: str) -> str:
        return json.dumps([sys.executable, "-ISB", worker.__file__, pool, str(journal)],
                          ensure_ascii=False)

    # The time limits are short, so that hung and stopped workers do not bring the run to a halt.
    return f"""
        size = {SIZE}
        max-overflow = {MAX_OVERFLOW}
        wait-timeout = "1s"
        call-timeout = "500ms"
        lease-timeout = "1s"
        drain-timeout = "40ms"
        start-timeout = "3s"
        stop-timeout = "100ms"

        [pools.line]
        command = {command("line")}
        max-reply = {worker.MAX_REPLY}
        gateway = '{gateway(directory, "line")}'
        overflow-linger = "200ms"

        [pools.nonce]
        command = {command("nonce")}
        max-reply = {worker.MAX_REPLY}
        suffix = ' %{{nonce}}\\n'
        until = '\\nEND%{{nonce}}\\n'
        ready-output = "^ready"
        strategy = "lifo"
        max-uses = 200

        [pools.server]
        command = {command("server")}
        worker-socket = "systemd"
        gateway = '{gateway(directory, "server")}'
        ready-output = "^ready"
        overflow-linger = "200ms"
    """


def gateway(directory: Path, pool: str) -> Path:
    return directory / f"{pool}.sock"
