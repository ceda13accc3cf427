"""Whether the supervisor's resident memory is bounded and flat."""

import asyncio

from .checks import require
from .load import Load
from .rig import Rig

SHORTEST_JUDGED_RUN = 300  # In seconds. Sooner than this, buffers are still finding their size.

# In MiB. Far above --max-buffered, since it is meant to catch a runaway, not to measure.
CEILING, SANITIZED_CEILING = 64, 320

# Under load the supervisor keeps freed memory, in which a leak could hide. It gives that back
# within two seconds of the last large message, so the load stops now and then.
RESTS, SECONDS_OF_REST = 8, 4


class MemoryWatch:
    def __init__(self, rig: Rig, load: Load, seconds: int) -> None:
        self.peak_kib = 0
        self.at_rest_kib: list[int] = []
        self._rig = rig
        self._load = load
        self._judged = seconds >= SHORTEST_JUDGED_RUN
        self._between_rests = seconds / (RESTS + 1)

    async def tick(self, elapsed: float) -> None:
        self.peak_kib = self._rig.peak_kib()
        ceiling = SANITIZED_CEILING if self._rig.sanitized else CEILING
        require(self.peak_kib <= ceiling * 1024,
                f"memory reached {self.peak_kib // 1024} MiB, past {ceiling}")
        if self._judged and elapsed >= self._between_rests * (len(self.at_rest_kib) + 1):
            async with self._load.paused():
                await asyncio.sleep(SECONDS_OF_REST)
                self.at_rest_kib.append(self._rig.resident_kib())

    def require_flat(self) -> None:
        if not self._judged:
            return
        early, late = min(self.at_rest_kib[1:3]), min(self.at_rest_kib[-2:])
        # The allocator alone moves it by a megabyte or so.
        require(late - early <= max(2048, early // 10),
                f"memory at rest grew from {early} KiB to {late} KiB")
