"""The range and filters, the same on every page."""

from dash import html

from thinkmeter_analysis.words import named
from thinkmeter_dashboards.view import RANGES, View
from thinkmeter_dashboards.widgets import Node, aria, chooser, data, field, form, label_of, select
from thinkmeter_schema.query.dimensions import DIMENSIONS, level_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.groups import busiest_groups
from thinkmeter_schema.reads.paging import Slice
from thinkmeter_schema.reads.tasks import tag_dimensions

_MENUS = ("task_type", "model", "level")
_MENU_LENGTH = 100


def filter_bar(view: View) -> Node:
    ranges = {name: (label, view.link(range=name)) for name, label in RANGES.items()}
    if view.range_name == "custom":
        ranges["custom"] = (_period(view), view.link())
    menus = [chooser("Range", view.range_name, ranges), *(_menu(view, name) for name in _MENUS)]
    chips = [
        html.A(
            f"{label_of(name)}: {named(value)} ×", href=view.link(None, {name: None}), className="chip", title="Remove"
        )
        for name, value in view.filters
    ]
    return html.Div(
        [html.Div([*menus, _more(view)], className="menus"), html.Div(chips, className="chips")], role="search"
    )


def _period(view: View) -> str:
    start, end = (moment.astimezone(view.zone) for moment in (view.query.start, view.query.end))
    form = "%d %b %Y" if f"{start:%H%M}{end:%H%M}" == "00000000" else "%d %b %H:%M"
    return f"{start:{form}} to {end:{form}}"


def _menu(view: View, name: str) -> Node:
    # Over all time, which is one read of small rollups and keeps the menu steady while the range changes.
    busiest, _ = busiest_groups(view.reader, Query(group_by=[name], with_replay=True), Slice(0, _MENU_LENGTH))
    chosen = dict(view.filters).get(name, "*")
    values = {value or "" for (value,) in busiest} | {chosen} - {"*"}
    links = {value: (named(value), view.link(None, {name: value})) for value in sorted(values, key=level_order)}
    return chooser(label_of(name), chosen, {"*": ("All", view.link(None, {name: None}))} | links)


def _more(view: View) -> Node:
    start, end = (f"{moment.astimezone(view.zone):%Y-%m-%dT%H:%M}" for moment in (view.query.start, view.query.end))
    names = ["tenant", *(name for name in DIMENSIONS if name != "tenant"), *tag_dimensions(view.reader)]
    add_filter = form(
        "Add filter",
        [
            select("Dimension", "dimension", {name: label_of(name) for name in names}),
            field("Value", "value", list="filter-values", autoComplete="off"),
            html.Datalist(
                id="filter-values",
                **data(source=view.api_link("metrics", metrics="calls", order="calls", limit=200, settled="true")),
            ),
        ],
        go=view.link(),
    )
    dates = [field("From", "from", start, type="datetime-local"), field("To", "to", end, type="datetime-local")]
    panel = html.Div([add_filter, form("Set range", dates, go=view.link(range=None))], className="panel")
    return html.Details([html.Summary("More filters and dates"), panel], **aria(label="More filters and dates"))
