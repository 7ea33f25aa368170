"""Two policy versions or levels side by side."""

import math
from dataclasses import fields

from dash import html

from thinkmeter_analysis.policies.comparison import ALL_IN_COST, SUCCESS, Estimates
from thinkmeter_analysis.policies.conclusion import BETTER, WORSE, Measure
from thinkmeter_analysis.policies.figures import interval_and_size, shown
from thinkmeter_analysis.policies.side_by_side import SideBySide, estimates_by_level, side_by_side
from thinkmeter_analysis.policies.sides import Choice, Side
from thinkmeter_analysis.policies.versions import PolicyVersion, policy_versions
from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.words import UNKNOWN, named
from thinkmeter_dashboards import charts, colours
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, empty, explained, grid, note
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.paging import slice_at

_BY = {"policy_version": "Policy versions", "level": "Levels"}
_OPTIONS = [field.name for field in fields(Choice)]
_NO_CHOICE = dict.fromkeys(_OPTIONS)
_TONES = {BETTER: "good", WORSE: "bad"}
_LISTED_VERSIONS = 50


@notes_expiry
def render(view: View) -> list[Node]:
    query = view.query
    try:
        choice = Choice(**{name: view.options.get(name, "") for name in _OPTIONS})
        found = side_by_side(view.workspace, query, choice)
    except (Invalid, NotFound) as error:
        # The choice stays in the address when the range or a filter changes, and may then no longer fit.
        again = html.A("Compare what there is", href=view.link(None, _NO_CHOICE))
        return [card("Side by side", empty(str(error)), note(again)), _versions(view, query)]
    if found.task_type is None:
        return [card("Side by side", empty(found.sentence)), _versions(view, Query())]
    query = query.where({"task_type": found.task_type})
    compared = query if found.environment is None else query.where({"environment": found.environment})
    return [
        html.P(
            "Production traffic is not a controlled experiment: the two sides may have had different "
            "work. To hold all else fixed, use thinkmeter replay.",
            className="notice",
        ),
        _side_by_side(view, found.task_type, found),
        grid(
            _cost_against_success(view, estimates_by_level(view.workspace, compared)),
            _versions(view, query),
            pairs=True,
        ),
    ]


def _with_interval(metric: str, estimate: Estimate | None) -> Node:
    if estimate is None:
        return UNKNOWN
    return [html.Strong(shown(metric, estimate)), html.Div(interval_and_size(metric, estimate), className="lines")]


def _heading(side: Side, task_type: str) -> str:
    label = side.label(task_type)
    return label[0].upper() + label[1:]


def _side_by_side(view: View, task_type: str, found: SideBySide) -> Node:
    def side_column(place: str, side: Side) -> Column[Measure]:
        return Column(
            f"{place}_value",
            lambda row: (estimate := getattr(row, place)) and estimate.value,
            _heading(side, task_type),
            show=lambda row: _with_interval(row.metric, getattr(row, place)),
        )

    def metric(row: Measure) -> Node:
        return explained(METRICS[row.metric].label, METRICS[row.metric].help)

    def judged(row: Measure) -> Node:
        return badge(row.verdict, _TONES.get(row.effect or "", ""))

    columns: list[Column[Measure]] = [Column("metric", lambda row: row.metric, show=metric)]
    columns += [side_column(place, side) for place, side in (("first", found.first), ("second", found.second)) if side]
    kinds = {by: (text, view.link(None, _NO_CHOICE, by=by, task_type=task_type)) for by, text in _BY.items()}
    menus = [chooser("Compare", found.by or "", kinds)]
    if found.first and found.second:
        columns.append(
            Column("verdict", lambda row: row.verdict, f"{_heading(found.second, task_type)} is", show=judged)
        )
        menus += _side_menus(view, task_type, found, found.first, found.second)
    return card(
        task_type,
        table(view, "Comparison", columns, found.measures),
        note("Under each figure are its 95% interval and its sample size. ", found.left_out),
        html.P(html.Strong(found.sentence), id="conclusion", style={"overflowWrap": "anywhere"}),
        action=html.Div(menus, className="menus"),
    )


def _side_menus(view: View, task_type: str, found: SideBySide, first: Side, second: Side) -> list[Node]:
    """Choosing the side that the other menu has swaps the two."""

    def choice(side: Side, new_first: Side, new_second: Side) -> tuple[str, str]:
        options = {"first": named(new_first.name), "first_policy": new_first.policy}
        options |= {"second": named(new_second.name), "second_policy": new_second.policy}
        return _heading(side, task_type), view.link(None, options, by=found.by, task_type=task_type)

    firsts = {str(side): choice(side, side, first if side == second else second) for side in found.sides}
    seconds = {str(side): choice(side, second if side == first else first, side) for side in found.sides}
    return [chooser("First", str(first), firsts), chooser("Second", str(second), seconds)]


def _cost_against_success(view: View, levels: dict[str, Estimates]) -> Node:
    def error_bar(estimate: Estimate, colour: str) -> charts.Trace:
        return {
            "array": [estimate.high - estimate.value],
            "arrayminus": [estimate.value - estimate.low],
            "color": colour,
        }

    traces = [
        {
            "type": "scatter",
            "mode": "markers+text",
            "x": [cost.value],
            "y": [success.value],
            "text": [charts.text(level)],
        }
        | {
            "textposition": "top right",
            "marker": {"size": 11, "color": colour},
            "cliponaxis": False,
            "hoverinfo": "x+y+text",
        }
        | {
            "error_x": error_bar(cost, colour),
            "error_y": error_bar(success, colour),
            "customdata": [view.link("tasks", level=level)],
        }
        for level, figures in levels.items()
        if (cost := figures[ALL_IN_COST]) and math.isfinite(cost.high) and (success := figures[SUCCESS])
        for colour in [colours.level_colour(level)]
    ]
    xaxis = charts.AXES["usd"] | {"title": {"text": METRICS[ALL_IN_COST].label}, "rangemode": "tozero"}
    yaxis = charts.AXES["ratio"] | {"title": {"text": "Success rate"}, "rangemode": "normal"}
    title = "Cost against success, by level"
    chart = charts.graph(
        "cost-success", traces, title, height=280, xaxis=xaxis, yaxis=yaxis, margin={"l": 8, "r": 50, "t": 20, "b": 8}
    )
    about = "The bars are 95% intervals. A level is left out if its full cost is not known."
    return card(title, chart if traces else empty("No finished tasks with a known cost."), help=about)


def _versions(view: View, query: Query) -> Node:
    found = policy_versions(view.workspace, query, slice_at(view.options.get("cursor"), _LISTED_VERSIONS))

    def content(row: PolicyVersion) -> Node:
        if row.changes is None:
            lines = [f"{name} = {value}" for name, value in row.definition.items()]
        else:
            lines = [f"{name}: {named(change.before)} → {named(change.after)}" for name, change in row.changes.items()]
        return html.Div("\n".join(lines) or "no change", className="lines")

    def version(row: PolicyVersion) -> Node:
        return [row.policy_version, " ", badge("same version, other content", "bad") if row.conflict else None]

    columns: list[Column[PolicyVersion]] = [
        Column("policy", lambda row: row.policy),
        Column("policy_version", lambda row: row.policy_version, "Version", show=version),
        Column("first_used_at", lambda row: row.first_used_at, "First used"),
        Column("changes", lambda row: row.changes, "Content, or what changed", show=content),
    ]
    nothing = "Pass a Policy to thinkmeter.task() and its versions appear here."
    more = [note(found.left_out)] if found.left_out else []
    return card("Policy versions", table(view, "Policy versions", columns, found.rows, nothing=nothing), *more)
