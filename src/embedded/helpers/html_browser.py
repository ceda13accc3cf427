"""Starts a Chromium that can reach no network, and speaks its DevTools protocol over pipes."""
from __future__ import annotations

import itertools
import json
import os
from typing import Any

from helping import DIRECTORY, OWN_PLACES, SANDBOXED, Failed, Program, refuse_allow_net

Message = dict[str, Any]

FLAGS = [
    "--headless", "--remote-debugging-pipe", f"--user-data-dir={DIRECTORY}/profile",
    "--no-startup-window", "--disable-gpu", "--no-first-run", "--disable-extensions",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    # A window would start processes for its toolbar and its next tab, and keep pages that it left.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,"
    "WebUIReloadButton,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,BackForwardCache,"
    "PaintHolding,RenderDocument",
    "--site-per-process", "--hide-scrollbars",
    # No name or number leads anywhere. WebRTC asks no resolver, so it is told separately.
    "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
]
ADVICE = {"No usable sandbox": "Chromium's own sandbox needs user namespaces, which most "
          "containers forbid; give --sandbox to use procpool's in its place, or if you trust "
          "every page, --env CHROMIUM_SANDBOX=off"}


def can_have_own_sandbox() -> bool:
    """As root it will not start with one, and in procpool's it cannot make one."""
    return os.geteuid() != 0 and not SANDBOXED and os.environ.get("CHROMIUM_SANDBOX") != "off"


def result_of(answer: Message) -> Any:
    if "error" in answer:
        raise Failed(f"Chromium cannot print the page: {answer['error']['message']}")
    return answer["result"]


class Browser:
    def __init__(self) -> None:
        refuse_allow_net()  # That forbids the Unix socket that it binds.
        # It takes commands on descriptor 3, and answers on 4.
        shell = 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2'
        # It binds a socket in TMPDIR, and the whole path might be too long for that.
        flags = FLAGS if can_have_own_sandbox() else [*FLAGS, "--no-sandbox"]
        self.program = Program("Chromium", ["sh", "-c", shell, "sh", *flags], advice=ADVICE,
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
