"""Puts files into the worker's folder, and gets them out. Strangers chose the names, and their code
may have left anything there, so no link is followed."""
from __future__ import annotations

import binascii
import contextlib
import os
import stat
from collections.abc import Iterator

MAX_NAME, MAX_PATH = 255, 1024
MAX_GOT = 32 << 20  # For one request.
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def is_inside(name: str) -> bool:
    try:
        path = name.encode()
    except UnicodeError:
        return False
    return len(path) <= MAX_PATH and b"\0" not in path and all(
        part not in (b"", b".", b"..") and len(part) <= MAX_NAME for part in path.split(b"/"))


def base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    @contextlib.contextmanager
    def parent_of(self, name: str, make: bool) -> Iterator[tuple[int, bytes]]:
        """The open folder that holds the file, and the file's name there."""
        *folders, last = name.encode().split(b"/")
        parent = os.open(self.path, FOLDER)
        try:
            for folder in folders:
                if make:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                above, parent = parent, os.open(folder, FOLDER, dir_fd=parent)
                os.close(above)
            yield parent, last
        finally:
            os.close(parent)

    def put(self, name: str, data: bytes) -> None:
        with self.parent_of(name, make=True) as (parent, last):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(last, dir_fd=parent)
            mode = 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            with open(os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent),
                      "wb") as file:
                file.write(data)

    def get(self, name: str, most: int) -> bytes | None:
        """None if it is too large. Raises OSError unless it is a plain file."""
        with self.parent_of(name, make=False) as (parent, last):
            fd = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode):
                raise FileNotFoundError(name)
            return os.read(fd, found.st_size) if found.st_size <= most else None
        finally:
            os.close(fd)

    def get_all(self, names: list[str]) -> dict[str, str | None]:
        """In base64. A missing file is left out, and one that is too large is None."""
        files: dict[str, str | None] = {}
        room = MAX_GOT
        for name in names:
            with contextlib.suppress(OSError):
                data = self.get(name, room)
                files[name] = None if data is None else base64(data)
                room -= len(data or b"")
        return files
