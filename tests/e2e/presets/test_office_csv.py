"""office-pdf keeps each value of a CSV file as it is written, and loses no sheet on the way out."""
import csv
import io
import re

import pytest

from documents import flat_odf, parameters, text_of
from harness import ONE

pytestmark = [pytest.mark.large, pytest.mark.xdist_group(__name__)]  # They share their pool.

ROWS = [["ID", "Name", "zip", "code", "price", "count", "long", "small", "odd"],
        ["1", "nuts", "02138", "1234567890123456789", "4.50", "-3", "123456789012345", "0.00001",
         "=1+1"],
        ["2", "Crème", "10001", "1", "12.00", "1.25", "7", "0.00002", "4,50"],
        ["3", 'a;"b"', "", "1e3", "", "2020-01-02", "1/2/2024", "+49", "'7"]]


def saved(rows, separator, ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module")
def office(shared_sandbox):
    return shared_sandbox.serve(*ONE, "--preset", "office-pdf")


def convert(office, document, name="a.csv", **given):
    return office.call(document, *parameters(name=name, **given))


def cells(office, document, name="a.csv", **given):
    text = convert(office, document, name, to="csv", **given).decode()
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize("document", [
    *(saved(ROWS, each).encode() for each in ",;\t|"), saved(ROWS, ";", "\r\n").encode("utf-8-sig"),
    saved(ROWS, ";", "\r").encode("cp1252"), saved(ROWS, "\t", "\r\n").encode("utf-16"),
    ("sep=;\r\n" + saved(ROWS, ";", "\r\n")).encode("utf-8-sig"),
    ("sep=:\n" + saved(ROWS, ":")).encode()],
    ids=["comma", "semicolon", "tab", "bar", "BOM", "old Mac", "UTF-16", "sep", "odd sep"])
def test_each_value_is_as_in_the_file(office, document):
    assert cells(office, document) == ROWS


def test_a_pdf_and_a_workbook_show_the_same(office):
    document = saved(ROWS, ";").encode()
    assert sorted(word for word in text_of(convert(office, document, landscape="true")).split()
                  if word not in ("a", "document", "Page")) == sorted(
        ["1", *filter(None, sum(ROWS, []))])  # With the page's number.
    assert cells(office, convert(office, document, to="xlsx"), "a.xlsx") == ROWS


def test_plain_numbers_stay_numbers(office):
    page = convert(office, b"4.50,7,02138\n12.00,1.5,10001\n", to="html").decode()
    assert re.findall(r'sdval="(.*?)"[^>]*>([^<]*)', page) == [
        ("4.5", "4.50"), ("7", "7"), ("12", "12.00"), ("1.5", "1.5")]


@pytest.mark.parametrize("text, rows", [
    ("nuts;4,50", [["nuts", "4,50"]]),
    ("Doe, Jo;4,50\n", [["Doe, Jo", "4,50"]]),
    ("Prices, May\n\nnuts;4,50\nfigs;3\ntea;1", [["Prices, May", ""], ["", ""], ["nuts", "4,50"],
                                                 ["figs", "3"], ["tea", "1"]]),
    ("price\n4,50\n3\n", [["price"], ["4,50"], ["3"]]),
    ("id,tags\n1,a;b;c\n", [["id", "tags"], ["1", "a;b;c"]]),
    ("1,first; second\n", [["1", "first; second"]]),
    ('"a;b\nc;d",1\n', [["a;b\nc;d", "1"]]),
    ('"Hi" he said\t1\n', [['"Hi" he said', "1"]])])
def test_the_separator_is_found(office, text, rows):
    assert cells(office, text.encode()) == rows


@pytest.mark.parametrize("document, reason", [
    (b"a,b;c\n", "`sep=,`"), (b'sep=,\na,b\n"c,d\ne,f\n', "line 3 has a stray quote"),
    (b"a," + b"x" * 70_000, "over 65535"), (b"a," * 20_000, "at most")],
    ids=["ambiguous", "quote", "long", "wide"])
def test_a_file_that_could_be_misread_is_rejected(office, document, reason):
    assert reason in office.client().refused("REJECTED", "CALL", "default", document,
                                             *parameters(name="a.csv"))


def test_no_sheet_is_dropped_unasked(office):
    def workbook(*texts):
        return flat_odf("spreadsheet", "".join(
            f'<table:table table:name="S{number} é%#"><table:table-column/><table:table-row>'
            f"<table:table-cell>{text and f'<text:p>{text}</text:p>'}</table:table-cell>"
            "</table:table-row></table:table>" for number, text in enumerate(texts, 1)))
    assert cells(office, workbook("", "only", ""), "a.fods") == [["only"]]
    assert cells(office, workbook("one", "two"), "a.fods", pages=2) == [["two"]]
    for pages in "", "3", "1-2":
        assert "1 for 'S1 é%#', 2 for 'S2" in office.client().refused(
            "REJECTED", "CALL", "default", workbook("one", "two"),
            *parameters(to="csv", pages=pages))
