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
PLAIN_FAULTS = (*STDIO_FAULTS, "debug", "late-stray", "late-double")
NONCE_FAULTS = (*STDIO_FAULTS, "stray", "late-stray", "late-double")
BATCH_FAULTS = (*PLAIN_FAULTS, "killed")
FUNCTION_FAULTS = (*(fault for fault in COMMON_FAULTS if fault != "exit"),
                   "stray", "raise", "killed")
ASYNC_FAULTS = ("crash", "hang", "stray", "raise", "killed", "deaf")
ALL_FAULTS = (*NONCE_FAULTS, "debug", "killed", "raise", "deaf")


@dataclass(frozen=True)
class Pool:
    """One that runs worker.py, so that the ledger can judge it, and that chaos may strike."""

    faults: tuple[str, ...]
    settings: str
    has_gateway: bool = False
    stdio: bool = True
    batch: int = 1
    shared: bool = False  # Its workers have several borrowers at once.
    listens: bool = False  # What stands for its gateway is a listener that the workers share.
    script: str | None = "line"  # The argument of worker.py, unless the settings name a function.


def quoted(value: object) -> str:
    """As TOML."""
    return json.dumps(value, ensure_ascii=False)


POOLS = {
    "line": Pool(PLAIN_FAULTS, has_gateway=True, settings=f"""
        max-reply = {worker.MAX_REPLY}
        overflow-linger = "200ms"
    """),
    "nonce": Pool(NONCE_FAULTS, script="nonce", settings=f"""
        max-reply = {worker.MAX_REPLY}
        suffix = ' %{{nonce}}\\n'
        until = '\\nEND%{{nonce}}\\n'
        ready-output = "^ready"
        strategy = "lifo"
        max-uses = 200
    """),
    "batch": Pool(BATCH_FAULTS, batch=8, settings=f"""
        max-reply = {worker.MAX_REPLY}
    """),
    "function": Pool(FUNCTION_FAULTS, batch=8, script=None, settings=f"""
        function = {quoted(f"{Path(__file__).with_name('function.py')}:answer")}
        interpreter = {quoted(sys.executable)}
        data = "bytes"
    """),
    "async": Pool(ASYNC_FAULTS, shared=True, script=None, settings=f"""
        function = {quoted(f"{Path(__file__).with_name('function.py')}:answer_beside_others")}
        interpreter = {quoted(sys.executable)}
        data = "bytes"
        concurrency = 8
    """),
    "preloaded": Pool(PLAIN_FAULTS, settings=f"""
        max-reply = {worker.MAX_REPLY}
        preload-anyway = true  # Its forks share the logbook, which is open for appending.
        max-uses = 50
    """),
    "server": Pool(COMMON_FAULTS, has_gateway=True, stdio=False, script="server", settings="""
        worker-socket = "systemd"
        ready-output = "^ready"
        overflow-linger = "200ms"
    """),
    "shared": Pool(COMMON_FAULTS, has_gateway=True, stdio=False, shared=True, script="threads",
                   settings="""
        worker-socket = "systemd"
        ready-output = "^ready"
        concurrency = 2
        # A lease that times out beside another caller leaves its worker running, and procpool
        # cannot close a connection that went straight to that.
        max-age = "4s"
    """),
    "listen": Pool(COMMON_FAULTS, has_gateway=True, stdio=False, listens=True, script="server",
                   settings="""
        worker-socket = "systemd"
        ready-output = "^ready"
        max-age = "4s"  # Nothing else ends a worker that hangs, since procpool cannot see that.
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
"""
LISTEN_SETTINGS = f"""
    size = {SIZE}
    start-timeout = "3s"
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
LIAR_SETTINGS = f"""
    function = {quoted(f"{Path(__file__).with_name('liar.py')}:lie")}
    interpreter = {quoted(sys.executable)}
    data = "text"
    sandbox = true
    size = 0
    max-overflow = 2
    wait-timeout = "forever"
    call-timeout = "1s"
"""
HASTY_SETTINGS = f"""
    function = {quoted(f"{Path(__file__).with_name('hasty.py')}:answer")}
    interpreter = {quoted(sys.executable)}
    data = "text"
    size = 2
    wait-timeout = "forever"
    call-timeout = "1s"
"""

STDIO = tuple(name for name, pool in POOLS.items() if pool.stdio)
BATCHED = tuple(name for name, pool in POOLS.items() if pool.batch > 1)
LEASED = tuple(name for name, pool in POOLS.items() if not pool.listens)
ALL_POOLS = (*POOLS, *NEIGHBOURS, "liars", "hasty")


def settings(directory: Path, logbook: Path, mark: dict[str, str]) -> str:
    lines = [f"max-buffered = {MAX_BUFFERED}", 'stop-timeout = "100ms"',
             f"http = '{http_door(directory)}'", f"keep-file = '{directory / 'kept.db'}'"]
    for name, pool in POOLS.items():
        lines += [f"[pools.{name}]", f"env.LOGBOOK = {quoted(str(logbook))}",
                  LISTEN_SETTINGS if pool.listens else COMMON_SETTINGS, pool.settings]
        if pool.stdio:
            lines += ['exit-timeout = "3s"', f"batch = {pool.batch}", 'keep-results = "60s"',
                      'lease-idle = "300ms"']
        if pool.script:
            command = [sys.executable, "-ISB", worker.__file__, pool.script]
            lines.append(f"command = {quoted(command)}")
        if pool.has_gateway:
            key = "listen" if pool.listens else "gateway"
            lines.append(f"{key} = '{gateway(directory, name)}'")
    for name, own_settings in NEIGHBOURS.items():
        lines += [f"[pools.{name}]", NEIGHBOUR_SETTINGS, own_settings]
    lines += ["[pools.hasty]", HASTY_SETTINGS, f"env.RUNS = '{runs_of_liars(directory)}'"]
    lines += ["[pools.liars]", LIAR_SETTINGS, f"allow-write = '{runs_of_liars(directory)}'"]
    variables = {"RUNS": str(runs_of_liars(directory)), **mark}
    lines += [f"env.{name} = {quoted(value)}" for name, value in variables.items()]
    return "\n".join(lines)


def runs_of_liars(directory: Path) -> Path:
    return directory / "runs"


def http_door(directory: Path) -> Path:
    return directory / "http.sock"


def gateway(directory: Path, pool: str) -> Path:
    return directory / f"{pool}.sock"
