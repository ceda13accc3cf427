"""One running LibreOffice, with a profile that is as new as it is."""
from __future__ import annotations

import contextlib
import os
import shutil
import sys
from typing import Any

from helping import SANDBOXED, give_up
from office_guards import PROFILE, write_profile

try:
    import uno  # noqa: F401 (It makes `com` a module.)
except ImportError:
    sys.exit(f"{sys.executable} has no module uno; install the Debian package python3-uno")

from office_kit import start_kit
from office_start import start_soffice

from com.sun.star.beans import PropertyValue
from com.sun.star.uno import Exception as OfficeError


def properties(**values: Any) -> tuple[Any, ...]:
    return tuple(PropertyValue(Name=name, Value=value) for name, value in values.items())


class Office:
    def __init__(self) -> None:
        write_profile()
        self.program, services, self.farewell = start_kit() if SANDBOXED else start_soffice()
        self.program.watch()
        self.html_style, self.is_unfit = "", False
        self.desktop = services.createInstance("com.sun.star.frame.Desktop")
        self.files = services.createInstance("com.sun.star.ucb.SimpleFileAccess")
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
        fonts = os.walk(PROFILE / "user/temp/embeddedfonts")
        return self.is_unfit or any(files for _, _, files in fonts)

    def suits(self, kind: str, handles_html: bool) -> bool:
        """Writer reads and writes HTML in one of two styles, and keeps to the first it used."""
        if kind != "web page" and not (kind == "text document" and handles_html):
            return True
        self.html_style = self.html_style or kind
        self.is_unfit = self.html_style != kind
        return not self.is_unfit

    def stop(self) -> None:
        with contextlib.suppress(OfficeError):  # It may hang up first.
            self.program.dismiss(self.farewell)
        shutil.rmtree(PROFILE)
