"""Unmodified programs as stdio workers."""
import json
import os
import subprocess

import pytest
from documents import png
from harness import ONE, PYTHON, eventually, kill
from process_trees import unix_sockets_of


def test_exiftool_reads_a_thousand_pictures_in_order(sandbox, need):
    need("exiftool")
    names = [sandbox.write(f"{width} wide.png", png(width)).name for width in range(1, 1001)]
    result = sandbox.procpool("map", "--preset", "exiftool", "--suffix",
                              r"\n-s3\n-ImageWidth\n-execute%{nonce}\n", input="\n".join(names))
    assert result.stdout.split() == [str(width) for width in range(1, 1001)]


def test_exiftool_with_a_forged_marker_binary_output_and_an_error(sandbox, need):
    need("exiftool")
    sandbox.write("a.png", png(7, comment="{ready}"))
    client = sandbox.serve(*ONE, "--preset", "exiftool").client()
    assert client.call("-s3\n-Comment\n-ImageWidth\na.png") == "{ready}\n7\n"
    assert client.call("-b\n-ImageWidth\na.png") == "7"
    assert "File not found" in client.refused("FAILED", "CALL", "default", "missing.png")
    assert client.call("-s3\n-ImageWidth\na.png") == "7\n"


def test_the_status_of_exiftool_decides(sandbox, need):
    need("exiftool")
    sandbox.write("a.png", png(7))
    sandbox.write("b.png", png(8))
    sandbox.write("junk.png", bytes(range(128, 256)))
    client = sandbox.serve(*ONE, "--preset", "exiftool").client()
    # The first writes to stderr, and the second does not.
    assert [each["ImageWidth"] for each in json.loads(client.call("-j\na.png\nb.png"))] == [7, 8]
    assert "status 1" in client.refused("FAILED", "CALL", "default", "junk.png")


@pytest.mark.parametrize("flags", [
    ["--", "exiftool", "-stay_open", "True", "-@", "-"],
    ["--suffix", r"\n-execute\n", "--until", r"{ready}\n"]], ids=["command", "marker"])
def test_the_exiftool_preset_works_with_a_command_or_marker_of_ones_own(sandbox, need, flags):
    need("exiftool")
    sandbox.write("a.png", png(7))
    client = sandbox.serve(*ONE, "--preset", "exiftool", *flags).client()
    assert client.call("-s3\n-ImageWidth\na.png") == "7\n"
    assert "File not found" in client.refused("FAILED", "CALL", "default", "missing.png")


@pytest.fixture
def sqlite(sandbox, need):
    """A connection to one worker, with an empty table in memory."""
    need("sqlite3")
    client = sandbox.serve(*ONE, "--preset", "sqlite3").client()
    client.call("create table t(n unique)")
    return client


@pytest.mark.parametrize("sql", [
    "begin;\ninsert into t values (1);\ninsert into t values (1);\ncommit;",
    ".print it's\r\nbegin; -- it's\r\ninsert into t values (1);\r\n\r\noops; /* ' */\r\ncommit;",
    "oops;\ninsert into t values (1);",
    "begin;\noops;\n" + "".join(f"insert into t values ({n});\n" for n in range(20_000)) + "commit",
], ids=["four lines", "comments", "no transaction", "large"])
def test_sqlite3_runs_nothing_after_an_error(sqlite, sql):
    assert "error" in sqlite.refused("FAILED", "CALL", "default", sql)
    assert sqlite.call("select count(*) from t") == "0\n"


def test_sqlite3_gets_strings_triggers_and_dot_commands_as_they_were_written(sandbox, sqlite):
    assert sqlite.call("select 'a;\n-- b;\n.c' as \"d;\ne\";\nselect 1 +\n.5;") == (
        "a;\n-- b;\n.c\n1.5\n")
    trigger = "CREATE TRIGGER g after insert on t begin\nselect '; end;';\nselect 2; -- why\nend"
    assert sqlite.call(f"{trigger};\nselect sql from sqlite_master where name = 'g';") == (
        trigger + "\n")
    assert sqlite.call(".print a;\n.print b\nselect 1;\n\n.mode quote\nselect 'c';") == (
        "a;\nb\n1\n'c'\n")
    assert sqlite.call(".once first\nselect 1;\nselect 2;") == "2\n"


def test_sqlite3_answers_each_line_on_a_gateway(sandbox, need):
    need("sqlite3")
    sandbox.serve(*ONE, "--preset", "sqlite3", "--gateway", "gateway")
    client = sandbox.client(sandbox.path / "gateway")
    for number in (b"1", b"2"):
        client.socket.sendall(b"select %s;\n" % number)
        assert client.input.readline() == number + b"\n"


def test_sqlite3_can_be_kept_from_running_programs(sandbox, need):
    need("sqlite3")
    client = sandbox.serve(*ONE, "--preset", "sqlite3", "--env", "SQLITE_OPTIONS=-safe").client()
    for request in (".shell touch made", "select writefile('made', 'x')", ".once made\nselect 1"):
        assert "safe mode" in client.refused("CRASHED", "CALL", "default", request)
    assert client.call("select 1") == "1\n" and not (sandbox.path / "made").exists()


def test_sqlite3(sandbox, need):
    need("sqlite3")
    client = sandbox.serve("--size", 2, "--preset", "sqlite3", "--env", "DATABASE=my.db").client()
    assert client.call("create table t(n); insert into t values (1), (2)") == ""
    assert [client.call("select n\nfrom t") for _ in range(2)] == ["1\n2\n"] * 2
    assert "no such table" in client.refused("FAILED", "CALL", "default", "select * from u")
    client.call("begin; delete from t")
    assert [client.call("select count(*) from t") for _ in range(4)] == ["2\n"] * 4


def test_bc(serve, need):
    need("bc")
    client = serve(*ONE, "--env", "BC_LINE_LENGTH=0", "--stderr", "fail", "--until", r"E%{nonce}\n",
                   "--suffix", r'\nprint "E%{nonce}\\n"\n', "--", "bc", "-lq").client()
    assert client.call("x=3") == ""
    assert "Divide by zero" in client.refused("FAILED", "CALL", "default", "1/0")
    assert client.call("x^500") == f"{3 ** 500}\n"


def test_a_one_shot_program_that_opens_dev_stdin(sandbox):
    result = sandbox.procpool("map", "-0", "--framing", "eof", "--", "sort", "/dev/stdin",
                              input="b\na\0d\nc\0" * 20)
    assert result.stdout == "a\nb\nc\nd\n" * 20


@pytest.mark.large
def test_pandas_answers_several_shells_while_its_workers_are_killed(sandbox, need):
    need(check=[PYTHON, "-c", "import pandas"])
    script = sandbox.write("mean.py", """
import json, sys, pandas
for line in sys.stdin:
    print(pandas.Series(json.loads(line)).sum())
""")
    pool = sandbox.serve("--size", 3, "--max-overflow", 0, "--probe", "[0]", "--wait-timeout", "1m",
                         "--", PYTHON, script)
    loop = 'n=0; until [ -e enough ]; do n=$((n+1)); procpool call "[$n, $0]" || echo "!$?"; done'
    shells = [sandbox.spawn("sh", "-c", loop, number, stdout=subprocess.PIPE, text=True)
              for number in range(4)]
    for _ in range(5):
        victim = eventually(lambda: len(used := [
            each["pid"] for each in pool.workers() if each["uses"] > 2]) == 3 and used)[0]
        kill(victim)
        eventually(lambda: victim not in pool.pids())
    sandbox.write("enough", "")
    replies = [shell.stdout.read().split() for shell in shells]
    for number, lines in enumerate(replies):
        assert lines and all(line in (str(n + number), "!70") for n, line in enumerate(lines, 1))
    assert sum(lines.count("!70") for lines in replies) <= 5
    pool.await_rest()


@pytest.mark.large
def test_libreoffice_keeps_to_its_directory_though_that_has_a_space(sandbox, need):
    need("soffice")
    temp = sandbox.temp / "100% mine"
    temp.mkdir()
    pool = sandbox.serve(*ONE, "--preset", "libreoffice", "--user", os.geteuid(),
                         "--start-timeout", "1m",
                         "--stop-timeout", "1m", env={"TMPDIR": str(temp)})
    assert len(list(temp.glob("procpool-run.*/*/user/config"))) == 1
    own_sockets = [path for path in unix_sockets_of(sandbox.processes()) if "OSL_PIPE" in path]
    assert own_sockets
    pool.stop()
    assert not any(map(os.path.exists, own_sockets))
    assert list(sandbox.temp.iterdir()) == [temp] and not list(temp.iterdir())
