"""The preset office-pdf, with the real LibreOffice."""
import os
import random
import re

import pytest

from documents import TRUSTING_OFFICE, docx, flat_odf, shows_a_secret, text_of
from examples import HAS_UNO
from harness import BINARY, ONE, eventually
from office_samples import (INCLUDING_RTF, MACRO, in_own_font, linking_to, own_font, sheet,
                            shows_own_font, slide)
from resp import TIMEOUT

pytestmark = pytest.mark.large


@pytest.fixture(autouse=True)
def programs(need):
    need("soffice", "pdftotext", check=HAS_UNO)


def trusting_office(sandbox, extension, documents):
    """What an office with no guard makes of each."""
    paths = [sandbox.write(f"{number}.in", each) for number, each in enumerate(documents)]
    sandbox.procpool("with", "--pool", "trusting", "--", TRUSTING_OFFICE, "%{port}", extension,
                     *paths)
    return [path.with_suffix(f".in.{extension}").read_bytes() for path in paths]


@pytest.fixture
def two_offices(serve):
    return serve(*ONE, "--pool", "default", "--preset", "office-pdf",
                 "--pool", "trusting", "--preset", "libreoffice", "--user", os.geteuid(),
                 "--start-timeout", "1m")


def test_two_hundred_callers_at_once_each_get_their_own_pdf(sandbox):
    pool = sandbox.serve("--preset", "office-pdf")
    holder = pool.client()
    leases = [holder.ask("CHECKOUT", "default")[0] for _ in range(2)]
    callers = []
    for number in range(200):
        with sandbox.write(f"{number}.docx", docx(f"Letter {number}")).open() as letter, \
                (sandbox.path / f"{number}.pdf").open("w") as pdf:
            callers.append(sandbox.spawn(BINARY, "call", stdin=letter, stdout=pdf))
    pool.await_status(waiting=200)
    assert [holder.ask("CHECKIN", lease) for lease in leases] == [1, 1]
    assert [caller.wait(4 * TIMEOUT) for caller in callers] == [0] * 200
    assert [text_of((sandbox.path / f"{number}.pdf").read_bytes()) for number in range(200)] == [
        f"Letter {number}" for number in range(200)]
    assert pool.status()["starts"] == 2


def test_a_batch_of_several_kinds_is_resumed_after_a_broken_document(sandbox):
    documents = {
        "letter": docx("the letter"), "plain": "the plain café".encode(), "broken": b"PK\3\4",
        "sheet": sheet("<table:table-cell><text:p>the sheet</text:p></table:table-cell>"),
        "slide": slide("<draw:text-box><text:p>the slide</text:p></draw:text-box>"),
        "page": b"<html><body><p>the page</p></body></html>", "rich": rb"{\rtf1 the rich\par}",
        "drawing": b'<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" width="200" '
                   b'height="99"><text y="50">the drawing</text></svg>'}
    names = "\n".join(sandbox.write(f"{name}.in", each).name for name, each in documents.items())
    command = ["map", "-j", 1, "--preset", "office-pdf", "--files", "--output", "pdf/%{stem}.pdf",
               "--journal", "done.db"]
    assert "REJECTED" in sandbox.procpool(*command, input=names, status=70).stderr
    made = {path: path.stat().st_mtime_ns for path in sandbox.path.glob("pdf/*")}
    assert len(made) == len(documents) - 1

    sandbox.write("broken.in", docx("the broken"))
    sandbox.procpool(*command, input=names)
    assert {path: path.stat().st_mtime_ns for path in made} == made
    for name in documents:
        text = text_of((sandbox.path / f"pdf/{name}.pdf").read_bytes())
        assert re.findall(r"the (\w+)", text) == [name]


def test_a_broken_document_fails_and_spares_the_worker(sandbox, two_offices):
    whole = docx("whole")
    locked = [trusting_office(sandbox, kind, [whole])[0] for kind in ("locked.docx", "locked.odt")]
    client = two_offices.client()
    for broken in (b"", whole[:len(whole) // 2], whole[:-30], random.Random(1).randbytes(50_000),
                   flat_odf("text", "<text:p>cut</text:p>")[:-30], *locked):
        said = client.refused("REJECTED", "CALL", "default", broken)
        assert "document" in said and "Traceback" not in said
        assert text_of(client.call(whole)) == "whole"
    assert two_offices.status()["starts"] == 1
    assert not list(sandbox.temp.glob("procpool-run.*/**/document*"))


def test_no_macro_runs_and_no_link_is_followed(sandbox, two_offices, secrets, site):
    documents = {"macro": MACRO, "rtf": INCLUDING_RTF % (secrets / "secret.png").as_uri().encode()}
    for base in secrets.as_uri(), site.url:
        documents.update({f"{name} from {base}": each for name, each in linking_to(base).items()})

    def showing_a_secret(pdfs):
        return [name for name, pdf in zip(documents, pdfs) if shows_a_secret(pdf)]

    assert showing_a_secret(map(two_offices.call, documents.values())) == []
    assert site.visits == []
    assert showing_a_secret(trusting_office(sandbox, "pdf", documents.values())) == list(documents)
    assert site.visits


def test_without_landlock_only_the_network_is_still_out_of_reach(serve, secrets, site):
    """Before Linux 6.7 Landlock does not cover TCP, so that guard must stand by itself."""
    pool = serve(*ONE, "--preset", "office-pdf", "--env", "LANDLOCK=off")
    assert not any(shows_a_secret(pool.call(each)) for each in linking_to(site.url).values())
    assert site.visits == []
    assert shows_a_secret(pool.call(linking_to(secrets.as_uri())["background"]))


def test_a_font_that_is_linked_into_the_home_is_used(sandbox):
    (sandbox.path / ".fonts").mkdir()
    (sandbox.path / ".fonts/own.ttf").symlink_to(sandbox.write("elsewhere.ttf", own_font()))
    pool = sandbox.serve(*ONE, "--preset", "office-pdf")
    assert shows_own_font(pool.call(in_own_font(embedded=False)))


def test_a_stop_during_the_start_leaves_no_socket(sandbox):
    # A stand-in that makes the file and never listens, since the real one is too quick to catch.
    sandbox.write("soffice", """#!/bin/sh
        name=${6#*name=}
        touch "/tmp/OSL_PIPE_${name%%;*}"
        ln -s "/tmp/OSL_PIPE_${name%%;*}" link
        exec sleep 600""", 0o755)
    pool = sandbox.serve(*ONE, "--preset", "office-pdf", "--env", "LANDLOCK=off",
                         "--env", f"PATH={sandbox.path}:/usr/bin:/bin", ready=False)
    made = eventually(lambda: list(sandbox.temp.glob("*/*/link")))[0].resolve()
    assert made.exists()
    pool.stop()
    assert not made.exists()
