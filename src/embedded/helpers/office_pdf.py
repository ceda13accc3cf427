"""The preset office-pdf: has one running LibreOffice turn each document into a PDF."""
from __future__ import annotations

from typing import Any

from helping import DIRECTORY, Refused, give_up, is_text
from office_start import start_office  # It imports uno, which makes `com` a module.

from com.sun.star.beans import PropertyValue
from com.sun.star.document.MacroExecMode import NEVER_EXECUTE
from com.sun.star.document.UpdateDocMode import NO_UPDATE
from com.sun.star.uno import Exception as OfficeError

DOCUMENT, PDF = DIRECTORY / "document", DIRECTORY / "document.pdf"
PDF_FILTERS = {
    "com.sun.star.text.WebDocument": "writer_web_pdf_Export",
    "com.sun.star.text.GenericTextDocument": "writer_pdf_Export",
    "com.sun.star.sheet.SpreadsheetDocument": "calc_pdf_Export",
    "com.sun.star.presentation.PresentationDocument": "impress_pdf_Export",
    "com.sun.star.drawing.DrawingDocument": "draw_pdf_Export",
    "com.sun.star.formula.FormulaProperties": "math_pdf_Export",
}
CANNOT_OPEN = ("LibreOffice cannot open the document: it is damaged, or has a password, or needs "
               "a package such as libreoffice-calc or libreoffice-impress")

office, services = start_office()
desktop = services.createInstance("com.sun.star.frame.Desktop")
detection = services.createInstance("com.sun.star.document.TypeDetection")


def properties(**values: Any) -> tuple[Any, ...]:
    return tuple(PropertyValue(Name=name, Value=value) for name, value in values.items())


def export(data: bytes) -> None:
    # What it does not know, it would print as pages of plain text.
    kind, _ = detection.queryTypeByDescriptor(properties(URL=DOCUMENT.as_uri()), True)
    if kind == "generic_Text" and not is_text(data):
        raise Refused(CANNOT_OPEN)
    document = desktop.loadComponentFromURL(DOCUMENT.as_uri(), "_blank", 0, properties(
        Hidden=True, ReadOnly=True, MacroExecutionMode=NEVER_EXECUTE, UpdateDocMode=NO_UPDATE))
    if document is None:
        raise Refused(CANNOT_OPEN)
    try:
        names = [PDF_FILTERS[each] for each in PDF_FILTERS if document.supportsService(each)]
        if not names:
            raise Refused("LibreOffice makes no PDF of this kind of document")
        document.storeToURL(PDF.as_uri(), properties(FilterName=names[0]))
    finally:
        document.close(True)


@office.one_request()
def convert(data: bytes) -> bytes:
    if not data:
        raise Refused("the document is empty")
    try:
        DOCUMENT.write_bytes(data)
        export(data)
        return PDF.read_bytes()
    except OfficeError as error:
        try:
            desktop.getComponents()  # The error may be the office's death, not yet noticed.
        except OfficeError:
            give_up("LibreOffice no longer answers")
        raise Refused(f"{CANNOT_OPEN}\n{error.Message}") from None
    finally:
        DOCUMENT.unlink(missing_ok=True)
        PDF.unlink(missing_ok=True)
