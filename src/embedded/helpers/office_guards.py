"""What keeps LibreOffice from running a macro, and from other files and the network."""
from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from helping import DIRECTORY, OWN_PLACES
from landlock import confinement

PROGRAMS = Path(shutil.which("soffice") or "soffice").resolve().parent
PROFILE = DIRECTORY / "profile"
SETTINGS = [
    ("Common/Security/Scripting", "DisableMacrosExecution", "true"),
    ("Common/Security/Scripting", "BlockUntrustedRefererLinks", "true"),  # Linked pictures.
    ("Common/Misc", "UseLocking", "false"),
    ("Common/History", "PickListSize", "0"),  # It would keep the names of documents.
    ("Linguistic/SpellChecking", "IsSpellAuto", "false"),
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
    fonts = {os.path.realpath(font) for font in os.fsdecode(listed).splitlines()}
    return {Path(font) for font in fonts if not font.startswith(inside)}


@functools.cache
def confine() -> Callable[[], None] | None:
    """Its settings stop only some links: not a background, say, or an object in a slide."""
    if os.environ.get("LANDLOCK") == "off":
        return None
    readable = [Path(os.path.expanduser(path)) for path in READABLE.split()]
    readable += [PROGRAMS.parent / part for part in ("program", "share", "presets")]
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
