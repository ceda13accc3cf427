"""The presets plantuml and graphicsmagick, with the real programs.

tools/test-current runs these with conda-forge's programs in place of Debian's.
"""
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from documents import SECRET, png
from harness import ONE

pytestmark = pytest.mark.large

CURRENT = os.environ.get("PROCPOOL_CURRENT")
TRUSTING = {"PASSWORD": SECRET, "PLANTUML_SECURITY_PROFILE": "INSECURE"}


@pytest.fixture(autouse=True)
def programs(sandbox):
    if CURRENT:
        sandbox.env["PATH"] = f"{CURRENT}/pictures/bin:{sandbox.env['PATH']}"


def uml(body):
    return f"@startuml\n{body}\n@enduml"


def words_of(svg):
    return {text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")}


@pytest.fixture
def plantuml(serve, need):
    need("plantuml", "dot")
    return serve(*ONE, "--preset", "plantuml", env=TRUSTING)


def test_plantuml_draws_one_diagram_for_each_request_or_fails(plantuml):
    client = plantuml.client()
    for request, words in [
        (uml("a -> b: héllo"), {"a", "b", "héllo"}),
        (uml("Animal <|-- Cat"), {"Animal", "Cat"}),
        (uml("a -> b: An error has occured"), {"a", "b", "An error has occured"}),
        (uml("!include <C4/C4>\na -> b"), {"a", "b"}),
        ("\ufeffprose\r\n  @startmindmap\r\n* a\r\n** b\r\n  @endmindmap\r\nprose", {"a", "b"}),
    ]:
        assert words_of(client.call(request)) == words
    good = uml("a -> b")
    for number, (request, reason) in enumerate([
        ("", "empty"), (b"a -> b: \xe9", "not text"), ("@startuml\na -> b", "one diagram"),
        (f"{good}\n{good}", "one diagram"), (f"{good}\r@enduml", "one diagram"),
        (uml("a -> b\nnewpage\nc -> d"), "one page"), (uml("@@@format png"), "one diagram"),
        ("\n" + uml("a -> b\nwhat is this"), "line 4: Syntax Error"), (uml(""), "mpty"),
        ("@startnothing\n@endnothing", "unknown kind"), (uml("a -> b: c\\"), "no end"),
        ("a -> b\nwhat is this", "line 2: Syntax Error"),
        (uml("!include other.puml"), "line 2: a diagram cannot include a file"),
    ]):
        assert reason in client.refused("REJECTED", "CALL", "default", request)
        assert words_of(client.call(uml(f"a -> b: n{number}"))) == {"a", "b", f"n{number}"}
    before = client.call(good)
    for setting in ("!define b defined", "skinparam monochrome true", "!pragma teoz true",
                    "autonumber", "scale 2", '!$x = %set_variable_value("b", "c")'):
        client.call(uml(f"{setting}\na -> b"))
        assert client.call(good) == before
    assert plantuml.status()["starts"] == 1


def test_plantuml_needs_no_startuml(plantuml):
    for request in "a -> b", "\ufeffa -> b\r\n", "a -> b\n@enduml\nprose":
        assert words_of(plantuml.call(request)) == {"a", "b"}


def test_plantuml_reads_no_file_url_or_variable(sandbox, plantuml, secrets, site):
    diagrams = [uml(body) for body in (
        f"!include {secrets}/secret.puml", f"!includeurl {site.url}/secret.puml",
        f"!include /usr/share/java/../../..{secrets}/secret.puml", 'a -> b: %getenv("PASSWORD")',
        f"a -> b: <img:{secrets}/secret.png>", f"a -> b: <img:{site.url}/secret.png>")]

    def leaks(output):
        return SECRET in output or "data:image/png" in output

    client = plantuml.client()
    assert not any(leaks(str(client.send("CALL", "default", each).receive())) for each in diagrams)
    assert site.visits == []
    control = sandbox.run("plantuml", "-pipe", "-tsvg", "-pipedelimitor", "NEXT",
                          input="\n".join(diagrams), env=TRUSTING)
    assert list(map(leaks, control.stdout.split("NEXT\n")[:-1])) == [True] * len(diagrams)


def test_plantuml_survives_a_bad_diagram_at_thirteen_minutes_past(sandbox, need):
    """In some minutes of the hour it looks for a licence file, to choose an advertisement."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), "libfaketime")
    need("plantuml", check=["test", "-e", str(library)])
    sandbox.write("plantuml", f"""#!/bin/sh
        export LD_PRELOAD={library} FAKETIME='2026-01-01 00:13:00' TZ=UTC
        export DONT_FAKE_MONOTONIC=1 FAKETIME_FORCE_MONOTONIC_FIX=0
        exec /usr/bin/plantuml "$@"
    """, 0o755)
    pool = sandbox.serve(*ONE, "--preset", "plantuml", "--env", f"PATH={sandbox.path}:/usr/bin")
    assert "Syntax Error" in pool.client().refused("REJECTED", "CALL", "default", "what is this")


@pytest.mark.skipif(not CURRENT, reason="it needs the Java of tools/test-current")
def test_plantuml_does_not_start_without_a_guard(sandbox):
    said = sandbox.procpool("serve", "--detach", *ONE, "--preset", "plantuml", "--env",
                            f"JAVA_HOME={CURRENT}/pictures/lib/jvm", "--env", "PATH=/usr/bin",
                            status=75).stderr
    assert "cannot keep diagrams from reading files" in said


def test_plantuml_names_graphviz_for_a_diagram_that_needs_it(sandbox, need):
    need("plantuml")
    client = sandbox.serve(*ONE, "--preset", "plantuml", "--env", "GRAPHVIZ_DOT=/no/dot").client()
    assert "package graphviz" in client.refused("FAILED", "CALL", "default", uml("A <|-- B"))
    assert words_of(client.call(uml("a -> b"))) == {"a", "b"}


def test_graphicsmagick_prints_text_and_pictures_or_fails(sandbox, need):
    need("gm")
    sandbox.write("it's a \\ \".png", png(40))
    name = r'''"it's a \\ \".png"'''
    pool = sandbox.serve(*ONE, "--preset", "graphicsmagick")
    client = pool.client()
    assert client.call(f"gm identify -format PASS {name}\n") == "PASS\n"
    sandbox.write("half.png", client.call(f"convert {name} -resize 20x1! png:-".encode()))
    for request, reason in [
        ("identify missing.png", "Unable to open file (missing.png)"), ("convert", "Improper"),
        ("", "must begin"), ("# a comment", "must begin"), ("set -feedback off", "must begin"),
        ("identify 'half.png", "closing quotation"), ("identify 'a\nversion'", "line break"),
        ("convert - a.png", "no stdin"), ("identify png:-", "no stdin"),
        ("identify" + " a" * 300, "256 parameters"), ("identify " + "a" * 100_000, "exceeded"),
    ]:
        assert reason in client.refused("REJECTED", "CALL", "default", request)
        assert client.call("identify -format %w half.png") == "20\n"
    assert pool.status()["starts"] == 1


def test_graphicsmagick_keeps_nothing_for_the_next_caller(sandbox, need):
    need("gm")
    sandbox.write("a.png", png(2000))
    sandbox.write("keep.xml", '<?xml version="1.0"?><image><read filename="a.png"/>'
                              '<write filename="mpr:kept"/></image>')
    pool = sandbox.serve(*ONE, "--preset", "graphicsmagick")
    client = pool.client()
    assert "limit" in client.refused("REJECTED", "CALL", "default",
                                     "convert -limit pixels 1000 a.png null:")
    assert client.call("convert a.png -format %w info:-").strip() == "2000"
    looks = ["identify mpr:kept", "identify mpri:0", "convert a.png -resize 50% /missing/a.png"]
    fresh = [client.refused("REJECTED", "CALL", "default", each) for each in looks]
    for request in ["convert a.png MPR:kept", "convert -debug all a.png null:",
                    "convert -monitor a.png null:",
                    *["conjure keep.xml"] * (not CURRENT)]:  # conda-forge's reads no XML.
        client.call(request)
        assert [client.refused("REJECTED", "CALL", "default", each) for each in looks[::-1]] == [
            *reversed(fresh)]
    assert pool.status()["starts"] == 1


def test_graphicsmagick_resizes_a_batch(sandbox, need):
    need("gm")
    sandbox.write("a.png", png(200))
    lines = [f"convert a.png -resize {width}x1! -format %w info:-" for width in range(1, 101)]
    result = sandbox.procpool("map", "--preset", "graphicsmagick", input="\n".join(lines))
    assert result.stdout.split() == [str(width) for width in range(1, 101)]
