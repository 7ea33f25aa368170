"""Write rows as CSV, XLSX or Parquet, a chunk at a time. A name that starts like a formula stays text."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import IO, Any

import msgspec

from thinkmeter_schema.errors import Invalid

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}
Columns = Mapping[str, type]
Chunks = Iterable[Sequence[Mapping[str, Any]]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")
_SHEET_ROWS = 1_048_575
_BLOCK_BYTES = 2**20
_PICO = Decimal("1e-12")


def write(form: str, columns: Columns, chunks: Chunks) -> Iterator[bytes]:
    if form not in MEDIA_TYPES:
        raise Invalid(f"format must be one of {', '.join(MEDIA_TYPES)}, not {form!r}")
    return {"csv": to_csv, "xlsx": _to_xlsx, "parquet": _to_parquet}[form](columns, chunks)


def _text(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return f"{value:f}" if isinstance(value, Decimal) else _text(value)


def to_csv(columns: Iterable[str], chunks: Chunks, *, for_spreadsheets: bool = True) -> Iterator[bytes]:
    """Excel reads a CSV as UTF-8 only if it begins with a byte order mark."""
    names = list(columns)
    yield (b"\xef\xbb\xbf" if for_spreadsheets else b"") + _csv_lines([list(map(_cell, names))])
    for chunk in chunks:
        yield _csv_lines([_cell(row.get(name)) for name in names] for row in chunk)


def _csv_lines(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _to_xlsx(columns: Columns, chunks: Chunks) -> Iterator[bytes]:
    import xlsxwriter

    with tempfile.TemporaryFile() as file:
        options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False, "use_zip64": True}
        with xlsxwriter.Workbook(file, options) as book:
            bold = book.add_format({"bold": True})

            def new_sheet() -> Any:
                sheet = book.add_worksheet()
                sheet.set_column(0, len(columns) - 1, 18)
                sheet.freeze_panes(1, 0)
                # Without this, text in the form {=...} is still written as a formula.
                sheet.add_write_handler(str, lambda sheet, row, column, *cell: sheet.write_string(row, column, *cell))
                sheet.write_row(0, 0, list(columns), bold)
                return sheet

            sheet = new_sheet()
            for number, row in enumerate(row for chunk in chunks for row in chunk):
                if number and not number % _SHEET_ROWS:
                    sheet = new_sheet()
                sheet.write_row(number % _SHEET_ROWS + 1, 0, [_text(row.get(name)) for name in columns])
        yield from _drain(file, 0)


def _to_parquet(columns: Columns, chunks: Chunks) -> Iterator[bytes]:
    import pyarrow as arrow
    from pyarrow import parquet

    types = {
        int: arrow.int64(),
        float: arrow.float64(),
        bool: arrow.bool_(),
        Decimal: arrow.decimal128(38, 12),
        datetime: arrow.timestamp("us", "UTC"),
    }
    schema = arrow.schema([(name, types.get(kind, arrow.string())) for name, kind in columns.items()])

    def typed(value: Any, kind: type) -> Any:
        if value is None or kind in (int, float, bool, datetime):
            return value
        return value.quantize(_PICO) if kind is Decimal else str(_text(value))

    with tempfile.TemporaryFile() as file:
        sent = 0
        with parquet.ParquetWriter(file, schema) as writer:
            for chunk in chunks:
                values = {name: [typed(row.get(name), kind) for row in chunk] for name, kind in columns.items()}
                writer.write_table(arrow.table(values, schema))
                yield from _drain(file, sent)
                sent = file.tell()
        yield from _drain(file, sent)


def _drain(file: IO[bytes], start: int) -> Iterator[bytes]:
    file.seek(start)
    while block := file.read(_BLOCK_BYTES):
        yield block
