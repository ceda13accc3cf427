"""Runs runner.py as a template: the function loads once, and each worker is a fork.

It takes the runner's arguments. The shim talks to the supervisor and sets each fork up;
shim/fork_server.hpp describes the steps that are called here.
"""
from __future__ import annotations

import atexit
import ctypes
import os
import sys
import warnings

import renewal
import runner

SHIM = "/proc/self/fd/40"


class Template:
    def __init__(self) -> None:
        self.shim = ctypes.CDLL(SHIM)
        self.shim.procpool_attach_runner()
        self.variables = [self.shim.procpool_temp_directory, self.shim.procpool_home,
                          self.shim.procpool_directory]
        for variable in self.variables:
            variable.restype = ctypes.c_char_p
        self.forking = False  # The hooks also hear of the function's own forks.
        # Before the function's file can register any, so that these are the nearest to the fork.
        os.register_at_fork(before=self.before_fork, after_in_child=self.after_fork_in_child)

    def serve(self) -> None:
        """Returns only in a worker."""
        self.shim.procpool_block_signals()
        renewal.prepare()
        with warnings.catch_warnings():  # The supervisor judges the threads, after this trial.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = self.fork()
        while child:
            self.shim.procpool_await_order(child)
            child = self.fork()

    def fork(self) -> int:
        self.forking = True
        try:
            return os.fork()
        except OSError as error:
            return -(error.errno or 1)
        finally:
            self.forking = False

    def before_fork(self) -> None:
        if self.forking:
            self.shim.procpool_divert_fork()

    def after_fork_in_child(self) -> None:
        if not self.forking:
            return
        self.forking = False
        try:
            self.shim.procpool_enter_fork()
            renewal.renew(*[variable() for variable in self.variables])
            self.shim.procpool_report_fork()
        except BaseException:  # Python would only print it, and let the fork go on.
            sys.__excepthook__(*sys.exc_info())
            os._exit(127)


def finish() -> None:
    """Exits as Python does, but if it can, without taking the template's objects apart.

    That would copy every page that they are on, and take longer than most calls.
    """
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if not renewal.wind_up():
        ctypes.PyDLL(None).exit(0)  # C libraries have exit handlers and buffers too.


def main() -> None:
    del sys.modules["renewal"], sys.modules["runner"]  # The function may have modules so named.
    renewal.generators.watch()
    runner.main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4], after_load=Template().serve)
    finish()


if __name__ == "__main__":
    main()
