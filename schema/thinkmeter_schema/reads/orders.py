"""The orders of a list of calls or tasks, and the cursors that name a place in one."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import LEVELS
from thinkmeter_schema.store.connection import literal

Place = list[int | str]
"""Where a row stands in an order: its value for each of the order's keys."""


@dataclass(frozen=True)
class Order:
    """By the SQL of a number, or of a text, or else by start. NULL and empty text come last in both directions."""

    number: str = ""
    text: str = ""
    is_descending: bool = True
    distinct_by: str = "trace_id"
    """The columns that, with the span id, tell any two rows apart."""

    @property
    def is_by_start(self) -> bool:
        return not (self.number or self.text)

    @property
    def keys(self) -> dict[str, type]:
        """The SQL and the type of each value to sort by. They all run in one direction, and no two rows tie."""
        ties: dict[str, type] = {"span_id": int, f"cityHash64({self.distinct_by})": int}
        if self.text:
            unknown_last = f"toUInt8({self.text} {'!=' if self.is_descending else '='} '')"
            return {unknown_last: int, f"lowerUTF8({self.text})": str, "started_us": int} | ties
        if self.number and self.is_descending:
            return {f"ifNull({self.number}, -1)": int} | ties
        if self.number:
            return {f"toUInt8(isNull({self.number}))": int, f"ifNull({self.number}, 0)": int} | ties
        # The hour comes first so that rows are read in the table's own order.
        return {"hour": int, "started_us": int} | ties

    @property
    def place_sql(self) -> str:
        return f"tuple({', '.join(self.keys)})"

    def sql(self, *, backwards: bool = False) -> str:
        return ", ".join(f"{key} {'DESC' if self.is_descending != backwards else 'ASC'}" for key in self.keys)

    def beyond(self, place: Place | None, *, backwards: bool = False) -> str:
        """The rows that come after a place or, going backwards, before it."""
        return self._compare("<" if self.is_descending != backwards else ">", place)

    def up_to(self, place: Place | None, *, backwards: bool = False) -> str:
        """All the others."""
        return self._compare(">=" if self.is_descending != backwards else "<=", place)

    def _compare(self, operator: str, place: Place | None) -> str:
        if place is None:
            return "true"
        keys, values = list(self.keys), [_value_sql(value) for value in place]
        # The first comparison adds nothing but that an index can use it.
        return f"({keys[0]} {operator[0]}= {values[0]} AND ({', '.join(keys)}) {operator} ({', '.join(values)}))"

    def read_cursor(self, cursor: str) -> Place:
        return read_place(cursor, list(self.keys.values()))


BY_START = Order()
OLDEST_FIRST = Order(is_descending=False)
BY_LEVEL = Order(text=f"transform(level, {list(LEVELS)}, {[f'{rank:02}' for rank in range(len(LEVELS))]})")
"""From least thinking to most. A level that we do not know keeps its name, which sorts after these numbers."""


def _value_sql(value: int | str) -> str:
    """ClickHouse reads a bare number of more than 64 bits as a float, which would lose its last digits."""
    return literal(value) if isinstance(value, str) or -(2**63) <= value < 2**64 else f"toInt128('{value}')"


def write_cursor(place: Place) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode().rstrip("=")


def read_place(cursor: str, kinds: Sequence[type]) -> list[Any]:
    try:
        place = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=Place)
    except ValueError:
        place = []
    is_too_large = any(isinstance(value, int) and abs(value) >= 2**127 for value in place)
    if list(map(type, place)) != list(kinds) or is_too_large:
        raise Invalid("cursor must be the `next` of an earlier answer in the same order")
    return place
