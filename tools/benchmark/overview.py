"""The comparisons that a user would ask for, which docs/performance.md shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .results import Row
from .table import number, summary, table


@dataclass(frozen=True)
class Comparison:
    job: str
    measure: str
    label: str  # With `peer`, it picks one row of the measure.
    peer: str


COMPARISONS = [
    Comparison("A small Python function over HTTP", "http-flask",
               "HTTP, a function, to gunicorn", "gunicorn with Flask"),
    Comparison("A small Python function over HTTP", "http-granian",
               "HTTP, a function, to granian, 16 connections", "granian"),
    Comparison("A small Python function over HTTP", "http-fastapi",
               "HTTP, a function, to FastAPI", "FastAPI on uvicorn"),
    Comparison("An echo of 1 MB over HTTP", "large-granian", "HTTP, an echo of 1 MB", "granian"),
    Comparison("An echo of 1 MB over HTTP", "large-fastapi", "HTTP, an echo of 1 MB",
               "FastAPI on uvicorn"),
    Comparison("An async function that waits 20 ms", "http-async",
               "HTTP, an async function, 200 connections", "uvicorn"),
    Comparison("A fresh, confined pandas process for each call", "sandbox-fork",
               "A call to a fresh, confined fork of a pandas function",
               "bubblewrap and a cold Python"),
    Comparison("A scikit-learn model over HTTP, --batch 64", "http-forest",
               "HTTP, a forest", "gunicorn with Flask"),
    Comparison("Memory of 8 workers of a model, --preload", "fork-model",
               "PSS of 8 scikit-learn workers, preloaded", "gunicorn --preload"),
    Comparison("One file through black, --preload", "fork-filter",
               "procpool call to a preloaded black", "running black"),
    Comparison("100 Word documents to PDF", "office-pdf",
               "map --preset office-pdf, 100 documents", "soffice --convert-to for each"),
    Comparison("100 HTML pages to PDF", "html-pdf",
               "map --preset html-pdf, 100 documents", "a Chromium for each"),
    Comparison("Short lines through Python, one at a time", "map",
               "map, a million lines", "Pool.imap"),
    Comparison("Short lines through Python, --batch 1000", "map-batch",
               "map --batch 1000, a million lines", "Pool.imap, chunks of 1,000"),
    Comparison("Calls to cat from 16 clients", "calls-poolboy", "CALL, 16 clients", "poolboy"),
    Comparison("A PHP hello world, --listen", "php-listen", "One listener, hello world",
               "php-fpm"),
    Comparison("A PHP hello world, --gateway", "php-gateway", "Gateway, hello world", "php-fpm"),
]


def select(rows: Sequence[Row]) -> list[tuple[str, Row]]:
    """Each job that was measured, with its row."""
    return [(each.job, row) for each in COMPARISONS for row in rows
            if (row.label, row.peer) == (each.label, each.peer)]


def advantages(row: Row) -> list[float]:
    """How many times better procpool did in each round. More is better only of a rate."""
    return row.ratios if row.unit.endswith("/s") else [1 / ratio for ratio in row.ratios]


def markdown(rows: Sequence[Row]) -> str:
    return table(["Job", "procpool", "Instead of", "Its figure", "Times better"], (
        [job, f"{number(median(row.ours))} {row.unit}", row.peer,
         f"{number(median(row.theirs))} {row.unit}", summary(advantages(row))]
        for job, row in select(rows)))
