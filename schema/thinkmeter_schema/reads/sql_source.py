"""A source over a statement that gives one row for each group. The database searches, sorts and counts them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import msgspec

from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.orders import write_cursor
from thinkmeter_schema.reads.paging import Slice, slice_at
from thinkmeter_schema.reads.sources import Part, Source, Wanted, has_words, order_by


class Listed(msgspec.Struct, kw_only=True):
    """The base of such rows."""

    matching_rows: int


Row = TypeVar("Row", bound=Listed)
Stored = TypeVar("Stored")
Item = TypeVar("Item")


@dataclass(frozen=True)
class SqlSource(Generic[Row]):
    reader: Reader
    row_type: type[Row]
    sql: str
    own_order: str
    """It also breaks ties, so it must tell every two rows apart."""
    texts: Mapping[str, str]
    """The SQL of each column that is searched and sorted, by the column's name."""
    numbers: Mapping[str, str]
    """The same for those that are only sorted."""

    def part(self, wanted: Wanted) -> Part[Row]:
        asked = slice_at(wanted.cursor, wanted.limit)
        rows = self._select(wanted, f"LIMIT {asked.limit} OFFSET {asked.offset}")
        if asked.offset and not rows:
            # The list has shrunk since the cursor was made.
            return self.part(replace(wanted, cursor=None))
        return part_at(asked, rows, rows[0].matching_rows if rows else 0)

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[Row]]:
        # In one read, since groups change places while calls arrive.
        yield self._select(wanted, "")

    def _select(self, wanted: Wanted, limit: str) -> list[Row]:
        orders = {name: f"nullIf(lowerUTF8({sql}), '')" for name, sql in self.texts.items()} | dict(self.numbers)
        sql = f"""
            SELECT *, count() OVER () AS matching_rows
            FROM ({self.sql})
            WHERE {has_words(list(self.texts.values()), wanted.search)}
            ORDER BY {order_by(wanted, orders, self.own_order)}
            {limit}"""
        return self.reader.select(self.row_type, sql)


def columns(*names: str) -> dict[str, str]:
    """Those that a table and its statement call by the same name."""
    return {name: name for name in names}


def part_at(asked: Slice, rows: Sequence[Item], total: int) -> Part[Item]:
    following = asked.next_cursor(total)
    return Part(
        rows,
        total,
        skipped=asked.offset,
        previous=write_cursor([max(0, asked.offset - asked.limit)]) if asked.offset else None,
        next=following,
        last=following and write_cursor([(total - 1) // asked.limit * asked.limit]),
    )


@dataclass(frozen=True)
class Converted(Generic[Stored, Item]):
    """Another source's rows, each made into something else."""

    source: Source[Stored]
    convert: Callable[[Stored], Item]

    def part(self, wanted: Wanted) -> Part[Item]:
        found = self.source.part(wanted)
        rows = list(map(self.convert, found.rows))
        return Part(rows, found.total, found.skipped, found.previous, found.next, found.last)

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[Item]]:
        return (list(map(self.convert, chunk)) for chunk in self.source.chunks(wanted))


def every_row(source: Source[Item]) -> list[Item]:
    return [row for chunk in source.chunks(Wanted()) for row in chunk]
