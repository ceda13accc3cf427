"""What the tests of --preload share."""
import socket
from pathlib import Path

from harness import ONE, PYTHON, alive, eventually
from resp import TIMEOUT

# Answers each line with the value of that Python expression.
EVALUATE = "\nimport os, sys\nfor line in sys.stdin:\n    print(eval(line))"


def python(loading=""):
    """The words that end a command line, for a worker that runs `loading` and then evaluates."""
    return ["--", PYTHON, "-c", loading + EVALUATE]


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
