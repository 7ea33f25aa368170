"""The rows of a CSV, JSON Lines or Parquet file of any size, one at a time. The first two may be gzipped."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec

from thinkmeter_analysis.tabular.tables import TableError, stream_csv

MAX_ROW_BYTES = 64 * 2**20
MAX_JSON_DOCUMENT_BYTES = 256 * 2**20
"""JSON that is not one row to a line has to be read whole."""
_PARQUET_BATCH_ROWS = 5000
Row = dict[str, Any]


@dataclass(frozen=True)
class Stream:
    columns: list[str]
    """As `key_of` gives them. Of JSON, those of the first row."""
    has_header: bool
    separator: str
    rows: Iterator[tuple[int, Row | None]]
    """Each with its number in the file, from 1. None for a line that is no JSON object."""
    share_read: Callable[[int], float]
    """Of the file, given the number of the last row."""


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """The same for `startTime`, `start_time` and `Start Time`."""
    return re.sub(r"[\W_]+", "", name).lower()


@contextmanager
def open_stream(
    path: Path, is_header: Callable[[Collection[str]], bool], is_wanted: Callable[[str], bool], most_rows: int
) -> Iterator[Stream]:
    """The format is told by the content. Other columns than the wanted ones may be left out. Raises TableError."""
    try:
        with path.open("rb") as file:
            start, size_bytes = file.read(4), path.stat().st_size
            file.seek(0)
            if start == b"PAR1":
                yield _parquet(file, is_wanted)
            elif start.startswith((b"PK", b"%PDF")):
                raise TableError("The file is not CSV, JSON Lines or Parquet. Save a workbook as CSV UTF-8")
            else:
                text: Any = io.BufferedReader(gzip.GzipFile(fileobj=file)) if start[:2] == b"\x1f\x8b" else file
                yield _text(text, is_header, most_rows, lambda _: 1 if file.closed else file.tell() / size_bytes)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise TableError("The gzip file is damaged or cut short") from None


def _text(
    file: IO[bytes], is_header: Callable[[Collection[str]], bool], most_rows: int, share_read: Callable[[int], float]
) -> Stream:
    start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    file.seek(0)
    if not start:
        raise TableError("The file is empty")
    if re.match(rb"\{|\[\s*[{\]]", start):
        rows = _json_rows(file)
        before = []
        for numbered in rows:
            before.append(numbered)
            if numbered[1] or len(before) > 100:
                break
        return Stream(list(before[-1][1] or ()) if before else [], False, ",", chain(before, rows), share_read)
    # A prompt can be far longer than the usual limit of a cell.
    csv.field_size_limit(MAX_ROW_BYTES)
    if (table := stream_csv(file, lambda columns: is_header([*map(key_of, columns)]), most_rows)) is None:
        return Stream([], True, ",", iter(()), share_read)
    keys = [key_of(name) for name in table.columns if name]
    if len(set(keys)) < len(keys):
        raise TableError(f"Two columns are both named {max(keys, key=keys.count)}")
    rows = ((number, dict(zip(keys, row.values(), strict=True))) for number, row in table.rows)
    return Stream(keys, True, table.separator, rows, share_read)


class _Page(msgspec.Struct):
    """An answer of LiteLLM's or Langfuse's API."""

    data: list[msgspec.Raw]


def _json_rows(file: IO[bytes]) -> Iterator[tuple[int, Row | None]]:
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
        if row and isinstance(row.get("data"), list):
            yield from ((number, _keyed(item)) for item in row["data"])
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


def _object(text: bytes | msgspec.Raw) -> Row | None:
    try:
        return _keyed(msgspec.json.decode(text))
    except (ValueError, RecursionError):
        return None


def _keyed(row: Any) -> Row | None:
    return dict(zip(map(key_of, row), row.values(), strict=True)) if isinstance(row, dict) else None


def _parquet(file: IO[bytes], is_wanted: Callable[[str], bool]) -> Stream:
    import pyarrow as arrow
    from pyarrow import parquet

    def values(column: Any) -> Any:
        # As text, a time is read several times as quickly as it becomes a Python object.
        if arrow.types.is_temporal(column.type) or arrow.types.is_binary(column.type):
            column = column.cast(arrow.string())
        return column.to_pylist(maps_as_pydicts="lossy")

    def rows() -> Iterator[Row]:
        wanted = [name for name in table.schema_arrow.names if is_wanted(key_of(name))]
        try:
            for batch in table.iter_batches(_PARQUET_BATCH_ROWS, columns=wanted, use_threads=False):
                keys = list(map(key_of, batch.schema.names))
                yield from (dict(zip(keys, row, strict=True)) for row in zip(*map(values, batch.columns), strict=True))
        except (arrow.ArrowException, OSError) as error:
            raise TableError(f"The Parquet file is damaged: {error}") from None

    try:
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (arrow.ArrowException, OSError) as error:
        raise TableError(f"The Parquet file is damaged or cut short: {error}") from None
    columns = list(map(key_of, table.schema_arrow.names))
    return Stream(columns, True, ",", enumerate(rows(), 1), lambda number: number / max(1, table.metadata.num_rows))
