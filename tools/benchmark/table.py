"""Results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

from .results import Latency, Row, rounded

LEGEND = "Medians over the rounds, with the lowest and highest in brackets."


def markdown(rows: Sequence[Row], latencies: Sequence[Latency]) -> str:
    parts = [table(["measure", "unit", "procpool", "against", "its figure", "ratio", "target",
                    "verdict"], map(row_cells, rows))]
    if latencies:
        parts.append(table(["latency", "of", "p50, ms", "p99, ms"], map(latency_cells, latencies)))
    return "\n\n".join([*parts, LEGEND])


def row_cells(row: Row) -> list[str]:
    cells = [row.label, row.unit, summary(row.ours), row.peer, summary(row.theirs),
             summary(row.ratios, "×")]
    if row.target is None:
        return [*cells, "", ""]
    sign = "≥" if row.target.at_least else "≤"
    unit = "×" if row.target.relative else ""
    return [*cells, f"{sign} {number(row.target.bound)}{unit}", "missed" if row.missed else "met"]


def latency_cells(latency: Latency) -> list[str]:
    return [latency.label, latency.server, summary(latency.p50_ms), summary(latency.p99_ms)]


def summary(figures: Sequence[float], unit: str = "") -> str:
    if not figures:
        return ""
    spread = f" ({number(min(figures))}–{number(max(figures))})" if len(figures) > 1 else ""
    return f"{number(median(figures))}{unit}{spread}"


def number(value: float) -> str:
    return f"{rounded(value):,.12g}"


def table(heading: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |"
                     for cells in [heading, ["---"] * len(heading), *lines])
