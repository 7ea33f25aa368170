"""What the Sources of one task share. Their cursor is the number of rows to skip."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.reads.sources import Part, Wanted
from thinkmeter_schema.store.connection import literal

MAX_OFFSET = 10**12
Item = TypeVar("Item")


def offset_of(wanted: Wanted) -> int:
    text = wanted.cursor or "0"
    if not text.isdecimal() or len(text) >= len(str(MAX_OFFSET)):
        raise Invalid(f"cursor must be a number below {MAX_OFFSET:,}")
    return int(text)


def has_words(wanted: Wanted, texts: Sequence[str]) -> str:
    """`texts` are the expressions to look in."""
    text = f"concatWithSeparator(' ', {', '.join(texts)})"
    return (
        " AND ".join(f"positionCaseInsensitiveUTF8({text}, {literal(word)}) > 0" for word in wanted.search.split())
        or "true"
    )


def order_by(wanted: Wanted, orders: Mapping[str, str], own_order: str) -> str:
    if not wanted.order:
        return own_order
    if wanted.order not in orders:
        raise unknown("order", wanted.order, orders)
    return f"{orders[wanted.order]} {'DESC' if wanted.is_descending else 'ASC'} NULLS LAST, {own_order}"


def part_at(offset: int, wanted: Wanted, rows: Sequence[Item], total: int) -> Part[Item]:
    has_more = offset + wanted.limit < total
    return Part(
        rows,
        total,
        skipped=offset,
        previous=str(max(0, offset - wanted.limit)) if offset else None,
        next=str(offset + wanted.limit) if has_more else None,
        last=str((total - 1) // wanted.limit * wanted.limit) if has_more else None,
    )
