"""The pieces that pages are built from. Text always goes in as a child, so markup in a name stays text."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from dash import dcc, html

from thinkmeter.fields import Work
from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, UNCOSTED
from thinkmeter_analysis.finance.periods import left_out
from thinkmeter_analysis.words import counted, figure
from thinkmeter_dashboards.expiry import expiry_note
from thinkmeter_dashboards.view import ROOT, View
from thinkmeter_schema.query.answers import partial_metrics
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.rows import identity_of

Node = Any


def data(**values: str) -> dict[str, Any]:
    """data-* attributes, which assets/app.js acts on."""
    return {f"data-{name.replace('_', '-')}": value for name, value in values.items()}


def aria(**values: str) -> dict[str, Any]:
    return {f"aria-{name}": value for name, value in values.items()}


def label_of(name: str) -> str:
    return name.replace("_", " ").capitalize() if not name.startswith("tag.") else f"Tag {name[4:]}"


def explained(text: str, help: str | None) -> Node:
    """Shows its definition on hover and on keyboard focus."""
    return html.Span(text, className="explained", tabIndex=0, **data(help=help)) if help else text


def card(title: str, *children: Node, help: str | None = None, wide: bool = False, action: Node = None) -> Node:
    heading = html.Header([html.H2(explained(title, help)), action])
    return html.Section([heading, *children], className="card wide" if wide else "card")


def grid(*cards: Node, pairs: bool = False) -> Node:
    return html.Div([card for card in cards if card is not None], className="grid pairs" if pairs else "grid")


def note(*text: Node) -> Node:
    return html.P(list(text), className="note")


def empty(text: str) -> Node:
    return html.P(text, className="empty")


def code(text: str) -> Node:
    return html.Pre(html.Code(text), tabIndex=0)


def badge(text: str, tone: str = "") -> Node:
    return html.Span(text, className=f"badge {tone}")


def tile(label: str, value: str, detail: str = "", help: str | None = None) -> Node:
    return html.Div(
        [html.Dt(explained(label, help)), html.Dd(value), html.Dd(detail, className="detail")], className="tile"
    )


def tile_row(*tiles: Node) -> Node:
    return html.Dl(list(tiles), className="tiles")


def tiles(view: View, *metrics: str) -> Node:
    """Each figure for the range, with its change from the period before, and what the costs leave out."""
    has_cost = any(METRICS[name].unit == "usd" for name in metrics)
    asked = view.query.ask(*metrics, *(GAP_METRICS if has_cost else ()))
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
        shown.append(tile(metric.label, figure(name, now[name]), detail, metric.help))
    of_costs = [*uncosted(view, now), " ", left_out(view.periods.before_days, before)] if has_cost else []
    about = note(view.periods.sentence, " ", *of_costs)
    # One tile's own line is enough when the others are whole.
    return html.Div([expiry_note(view) if set(metrics) <= set(partial_now) else None, tile_row(*shown), about])


def uncosted(view: View, row: Row) -> list[Node]:
    unpriced, unknown = (row[name] for name in UNCOSTED)
    if not unpriced and not unknown:
        return ["Every call has a cost."]
    return [
        "Costs leave out ",
        html.A(counted(unpriced, "unpriced call"), href=view.link("cost")),
        " and ",
        html.A(f"{counted(unknown, 'call')} without usage", href=view.link("quality")),
        ".",
    ]


def task_link(row: Work) -> str | None:
    return f"{ROOT}task?{urlencode({'id': row.task_id, **identity_of(row)})}" if row.task_id else None


def when(view: View, moment: datetime) -> str:
    return f"{moment.astimezone(view.zone):%Y-%m-%d %H:%M:%S}"


def pager(view: View, cursor: str | None) -> Node:
    first = html.A("First page", href=view.link(), className="button") if view.options.get("cursor") else None
    return html.Div(
        [first, cursor and html.A("Next page", href=view.link(cursor=cursor), className="button")], className="actions"
    )


def chooser(label: str, chosen: str, links: Mapping[str, tuple[str, str]]) -> Node:
    """A menu whose choices are links. `links` maps each choice to its text and URL."""
    options = [html.Option(text, value=href, selected=key == chosen) for key, (text, href) in links.items()]
    return html.Label([html.Span(label), html.Select(options, **data(go="link"))], className="field")


def option_chooser(view: View, label: str, option: str, chosen: str, choices: Mapping[str, str]) -> Node:
    return chooser(label, chosen, {key: (text, view.link(None, {option: key})) for key, text in choices.items()})


def select(label: str, name: str, choices: Mapping[str, str], **attributes: Any) -> Node:
    options = [html.Option(text, value=key) for key, text in choices.items()]
    return html.Label([html.Span(label), html.Select(options, name=name, **attributes)], className="field")


def field(label: str, name: str, value: str = "", **attributes: Any) -> Node:
    return html.Label([html.Span(label), dcc.Input(name=name, value=value, **attributes)], className="field")


def form(button: str, fields: Iterable[Node], **behaviour: str) -> Node:
    """With `go`, it opens that URL with the fields added. With `post`, it sends them to that API route as JSON."""
    status = html.Span(className="status", role="status")
    return html.Form([*fields, html.Button(button, type="submit"), status], className="actions", **data(**behaviour))
