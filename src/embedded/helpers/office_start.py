"""Starts a LibreOffice that runs no macro, and can reach neither other files nor the network."""
from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from helping import DIRECTORY, OWN_PLACES, Program, give_up
from landlock import confinement

try:
    import uno
    from com.sun.star.beans import PropertyValue
    from com.sun.star.connection import NoConnectException
    from com.sun.star.uno import Exception as OfficeError
except ImportError:
    sys.exit(f"{sys.executable} has no module uno; install the Debian package python3-uno")

PROFILE = DIRECTORY / "profile"
SETTINGS = [
    ("Common/Security/Scripting", "DisableMacrosExecution", "true"),
    ("Common/Security/Scripting", "BlockUntrustedRefererLinks", "true"),  # Linked pictures.
    ("Common/Misc", "UseLocking", "false"),
    ("Common/History", "PickListSize", "0"),  # It would keep the names of documents.
]
# Its own code and settings, and fonts.
READABLE = """/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/share /usr/local/share/fonts
    /etc/ld.so.cache /etc/fonts /etc/libreoffice /etc/papersize /var/cache/fontconfig
    /var/lib/libreoffice /var/spool/libreoffice ~/.fonts ~/.local/share/fonts /dev/urandom
    /sys/devices/system/cpu"""
LOCAL_SCHEMES = ["file", "vnd.libreoffice.image",
                 *(f"vnd.sun.star.{name}" for name in ("expand", "hier", "pkg", "tdoc", "zip"))]


def write_profile() -> None:
    items = "".join(f'<item oor:path="/org.openoffice.Office.{path}"><prop oor:name="{name}">'
                    f"<value>{value}</value></prop></item>" for path, name, value in SETTINGS)
    (PROFILE / "user").mkdir(parents=True)
    (PROFILE / "user/registrymodifications.xcu").write_text(
        f'<oor:items xmlns:oor="http://openoffice.org/2001/registry">{items}</oor:items>')


def fonts_outside(folders: list[Path]) -> set[Path]:
    """Those that a link or a setting leads to. Landlock goes by where a file really is."""
    if not shutil.which("fc-list"):
        return set()
    listed = subprocess.run(["fc-list", "--format=%{file}\\n"], env={**os.environ, **OWN_PLACES},
                            capture_output=True).stdout
    inside = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
    fonts = map(os.path.realpath, set(os.fsdecode(listed).splitlines()))
    return {Path(font) for font in fonts if not font.startswith(inside)}


def confine() -> Callable[[], None] | None:
    """Its settings stop only some links: not a background, say, or an object in a slide."""
    if os.environ.get("LANDLOCK") == "off":
        return None
    installation = Path(shutil.which("soffice") or "soffice").resolve().parent.parent
    readable = [Path(os.path.expanduser(path)) for path in READABLE.split()]
    readable += [installation / part for part in ("program", "share", "presets")]
    readable += fonts_outside(readable)
    try:
        return confinement(readable, writable=[DIRECTORY, Path(os.devnull)])
    except OSError as error:
        sys.exit(f"cannot keep documents from reading files, for want of Landlock: {error}; "
                 "if you trust them all, give --env LANDLOCK=off")


def forget_networks(services: Any) -> None:
    """Takes away its means to open any URL that is not a file or a part of a document."""
    broker = services.createInstance("com.sun.star.ucb.UniversalContentBroker")
    for each in broker.queryContentProviders():
        if each.Scheme not in LOCAL_SCHEMES:
            broker.deregisterContentProvider(each.ContentProvider, each.Scheme)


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


def start_office() -> tuple[Program, Any]:
    """Its two sockets are in /tmp whatever TMPDIR is, so they go as soon as we are connected."""
    write_profile()
    # Each side puts "UID_" before a socket's name, but only if it can read /etc/passwd.
    prefix, token = f"{os.getuid()}_", secrets.token_hex(16)
    pipe, own = prefix + token, name_of_own_socket()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped while LibreOffice was starting"))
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
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    office.watch()
    forget_networks(services)
    return office, services


def properties(**values: Any) -> tuple[Any, ...]:
    return tuple(PropertyValue(Name=name, Value=value) for name, value in values.items())


class Office:
    def __init__(self) -> None:
        self.program, services = start_office()
        self.desktop = services.createInstance("com.sun.star.frame.Desktop")
        self.detection = services.createInstance("com.sun.star.document.TypeDetection")

    def usual_filter(self, kind: str) -> str:
        return next(str(each.Value) for each in self.detection.getByName(kind)
                    if each.Name == "PreferredFilter")

    def require_answer(self) -> None:
        """An error may be the office's death, not yet noticed."""
        try:
            self.desktop.getComponents()
        except OfficeError:
            give_up("LibreOffice no longer answers")

    def is_marked(self) -> bool:
        """A font that a document brought stays in use for as long as the office runs."""
        return any(files for _, _, files in os.walk(PROFILE / "user/temp/embeddedfonts"))

    def stop(self) -> None:
        with contextlib.suppress(OfficeError):  # It may hang up first.
            self.program.dismiss(self.desktop.terminate)
        shutil.rmtree(PROFILE)
