"""Values as bytes. Functions and classes go by name if they can, and else by cloudpickle."""
from __future__ import annotations

import copyreg
import functools
import io
import pickle
import sys
import traceback
from collections.abc import Callable
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

LARGE = 512 << 10  # From here on, shared memory is faster than the supervisor's pipes.
LARGE_BUFFER = 32 << 10
MAIN = ("__main__", "__mp_main__")
NUMBERS = {int, float, bool, type(None)}
NEEDS_CLOUDPICKLE = ("a lambda, and what is defined in a function or a notebook, needs "
                     "cloudpickle: pip install 'procpool[cloudpickle]'")

_usual_reducers: dict[type, Any] = getattr(copyreg, "dispatch_table")
_process_reducers: dict[type, Any] = getattr(ForkingPickler, "_extra_reducers")  # As for a Pipe.

# In a worker: the globals of the main module that its initializer has set.
initialized: dict[str, Any] = {}


def dump(value: Any, main_by_name: bool = True) -> tuple[bytes, list[memoryview]]:
    """The pickle, and the large buffers that it leaves out.

    `main_by_name` says that the other side has the main module's functions and classes.
    """
    try:
        data, buffers = _dump_with(pickle.Pickler, value)
        if main_by_name or b"__main__" not in data:
            return data, buffers
    except (pickle.PicklingError, AttributeError) as error:
        if not _by_value(main_by_name):
            if any(sign in str(error) for sign in ("<lambda>", "<locals>")):
                raise pickle.PicklingError(f"{error}; {NEEDS_CLOUDPICKLE}") from None
            raise
    pickler = _by_value(main_by_name)
    return _dump_with(pickler, value) if pickler else (data, buffers)


def _dump_with(kind: Any, value: Any) -> tuple[bytes, list[memoryview]]:
    file = io.BytesIO()
    buffers: list[memoryview] = []

    def stays(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= LARGE_BUFFER:
            buffers.append(view)
        return view.nbytes < LARGE_BUFFER
    pickler = kind(file, 5, buffer_callback=stays)
    if kind is pickle.Pickler:
        pickler.dispatch_table = {**_usual_reducers, **_reducers()}
    pickler.dump(value)
    return file.getvalue(), buffers


def _reducers() -> dict[type, Any]:
    reducers = _process_reducers
    if array := getattr(sys.modules.get("numpy"), "ndarray", None):
        reducers = {**reducers, array: _reduce_array}
    if get_spawning_popen() and (locks := sys.modules.get("multiprocessing.synchronize")):
        kinds = locks.Lock, locks.RLock, locks.Semaphore, locks.BoundedSemaphore
        reducers = {**reducers, **dict.fromkeys(kinds, _reduce_lock)}
    return reducers


def _reduce_lock(lock: Any) -> Any:
    """Before Python 3.11.5, a worker would crash on one that has no name."""
    if lock._semlock.name is None:
        raise RuntimeError("a Lock or Queue of the 'fork' context works only in forks of this "
                           "process; make it with multiprocessing.get_context('forkserver')")
    return lock.__reduce_ex__(5)


def _reduce_array(array: Any) -> Any:
    """Or else one that is read-only would arrive so."""
    return (array if array.flags.writeable else array.copy("A")).__reduce_ex__(5)


@functools.cache
def _by_value(main_by_name: bool) -> Any:
    """A class of picklers, or None."""
    try:
        import cloudpickle
    except ImportError:
        return None
    base: Any = cloudpickle.CloudPickler

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if reduce := _reducers().get(type(value)):
                return reduce(value)
            if not isinstance(value, (type, FunctionType)) or value.__module__ not in MAIN:
                return super().reducer_override(value)
            if main_by_name and _has_name(value):
                return NotImplemented
            reduced = super().reducer_override(value)
            if isinstance(value, type) or reduced is NotImplemented:
                return reduced
            make, arguments, state, _, _, set_state = reduced
            return make, arguments, (set_state, state), None, None, _set_function_state
    return Pickler


def _has_name(value: Any) -> bool:
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _set_function_state(function: FunctionType, state: tuple[Callable[..., None], Any]) -> None:
    """It brings a copy of the caller's globals, in which the initializer has set nothing."""
    set_state, usual = state
    set_state(function, usual)
    function.__globals__.update(initialized)


def pack(value: Any, main_by_name: bool = True) -> tuple[bytes, int]:
    """The pickle and -1; or if it is large, nothing and the descriptor of its memory."""
    if type(value) in NUMBERS:
        return pickle.dumps(value, 5), -1
    data, buffers = dump(value, main_by_name)
    if not buffers and len(data) < LARGE:
        return data, -1
    if len(data) + sum(each.nbytes for each in buffers) < LARGE:
        return pickle.dumps(Joined(data, buffers), 5), -1
    from . import memory  # Only now, since ctypes is slow to load.
    return b"", memory.store([memoryview(data), *buffers])


def unpack(fd: int) -> Any:
    """For a large value. It closes the descriptor."""
    from . import memory
    data, *buffers = memory.load(fd)
    return pickle.loads(data, buffers=buffers)


class Joined:
    """Pickles as the value that `dump` was given."""

    def __init__(self, data: bytes, buffers: list[memoryview]) -> None:
        self.parts = data, [pickle.PickleBuffer(each) for each in buffers]

    def __reduce__(self) -> Any:
        return _load_joined, self.parts


def _load_joined(data: bytes, buffers: list[Any]) -> Any:
    return pickle.loads(data, buffers=buffers)


class RemoteTraceback(Exception):
    """The cause of a task's exception. Its text is the traceback in the worker."""


class Raised:
    """An exception in the place of a result. Its traceback arrives even if it does not itself."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        error = self.error
        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        try:
            parts = _dump_error(error)
        except Exception as why:
            parts = _dump_error(pickle.PicklingError(
                f"the task raised {type(error).__name__}, which cannot be pickled: {why}"))
        return _load_raised, (pickle.dumps(parts, 5), f'\n"""\n{text}"""')


def _dump_error(error: BaseException) -> Joined:
    data, buffers = dump(error)
    try:
        if str(pickle.loads(data, buffers=buffers)) == str(error):
            return Joined(data, buffers)
    except Exception:
        pass
    # Pickle calls the class with its `args`, which many an `__init__` does not expect.
    if getattr(type(error), "__reduce__") is not BaseException.__reduce__:
        return Joined(data, buffers)
    return Joined(*dump(_Uninitialized(error)))


class _Uninitialized:
    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        return _make_error, (type(self.error), self.error.args), vars(self.error)


def _make_error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    return error


def _load_raised(data: bytes, text: str) -> Raised:
    error: BaseException
    try:
        error = pickle.loads(data)
    except Exception as why:
        error = why
    error.__cause__ = RemoteTraceback(text)
    return Raised(error)
