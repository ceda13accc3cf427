"""Runs a program that uses an executor."""
import os
import subprocess
import textwrap

import harness
from resp import PACKAGE, TIMEOUT

# More interpreters to test with, separated as in PATH.
PYTHONS = [harness.PYTHON, *filter(None, os.environ.get("PROCPOOL_PYTHONS", "").split(":"))]
HEAD = "import multiprocessing, os, procpool, signal, subprocess, sys, threading, time\n"


def environment(sandbox, **more):
    return {"PYTHONPATH": str(PACKAGE), "PYTHONDONTWRITEBYTECODE": "1", **more}


def write(sandbox, top="", main=""):
    """`main` goes under the guard."""
    guarded = textwrap.indent(textwrap.dedent(main), "    ")
    sandbox.write("program.py", HEAD + textwrap.dedent(top) +
                  (f"\nif __name__ == '__main__':\n{guarded}\n" if main else ""))


def run(sandbox, top="", main="", python=harness.PYTHON, status=0, flags=(), **variables):
    write(sandbox, top, main)
    return sandbox.run(python, *flags, "program.py", env=environment(sandbox, **variables),
                       status=status)


def start(sandbox, top="", main="", python=harness.PYTHON):
    write(sandbox, top, main)
    return sandbox.spawn(python, "program.py", env=environment(sandbox), text=True,
                         stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)


def await_no_process(sandbox):
    harness.eventually(lambda: not sandbox.processes(), TIMEOUT)
    assert not list(sandbox.temp.glob("procpool*"))
