"""What a table asks of its rows, wherever they are kept: one page in an order, or all of them in that order."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.store.connection import literal

MAX_SEARCH_WORDS = 20
Item_co = TypeVar("Item_co", covariant=True)


@dataclass(frozen=True)
class Wanted:
    order: str = ""
    """Empty for the source's own order. Unknown values come last in both directions."""
    is_descending: bool = True
    search: str = ""
    """Each of its words must be in a row's text, in any letter case."""
    cursor: str | None = None
    limit: int = 25


@dataclass(frozen=True)
class Part(Generic[Item_co]):
    rows: Sequence[Item_co]
    total: int
    """How many rows match the search."""
    skipped: int = 0
    """How many of them come before these."""
    previous: str | None = None
    """This and the next two are the cursors of other pages, where there are such pages."""
    next: str | None = None
    last: str | None = None


class Source(Protocol[Item_co]):
    def part(self, wanted: Wanted) -> Part[Item_co]: ...

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[Item_co]]:
        """Every row that matches, in order, whatever the cursor and the limit."""
        ...


def words_of(search: str) -> list[str]:
    """Words in double quotes count as one."""
    return list(dict.fromkeys(phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', search)))


def has_words(texts: Sequence[str], search: str) -> str:
    """The SQL for rows that have each word in one of these texts, in any letter case."""
    words = words_of(search)
    if len(words) > MAX_SEARCH_WORDS:
        raise Invalid(f"A search can have {MAX_SEARCH_WORDS} words, and this one has {len(words):,}")
    return (
        " AND ".join(
            f"({' OR '.join(f'positionCaseInsensitiveUTF8({text}, {literal(word)}) > 0' for text in texts)})"
            for word in words
        )
        or "true"
    )


def order_by(wanted: Wanted, orders: Mapping[str, str], own_order: str) -> str:
    if not wanted.order:
        return own_order
    if wanted.order not in orders:
        raise unknown("order", wanted.order, orders)
    return f"{orders[wanted.order]} {'DESC' if wanted.is_descending else 'ASC'} NULLS LAST, {own_order}"
