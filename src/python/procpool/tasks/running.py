"""In an Executor's worker. `load` runs in the template, and the rest in each of its forks.

A request is the task's key and then its pickle, which a large task leaves at the desk instead.
A reply is the result's pickle, or nothing if that is at the desk.
"""
from __future__ import annotations

import contextlib
import functools
import multiprocessing.process
import multiprocessing.resource_tracker
import multiprocessing.spawn
import multiprocessing.util
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

from . import desk, pickling
from .pickling import Raised

DESK_VARIABLE = "PROCPOOL_DESK"
KEY_SIZE = 8
START = b"start"  # The probe, so that the initializer is part of a worker's start.

_address = ""
_setup: dict[str, Any] = {}
_inherited: list[int] = []


def load() -> None:
    """Becomes like the caller, and imports its main module as multiprocessing does."""
    global _address
    _address = os.environ[DESK_VARIABLE]
    with _breaking("the main module could not be imported in a worker"):
        _setup.update(pickle.loads(desk.visit(_address, desk.SETUP)[0]))
        os.environ.clear()
        os.environ.update(_setup["environment"])
        sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
        with _inheriting():
            multiprocessing.spawn.prepare(_setup["preparation"])


def run(request: bytes) -> bytes:
    if request == START:
        _start()
        return b""
    try:
        function, arguments, keywords = _load_task(request)
        result = function(*arguments, **keywords)
    except BaseException as error:
        if os.getpid() != _setup["pid"]:  # The task has forked, and this is its child's end.
            raise
        result = _raised(error)
    try:
        reply, fd = pickling.pack(result)
    except BaseException as error:
        reply, fd = pickling.pack(_raised(error))
    if fd >= 0:
        try:
            if os.getpid() == _setup["pid"]:
                desk.visit(_address, desk.LEAVE + request[:KEY_SIZE], [fd])
        finally:
            os.close(fd)
    return reply


def run_chunk(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def run_chunk_to_its_end(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    results = []
    for arguments in chunk:
        try:
            results.append(function(*arguments))
        except BaseException as error:
            if os.getpid() != _setup["pid"]:
                raise
            results.append(_raised(error))
    return results


class Inherited:
    """A descriptor in `initargs`, such as that of a Queue."""

    def __init__(self, index: int) -> None:
        self.index = index

    def detach(self) -> int:
        return _inherited[self.index]


def _raised(error: BaseException) -> Raised:
    """Without our own frame, which would also keep the task's arguments alive in a cycle."""
    return Raised(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))


def _load_task(request: bytes) -> Any:
    try:
        if len(request) > KEY_SIZE:
            return pickle.loads(request[KEY_SIZE:])
        return pickling.unpack(desk.visit(_address, desk.TAKE + request)[1][0])
    except AttributeError as error:
        raise _explained(error) from None


def _explained(error: AttributeError) -> AttributeError:
    if not any(f"module '{name}'" in str(error) for name in pickling.MAIN):
        return error
    return AttributeError(f"{error}; " + (
        "a worker does not see what is defined under `if __name__ == '__main__':`"
        if _setup["main_by_name"] else pickling.NEEDS_CLOUDPICKLE))


def _start() -> None:
    _setup["pid"] = os.getpid()
    output, errors, tracker, sentinel, *_inherited[:] = desk.visit(_address, desk.STREAMS)[1]
    for fd, own, stream in ((output, 1, sys.__stdout__), (errors, 2, sys.__stderr__)):
        os.dup(own)  # The supervisor's pipe stays open.
        os.dup2(fd, own)
        os.close(fd)
        if stream:  # A line in one write, so that the lines of two workers do not mix.
            stream.reconfigure(line_buffering=True, write_through=False)
    _become_child(tracker, sentinel)
    with _breaking("the initializer failed"):
        with _inheriting():
            try:
                initializer, arguments = pickle.loads(_setup.pop("initializer"))
            except AttributeError as error:
                raise _explained(error) from None
        if initializer:
            _initialize(initializer, arguments)


def _become_child(tracker: int, sentinel: int) -> None:
    """Of the caller, as far as multiprocessing can tell. It has no public way to say so."""
    process: Any = multiprocessing.process
    util: Any = multiprocessing.util
    process.current_process().name = f"Process-{os.getpid()}"
    process.current_process()._identity = (os.getpid(),)
    process._parent_process = process._ParentProcess(*_setup["parent"], sentinel)
    # With a tracker of its own, a worker's end would remove the SharedMemory that it had used.
    getattr(multiprocessing.resource_tracker, "_resource_tracker")._fd = tracker
    util._finalizer_registry.clear()
    util._run_after_forkers()


def _initialize(initializer: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    inner = initializer.func if isinstance(initializer, functools.partial) else initializer
    names = getattr(inner, "__globals__", {})
    before = dict(names)
    initializer(*arguments)
    if names.get("__name__") in pickling.MAIN:
        pickling.initialized.update((name, value) for name, value in names.items()
                                    if name not in before or before[name] is not value)


@contextlib.contextmanager
def _inheriting() -> Iterator[None]:
    """Meanwhile multiprocessing, and so an Executor, refuses to start a process."""
    setattr(multiprocessing.process.current_process(), "_inheriting", True)
    try:
        yield
    finally:
        delattr(multiprocessing.process.current_process(), "_inheriting")


@contextlib.contextmanager
def _breaking(what: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        summary = traceback.format_exception_only(type(error), error)[-1].strip()
        text = f"{what}: {summary}\n{traceback.format_exc()}"
        desk.visit(_address, desk.BROKEN + text.encode(errors="backslashreplace"))
        raise
