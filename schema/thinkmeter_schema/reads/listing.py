"""Calls or tasks as a list that can be sorted, searched, paged in both directions, counted and read whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.reads.orders import Order, write_cursor
from thinkmeter_schema.reads.paging import Count, Page, Placed, Selection, Stored, check_limit, read_cursor
from thinkmeter_schema.reads.sorting import sorted_chunks
from thinkmeter_schema.reads.sources import Part, Wanted

MAX_SORTED_ROWS = 2_000_000
"""In any order but by start, every row is read and kept on disk before the first can be sent."""
# A plain cursor is the place that its page comes after. These two have a dot, which that never has.
_BEFORE, _LAST = "before.", "last."


@dataclass(frozen=True)
class Listing(Generic[Stored]):
    """A `Source`. Its cursors are places in the order and not row numbers, so new rows do not move a page."""

    selection: Selection[Stored]
    orders: Mapping[str, Order]
    search_sql: Callable[[str], str]
    is_newest_first: bool = True
    """Its own order, for when none is named."""
    total: int | None = None
    """A caller that has just counted the rows can save its first page from counting them again."""

    def count(self) -> int:
        return self.selection.count().total

    def page(self, wanted: Wanted) -> Page[Stored]:
        """Forward only, which saves counting the rows."""
        return self._matching(wanted).page(self._order(wanted), wanted.limit, wanted.cursor)

    def part(self, wanted: Wanted) -> Part[Stored]:
        check_limit(wanted.limit)
        selection, order = self._matching(wanted), self._order(wanted)
        found = _rows_at(selection, order, wanted.cursor, wanted.limit)
        if not found or (len(found) < wanted.limit and not wanted.cursor):
            return Part([placed.row for placed in found], len(found))
        if self.total is None or wanted.cursor or wanted.search:
            count = selection.count(order, found[0].place if wanted.cursor else None)
        else:
            count = Count(self.total, before=0)
        # Rows can arrive or leave between the two reads.
        total = max(count.total, count.before + len(found))
        rows_after = total - count.before - len(found)
        return Part(
            [placed.row for placed in found],
            total,
            skipped=count.before,
            previous=_BEFORE + write_cursor(found[0].place) if count.before else None,
            next=write_cursor(found[-1].place) if rows_after else None,
            last=_LAST + write_cursor([rows_after % wanted.limit or wanted.limit]) if rows_after else None,
        )

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[Stored]]:
        selection, order = self._matching(wanted), self._order(wanted)
        if order.is_by_start:
            return selection.chunks(order)
        if (total := selection.count().total) > MAX_SORTED_ROWS:
            raise Invalid(
                f"A file in this order can have {MAX_SORTED_ROWS:,} rows, and this one would have {total:,}. "
                "Sort by start time, which has no limit, or narrow the range or the filters"
            )
        return sorted_chunks(selection.placed_rows(order), selection.row_type, is_descending=order.is_descending)

    def _order(self, wanted: Wanted) -> Order:
        if not wanted.order:
            return replace(self.orders["started"], is_descending=self.is_newest_first)
        if wanted.order not in self.orders:
            raise unknown("order", wanted.order, self.orders)
        return replace(self.orders[wanted.order], is_descending=wanted.is_descending)

    def _matching(self, wanted: Wanted) -> Selection[Stored]:
        if not wanted.search.strip():
            return self.selection
        return replace(self.selection, where=f"{self.selection.where} AND {self.search_sql(wanted.search)}")


def _rows_at(selection: Selection[Stored], order: Order, cursor: str | None, limit: int) -> list[Placed[Stored]]:
    if not cursor:
        return selection.rows_beyond(order, None, limit)
    if cursor.startswith(_LAST):
        (rows,) = read_cursor(cursor.removeprefix(_LAST), 1)
        return selection.rows_beyond(order, None, min(max(rows, 1), limit), backwards=True)[::-1]
    if cursor.startswith(_BEFORE):
        found = selection.rows_beyond(order, order.read_cursor(cursor.removeprefix(_BEFORE)), limit, backwards=True)
        return found[::-1] if len(found) == limit else selection.rows_beyond(order, None, limit)
    # Every row of a page can have left the list, as when the last tasks of a queue are reviewed.
    found = selection.rows_beyond(order, order.read_cursor(cursor), limit)
    return found or selection.rows_beyond(order, None, limit, backwards=True)[::-1]
