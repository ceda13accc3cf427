"""--sandbox is usable: real programs reply as without it, and a refusal says what to try."""
import json
import os
import socket

import pytest
from confining import OLD_KERNEL, confined, confining
from documents import png
from harness import ONE, PYTHON, eventually, free_port
from languages import need_language
from preloading import ask, converse, evaluating, template_of


def same_both_ways(sandbox, flags, request, allowed=()):
    """The reply, which is the same without the sandbox, with it, and with it on an old kernel."""
    def reply(*extra, env=None):
        return sandbox.procpool("map", "-j", 1, "--files", *extra, *flags, input=b"request\n",
                                env=env).stdout
    sandbox.write("request", request)
    expected = reply()
    assert reply(*confining(sandbox), *allowed) == expected
    assert reply(*confining(sandbox), *allowed, env=OLD_KERNEL) == expected
    return expected


FUNCTIONS = {
    "py": """
import asyncio, concurrent.futures, getpass, shutil, sqlite3, ssl, subprocess, tempfile, uuid
def f(word):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy2("data/table", folder)
        sqlite3.connect(folder + "/db").execute("create table t(x)")
        copied = subprocess.check_output(["cat", folder + "/table"], start_new_session=True)
    asyncio.run(asyncio.sleep(0)), getpass.getuser(), uuid.uuid4(), ssl.create_default_context()
    return word + concurrent.futures.ThreadPoolExecutor().submit(copied.decode).result()""",
    "cjs": """
const fs = require('fs'), os = require('os'), { execFileSync } = require('child_process');
exports.f = async (word) => {
  await fs.promises.copyFile('data/table', os.tmpdir() + '/table');
  return word + execFileSync('cat', [os.tmpdir() + '/table']);
};""",
    "rb": """
require 'fileutils'; require 'timeout'; require 'tmpdir'
def f(word) = Dir.mktmpdir do |folder|
  FileUtils.cp('data/table', folder, preserve: true)
  Timeout.timeout(60) { word + `cat #{folder}/table` }
end""",
    "R": """
f <- function(word) {
  file.copy("data/table", copy <- tempfile())
  paste0(word, system2("cat", copy, stdout = TRUE))
}""",
}


@pytest.fixture
def data(sandbox):
    (sandbox.path / "data").mkdir()
    sandbox.write("data/table", "cloth")
    return ["--allow-read", "data"]


@pytest.mark.parametrize("extension, preload", [
    (extension, preload) for extension in FUNCTIONS for preload in ([], ["--preload"])
    if (extension, preload) != ("cjs", ["--preload"])])
def test_functions(sandbox, need, data, extension, preload):
    need_language(need, extension)
    sandbox.write(f"work.{extension}", FUNCTIONS[extension] + "\n")
    flags = [*preload, "--function", f"work.{extension}:f"]
    assert b"tablecloth" in same_both_ways(sandbox, flags, '"table"', data)


@pytest.mark.parametrize("how", ["--symlinks", "--copies"])
def test_a_virtual_environment_in_the_project_itself(sandbox, how):
    sandbox.run(PYTHON, "-m", "venv", "--without-pip", how, ".")
    sandbox.write(next(sandbox.path.glob("lib/*/site-packages")) / "library.py", "answer = 42")
    sandbox.write("work.py", "import library, os\ndef f(_): return library.answer")
    sandbox.write(".env", "PASSWORD=x")
    flags = ["--preload", "--interpreter", "bin/python", "--function", "work.py:f"]
    assert b"42" in same_both_ways(sandbox, flags, "0")
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", "", "bin/python"))
    pool.client().refused("FAILED", "CALL", "default", json.dumps("open('.env').read()"))


@pytest.mark.parametrize("function", ["work.py:f", "work:f"])
def test_modules_beside_a_function_can_be_allowed_one_by_one(sandbox, function):
    for name in ("work.py", "single.py", "package/__init__.py", "plain/module.py"):
        (sandbox.path / name).parent.mkdir(exist_ok=True)
        sandbox.write(name, "n = 1")
    sandbox.write("work.py", "import single, package, plain.module\n"
                             "def f(_): return single.n + package.n + plain.module.n")
    allowed = [f"--allow-read={name}" for name in ("work.py", "single.py", "package", "plain")]
    assert b"3" in same_both_ways(sandbox, ["--function", function], "0", allowed)


PLOT = """
import io, matplotlib.pyplot, pandas
def f(table):
    picture = io.BytesIO()
    pandas.read_csv(io.BytesIO(table)).plot(title="Sales").figure.savefig(picture)
    return picture.getvalue()"""
POSTSCRIPT = "/Times-Roman findfont 20 scalefont setfont 9 9 moveto (Hello) show showpage"


@pytest.mark.large
@pytest.mark.parametrize("program, flags, request_, expected", [
    (PYTHON, ["--preload", "--data", "bytes", "--function", "plot.py:f"], "x\n1\n3\n", b"PNG"),
    ("black", ["--preload", "--framing", "eof", "--", "black", "-q", "-"], "x=[1,2]", b"[1, 2]"),
    ("pandoc", ["--framing", "eof", "--", "pandoc"], "*a*", b"<em>a</em>"),
    ("gs", ["--framing", "eof", "--", "gs", "-q", "-sDEVICE=pnggray", "-o", "-", "-"], POSTSCRIPT,
     b"PNG"),
    ("exiftool", ["--preset", "exiftool"], "-s3\n-ImageWidth\ndata/a.png", b"640"),
    ("gm", ["--preset", "graphicsmagick"], "convert data/a.png -resize 50% pgm:-", b"320"),
    ("sqlite3", ["--preset", "sqlite3"], "select 6 * 7", b"42"),
    ("plantuml", ["--preset", "plantuml"], "@startuml\nclass Ada\nAda -> Bob\n@enduml", b">Bob<"),
], ids=["matplotlib", "black", "pandoc", "gs", "exiftool", "gm", "sqlite3", "plantuml"])
def test_programs_and_presets(sandbox, need, data, program, flags, request_, expected):
    need(program)
    sandbox.write("plot.py", PLOT)
    sandbox.write("data/a.png", png(640))
    assert expected in same_both_ways(sandbox, flags, request_, data)


SERVER = """
import os, socket, sys
kind = sys.argv[1]
listener = (socket.socket(fileno=3) if kind == "systemd" else
            socket.create_server(("127.0.0.1", int(os.environ["PORT"]))) if kind == "port" else
            socket.create_server(kind, family=socket.AF_UNIX))
while True:
    with listener.accept()[0] as caller:
        if request := caller.recv(99):
            caller.sendall(request.upper())"""


@pytest.mark.parametrize("kind, argument, flags", [
    ("systemd", "systemd", []), ("systemd", "systemd", ["--allow-net"]), ("path", "%{socket}", []),
    ("port", "port", ["--allow-net"])])
def test_servers_behind_a_gateway(sandbox, kind, argument, flags):
    confined(sandbox, *flags, "--worker-socket", kind, "--gateway", sandbox.path / "gateway",
             "--", PYTHON, "-c", SERVER, argument)
    assert converse(sandbox.path / "gateway", "hello") == "HELLO"


def test_an_inherited_tcp_listener_works_without_the_network(sandbox):
    port = free_port()
    confined(sandbox, "--worker-socket", "systemd", "--listen", port, "--", PYTHON, "-c", SERVER,
             "systemd")
    with socket.create_connection(("127.0.0.1", port)) as caller:
        caller.sendall(b"hello")
        assert caller.recv(9) == b"HELLO"


@pytest.mark.usefixtures("both_ways")
def test_a_file_that_was_replaced_is_read_after_a_reload(sandbox):
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", "version = 1"))
    evaluating(sandbox, "function", "py", "version = 2")
    sandbox.procpool("reload")
    assert ask(pool, "version") == 2


def test_forks_go_on_after_a_cleaner_has_removed_the_directories(sandbox):
    pool = confined(sandbox, "--preload", "--max-uses", 1,
                    *evaluating(sandbox, "function", "py", ""))
    first = template_of(pool)
    sandbox.run("rm", "-r", *sandbox.temp.glob("procpool-run.*"))
    ask(pool, "0")
    assert ask(pool, "open(os.environ['HOME'] + '/x', 'w').write('x')") == 1
    assert template_of(pool) != first


def test_a_reload_leaves_no_directory_of_the_old_template(sandbox):
    confined(sandbox, "--preload", *evaluating(sandbox, "function", "py", ""))
    before = set(sandbox.temp.glob("procpool-run.*/*"))
    sandbox.procpool("reload")
    eventually(lambda: not any(map(os.path.exists, before)))


@pytest.mark.usefixtures("both_ways")
@pytest.mark.parametrize("code, flag", [
    ("open('secret')", "--allow-read"), ("__import__('helper')", "--allow-read"),
    ("__import__('socket').create_connection(('127.0.0.1', %d))", "--allow-net")])
def test_a_refusal_hints_at_the_flag(sandbox, code, flag):
    listener = sandbox.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    code = code.replace("%d", str(listener.getsockname()[1]))
    sandbox.write("secret", "x")
    sandbox.write("helper.py", "")
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", ""))
    assert flag in pool.client().refused("FAILED", "CALL", "default", json.dumps(code))
    assert "--allow" not in pool.client().refused("FAILED", "CALL", "default", '"1 / 0"')
    pool.stop()

    at_load = [*sandbox.extra_flags, *confining(sandbox), *ONE,
               *evaluating(sandbox, "function", "py", code)]
    assert sandbox.procpool("serve", "--detach", *at_load, status=75).stderr.count(flag) == 1
    cure = [flag] if flag == "--allow-net" else [flag, "helper.py", flag, "secret"]
    sandbox.serve(*at_load, *cure)


def test_check_says_what_a_worker_may_do(sandbox, data):
    sandbox.write("pool.toml", '[pools.default]\ncommand = ["cat"]\nsandbox = true\n'
                               'allow-write = ["data"]\n')
    confining(sandbox)
    shown = sandbox.procpool("serve", "--check", "--config", "pool.toml", env=OLD_KERNEL).stdout
    assert "version 2 of Landlock" in shown and "/usr/lib" in shown and "no network" in shown
    assert f"read, run and write:\n    {sandbox.path}/data\n" in shown


@pytest.mark.parametrize("flags, env, words", [
    (["--preload-anyway"], {}, "cannot go with --sandbox"),
    (["--worker-socket", "port"], {}, "give --allow-net"),
    (["--worker-socket", "path", "--allow-net", "--env", "S=%{socket}"], {}, "no Unix socket"),
    (["--allow-read", "typo"], {}, '--allow-read "typo": No such file'),
    ([], {"PROCPOOL_LANDLOCK_ABI": "1"}, "Linux 5.19"),
    ([], {"PROCPOOL_LANDLOCK_ABI": "two"}, "PROCPOOL_LANDLOCK_ABI"),
])
def test_what_cannot_be_enforced_or_could_not_work_is_refused(sandbox, flags, env, words):
    result = sandbox.procpool("serve", "--check", *confining(sandbox), *flags, "--", "cat", env=env,
                              status=78)
    assert words in result.stderr


def test_allowing_needs_the_sandbox_and_too_much_gets_a_warning(sandbox):
    assert "need --sandbox" in sandbox.procpool("serve", "--check", "--allow-net", "--", "cat",
                                                status=78).stderr
    assert "a worker can too" in sandbox.procpool(
        "serve", "--check", *confining(sandbox), "--allow-net", "--http", 1, "--http-open", "--",
        "cat").stderr


def test_timeout_ends_its_command_and_not_the_worker(sandbox):
    pool = confined(sandbox, "--shell", "while read -r x; do timeout 0.05 sleep $x; echo $?; done")
    assert pool.call("0.5") == "124"
