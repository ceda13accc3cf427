"""What map says on stderr: failures, the log of its private pool, and progress."""
import re
import subprocess

import pytest
from harness import PUPPET, PYTHON
from mapping import Mapper, either_pool, text_of
from terminal import Terminal

CHECK = """
import sys
def check(n):
    if n == 700:
        raise KeyError('unlike the rest')
    if n != 3:
        raise ValueError(f'bad row {n}')
    print('three is fine', file=sys.stderr)
    return n
"""


@either_pool
def test_lines_that_fail_alike_are_folded_and_hide_no_other(sandbox, kind):
    sandbox.write("f.py", CHECK)
    mapper = Mapper(sandbox, kind, worker=["--function", "f.py:check"])
    errors = mapper.run(lines=range(1, 1001), status=70).stderr
    named = re.findall(r"^procpool: line (\d+): FAILED", errors, re.M)
    assert list(map(int, named)) == [1, 2, *range(4, 12), 700]
    assert errors.count("Traceback") == 2 and "unlike the rest" in errors
    assert "procpool: 988 more failed like line 1\nprocpool: failed lines: 1-2, 4-1000\n" in errors
    by_pid = re.findall(r"default\[\d+] (.*)", errors)
    assert by_pid == (["output: three is fine"] if kind == "private" else [])


@pytest.mark.parametrize("framing", ["eof", "line"])
def test_a_failure_has_no_second_copy_from_the_log(sandbox, framing):
    script = 'read -r x; [ -z "$x" ] || { echo "cannot do $x" >&2; exit 3; }'
    mapper = Mapper(sandbox, worker=["--framing", framing, "--shell", script])
    errors = mapper.run(lines=["this", "that"], status=70).stderr
    assert (errors.count("cannot do this"), errors.count("cannot do that")) == (1, 1)
    assert "default[" not in errors
    assert "output: cannot do this" in mapper.run("--log-level", "info", lines=["this"],
                                                  status=70).stderr


def test_a_failure_has_no_second_copy_whatever_bytes_the_worker_prints(sandbox):
    script = r"read -r x && { printf '\tone: \377\\ \r\n  two output: \033' >&2; exit 3; }; :"
    errors = Mapper(sandbox, worker=["--shell", script]).run(lines=["x"], status=70).stderr
    assert (errors.count("one: "), errors.count("two output: ")) == (1, 1)


def test_a_call_that_passes_a_limit_is_reported_once(sandbox):
    script = "while read -r x; do for n in 1 2 3 4 5 6; do sleep 60 & done; wait; done"
    mapper = Mapper(sandbox, worker=["--process-limit", "3", "--shell", script])
    errors = mapper.run(lines=["x"], status=70).stderr
    assert "line 1: CRASHED" in errors and "retire" not in errors


def test_a_failed_start_is_logged_once_the_program_has_worked(sandbox):
    sandbox.write("f.py", "import os\nassert not os.path.exists('broken')\n"
                          "def f(n):\n    open('broken', 'w').close()\n    return n\n")
    process = sandbox.spawn("procpool", "map", "-j1", "--max-uses", "1", "--function", "f.py:f",
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                            text=True)
    process.stdin.write("1\n")
    process.stdin.flush()
    assert any(re.search(r" error default\[\d+] retire", line) for line in process.stderr)
    assert (process.communicate()[0], process.returncode) == ("1\n", 0)


def test_many_different_failures_get_a_line_each_and_the_list_has_a_limit(sandbox):
    sandbox.write("f.py", "def f(n):\n    return n if n % 2 else {}['k' * n]\n")
    mapper = Mapper(sandbox, worker=["--interpreter", PYTHON, "--function", "f.py:f"])
    errors = mapper.run("--unordered", lines=range(1, 201), status=70).stderr
    assert (errors.count("procpool: line "), errors.count("Traceback")) == (100, 20)
    assert f"failed lines: {', '.join(map(str, range(2, 101, 2)))} and 50 more\n" in errors


def test_what_a_worker_prints_is_shown_while_the_run_goes_on(sandbox):
    process = Mapper(sandbox).start(lines=[r"err half way\n; await go"])
    assert re.fullmatch(r"\S+ warn  default\[\d+] output: half way\n", process.stderr.readline())
    sandbox.write("go", "")
    assert (process.communicate(), process.returncode) == (("done\n", ""), 0)


def draw(sandbox, stdin, *flags):
    return Terminal(sandbox, "procpool", "map", *flags, "-j1", "--", *PUPPET, streams=["stderr"],
                    stdin=stdin, stdout=subprocess.DEVNULL)


def test_lines_from_the_journal_say_nothing_of_the_pace(sandbox):
    Mapper(sandbox).run("--journal", "done.db", lines=range(100))
    with sandbox.write("input", text_of([*range(100), "await go"])).open() as lines:
        drawn = draw(sandbox, lines, "--journal", "done.db").await_text("100 done, 0/s")
    sandbox.write("go", "")
    assert "left" not in drawn


def test_a_pipe_gets_an_estimate_once_it_has_ended(sandbox):
    sandbox.write("input", text_of(["one", "await go", *range(30000)]))
    source = sandbox.spawn("cat", "input", stdout=subprocess.PIPE)
    terminal = draw(sandbox, source.stdout)
    assert re.search(r"0%  1 done, \d+/s, [1-9]\d*s left", terminal.await_text("s left"))
    terminal.process.terminate()
    sandbox.write("go", "")


@pytest.mark.parametrize("closed, cause", [(">&-", "cannot write"), ("<&-", "cannot read")])
def test_a_closed_stream_is_an_error(sandbox, closed, cause):
    result = sandbox.run("sh", "-c", f"echo x | procpool map -- cat {closed}", status=74)
    assert cause in result.stderr
