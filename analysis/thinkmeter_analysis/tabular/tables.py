"""Find the table in a CSV file as people save it: any common separator, with titles and blank rows around it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 50


class TableError(ValueError):
    pass


@dataclass(frozen=True)
class Table:
    columns: list[str]
    """In lower case, with _ between words."""
    rows: Iterator[tuple[int, dict[str, Any]]]
    """Each with its number in the file, from 1."""
    separator: str


def column_name(cell: object) -> str:
    return re.sub(r"\W+", "_", "" if cell is None else str(cell)).strip("_").lower()


def find_table(
    rows: Iterable[Sequence[Any]], is_header: Callable[[list[str]], bool], separator: str = ""
) -> Table | None:
    numbered = enumerate(rows, 1)
    for _, cells in islice(numbered, _MAX_TITLE_ROWS):
        if is_header(columns := [column_name(cell) for cell in cells]):
            return Table(columns, _records(numbered, columns), separator)
    return None


def _records(numbered: Iterator[tuple[int, Sequence[Any]]], columns: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise TableError(f"Two columns are both named {repeated[0]}")
    number = 0
    try:
        for number, cells in numbered:
            cells = [cell.strip() if isinstance(cell, str) else "" if cell is None else cell for cell in cells]
            if any(cell != "" for cell in cells[len(columns) :]):
                raise TableError(
                    f"Row {number} has more cells than the header. Is a separator inside a value unquoted?"
                )
            is_header_again = cells and column_name(cells[0]) == columns[0] and list(map(column_name, cells)) == columns
            if any(cell != "" for cell in cells) and not is_header_again:
                yield number, dict(zip(columns, chain(cells, [""] * len(columns)), strict=False))
    except csv.Error as error:
        raise TableError(f"Row {number + 1} cannot be read: {error}") from None


def read_csv(content: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise TableError('The file is not UTF-8 text. In Excel, save it as "CSV UTF-8"') from None
    for separator in SEPARATORS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            if table := find_table(rows, is_header, separator):
                return table
        except csv.Error:
            continue  # With the wrong separator, quotes stand in the wrong places.
    return None
