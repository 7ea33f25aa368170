"""The rows of a CSV, JSON Lines or Parquet file of any size, one at a time. The first two may be gzipped."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import msgspec

from thinkmeter_analysis.tabular.tables import TOO_WIDE, Table, TableError, stream_csv

MAX_ROW_BYTES = 64 * 2**20
MAX_JSON_DOCUMENT_BYTES = 256 * 2**20
"""JSON that is not one row to a line has to be read whole."""
_PARQUET_BATCH_ROWS, _ROWS_LOOKED_AT = 5000, 20
Row = dict[str, Any]
Wanted = Mapping[str, str]
"""For the key of each column that is to be read, the name that its cells get."""
_decode_object = msgspec.json.Decoder(Row).decode
_PAGE_KEYS = {"data", "meta", "total", "page", "page_size", "total_pages", "total_is_capped"}
_NO_OBJECT = "is not a valid JSON object"
_EMPTY = (None, "", "\\N")


@dataclass(frozen=True)
class Stream:
    columns: list[str]
    """Of JSON, those of the first rows."""
    has_header: bool
    separator: str
    rows: Iterator[tuple[int, Row | str]]
    """Each with its number, from 1, and its wanted cells that are not empty. Or else what is wrong with it."""
    share_read: Callable[[int], float]
    """Of the file, given the number of the last row."""


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """The same for `startTime`, `start_time` and `Start Time`."""
    return re.sub(r"[\W_]+", "", name).lower()


@contextmanager
def open_stream(
    path: Path, is_header: Callable[[Collection[str]], bool], wanted: Wanted, most_rows: int
) -> Iterator[Stream]:
    """The format is told by the content. Raises TableError."""
    try:
        with path.open("rb") as file:
            start, size_bytes = file.read(4), path.stat().st_size
            file.seek(0)
            if start == b"PAR1":
                yield _parquet(file, wanted)
            elif start.startswith(b"PK"):
                raise TableError("The file is not CSV, JSON Lines or Parquet. Save a workbook as CSV UTF-8")
            else:
                text: Any = io.BufferedReader(gzip.GzipFile(fileobj=file)) if start[:2] == b"\x1f\x8b" else file
                yield _text(
                    text, is_header, wanted, most_rows, lambda _: 1 if file.closed else file.tell() / size_bytes
                )
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise TableError("The gzip file is damaged or cut short") from None


def _text(
    file: IO[bytes],
    is_header: Callable[[Collection[str]], bool],
    wanted: Wanted,
    most_rows: int,
    share_read: Callable[[int], float],
) -> Stream:
    start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    file.seek(0)
    if not start:
        raise TableError("The file is empty")
    if re.match(rb"\{|\[\s*[{\]]", start):
        objects = _json_rows(file)
        first = list(islice(objects, _ROWS_LOOKED_AT))
        columns = list(dict.fromkeys(name for _, row in first if isinstance(row, dict) for name in row))
        return Stream(columns, False, ",", _picked(chain(first, objects), wanted), share_read)
    # A prompt can be far longer than the usual limit of a cell.
    csv.field_size_limit(MAX_ROW_BYTES)
    if (table := stream_csv(file, is_header, most_rows)) is None:
        return Stream([], True, ",", iter(()), share_read)
    keys = [key_of(name) for name in table.columns if name]
    if len(set(keys)) < len(keys):
        raise TableError(f"Two columns are both named {max(keys, key=keys.count)}")
    return Stream([*filter(None, table.columns)], True, table.separator, _csv_rows(table, wanted), share_read)


def _csv_rows(table: Table, wanted: Wanted) -> Iterator[tuple[int, Row | str]]:
    places = [(wanted[key], place) for place, key in enumerate(map(key_of, table.columns)) if key in wanted]
    width = len(table.columns)
    for number, cells in table.cells:
        if table.is_too_wide(cells):
            yield number, TOO_WIDE
            continue
        whole = cells if len(cells) >= width else [*cells, *[""] * width]
        yield number, {name: cell for name, place in places if (cell := whole[place].strip()) not in _EMPTY}


def _picked(rows: Iterator[tuple[int, Row | str]], wanted: Wanted) -> Iterator[tuple[int, Row | str]]:
    name_of = lru_cache(maxsize=4096)(lambda column: wanted.get(key_of(column)))
    for number, row in rows:
        if isinstance(row, dict):
            row = {name: cell for column, cell in row.items() if (name := name_of(column)) and cell not in _EMPTY}
        yield number, row


class _Page(msgspec.Struct):
    """An answer of LiteLLM's or Langfuse's API."""

    data: list[msgspec.Raw]


def _json_rows(file: IO[bytes]) -> Iterator[tuple[int, Row | str]]:
    first = b""
    while not first.strip():
        first = file.readline(4096).removeprefix(codecs.BOM_UTF8)
    file.seek(0)
    if first.lstrip().startswith(b"[") or first.strip() == b"{":
        yield from enumerate(map(_object, _items(file.read(MAX_JSON_DOCUMENT_BYTES + 1))), 1)
        return
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES), b""), 1):
        if len(line) == MAX_ROW_BYTES:
            raise TableError(f"Row {number} is longer than {MAX_ROW_BYTES // 2**20} MiB")
        if line.isspace():
            continue
        row = _object(line.removeprefix(codecs.BOM_UTF8))
        if isinstance(row, dict) and isinstance(row.get("data"), list) and row.keys() <= _PAGE_KEYS:
            yield from ((number, item if isinstance(item, dict) else _NO_OBJECT) for item in row["data"])
        else:
            yield number, row


def _items(document: bytes) -> list[msgspec.Raw]:
    if len(document) > MAX_JSON_DOCUMENT_BYTES:
        raise TableError(f"JSON of more than {MAX_JSON_DOCUMENT_BYTES // 2**20} MiB must have one row on each line")
    try:
        items = msgspec.json.decode(document.removeprefix(codecs.BOM_UTF8), type=list[msgspec.Raw] | _Page)
    except (ValueError, RecursionError) as error:
        raise TableError(f"The file is neither a JSON list of rows nor one row on each line: {error}") from None
    return items.data if isinstance(items, _Page) else list(items)


def _object(text: bytes | msgspec.Raw) -> Row | str:
    try:
        return _decode_object(text)
    except (ValueError, RecursionError):
        return _NO_OBJECT


def _parquet(file: IO[bytes], wanted: Wanted) -> Stream:
    import pyarrow as arrow
    from pyarrow import parquet

    def values(name: str, column: Any) -> Any:
        if arrow.types.is_duration(column.type):
            column = column.cast(arrow.duration("ms"), safe=False).cast(arrow.int64())
        elif name in of_spark:
            column = column.cast(arrow.timestamp("ns", "UTC"))
        # As text, a time is read several times as quickly as it becomes a Python object.
        if arrow.types.is_temporal(column.type) or arrow.types.is_binary(column.type):
            column = column.cast(arrow.string())
        return column.to_pylist(maps_as_pydicts="lossy")

    def rows() -> Iterator[Row]:
        read = [name for name in table.schema_arrow.names if key_of(name) in wanted]
        try:
            for batch in table.iter_batches(_PARQUET_BATCH_ROWS, columns=read, use_threads=False):
                names = [wanted[key_of(name)] for name in batch.schema.names]
                for cells in zip(*map(values, batch.schema.names, batch.columns), strict=True):
                    # pandas writes a missing number as NaN, which does not equal itself.
                    yield {
                        name: cell
                        for name, cell in zip(names, cells, strict=True)
                        if cell not in _EMPTY and cell == cell
                    }
        except (arrow.ArrowException, OSError) as error:
            raise TableError(f"The Parquet file is damaged: {error}") from None

    try:
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (arrow.ArrowException, OSError) as error:
        raise TableError(f"The Parquet file is damaged or cut short: {error}") from None
    # This older kind of time has no zone, and its writers keep UTC in it.
    of_spark = {column.name for column in table.schema if column.physical_type == "INT96"}
    columns = table.schema_arrow.names
    return Stream(columns, True, ",", enumerate(rows(), 1), lambda number: number / max(1, table.metadata.num_rows))
