"""Starts soffice, and connects to it."""
from __future__ import annotations

import hashlib
import itertools
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from helping import DIRECTORY, OWN_PLACES, Program
from office_guards import PROFILE, confine, forget_networks

import uno
from com.sun.star.connection import NoConnectException


def connect(office: Program, names: list[str]) -> Any:
    resolver = uno.getComponentContext().ServiceManager.createInstance(
        "com.sun.star.bridge.UnoUrlResolver")
    for name in itertools.cycle(names):
        if office.process.poll() is not None:
            sys.exit(office.describe_end())
        try:
            return resolver.resolve(f"uno:pipe,name={name};urp;StarOffice.ServiceManager")
        except NoConnectException:
            time.sleep(0.02)


def name_of_own_socket() -> str:
    """By the MD5 of its profile's URL as it would write that, with no byte padded to two digits."""
    url = "file://" + quote(bytes(PROFILE), safe="/!$&'()*+,:=@")
    digest = hashlib.md5(url.encode("utf-16-le"), usedforsecurity=False).digest()
    return "SingleOfficeIPC_" + "".join(f"{byte:x}" for byte in digest)


def start_soffice() -> tuple[Program, Any, Callable[[], None]]:
    """Its two sockets are in /tmp whatever TMPDIR is, so they go as soon as we are connected."""
    # Each side puts "UID_" before a socket's name, but only if it can read /etc/passwd.
    prefix, token = f"{os.getuid()}_", secrets.token_hex(16)
    pipe, own = prefix + token, name_of_own_socket()
    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped while LibreOffice started"))
    try:
        office = Program("LibreOffice", [
            "soffice", "--headless", "--norestore", "--nologo", "--nodefault",
            f"-env:UserInstallation={PROFILE.as_uri()}", f"--accept=pipe,name={pipe};urp;"],
            stdout=subprocess.DEVNULL,  # Nobody reads it, so a pipe would fill.
            env={**os.environ, **OWN_PLACES}, cwd=DIRECTORY, umask=0o077, preexec_fn=confine())
        services = connect(office, [token, pipe])
    finally:
        for name in pipe, prefix + pipe, own, prefix + own:
            Path(f"/tmp/OSL_PIPE_{name}").unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, usual)
    forget_networks(services)
    return office, services, services.createInstance("com.sun.star.frame.Desktop").terminate
