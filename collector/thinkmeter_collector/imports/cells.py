"""The typed values of one imported row."""

import re
from collections.abc import Callable, Iterable
from datetime import tzinfo
from decimal import Decimal
from functools import cache, partial
from typing import Any, TypeVar

from thinkmeter_analysis.tabular import cells
from thinkmeter_analysis.tabular.cells import CellError, DateOrder, Separator
from thinkmeter_analysis.tabular.streams import Row
from thinkmeter_collector.reading import unquoted
from thinkmeter_collector.sources import structure

Value = TypeVar("Value")
_PLAIN_AMOUNT = re.compile(r"(?:0\.\d*|\d+|\d+\.(?:\d{1,2}|\d{4,}))(?:[eE]-\d{1,3})?")
_NOTHING = frozenset({"None", "null", "NULL", "NaN", "nan", "N/A", "n/a", "#N/A", "-"})


class Refused(ValueError):
    """A row cannot be read. The message names the column and the cause, and never quotes a value."""


class Skipped(Exception):
    """A row is no model call. The message says what it is."""


class Cells:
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
            lambda name: cells.time_reader(cache(lambda: date_order or cells.order_of(whole_column(name))), zone)
        )
        self._has_decimals = cache(lambda name: cells.has_three_decimals(whole_column(name), separator, decimal))
        self._amount_reader = cache(lambda name: cells.amount_reader(whole_column(name), separator, decimal))

    def label(self, name: str) -> str:
        """A name of the user's own, which may be any text but what SQL tools write for none."""
        text = _as_text(self.row.get(name, ""))
        return "" if text == "NULL" else text

    def text(self, name: str) -> str:
        text = _as_text(self.row.get(name, ""))
        return "" if text in _NOTHING else text

    def count(self, name: str) -> int | None:
        cell = self.row.get(name)
        if type(cell) is str and cell.endswith(".000") and self._has_decimals(name):
            return self._read(name, lambda text: cells.read_count(text[:-4]))
        return self._read(name, cells.read_count)

    def time_us(self, name: str) -> int | None:
        return self._read(name, self._time_reader(name))

    def amount(self, name: str) -> Decimal | None:
        return self._read(name, partial(self._amount, name))

    def object(self, name: str) -> dict[str, Any]:
        return self._read(name, _object) or {}

    def _amount(self, name: str, value: Any) -> Decimal:
        # Only these need no look at the rest of the column.
        if type(value) in (int, float, Decimal) or _PLAIN_AMOUNT.fullmatch(str(value)):
            amount = Decimal(str(value))
        else:
            amount = self._amount_reader(name)(value)
        if not (amount.is_finite() and amount >= 0):
            raise CellError("is not an amount from 0 up")
        return amount

    def _read(self, name: str, read: Callable[[Any], Value]) -> Value | None:
        if (value := self.row.get(name)) is None:
            return None
        try:
            return read(value)
        except CellError as error:
            if str(value) in _NOTHING:
                return None
            raise Refused(f"{name} {error}") from None


def _as_text(cell: Any) -> str:
    """pandas turns a column of ids into floats if one is missing."""
    return str(int(cell) if type(cell) is float and cell.is_integer() else cell)


def _object(value: Any) -> dict[str, Any]:
    # Some writers encode a column's JSON a second time.
    if not isinstance(found := structure(unquoted(value)), dict):
        raise CellError("is not a JSON object")
    return found
