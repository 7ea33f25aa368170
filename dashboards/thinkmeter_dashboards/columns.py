"""What a table's columns hold, and how a list that is read whole is searched, sorted and paged by them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar

from thinkmeter_analysis.words import UNKNOWN, named
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, when
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.query.metrics import LEFT_OUT, METRICS, Row, left_out_of
from thinkmeter_schema.reads.ranking import paged, ranked
from thinkmeter_schema.reads.sources import Part, Wanted
from thinkmeter_schema.rows import Call, Task

Item = TypeVar("Item")


@dataclass(frozen=True)
class Column(Generic[Item]):
    name: str
    """Its heading in the CSV and, unless there is a label, on the page."""
    value: Callable[[Item], Any] | None = None
    """What is sorted, searched and downloaded. Only an action has none."""
    label: str = ""
    unit: str = ""
    help: str | None = None
    link: Callable[[Item], str | None] | None = None
    show: Callable[[Item], Node] | None = None
    order: str = ""
    """What the address calls the order by this column, if not by its name."""
    pinned: bool = False
    """It stays in view on a narrow screen."""
    wraps_at_px: int | None = None
    """For text that must fit beside another column on a phone."""
    left_out: Callable[[Item], int] | None = None
    """For a cost, how many calls of unknown cost it leaves out. With any, it is "at least" or "unknown"."""

    @property
    def order_name(self) -> str:
        return self.order or self.name


def metric_column(name: str, label: str = "", *, pinned: bool = False) -> Column[Row]:
    metric = METRICS[name]
    column: Column[Row] = Column(name, lambda row: row.get(name), label or metric.label, metric.unit, metric.help)
    return replace(column, pinned=pinned, left_out=partial(left_out_of, name) if name in LEFT_OUT else None)


def unknown_cost_calls(work: Task | Call) -> int:
    if isinstance(work, Task):
        return work.unknown_cost_calls
    return int(work.cost_usd is None or work.cost_source == "partial")


def dimension_column(view: View, name: str) -> Column[Row]:
    return filter_column(view, name, lambda row: row[name])


def filter_column(view: View, name: str, value: Callable[[Item], str | None]) -> Column[Item]:
    """Each cell narrows the view to its value of the dimension."""
    return Column(
        name, value, link=lambda row: view.narrowed({name: value(row)}, [name]), show=lambda row: named(value(row))
    )


def as_text(view: View, value: object) -> str:
    if isinstance(value, datetime):
        return when(view, value)
    return UNKNOWN if value is None or value == "" else str(value)


@dataclass(frozen=True)
class WholeList(Generic[Item]):
    view: View
    columns: Sequence[Column[Item]]
    rows: Sequence[Item]

    def part(self, wanted: Wanted) -> Part[Item]:
        return paged(self._ranked(wanted), wanted, self._rows_at)

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[Item]]:
        yield self._rows_at(self._ranked(wanted))

    def _rows_at(self, places: Sequence[int]) -> list[Item]:
        return [self.rows[place] for place in places]

    def _ranked(self, wanted: Wanted) -> list[int]:
        searched = [column.value for column in self.columns if column.value and not column.unit]
        texts = (" ".join([as_text(self.view, value(row)) for value in searched]) for row in self.rows)
        return ranked(self._sort_keys(wanted.order), texts, wanted)

    def _sort_keys(self, order: str) -> list[Any]:
        """Rows that have none keep their order, after the others."""
        column = next((column for column in self.columns if column.order_name == order), None)
        if column is None or column.value is None:
            return [None] * len(self.rows)
        key = level_order if column.name == "level" else _sort_key
        return [None if value is None or value == "" else key(value) for value in map(column.value, self.rows)]


def _sort_key(value: Any) -> Any:
    return str(value).casefold() if isinstance(value, str | dict | list) else value
