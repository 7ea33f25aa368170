"""The range and filters, the same on every page."""

from dataclasses import replace
from datetime import time, timedelta

import dash_mantine_components as dmc
from dash import html

from thinkmeter_analysis.words import day_in_words, days_from_to, moment_in_words, month_in_words, named
from thinkmeter_dashboards.controls import address_form, chooser, dialog_button, field
from thinkmeter_dashboards.view import RANGES, View
from thinkmeter_dashboards.widgets import Node, aria, data, label_of, notice
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import DIMENSIONS, level_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.tasks import tag_dimensions
from thinkmeter_schema.reads.values import matching_values
from thinkmeter_schema.times import EARLIEST

_USUAL = ("task_type", "model", "level", "tenant")
_MENU_LENGTH = 100


def range_bar(view: View) -> Node:
    """It is there even when the address has a range that cannot be read, since it is the way out."""
    try:
        query, chosen = view.query, view.options.get("month") or view.range_name
    except Invalid:
        query, chosen = None, "custom"
    ranges = {name: (label, view.link(range=name, time=None)) for name, label in RANGES.items()}
    for month in view.months_with_data:
        ranges[month] = month_in_words(month), view.link(month=month, time=None)
    if chosen not in ranges:
        ranges = {chosen: ("Chosen dates", ""), **ranges}
    controls = [*_switches(view), chooser("Range", chosen, ranges, width=160), _dates(view, query)]
    if query and view.range_name == "custom":
        controls.append(html.A("Zoom out", href=_zoomed_out(view), className="button"))
    return html.Div(controls, className="menus range")


def range_in_words(view: View) -> str:
    start, end = (moment.astimezone(view.zone) for moment in (view.query.start, view.query.end))
    is_whole_days = start.time() == end.time() == time() and start < end
    if view.range_name != "custom" and end > view.now:
        return f"{day_in_words(start.date()) if is_whole_days else moment_in_words(start)} to now"
    if is_whole_days:
        return days_from_to(start.date(), end.date() - timedelta(1))
    until = f"{end:%H:%M}" if end.date() == start.date() else moment_in_words(end)
    return f"{moment_in_words(start)} to {until}"


def _switches(view: View) -> list[Node]:
    """What a link has turned on, and the reader can turn off."""
    chips = []
    if view.options.get("time") == "ended":
        chips.append(html.A("By when calls ended ×", href=view.link(time=None), className="chip"))
    if view.ever.with_replay:
        chips.append(html.A("With replay traffic ×", href=view.link(replay=None), className="chip"))
    return chips


def _dates(view: View, query: Query | None) -> Node:
    ends = [view.options.get(name, "") for name in ("from", "to")]
    if query:
        ends = [f"{end.astimezone(view.zone):%Y-%m-%dT%H:%M}" for end in (query.start, query.end)]
    kind = {"type": "datetime-local"}
    fields = [
        field("From", "from", ends[0], inputProps=kind, description=f"In {view.zone.key}"),
        field("To", "to", ends[1], inputProps=kind, description="Up to this time, and not including it"),
    ]
    return dialog_button("Dates", "Choose dates", address_form("Set range", fields, view.link(range=None)))


def _zoomed_out(view: View) -> str:
    start, end = view.query.start, view.query.end
    margin = max(end - start, timedelta(minutes=1))
    return view.link(None, {"from": max(start - margin, EARLIEST), "to": end + margin if end < view.now else end})


def filter_bar(view: View) -> Node:
    shown = list(dict.fromkeys([*_USUAL, *(name for name, _ in view.filters)]))
    others = sorted((name for name in (*DIMENSIONS, *tag_dimensions(view.reader)) if name not in shown), key=label_of)
    all_others = html.Div([_filter(view, name, "dialog") for name in others], className="other-filters")
    more = dialog_button("More filters", "More filters", all_others)
    clear = html.A("Clear filters", href=_unfiltered(view), className="button") if view.filters else None
    menus = [_filter(view, name, "bar") for name in shown]
    return html.Div([*menus, more, clear], className="menus filters", role="search", **aria(label="Filters"))


def _unfiltered(view: View) -> str:
    return view.link(None, {name: None for name, _ in view.filters})


def _filter(view: View, name: str, place: str) -> Node:
    """Its choices are asked for when it is opened, since a dimension may have any number of values."""
    chosen = [_choice(value) for given, value in view.filters if given == name]
    return dmc.MultiSelect(
        id={"filter": name, "place": place},
        label=label_of(name),
        data=chosen,
        value=[choice["value"] for choice in chosen],
        placeholder="All",
        searchable=True,
        nothingFoundMessage="Looking…",
        comboboxProps={"width": 280, "position": "bottom-start"},
        attributes={"inputField": data(filter=name, place=place)},
    )


def _choice(value: str) -> dict[str, str]:
    """A menu cannot hold the empty value, which stands for unknown, so each value has a mark before it."""
    return {"label": named(value), "value": f"={value}"}


def filter_choices(view: View, query: Query, dimension: str, search: str) -> list[dict[str, str]]:
    """Those that the range and the other filters have, and those that are chosen, which a menu would drop."""
    others = replace(query, filters={name: values for name, values in query.filters.items() if name != dimension})
    found = matching_values(view.reader, others, dimension, search, _MENU_LENGTH)
    chosen = [value for name, value in view.filters if name == dimension]
    ordered = sorted(found, key=level_order) if dimension == "level" else found
    return [_choice(value) for value in dict.fromkeys([*ordered, *chosen])]


def nothing_matches(view: View) -> Node:
    if not view.filters or any(view.workspace.total(view.query, "calls", "tasks").values()):
        return None
    wider = [html.A("Look at all time", href=view.link(range="all")), " or "] if view.range_name != "all" else []
    clear = html.A("clear the filters" if wider else "Clear the filters", href=_unfiltered(view))
    return notice("Nothing in this range matches these filters. ", *wider, clear, ".")
