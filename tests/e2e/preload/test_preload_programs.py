"""Real programs, preloaded with no change to them."""
import struct

import pytest
from documents import png
from harness import PYTHON, ROOT
from preloading import converse, preloaded, python

large = pytest.mark.large

# Each draws a number as it loads, so that its generator has been seeded in the template.
DRAWERS = {
    "python": [PYTHON, "-c", "import random; random.random(); input(); print(random.random())"],
    "numpy": [PYTHON, "-c", "from numpy.random import rand; rand(); input(); print(rand())"],
    "perl": ["perl", "-e", "rand; <STDIN>; print rand"],
    "ruby": ["ruby", "-e", "rand; gets; print rand"],
    "php": ["php", "-r", "mt_rand(); fgets(STDIN); echo mt_rand(), ' ', rand();"],
}


@pytest.mark.parametrize("name", ["python", "perl", *(pytest.param(name, marks=large)
                                                      for name in ("numpy", "ruby", "php"))])
def test_no_two_of_100_forks_draw_the_same_number(sandbox, need, name):
    need(DRAWERS[name][0], check=[PYTHON, "-c", "import numpy"] if name == "numpy" else None)
    client = preloaded(sandbox, "--size", 2, "--framing", "eof", "--", *DRAWERS[name]).client()
    assert len({client.call("go\n", "WAIT", "FOREVER") for _ in range(100)}) == 100


@pytest.mark.parametrize("command", [
    ["perl", "-e", '$| = 1; while (<STDIN>) { print "$ENV{TMPDIR} ", `echo \\$TMPDIR` }'],
    pytest.param(["ruby", "-e",
                  '$>.sync = true; puts "#{ENV["TMPDIR"]} #{`echo $TMPDIR`}" while gets'],
                 marks=large),
    pytest.param(["php", "-r",
                  'while (fgets(STDIN)) echo getenv("TMPDIR"), " ", `echo \\$TMPDIR`;'],
                 marks=large),
    ["bash", "-c", 'while read -r; do echo "$TMPDIR $(printenv TMPDIR)"; done']],
    ids=lambda command: command[0])
def test_a_fork_runs_children_and_both_have_its_temp_directory(sandbox, need, command):
    need(command[0])
    temp = sandbox.path / "it's $a {b}"
    temp.mkdir()
    client = preloaded(sandbox, "--size", 2, "--", *command, env={"TMPDIR": str(temp)}).client()
    replies = {client.call("x") for _ in range(6)}
    assert len(replies) == 2
    for reply in replies:
        own = reply[:len(reply) // 2]
        assert reply == f"{own} {own}" and own.startswith(str(temp))


@large
def test_a_fork_of_ruby_has_threads_timers_and_what_was_buffered(sandbox, need):
    need("ruby")
    program = """require 'timeout'
        print 'early '
        gets
        Timeout.timeout(0.01) { loop {} } rescue print Thread.new { 'late' }.value"""
    pool = preloaded(sandbox, "--framing", "eof", "--", "ruby", "-e", program)
    assert [pool.call("x") for _ in range(3)] == ["early late"] * 3


@large
def test_pandas_and_a_scikit_learn_model(sandbox, need):
    need(check=[PYTHON, "-c", "import importlib.util as u; assert u.find_spec('sklearn')"])
    loading = """if True:
        import gc, pandas
        from sklearn.ensemble import RandomForestClassifier
        table = pandas.DataFrame({"x": range(100), "large": [x >= 50 for x in range(100)]})
        model = RandomForestClassifier(10, random_state=1).fit(table[["x"]].values, table.large)"""
    client = preloaded(sandbox, "--size", 2, "--start-timeout", "2m", *python(loading)).client()
    for _ in range(2):
        assert client.call("model.predict([[3], [97]]).tolist()") == "[False, True]"
        assert client.call("table.groupby('large').x.sum().tolist()") == "[1225, 3725]"
        assert client.call("gc.get_freeze_count() > 10000") == "True"


@large
@pytest.mark.parametrize("command", [["black", "-q", "-"],
                                     ["pygmentize", "-l", "python", "-f", "html"]],
                         ids=lambda command: command[0])
def test_a_one_shot_filter_gives_the_same_bytes(sandbox, need, command):
    need(command[0])
    preloaded(sandbox, "--framing", "eof", "--", *command)
    for source in (b"x = {  'a':1 }\n", "def é( a,b ):\r\n  return a\r\n".encode()):
        direct = sandbox.run(*command, input=source).stdout
        assert sandbox.procpool("call", input=source).stdout == direct


@large
def test_black_fails_a_call_with_its_own_status_and_message(sandbox, need):
    need("black")
    client = preloaded(sandbox, "--framing", "eof", "--", "black", "-q", "-").client()
    error = client.refused("FAILED", "CALL", "default", "def (")
    assert "status 123" in error and "Cannot parse" in error


def test_exiftool_sqlite3_and_bc(sandbox, need):
    need("exiftool", "sqlite3", "bc")
    sandbox.write("picture.png", png(640))
    pool = preloaded(sandbox, "--max-uses", 1, "--pool", "exif", "--preset", "exiftool",
                     "--pool", "sql", "--shell", "exec sqlite3 -batch",
                     "--pool", "bc", "--shell", "exec bc")
    for _ in range(3):
        assert pool.call("-s3\n-ImageWidth\npicture.png", pool="exif") == "640\n"
        assert pool.call("create table t(x); select count(*) from t;", pool="sql") == "0"
        assert pool.call("x += 42; x", pool="bc") == "42"


def fastcgi_request(script):
    def record(kind, content=b""):
        return struct.pack("!BBHHH", 1, kind, 1, len(content), 0) + content

    parameters = b"".join(bytes([len(name), len(value)]) + name + value for name, value in
                          [(b"REQUEST_METHOD", b"GET"), (b"SCRIPT_FILENAME", bytes(script))])
    return record(1, struct.pack("!H6x", 1)) + record(4, parameters) + record(4) + record(5)


@large
def test_forks_of_php_cgi_share_one_opcache_but_no_random_numbers(sandbox, need):
    need("php-cgi")
    script = sandbox.write("index.php", """<?php echo '|', getmypid(), '|', mt_rand(), rand(), '|',
        opcache_get_status()['opcache_statistics']['hits'], '|';""")
    gateway = sandbox.path / "gateway"
    preloaded(sandbox, "--size", 2, "--max-uses", 1, "--preset", "php-cgi", "--gateway", gateway,
              "--", "php-cgi", "-d", "opcache.file_update_protection=0")
    request = fastcgi_request(script).decode()
    answers = [converse(gateway, request).split("|")[1:4] for _ in range(100)]
    pids, numbers, hits = zip(*answers)
    assert len(set(pids)) == len(set(numbers)) == 100
    assert list(map(int, hits)) == list(range(100))


def test_a_program_of_musl(sandbox, need):
    need("musl-gcc")
    sandbox.run("musl-gcc", ROOT / "tests/e2e/programs/sums.c", "-o", "sums")
    pool = preloaded(sandbox, "--max-uses", 1, "--", "./sums")
    pids, sums = zip(*(pool.call(str(number)).split() for number in range(3)))
    assert len(set(pids)) == 3 and sums == ("0", "1", "2")
