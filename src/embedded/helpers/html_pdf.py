"""The preset html-pdf: has one running Chromium make a PDF or a picture of each page."""
from __future__ import annotations

import base64
import json
import re
import sys
import time
from pathlib import PurePath
from typing import Any

from helping import Refused, is_text, is_utf8
from html_browser import Browser
from html_tab import Tab
from parameters import Parameters

XML_TYPES = {".svg": "image/svg+xml", ".xhtml": "application/xhtml+xml"}
WINDOW = 800, 600
PIXELS_PER_INCH = 96
LEAST_PIXELS, MOST_PIXELS = 100, 10_000  # Narrower paper would be all margin.
PATIENCE = 10  # Seconds, for `wait-for`.

browser = Browser()
tab = Tab(browser)


class Options:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.name = parameters.file_name()
        self.to = parameters.choice("to", ["pdf", "png"], "pdf")
        self.width = parameters.pixels("width", LEAST_PIXELS, MOST_PIXELS)
        self.height = parameters.pixels("height", LEAST_PIXELS, MOST_PIXELS)
        self.selector = parameters.text("wait-for")


def content_type(page: bytes, name: str) -> str:
    """Chromium never guesses UTF-8. For any other encoding, the page's own <meta> counts."""
    kind = XML_TYPES.get(PurePath(name).suffix.lower(), "text/html")
    return f"{kind}; charset=utf-8" if is_utf8(page) else kind


def wait_for(options: Options) -> None:
    deadline = time.monotonic() + PATIENCE
    while not (found := tab.evaluate(f"!!document.querySelector({json.dumps(options.selector)})")):
        if found is None:
            options.parameters.refuse("wait-for", "a CSS selector, such as #chart")
        if not tab.has_scripts:
            raise Refused(f"nothing matches {options.selector!r}, and the page has no script")
        if time.monotonic() > deadline:
            raise Refused(f"nothing matched {options.selector!r} within {PATIENCE} seconds")
        time.sleep(0.01)


def without_address(pdf: bytes) -> bytes:
    """In links and the title. Spaces fill in, since a PDF lists where each part begins."""
    host = re.escape(tab.address.split("/")[2].encode())
    made_up = re.compile(rb"(/URI|/Title) \((?:https://)?%b/?((?:[^\\)]|\\.)*)\)" % host)
    return made_up.sub(lambda found: found.expand(rb"\1 (\2)").ljust(len(found[0])), pdf)


def render(page: bytes, options: Options) -> bytes:
    if options.to == "png":
        tab.resize(options.width or WINDOW[0], options.height or WINDOW[1])
    tab.load(page, content_type(page, options.name))
    if options.selector:
        wait_for(options)
    # Without a title, it would give the PDF the made-up address for one.
    title = json.dumps(options.name or "document")
    tab.evaluate(f"if (!Reflect.get(Document.prototype, 'title', document)) "
                 f"Reflect.set(Document.prototype, 'title', {title}, document); "
                 "document.fonts.ready")
    if options.to == "png":
        return base64.b64decode(tab.ask("Page.captureScreenshot")["data"])
    sides = {"paperWidth": options.width, "paperHeight": options.height}
    paper = {side: pixels / PIXELS_PER_INCH for side, pixels in sides.items() if pixels}
    pdf = tab.ask("Page.printToPDF", printBackground=True, preferCSSPageSize=True, **paper)
    return without_address(base64.b64decode(pdf["data"]))


def convert(page: bytes, call: Any) -> bytes:
    global tab
    options = Options(Parameters(call))
    if not page.strip():
        raise Refused("the page is empty")
    if not is_text(page):
        raise Refused("the request is binary data, not HTML")
    try:
        with browser.program.one_request():
            result = render(page, options)
            tab.leave()
        for url in tab.missing:
            print(f"{options.name or 'the page'} lacks {url[:200]}: only data: URLs are loaded",
                  file=sys.stderr)
    finally:
        if tab.is_spent():
            tab.close()
            tab = Tab(browser)
    if options.to == "png":
        call.reply_type = "image/png"
    return result
