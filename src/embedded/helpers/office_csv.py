"""Writes a CSV file again in a form from which LibreOffice takes each value as it stands.

Left alone, it would split at every comma, and take 02138 for 2138 and =1+1 for 2.
"""
from __future__ import annotations

import collections
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from helping import UTF16_MARKS, Refused, is_utf8

# Commas, double quotes, UTF-8, from line 1, English numbers, and a quoted field is text.
IMPORT_OPTIONS = "44,34,76,1,,1033,true,false"
MAX_ROWS, MAX_COLUMNS, MAX_CELL = 1 << 20, 1 << 14, 65535  # LibreOffice drops what is beyond.
MAX_DIGITS = 15  # What a spreadsheet's number holds.
SAMPLE_SIZE = 1 << 16

QUOTED = re.compile(r'(?<![^,;|\t\r\n])"[^"]*(?:""[^"]*)*"')
NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?")
PLAIN_NUMBER = re.compile(r"(?!-[0.]*$)-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
DATE = re.compile(r"(?:19|20)[0-9]{2}-[0-9]{2}-[0-9]{2}")

csv.field_size_limit(MAX_CELL)


def find_separator(text: str) -> str:
    """The one that is in the most lines, and then most evenly."""
    lines = [line for line in re.split("[\r\n]", QUOTED.sub("x", text[:SAMPLE_SIZE])) if line]
    if len(text) > SAMPLE_SIZE and len(lines) > 1:
        lines.pop()  # It is cut short.

    def score(separator: str) -> tuple[int, int]:
        counts = collections.Counter(line.count(separator) for line in lines if separator in line)
        return sum(counts.values()), max(counts.values(), default=0)

    best = max("\t;,|", key=score)
    sample = "\n".join(lines)
    if best == ";" and score(";") == score(",") and re.search(r"(?<!\d),(?! )|,(?![\d ])", sample):
        # Not every comma is that of 4,50 or of a sentence.
        if score(";")[0] and re.search(";(?! )", sample):
            raise Refused("either commas or semicolons could separate the cells of this file; "
                          "put a line `sep=,` or `sep=;` at its top")
        return ","
    if lines and "," not in lines[0] and all(re.fullmatch(r"-?\d+(,\d+)?", x) for x in lines[1:]):
        return best if best in lines[0] else ";"  # One heading, over numbers such as 4,50.
    return best if 2 * score(best)[0] >= len(lines) else ","


class Column:
    """Its numbers stay numbers if one format shows each as it is written. Otherwise all are text,
    since a sum would silently skip a few that were."""

    def __init__(self) -> None:
        self.decimals: set[int] = set()
        self.is_plain = self.suits_general = True

    def note(self, cell: str) -> None:
        if self.is_plain and NUMBER.fullmatch(cell):
            whole, _, fraction = cell.lstrip("-").partition(".")
            self.decimals.add(len(fraction))
            digits = len(whole) + len(fraction)
            self.is_plain = digits <= MAX_DIGITS and bool(PLAIN_NUMBER.fullmatch(cell))
            # The format General drops a last zero, and rounds what is long or small.
            if digits > 10 or fraction.endswith("0") or fraction.startswith("0000"):
                self.suits_general = False

    def number_format(self) -> str | None:
        if self.is_plain and self.suits_general:
            return "General"
        if self.is_plain and len(self.decimals) == 1:
            return f"0.{'0' * min(self.decimals)}".rstrip(".")
        return None


class Table:
    def __init__(self, name: str, data: bytes) -> None:
        encoding = ("utf-16" if data.startswith(UTF16_MARKS) else
                    "utf-8-sig" if is_utf8(data) else "cp1252")
        try:
            self.text = data.decode(encoding)
        except UnicodeDecodeError as error:
            raise Refused(f"byte {error.start} of the file is not text; save it as UTF-8") from None
        if told := re.match(r'"?sep=([^"\r\n])"?[,;\t]*(?:\r\n?|\n)', self.text, re.IGNORECASE):
            self.separator, self.text = told[1], self.text[told.end():]
        else:
            is_tsv = name.lower().endswith((".tsv", ".tab"))
            self.separator = "\t" if is_tsv else find_separator(self.text)
        self.lines_skipped = int(bool(told))
        self.has_quoting = True
        try:
            self.formats = self.find_formats()
        except Refused:
            if self.separator != "\t":
                raise
            self.has_quoting = False  # Many programs that write tabs give quotes no meaning.
            self.formats = self.find_formats()

    def rows(self) -> Iterator[list[str]]:
        reader = csv.reader(io.StringIO(self.text, newline=""), delimiter=self.separator,
                            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
                            strict=True)
        lines_read = 0
        try:
            for number, row in enumerate(reader, 1):
                if number > MAX_ROWS or len(row) > MAX_COLUMNS:
                    raise Refused(f"a sheet holds at most {MAX_ROWS} rows of {MAX_COLUMNS} cells")
                lines_read = reader.line_num
                yield row
        except csv.Error as error:
            raise Refused(f"line {self.lines_skipped + lines_read + 1} has a stray quote, or a "
                          f"cell of over {MAX_CELL} characters: {error}") from None

    def find_formats(self) -> list[str | None]:
        columns: list[Column] = []
        for row in self.rows():
            columns += (Column() for _ in row[len(columns):])
            for column, cell in zip(columns, row):
                column.note(cell)
        return [column.number_format() for column in columns]

    def write(self, path: Path) -> None:
        def field(cell: str, number_format: str | None) -> str:
            if (not cell or number_format and NUMBER.fullmatch(cell)
                    or number_format == "General" and DATE.fullmatch(cell)):
                return cell
            return '"' + cell.replace('"', '""') + '"'

        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(",".join(map(field, row, self.formats)) + "\n" for row in self.rows())

    def format_numbers(self, document: Any, english: Any) -> None:
        known, columns = document.NumberFormats, document.Sheets.getByIndex(0).Columns
        for index, code in enumerate(self.formats):
            if code and code != "General":
                key = known.queryKey(code, english, False)
                column = columns.getByIndex(index)
                column.NumberFormat = key if key >= 0 else known.addNew(code, english)
                column.OptimalWidth = True
