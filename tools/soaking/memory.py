"""Whether the supervisor's resident memory, sampled at even intervals, is bounded and flat."""

from collections.abc import Sequence

from .checks import require

SHORTEST_JUDGED_RUN = 300  # In seconds. Sooner than this, buffers are still finding their size.

# In MiB. Far above --max-buffered, since it is meant to catch a runaway, not to measure.
CEILING, SANITIZED_CEILING = 64, 320


def require_bounded(peak_kib: int, sanitized: bool) -> None:
    ceiling = SANITIZED_CEILING if sanitized else CEILING
    require(peak_kib <= ceiling * 1024, f"memory reached {peak_kib // 1024} MiB, past {ceiling}")


def floors(samples: Sequence[int], parts: int) -> list[int]:
    """The least in each equal part of the run. Hoarders come and go, but a leak raises this."""
    parts = min(parts, len(samples))
    return [min(samples[len(samples) * part // parts:len(samples) * (part + 1) // parts])
            for part in range(parts)]


def require_flat(samples_kib: Sequence[int]) -> None:
    _warming_up, early, _, late = floors(samples_kib, 4)
    # The allocator alone moves it by a megabyte or so.
    require(late - early <= max(2048, early // 10),
            f"memory grew from {early} KiB in the second quarter to {late} KiB in the last")
