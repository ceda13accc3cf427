"""What a stranger gets from `cmake --install` and from the .deb, used away from the checkout."""
import os
import pwd
import re
import shlex
import socket

import pytest

from harness import BINARY, ROOT, SANITIZED, STATIC, Sandbox, accepts, eventually
from resp import TIMEOUT
from examples import examples_in

pytestmark = [pytest.mark.large,
              pytest.mark.skipif(SANITIZED, reason="a sanitized build is not for installing")]

BUILD = BINARY.parent
SYSTEM_PATH = "/usr/bin:/bin"


@pytest.fixture(scope="module")
def shelf():
    box = Sandbox()
    yield box
    box.close()


@pytest.fixture(scope="module")
def deb(shelf):
    shelf.run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "package", umask=0o022)
    [package] = shelf.path.glob("package/*.deb")
    return package


@pytest.fixture(scope="module")
def unpacked(shelf, deb):
    shelf.run("dpkg-deb", "-x", deb, "root")
    return shelf.path / "root/usr"


@pytest.fixture(scope="module")
def installed(shelf):
    shelf.run("cmake", "--install", BUILD, "--prefix", shelf.path / "first", umask=0o022)
    return (shelf.path / "first").rename(shelf.path / "moved")  # Nothing may depend on its place.


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def user(sandbox, prefix):
    """Runs a program as someone who is not root, and has only the installation on their PATH."""
    identity = {}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    sandbox.env["PATH"] = f"{prefix}/bin:{SYSTEM_PATH}"
    del sandbox.env["PROCPOOL_SOCKET"]
    return lambda *command, **options: sandbox.run(*command, **identity, **options).stdout


@pytest.fixture
def cat_pool(user):
    user("procpool", "serve", "--detach", "--size", 1, "--", "cat")
    yield
    user("procpool", "stop")


def unit_setting(prefix, unit, key):
    text = (prefix / "lib/systemd/system" / unit).read_text()
    return re.search(f"^{key}=(.*)", text, re.MULTILINE)[1]


def test_map_works(user):
    uid = user("id", "-u").strip()
    assert uid != "0"
    worker = 'while read -r line; do echo "$line $(id -u)"; done'
    assert user("procpool", "map", "--shell", worker, input="a\nb\n") == f"a {uid}\nb {uid}\n"


def test_serve_works(user, cat_pool):
    assert user("procpool", "call", "hello") == "hello\n"


def test_preload_works(user):
    worker = "import os, sys; loader = os.getpid()\nfor _ in sys.stdin: print(loader, os.getpid())"
    replies = user("procpool", "map", "--preload", "--max-uses", 1, "--", "python3", "-c", worker,
                   input="a\nb\n")
    template, first, again, second = replies.split()
    assert template == again and len({template, first, second}) == 3


def test_man_finds_every_page_by_the_path_alone(user, prefix):
    assert "PROCPOOL(1)" in user("man", "procpool")
    for page in (ROOT / "man").iterdir():
        assert user("man", "-w", page.suffix[1:], page.stem).startswith(f"{prefix}/share/man/")


def test_the_guides_are_there(prefix):
    for guide in [*ROOT.glob("docs/*"), ROOT / "tools/examples/cpp/client.cpp"]:
        assert (prefix / "share/doc/procpool" / guide.relative_to(ROOT)).is_file()
    assert not list(prefix.rglob("node_modules"))


def test_completions_are_where_the_shells_look(user, prefix):
    zsh = "vendor-completions" if prefix.name == "usr" else "site-functions"
    for shell, path in [("bash", "bash-completion/completions/procpool"),
                        ("zsh", f"zsh/{zsh}/_procpool"),
                        ("fish", "fish/vendor_completions.d/procpool.fish")]:
        assert user("cat", prefix / "share" / path) == user("procpool", "completion", shell)


def test_a_cmake_project_finds_the_library(sandbox, prefix, user, cat_pool):
    sandbox.run("cmake", "-S", prefix / "share/doc/procpool/tools/examples/cpp", "-B", "build",
                f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"procpool_DIR:PATH={prefix}/" in (sandbox.path / "build/CMakeCache.txt").read_text()
    sandbox.run("cmake", "--build", "build")
    assert "call: hello\n" in user("build/client")


def test_the_example_in_the_manual_builds_with_pkg_config(sandbox, prefix):
    [script] = examples_in("man/procpool.3")
    [pc_file] = prefix.rglob("procpool.pc")
    result = sandbox.run(
        "bash", "-euc", script.replace("\nc++ ", "\nc++ -Wall -Wextra -Werror "),
        env={"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "PKG_CONFIG_LIBDIR": str(pc_file.parent)})
    assert result.stdout == "hello\none\ntwo\n"


@pytest.mark.skipif(STATIC, reason="a static binary needs no library")
def test_the_deb_depends_on_the_package_of_each_library(sandbox, deb, unpacked):
    depends = sandbox.run("dpkg-deb", "--field", deb, "Depends").stdout
    packages = {entry.split()[0] for entry in depends.split(",")}
    headers = sandbox.run("objdump", "-p", unpacked / "bin/procpool").stdout
    libraries = re.findall(r"NEEDED +(\S+)", headers)
    assert "libuv.so.1" in libraries
    for library in libraries:
        owners = sandbox.run("dpkg-query", "--search", f"*/{library}").stdout
        assert packages & {line.split(":")[0] for line in owners.splitlines()}, library


def test_the_deb_compresses_the_manual(unpacked):
    pages = {page.name for page in unpacked.glob("share/man/*/*")}
    assert pages == {f"{page.name}.gz" for page in (ROOT / "man").iterdir()}


def test_the_deb_enables_nothing(sandbox, deb, unpacked):
    sandbox.run("dpkg-deb", "--control", deb, "control")
    assert {path.name for path in sandbox.path.glob("control/*")} == {"control", "md5sums"}
    assert list(unpacked.parent.iterdir()) == [unpacked]


def test_systemd_accepts_the_units(sandbox, installed):
    # It looks for a bare command only in the system's own directories.
    for unit in installed.glob("lib/systemd/system/*"):
        sandbox.write(unit.name, re.sub("^(Exec\\w+=)", f"\\1{installed}/bin/", unit.read_text(),
                                        flags=re.MULTILINE))
    result = sandbox.run("systemd-analyze", "verify", "./procpool.service", "./procpool.socket",
                         env={"MANPATH": f"{installed}/share/man"})
    assert "procpool" not in result.stdout + result.stderr  # A wrong key is only a warning.


def test_the_service_outlives_a_worker_that_runs_out_of_memory(installed):
    assert unit_setting(installed, "procpool.service", "OOMPolicy") == "continue"


def test_the_commands_of_the_service_work_on_the_socket_of_its_unit(sandbox, installed):
    def command(key):
        line = unit_setting(installed, "procpool.service", key).replace("/etc", str(sandbox.path))
        return shlex.split(f"{installed}/bin/{line}")

    listener = unit_setting(installed, "procpool.socket", "ListenStream")
    environment = unit_setting(installed, "procpool.service", "Environment")
    assert environment == f"PROCPOOL_SOCKET={listener}"
    sandbox.write("procpool.toml", "size = 1\ncommand = ['cat']")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(sandbox.path / "notices"))
        notices.settimeout(TIMEOUT)
        sandbox.spawn("systemd-socket-activate", "--listen", sandbox.socket, "-E", "SANDBOX",
                      "-E", "TMPDIR", "-E", "PROCPOOL_SOCKET",
                      "-E", f"NOTIFY_SOCKET={notices.getsockname()}", *command("ExecStart"))
        eventually(lambda: accepts(sandbox.socket))
        assert notices.recv(100) == b"READY=1"
    assert sandbox.client().call("hello") == "hello"
    sandbox.write("procpool.toml", "size = 1\ncommand = ['sed', '-u', 's/h/j/']")
    sandbox.run(*command("ExecReload"))
    assert sandbox.client().call("hello") == "jello"
