"""Tables. The address holds each one's order, search and page, and the browser gets only the rows that it shows."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import dash_ag_grid as dag
import dash_mantine_components as dmc
from dash import html
from dash.development.base_component import Component

from thinkmeter_analysis.tabular.sheets import to_csv
from thinkmeter_analysis.words import as_far_as_known, counted, dollars_alike, in_unit
from thinkmeter_dashboards.columns import Column, Item, WholeList, as_text
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, aria, data, empty, help_of, label_of, to_json
from thinkmeter_schema.reads.sources import Part, Source, Wanted

# Widths are estimated here, since measuring them in the browser draws each table twice.
_LETTER_PX, _PADDING_PX = 6.9, 22
_NARROWEST_PX, _WIDEST_PX, _WIDEST_PINNED_PX = 70, 250, 150
_GRID = {
    "domLayout": "autoHeight",
    "rowHeight": 33,
    "animateRows": False,
    "suppressMultiSort": True,
    "suppressMovableColumns": True,
    "suppressFieldDotNotation": True,
    "tooltipShowDelay": 300,
    # With these, text can be copied and found, and Tab goes from link to link as it does on the rest of the page.
    "enableCellTextSelection": True,
    "ensureDomOrder": True,
    "suppressColumnVirtualisation": True,
    "suppressCellFocus": True,
}
_LISTENERS = {
    "sortChanged": ["sortOnServer(params)"],
    **{event: ["pinIfNarrow(params)"] for event in ("firstDataRendered", "gridSizeChanged", "newColumnsLoaded")},
}
_EVERY_COLUMN = {
    "cellRenderer": "Cell",
    "cellDataType": False,
    "wrapHeaderText": True,
    "autoHeaderHeight": True,
    # The rows arrive sorted.
    "comparator": {"function": "keepOrder"},
    "suppressKeyboardEvent": {"function": "true"},
}


@dataclass(frozen=True)
class _Options:
    """A table's part of the address."""

    view: View
    prefix: str

    def get(self, name: str) -> str:
        return self.view.options.get(self.prefix + name, "")

    def link(self, **changes: str | None) -> str:
        changed = {"cursor": None, **changes}
        return self.view.with_options({self.prefix + name: value for name, value in changed.items()})


def table(
    view: View,
    name: str,
    columns: Sequence[Column[Item]],
    rows: Sequence[Item] | Source[Item],
    *,
    nothing: str = "Nothing in this range.",
    tone: Callable[[Item], str] = lambda row: "",
    page_rows: int = 15,
    order: str = "",
    is_descending: bool = True,
    is_main: bool = False,
) -> Node:
    """`order` is that of the rows until the reader chooses one.

    In the address, the options of a page's main table are `order`, `direction`, `search` and `cursor`. Those of other
    tables begin with the table's name.
    """
    key = re.sub(r"\W+", "-", name.lower())
    options = _Options(view, "" if is_main else f"{key}.")
    source = WholeList(view, columns, rows) if isinstance(rows, Sequence) else rows
    if any(column.order_name == options.get("order") for column in columns):
        order, is_descending = options.get("order"), options.get("direction") != "up"
    wanted = Wanted(order, is_descending, options.get("search").strip(), options.get("cursor") or None, page_rows)
    view.downloads[key] = lambda: _csv(columns, source, wanted)
    part = source.part(wanted)
    if not part.total and not wanted.search:
        return empty(nothing)
    download = html.A("Download CSV", href=view.with_options({"table": key}, f"_csv/{view.page}"))
    tools = html.Div([_search(name, options), html.Span(_count(part), className="count"), download], className="tools")
    listed = _grid(view, key, columns, part.rows, tone, options, wanted) if part.rows else empty("No row matches.")
    return html.Div([tools, listed, _pager(name, options, part)], className="table", role="group", **aria(label=name))


def _csv(columns: Sequence[Column[Item]], source: Source[Item], wanted: Wanted) -> Iterator[bytes]:
    values = {column.name: column.value for column in columns if column.value}
    # A number in a file cannot say "at least".
    values |= {f"calls_left_out_of_{column.name}": column.left_out for column in columns if column.left_out}
    chunks = source.chunks(wanted)
    return to_csv(values, ([{name: value(row) for name, value in values.items()} for row in rows] for rows in chunks))


def _search(name: str, options: _Options) -> Node:
    return dmc.TextInput(
        value=options.get("search"),
        placeholder="Search",
        size="xs",
        debounce=True,
        inputProps={"type": "search", **aria(label=f"Search {name}"), **data(table=options.prefix)},
    )


def _count(part: Part[Item]) -> str:
    if len(part.rows) in (0, part.total):
        return counted(part.total, "row")
    return f"{part.skipped + 1:,} to {part.skipped + len(part.rows):,} of {part.total:,}"


def _pager(name: str, options: _Options, part: Part[Item]) -> Node:
    if part.previous is None and part.next is None:
        return None
    links = {
        "First": None if part.previous is None else options.link(),
        "Previous": None if part.previous is None else options.link(cursor=part.previous),
        "Next": None if part.next is None else options.link(cursor=part.next),
        "Last": None if part.last is None else options.link(cursor=part.last),
    }
    buttons = [
        html.A(text, href=href, className="button", role="link", **aria(disabled="false" if href else "true"))
        for text, href in links.items()
    ]
    return html.Nav(buttons, className="pager", **aria(label=f"Pages of {name}"))


def _grid(
    view: View,
    key: str,
    columns: Sequence[Column[Item]],
    rows: Sequence[Item],
    tone: Callable[[Item], str],
    options: _Options,
    wanted: Wanted,
) -> Node:
    cells: list[dict[str, Any]] = [{"id": str(place), "tone": tone(row)} for place, row in enumerate(rows)]
    definitions = []
    for column in columns:
        contents, field = _contents(view, column, rows), f"cell:{column.name}"
        for of_row, row, content in zip(cells, rows, contents, strict=True):
            of_row[field] = {"content": content, "href": column.link(row) if column.link else None}
            if column.value is None:
                # Otherwise a refresh can put another row's action under the keyboard's focus.
                of_row["id"] += f" {zlib.crc32(to_json(content))}"
        is_time = column.value is not None and isinstance(column.value(rows[0]), datetime)
        definitions.append(
            {"field": field} | _look(column, contents, wanted) | _sorting(column, is_time, options, wanted)
        )
    # The figure that sorts is the one that the reader came for. A phone has room for two.
    sorting = [column for column in columns if column.unit and column.order_name == wanted.order]
    pinned = list(dict.fromkeys(f"cell:{one.name}" for one in (*(one for one in columns if one.pinned), *sorting)))[:2]
    return dag.AgGrid(
        id=f"table-{key}",
        columnDefs=definitions,
        rowData=cells,
        getRowId="params.data.id",
        # Unlike getRowClass, a rule takes its class off again when the row gets other data.
        rowClassRules={"bad": "params.data.tone === 'bad'"},
        defaultColDef=_EVERY_COLUMN,
        dashGridOptions=_GRID | {"context": {"id": f"table-{key}", "pinned": pinned}},
        eventListeners=_LISTENERS,
    )


def _contents(view: View, column: Column[Item], rows: Sequence[Item]) -> Sequence[Node]:
    if column.show is not None:
        return [column.show(row) for row in rows]
    values = [column.value(row) if column.value else None for row in rows]
    if column.unit == "usd":
        left_out = [column.left_out(row) if column.left_out else 0 for row in rows]
        return list(map(as_far_as_known, dollars_alike(values), values, left_out))
    return [in_unit(value, column.unit) if column.unit else as_text(view, value) for value in values]


def _look(column: Column[Item], contents: Sequence[Node], wanted: Wanted) -> dict[str, Any]:
    label = column.label or label_of(column.name)
    # A heading may wrap once, and needs room for its arrow.
    heading_letters = max(*map(len, label.split()), len(label) * 0.6) + 2 * (column.order_name == wanted.order)
    # A pinned column cannot stretch, so it has room to spare for wide letters.
    letters = max(heading_letters, *map(_letters, contents)) + column.pinned
    needed_px = max(round(letters * _LETTER_PX + _PADDING_PX), _NARROWEST_PX)
    width_px = min(needed_px, column.wraps_at_px or (_WIDEST_PINNED_PX if column.pinned else _WIDEST_PX))
    may_wrap = needed_px > width_px or not all(isinstance(content, str) for content in contents)
    help = column.help or help_of(column.name)
    look = {"headerName": label, "headerTooltip": help, "wrapText": may_wrap, "autoHeight": may_wrap}
    size = {"minWidth": width_px, "initialWidth": width_px, "flex": needed_px}
    return look | size | ({"type": "rightAligned"} if column.unit else {})


def _letters(content: Node) -> int:
    """In its longest line, with a few for the edges of each badge or button."""
    if isinstance(content, Component):
        edges = 3 if isinstance(content, html.Button | html.Span) else 0
        return _letters(getattr(content, "children", None) or "") + edges
    if isinstance(content, list):
        return sum(map(_letters, content))
    return max(map(len, str(content or "").split("\n")))


def _sorting(column: Column[Item], is_time: bool, options: _Options, wanted: Wanted) -> dict[str, Any]:
    if column.value is None:
        return {"sortable": False}
    order = column.order_name
    return {
        "sort": ("desc" if wanted.is_descending else "asc") if order == wanted.order else None,
        "sortingOrder": ["desc", "asc"] if column.unit or is_time else ["asc", "desc"],
        "context": {
            "asc": options.link(order=order, direction="up"),
            "desc": options.link(order=order, direction=None),
        },
    }
