"""The preset office-pdf: has one running LibreOffice convert each document."""
from __future__ import annotations

import base64
import mimetypes
import sys
from pathlib import Path
from typing import Any

from helping import DIRECTORY, Failed, Refused, or_give_up
from office import Office, properties  # It imports uno, which makes `com` a module.
from office_loading import CANNOT_OPEN, load
from office_options import FILTER_OPTIONS, TYPES, Options, kind_of
from parameters import Parameters

import uno
from com.sun.star.awt import Size
from com.sun.star.uno import Exception as OfficeError

INBOX, OUTBOX = DIRECTORY / "in", DIRECTORY / "out"  # All the files of one call.
ANY_CONTENT = 1 | 2 | 4 | 16  # CellFlags for numbers, dates, text and formulas.

INBOX.mkdir()
OUTBOX.mkdir()
office = Office()


def turn_pages(document: Any) -> None:
    styles = document.StyleFamilies.getByName("PageStyles")
    for style in map(styles.getByName, styles.ElementNames):
        if style.isInUse() and (size := style.Size).Width < size.Height:
            style.IsLandscape = True
            style.Size = Size(size.Height, size.Width)


def choose_sheet(document: Any, options: Options) -> str:
    """Its number. CSV holds only one, so it must be plain which is wanted."""
    sheets = {str(number): sheet for number, sheet in enumerate(document.Sheets, 1)}
    filled = [number for number in sheets if sheets[number].queryContentCells(ANY_CONTENT).Count]
    wanted = [options.pages] if options.pages else filled or ["1"]
    if len(wanted) > 1 or wanted[0] not in sheets:
        names = ", ".join(f"{number} for {sheet.Name!r}" for number, sheet in sheets.items())
        options.parameters.reject(f"CSV holds one sheet; choose it with `pages`: {names}")
    return wanted[0]


def with_its_pictures(page: Path) -> bytes:
    """LibreOffice writes them beside the page, but a reply is one file."""
    html = page.read_bytes()
    for picture in set(page.parent.iterdir()) - {page}:
        kind = mimetypes.guess_type(picture)[0] or "application/octet-stream"
        inline = b'"data:%b;base64,%b"' % (kind.encode(), base64.b64encode(picture.read_bytes()))
        html = html.replace(b'"%b"' % picture.name.encode(), inline)
    return html


def export(document: Any, filter_name: str, options: Options, result: Path) -> bytes:
    settings: dict[str, Any] = {"FilterName": filter_name}
    if options.to in FILTER_OPTIONS:
        settings["FilterOptions"] = FILTER_OPTIONS[options.to]
    if pdf := options.pdf_settings():
        settings["FilterData"] = uno.Any("[]com.sun.star.beans.PropertyValue", properties(**pdf))
    if options.to == "csv":
        settings["FilterOptions"] += choose_sheet(document, options)
    if options.landscape:
        turn_pages(document)
    document.setModified(False)  # Or the export would say that it was edited just now.
    try:
        document.storeToURL(result.as_uri(), properties(**settings))
    except OfficeError as error:
        office.require_answer()
        if options.pages and options.to == "pdf":
            options.parameters.reject(f"the document has none of the pages {options.pages}")
        raise Failed(f"LibreOffice cannot write the document as {options.to}\n"
                     f"{error.Message}") from None
    if options.to == "csv":
        (result,) = OUTBOX.iterdir()  # It adds the sheet's name to the file's.
    return with_its_pictures(result) if options.to == "html" else result.read_bytes()


def convert_once(data: bytes, options: Options) -> bytes | None:
    """None if an earlier document would show in the result."""
    result = OUTBOX / f"document.{options.to}"
    try:
        document, read_as = load(office, INBOX, data, options, result)
        try:
            kind, filters = kind_of(document)
            filter_name = options.filter_for(kind, filters)
            if not office.suits(kind, options.to == "html" or read_as == "generic_HTML"):
                return None
            return export(document, filter_name, options, result)
        finally:
            document.close(True)
    except OfficeError as error:
        office.require_answer()
        print(error.Message, file=sys.stderr)  # It has our paths, which are not for the caller.
        raise Refused(CANNOT_OPEN) from None
    finally:
        for path in *INBOX.iterdir(), *OUTBOX.iterdir():
            path.unlink()


def replace_office() -> None:
    global office
    with or_give_up("replace LibreOffice"):
        office.stop()
        office = Office()


def convert(data: bytes, call: Any) -> bytes:
    options = Options(Parameters(call))
    if not data:
        raise Refused("the document is empty")
    result = None
    while result is None:
        try:
            with office.program.one_request():
                result = convert_once(data, options)
        finally:
            if office.is_marked():  # Within this call, so that the next caller does not wait.
                replace_office()
    if options.to != "pdf":
        call.reply_type = TYPES[options.to]
    return result
