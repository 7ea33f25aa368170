"""Find the table in a CSV file as people save it: any common separator, with titles and blank rows around it."""

import csv
import io
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_ROWS = 2_000_000
MAX_NAMED_COLUMNS = 1000
MAX_CELLS_IN_A_ROW = 16_384
"""As wide as a spreadsheet."""
_MAX_COLUMN_NAME_LENGTH = 256


class TableError(ValueError):
    pass


@dataclass(frozen=True)
class Table:
    columns: list[str]
    """In lower case, with _ between words."""
    rows: Iterator[tuple[int, dict[str, Any]]]
    """Each with its number in the file, from 1, and a cell for every column that has a name."""
    separator: str


def column_name(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return re.sub(r"\W+", "_", text[:_MAX_COLUMN_NAME_LENGTH]).strip("_").lower()


def table_of(columns: list[str], rows: Iterator[tuple[int, Sequence[Any]]], separator: str = "") -> Table:
    """From a header and the numbered rows below it."""
    names = Counter(filter(None, columns))
    if names.total() > MAX_NAMED_COLUMNS:
        raise TableError(f"The table has more than {MAX_NAMED_COLUMNS:,} columns")
    if repeated := [name for name, count in names.items() if count > 1]:
        raise TableError(f"Two columns are both named {repeated[0]}")
    return Table(columns, _records(rows, columns), separator)


def _records(rows: Iterator[tuple[int, Sequence[Any]]], columns: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    blank_record = dict.fromkeys(filter(None, columns), "")
    number = 0
    try:
        for count, (number, cells) in enumerate(rows, 1):
            if count > MAX_ROWS:
                raise TableError(f"The table has more than {MAX_ROWS:,} rows. Split the file")
            cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
            if any(cell != "" for cell in cells[len(columns) :]):
                raise TableError(
                    f"Row {number} has more cells than the header. Is a separator inside a value unquoted?"
                )
            if any(cell != "" for cell in cells) and not _is_header_again(cells, columns):
                yield number, blank_record | {name: cell for name, cell in zip(columns, cells, strict=False) if name}
    except csv.Error as error:
        raise TableError(f"Row {number + 1} cannot be read: {error}") from None


def _is_header_again(cells: Sequence[Any], columns: list[str]) -> bool:
    return len(cells) == len(columns) and all(map(operator.eq, map(column_name, cells), columns))


def read_csv(content: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise TableError('The file is not UTF-8 text. In Excel, save it as "CSV UTF-8"') from None
    for separator in SEPARATORS:
        rows = _csv_rows(text, separator)
        # With the wrong separator, quotes stand in the wrong places.
        with suppress(csv.Error):
            for _, cells in islice(rows, MAX_TITLE_ROWS):
                if is_header(columns := [column_name(cell) for cell in cells]):
                    return table_of(columns, rows, separator)
    return None


def _csv_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    for number, cells in enumerate(reader, 1):
        if len(cells) > MAX_CELLS_IN_A_ROW:
            raise TableError(f"Row {number} has more than {MAX_CELLS_IN_A_ROW:,} cells")
        yield number, cells
