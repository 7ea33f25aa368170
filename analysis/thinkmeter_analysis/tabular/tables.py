"""Find the table in a CSV file as people save it: any common separator, with titles and blank rows around it."""

import csv
import io
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from thinkmeter_analysis.tabular.currencies import with_codes

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_ROWS = 2_000_000
MAX_NAMED_COLUMNS = 1000
MAX_CELLS_IN_A_ROW = 16_384
"""As wide as a spreadsheet."""
_MAX_COLUMN_NAME_LENGTH = 256
_BETWEEN_WORDS = re.compile(r"\W+")
TOO_WIDE = "has more cells than the header. Is a separator inside a value unquoted?"
_NOT_UTF_8 = 'The file is not UTF-8 text. In Excel, save it as "CSV UTF-8"'
_GET_A_TABLE = "which cannot be read. Export a CSV file from where it came from, or type its figures into a sheet"
_OTHER_KINDS = {
    b"%PDF": f"This is a PDF, {_GET_A_TABLE}",
    b"\x89PNG": f"This is a picture, {_GET_A_TABLE}",
    b"\xff\xd8\xff": f"This is a picture, {_GET_A_TABLE}",
    b"\xd0\xcf\x11\xe0": 'This is an old or password-protected Office file. Open it, and save it as "CSV UTF-8"',
    b"\x1f\x8b": "This is a gzip file. Unpack it first",
}


class TableError(ValueError):
    pass


@dataclass(frozen=True)
class Table:
    columns: list[str]
    """In lower case, with _ between words."""
    cells: Iterator[tuple[int, Sequence[Any]]]
    """The rows below the header as they are, each with its number in the file, from 1."""
    separator: str
    title: str
    """The text of the rows above the header."""

    def is_too_wide(self, cells: Sequence[Any]) -> bool:
        return len(cells) > len(self.columns) and not _is_blank(cells[len(self.columns) :])

    @property
    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The same, with a trimmed cell for every column that has a name."""
        blank_record = dict.fromkeys(filter(None, self.columns), "")
        for number, cells in self.cells:
            if self.is_too_wide(cells):
                raise TableError(f"Row {number} {TOO_WIDE}")
            named = zip(self.columns, cells, strict=False)
            yield number, blank_record | {name: _trimmed(cell) for name, cell in named if name}


def _trimmed(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell


def column_name(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return _BETWEEN_WORDS.sub("_", with_codes(text[:_MAX_COLUMN_NAME_LENGTH])).strip("_").lower()


def table_of(
    above: Iterable[Any],
    columns: list[str],
    rows: Iterator[tuple[int, Sequence[Any]]],
    separator: str = "",
    most_rows: int = MAX_ROWS,
) -> Table:
    """From the cells above a header, the header, and the numbered rows below it."""
    names = Counter(filter(None, columns))
    if names.total() > MAX_NAMED_COLUMNS:
        raise TableError(f"The table has more than {MAX_NAMED_COLUMNS:,} columns")
    if repeated := [name for name, count in names.items() if count > 1]:
        raise TableError(f"Two columns are both named {repeated[0]}")
    return Table(columns, _body(rows, columns, most_rows), separator, " ".join(map(str, above)))


def _body(
    rows: Iterator[tuple[int, Sequence[Any]]], columns: list[str], most_rows: int
) -> Iterator[tuple[int, Sequence[Any]]]:
    number = 0
    try:
        for count, (number, cells) in enumerate(rows, 1):
            if count > most_rows:
                raise TableError(f"The table has more than {most_rows:,} rows. Split the file")
            if not (_is_blank(cells) or _is_header_again(cells, columns)):
                yield number, cells
    except csv.Error as error:
        raise TableError(f"Row {number + 1} cannot be read: {error}") from None
    except UnicodeDecodeError:
        raise TableError(_NOT_UTF_8) from None


def _is_blank(cells: Sequence[Any]) -> bool:
    return all(_trimmed(cell) == "" for cell in cells)


def _is_header_again(cells: Sequence[Any], columns: list[str]) -> bool:
    return len(cells) == len(columns) and all(map(operator.eq, map(column_name, cells), columns))


def read_csv(content: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    return stream_csv(io.BytesIO(content), is_header, MAX_ROWS)


def stream_csv(file: IO[bytes], is_header: Callable[[list[str]], bool], most_rows: int) -> Table | None:
    """The rows are read from the file as they are asked for."""
    _refuse_other_kinds(file.read(8))
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    for separator in SEPARATORS:
        text.seek(0)
        rows, above = _csv_rows(text, separator), list[str]()
        try:
            for _, cells in islice(rows, MAX_TITLE_ROWS):
                if is_header(columns := [column_name(cell) for cell in cells]):
                    return table_of(above, columns, rows, separator, most_rows)
                above += cells
        except csv.Error:
            continue  # With the wrong separator, quotes stand in the wrong places.
        except UnicodeDecodeError:
            raise TableError(_NOT_UTF_8) from None
    return None


def _refuse_other_kinds(start: bytes) -> None:
    for signature, message in _OTHER_KINDS.items():
        if start.startswith(signature):
            raise TableError(message)


def _csv_rows(text: IO[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    for number, cells in enumerate(reader, 1):
        if len(cells) > MAX_CELLS_IN_A_ROW:
            raise TableError(f"Row {number} has more than {MAX_CELLS_IN_A_ROW:,} cells")
        yield number, cells
