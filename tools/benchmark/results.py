"""What measures produce, and how a target is judged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Target:
    bound: float
    at_least: bool
    relative: bool  # Whether it bounds the ratio to the peer, or procpool's own figure.

    def holds_for(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound


def ratio_at_least(bound: float) -> Target:
    return Target(bound, at_least=True, relative=True)


def ratio_at_most(bound: float) -> Target:
    return Target(bound, at_least=False, relative=True)


def at_most(bound: float) -> Target:
    return Target(bound, at_least=False, relative=False)


@dataclass(frozen=True)
class Row:
    """One comparison. Each side has a figure per round."""

    label: str
    unit: str
    target: Target | None
    ours: Sequence[float]
    peer: str = ""
    theirs: Sequence[float] = ()

    @property
    def ratios(self) -> list[float]:
        """Taken round by round, so that a slow spell of the machine cancels out."""
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs) if theirs]

    @property
    def judged(self) -> Sequence[float]:
        return self.ratios if self.target and self.target.relative else self.ours

    @property
    def missed(self) -> bool:
        """Judged as it is printed, so that the verdict never contradicts the figure beside it."""
        return self.target is not None and not self.target.holds_for(rounded(median(self.judged)))


@dataclass(frozen=True)
class Speed:
    per_second: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Latency:
    label: str
    server: str
    p50_ms: Sequence[float]
    p99_ms: Sequence[float]


Result = Row | Latency


def compare_speeds(label: str, target: Target | None, ours: Sequence[Speed], peer: str,
                   theirs: Sequence[Speed]) -> Iterator[Result]:
    yield Row(label, "calls/s", target, [speed.per_second for speed in ours],
              peer, [speed.per_second for speed in theirs])
    for server, speeds in (("procpool", ours), (peer, theirs)):
        yield Latency(label, server, [s.p50_ms for s in speeds], [s.p99_ms for s in speeds])


def rounded(value: float) -> float:
    """To three significant digits, which is already more than a shared machine repeats."""
    return float(f"{value:.3g}")
