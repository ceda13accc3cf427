"""The wheel and the archive, made around the binary under test, and used away from the checkout."""
import platform
import re

import pytest
from harness import BINARY, PYTHON, ROOT, SANITIZED

pytestmark = [pytest.mark.large,
              pytest.mark.skipif(SANITIZED, reason="a sanitized build is not for installing")]


@pytest.fixture
def dist(sandbox):
    sandbox.env["PATH"] = "/usr/bin:/bin"
    made = sandbox.run(PYTHON, "-B", ROOT / "tools/packaging/distributions.py", BINARY,
                       platform.machine(), ".")
    return made.stdout.split()


def test_the_wheel_runs_the_examples_of_the_readme(sandbox, need, dist):
    need(check=[PYTHON, "-c", "import ensurepip"])
    sandbox.run(PYTHON, "-m", "venv", "env")
    sandbox.run("env/bin/pip", "install", "--no-index", dist[1])
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    printed = []
    for example in examples:
        sandbox.write("example.py", example)
        printed.append(sandbox.run("env/bin/python", "example.py").stdout)
    assert printed == ["Crashed\nCallTimeout\nint\n", "42\ntimeout\n"]
    assert "procpool" in sandbox.run("env/bin/procpool", "--version").stdout
    assert (sandbox.path / "env/share/man/man1/procpool.1").exists()
    sandbox.run("env/bin/pip", "uninstall", "--yes", "procpool")
    assert not list(sandbox.path.glob("env/**/procpool.*"))


def test_an_executor_runs_from_a_wheel_that_was_installed_in_a_folder(sandbox, need, dist):
    need(check=[PYTHON, "-c", "import ensurepip"])
    sandbox.run(PYTHON, "-m", "venv", "env")
    sandbox.run("env/bin/pip", "install", "--no-index", "--target", "libraries", dist[1])
    example, output = re.search(r"^```python\n(.*?)^```\n\n```text\n(.*?)^```",
                                (ROOT / "docs/python.md").read_text(), re.M | re.S).groups()
    sandbox.write("example.py", "import sys; sys.path.insert(0, 'libraries')\n" + example)
    assert sandbox.run("env/bin/python", "example.py").stdout == output


def test_pip_downloads_the_source_without_compiling_it(sandbox, need):
    need(check=[PYTHON, "-c", "import ensurepip"])
    sandbox.run(PYTHON, "-m", "venv", "env")
    name = sandbox.run(PYTHON, "-B", "-c", "import distributions as d; print(d.build_sdist('.'))",
                       env={"PYTHONPATH": str(ROOT / "tools/packaging")}).stdout.strip()
    assert "Name: procpool" in sandbox.run("tar", "-xzOf", name, "--wildcards", "*/PKG-INFO").stdout
    sandbox.run("env/bin/pip", "download", "--no-index", "--find-links", ".", "--dest", "saved",
                "procpool")
    assert (sandbox.path / "saved" / name).exists()


def test_the_archive_has_the_program_the_manual_and_the_notices(sandbox, dist):
    (sandbox.path / "local").mkdir()
    sandbox.run("tar", "-xzf", dist[0], "--strip-components=1", "-C", "local")
    assert sandbox.run("local/bin/procpool", "map", "--", "cat", input="x\n").stdout == "x\n"
    assert len(list(sandbox.path.glob("local/share/man/*/*"))) == len(list(ROOT.glob("man/*")))
    assert "MIT" in (sandbox.path / "local/share/doc/procpool/notices/libuv1-dev").read_text()
