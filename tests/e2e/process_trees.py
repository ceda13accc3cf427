"""What /proc tells of a worker that is several processes."""
import contextlib
import os
from pathlib import Path


def descendants(pid):
    """Sandbox.processes would miss those of Chromium, which writes over its environment."""
    children = set()
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children.update(map(int, path.read_text().split()))
    return children.union(*map(descendants, children))


def sockets_of(pids, table):
    """The rows of /proc/net/TABLE that the processes hold."""
    held = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    held.add(os.readlink(descriptor))
    rows = [line.split() for line in Path("/proc/net", table).read_text().splitlines()[1:]]
    return [row for row in rows if f"socket:[{row[6 if table == 'unix' else 9]}]" in held]


def unix_sockets_of(pids):
    """The paths that the processes have bound."""
    return [" ".join(row[7:]) for row in sockets_of(pids, "unix") if len(row) > 7]
