"""The memory that a runner shares with procpool. worker/launching/runner_memory.hpp lays it out."""
from __future__ import annotations

import mmap
from typing import Any

MEMORY = 5
CONTROL_START, MESSAGE_START = 256 << 10, 320 << 10
WITHDRAWN, BEGUN, ROOM = range(3)
LARGE = 32 << 10  # A shorter message is as quick in the pipe.


class Memory:
    """Each part is mapped at its first use, so a template maps none, and most workers little."""

    def __init__(self) -> None:
        self.control: Any = None
        self.room: Any = b""

    def numbers(self) -> Any:
        if self.control is None:
            self.control = memoryview(mmap.mmap(MEMORY, 24, offset=CONTROL_START)).cast("Q")
        return self.control

    def room_for(self, length: int) -> bool:
        """False if procpool has not made so much room, or our address space has none."""
        try:
            size = self.numbers()[ROOM]
            if len(self.room) < length <= size:
                self.room = mmap.mmap(MEMORY, size, offset=MESSAGE_START)
            return bool(length <= size)
        except (OSError, ValueError):
            return False

    def get(self, length: int) -> bytes:
        if not self.room_for(length):
            raise MemoryError(f"a request of {length} bytes cannot be mapped")
        request: bytes = self.room[:length]
        return request

    def put(self, reply: bytes) -> bool:
        if not self.room_for(len(reply)):
            return False
        self.room[:len(reply)] = reply
        return True
