"""Unmodified programs as stdio workers."""
import struct
import subprocess
import zlib

import pytest
from harness import ONE, PYTHON, eventually, kill


def png(width, comment="none"):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return (b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
            + chunk(b"tEXt", b"Comment\0" + comment.encode())
            + chunk(b"IDAT", zlib.compress(bytes(width + 1))) + chunk(b"IEND", b""))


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
