"""Read calls, tasks or any long list a page or a chunk at a time."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE, Call, Task, columns_of
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import LATEST, microseconds, started_between

MAX_PAGE_ROWS = 10_000
MAX_LISTED = 1000
CHUNK_ROWS = 20_000
KEYS_PER_STATEMENT = 2500
"""So many fit in a statement of 256 KiB, which is all that some servers allow."""
BY_START = ("hour", "started_us")
"""The hour comes first so that rows are read in the table's own order."""
_TIE_BREAKERS = ("span_id", "cityHash64(trace_id)")
_TABLES = {Call: CALLS_TABLE, Task: TASKS_TABLE}

Stored = TypeVar("Stored", Call, Task)
Item = TypeVar("Item")
Place = list[int]
"""Where a row stands in an order: its value for each expression that the order sorts by."""


class Page(msgspec.Struct, Generic[Item]):
    rows: list[Item]
    next: str | None
    """The cursor of the next page, if there is one."""


class Slice(msgspec.Struct):
    """A part of a long list."""

    offset: int
    limit: int

    def next_cursor(self, total: int) -> str | None:
        end = self.offset + self.limit
        return write_cursor([end]) if end < total else None


def slice_at(cursor: str | None, limit: int) -> Slice:
    (offset,) = read_cursor(cursor, 1) if cursor else (0,)
    if not 0 <= offset < 2**32:
        raise Invalid("cursor must be the `next` of an earlier answer")
    if not 1 <= limit <= MAX_LISTED:
        raise Invalid(f"limit must be from 1 to {MAX_LISTED:,}")
    return Slice(offset, limit)


class _Candidate(msgspec.Struct):
    hour: int
    tenant: str
    minute: int
    span_id: int
    started_us: int
    place: Place


class _Placed(msgspec.Struct, Generic[Item]):
    row: Item
    place: Place


@dataclass(frozen=True)
class Selection(Generic[Stored]):
    reader: Reader
    row_type: type[Stored]
    where: str

    def page(self, order: Sequence[str], limit: int, cursor: str | None) -> Page[Stored]:
        """Highest first. FINAL over a long range is slow, so take the best rows as written and see which stand."""
        if not 1 <= limit <= MAX_PAGE_ROWS:
            raise Invalid(f"limit must be from 1 to {MAX_PAGE_ROWS:,}")
        sort = [*order, *_TIE_BREAKERS]
        after = read_cursor(cursor, len(sort)) if cursor else None
        found: list[_Placed[Stored]] = []
        wanted = min(limit + 1 + limit // 4, KEYS_PER_STATEMENT)
        while len(found) <= limit:
            candidates = self._candidates(sort, after, descending=True, limit=wanted)
            if candidates:
                found += self._standing(sort, candidates)
                after = candidates[-1].place
            if len(candidates) < wanted:
                break
            wanted = min(wanted * 2, KEYS_PER_STATEMENT)
        following = write_cursor(found[limit - 1].place) if len(found) > limit else None
        return Page([placed.row for placed in found[:limit]], following)

    def chunks(self) -> Iterator[list[Stored]]:
        """Every row, oldest first. No chunk has many more than CHUNK_ROWS, however many rows share a moment."""
        sort = [*BY_START, *_TIE_BREAKERS]
        after: _Candidate | None = None
        while True:
            ends = self._candidates(sort, after.place if after else None, limit=1, offset=CHUNK_ROWS - 1)
            last = ends[0] if ends else None
            start_us = after.started_us if after else 0
            end_us = last.started_us + 1 if last else microseconds(LATEST)
            sql = f"""
                SELECT {columns_of(self.row_type)}
                FROM {self._table} FINAL
                PREWHERE {started_between(start_us, end_us)}
                    AND {_compare(sort, ">", after.place) if after else "true"}
                    AND {_compare(sort, "<=", last.place) if last else "true"}
                WHERE {self.where}
                ORDER BY {", ".join(sort)}"""
            if rows := self.reader.select(self.row_type, sql):
                yield rows
            if last is None:
                return
            after = last

    @property
    def _table(self) -> str:
        return _TABLES[self.row_type]

    def _candidates(
        self, sort: Sequence[str], after: Place | None, *, limit: int, offset: int = 0, descending: bool = False
    ) -> list[_Candidate]:
        """Rows as they were written, of which some may have been taken back since."""
        beyond, direction = ("<", "DESC") if descending else (">", "ASC")
        is_beyond = "true"
        if after:
            # The first comparison adds nothing but that an index can use it.
            is_beyond = f"{sort[0]} {beyond}= {_integer(after[0])} AND {_compare(sort, beyond, after)}"
        sql = f"""
            SELECT hour, tenant, minute, span_id, started_us, tuple({", ".join(sort)}) AS place
            FROM {self._table}
            WHERE {self.where} AND {is_beyond}
            ORDER BY {", ".join(f"{value} {direction}" for value in sort)}
            LIMIT {limit} OFFSET {offset}"""
        return self.reader.select(_Candidate, sql)

    def _standing(self, sort: Sequence[str], candidates: Sequence[_Candidate]) -> list[_Placed[Stored]]:
        highest, lowest = candidates[0].place, candidates[-1].place
        sql = f"""
            SELECT tuple({columns_of(self.row_type)}) AS row, tuple({", ".join(sort)}) AS place
            FROM {self._table} FINAL
            PREWHERE (hour, tenant, minute) IN {literal({(one.hour, one.tenant, one.minute) for one in candidates})}
                AND span_id IN {literal({one.span_id for one in candidates})}
            WHERE {self.where}
                AND {_compare(sort, "<=", highest)}
                AND {_compare(sort, ">=", lowest)}
            ORDER BY place DESC"""
        return self.reader.select(_Placed[self.row_type], sql)  # type: ignore[name-defined]


def _compare(sort: Sequence[str], operator: str, place: Place) -> str:
    return f"({', '.join(sort)}) {operator} ({', '.join(map(_integer, place))})"


def _integer(value: int) -> str:
    """ClickHouse reads a bare number of more than 64 bits as a float, which would lose its last digits."""
    return str(value) if -(2**63) <= value < 2**64 else f"toInt128('{value}')"


def write_cursor(place: Place) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode().rstrip("=")


def read_cursor(cursor: str, length: int) -> Place:
    try:
        place = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=Place)
    except ValueError:
        place = []
    if len(place) != length or any(abs(value) >= 2**127 for value in place):
        raise Invalid("cursor must be the `next` of an earlier answer in the same order")
    return place
