"""Bills of an odd shape or size: read if they hold a bill, and refused with the cause if they cannot."""

import io
import json
import zipfile
from datetime import date

import openpyxl
import pytest
from openpyxl.styles import Font

from tests.analysis.test_bills import CLEAN, lines
from thinkmeter_analysis.tabular import tables, workbooks
from thinkmeter_schema.errors import Invalid

ROWS = [["Date", "Model", "Amount"], [date(2026, 11, 2), "gpt-5.5", 1234.5], ["2026-11-13", "gpt-5.5", 0.25]]
SHEET = "xl/worksheets/sheet1.xml"


def workbook(rows=(1, 2, 3), columns=(1, 2, 3), other_sheets=0, notes=None):
    """Every sheet has a formatted cell in its last corner."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row, values in zip(rows, ROWS, strict=True):
        for column, value in zip(columns, values, strict=True):
            book.active.cell(row, column, value)
    for place, note in (notes or {}).items():
        book.active[place] = note
    for _ in range(other_sheets):
        book.create_sheet()
    for sheet in book:
        sheet["XFD1048576"].font = Font(bold=True)
    book.save(file)
    return file.getvalue()


def replaced(content, part, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
        assert old in source.read(part)
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new) if name == part else source.read(name))
    return file.getvalue()


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"other_sheets": 200},
        {"rows": (500_000, 500_001, 1_048_575)},
        {"columns": (1, 8000, 16_384)},
        {"notes": {"XFD2": "checked", "ZZ900000": "a note"}},
    ],
    ids=str,
)
def test_a_workbook_reads_the_same_however_far_apart_its_cells_are(shape):
    assert lines(workbook(**shape)) == lines(CLEAN)


@pytest.mark.parametrize(
    ("old", "new"), [(b"A1:XFD1048576", b"A1:A1"), (b'<row r="1048576"', b'<row r="999999999999999"')]
)
def test_the_size_that_a_sheet_claims_does_not_matter(old, new):
    assert lines(replaced(workbook(), SHEET, old, new)) == lines(CLEAN)


def test_a_fault_in_a_far_row_is_told_by_the_rows_own_number():
    with pytest.raises(Invalid, match="Row 900000, amount: 'much'"):
        lines(workbook(rows=(1, 2, 900_000), notes={"C900000": "much"}))


def test_a_workbook_that_is_vast_or_damaged_is_refused(monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_ELEMENTS", 20_000)
    monkeypatch.setattr(workbooks, "MAX_ELEMENTS_AT_ONCE", 1000)
    for part, old, new, cause in [
        (SHEET, b"</sheetData>", b"<row><c/></row>" * 10_000 + b"</sheetData>", "too many cells"),
        (SHEET, b"</sheetData>", b"<row>" + b"<c/>" * 1001 + b"</row></sheetData>", "too many cells"),
        ("xl/styles.xml", b"</cellXfs>", b"<xf/>" * 1001 + b"</cellXfs>", "too many cells or styles"),
        (SHEET, b"<worksheet", b'<!DOCTYPE worksheet [<!ENTITY a "b">]><worksheet', "not a workbook"),
        (SHEET, b"<v>0.25</v>", b"<v>%b</v>" % (b"9" * 5000), "not a workbook"),
        (SHEET, b"</sheetData>", b"", "not a workbook"),
    ]:
        with pytest.raises(Invalid, match=cause):
            lines(replaced(workbook(), part, old, new))


def test_a_csv_file_as_wide_as_a_spreadsheet_reads_the_same():
    assert lines(CLEAN.replace("\n", "," * 16_381 + "\n")) == lines(CLEAN)


def page(start_time, amount):
    """Both are given as JSON text."""
    document = {"data": [{"start_time": "START", "results": [{"amount": {"value": "AMOUNT"}}]}]}
    return json.dumps(document).replace('"START"', str(start_time)).replace('"AMOUNT"', str(amount))


REFUSED = {
    "more than 1,000 columns": "date,amount," + ",".join(f"c{number}" for number in range(1000)),
    "Row 1 has more than 16,384 cells": "date,amount" + "," * 100_000,
    "more than 100 rows": CLEAN + "\n" * 100,
    "Row 2, amount: the value is longer than 1,000": "date,amount\n2026-11-02," + "9" * 5000,
    "Bucket 1, amount_value: the value is longer": page(1793577600, "9" * 5000),
    "too large to read": page(1793577600, "1e" + "9" * 30),
    "'NaN' is not an amount": page(1793577600, "NaN"),
    "offset from UTC": "date,amount\nNov 2 2026 10:00 +9999,1",
    "not a date from 2015": "date,amount\n0001-01-01T00:00+23:59,1",
    "not valid Unicode": page(json.dumps("\ud800"), 1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bill_past_a_limit_is_refused_with_the_cause(cause, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 100)
    with pytest.raises(Invalid, match=cause):
        lines(REFUSED[cause])
