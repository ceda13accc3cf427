"""The preset html-pdf: has one running Chromium print each page, through its DevTools protocol."""
from __future__ import annotations

import base64
import itertools
import json
import os
from typing import Any

from helping import DIRECTORY, OWN_PLACES, Program, Refused, is_text

Message = dict[str, Any]

# A page with a web address cannot open a file: URL. Nothing is ever sent to this one.
ADDRESS = "https://document.invalid/"
# No dialogs, pop-ups, forms or downloads, and nothing loaded but what the page itself holds.
POLICY = ("sandbox allow-scripts allow-same-origin; "
          "default-src data: blob: 'unsafe-inline' 'unsafe-eval'")
# Even a navigation that is refused later would stop the parser, and cut the page short.
STAY = "navigation.onnavigate = e => { if (!e.destination.sameDocument) e.preventDefault() }"
FLAGS = [
    "--headless", "--remote-debugging-pipe", f"--user-data-dir={DIRECTORY}/profile",
    "--no-startup-window", "--disable-gpu", "--no-first-run", "--disable-extensions",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    # Each page gets a window, which would start processes for its toolbar and its next tab.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,"
    "WebUIReloadButton,PreloadTopChromeWebUI,SpareRendererForSitePerProcess",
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
browser.ask("Browser.getVersion")  # The worker is ready only once it answers.


class Tab:
    """One page, in a context that shares no cookies, storage or cache with any other."""

    def __init__(self, context: str, html: bytes) -> None:
        self.html = html
        self.id = browser.ask("Target.createTarget", url="about:blank",
                              browserContextId=context)["targetId"]
        self.session = browser.ask("Target.attachToTarget", targetId=self.id,
                                   flatten=True)["sessionId"]
        self.state = "blank"  # Then sent, loading and loaded.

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
            self.answer(details["requestId"])
        elif name == "Page.frameNavigated" and details["frame"]["id"] == self.id:
            if self.state in ("loading", "loaded"):
                raise Refused("the page left for another before it was printed")
            if details["frame"]["url"] == ADDRESS:
                self.state = "loading"
        elif name == "Page.frameStoppedLoading" and details["frameId"] == self.id:
            if self.state == "loading":
                self.state = "loaded"

    def answer(self, request: str) -> None:
        """The first request is for the page itself, and no other is served."""
        if self.state != "blank":
            browser.send("Fetch.failRequest", self.session, requestId=request,
                         errorReason="Aborted")
            return
        self.state = "sent"
        headers = {"Content-Type": content_type(self.html), "Content-Security-Policy": POLICY}
        browser.send("Fetch.fulfillRequest", self.session, requestId=request, responseCode=200,
                     responseHeaders=[{"name": name, "value": headers[name]} for name in headers],
                     body=base64.b64encode(self.html).decode())

    def print(self) -> bytes:
        self.ask("Inspector.enable")
        self.ask("Page.enable")
        self.ask("Page.addScriptToEvaluateOnNewDocument", source=STAY)
        self.ask("Fetch.enable")
        self.ask("Page.navigate", url=ADDRESS)
        while self.state != "loaded":
            self.receive()
        self.ask("Runtime.evaluate", expression="document.fonts.ready", awaitPromise=True)
        pdf = self.ask("Page.printToPDF", printBackground=True, preferCSSPageSize=True)
        return base64.b64decode(pdf["data"])


def content_type(html: bytes) -> str:
    """Chromium never guesses UTF-8. For any other encoding, the page's own <meta> counts."""
    try:
        html.decode()
    except UnicodeDecodeError:
        return "text/html"
    return "text/html; charset=utf-8"


@browser.program.one_request()
def convert(html: bytes) -> bytes:
    if not html.strip():
        raise Refused("the page is empty")
    if not is_text(html):
        raise Refused("the request is binary data, not HTML")
    context = browser.ask("Target.createBrowserContext")["browserContextId"]
    try:
        return Tab(context, html).print()
    finally:
        browser.ask("Target.disposeBrowserContext", browserContextId=context)
