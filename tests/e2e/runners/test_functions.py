"""--function: what holds in every language. test_languages.py has what is particular to each."""
import json
import os
import pwd
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import MEGABYTE, ONE, PYTHON, eventually, kill
from queueing import queued
from resp import Refusal

FUNCTIONS = Path(__file__).parents[1] / "functions"


class Language(NamedTuple):
    extension: str
    program: str
    error: str  # What `fail` raises.
    missing_import: str
    neighbour: tuple  # A file that defines `seven`, and one whose `f` uses it.


LANGUAGES = [
    Language("py", "python3", "ValueError", "import nosuch",
             ("seven = 7", "from helper import seven\ndef f(_): return seven")),
    Language("cjs", "node", "RangeError", "require('nosuch')",
             ("exports.seven = 7", "exports.f = () => require('./helper.cjs').seven")),
    Language("rb", "ruby", "ArgumentError", "require 'nosuch'",
             ("SEVEN = 7", "require_relative 'helper'\ndef f(_) = SEVEN")),
    Language("R", "Rscript", "Error", "library(nosuch)",
             ("seven <- 7", "source('my app/helper.R')\nf <- function(x) seven")),
]


@pytest.fixture(params=LANGUAGES, ids=lambda each: each.program)
def language(request, need):
    need(request.param.program)
    if request.param.extension == "R":
        need(check=["Rscript", "-e", "library(jsonlite)"])
    return request.param


@pytest.fixture
def acts(sandbox, language):
    """The name of the language's file of functions."""
    return Path(shutil.copy(FUNCTIONS / f"acts.{language.extension}", sandbox.path)).name


def ask(pool, value):
    return json.loads(pool.call(json.dumps(value)))


def failure(pool, request):
    return pool.client().refused("FAILED", "CALL", "default", request)


def test_values_go_in_and_out_as_json(serve, acts):
    pool = serve(*ONE, "--function", f"{acts}:act")
    for value in (0, -2.5, True, None, "", "städt 😀\n\"", [1, 2], {"a": {"b": [0.5, 1e20]}},
                  "x" * MEGABYTE):
        assert ask(pool, value) == value
    assert pool.call('\ufeff{\r\n  "a": 1\r\n}\r\n') == '{"a":1}'
    assert (pool.status()["framing"], pool.status()["data"]) == ("tagged", "json")


def test_nothing_that_goes_wrong_in_a_call_costs_the_worker(serve, language, acts):
    pool = serve(*ONE, "--function", f"{acts}:act")
    pid = ask(pool, "pid")

    assert ask(pool, "print") is None
    pool.await_log("loading")
    pool.await_log("wrong")

    summary, _, traceback = failure(pool, '"fail"').partition("; details: ")
    assert summary.endswith(f"{language.error}: bad städt")
    assert acts in traceback and "second line" in traceback and "runner." not in traceback

    for request in ("", "fail", "{", "1 2", "NaN", b'"\xff"', acts, "[" * 5000):
        assert "the request is not JSON (see --data): " in failure(pool, request)
    assert "the result is not JSON" in failure(pool, '"nan"')
    assert "the result is not JSON" in failure(pool, '"set"')
    assert ask(pool, "pid") == pid


def test_the_command_line_prints_a_traceback_as_it_was_written(sandbox, serve):
    sandbox.write("f.py", "def f(_):\n    raise ValueError('bad städt')")
    serve(*ONE, "--function", "f.py:f")
    lines = sandbox.procpool("call", "0", status=70).stderr.splitlines()
    assert lines[-2:] == ["    raise ValueError('bad städt')", "ValueError: bad städt"]


def test_a_generator_streams_lines(sandbox, serve, acts):
    pool = serve(*ONE, "--function", f"{acts}:act")
    lines = ["1\n", '{"two":"é"}\n']
    assert pool.call('"count"') == "".join(lines)
    assert sandbox.procpool("call", "--stream", '"count"').stdout == "".join(lines)
    client = pool.client()
    token = client.ask("STREAM", "default", '"count badly"')
    assert [client.ask("NEXT", token) for _ in lines] == lines
    assert "bad städt" in client.refused("FAILED", "NEXT", token)
    assert pool.await_rest()["starts"] == 1


def test_text(sandbox, serve, acts):
    pool = serve("--size", 1, "--data", "text", "--pool", "default", "--function", f"{acts}:act",
                 "--pool", "size", "--function", f"{acts}:size")
    for text in ("", " städt\r\n\n", "{"):
        assert pool.call(text) == text
    assert sandbox.procpool("call", "--pool", "size", input="städt\n").stdout == "5\n"
    assert "the request is not text" in failure(pool, b"\xff")
    assert "the result is not text" in failure(pool, "set")
    assert pool.status()["data"] == "text"


def test_text_is_utf_8_with_no_locale(serve, acts):
    pool = serve(*ONE, "--function", f"{acts}:act", env={"LANG": ""})
    assert ask(pool, "städt") == "städt"
    assert "é" in pool.call('"count"') and "städt" in failure(pool, '"fail"')


def test_bytes(sandbox, serve, acts):
    pool = serve(*ONE, "--data", "bytes", "--function", f"{acts}:act")
    for data in (b"", b"\n", b"no newline", bytes(range(256)) * 4096):
        assert sandbox.procpool("call", input=data).stdout == data
    assert pool.status()["data"] == "bytes"


def test_a_child_process_has_neither_pipe(sandbox, serve, acts):
    pool = serve(*ONE, "--function", f"{acts}:act")
    descriptors = Path(f"/proc/{ask(pool, 'pid')}/fd")
    output = {os.readlink(descriptors / number) for number in "12"}
    ask(pool, "child")
    listing = [line.split()[-3:] for line in (sandbox.path / "child").read_text().splitlines()[1:]]
    assert len(listing) >= 3
    # The pipe that kills the group has a high number. R has moved the two others, but not far.
    assert not [number for number, _, target in listing
                if target.startswith("pipe:") and target not in output and int(number) < 10]


def test_a_batch_is_answered_call_by_call(serve, acts):
    pool = serve(*ONE, "--batch", 8, "--function", f"{acts}:act")
    assert queued(pool, "1", '"fail"', "{", '"count"', '"print"', "2").outcomes() == [
        "1", "FAILED", "FAILED", '1\n{"two":"é"}\n', "null", "2"]


def test_vectorized(serve, acts):
    pool = serve(*ONE, "--batch", 8, "--vectorized", "--function", f"{acts}:together")
    assert ask(pool, "a") == "a of 1"
    assert queued(pool, '"a"', "{", '"refuse"', '"nan"', '"b"').outcomes() == [
        '"a of 4"', "FAILED", "FAILED", "FAILED", '"b of 4"']
    assert "not this one" in failure(pool, '"refuse"')
    assert "the request is not JSON" in failure(pool, "{")
    for spoiler, reason in (("fail", "bad städt"), ("count", "must return a list"),
                            ("short", "a list of 3 and returned one of 2")):
        for caller in queued(pool, '"a"', json.dumps(spoiler), '"b"').callers:
            assert reason in caller.receive_refusal("FAILED")
    assert pool.await_rest()["starts"] == 1


def test_map_runs_it_and_its_exit_handlers(sandbox, acts):
    result = sandbox.procpool("map", "-j", 1, "--exit-timeout", "10s", "--function", f"{acts}:act",
                              input='1\n"fail"\n[2, 3]\n', status=70)
    assert result.stdout == "1\n\n[2,3]\n" and "bad städt" in result.stderr
    assert (sandbox.path / "saved").exists()


def test_a_file_imports_its_neighbours_and_may_have_a_bom_and_crlf(sandbox, language):
    (sandbox.path / "my app").mkdir()
    for name, text in zip(("helper", "main"), language.neighbour):
        mark = "\ufeff" * (name == "main")
        sandbox.write(f"my app/{name}.{language.extension}",
                      f"{mark}{text}\n".replace("\n", "\r\n"))
    function = f"my app/main.{language.extension}:f"
    assert sandbox.procpool("map", "-j", 1, "--function", function, input="0\n").stdout == "7\n"


def failed_start(sandbox, function):
    return sandbox.procpool("serve", "--detach", *ONE, "--function", function, status=75).stderr


def test_a_wrong_name_shows_the_functions_that_are_there(sandbox, acts):
    error = failed_start(sandbox, f"{acts}:system")
    assert "has no function system" in error and "size" in error and "together" in error


def test_a_file_that_does_not_load_shows_why_and_where(sandbox, language):
    file = f"broken.{language.extension}"
    sandbox.write(file, "\n\nx = = 1\n")
    error = failed_start(sandbox, f"{file}:f")
    assert f"{file}:3" in error or f'{file}", line 3' in error
    sandbox.write(file, language.missing_import + "\n")
    assert "nosuch" in failed_start(sandbox, f"{file}:f")


def test_a_missing_file_is_named(sandbox, language):
    file = f"absent.{language.extension}"
    result = sandbox.procpool("serve", "--detach", *ONE, "--function", f"{file}:f", status=None)
    assert result.returncode in (75, 78) and file in result.stderr


def test_it_runs_as_another_user(root, serve, acts):
    pool = serve(*ONE, "--user", "nobody", "--function", f"{acts}:act")
    assert Path(f"/proc/{ask(pool, 'pid')}").stat().st_uid == pwd.getpwnam("nobody").pw_uid


def test_the_worker_is_ready_when_the_file_has_loaded(sandbox, serve):
    sandbox.write("slow.py", "import os, time\nprint('ready')\n"
                             "while not os.path.exists('go'): time.sleep(0.01)\nf = abs")
    pool = serve(*ONE, "--function", "slow.py:f", ready=False)
    pool.await_log("output: ready")
    assert pool.status()["starting"] == 1
    sandbox.write("go", "")
    assert ask(pool, -1) == 1


def test_a_reload_takes_an_edit_and_survives_a_mistake(sandbox, serve):
    sandbox.write("f.py", "def f(_): return 1")
    pool = serve(*ONE, "--function", "f.py:f")
    written = (sandbox.path / "f.py").stat().st_mtime
    os.utime(sandbox.write("f.py", "def f(_): return 2"), (written, written))
    sandbox.procpool("reload")
    assert ask(pool, 0) == 2
    sandbox.write("f.py", "def f(_) return 3")
    assert "SyntaxError" in sandbox.procpool("reload", status=70).stderr
    assert ask(pool, 0) == 2


def test_the_interpreter_of_a_virtual_environment(sandbox):
    sandbox.run(PYTHON, "-m", "venv", "--without-pip", "env")
    (packages,) = sandbox.path.glob("env/lib/*/site-packages")
    (packages / "installed.py").write_text("def double(x): return 2 * x")
    assert sandbox.procpool("map", "--interpreter", "env/bin/python", "--function",
                            "installed:double", input="21\n").stdout == "42\n"


def test_the_settings_in_a_file(sandbox, serve):
    (sandbox.path / "app").mkdir()
    sandbox.write("app/f.py", "def f(texts): return [text.upper() for text in texts]")
    sandbox.write("pool.toml", f"""
        function = "f.py:f"
        cwd = "app"
        interpreter = "{PYTHON}"
        data = "text"
        batch = 4
        vectorized = true
        size = 1""")
    assert serve("--config", "pool.toml").call("quiet") == "QUIET"


@pytest.mark.parametrize("flags, named", [
    (["--function", "f.py"], "function"), (["--function", "f.py:"], "function"),
    (["--function", "./f.lua:f"], ".py"), (["--function", "f.py:f", "--", "cat"], "function"),
    (["--function", "f.py:f", "--shell", "cat"], "function"),
    (["--function", "f.py:f", "--framing", "line"], "framing"),
    (["--function", "f.py:f", "--data", "xml"], "json"),
    (["--function", "f.py:f", "--interpreter", "nosuch"], "nosuch"),
    (["--vectorized", "--", "cat"], "function"), (["--data", "text", "--", "cat"], "function"),
    (["--interpreter", PYTHON, "--", "cat"], "function")])
def test_bad_settings(sandbox, flags, named):
    sandbox.write("f.py", "f = abs")
    result = sandbox.procpool("serve", "--check", *flags, status=None)
    assert result.returncode in (64, 78) and named in result.stderr


@pytest.mark.parametrize("batch", [1, 4])
def test_prints_exceptions_and_kills_never_make_a_wrong_reply(sandbox, serve, batch):
    sandbox.write("hurried.py", """if True:
        print("loading the model")
        def predict(number):
            print("reply 1")
            print(number + 1, end="")
            with open("ran", "a") as ran:
                ran.write(f"{number}\\n")
            if number % 10 == 0:
                raise ValueError(f"<{number}>")
            return {"twice": 2 * number}""")
    pool = serve("--size", 3, "--max-overflow", 0, "--batch", batch, "--wait-timeout", "forever",
                 "--function", "hurried.py:predict")
    kills, crashed = [], []

    def call(client, number):
        while len(kills) < 6:
            reply = client.send("CALL", "default", number).receive()
            if isinstance(reply, Refusal) and reply.code == "CRASHED":
                crashed.append(number)
            elif number % 10 == 0:
                assert reply.code == "FAILED" and f"ValueError: <{number}>" in str(reply)
            else:
                assert reply == f'{{"twice":{2 * number}}}'
            number += 1

    def seasoned():
        return [worker["pid"] for worker in pool.workers()
                if worker["uses"] > 50 and worker["pid"] not in kills]

    with ThreadPoolExecutor(12) as threads:
        callers = [threads.submit(call, pool.client(), n * 10**6) for n in range(12)]
        try:
            for _ in range(6):
                kills.append(eventually(seasoned)[0])
                kill(kills[-1])
        finally:
            kills += [None] * (6 - len(kills))
        for caller in callers:
            caller.result()
    pool.await_status(idle=3, starts=3 + 6, crashes=6, retirements=6, failed_starts=0)
    ran = (sandbox.path / "ran").read_text().split()
    assert len(ran) == len(set(ran)) and len(crashed) <= 6 * batch
