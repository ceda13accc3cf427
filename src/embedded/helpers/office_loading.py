"""Has LibreOffice open a document, as the type that its name and its content give."""
from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from helping import Refused, is_text
from office import Office, properties  # It imports uno, which makes `com` a module.
from office_csv import IMPORT_OPTIONS, Table
from office_options import Options

from com.sun.star.document.MacroExecMode import NEVER_EXECUTE
from com.sun.star.document.UpdateDocMode import NO_UPDATE
from com.sun.star.lang import Locale

CANNOT_OPEN = ("LibreOffice cannot open the document: it is damaged, or its `password` is missing "
               "or wrong, or it needs a package such as libreoffice-calc or libreoffice-impress")
# It takes any text for a picture if "<svg" is near its start, or if it begins with "BM" or "P1".
EAGER_TYPES = ("svg_", "bmp_", "gif_", "pbm_", "pgm_", "ppm_")
REAL_PICTURE = re.compile(rb"(?:\s|<\?[^>]*>|<!--(?:(?!-->).)*-->)*<(?:(?:\w+:)?svg|!DOCTYPE\s+svg)"
                          rb"|P[1-6]\s+[\d#]|[^\0]{0,64}\0", re.DOTALL)


def detect(office: Office, path: Path, **more: Any) -> tuple[str, str]:
    """Its type, and its filter if the type alone does not tell."""
    kind, found = office.detection.queryTypeByDescriptor(
        properties(URL=path.as_uri(), **more), True)
    return kind, next((each.Value for each in found if each.Name == "FilterName"), "")


def how_to_read(office: Office, path: Path, data: bytes,
                options: Options) -> tuple[str, dict[str, Any]]:
    """Its type, and what LibreOffice must be told."""
    how: dict[str, Any] = {"Password": options.password} if options.password else {}
    kind, filter_name = detect(office, path, **how)
    if kind.startswith(EAGER_TYPES) and is_text(data) and not REAL_PICTURE.match(
            data.removeprefix(codecs.BOM_UTF8)):
        masked = path.with_stem("masked")
        masked.write_bytes(re.sub(rb"^(BM|GIF|P)|svg", b"x", data))
        kind, filter_name = detect(office, masked)
        how["FilterName"] = filter_name or office.usual_filter(kind)
    # What it does not know, it would print as pages of plain text.
    if kind == "generic_Text" and not is_text(data):
        raise Refused(CANNOT_OPEN)
    if kind == "generic_Text" and "StarCalc" in filter_name:
        how["FilterOptions"] = IMPORT_OPTIONS
    if filter_name and data.startswith(b"PK\3\4"):
        how["FilterName"] = filter_name  # Which saves a second look into the archive.
    return kind, how


def load(office: Office, folder: Path, data: bytes, options: Options,
         result: Path) -> tuple[Any, str]:
    """The document, and the type that it was read as."""
    extension = re.search(r"\.[A-Za-z0-9]{1,16}$", options.name)
    path = folder / f"document{extension[0] if extension else ''}"
    path.write_bytes(data)
    kind, how = how_to_read(office, path, data, options)
    table = Table(options.name, data) if how.get("FilterOptions") == IMPORT_OPTIONS else None
    if table:
        table.write(path)
    name = quote(options.name or "document", safe="")  # What fields show.
    # Relative links stay as they are if they start from where the export takes them to.
    how["DocumentBaseURL"] = f"file:///{name}" if options.to == "pdf" else result.as_uri()
    if options.password and data.startswith(b"PK"):
        # It cannot recover a locked ODF file. With a host, the address is no path on this machine.
        source = f"file://document/{name}"
        how["InputStream"] = office.files.openFileRead(path.as_uri())
    else:
        # As when it recovers a document from a copy: it reads one file, under another's name.
        # That marks it as edited, and if it were read-only, the mark could not be taken off.
        source, how["SalvagedFile"] = path.as_uri(), f"file:///{name}"
    document = office.desktop.loadComponentFromURL(source, "_blank", 0, properties(
        Hidden=True, MacroExecutionMode=NEVER_EXECUTE, UpdateDocMode=NO_UPDATE, **how))
    if document is None:
        raise Refused(CANNOT_OPEN)
    if table:
        table.format_numbers(document, Locale("en", "US", ""))
    return document, kind
