"""A tab that shows one page after another, and keeps each from the others and from the world."""
from __future__ import annotations

import base64
import re
import secrets
from typing import Any

from helping import Failed, Refused
from html_browser import Browser, Message, result_of

# No dialogs, pop-ups, forms or downloads, and nothing loaded but what the page itself holds.
POLICY = ("sandbox allow-scripts allow-same-origin; "
          "default-src data: blob: 'unsafe-inline' 'unsafe-eval'")
# A page in which this finds nothing is also forbidden scripts, so it cannot hide one.
SCRIPT = re.compile(rb"<(script|i?frame|object|embed)|\bon[a-z]+\s*=|[\0\x1b]", re.IGNORECASE)
# Even a navigation that is refused later would stop the parser, and cut the page short.
# A step back to another document cannot be cancelled, so it is never taken.
STAY = """
    navigation.onnavigate = e => { if (!e.destination.sameDocument) e.preventDefault() };
    {
        const go = history.go.bind(history), own = navigation;
        history.go = n => { if (own.entries()[own.currentEntry?.index + Number(n)]) go(n) };
        history.back = () => history.go(-1);
    }"""
# The one thing that a tab hands on from one site to the next.
FORGET = "if (window === top) window.name = ''"
MAX_PAGES = 100  # What they store stays in memory until the tab is closed.
MAX_MISSING = 20


class Tab:
    """A tab for each page would take twice as long.

    A page with scripts is a site of its own, so it shares no process, cookies or storage with any
    other. Pages without scripts can keep and see nothing, so they share one site, which is quicker.
    """

    def __init__(self, browser: Browser) -> None:
        self.browser = browser
        self.page, self.type, self.address = b"", "", ""
        self.state = "blank"  # Then asked, sent, loading, loaded and leaving.
        self.has_scripts = self.is_resized = False
        self.pages = 0
        self.missing: list[str] = []  # What the page was not allowed to load.
        self.context = browser.ask("Target.createBrowserContext")["browserContextId"]
        self.id = browser.ask("Target.createTarget", url="about:blank",
                              browserContextId=self.context)["targetId"]
        self.session = browser.ask("Target.attachToTarget", targetId=self.id,
                                   flatten=True)["sessionId"]
        for domain in "Inspector", "Page", "Fetch", "Audits":
            self.ask(f"{domain}.enable")
        self.ask("Page.addScriptToEvaluateOnNewDocument", source=f"{FORGET}; {STAY}")

    def is_spent(self) -> bool:
        return self.state != "blank" or self.pages == MAX_PAGES

    def close(self) -> None:
        self.browser.ask("Target.disposeBrowserContext", browserContextId=self.context)

    def ask(self, method: str, **params: Any) -> Any:
        number = self.browser.send(method, self.session, **params)
        while (message := self.receive()).get("id") != number:
            pass
        return result_of(message)

    def evaluate(self, expression: str) -> Any:
        """None if it throws."""
        answer = self.ask("Runtime.evaluate", expression=expression, awaitPromise=True)
        return None if "exceptionDetails" in answer else answer["result"].get("value")

    def receive(self) -> Message:
        message = self.browser.receive()
        if message.get("sessionId") == self.session and "method" in message:
            self.on_event(message["method"], message["params"])
        return message

    def on_event(self, name: str, details: Message) -> None:
        if name in ("Inspector.targetCrashed", "Inspector.detached"):
            raise Failed("the page crashed its tab, perhaps for want of memory")
        if name == "Fetch.requestPaused":
            self.answer(details["requestId"], details["request"]["url"])
        elif name == "Audits.issueAdded":
            refusal = details["issue"]["details"].get("contentSecurityPolicyIssueDetails", {})
            url = refusal.get("blockedURL", "").removeprefix(self.address)
            if url and url not in self.missing and len(self.missing) < MAX_MISSING:
                self.missing.append(url)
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
            self.browser.send("Fetch.failRequest", self.session, requestId=request,
                              errorReason="Aborted")
            return
        self.state = "sent"
        policy = POLICY if self.has_scripts else f"{POLICY}; script-src 'none'"
        headers = [{"name": "Content-Type", "value": self.type},
                   {"name": "Content-Security-Policy", "value": policy}]
        self.browser.send("Fetch.fulfillRequest", self.session, requestId=request, responseCode=200,
                          responseHeaders=headers, body=base64.b64encode(self.page).decode())

    def resize(self, width: int, height: int) -> None:
        """For the next page only."""
        self.is_resized = True
        self.ask("Emulation.setDeviceMetricsOverride", width=width, height=height,
                 deviceScaleFactor=1, mobile=False)

    def load(self, page: bytes, content_type: str) -> None:
        # XML has other ways to spell a script.
        self.has_scripts = "xml" in content_type or bool(SCRIPT.search(page))
        domain = "invalid" if self.has_scripts else "plain.invalid"
        # A page with a web address cannot open a file: URL. Nothing is ever sent to this one.
        self.address = f"https://{secrets.token_hex(16)}.{domain}/"
        self.page, self.type, self.state, self.missing = page, content_type, "asked", []
        self.pages += 1
        self.ask("Page.navigate", url=self.address)
        while self.state != "loaded":
            self.receive()

    def leave(self) -> None:
        """Within the page's own call, so that nothing that it has started can delay another."""
        self.page, self.state = b"", "leaving"
        if self.has_scripts:
            self.ask("Page.navigate", url="about:blank")
            self.ask("Runtime.evaluate", expression="0")  # Only the new document can answer.
        else:
            self.ask("Page.setDocumentContent", frameId=self.id, html="")  # Ends its animations.
        self.ask("Page.resetNavigationHistory")
        if self.is_resized:
            self.ask("Emulation.clearDeviceMetricsOverride")
        self.state, self.is_resized = "blank", False
