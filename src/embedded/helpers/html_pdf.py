"""The preset html-pdf: has one running Chromium print each page, through its DevTools protocol."""
from __future__ import annotations

import base64
import itertools
import json
import os
import re
import secrets
from typing import Any

from helping import DIRECTORY, OWN_PLACES, Program, Refused, is_text

Message = dict[str, Any]

# No dialogs, pop-ups, forms or downloads, and nothing loaded but what the page itself holds.
POLICY = ("sandbox allow-scripts allow-same-origin; "
          "default-src data: blob: 'unsafe-inline' 'unsafe-eval'")
# A page in which this finds nothing is also forbidden scripts, so it cannot hide one.
SCRIPT = re.compile(rb"<(script|i?frame|object|embed)|\bon[a-z]+\s*=|[\0\x1b]", re.IGNORECASE)
# Even a navigation that is refused later would stop the parser, and cut the page short.
STAY = "navigation.onnavigate = e => { if (!e.destination.sameDocument) e.preventDefault() }"
# The one thing that a tab hands on from one site to the next.
FORGET = "if (window === top) window.name = ''"
PAGES_PER_TAB = 100  # What they store stays in memory until the tab is closed.
FLAGS = [
    "--headless", "--remote-debugging-pipe", f"--user-data-dir={DIRECTORY}/profile",
    "--no-startup-window", "--disable-gpu", "--no-first-run", "--disable-extensions",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    # A window would start processes for its toolbar and its next tab, and keep pages that it left.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,"
    "WebUIReloadButton,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,BackForwardCache,"
    "PaintHolding,RenderDocument",
    "--site-per-process",
    # No name or number leads anywhere. WebRTC asks no resolver, so it is told separately.
    "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    *["--no-sandbox"] * (os.geteuid() == 0),  # As root it will not start with one.
]


class Browser:
    def __init__(self) -> None:
        # It takes commands on descriptor 3, and answers on 4.
        shell = 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2'
        # It binds a socket in TMPDIR, and the whole path might be too long for that.
        self.program = Program("Chromium", ["sh", "-c", shell, "sh", *FLAGS],
                               env={**os.environ, **OWN_PLACES, "TMPDIR": "."}, cwd=DIRECTORY)
        self.program.watch()
        self.numbers = itertools.count(1)

    def send(self, method: str, session: str = "", **params: Any) -> int:
        number = next(self.numbers)
        command = {"id": number, "method": method, "params": params, "sessionId": session}
        self.program.write(json.dumps(command).encode() + b"\0")
        return number

    def receive(self) -> Message:
        message: Message = json.loads(self.program.read_until(b"\0"))
        return message

    def ask(self, method: str, **params: Any) -> Any:
        number = self.send(method, **params)
        while (message := self.receive()).get("id") != number:
            pass
        return result_of(message)


def result_of(answer: Message) -> Any:
    if "error" in answer:
        raise Refused(f"Chromium cannot print the page: {answer['error']['message']}")
    return answer["result"]


browser = Browser()


class Tab:
    """Prints one page after another. A tab for each page would take twice as long.

    A page with scripts is a site of its own, so it shares no process, cookies or storage with any
    other. Pages without scripts can keep and see nothing, so they share one site, which is quicker.
    """

    def __init__(self) -> None:
        self.html, self.address = b"", ""
        self.state = "blank"  # Then asked, sent, loading, loaded and leaving.
        self.has_scripts = False
        self.pages = 0
        self.context = browser.ask("Target.createBrowserContext")["browserContextId"]
        self.id = browser.ask("Target.createTarget", url="about:blank",
                              browserContextId=self.context)["targetId"]
        self.session = browser.ask("Target.attachToTarget", targetId=self.id,
                                   flatten=True)["sessionId"]
        for domain in "Inspector", "Page", "Fetch":
            self.ask(f"{domain}.enable")
        self.ask("Page.addScriptToEvaluateOnNewDocument", source=f"{FORGET}; {STAY}")

    def close(self) -> None:
        browser.ask("Target.disposeBrowserContext", browserContextId=self.context)

    def ask(self, method: str, **params: Any) -> Any:
        number = browser.send(method, self.session, **params)
        while (message := self.receive()).get("id") != number:
            pass
        return result_of(message)

    def receive(self) -> Message:
        message = browser.receive()
        if message.get("sessionId") == self.session and "method" in message:
            self.on_event(message["method"], message["params"])
        return message

    def on_event(self, name: str, details: Message) -> None:
        if name in ("Inspector.targetCrashed", "Inspector.detached"):
            raise Refused("the page crashed its tab, perhaps for want of memory")
        if name == "Fetch.requestPaused":
            self.answer(details["requestId"], details["request"]["url"])
        elif name == "Page.frameNavigated" and details["frame"]["id"] == self.id:
            if self.state in ("loading", "loaded"):
                raise Refused("the page left for another before it was printed")
            if details["frame"]["url"] == self.address:
                self.state = "loading"
        elif name == "Page.frameStoppedLoading" and details["frameId"] == self.id:
            if self.state == "loading":
                self.state = "loaded"

    def answer(self, request: str, url: str) -> None:
        """The page itself is served once, and nothing else is."""
        if (self.state, url) != ("asked", self.address):
            browser.send("Fetch.failRequest", self.session, requestId=request,
                         errorReason="Aborted")
            return
        self.state = "sent"
        policy = POLICY if self.has_scripts else f"{POLICY}; script-src 'none'"
        headers = {"Content-Type": content_type(self.html), "Content-Security-Policy": policy}
        browser.send("Fetch.fulfillRequest", self.session, requestId=request, responseCode=200,
                     responseHeaders=[{"name": name, "value": headers[name]} for name in headers],
                     body=base64.b64encode(self.html).decode())

    def print(self, html: bytes) -> bytes:
        self.has_scripts = bool(SCRIPT.search(html))
        domain = "invalid" if self.has_scripts else "plain.invalid"
        # A page with a web address cannot open a file: URL. Nothing is ever sent to this one.
        self.address = f"https://{secrets.token_hex(16)}.{domain}/"
        self.html, self.state = html, "asked"
        self.pages += 1
        self.ask("Page.navigate", url=self.address)
        while self.state != "loaded":
            self.receive()
        self.ask("Runtime.evaluate", expression="document.fonts.ready", awaitPromise=True)
        pdf = self.ask("Page.printToPDF", printBackground=True, preferCSSPageSize=True)
        self.leave()
        return base64.b64decode(pdf["data"])

    def leave(self) -> None:
        """Within the page's own call, so that nothing that it has started can delay another."""
        self.html, self.state = b"", "leaving"
        if self.has_scripts:
            self.ask("Page.navigate", url="about:blank")
            self.ask("Runtime.evaluate", expression="0")  # Only the new document can answer.
        else:
            self.ask("Page.setDocumentContent", frameId=self.id, html="")  # Ends its animations.
        self.ask("Page.resetNavigationHistory")
        self.state = "blank"


def content_type(html: bytes) -> str:
    """Chromium never guesses UTF-8. For any other encoding, the page's own <meta> counts."""
    try:
        html.decode()
    except UnicodeDecodeError:
        return "text/html"
    return "text/html; charset=utf-8"


tab = Tab()


@browser.program.one_request()
def convert(html: bytes) -> bytes:
    global tab
    if not html.strip():
        raise Refused("the page is empty")
    if not is_text(html):
        raise Refused("the request is binary data, not HTML")
    try:
        return tab.print(html)
    finally:
        if tab.state != "blank" or tab.pages == PAGES_PER_TAB:
            tab.close()
            tab = Tab()
