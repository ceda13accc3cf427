"""What a call asks of office-pdf, and the export filter of LibreOffice's that does it."""
from __future__ import annotations

import re
from typing import Any

from helping import Refused
from parameters import Parameters

OOXML, ODF = "application/vnd.openxmlformats-officedocument", "application/vnd.oasis.opendocument"
TYPES = {
    "pdf": "application/pdf", "txt": "text/plain; charset=utf-8", "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8", "png": "image/png",
    "docx": f"{OOXML}.wordprocessingml.document", "xlsx": f"{OOXML}.spreadsheetml.sheet",
    "pptx": f"{OOXML}.presentationml.presentation",
    "odt": f"{ODF}.text", "ods": f"{ODF}.spreadsheet", "odp": f"{ODF}.presentation",
}
# For each service: what its documents are called, and its filters. The first that fits counts.
KINDS = {
    "com.sun.star.text.WebDocument": ("web page", {
        "pdf": "writer_web_pdf_Export", "txt": "Text (encoded) (StarWriter/Web)", "html": "HTML",
        "png": "writer_png_Export", "docx": "MS Word 2007 XML", "odt": "writerweb8_writer"}),
    "com.sun.star.text.GenericTextDocument": ("text document", {
        "pdf": "writer_pdf_Export", "txt": "Text (encoded)", "html": "HTML (StarWriter)",
        "png": "writer_png_Export", "docx": "MS Word 2007 XML", "odt": "writer8"}),
    "com.sun.star.sheet.SpreadsheetDocument": ("spreadsheet", {
        "pdf": "calc_pdf_Export", "csv": "Text - txt - csv (StarCalc)", "html": "HTML (StarCalc)",
        "png": "calc_png_Export", "xlsx": "Calc MS Excel 2007 XML", "ods": "calc8"}),
    "com.sun.star.presentation.PresentationDocument": ("presentation", {
        "pdf": "impress_pdf_Export", "html": "XHTML Impress File", "png": "impress_png_Export",
        "pptx": "Impress MS PowerPoint 2007 XML", "odp": "impress8"}),
    "com.sun.star.drawing.DrawingDocument": ("drawing", {
        "pdf": "draw_pdf_Export", "html": "draw_html_Export", "png": "draw_png_Export"}),
    "com.sun.star.formula.FormulaProperties": ("formula", {"pdf": "math_pdf_Export"}),
}
# Left to itself, it would go by the locale. 44, 34 and 76 are commas, double quotes and UTF-8.
# The rest are its defaults, up to the place for the number of the sheet.
FILTER_OPTIONS = {"txt": "UTF8", "csv": "44,34,76,1,,0,false,true,true,false,false,"}
PDFA_PARTS = {"1": 1, "2": 2, "3": 3, "1b": 1, "2b": 2, "3b": 3, "true": 2, "false": 0}


def kind_of(document: Any) -> tuple[str, dict[str, str]]:
    services = document.getSupportedServiceNames()  # Once, since each question takes a while.
    for service in KINDS:
        if service in services:
            return KINDS[service]
    raise Refused("LibreOffice cannot convert this kind of document")


class Options:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.name = parameters.file_name()
        self.password = parameters.text("password")
        self.to = parameters.choice("to", TYPES, "pdf")
        self.landscape = parameters.choice("landscape", ["true", "false"], "false") == "true"
        self.pdfa = PDFA_PARTS[parameters.choice("pdfa", PDFA_PARTS, "false")]
        self.pages = parameters.text("pages").replace(" ", "")
        page = "[1-9][0-9]{0,5}"
        if self.pages and not all(re.fullmatch(f"{page}(-({page})?)?", each)
                                  for each in self.pages.split(",")):
            parameters.refuse("pages", "a list such as 1-3,5,8-")
        if self.pages and self.to not in ("pdf", "csv"):
            parameters.reject("`pages` goes only with to=pdf or to=csv")
        if self.pdfa and self.to != "pdf":
            parameters.reject("`pdfa` goes only with to=pdf")

    def filter_for(self, kind: str, filters: dict[str, str]) -> str:
        if self.to not in filters:
            self.parameters.refuse("to", f"one of {', '.join(filters)} for a {kind}")
        if self.landscape and kind not in ("web page", "text document", "spreadsheet"):
            self.parameters.reject(f"`landscape` is for text and spreadsheets, not for a {kind}")
        return filters[self.to]

    def pdf_settings(self) -> dict[str, str | int]:
        settings: dict[str, str | int] = {"PageRange": self.pages, "SelectPdfVersion": self.pdfa}
        return {name: value for name, value in settings.items() if value}
