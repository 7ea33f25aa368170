"""Search, sort and page a long list by its rows' places, so that only the rows that are shown need be made."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from thinkmeter_schema.reads.sources import Part, Wanted, words_of

Item = TypeVar("Item")
Entry = TypeVar("Entry")


def ranked(values: Sequence[Any], texts: Iterable[str], wanted: Wanted) -> list[int]:
    """The places of the rows whose texts match, by their values. Equal ones keep their order."""
    places: Sequence[int] = range(len(values))
    if words := words_of(wanted.search.casefold()):
        folded = [text.casefold() for text in texts]
        for word in words:
            places = [place for place in places if word in folded[place]]
    known = [place for place in places if values[place] is not None]
    known.sort(key=values.__getitem__, reverse=wanted.is_descending)
    return known + [place for place in places if values[place] is None]


def paged(entries: Sequence[Entry], wanted: Wanted, rows_of: Callable[[Sequence[Entry]], Sequence[Item]]) -> Part[Item]:
    """Its cursors are the number of rows to skip."""
    last = max(len(entries) - 1, 0) // wanted.limit * wanted.limit
    cursor = (wanted.cursor or "")[:12]
    # The list may have grown shorter since the cursor was made.
    skipped = min(int(cursor), last) if cursor.isdecimal() else 0
    has_more = skipped + wanted.limit < len(entries)
    return Part(
        rows_of(entries[skipped : skipped + wanted.limit]) if entries else [],
        len(entries),
        skipped,
        previous=str(max(skipped - wanted.limit, 0)) if skipped else None,
        next=str(skipped + wanted.limit) if has_more else None,
        last=str(last) if has_more else None,
    )
