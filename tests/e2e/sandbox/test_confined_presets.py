"""Presets under --sandbox and --memory-limit. The tests of their formats cover the other two."""
import pytest

from documents import SECRET, png
from harness import ONE

pytestmark = pytest.mark.large

CONFINED = [*ONE, "--sandbox", "--memory-limit", "1G"]


@pytest.fixture
def folder(sandbox):
    (sandbox.path / "open").mkdir()
    sandbox.write("open/a.png", png(40))
    return sandbox.path / "open"


@pytest.mark.parametrize("preset, width, code", [
    ("exiftool", "-s3\n-ImageWidth\n", "FAILED"),
    ("graphicsmagick", "identify -format %w ", "REJECTED")])
def test_only_allowed_pictures_are_read(serve, folder, secrets, preset, width, code):
    client = serve(*CONFINED, "--preset", preset, "--allow-read", folder).client()
    client.refused(code, "CALL", "default", f"{width}{secrets}/secret.png")
    assert client.call(f"{width}{folder}/a.png") == "40\n"


def test_sqlite3_keeps_a_database_and_reads_nothing_else(sandbox, folder, secrets):
    pool = sandbox.serve(*CONFINED, "--preset", "sqlite3", "--allow-write", folder,
                         "--env", f"DATABASE={folder}/shop.db")
    pool.call("create table prices as select 42")
    assert sandbox.run("sqlite3", folder / "shop.db", "select * from prices").stdout == "42\n"
    assert pool.call(f"select length(readfile('{folder}/a.png'))") == f"{len(png(40))}\n"
    assert SECRET not in pool.call(f"select readfile('{secrets}/secret.txt')")


def test_plantuml_draws_with_graphviz(serve):
    pool = serve(*CONFINED, "--preset", "plantuml")
    assert ">Cat<" in pool.call("@startuml\nAnimal <|-- Cat\n@enduml")


@pytest.mark.parametrize("preset", ["office-pdf", "html-pdf"])
def test_the_document_presets_refuse_the_network(sandbox, preset):
    said = sandbox.procpool("serve", "--detach", *CONFINED, "--preset", preset, "--allow-net",
                            status=75).stderr
    assert "cannot run with --allow-net" in said
