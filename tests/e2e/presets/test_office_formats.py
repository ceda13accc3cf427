"""The parameters of office-pdf. Each result is compared with that of `soffice --convert-to`."""
import base64
import functools
import json
import os
import re

import pytest

from documents import (SECRET, SECRET_WIDTH, TRUSTING_OFFICE, Site, docx, flat_odf, parameters, png,
                       shows_a_secret, text_of, write_secrets)
from harness import ONE
from office_samples import (MACRO, accounts, essence, in_own_font, letter, linking_to, looks_of,
                            shows_own_font, talk)

pytestmark = [pytest.mark.large, pytest.mark.xdist_group(__name__)]  # They share their pools.

SAMPLES = {
    "letter.fodt": letter(), "accounts.fods": accounts(), "talk.fodp": talk(),
    "note.docx": docx("Crème brûlée"), "table.csv": b'"Tea, green",1.5\n1/2/2024,1234.5\n',
    "page.html": b"<html><body><p>Text</p><h1>Heading</h1></body></html>",
    "wide-letter.fodt": letter(landscape=True), "wide-accounts.fods": accounts(landscape=True),
}
TEXTS, SHEETS, SLIDES = ["letter.fodt", "note.docx"], ["accounts.fods", "table.csv"], ["talk.fodp"]
WIDE = ["wide-letter.fodt", "wide-accounts.fods"]
OOXML, ODF = "application/vnd.openxmlformats-officedocument", "application/vnd.oasis.opendocument"
FORMATS = {
    "pdf": ("application/pdf", [*TEXTS, *SHEETS, *SLIDES, *WIDE]),
    "txt": ("text/plain; charset=utf-8", [*TEXTS, "page.html"]),
    "csv": ("text/csv; charset=utf-8", SHEETS),
    "html": ("text/html; charset=utf-8", [TEXTS[0], SHEETS[0], *SLIDES]),
    "png": ("image/png", [TEXTS[0], SHEETS[0], *SLIDES]),
    "docx": (f"{OOXML}.wordprocessingml.document", TEXTS),
    "xlsx": (f"{OOXML}.spreadsheetml.sheet", SHEETS),
    "pptx": (f"{OOXML}.presentationml.presentation", SLIDES),
    "odt": (f"{ODF}.text", TEXTS), "ods": (f"{ODF}.spreadsheet", SHEETS),
    "odp": (f"{ODF}.presentation", SLIDES),
}
# Left to itself, soffice would write Latin-1, and a dialect of xlsx that is not its usual one.
TARGETS = {"csv": "csv:Text - txt - csv (StarCalc):44,34,76", "xlsx": "xlsx:Calc MS Excel 2007 XML"}


@pytest.fixture(scope="module")
def offices(shared_sandbox):
    for name, content in SAMPLES.items():
        shared_sandbox.write(name, content)
    secrets = write_secrets(shared_sandbox.path / "secrets")
    return shared_sandbox.serve(
        *ONE, "--http", "web.sock", "--log-calls", "--pool", "default", "--preset", "office-pdf",
        "--pool", "confined", "--preset", "office-pdf", "--sandbox", "--memory-limit", "2G",
        "--allow-read", secrets,  # Even so, no document may read them.
        "--pool", "plain", "--preset", "libreoffice", "--user", os.geteuid(),
        "--start-timeout", "1m")


@pytest.fixture
def convert(request, offices):
    pool = getattr(request, "param", "default")
    return lambda document, **given: offices.call(document, *parameters(**given), pool=pool)


@functools.cache
def by_hand(offices, target, *names):
    out = offices.sandbox.path / f"by-hand-{by_hand.cache_info().misses}"
    offices.sandbox.run("soffice", f"-env:UserInstallation={offices.sandbox.path.as_uri()}/profile",
                        "--convert-to", target, "--outdir", out, *names)

    def inline(link):
        picture = base64.b64encode((out / link[1].decode()).read_bytes())
        return b'src="data:image/%b;base64,%b"' % (link[2], picture)
    results = [(out / name).with_suffix("." + target.split(":")[0]).read_bytes() for name in names]
    return [re.sub(rb'src="(\w+\.(png|gif))"', inline, each) for each in results]


# A web page goes to txt before a letter goes to html, whose styles it could otherwise change.
@pytest.mark.parametrize("to", FORMATS)
def test_each_format_is_as_from_soffice(offices, convert, to):
    names = FORMATS[to][1]
    for name, expected in zip(names, by_hand(offices, TARGETS.get(to, to), *names)):
        assert essence(convert(SAMPLES[name], name=name, to=to)) == essence(expected), name
        if name == names[0]:
            confined = offices.call(SAMPLES[name], *parameters(name=name, to=to), pool="confined")
            assert essence(confined) == essence(expected)


def test_pages_and_pdfa_are_as_from_soffice(offices, convert):
    settings = {"SelectPdfVersion": {"type": "long", "value": "2"},
                "PageRange": {"type": "string", "value": "3,1-2"}}
    (expected,) = by_hand(offices, f"pdf:writer_pdf_Export:{json.dumps(settings)}", "letter.fodt")
    assert essence(convert(letter(), pages="3, 1-2", pdfa="true")) == essence(expected)
    assert text_of(convert(letter(), pages="2-")) == "two three"
    for given, part in ("1", b"1"), ("2b", b"2"), ("3", b"3"):
        assert b"<pdfaid:part>" + part in convert(letter(), pdfa=given)
    assert b"pdfaid" not in convert(letter())


def test_landscape_is_as_if_the_document_had_been_written_so(offices, convert):
    expected = by_hand(offices, "pdf", *FORMATS["pdf"][1])[-2:]
    for document, wide in zip([letter(), accounts()], map(looks_of, expected)):
        assert looks_of(convert(document, landscape="true")) == wide != looks_of(convert(document))


@pytest.mark.parametrize("kind", ["docx", "odt"])
def test_a_password_opens_a_document_and_is_kept_nowhere(offices, kind):
    box, client = offices.sandbox, offices.client()
    box.procpool("with", "--pool", "plain", "--", TRUSTING_OFFICE, "%{port}", f"locked.{kind}",
                 "note.docx")
    locked = box.path / f"note.docx.locked.{kind}"
    box.procpool("map", "--files", "--param", "password=sesame", "--param", "to=txt", "--journal",
                 f"{kind}.db", "--output", f"{kind}.txt", input=locked.name)
    assert (box.path / f"{kind}.txt").read_bytes() == by_hand(offices, "txt", *FORMATS["txt"][1])[1]
    said = client.refused("REJECTED", "CALL", "default", locked.read_bytes(),
                          *parameters(password="sesame2"))
    assert "password" in said and "sesame" not in said
    copy = client.call(locked.read_bytes(), *parameters(password="sesame", to=kind))
    assert text_of(client.call(copy)) == "Crème brûlée"
    assert "sesame" not in offices.log()
    for path in [*box.path.glob(f"{kind}.db*"), *box.temp.rglob("registrymodifications.xcu")]:
        assert b"sesame" not in path.read_bytes()


def test_a_form_gets_each_format_with_its_type(offices):
    for to, (content_type, (name, *_)) in FORMATS.items():
        said = offices.sandbox.run(
            "curl", "-sSf", "--unix-socket", "web.sock", "-F", f"file=@{name}", "-F", f"to={to}",
            "-o", f"posted.{to}", "-w", "%{content_type}", "http://localhost/call/default")
        assert said.stdout == content_type
    assert (offices.sandbox.path / "posted.txt").read_text("utf-8-sig").startswith("Crème")


def test_map_reads_each_file_as_its_name_says(offices):
    rows = "Crème,7 €\n"
    files = {"utf-8.csv": rows.encode(), "windows.CSV": rows.encode("cp1252"),
             "excel.tsv": rows.replace(",", "\t").encode("utf-16"), "odd\x1b.csv": rows.encode()}
    for name in files:
        offices.sandbox.write(name, files[name])
    offices.sandbox.procpool("map", "--files", "--param", "to=csv", "--output", "csv/%{stem}",
                             input="\n".join(files))
    assert [each.read_text() for each in offices.sandbox.path.glob("csv/*")] == [rows] * len(files)


def test_a_bad_parameter_is_refused_with_what_there_is(offices):
    client = offices.client()
    said = client.refused("BADREQUEST", "CALL", "default", letter(), *parameters(format="txt"))
    assert "name, to, pages, pdfa, landscape, password" in said
    for document, given, reason in [
        (letter(), {"to": "pdf:writer8"}, "one of pdf, txt, csv, html, png, docx, xlsx, pptx"),
        (letter(), {"to": "csv"}, "one of pdf, txt, html, png, docx, odt for a text document"),
        (letter(), {"pages": "0"}, "such as 1-3"), (letter(), {"pages": "9"}, "none of the pages"),
        (letter(), {"pages": "1", "to": "txt"}, "only with to=pdf"),
        (letter(), {"pdfa": "4"}, "1b, 2b, 3b"), (letter(), {"landscape": "2"}, "true, false"),
        (talk(), {"landscape": "true"}, "not for a presentation"),
        (letter(), {"name": "a" * 300}, "255 characters"),
    ]:
        assert reason in client.refused("REJECTED", "CALL", "default", document,
                                        *parameters(**given))


def test_a_name_is_shown_by_a_field_and_is_never_a_path(offices, convert):
    field = flat_odf("text", '<text:p><text:file-name text:display="full"/></text:p>')
    victim = offices.sandbox.write("victim.fodt", "untouched")
    for name, shown in [("", "document"), ("é 100%#?.fodt", "é 100%#?.fodt"), ("..", "document"),
                        ("etc", "etc"), (victim, "victim.fodt"), ("C:\\My\\a.fodt", "a.fodt")]:
        assert text_of(convert(field, name=name)) == f"/{shown}"
    assert victim.read_text() == "untouched"


def test_text_is_not_taken_for_a_picture(convert):
    for text in "How <svg> works", "BMW and others", "P1 comes first":
        assert text_of(convert(text.encode())) == text
    commented = flat_odf("text", "<text:p>own</text:p>").replace(b"?>", b"?><!-- <svg> -->")
    assert text_of(convert(commented)) == "own"


def holds_a_secret(result):
    found = essence(result)
    if isinstance(found, dict):  # A copy keeps the macro's text.
        found = b"".join(found[part] for part in found if "Basic/" not in part)
    start = png(SECRET_WIDTH)[:24]  # Up to its size.
    return any(each in found for each in (SECRET.encode(), start, base64.b64encode(start)))


def test_no_format_runs_a_macro_or_shows_what_a_link_leads_to(offices):
    """test_office_pdf.py shows that each of these works on an office with no guard."""
    secrets = offices.sandbox.path / "secrets"
    with Site(secrets) as site:
        files, urls = linking_to(secrets.as_uri()), linking_to(site.url)
        for document in MACRO, files["background"], files["slide"], urls["background"]:
            assert not shows_a_secret(offices.call(document, pool="confined"))
        for document, formats in [(MACRO, "txt html docx odt"), (files["section"], "txt docx"),
                                  (urls["background"], "png html"), (files["slide"], "pptx odp")]:
            for to in formats.split():
                assert not holds_a_secret(offices.call(document, *parameters(to=to))), to
    there, absent = (offices.call(linking_to(base)["background"], *parameters(to="png"))
                     for base in (secrets.as_uri(), f"{secrets.as_uri()}-absent"))
    assert there == absent
    assert site.visits == []


@pytest.mark.parametrize("convert", ["default", "confined"], indirect=True)
def test_an_embedded_font_is_not_there_for_the_next_document(convert):
    fresh = convert(in_own_font(embedded=False))
    assert shows_own_font(convert(in_own_font(embedded=True))) and not shows_own_font(fresh)
    assert essence(convert(in_own_font(embedded=False))) == essence(fresh)
