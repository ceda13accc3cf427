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
    peer: str = ""  # Or whichever was the fastest.


COMPARISONS = [
    Comparison("Executor: 10,000 small tasks", "executor",
               "Executor, 10,000 tasks, against the best"),
    Comparison("Executor: one task at a time", "executor", "Executor, one task at a time"),
    Comparison("Executor: a frame of 100 MB, there and back", "executor-large",
               "Executor, 100 MB frame, there and back"),
    Comparison("Executor: a new worker for each task, with pandas", "executor-start",
               "Executor, a fresh worker with pandas for each task"),
    Comparison("Executor: from its start to a first result", "executor-start",
               "Executor, to the first result"),
    Comparison("Sandbox: a small solution", "sandbox-solutions",
               "Each of 500 small solutions"),
    Comparison("Sandbox: a small solution with pandas", "sandbox-solutions",
               "Each of 500 small solutions with pandas"),
    Comparison("Sandbox: a new lease's first result", "sandbox-jupyter",
               "From no lease to a first result, with pandas and matplotlib"),
    Comparison("Sandbox: a small step on a lease", "sandbox-jupyter", "A trivial step on a lease"),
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
    Comparison("Short lines through a Python function", "map-function", "map --function",
               "Pool.imap"),
    Comparison("Short lines through a Python function", "map-function", "map --function",
               "Pool.imap, chunks of 1,000"),
    Comparison("Short lines through a Python loop, --batch 1000", "map-batch",
               "map --batch 1000, a million lines", "Pool.imap, chunks of 1,000"),
    Comparison("Calls to cat from 16 clients", "calls-poolboy", "CALL, 16 clients", "poolboy"),
    Comparison("A PHP hello world, --listen", "php-listen", "One listener, hello world",
               "php-fpm"),
    Comparison("A PHP hello world, --gateway", "php-gateway", "Gateway, hello world", "php-fpm"),
]


def select(rows: Sequence[Row]) -> list[tuple[str, Row]]:
    """Each job that was measured, with its row."""
    return [(each.job, row) for each in COMPARISONS for row in rows
            if row.label == each.label and each.peer in ("", row.peer)]


def advantages(row: Row) -> list[float]:
    """How many times better procpool did in each round. More is better only of a rate."""
    return row.ratios if row.unit.endswith("/s") else [1 / ratio for ratio in row.ratios]


def markdown(rows: Sequence[Row]) -> str:
    return table(["Job", "procpool", "Instead of", "Its figure", "Times better"], (
        [job, f"{number(median(row.ours))} {row.unit}", row.peer,
         f"{number(median(row.theirs))} {row.unit}", summary(advantages(row))]
        for job, row in select(rows)))
