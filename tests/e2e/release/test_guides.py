"""The guides, with their commands as they are written there."""
import re
from pathlib import Path

import pytest

from confining import confining
from documents import text_of
from examples import EXAMPLES, HAS_DJANGO, HAS_EXPRESS, HAS_FASTAPI, HAS_UNO, copy_example
from harness import BINARY, PYTHON, ROOT, SANITIZED, free_port
from resp import PACKAGE

GREETING = r"Hello, Ada, from worker (\d+)\n"


def follow_recipe(sandbox, name, block=0):
    """Runs a block of commands after the link to the example, and returns what they print."""
    copy_example(name, sandbox.path)
    link = f"(../tools/examples/{name})"
    page, = (text for text in map(Path.read_text, ROOT.glob("docs/*.md")) if link in text)
    return run(sandbox, blocks_of(page.split(link)[1])[block])


def blocks_of(text):
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


def run(sandbox, commands):
    # To files, since a daemon that is left by a failure would keep a pipe open.
    status = sandbox.run("sh", "-ec", f"exec >stdout 2>stderr\n{commands}", status=None).returncode
    assert status == 0, (sandbox.path / "stderr").read_text()
    return (sandbox.path / "stdout").read_text()


def follow(sandbox, guide):
    """Runs all its commands, up to those that are for an example's directory."""
    text = (ROOT / "docs" / guide).read_text().split("(../tools/examples/")[0]
    return run(sandbox, "".join(blocks_of(text)).replace("8000", str(free_port())))


def test_serve_a_model(sandbox, need):
    need("curl")
    assert follow(sandbox, "serve-a-model.md").split("\n") == [
        "1", "ready", "9", "5", "-1", 'data: {"good":5}', "", 'data: {"bad":-1}', "",
        "event: done", "data: ", "", ""]


@pytest.mark.large
def test_run_a_batch(sandbox, need):
    need("sqlite3", "mlr", "black", "flake8")
    lines = follow(sandbox, "run-a-batch.md").splitlines()
    assert "E225" in lines.pop(14)
    assert lines == ["1.0", "0.5", "0.25", "1.0", "", "0.25", "some failed", "0", "1.0", "null",
                     "0.25", "item,price,tax", '"nuts, salted",4,1.0', "tidy/ugly.py", "1 ugly.py",
                     "8 ugly.py", "false", "true"]


def test_take_files_and_code(sandbox, need):
    need("curl", "jq")
    confining(sandbox)
    assert follow(sandbox, "take-files-and-code.md").split() == [
        "6", "ok", "timeout", "42", "hello", "refused"]
    assert "--allow-read" in (sandbox.path / "stderr").read_text()


def follow_python(sandbox, guide, block):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.DOTALL)[block]
    result = sandbox.run(PYTHON, "-B", "-c", code, env={"PYTHONPATH": str(PACKAGE)})
    assert not result.stderr
    return result.stdout.splitlines()


def test_grading_solutions(sandbox):
    confining(sandbox)
    assert follow_python(sandbox, "take-files-and-code.md", 0) == [
        "ok True", "ok False", "timeout False", "error False"]


@pytest.mark.large
def test_holding_a_conversation(sandbox, need):
    need(check=[PYTHON, "-c", "import pandas, matplotlib"])
    confining(sandbox)
    assert follow_python(sandbox, "take-files-and-code.md", 1) == [
        "timeout", "42", '{"month":{"0":1,"1":2},"total":{"0":30,"1":12}}']
    assert (sandbox.path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_when_something_is_wrong(sandbox, need):
    need("jq")
    said = follow(sandbox, "when-something-is-wrong.md")
    assert re.search(r"^order-17 +default +running(.*\n)+the call was ended\n$", said), said
    assert 'stuck.py", line 6 in work' in said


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
@pytest.mark.parametrize("name, check", [("django", HAS_DJANGO), ("fastapi", HAS_FASTAPI)])
def test_the_python_apps(sandbox, need, name, check):
    need("uvicorn", "curl", check=check)
    check_site(sandbox, name)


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
