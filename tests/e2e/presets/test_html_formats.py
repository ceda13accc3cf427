"""The parameters of html-pdf. Each result is compared with that of `chromium` run by hand."""
import functools
import re
import subprocess

import pytest

from documents import parameters, text_of
from harness import ONE, eventually
from office_samples import looks_of

pytestmark = [pytest.mark.large, pytest.mark.xdist_group(__name__)]  # They share their pools.

PAGE = """<!DOCTYPE html><meta charset=utf-8><h1>Crème brûlée</h1>
    <div style="width: 50vw; height: 900px; border: 9px solid red"></div>"""
LATE = "<script>setTimeout(() => document.write('<h1 id=late>At last</h1>'), 300)</script>"
DRAWING = """<svg xmlns="http://www.w3.org/2000/svg" width="300" height="200">
    <circle cx="99" cy="99" r="80"/></svg>"""


@pytest.fixture(scope="module")
def browsers(shared_sandbox):
    return shared_sandbox.serve(
        *ONE, "--http", "web.sock", "--pool", "default", "--preset", "html-pdf",
        "--pool", "confined", "--preset", "html-pdf", "--sandbox", "--memory-limit", "2G")


@pytest.fixture
def convert(request, browsers):
    pool = getattr(request, "param", "default")
    return lambda page, **given: browsers.call(page.encode(), *parameters(**given), pool=pool)


confined_too = pytest.mark.parametrize("convert", ["default", "confined"], indirect=True)


@functools.cache
def by_hand(sandbox, page, action, *flags, name="page.html"):
    result = sandbox.path / ("result.png" if action == "screenshot" else "result.pdf")
    sandbox.run("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars",
                "--no-pdf-header-footer", "--host-resolver-rules=MAP * ~NOTFOUND",
                "--no-proxy-server", f"--user-data-dir={sandbox.path}/profile",
                f"--{action}={result}", *flags, sandbox.write(name, page))
    return result.read_bytes()


def pixels_of(png):
    return subprocess.run(["gm", "convert", "png:-", "ppm:-"], input=png, capture_output=True,
                          check=True).stdout


@confined_too
def test_a_pdf_is_as_from_chromium_on_paper_of_any_size(shared_sandbox, convert):
    sized = by_hand(shared_sandbox, PAGE + "<style>@page { size: 480px 384px }</style>",
                    "print-to-pdf")
    assert looks_of(convert(PAGE, width=480, height=384)) == looks_of(sized)
    assert looks_of(convert(PAGE)) == looks_of(by_hand(shared_sandbox, PAGE, "print-to-pdf"))


@confined_too
def test_a_picture_is_as_from_chromium_and_its_size_does_not_last(shared_sandbox, convert):
    measure = "<script>document.write(innerWidth, 'x', innerHeight)</script>"
    before = text_of(convert(measure))
    expected = by_hand(shared_sandbox, PAGE, "screenshot", "--window-size=640,480")
    assert pixels_of(convert(PAGE, to="png", width=640, height=480)) == pixels_of(expected)
    assert text_of(convert(measure)) == before


def test_a_name_decides_the_type(shared_sandbox, convert):
    expected = pixels_of(by_hand(shared_sandbox, DRAWING, "screenshot", "--window-size=800,600",
                                 name="drawing.svg"))
    assert pixels_of(convert(DRAWING, to="png", name="drawing.svg")) == expected
    assert pixels_of(convert(DRAWING, to="png")) != expected


def test_it_waits_for_a_selector(shared_sandbox, convert):
    expected = by_hand(shared_sandbox, LATE, "print-to-pdf", "--virtual-time-budget=1000")
    assert text_of(expected) == "At last"
    assert looks_of(convert(LATE, wait_for="h1#late")) == looks_of(expected)


def test_a_form_gets_each_format_with_its_type(browsers):
    browsers.sandbox.write("form.html", PAGE)
    for to, content_type in ("png", "image/png"), ("pdf", "application/pdf"):
        said = browsers.sandbox.run(
            "curl", "-sSf", "--unix-socket", "web.sock", "-F", "file=@form.html", "-F", f"to={to}",
            "-o", "posted", "-w", "%{content_type}", "http://localhost/call/default")
        assert said.stdout == content_type
        assert to.upper().encode() in (browsers.sandbox.path / "posted").read_bytes()[:4]


def test_a_bad_parameter_is_refused_with_what_there_is(browsers):
    client = browsers.client()
    for code, given, reason in [
        ("BADREQUEST", {"pages": 1}, "name, to, width, height, wait-for"),
        ("REJECTED", {"to": "txt"}, "one of pdf, png"), ("REJECTED", {"width": "1e3"}, "100 to"),
        ("REJECTED", {"height": 10_001}, "to 10000"),
        ("REJECTED", {"wait_for": '"); document.write("'}, "a CSS selector"),
        ("REJECTED", {"wait_for": "#absent"}, "nothing matches '#absent'"),
    ]:
        assert reason in client.refused(code, "CALL", "default", PAGE, *parameters(**given))
    assert text_of(client.call(PAGE.encode())) == "Crème brûlée"


def test_the_made_up_host_is_in_no_title_and_no_link(convert):
    page = '<a href="terms(2).html">terms</a> <a href="https://example.com/">home</a>'
    for given, title in ({}, b"document"), ({"name": "in/voice.html"}, b"voice.html"):
        pdf = convert(page, **given)
        assert b"invalid" not in pdf and b"/Title (%b)" % title in pdf
        assert re.findall(rb"/URI \((.*)\)", pdf) == [rb"terms\(2\).html", b"https://example.com/"]
        assert subprocess.run(["pdfinfo", "-"], input=pdf, capture_output=True).stderr == b""
    assert b"invalid" not in convert("<not-a-drawing/>", name="a.svg")
    assert b"/Title (Own)" in convert("<title>Own</title>text", name="a.html")


def test_the_log_names_what_a_page_could_not_load(browsers):
    page = b"<link rel=stylesheet href=looks/plain.css><img src=logo.png>text"
    for name in "first.html", "second.html":
        browsers.call(page, *parameters(name=name))
        for missing in "looks/plain.css", "logo.png":
            eventually(lambda: f"{name} lacks {missing}" in browsers.log())


def test_a_page_goes_back_only_within_itself(convert):
    assert text_of(convert("a<script>history.back(); history.go(-1)</script>b")) == "ab"
    within = """<body><script>onpopstate = () => document.body.innerHTML = "<p>back";
        history.pushState(1, "", "#a"); history.back()</script>"""
    assert text_of(convert(within, wait_for="p")) == "back"
