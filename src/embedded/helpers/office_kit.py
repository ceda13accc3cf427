"""Runs LibreOffice where soffice cannot: in --sandbox, which has no socket in /tmp and no connect.

The helper runs this file as a child. That loads LibreOffice as a library, LibreOfficeKit, and
offers its services over a pair of sockets.
"""
from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from helping import DIRECTORY, OWN_PLACES, Program, refuse_allow_net
from office_guards import PROFILE, PROGRAMS, confine

import uno
import unohelper
from com.sun.star.beans import NamedValue
from com.sun.star.bridge import XInstanceProvider
from com.sun.star.connection import XConnection
from com.sun.star.uno import Exception as OfficeError


class Connection(unohelper.Base, XConnection):  # type: ignore[misc]
    def __init__(self, end: socket.socket) -> None:
        self.end, self.input = end, end.makefile("rb")

    def read(self, _: object, count: int) -> tuple[int, Any]:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self.input.read(count)
        return len(data), uno.ByteSequence(data)

    def write(self, data: Any) -> None:
        self.end.sendall(data.value)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self.end.shutdown(socket.SHUT_RDWR)

    def getDescription(self) -> str:
        return "socketpair"


class Provider(unohelper.Base, XInstanceProvider):  # type: ignore[misc]
    def getInstance(self, _: str) -> Any:
        return uno.getComponentContext().ServiceManager


def bridge(end: socket.socket, provider: Provider | None) -> Any:
    services = uno.getComponentContext().ServiceManager
    factory = services.createInstance("com.sun.star.bridge.BridgeFactory")
    return factory.createBridge("", "urp", Connection(end), provider)


def start_kit() -> tuple[Program, Any, Callable[[], None]]:
    """The program, its services, and a function that parts from it."""
    refuse_allow_net()  # The kit does not let us take away its means to open a URL.
    # Debian keeps the extensions of all users in /var/spool, and it will not start without any.
    env = {**os.environ, **OWN_PLACES, "UNO_SHARED_PACKAGES_CACHE": f"{PROFILE.as_uri()}/shared"}
    ours, theirs = socket.socketpair()
    with theirs:
        kit = Program("LibreOffice", [sys.executable, "-B", __file__, str(theirs.fileno())],
                      stdout=subprocess.DEVNULL, pass_fds=[theirs.fileno()],
                      env=env, cwd=DIRECTORY, preexec_fn=confine())
    link = bridge(ours, None)

    def part() -> None:
        atexit.unregister(part)
        link.dispose()

    atexit.register(part)  # The bridge's threads would crash Python while that shuts down.
    try:
        return kit, link.getInstance("services"), part
    except OfficeError:
        kit.end_with_it()


def use_system_locale() -> None:
    """The kit chooses American English, and with that the size of paper."""
    services = uno.getComponentContext().ServiceManager
    settings = services.createInstance("com.sun.star.configuration.ConfigurationProvider")
    locale = settings.createInstanceWithArguments(
        "com.sun.star.configuration.ConfigurationUpdateAccess",
        (NamedValue("nodepath", "/org.openoffice.Setup/L10N"),))
    locale.ooSetupSystemLocale = ""
    locale.commitChanges()


def serve(end: socket.socket) -> None:
    # Which of the two has the code depends on how it was built.
    own = PROGRAMS / "libsofficeapp.so"
    path = own if own.exists() else PROGRAMS / "libmergedlo.so"
    library = ctypes.CDLL(str(path))
    library.libreofficekit_hook_2.restype = ctypes.c_void_p
    if not library.libreofficekit_hook_2(bytes(PROGRAMS), PROFILE.as_uri().encode()):
        sys.exit("LibreOfficeKit did not start")
    # comphelper::LibreOfficeKit::setActive. As a kit it would hyphenate and lay out differently.
    library._ZN10comphelper14LibreOfficeKit9setActiveEb(False)
    use_system_locale()
    bridge(end, Provider())
    sys.stdin.read()
    os._exit(0)  # Its threads would crash Python while that shuts down.


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
