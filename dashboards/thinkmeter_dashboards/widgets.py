"""The pieces that pages are built from. Text always goes in as a child, so markup in a name stays text."""

from datetime import datetime
from typing import Any

import dash_mantine_components as dmc
import msgspec
from dash import html

from thinkmeter.fields import Work
from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, UNCOSTED
from thinkmeter_analysis.finance.periods import left_out
from thinkmeter_analysis.words import AT_LEAST, counted, known_figure
from thinkmeter_dashboards.expiry import expiry_note
from thinkmeter_dashboards.view import View, address
from thinkmeter_schema.query.answers import partial_metrics
from thinkmeter_schema.query.dimensions import DIMENSIONS
from thinkmeter_schema.query.metrics import METRICS, Row, with_left_out
from thinkmeter_schema.rows import identity_of

Node = Any


def to_json(node: Node) -> bytes:
    return msgspec.json.encode(node, enc_hook=lambda component: component.to_plotly_json())


def data(**values: str) -> dict[str, Any]:
    """data-* attributes, which the scripts in assets/ act on."""
    return {f"data-{name.replace('_', '-')}": value for name, value in values.items()}


def aria(**values: str) -> dict[str, Any]:
    return {f"aria-{name}": value for name, value in values.items()}


def label_of(name: str) -> str:
    if name in DIMENSIONS:
        return DIMENSIONS[name].label
    return name.replace("_", " ").capitalize() if not name.startswith("tag.") else f"Tag {name[4:]}"


def help_of(name: str) -> str | None:
    return DIMENSIONS[name].help if name in DIMENSIONS else None


def explained(text: str, help: str | None) -> Node:
    """Shows its definition on hover, on keyboard focus and on a touch."""
    if not help:
        return text
    return dmc.Tooltip(
        html.Span(text, className="explained", tabIndex=0),
        label=help,
        multiline=True,
        maw=300,
        events={"hover": True, "focus": True, "touch": True},
        boxWrapperProps={"component": "span"},
    )


def card(title: str, *children: Node, help: str | None = None, wide: bool = False, action: Node = None) -> Node:
    heading = html.Header([html.H2(explained(title, help)), action])
    return html.Section([heading, *children], className="card wide" if wide else "card")


def grid(*cards: Node, pairs: bool = False) -> Node:
    return html.Div([card for card in cards if card is not None], className="grid pairs" if pairs else "grid")


def note(*text: Node) -> Node:
    return html.P(list(text), className="note")


def notice(*text: Node, is_warning: bool = False) -> Node:
    kind, role = ("notice warning", "alert") if is_warning else ("notice", "status")
    return html.P(list(text), className=kind, role=role)


def empty(text: str) -> Node:
    return html.P(text, className="empty")


def code(text: str) -> Node:
    return html.Pre(html.Code(text), tabIndex=0)


def copyable(text: str) -> Node:
    button = dmc.CopyButton("Copy", value=text, copiedChildren="Copied", size="compact-xs", variant="default")
    return html.Div([code(text), button], className="copyable")


def badge(text: str, tone: str = "") -> Node:
    return html.Span(text, className=f"badge {tone}")


def tile(label: str, value: str, detail: str = "", help: str | None = None) -> Node:
    shown: Node = [html.Small(AT_LEAST), value.removeprefix(AT_LEAST)] if value.startswith(AT_LEAST) else value
    return html.Div(
        [html.Dt(explained(label, help)), html.Dd(shown), html.Dd(detail, className="detail")], className="tile"
    )


def tile_row(*tiles: Node) -> Node:
    return html.Dl(list(tiles), className="tiles")


def tiles(view: View, *metrics: str) -> Node:
    """Each figure for the range, with its change from the period before, and what the costs leave out."""
    has_cost = any(METRICS[name].unit == "usd" for name in metrics)
    asked = view.query.ask(*with_left_out(metrics), *(GAP_METRICS if has_cost else ()))
    now, before = (view.workspace.total(query, *asked.metrics) for query in (view.query, view.previous))
    partial_now = partial_metrics(view.reader, asked)
    partial_before = partial_metrics(view.reader, view.previous.ask(*metrics))
    shown = []
    for name in metrics:
        metric = METRICS[name]
        if name in partial_now:
            detail = "without expired calls"
        elif name in partial_before:
            detail = "earlier calls have expired"
        else:
            detail = view.periods.change(name, before, now)
        value = known_figure(name, now)
        shown.append(tile(metric.label, value, detail, metric.help))
    of_costs = [*uncosted(view, now), " ", left_out(view.periods.before_days, before)] if has_cost else []
    about = note(view.periods.sentence, " ", *of_costs)
    # One tile's own line is enough when the others are whole.
    return html.Div([expiry_note(view) if set(metrics) <= set(partial_now) else None, tile_row(*shown), about])


def uncosted(view: View, row: Row) -> list[Node]:
    unpriced, unknown = (row[name] for name in UNCOSTED)
    if not unpriced and not unknown:
        return ["Every call has a cost."]
    replay = "true" if view.query.with_replay else None
    of_price = html.A(counted(unpriced, "unpriced call"), href=view.link("cost"))
    of_usage = html.A(f"{counted(unknown, 'call')} with unknown usage", href=view.link("quality", replay=replay))
    links = [of_price, " and ", of_usage] if unpriced and unknown else [of_price if unpriced else of_usage]
    return ["Costs leave out ", *links, "."]


def task_link(row: Work) -> str | None:
    return address("task", {"id": row.task_id, **identity_of(row)}) if row.task_id else None


def when(view: View, moment: datetime) -> str:
    return f"{moment.astimezone(view.zone):%Y-%m-%d %H:%M:%S}"
