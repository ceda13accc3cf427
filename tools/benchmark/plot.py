"""The overview as one picture."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from .overview import advantages, select
from .results import Row

AHEAD, BEHIND = "#2166ac", "#d6604d"


def plot(rows: Sequence[Row], path: Path) -> None:
    jobs = select(rows)
    figure = Figure(figsize=(8, 0.7 + 0.4 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for line, (_, row) in enumerate(jobs):
        rounds = advantages(row)
        middle = median(rounds)
        axes.barh(line, middle - 1, left=1, height=0.6, color=AHEAD if middle >= 1 else BEHIND)
        axes.hlines(line, min(rounds), max(rounds), color="black", linewidth=1)
        figure_text = f"{middle:.2g}×" if middle < 10 else f"{middle:.0f}×"
        axes.text(max(1, *rounds) * 1.06, line, figure_text, va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=4)
    axes.set_xlim(0.3, 1.5 * max((max(advantages(row)) for _, row in jobs), default=1))
    axes.xaxis.set_major_formatter(lambda x, _: "the same" if x == 1 else f"{x:g}×")
    axes.set_xlabel("how many times better procpool does: median and range", fontsize=9)
    axes.set_yticks(range(len(jobs)), [f"{job}\nagainst {row.peer}" for job, row in jobs])
    axes.set_ylim(len(jobs) - 0.4, -0.6)
    axes.tick_params(labelsize=9, length=0)
    axes.spines[:].set_visible(False)
    # Text kept as text makes the file a fraction of the size.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "procpool"}):
        figure.savefig(path, metadata={"Date": None})
