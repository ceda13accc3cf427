"""The supervisor under test, in a directory of its own."""

import os
import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import Self

from . import pools, worker
from .checks import PATIENCE
from .processes import Family


class Rig:
    def __init__(self, binary: Path, directory: Path) -> None:
        self.directory = directory
        self.socket = directory / "main.sock"
        self.admin_socket = directory / "main.sock.admin"
        self.journal = directory / "journal"
        self.temp = directory / "tmp"
        self.family = Family(str(directory))
        self._log: deque[bytes] = deque(maxlen=20)

        self.journal.touch()
        self.temp.mkdir()
        config = directory / "pools.toml"
        config.write_text(pools.settings(directory, self.journal))
        reports = f"log_path={directory}/sanitizer"
        self.process = subprocess.Popen(
            [binary, "serve", "--config", config, "--socket", self.socket],
            stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True,
            env={"PATH": os.defpath, "TMPDIR": str(self.temp), "ASAN_OPTIONS": reports,
                 "UBSAN_OPTIONS": f"{reports}:print_stacktrace=1", **self.family.environment})
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.family.kill_all()
        self._log_reader.join(PATIENCE)

    def end_of_log(self) -> str:
        return b"".join(self._log).decode(errors="replace")

    def sanitizer_reports(self) -> str:
        return "".join(path.read_text() for path in self.directory.glob("sanitizer*"))

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def resident_kib(self) -> int:
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") // 1024

    def _read_log(self) -> None:
        """Keeps only the end, since the floods of a long run come to gigabytes."""
        assert self.process.stderr
        with self.process.stderr as lines:
            self._log.extend(line for line in lines if worker.FLOOD[:12] not in line)
