"""The typed values of one imported row."""

import re
from collections.abc import Callable, Iterable
from datetime import tzinfo
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar

from thinkmeter_analysis.tabular import cells
from thinkmeter_analysis.tabular.cells import CellError, DateOrder, Separator
from thinkmeter_analysis.tabular.streams import Row, key_of
from thinkmeter_collector.reading import unquoted
from thinkmeter_collector.sources import structure

Value = TypeVar("Value")
_PLAIN_AMOUNT = re.compile(r"(?:0\.\d*|\d+|\d+\.(?:\d{1,2}|\d{4,}))(?:[eE]-\d{1,3})?")
_NOTHING = frozenset({"", "None", "null", "NULL", "\\N", "NaN", "nan", "N/A", "n/a", "#N/A", "-"})


class Refused(ValueError):
    """A row cannot be read. The message names the column and the cause, and never quotes a value."""


class Skipped(Exception):
    """A row is no model call. The message says what it is."""


class Cells:
    """Each method takes the names that a column goes by, and reads the first that has a value."""

    def __init__(
        self,
        whole_column: Callable[[str], Iterable[Any]],
        separator: str,
        zone: tzinfo,
        date_order: DateOrder | None,
        decimal: Separator | None,
    ) -> None:
        """`whole_column` reads the file again, for a date or an amount that only the others can explain."""
        self.row: Row = {}
        self._time_reader = cache(
            lambda key: cells.time_reader(cache(lambda: date_order or cells.order_of(whole_column(key))), zone)
        )
        self._amount_reader = cache(lambda key: cells.amount_reader(whole_column(key), separator, decimal))

    def raw(self, *names: str) -> Any:
        for name in names:
            value = self.row.get(key_of(name))
            if value is not None and not (isinstance(value, str) and value in _NOTHING) and value == value:
                return value
        return None

    def text(self, *names: str) -> str:
        value = self.raw(*names)
        return "" if value is None else str(value)

    def label(self, *names: str) -> str:
        """A name of the user's own, which may be any text at all."""
        for name in names:
            if (value := self.row.get(key_of(name))) not in (None, "", "\\N"):
                return str(value)
        return ""

    def count(self, *names: str) -> int | None:
        return self._read(names, lambda key, value: cells.read_count(value))

    def time_us(self, *names: str) -> int | None:
        return self._read(names, lambda key, value: self._time_reader(key)(value))

    def amount(self, *names: str) -> Decimal | None:
        return self._read(names, self._amount)

    def object(self, *names: str) -> dict[str, Any]:
        return self._read(names, _object) or {}

    def _amount(self, key: str, value: Any) -> Decimal:
        # Only these need no look at the rest of the column.
        if type(value) in (int, float, Decimal) or _PLAIN_AMOUNT.fullmatch(str(value)):
            amount = Decimal(str(value))
        else:
            amount = self._amount_reader(key)(value)
        if not (amount.is_finite() and amount >= 0):
            raise CellError("is not an amount from 0 up")
        return amount

    def _read(self, names: tuple[str, ...], read: Callable[[str, Any], Value]) -> Value | None:
        for name in names:
            if (value := self.raw(name)) is not None:
                try:
                    return read(key_of(name), value)
                except CellError as error:
                    raise Refused(f"{name} {error}") from None
        return None


def _object(key: str, value: Any) -> dict[str, Any]:
    # Some writers encode a column's JSON a second time.
    if not isinstance(found := structure(unquoted(value)), dict):
        raise CellError("is not a JSON object")
    return found
