"""No document changes what a later one gives: not in any order, and not against a fresh worker.

One of each kind is tried, in two orders. PROCPOOL_DOCUMENTS=200 tries that many, and also gives
each a fresh worker, which takes minutes.
"""
import os
import random
import re

import pytest

from documents import docx, flat_odf, parameters
from harness import ONE
from office_samples import accounts, essence, in_own_font, letter, talk
from resp import Refusal

pytestmark = pytest.mark.large

ASKED = int(os.environ.get("PROCPOOL_DOCUMENTS", 0))


def office_documents(chance, text):
    """One of each kind, with parameters that suit it."""
    def options(*formats):
        return chance.choice([{}, {"pages": 1}, {"pdfa": "2b"}, *({"to": to} for to in formats)])

    for_text = "txt", "png", "docx", "odt", *["html"] * bool(ASKED)  # That can cost a start.
    for_sheets = "csv", "html", "png", "xlsx", "ods"
    language = chance.choice(["de-DE", "ja-JP", "ar-SA"])
    yield in_own_font(embedded=False, text=text), {}
    yield letter(text), {"landscape": chance.choice(["true", "false"]), **options(*for_text)}
    yield accounts(text), options(*for_sheets)
    yield talk(text), options("html", "png", "pptx", "odp")
    yield docx(text, f'<w:r><w:rPr><w:lang w:val="{language}"/></w:rPr><w:t>Straße 日本 عربى</w:t>'
                     "</w:r>"), options(*for_text)
    yield f"{text},1.5\n2020-01-02,=B1*2\n".encode(), {"name": "a.csv", **options(*for_sheets)}
    yield f"{text}\t€\n".encode(chance.choice(["utf-16", "cp1252"])), {"name": "a.tsv"}
    yield text.encode(chance.choice(["utf-8", "utf-16", "cp1252"])), options(*for_text)
    yield rb"{\rtf1\ansicpg1251\landscape \'cf %b\par}" % text.encode(), options(*for_text)
    yield f"<html lang={language}><h1>{text}</h1></html>".encode(), options("txt", "odt")
    yield flat_odf("text", "<text:p><text:file-name/></text:p>"), {"name": f"{text}.fodt"}
    yield docx(text)[:-chance.randrange(30, 300)], {}
    yield letter(text)[:-chance.randrange(30, 300)], {}
    yield chance.randbytes(2000), {"name": chance.choice(["a.docx", "a.csv", ""])}
    if ASKED:  # It costs a start.
        yield in_own_font(embedded=True, text=text), options("png", "odt")


def web_pages(chance, text):
    def options():
        size = {"width": chance.randrange(300, 900), "height": chance.randrange(300, 900)}
        return chance.choice([{}, size, {"to": "png"}, {"to": "png", **size}])

    for page in [
        f"<h1>{text}</h1><a href=a.html>link</a>",
        f"<style>@page {{ size: A5 landscape }} body {{ zoom: 2 }}</style>{text}",
        f"<meta name=viewport content='width=200'><input autofocus value='{text}' readonly>",
        "<script>document.write([innerWidth, localStorage.a, document.cookie, name, history.length,"
        f" scrollY]); localStorage.a = name = document.cookie = '{text}'</script>",
        f"<p style='height: 3000px'>{text}</p><script>scrollTo(0, 999); history.back()</script>",
        f"<table><tr><td><img src=missing.png>{text}<!-- cut",
    ]:
        yield page.encode(chance.choice(["utf-8", "utf-16"])), options()
    yield chance.randbytes(2000), options()
    yield f"<svg><unclosed>{text}".encode(), {"name": "a.svg"}
    yield text.encode(), {"to": "png", "width": 200, "wait_for": "#absent"}


@pytest.mark.parametrize("preset, kinds", [("office-pdf", office_documents),
                                           ("html-pdf", web_pages)], ids=["office", "html"])
def test_results_depend_neither_on_the_order_nor_on_the_worker(sandbox, preset, kinds):
    chance, jobs = random.Random(1), []
    while len(jobs) < max(ASKED, 1):
        jobs += kinds(chance, f"Café {len(jobs)}")
    numbers = range(ASKED or len(jobs))
    client = sandbox.serve(*ONE, "--preset", preset, "--pool", "used",
                           *["--pool", "fresh", "--max-uses", 1] * bool(ASKED)).client()

    def results(pool, order):
        found = {}
        for number in order:
            document, given = jobs[number]
            reply = client.send("CALL", pool, document, *parameters(**given)).receive(raw=True)
            failed = isinstance(reply, Refusal)
            found[number] = re.sub(r"worker \d+", "", str(reply)) if failed else essence(reply)
        return found

    def differing(found):
        return [(number, jobs[number][1]) for number in found if found[number] != first[number]]

    first = results("used", numbers)
    failures = [each.split()[0] for each in first.values() if isinstance(each, str)]
    assert set(failures) == {"REJECTED"} and len(failures) < len(first) / 3
    assert differing(results("used", chance.sample(numbers, len(numbers)))) == []
    if ASKED:
        assert differing(results("fresh", numbers)) == []
