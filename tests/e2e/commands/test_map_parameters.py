"""map --param, and the name that --files adds."""
import os

from mapping import Mapper, either_pool

FUNCTION = """
def show(text, call):
    open('ran', 'a').write('\\n')
    if text == 'bad':
        call.reject('that will not do')
    return ' '.join(f'{name}={value}' for name, value in sorted(call.params.items()))
"""
JOURNAL = ["--journal", "done.db"]


def showing(sandbox, kind="private"):
    sandbox.write("f.py", FUNCTION)
    return Mapper(sandbox, kind, size=1, worker=["--function", "f.py:show", "--data", "text"])


@either_pool
def test_each_call_gets_the_parameters_and_its_files_own_name(sandbox, kind):
    mapper = showing(sandbox, kind)
    assert mapper.run("--param", "b=1=2", "--param", "a=", lines="xy").stdout == "a= b=1=2\n" * 2
    (sandbox.path / "in").mkdir()
    names = ["in/é b.csv".encode(), b"\xff.csv"]
    for name in names:
        sandbox.write(os.fsdecode(name), "x")
    result = mapper.run("--files", "--param", "to=txt", lines=b"\n".join(names))
    assert result.stdout.decode() == "name=é b.csv to=txt\nname=\\xff.csv to=txt\n"
    assert mapper.run("--files", "--param", "name=n", lines=names[0]).stdout == b"name=n\n"


def test_a_worker_that_takes_no_parameters_refuses_those_that_are_given(sandbox):
    result = Mapper(sandbox).run("--param", "to=txt", lines="a", status=70)
    assert "line 1: BADREQUEST" in result.stderr


def test_a_journal_belongs_to_its_parameters_but_not_to_a_password(sandbox):
    mapper = showing(sandbox)
    sandbox.write("f.py", FUNCTION.replace("={value}", ""))
    mapper.run(*JOURNAL, "--param=a=1", "--param=b=2", "--param=password=sesame", lines="x")
    assert b"sesame" not in (sandbox.path / "done.db").read_bytes()
    assert mapper.run(*JOURNAL, "--param=b=2", "--param=a=1", lines="x").stdout == "a b password\n"
    for others in ([], ["--param=a=1"], ["--param=a=1", "--param=b=3"]):
        assert "'b'='2'" in mapper.run(*JOURNAL, *others, lines="x", status=78).stderr
    assert mapper.count() == 1


def test_a_rejected_line_is_not_retried(sandbox):
    mapper = showing(sandbox)
    result = mapper.run("--retries", 3, lines=["bad", "good"], status=70)
    assert "line 1: REJECTED" in result.stderr and mapper.count() == 2
