"""What the tests of map share: the same run on a private pool and on a running one."""
import contextlib
import sqlite3
import subprocess

import pytest
from harness import PUPPET, eventually

either_pool = pytest.mark.parametrize("kind", ["private", "running"])


class Mapper:
    def __init__(self, sandbox, kind="private", size=2, worker=("--", *PUPPET)):
        self.sandbox = sandbox
        self.tail = ["-j", size, *worker]
        if kind == "running":
            self.pool = sandbox.serve("--size", size, "--max-overflow", 0, *worker)
            self.tail = []

    def run(self, *flags, lines, status=0, prefix=()):
        return self.sandbox.run(*prefix, "procpool", "map", *flags, *self.tail, status=status,
                                input=lines if isinstance(lines, bytes) else text_of(lines))

    def start(self, *flags, lines, **options):
        """It has a process group of its own, as a job on a terminal has."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        with self.sandbox.write("input", text_of(lines)).open() as stdin:
            return self.sandbox.spawn("procpool", "map", *flags, *self.tail, stdin=stdin,
                                      text=True, start_new_session=True, **options)

    def count(self, note="ran"):
        """How often a puppet has performed `note NAME`."""
        path = self.sandbox.path / note
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def await_count(self, count, note="ran"):
        eventually(lambda: self.count(note) >= count)

    def query(self, statement, journal="done.db"):
        with contextlib.closing(sqlite3.connect(self.sandbox.path / journal, 30)) as database:
            with database:
                return database.execute(statement).fetchall()


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def noted(count, first=0):
    """Lines that note that they ran, and reply with their number."""
    return [f"note ran; {number}" for number in range(first, first + count)]


def small_disk(sandbox, need, size):
    """A prefix for a command, for which `disk` is so small. What it left there goes to `kept`."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    need("unshare", check=[*unshare, "mount", "-t", "tmpfs", "none", "/tmp"])
    (sandbox.path / "disk").mkdir()
    script = f'mount -t tmpfs -o size={size} none disk && "$@"; s=$?; cp -r disk kept; exit $s'
    return [*unshare, "sh", "-c", script, "sh"]
