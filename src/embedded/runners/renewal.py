"""What a template does before it is forked, and what each fork makes anew.

forking.py imports this, and the preload shim runs it in a Python program that it has frozen.
"""
from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import sys
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

template_files: list[io.IOBase] = []


def keep_temporary_files() -> None:
    """Or else the first fork to exit would remove them from under all the others."""
    removers = [os.remove, os.unlink, getattr(sys.modules.get("shutil"), "rmtree", None)]
    for remover in filter(None, removers):
        atexit.unregister(remover)
    temporary = getattr(sys.modules.get("tempfile"), "TemporaryDirectory", ())
    finalize: Any = weakref.finalize
    for finalizer, entry in list(finalize._registry.items()):
        owner = entry.weakref()
        if isinstance(owner, temporary):
            setattr(owner, "cleanup", lambda: None)
        if isinstance(owner, temporary) or entry.func in removers:
            finalizer.detach()


def instances(of: Callable[[type], bool]) -> list[Any]:
    """In a fork, only its own. It goes by type, since even isinstance can wake a lazy proxy."""
    everything = gc.get_objects()
    kinds = set(filter(of, set(map(type, everything))))
    return [each for each in everything if type(each) in kinds] if kinds else []


def is_file(kind: type) -> bool:
    return io.IOBase.__base__ in getattr(kind, "__mro__", ())


def is_written(file: io.IOBase, first_fd: int = 3) -> bool:
    with contextlib.suppress(Exception):  # It may be closed, or have no descriptor.
        return file.writable() and file.fileno() >= first_fd
    return False


def flush_template_files() -> None:
    for file in template_files:
        with contextlib.suppress(Exception):
            file.flush()


def wind_up() -> bool:
    """At a fork's exit. True if it has made something that Python has yet to close or finalize."""
    flush_template_files()
    unfinished = any(map(is_written, instances(is_file))) or bool(
        instances(lambda kind: isinstance(getattr(kind, "__del__", None), FunctionType)))
    if unfinished and hasattr(gc, "unfreeze"):
        gc.unfreeze()  # What a frozen object refers to would never be freed.
    return unfinished


def prepare() -> None:
    keep_temporary_files()
    template_files[:] = [file for file in instances(is_file) if is_written(file, first_fd=0)]
    flush_template_files()  # Or else each fork would write the same again.
    if hasattr(gc, "freeze"):  # PyPy has none.
        gc.freeze()  # Or else the collector writes to every object, and so copies the heap.


def renew(temp_directory: bytes, home: bytes) -> None:
    if home:
        os.environb[b"HOME"] = home
    if temp_directory:
        inherited = os.environ.get("TMPDIR")
        os.environb[b"TMPDIR"] = temp_directory
        tempfile: Any = sys.modules.get("tempfile")
        if getattr(tempfile, "tempdir", None) == inherited is not None:
            tempfile.tempdir = None
    # The module `random` seeds itself anew after a fork, but these do not.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if hasattr(sys.modules.get("torch"), "default_generator"):
        sys.modules["torch"].default_generator.seed()
