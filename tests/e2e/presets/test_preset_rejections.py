"""A caller of a preset learns when its own request is the cause, even with --private-errors."""
import json

import pytest

from documents import docx
from harness import ONE

pytestmark = pytest.mark.large


@pytest.mark.parametrize("preset, program, bad, reason", [
    ("office-pdf", "soffice", docx("whole")[:-30], "it is damaged"),
    ("html-pdf", "chromium", bytes(100), "not HTML"),
    ("plantuml", "plantuml", b"@startuml\nwhat is this\n@enduml", "line 2: Syntax Error"),
    ("graphicsmagick", "gm", b"identify missing.png", "Unable to open file")],
    ids=["office-pdf", "html-pdf", "plantuml", "graphicsmagick"])
def test_a_bad_request_is_told_so(sandbox, need, preset, program, bad, reason):
    need(program, "curl")
    sandbox.write("bad", bad)
    sandbox.serve(*ONE, "--preset", preset, "--http", "web.sock", "--private-errors")
    said = sandbox.run("curl", "-s", "--unix-socket", "web.sock", "--data-binary", "@bad",
                       "http://localhost/call").stdout
    problem = json.loads(said)
    assert (problem["status"], problem["code"]) == (422, "REJECTED")
    assert reason in problem["detail"] and str(sandbox.temp) not in said


def test_a_document_preset_does_not_ignore_a_second_file_or_value(sandbox, need):
    need("chromium", "curl")
    sandbox.write("a.html", "<p>a</p>")
    sandbox.serve(*ONE, "--preset", "html-pdf", "--http", "web.sock")
    for fields, reason in [(["-Fg=@a.html"], "second file"), (["-Fto=png", "-Fto=pdf"], "twice")]:
        problem = json.loads(sandbox.run("curl", "-s", "--unix-socket", "web.sock", "-Ff=@a.html",
                                         *fields, "http://localhost/call").stdout)
        assert problem["status"] == 400 and reason in problem["detail"]
