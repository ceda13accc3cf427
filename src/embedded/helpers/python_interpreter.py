"""The child that runs a stranger's code: it takes steps from the worker, and reports on each."""
from __future__ import annotations

import ast
import atexit
import builtins
import contextlib
import ctypes
import fcntl
import gc
import importlib
import io
import json
import linecache
import marshal
import mmap
import os
import resource
import signal
import sys
import traceback
import types
from typing import Any, NoReturn

from python_figures import album

# Ends the worker's other processes. Unlike SIGKILL, the worker can send it to its group and live.
END_SIGNAL = signal.SIGRTMAX - 1
FIRST_FD = 200  # Out of the way of the descriptors that the code expects to get.
MAX_TEXT = 100_000  # Of a value, a message or a traceback.
SCRIPT = "__main__.py"
HELPERS = os.path.dirname(os.path.realpath(__file__))
BUILTINS = vars(builtins)
USUAL_BUILTINS = dict(BUILTINS)
LIBC = ctypes.CDLL(None)

# Looked up now, since the code may replace them.
flush_c_streams, to_json = LIBC.fflush, json.dumps

# `signal.signal` turns its result into an enum, which takes longer than the rest of a small step.
raw_signal: Any = importlib.import_module("_signal")
set_handler, IGNORE, DEFAULT = raw_signal.signal, raw_signal.SIG_IGN, raw_signal.SIG_DFL

Report = dict[str, Any]


class Fence:
    """A Landlock domain inside the worker's. It takes no file away, but from inside it nothing can
    trace the worker or open its descriptors, nor from Linux 6.12 signal it."""
    CREATE, ADD_RULE, RESTRICT = 444, 445, 446
    REFER, SIGNAL_SCOPE, SIGNAL_ABI = 1 << 13, 2, 6

    def __init__(self) -> None:
        self.syscall = LIBC.syscall
        scopes = self.SIGNAL_SCOPE * (self.syscall(self.CREATE, None, 0, 1) >= self.SIGNAL_ABI)
        self.ruleset = b"".join(each.to_bytes(8, sys.byteorder) for each in (self.REFER, 0, scopes))

    def enter(self) -> None:
        root = os.open("/", os.O_PATH)
        rules = self.syscall(self.CREATE, self.ruleset, len(self.ruleset), 0)
        rule = self.ruleset[:8] + root.to_bytes(4, sys.byteorder)
        if self.syscall(self.ADD_RULE, rules, 1, rule, 0) or self.syscall(self.RESTRICT, rules, 0):
            raise OSError("cannot enter a Landlock domain")
        os.close(root)
        os.close(rules)


fence = Fence() if os.environ.get("PROCPOOL_SANDBOX") == "1" else None


def shorten(text: str) -> str:
    half = MAX_TEXT // 2 - 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}...{text[-half:]}"


def describe(error: BaseException, folder: str) -> Report:
    """The traceback has only the lines of steps, and of files in the folder."""
    summary = traceback.TracebackException.from_exception(error)
    pending: list[Any] = [summary]
    for each in pending:
        each.stack[:] = [frame for frame in each.stack
                         if frame.filename.startswith(("<step ", f"{folder}/")) and folder]
        pending += filter(None, [each.__cause__, each.__context__,
                                 *(getattr(each, "exceptions", None) or ())])
    text = "".join(summary.format())
    try:
        message = str(error)
    except Exception:
        message = ""
    return {"type": type(error).__name__[:MAX_TEXT], "message": shorten(message),
            "traceback": shorten(text.replace(f'File "{folder}/', 'File "'))}


def ending(wait_status: int) -> Report:
    if os.WIFSIGNALED(wait_status):
        return {"status": "signal", "signal": os.WTERMSIG(wait_status)}
    return {"status": "exit", "exit_status": os.WEXITSTATUS(wait_status)}


def exit_status(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return (stop.code or 0) & 255
    with contextlib.suppress(Exception):
        print(stop.code, file=sys.stderr)
    return 1


def flush() -> None:
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        try:
            stream.flush()
        except Exception:  # The code has closed or replaced it.
            pass


def open_stdin(data: bytes) -> None:
    """As a file, so that it never blocks, and has a size."""
    if not data:
        fd = os.open(os.devnull, os.O_RDONLY)
    else:
        if hasattr(os, "memfd_create"):
            file: Any = open(os.memfd_create("stdin"), "r+b")
        else:  # As in conda's Python.
            file = importlib.import_module("tempfile").TemporaryFile()
        with file:
            file.write(data)
            file.seek(0)
            fd = os.dup(file.fileno())
    if fd:
        os.dup2(fd, 0)
        os.close(fd)
    os.set_inheritable(0, True)
    stdin = io.TextIOWrapper(open(0, "rb", closefd=False), "utf-8", "surrogateescape", "\n")
    vars(sys).update(stdin=stdin, __stdin__=stdin)


class Interpreter:
    def __init__(self, folder: str, interrupted: mmap.mmap) -> None:
        self.folder, self.interrupted = folder, interrupted
        self.pid = os.getpid()
        self.count = 0
        self.running = False
        self.their_builtins: dict[str, Any] = {}
        self.begin_main()
        sys.path[:] = [folder, *(each for each in sys.path if each != HELPERS)]
        sys.argv = [SCRIPT]
        os.chdir(folder)
        atexit._clear()
        set_handler(signal.SIGINT, self.on_interrupt)

    def begin_main(self) -> None:
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(self.main)["__builtins__"] = builtins

    def on_interrupt(self, *_: object) -> None:
        if self.running:
            raise KeyboardInterrupt

    def step(self, code: str, command: list[str], stdin: bytes, script: bool) -> Report:
        report: Report = {"status": "ok", "exit_status": 0}
        open_stdin(stdin)
        if command:
            self.attempt(report, lambda: report.update(self.run_command(command)))
        else:
            self.attempt(report, lambda: report.update(value=self.run_code(code, script)))
            if script and not self.interrupted[0]:
                self.attempt(report, self.end_script)
            if os.getpid() != self.pid:  # The code has forked, and this is its child.
                flush()
                os._exit(report["exit_status"])
            if not self.interrupted[0]:
                self.attempt(report, album.show)
        flush()
        flush_c_streams(None)
        report["images"], report["truncated"] = album.take()
        report["peak_memory"] = max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
                                    resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) << 10
        return report

    def attempt(self, report: Report, work: Any) -> None:
        """Only the work can be interrupted, and only it meets the builtins that it has changed."""
        try:
            try:
                BUILTINS.update(self.their_builtins)
                self.running = True
                if self.interrupted[0]:
                    raise KeyboardInterrupt
                work()
            finally:
                self.running = False
                self.their_builtins = BUILTINS.copy()
                BUILTINS.update(USUAL_BUILTINS)
                set_handler(signal.SIGINT, self.on_interrupt)
        except SystemExit as stop:
            report.update(status="exit", exit_status=exit_status(stop))
        except BaseException as error:
            if report["status"] != "error":
                report.update(status="error", exit_status=1, error=describe(error, self.folder))

    def run_code(self, code: str, script: bool) -> str | None:
        self.count += 1
        name = f"<step {self.count}>"
        if script:  # A child of multiprocessing may have to import it.
            name = self.main.__file__ = f"{self.folder}/{SCRIPT}"
            with io.open(name, "wb", buffering=0) as file:
                file.write(code.encode(errors="surrogateescape"))
        linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
        sys.path_importer_cache.pop(self.folder, None)  # It may have new files.
        tree: Any = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        body = compile(tree, name, "exec", dont_inherit=True)
        expression = last and compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
        exec(body, vars(self.main))
        value = eval(expression, vars(self.main)) if expression else None
        return None if value is None else shorten(repr(value))

    def end_script(self) -> None:
        """As Python does at its exit."""
        if "threading" in sys.modules:
            sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        for value in list(vars(self.main).values()):
            if issubclass(type(value), io.IOBase):
                with contextlib.suppress(Exception):
                    value.flush()
        value = None
        self.begin_main()
        gc.collect()

    def run_command(self, command: list[str]) -> Report:
        self.running = False  # The program gets the interrupt too, and decides.
        pid = os.posix_spawnp(command[0], command, os.environ,
                              setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
        if self.interrupted[0]:
            with contextlib.suppress(PermissionError):
                os.kill(pid, signal.SIGINT)
        status = os.waitpid(pid, 0)[1]
        return {"exit_status": None, **ending(status)} if status else {}


def move(fd: int) -> int:
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_FD)
    os.close(fd)
    return moved


def main(folder: str, orders: int, reports: int, stdout: int, stderr: int, others: list[int],
         interrupted: mmap.mmap) -> NoReturn:
    status = 1
    try:
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for fd in stdout, stderr, *others:
            os.close(fd)
        set_handler(END_SIGNAL, DEFAULT)
        if fence:
            fence.enter()
        incoming, outgoing = open(move(orders), "rb"), open(move(reports), "wb")
        interpreter = Interpreter(folder, interrupted)
        while length := int.from_bytes(incoming.read(8), "big"):
            mark, *step = marshal.loads(incoming.read(length))
            report = interpreter.step(*step)
            status = report["exit_status"] or 0  # In case the code has closed our descriptors.
            outgoing.write(mark + to_json(report).encode() + mark)
            outgoing.flush()
            status = 1
    except BaseException:
        if status == 1:
            traceback.print_exc()
    finally:
        os._exit(status)
