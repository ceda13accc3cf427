"""Loads the user's file, finds the function, and tells what kind of function it is."""
from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, MethodType, ModuleType
from typing import Any

from runner_values import format_traceback

CO_VARARGS, CO_VARKEYWORDS, CO_COROUTINE, CO_ASYNC_GENERATOR = 0x4, 0x8, 0x80, 0x200


class ClosedFolder:
    """Finds modules in a folder that --sandbox lets nobody list, though it allows some of them."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(self, name: str, _target: object = None) -> ModuleSpec | None:
        place = os.path.join(self.folder, name)
        for file in (f"{place}/__init__.py", f"{place}.py"):
            if os.path.isfile(file):
                return importlib.util.spec_from_file_location(name, file)
        if not os.path.isdir(place):
            return None
        package = ModuleSpec(name, None)  # One with no __init__.py.
        package.submodule_search_locations = [place]
        return package


def search_first(folder: str) -> None:
    sys.path.insert(0, folder)
    try:
        os.scandir(folder).close()
    except PermissionError:
        finders: Any = sys.path_importer_cache
        finders[folder] = ClosedFolder(folder)


def load_module(file: str) -> ModuleType:
    """As if run by hand, but under its own name, so that its `__main__` block does not run."""
    sys.argv = [file]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    origin = os.environ.pop("PROCPOOL_ORIGIN", None)  # Under --cwd %{dir}.
    if not file.endswith(".py"):
        search_first(origin or os.getcwd())
        module = sys.modules["__main__"] = importlib.import_module(file)
        return module
    search_first(os.path.dirname(os.path.realpath(file)))
    stem = os.path.basename(file)[:-len(".py")]
    name = stem.replace(".", "_")
    path = os.path.abspath(file)
    spec = importlib.util.spec_from_file_location(name + "_" * (name in sys.modules), path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if spec.name != stem:
        # A child of multiprocessing could not import that name. This has it run the file instead.
        module.__name__, module.__spec__ = "__mp_main__", None
        sys.modules["__mp_main__"] = module
    # A pickle that the file wrote when run by hand looks for its classes in `__main__`.
    sys.modules["__main__"] = module
    with open(path, "rb") as source:  # Cached bytecode can miss an edit just before a reload.
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def package_advice(error: BaseException, file: str, name: str) -> str:
    """For a file that can only be imported as a part of its package."""
    if not isinstance(error, ImportError) or not file.endswith(".py"):
        return ""
    top = os.path.dirname(os.path.abspath(file))
    while os.path.exists(os.path.join(os.path.dirname(top), "__init__.py")) and top != "/":
        top = os.path.dirname(top)
    if "relative import" not in str(error) and error.name != os.path.basename(top):
        return ""
    root = os.path.dirname(top)
    if top.startswith(os.path.join(os.getcwd(), "")) and "relative import" in str(error):
        root = os.getcwd()
    module = os.path.relpath(file, root)[:-len(".py")].replace("/", ".")
    cwd = "" if root == os.getcwd() else f"--cwd {root} "
    return f"\n{file} is part of a package; try {cwd}--function {module}:{name}"


def load_function(file: str, name: str) -> Any:
    try:
        module = load_module(file)
    except (Exception, SystemExit) as error:
        sys.exit(format_traceback(error) + package_advice(error, file, name))
    function: Any = module
    for key in name.split("."):
        function = getattr(function, key, None)
    if not callable(function):
        names = [key for key, value in vars(module).items()
                 if callable(value) and getattr(value, "__module__", None) == module.__name__]
        sys.exit(f"{file} has no function {name}; it has: {', '.join(names) or 'none'}")
    return function


# These do without `inspect`, which takes a third as long to import as Python to start.

def attribute(function: Any, name: str) -> Any:
    """Or None. It does not ask `__getattr__`, with which a proxy claims to have every name."""
    return getattr(function, "__dict__", {}).get(name)


def required_parameters(function: Any) -> list[str]:
    """One that can only be given by keyword ends in `=`."""
    if isinstance(function, MethodType):
        return required_parameters(function.__func__)[1:]
    if isinstance(function, functools.partial):
        names = required_parameters(function.func)[len(function.args):]
        return [name for name in names if name.rstrip("=") not in function.keywords]
    inner = attribute(function, "__wrapped__")
    wrapped = required_parameters(inner) if callable(inner) else []
    if isinstance(function.__call__, MethodType):
        method = function.__call__.__func__
        return parameters_of(method, ["self", *wrapped] if wrapped else
                             required_parameters(method))[1:]
    return parameters_of(function, wrapped)


def parameters_of(function: Any, wrapped: list[str]) -> list[str]:
    """Its own, and then those of the function that it wraps, as far as it can pass them on."""
    if not hasattr(function, "__code__"):  # It is written in C, as lru_cache is.
        return wrapped
    code = function.__code__
    named = code.co_varnames[:code.co_argcount + code.co_kwonlyargcount]
    names = list(named[:code.co_argcount - len(function.__defaults__ or ())])
    keywords = [f"{name}=" for name in named[code.co_argcount:]
                if name not in (function.__kwdefaults__ or ())]
    for name in wrapped[len(names):]:
        bare = name.rstrip("=")
        if name == bare and code.co_flags & CO_VARARGS and not function.__defaults__:
            names.append(name)
        elif bare in named or code.co_flags & CO_VARKEYWORDS:
            names.append(f"{bare}=")
    return names + [name for name in keywords if name not in names]


def is_async(function: Any) -> bool:
    """A plain decorator around an async function hands on its coroutine, so it counts."""
    code = getattr(function, "__code__", None)
    if isinstance(code, CodeType) and code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
        return True
    if isinstance(function, functools.partial):
        return is_async(function.func)
    if callable(attribute(function, "__wrapped__")):
        return is_async(function.__wrapped__)
    return isinstance(function.__call__, MethodType) and is_async(function.__call__)


def crowding_hint() -> str | None:
    """torch gives each process a thread for every core, and they slow each other down."""
    torch = sys.modules.get("torch")
    workers = int(os.environ.get("PROCPOOL_WORKERS", 1))
    if not torch or not hasattr(torch, "get_num_threads") or workers < 2:
        return None
    threads, cores = torch.get_num_threads(), len(os.sched_getaffinity(0))
    share = max(1, cores // workers)
    if threads <= share:
        return None
    return (f"{workers} workers with {threads} torch threads each compete for {cores} cores; "
            f"--env OMP_NUM_THREADS={share} is likely to be faster")
