"""--cwd %{dir}: each worker starts in its own directory, and typed paths keep their meaning."""
import os

import pytest
from confining import confined, confining
from harness import ONE, PYTHON
from preloading import ask, evaluating

OWN = ["--cwd", "%{dir}"]
pytestmark = pytest.mark.usefixtures("both_ways")


@pytest.mark.parametrize("kind", ["function", "program"])
@pytest.mark.parametrize("how", ["asked for", "confined"])
def test_each_worker_works_in_its_own(sandbox, kind, how):
    pool = sandbox.serve(*ONE, *(OWN if how == "asked for" else confining(sandbox)),
                         "--max-uses", 1, *evaluating(sandbox, kind, "py", ""))
    code = ("['out' in os.listdir('.'), open('out', 'w').write('x'), os.getcwd(), "
            "os.environ['PWD'], os.environ['TMPDIR']]")
    first, second = ask(pool, code), ask(pool, code)
    assert first[:2] == second[:2] == [False, 1]
    assert len({*first[2:]}) == len({*second[2:]}) == 1 and first != second


@pytest.mark.parametrize("flags", [["--allow-read", "data"], ["--allow-write", "data"],
                                   ["--cwd", "."]], ids=lambda flags: flags[0])
def test_a_confined_pool_that_names_a_path_stays_where_it_was_started(sandbox, flags):
    (sandbox.path / "data").mkdir()
    pool = confined(sandbox, *flags, *evaluating(sandbox, "function", "py", ""))
    assert ask(pool, "os.getcwd()") == str(sandbox.path)


def test_a_program_that_moves_as_it_loads_stays_there(sandbox):
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", "os.chdir('/usr/share')"))
    assert ask(pool, "os.getcwd()") == "/usr/share"


@pytest.mark.parametrize("program", [
    ["--data", "text", "--function", "code/work.py:f"],
    ["--data", "text", "--function", "code_beside:f"],
    ["--", PYTHON, "code/work.py"],
    ["--", "code/work.sh"],
    ["--", "sh", "plain"],
    ["--shell", "exec sh ./code/work.sh"],
    ["--shell", "exec sh ../{here}/plain"],
    ["--shell", "while read -r x; do echo $x | sh plain; done"],
], ids=lambda words: words[-1])
def test_a_relative_path_means_what_was_typed(sandbox, program):
    (sandbox.path / "code").mkdir()
    for name in ("code/work.py", "code_beside.py"):
        sandbox.write(name, "import sys\ndef f(x): return 'got ' + x.strip()\n"
                            "if __name__ == '__main__': [print(f(x)) for x in sys.stdin]")
    for name in ("code/work.sh", "plain"):
        sandbox.write(name, "#!/bin/sh\nwhile read -r x; do echo got $x; done", 0o755)
    program = [word.replace("{here}", sandbox.path.name) for word in program]
    allowed = ["--allow-read", "code_beside.py"]
    assert confined(sandbox, *OWN, *allowed, *program).call("it") == "got it"


def test_a_word_that_names_a_file_by_chance_is_not_changed(sandbox):
    sandbox.write("hello", "kept")
    pool = confined(sandbox, "--shell", "while read -r x; do echo hello; done")
    assert pool.call("") == "hello"
    pool.stop()
    assert (sandbox.path / "hello").read_text() == "kept"


def test_a_path_that_cannot_be_kept_is_refused(sandbox):
    os.mkdir(folder := sandbox.path / "a b")
    sandbox.write("work", "")
    result = sandbox.procpool("serve", "--check", *OWN, "--shell", "sh ../work", cwd=folder,
                              status=78)
    assert "write that path in full" in result.stderr
