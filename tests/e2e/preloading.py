"""What the tests of --preload share."""
import json
import socket
from pathlib import Path

import pytest
from harness import ONE, PYTHON, STATIC, alive, eventually
from resp import TIMEOUT

# Answers each line with the value of that Python expression.
EVALUATE = "\nimport os, sys\nfor line in sys.stdin:\n    print(eval(line))"


def python(loading=""):
    """The words that end a command line, for a worker that runs `loading` and then evaluates."""
    return ["--", PYTHON, "-c", loading + EVALUATE]


EVALUATORS = {
    "py": (PYTHON, "import os, sys, threading, time\n{}\ndef f(code): return eval(code)"),
    "rb": ("ruby", "{}\ndef f(code) = eval(code)"),
    "R": ("Rscript", "{}\nf <- function(code) eval(parse(text = code))"),
}


def evaluator(sandbox, extension, loading="", interpreter=None):
    """The flags for a function whose file runs `loading`, and which evaluates each request."""
    usual, source = EVALUATORS[extension]
    file = sandbox.write(f"evaluator.{extension}", source.format(loading) + "\n")
    return ["--function", f"{file}:f", "--interpreter", interpreter or usual]


LOOPS = {
    "py": "import json\nfor line in sys.stdin: print(json.dumps(f(json.loads(line))))",
    "rb": "require 'json'; $>.sync = true; puts JSON.generate(f(JSON.parse($_))) while gets",
    "R": """input <- file("stdin", "r")
        while (length(line <- readLines(input, 1))) {
          writeLines(jsonlite::toJSON(f(jsonlite::fromJSON(line)), auto_unbox = TRUE, digits = NA))
          flush(stdout())
        }""",
}


def evaluating(sandbox, kind, extension, loading, interpreter=None):
    """The same as a "function", or as a "program" that loops over its stdin."""
    if kind == "function":
        return evaluator(sandbox, extension, loading, interpreter)
    usual, source = EVALUATORS[extension]
    file = sandbox.write(f"loop.{extension}", f"{source.format(loading)}\n{LOOPS[extension]}\n")
    return ["--", interpreter or usual, file]


def ask(pool, code):
    return json.loads(pool.call(json.dumps(code), "WAIT", "FOREVER"))


NO_SYSCALL_FILE = """
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
extern "C" int open(const char* path, int flags, int mode) {
    if (!strstr(path, "/syscall")) return syscall(SYS_openat, -100, path, flags, mode);
    errno = ENOENT;
    return -1;
}
extern "C" int __open_2(const char* path, int flags) { return open(path, flags, 0); }
"""


def without_syscall_file(sandbox):
    """The variables for a supervisor that finds no /proc/PID/syscall, as under gVisor."""
    if STATIC:
        pytest.skip("a static binary takes no LD_PRELOAD")
    sandbox.run("c++", "-shared", "-fPIC", sandbox.write("hide.cpp", NO_SYSCALL_FILE), "-o", "hide")
    return {"LD_PRELOAD": str(sandbox.path / "hide"),
            "ASAN_OPTIONS": sandbox.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}


def preloaded(sandbox, *arguments, **options):
    return sandbox.serve("--preload", *ONE, *arguments, **options)


def refusal(sandbox, *arguments, **options):
    """What a start that must fail says."""
    result = sandbox.procpool("serve", "--detach", "--preload", *ONE, *arguments, status=75,
                              **options)
    eventually(lambda: not sandbox.processes())
    return result.stderr


def template_of(pool, other_than=None):
    def new_template():
        pid = pool.status()["template_pid"]
        return pid != other_than and pid and alive(pid) and pid
    return eventually(new_template)


def status_field(pid, name):
    return Path(f"/proc/{pid}/status").read_text().partition(f"\n{name}:")[2].split()[0]


def converse(path, request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.settimeout(TIMEOUT)
        connection.sendall(request.encode())
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile(encoding="latin-1").read()
