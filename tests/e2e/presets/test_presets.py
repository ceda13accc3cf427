"""What the presets have in common: named packages, and helpers that end with their programs."""
import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from documents import docx, text_of
from examples import HAS_UNO
from harness import ONE, PYTHON, alive, eventually, freeze, kill
from process_trees import descendants, sockets_of, unix_sockets_of
from web import UnixHTTPConnection

PACKAGES = {"chromium": "chromium", "exiftool": "libimage-exiftool-perl", "php-cgi": "php-cgi",
            "graphicsmagick": "graphicsmagick", "html-pdf": "chromium", "plantuml": "plantuml",
            "libreoffice": "libreoffice-writer", "office-pdf": "libreoffice-writer",
            "sqlite3": "sqlite3"}
# The program on PATH, the process that does the work, a request, and the type of its reply.
HELPED = {
    "office-pdf": ("soffice", "soffice.bin", docx("hello"), "application/pdf"),
    "html-pdf": ("chromium", "chromium", b"<p>hello", "application/pdf"),
    "plantuml": ("plantuml", "java", b"@startuml\na -> b: hello\n@enduml", "image/svg+xml"),
    "graphicsmagick": ("gm", "gm", b"convert xc:red -format hello info:-",
                       "application/octet-stream"),
}


def path_with(sandbox, *programs):
    (sandbox.path / "bin").mkdir()
    for name in programs:
        sandbox.write(f"bin/{name}", "#!/bin/sh\n", 0o755)
    return {"PATH": str(sandbox.path / "bin")}


def test_each_preset_names_the_package_of_its_missing_program(sandbox):
    listed = [line.split()[0] for line in sandbox.procpool("presets").stdout.splitlines()]
    assert sorted(listed) == sorted([*PACKAGES, "python"])
    env = path_with(sandbox, "sh", "perl", "python3")
    for name, package in PACKAGES.items():
        sandbox.write("printed.toml", sandbox.procpool("presets", name).stdout)
        for flags in (["--preset", name], ["--config", "printed.toml"]):
            said = sandbox.procpool("serve", "--check", *flags, env=env, status=78).stderr
            assert said.endswith(f"not found on PATH; install the Debian package {package}\n")


@pytest.mark.parametrize("preset", ["plantuml", "python"])
def test_a_helper_names_python_if_that_is_missing(sandbox, preset):
    said = sandbox.procpool("map", "--preset", preset, env=path_with(sandbox, "plantuml"),
                            status=78).stderr
    assert said.endswith("install the Debian package python3\n")


def test_the_check_names_python3_uno(sandbox):
    private = ["unshare", "--map-root-user", "--mount"]
    if sandbox.run(*private, "true", status=None).returncode != 0:
        pytest.skip("it needs user namespaces")
    hide = 'mount -t tmpfs none /usr/lib/python3/dist-packages && exec "$@"'
    said = sandbox.run(*private, "sh", "-c", hide, "sh", "procpool", "serve", "--check", "--preset",
                       "office-pdf", "--env", f"PATH={path_with(sandbox, 'soffice')['PATH']}",
                       status=78).stderr
    assert said.endswith("install the Debian package python3-uno\n")


def test_another_python_names_python3_uno_as_it_starts(sandbox):
    bare = sandbox.write("bare", f'#!/bin/sh\nexec {PYTHON} -S "$@"\n', 0o755)
    said = sandbox.procpool("serve", "--detach", *ONE, "--preset", "office-pdf", "--interpreter",
                            bare, env=path_with(sandbox, "soffice"), status=75).stderr
    assert "install the Debian package python3-uno" in said


@pytest.mark.parametrize("name", HELPED)
def test_a_program_that_will_not_start_is_quoted(sandbox, need, name):
    need(check=HAS_UNO)
    sandbox.write(HELPED[name][0], "#!/bin/sh\necho no can do >&2\nexit 3\n", 0o755)
    said = sandbox.procpool("serve", "--detach", *ONE, "--preset", name, "--env", "LANDLOCK=off",
                            env={"PATH": f"{sandbox.path}:/usr/bin:/bin"}, status=75).stderr
    assert "no can do" in said and "ended with status 3" in said


def test_a_helper_cannot_be_preloaded(sandbox):
    said = sandbox.procpool("serve", "--check", "--preset", "plantuml", "--preload", status=78)
    assert "--preload cannot fork" in said.stderr


@pytest.fixture(params=HELPED)
def preset(request, need):
    need(HELPED[request.param][0], "pdftotext", check=HAS_UNO)
    return request.param


def says_hello(reply):
    return "hello" in (text_of(reply) if reply.startswith(b"%PDF") else reply.decode())


def program_of(pool, preset):
    """The eldest of its name, since Chromium's children have that name too."""
    named = set()
    for pid in descendants(pool.pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == f"{HELPED[preset][1]}\n" and alive(pid):
                named.add(pid)
    return max(named, key=lambda pid: len(descendants(pid)))


def bytes_read_by(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/io").read_text().split()[1])


def traces_of(pool):
    """A function that asserts that the present worker has left nothing behind."""
    pids = descendants(pool.pid)
    files = [path for path in unix_sockets_of(pids) if path.startswith("/")]
    files += pool.sandbox.temp.glob("**/procpool-run.*/*")

    def are_gone():
        assert not list(filter(alive, pids)) and not list(filter(os.path.lexists, files))
        return True
    assert len(pids) > 1 and files
    return are_gone


@pytest.mark.large
def test_a_program_that_dies_or_hangs_is_replaced_and_leaves_nothing(sandbox, preset):
    request = HELPED[preset][2]
    pool = sandbox.serve(*ONE, "--preset", preset)
    client = pool.client()

    are_gone = traces_of(pool)
    kill(program_of(pool, preset))  # While it is idle.
    eventually(are_gone)
    pool.await_status(starts=2, idle=1)

    are_gone, program = traces_of(pool), program_of(pool, preset)
    freeze(program)
    (helper,) = pool.pids()
    before = bytes_read_by(helper)
    client.send("CALL", "default", request)
    eventually(lambda: bytes_read_by(helper) >= before + len(request))
    kill(program)
    client.receive_refusal("CRASHED")
    eventually(are_gone)
    pool.await_status(starts=3, idle=1)

    are_gone = traces_of(pool)
    freeze(program_of(pool, preset))
    client.refused("CALLTIMEOUT", "CALL", "default", request, "TIMEOUT", 100)
    eventually(are_gone)
    assert says_hello(client.call(request))


@pytest.mark.large
def test_the_printed_file_serves_http_as_another_user_in_an_awkward_directory(sandbox, preset):
    _, _, request, reply_type = HELPED[preset]
    user = ["--user", "nobody"] * (os.geteuid() == 0)
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if user else []
    if preset == "html-pdf" and subprocess.run([*as_user, "unshare", "-U", "true"]).returncode:
        pytest.skip("Chromium's sandbox needs user namespaces")
    temp = sandbox.temp / "100% mine, $é; (#?&+@[]) and too long a name for a socket"
    temp.mkdir(mode=0o755)
    sandbox.write("printed.toml", sandbox.procpool("presets", preset).stdout)
    pool = sandbox.serve("--config", "printed.toml", "--size", 1, *user, "--http", "web.sock",
                         env={"TMPDIR": str(temp)})
    web = UnixHTTPConnection(sandbox.path / "web.sock")
    sandbox.cleanup.callback(web.close)
    web.request("POST", "/call", request)
    response = web.getresponse()
    assert response.status == 200 and says_hello(response.read())
    assert response.headers.get_content_type() == reply_type

    # There is no port or socket file for another local user to connect to.
    family = descendants(pool.pid)
    assert sockets_of(family, "tcp") == sockets_of(family, "tcp6") == []
    assert not any(map(os.path.exists, unix_sockets_of(family)))
    assert b"--no-sandbox" not in Path(f"/proc/{program_of(pool, preset)}/cmdline").read_bytes()
    are_gone = traces_of(pool)
    assert " warn " not in pool.log()
    pool.stop()
    assert not list(sandbox.path.glob(".*"))  # In its home.
    assert are_gone() and list(sandbox.temp.iterdir()) == [temp] and not list(temp.iterdir())
