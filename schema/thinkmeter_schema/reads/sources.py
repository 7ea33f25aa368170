"""What a table asks of its rows, wherever they are kept: one page in an order, or all of them in that order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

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
