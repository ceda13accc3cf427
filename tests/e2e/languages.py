"""What the tests of --function share."""
import json
import shutil
import textwrap
from pathlib import Path

from harness import eventually

FUNCTIONS = Path(__file__).parent / "functions"
PROGRAMS = {"py": "python3", "cjs": "node", "rb": "ruby", "R": "Rscript"}


def need_language(need, extension):
    need(PROGRAMS[extension])
    if extension == "R":
        need(check=["Rscript", "-e", "library(jsonlite)"])


def copy_functions(sandbox, need, name):
    need_language(need, name.rpartition(".")[2])
    shutil.copy(FUNCTIONS / name, sandbox.path)
    return name


def ask(pool, value, *options):
    return json.loads(pool.call(json.dumps(value), *options))


def await_file(sandbox, name):
    eventually((sandbox.path / name).exists)


def run_function(sandbox, function, source, *requests, flags=()):
    """Writes a file, and maps requests through its function. Gives replies and errors alike."""
    sandbox.write(function.partition(":")[0], textwrap.dedent(source))
    lines = "".join(f"{json.dumps(request)}\n" for request in requests)
    result = sandbox.procpool("map", "--json", "-j", 1, *flags, "--function", function,
                              input=lines, status=None)
    assert result.returncode in (0, 70), result.stderr
    outcomes = [json.loads(line) for line in result.stdout.splitlines()]
    return [each["reply"] if "reply" in each else f"! {each['error']}" for each in outcomes]
