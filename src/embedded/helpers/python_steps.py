"""The preset python: runs each request as a step of a stranger's Python, and says what it did.

The worker runs no such code itself. Its child does, so that there is a result however that ends.
"""
from __future__ import annotations

import atexit
import contextlib
import importlib
import json
import os
from collections.abc import Iterator
from typing import Any

import python_figures
from python_child import Child, Output
from python_folder import Folder
from python_interpreter import describe
from python_request import Request, read_request

Result = dict[str, Any]

EMPTY: Result = {"status": "ok", "stdout": "", "stderr": "", "truncated": False, "value": None,
                 "error": None, "images": [], "files": {}, "exit_status": None, "signal": None,
                 "seconds": 0, "peak_memory": 0, "state_lost": False}


class Steps:
    """Those of one lease, or the one of a call."""

    def __init__(self) -> None:
        self.folder: Folder | None = None
        self.child: Child | None = None
        self.latest: tuple[str, Result] | None = None  # With its call's id.

    def run(self, request: Request, call: Any) -> Iterator[Result]:
        """Yields the output as it comes, if the request asks for that, and then the result."""
        folder = self.folder = self.folder or Folder(os.environ["TMPDIR"])
        result, output = dict(EMPTY), Output()
        try:
            for name, data in request.files.items():
                folder.put(name, data)
        except OSError as error:  # An earlier step has put something in the way.
            result.update(status="error", error=describe(error, ""))
        else:
            if request.code or request.command:
                child = self.child = self.child or Child(folder.path)
                for _ in child.run(request, call, output, result):
                    late = {"status": "timeout"} if result["status"] == "timeout" else {}
                    yield {**output.take_news(), "truncated": output.truncated, **late}
                if child.ended:
                    self.child, result["state_lost"] = None, True
            else:
                result["exit_status"] = 0
        news = output.take_news(final=True)
        result["truncated"] |= output.truncated
        self.latest = call.id, {**result, **output.whole()}
        yield {**result, **news, "files": folder.get_all(request.get)}

    def end(self) -> None:
        """A worker that has run a step has nothing to save, and an orderly exit takes long."""
        if self.child:
            self.child.kill()
        if self.folder:
            os._exit(0)


steps = Steps()


def line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def run(body: bytes, call: Any) -> bytes | Iterator[bytes]:
    if "again" in call.params:
        wanted = steps.latest and steps.latest[0] == call.params["again"]
        return line(steps.latest[1] if steps.latest and wanted else None)
    results = steps.run(read_request(body, call), call)
    first = next(results)
    if "files" in first:  # It is the result.
        return line(first)
    return in_parts(first, results)


def in_parts(first: Result, rest: Iterator[Result]) -> Iterator[bytes]:
    try:
        yield line(first)
        for each in rest:
            yield line(each)
    finally:  # If its reader has left, the step must still be interrupted, and end.
        for _ in rest:
            pass


def load() -> None:
    python_figures.watch_for_pyplot()
    for name in os.environ.get("IMPORTS", "").replace(",", " ").split():
        importlib.import_module(name)
    with contextlib.suppress(Exception):
        python_figures.warm_up()
    atexit.register(steps.end)


load()
