"""The supervisor under test, in a directory of its own."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self

from rigging import procfs
from rigging.family import Family
from rigging.waiting import PATIENCE

from . import pools, worker
from .checks import Violation


class Rig:
    def __init__(self, binary: Path, directory: Path) -> None:
        self.binary = binary
        self.directory = directory
        self.socket = directory / "main.sock"
        self.admin_socket = directory / "main.sock.admin"
        self.logbook = directory / "logbook"
        self._saved = directory / f"logbook{worker.SAVED_SUFFIX}"
        self.temp = directory / "tmp"
        self.family = Family("PROCPOOL_SOAK", str(directory))
        self.sanitized = b"__asan_init" in binary.read_bytes()
        self.end_of_log = ""  # Known once the `with` block has ended.

        self.logbook.touch()
        self._saved.touch()
        self.temp.mkdir()
        pools.runs_of_liars(directory).mkdir()
        config = directory / "pools.toml"
        config.write_text(pools.settings(directory, self.logbook, self.family.mark))
        reports = f"log_path={directory}/sanitizer"
        self.environment = {
            "PATH": os.defpath, "TMPDIR": str(self.temp),
            # By default it holds back so much freed memory that a runaway could hide in it.
            "ASAN_OPTIONS": f"{reports}:quarantine_size_mb=32",
            "UBSAN_OPTIONS": f"{reports}:print_stacktrace=1"}
        self.process = self.family.start(
            [binary, "serve", "--config", config, "--socket", self.socket], self.environment,
            stderr=subprocess.PIPE, start_new_session=True)
        # The floods of a long run come to gigabytes. Read here, they would slow the clients.
        # The reader is outside the family, since it must outlive the others to print the end.
        assert self.process.stderr
        with self.process.stderr as log:
            self._log_reader = subprocess.Popen(
                ["sh", "-c", 'grep -av -e "$0" -e "output: y$" | tail -n 80', worker.FLOOD[:12]],
                stdin=log, stdout=subprocess.PIPE, start_new_session=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.family.kill_all()
        self.end_of_log = self._log_reader.communicate(timeout=PATIENCE)[0].decode(errors="replace")

    def sanitizer_reports(self) -> str:
        return "".join(path.read_text() for path in self.directory.glob("sanitizer*"))

    def workers_that_saved(self) -> list[int]:
        return [int(pid) for pid in self._saved.read_text().split()]

    def descriptors(self) -> Counter[str]:
        """How many there are of each file, and of each kind that has no path, such as `pipe:`."""
        return Counter(re.sub(r"\[\d+\]$", "", name)
                       for name in procfs.open_files(self.process.pid))

    def resident_kib(self) -> int:
        return self._memory(procfs.resident_kib)

    def peak_kib(self) -> int:
        return self._memory(procfs.peak_kib)

    def _memory(self, read: Callable[[int], int]) -> int:
        try:
            return read(self.process.pid)
        except OSError:
            raise Violation("the supervisor died") from None
