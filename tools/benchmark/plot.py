"""One picture of how far each figure is from its target."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from .results import Row
from .table import number

MET, MISSED = "#2166ac", "#d6604d"


def margins(row: Row) -> list[float]:
    """By what factor each round beats the target. Empty where a zero leaves that undefined."""
    target = row.target
    if target is None or target.bound == 0 or min(row.judged) <= 0:
        return []
    return [value / target.bound if target.at_least else target.bound / value
            for value in row.judged]


def plot(rows: Sequence[Row], path: Path) -> None:
    rows = [row for row in rows if margins(row)]
    figure = Figure(figsize=(8, 0.9 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for line, row in enumerate(rows):
        rounds, colour = margins(row), MISSED if row.missed else MET
        axes.hlines(line, min(rounds), max(rounds), color=colour, alpha=0.4, linewidth=3)
        axes.plot(median(rounds), line, "X" if row.missed else "o", color=colour, markersize=6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda x, _: "target" if x == 1 else f"{number(x)}×")
    axes.set_xlabel("margin over the target: median and range, further right is better", fontsize=8)
    axes.set_yticks(range(len(rows)), [caption(row) for row in rows])
    axes.set_ylim(len(rows), -1)
    axes.tick_params(labelsize=8, length=0)
    axes.grid(color="0.92")
    axes.spines[:].set_visible(False)
    # Text kept as text makes the file a fraction of the size.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "procpool"}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def caption(row: Row) -> str:
    return f"{row.label}, against {row.peer}" if row.target and row.target.relative else row.label
