"""Find the table in an XLSX workbook, in time that follows the cells it holds and not how far apart they are.

openpyxl's worksheets fill in every gap between cells, and one formatted cell can make 17 billion of those. So the
parser below them is used, which gives only the cells that are in the file.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from itertools import islice
from typing import IO, Any
from xml.parsers import expat

from thinkmeter_analysis.tabular.currencies import currency_of_format
from thinkmeter_analysis.tabular.tables import MAX_TITLE_ROWS, Table, TableError, column_name, table_of

MAX_UNZIPPED_BYTES = 512 * 2**20
MAX_ELEMENTS = 10_000_000
"""Of XML, in the whole workbook. A cell takes two or three."""
MAX_ELEMENTS_AT_ONCE = 500_000
"""Rows and shared strings are read one at a time. Anything else, such as the styles, is held in memory whole."""

Cells = dict[int, Any]
"""The values of a row, by the number of their column."""


def read_xlsx(content: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    with _explaining_damage():
        archive = zipfile.ZipFile(io.BytesIO(content))
        if "[Content_Types].xml" not in archive.namelist():
            raise TableError("This is a ZIP file, or a workbook that is not XLSX. Unpack it, or save it as XLSX or CSV")
        _check_size(archive)
        tables = [table for name, rows in _sheets(content) if (table := _find_table(name, rows, is_header))]
    if len(tables) > 1:
        raise TableError("Several sheets of this workbook hold a table to import. Import them one at a time")
    return tables[0] if tables else None


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except TableError:
        raise
    except Exception as error:
        # zipfile and openpyxl have no error type for a damaged file, and raise whatever they run into.
        raise TableError("This is not a workbook that can be read. Save it as XLSX or CSV") from error


class _ElementCount:
    def __init__(self) -> None:
        self._in_all = self._at_once = 0

    def add_part(self, part: IO[bytes]) -> None:
        self._at_once = 0
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.StartDoctypeDeclHandler = self._add, self._refuse_doctype
        # Pictures are not XML.
        with suppress(expat.ExpatError):
            parser.Parse(part.read(), True)

    def _add(self, name: str, attributes: object) -> None:
        self._in_all += 1
        self._at_once = 0 if name.rpartition(":")[2] in ("row", "si") else self._at_once + 1
        if self._in_all > MAX_ELEMENTS or self._at_once > MAX_ELEMENTS_AT_ONCE:
            raise TableError("The workbook holds too many cells or styles. Save the sheet as CSV")

    def _refuse_doctype(self, *declaration: object) -> None:
        raise ValueError("A document type can declare text that expands, and no spreadsheet writes one")


def _check_size(archive: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
        raise TableError(f"The workbook unpacks to more than {MAX_UNZIPPED_BYTES // 2**20} MiB. Save the sheet as CSV")
    count = _ElementCount()
    for member in archive.infolist():
        with archive.open(member) as part:
            count.add_part(part)


def _sheets(content: bytes) -> Iterator[tuple[str, Iterator[tuple[int, Cells]]]]:
    """Each sheet's name, and the rows that have a value."""
    # openpyxl is slow to import, and seldom needed.
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.styles.stylesheet import apply_stylesheet
    from openpyxl.worksheet._reader import WorkSheetParser

    reader: Any = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_strings()
    reader.read_workbook()
    book = reader.wb
    apply_stylesheet(reader.archive, book)
    formats = [_number_format(book, style.numFmtId) for style in book._cell_styles]
    names = {link.target: sheet.name for sheet, link in reader.parser.find_sheets()}
    for path in sorted(names.keys() & reader.valid_files):
        parser = WorkSheetParser(
            reader.archive.open(path),
            reader.shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        yield names[path], _filled_rows(parser.parse(), formats)


def _number_format(book: Any, number: int) -> str:
    from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE

    own = number - BUILTIN_FORMATS_MAX_SIZE
    return str(book._number_formats[own] if 0 <= own < len(book._number_formats) else BUILTIN_FORMATS.get(number, ""))


def _as_shown(value: Any, number_format: str) -> Any:
    """Where a format changes what a cell means: a number that is shown in euros, or a date that is shown as a month."""
    if isinstance(value, date):
        letters = re.sub(r'"[^"]*"|\[[^\]]*\]|\\.', "", number_format).lower()
        return f"{value:%Y-%m}" if "y" in letters and "m" in letters and "d" not in letters else value
    if isinstance(value, int | float) and (currency := currency_of_format(number_format)):
        return f"{value} {currency}"
    return value


def _filled_rows(rows: Iterator[tuple[int, list[Any]]], formats: list[str]) -> Iterator[tuple[int, Cells]]:
    with _explaining_damage():
        for number, cells in rows:
            if filled := [cell for cell in cells if cell["value"] not in (None, "")]:
                yield number, {cell["column"]: _as_shown(cell["value"], formats[cell["style_id"]]) for cell in filled}


def _find_table(name: str, rows: Iterator[tuple[int, Cells]], is_header: Callable[[list[str]], bool]) -> Table | None:
    above: list[Any] = [name]
    for _, header in islice(rows, MAX_TITLE_ROWS):
        if is_header(columns := [column_name(cell) for cell in header.values()]):
            # A cell with no heading above it is a note beside the table.
            below = ((number, [cells.get(place, "") for place in header]) for number, cells in rows)
            return table_of(above, columns, below)
        above += header.values()
    return None
