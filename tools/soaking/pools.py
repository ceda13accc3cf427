"""The pools under test, and the ways in which their workers can be told to misbehave."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from . import worker

SIZE, MAX_OVERFLOW = 3, 2
MAX_BUFFERED = 8 << 20  # Small enough that the load reaches it.

# Each is an act of worker.py.
COMMON_FAULTS = ("crash", "exit", "hang", "flood", "orphan", "setsid", "daemon", "litter")
STDIO_FAULTS = (*COMMON_FAULTS, "double", "oversize", "close-stdout")
# Only a nonce keeps these from shifting the replies.
ALL_FAULTS = (*STDIO_FAULTS, "stray", "late-stray", "late-double")


@dataclass(frozen=True)
class Pool:
    """One that runs worker.py, so that the ledger can judge it, and that chaos may strike."""

    faults: tuple[str, ...]
    settings: str
    has_gateway: bool = False
    stdio: bool = True


POOLS = {
    "line": Pool(STDIO_FAULTS, has_gateway=True, settings=f"""
        max-reply = {worker.MAX_REPLY}
        overflow-linger = "200ms"
    """),
    "nonce": Pool(ALL_FAULTS, settings=f"""
        max-reply = {worker.MAX_REPLY}
        suffix = ' %{{nonce}}\\n'
        until = '\\nEND%{{nonce}}\\n'
        ready-output = "^ready"
        strategy = "lifo"
        max-uses = 200
    """),
    "server": Pool(COMMON_FAULTS, has_gateway=True, stdio=False, settings="""
        worker-socket = "systemd"
        ready-output = "^ready"
        overflow-linger = "200ms"
    """),
}

# The time limits are short, so that hung and stopped workers do not bring the run to a halt.
COMMON_SETTINGS = f"""
    size = {SIZE}
    max-overflow = {MAX_OVERFLOW}
    wait-timeout = "1s"
    call-timeout = "500ms"
    lease-timeout = "1s"
    drain-timeout = "40ms"
    start-timeout = "3s"
    exit-timeout = "3s"
"""

# Pools of other programs. Those that flood have workers only while they are called, so that the
# rest of the run gets its share of the machine.
NEIGHBOURS = {
    "quiet": """
        shell = "exec cat"
        probe = "up"
        size = 1
    """,
    "noisy": """
        shell = "yes >&2 & exec cat"
        probe = "up"
        size = 0
        max-overflow = 4
        overflow-linger = "100ms"
    """,
    "gushing": """
        shell = "echo ready; read request; exec yes"
        ready-output = "^ready"
        until-line = "^END$"
        max-reply = "1M"
        size = 0
    """,
}
NEIGHBOUR_SETTINGS = """
    wait-timeout = "forever"
    call-timeout = "forever"
"""

STDIO = tuple(name for name, pool in POOLS.items() if pool.stdio)
ALL_POOLS = (*POOLS, *NEIGHBOURS)


def settings(directory: Path, journal: Path) -> str:
    lines = [f"max-buffered = {MAX_BUFFERED}", 'stop-timeout = "100ms"']
    for name, pool in POOLS.items():
        command = [sys.executable, "-ISB", worker.__file__, name, str(journal)]
        lines += [f"[pools.{name}]", f"command = {json.dumps(command, ensure_ascii=False)}",
                  COMMON_SETTINGS, pool.settings]
        if pool.has_gateway:
            lines.append(f"gateway = '{gateway(directory, name)}'")
    for name, own_settings in NEIGHBOURS.items():
        lines += [f"[pools.{name}]", NEIGHBOUR_SETTINGS, own_settings]
    return "\n".join(lines)


def gateway(directory: Path, pool: str) -> Path:
    return directory / f"{pool}.sock"
