"""Tables, each of which can be downloaded."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from dash import html

from thinkmeter_analysis.tabular.sheets import to_csv
from thinkmeter_analysis.words import UNKNOWN, in_unit, named
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, aria, empty, label_of, note, when
from thinkmeter_schema.query.metrics import METRICS, Row

Item = TypeVar("Item")
_SHOWN_ROWS = 50


@dataclass(frozen=True)
class Column(Generic[Item]):
    name: str
    """Its heading in the CSV and, unless there is a label, on the page."""
    value: Callable[[Item], Any] | None = None
    """A column without one is left out of the CSV."""
    label: str = ""
    unit: str = ""
    help: str | None = None
    link: Callable[[Item], str | None] | None = None
    show: Callable[[Item], Node] | None = None
    sort: str | None = None
    """A link that sorts by this column."""


def metric_column(name: str, label: str = "") -> Column[Row]:
    metric = METRICS[name]
    return Column(name, lambda row: row.get(name), label or metric.label, metric.unit, metric.help)


def dimension_column(view: View, name: str) -> Column[Row]:
    return filter_column(view, name, lambda row: row[name])


def filter_column(view: View, name: str, value: Callable[[Item], str | None]) -> Column[Item]:
    """Each cell narrows the view to its value of the dimension."""
    return Column(
        name, value, link=lambda row: view.narrowed({name: value(row)}, [name]), show=lambda row: named(value(row))
    )


def table(
    view: View,
    name: str,
    columns: Sequence[Column[Item]],
    rows: Sequence[Item],
    *,
    nothing: str = "Nothing in this range.",
    tone: Callable[[Item], str] = lambda row: "",
    download: str | None = None,
    shown_rows: int = _SHOWN_ROWS,
) -> Node:
    """`download` is the URL of the whole list, for a table that shows one page of it."""
    if not rows:
        return empty(nothing)
    head = html.Tr([_heading(column) for column in columns])
    body = [html.Tr([_cell(view, column, row) for column in columns], className=tone(row)) for row in rows[:shown_rows]]
    more = f"The first {shown_rows} of {len(rows):,} rows. " if len(rows) > shown_rows else ""
    file_name = re.sub(r"\W+", "-", name.lower()) + ".csv"
    return html.Div(
        [
            html.Div(
                html.Table([html.Thead(head), html.Tbody(body)], **aria(label=name)), className="scroll", tabIndex=0
            ),
            note(more, html.A("Download CSV", href=download or _csv_link(columns, rows), download=file_name)),
        ]
    )


def _csv_link(columns: Sequence[Column[Item]], rows: Sequence[Item]) -> str:
    values = {column.name: column.value for column in columns if column.value}
    content = b"".join(to_csv(values, [[{name: value(row) for name, value in values.items()} for row in rows]]))
    return f"data:text/csv;base64,{b64encode(content).decode()}"


def _heading(column: Column[Item]) -> Node:
    label = column.label or label_of(column.name)
    content = html.A(f"{label} ↓", href=column.sort, title=column.help) if column.sort else label
    return html.Th(content, scope="col", title=column.help, className="number" if column.unit else None)


def _cell(view: View, column: Column[Item], row: Item) -> Node:
    value = column.value(row) if column.value else None
    if column.show is not None:
        content = column.show(row)
    elif column.unit:
        content = in_unit(value, column.unit)
    elif isinstance(value, datetime):
        content = when(view, value)
    else:
        content = UNKNOWN if value in (None, "") else str(value)
    kind = "number" if column.unit else "time" if isinstance(value, datetime) else None
    href = column.link(row) if column.link else None
    return html.Td(html.A(content, href=href) if href else content, className=kind)
