"""The rows of a bill's file: CSV, a workbook, or saved pages of a cost API."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from thinkmeter_analysis.bills.formats import Format, HeaderSearch, export_format
from thinkmeter_analysis.tabular.tables import TableError, read_csv
from thinkmeter_analysis.tabular.workbooks import read_xlsx

MAX_BILL_BYTES = 128 * 2**20
MAX_CELL_LENGTH = 1000
"""Of the columns that are read."""
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_APPLICABLE = (None, "", "--")
_LONGEST_UNIT = len("euros")
_NO_PAGE = "Expected a page of OpenAI's, Anthropic's or OpenRouter's cost API, with its rows in \"data\""


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    cells: dict[str, Any]
    """Those that are read and not empty."""

    def column(self, names: tuple[str, ...]) -> str | None:
        for name in names:
            if name in self.cells:
                return name
        return None

    def cell(self, names: tuple[str, ...]) -> Any:
        return self.cells.get(self.column(names) or "", "")

    def text(self, names: tuple[str, ...]) -> str:
        return str(self.cell(names))


@dataclass(frozen=True)
class BillFile:
    format: Format
    records: list[Record]
    separator: str = ""
    remarks: str = ""
    """Where a sheet may name its currency: above the header, in rows with no amount, and in any short cell."""
    unread_columns: list[str] = field(default_factory=list)


def open_bill(content: bytes) -> BillFile:
    """Raises TableError."""
    if content.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"["):
        return _api_pages(content)
    search = HeaderSearch()
    table = read_xlsx(content, search.is_header) if content.startswith(b"PK") else read_csv(content, search.is_header)
    if table is None:
        raise search.failure()
    form, records, remarks = search.format, [], {table.title}
    unread = [] if form.provider else [name for name in table.columns if name and name not in form.columns]
    for number, cells in table.rows:
        records.append(record := _record(form, f"Row {number}", cells))
        if record.column(form.amount):
            remarks.update(text for name in unread if len(text := str(cells[name])) <= _LONGEST_UNIT)
        else:
            remarks.update(map(str, cells.values()))
    return BillFile(form, records, table.separator, " ".join(sorted(remarks)), unread)


def _record(form: Format, where: str, cells: Mapping[str, Any]) -> Record:
    kept = {name: cells[name] for name in form.columns if cells.get(name) not in _NOT_APPLICABLE}
    for name, cell in kept.items():
        if isinstance(cell, list | dict):
            raise TableError(f"{where}, {name}: expected a number or text")
        if len(text := str(cell)) > MAX_CELL_LENGTH:
            raise TableError(f"{where}, {name}: the value is longer than {MAX_CELL_LENGTH:,} characters")
        if _LONE_SURROGATE.search(text):
            raise TableError(f"{where}, {name}: {text[:60]!r} is not valid Unicode")
    return Record(where, kept)


def _api_pages(content: bytes) -> BillFile:
    try:
        rows = list(_rows(_documents(content.decode("utf-8-sig").strip())))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TableError(f"This is not valid JSON: {error}") from None
    except InvalidOperation:
        raise TableError("A number in this file is too large to read") from None
    except (AttributeError, TypeError):
        raise TableError(_NO_PAGE) from None
    if all(is_empty for _, _, is_empty in rows):
        raise TableError("This file has no amounts")
    shapes = {frozenset(cells) for _, cells, is_empty in rows if not is_empty}
    forms = {export_format(columns) for columns in shapes}
    if len(forms) > 1:
        raise TableError("This file mixes pages of several APIs. Import them one at a time")
    if (form := forms.pop()) is None:
        raise TableError(_NO_PAGE)
    return BillFile(form, [_record(form, where, cells) for where, cells, _ in rows])


def _documents(text: str) -> Iterator[Any]:
    """One saved page, an array of them, or several one after another."""
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)
    place = 0
    while place < len(text):
        found, place = decoder.raw_decode(text, place)
        yield from found if isinstance(found, list) else [found]
        while place < len(text) and text[place].isspace():
            place += 1


def _rows(pages: Iterator[Any]) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Each with where it is, and whether it is a day with nothing in it. A bucket is a row, or holds several."""
    buckets = (bucket for page in pages for bucket in page.get("data", page.get("daily_costs", [page])))
    seen: set[str] = set()
    first_buckets: dict[str, int] = {}
    for number, bucket in enumerate(buckets, 1):
        # Pages that were saved on different days may overlap.
        if (text := repr(bucket)) in seen:
            continue
        seen.add(text)
        results = bucket.get("results", bucket.get("line_items", [{}]))
        for result in results or [{}]:
            cells = _flat(bucket) | _flat(result)
            what = repr([item for item in cells.items() if not item[0].startswith(("amount", "quantity", "results"))])
            if "results" in bucket and results and first_buckets.setdefault(what, number) != number:
                raise TableError(
                    f"Buckets {first_buckets[what]} and {number} give other amounts for the same day. "
                    "Import the pages one at a time, the oldest first"
                )
            yield f"Bucket {number}", cells, not results


def _flat(document: dict[str, Any]) -> dict[str, Any]:
    """With `amount.value` as `amount_value`, as in the provider's CSV."""
    flat: dict[str, Any] = {}
    for name, value in document.items():
        flat |= {f"{name}_{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return flat
