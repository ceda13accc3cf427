"""The recipes of docs/recipes.md, with their commands as they are written there."""
import re

import pytest

from documents import text_of
from examples import EXAMPLES, HAS_EXPRESS, HAS_FLASK, HAS_UNO, copy_example
from harness import BINARY, ROOT, SANITIZED

GREETING = r"Hello, Ada, from worker (\d+)\n"


def follow_recipe(sandbox, name, block=0):
    """Runs a block of commands after the link to the example, and returns what they print."""
    copy_example(name, sandbox.path)
    section = (ROOT / "docs/recipes.md").read_text().split(f"(../tools/examples/{name})")[1]
    commands = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[block]
    # To files, since a daemon that is left by a failure would keep a pipe open.
    status = sandbox.run("sh", "-ec", f"exec >stdout 2>stderr\n{commands}", status=None).returncode
    assert status == 0, (sandbox.path / "stderr").read_text()
    return (sandbox.path / "stdout").read_text()


def check_site(sandbox, name):
    """Each recipe of a site asks for a page before a reload, and after it."""
    output = follow_recipe(sandbox, name)
    before, after = re.findall(GREETING, output)
    assert before != after, output


def test_the_php_site(sandbox, need):
    need("nginx", "php-cgi", "curl")
    check_site(sandbox, "nginx")


@pytest.mark.large
def test_the_node_app(sandbox, need):
    need("node", "curl", check=HAS_EXPRESS)
    check_site(sandbox, "express")


@pytest.mark.large
def test_the_python_app(sandbox, need):
    need("gunicorn", "curl", check=HAS_FLASK)
    check_site(sandbox, "flask")


@pytest.mark.large
@pytest.mark.parametrize("block, made, text", [
    (0, ["letter.pdf", "posted.pdf"], "Dear reader"), (1, ["pdf/letter.pdf"], "Dear reader"),
    (2, ["invoice.pdf"], "Crème brûlée 7 €")], ids=["server", "batch", "html"])
def test_the_pdfs(sandbox, need, block, made, text):
    need("soffice", "chromium", "curl", "pdftotext", check=HAS_UNO)
    follow_recipe(sandbox, "pdf", block)
    for name in made:
        assert text in text_of((sandbox.path / name).read_bytes())


def test_the_cpp_client(sandbox, serve, need):
    need("g++")
    sandbox.run("g++", "-std=c++20", *["-fsanitize=address,undefined"] * SANITIZED,
                "-I", ROOT / "include", EXAMPLES / "cpp/client.cpp",
                BINARY.with_name("libprocpool.a"), "-o", "client")
    pool = serve("--", "cat")
    assert sandbox.run("./client").stdout.splitlines() == [
        "call: hello", "lease: one", "lease: two", "transaction: three four", "refused: BADREQUEST"]
    assert pool.await_rest()["retirements"] == 0
