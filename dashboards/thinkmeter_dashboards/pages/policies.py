"""Two policy versions or levels side by side."""

import math

from dash import html

from thinkmeter_analysis.policies.comparison import (
    COMPARED,
    TOO_FEW,
    Estimates,
    PolicyVersion,
    estimates,
    policy_versions,
    verdict,
)
from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.words import UNKNOWN, figure, named
from thinkmeter_dashboards import charts
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import Column, table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, chooser, empty, explained, grid, note, option_chooser
from thinkmeter_schema.query.dimensions import level_order, version_order
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.query.query import Query

_BY = {"policy_version": "Policy versions", "level": "Levels"}
_HIGHER_IS_BETTER = ("task_success_rate", "mean_score")


@notes_expiry
def render(view: View) -> list[Node]:
    rows = [row for row in view.rows("tasks", by=("task_type", "policy_version")) if row["task_type"]]
    if not rows:
        return [card("Side by side", empty("No tasks in this range.")), _versions(view, None)]
    # By default, the busiest task type that has something to compare.
    kinds = [row["task_type"] for row in rows]
    task_type = max(rows, key=lambda row: (kinds.count(row["task_type"]) > 1, row["tasks"]))["task_type"]
    query = view.query.where({"task_type": task_type})
    by = (
        view.options.get("by")
        if view.options.get("by") in _BY
        else "policy_version"
        if kinds.count(task_type) > 1
        else "level"
    )
    by_level = _estimates(view, query, "level")
    return [
        html.P(
            "Production traffic is not a controlled experiment: the two sides may have had different "
            "work. To hold all else fixed, use thinkmeter replay.",
            className="notice",
        ),
        _side_by_side(
            view, task_type, by or "", by_level if by == "level" else _estimates(view, query, "policy_version")
        ),
        grid(
            _cost_against_success(view, by_level),
            _versions(view, {row["policy"] for row in view.workspace.rows(query.ask("calls", by=["policy"]))}),
            pairs=True,
        ),
    ]


def _estimates(view: View, query: Query, by: str) -> dict[str, Estimates]:
    found = {named(value): figures for (value,), figures in estimates(view.workspace, query.ask(by=[by])).items()}
    return {
        name: found[name]
        for name in (sorted(found, key=level_order) if by == "level" else sorted(found, key=version_order))
    }


def _with_interval(metric: str, estimate: Estimate | None) -> Node:
    if estimate is None:
        return UNKNOWN
    high = "unknown" if math.isinf(estimate.high) else figure(metric, estimate.high)
    detail = html.Div(f"{figure(metric, estimate.low)} to {high}, n = {estimate.size:,}", className="lines")
    return [html.Strong(figure(metric, estimate.value)), detail]


def _side_by_side(view: View, task_type: str, by: str, sides: dict[str, Estimates]) -> Node:
    names = list(sides)
    second = view.options["second"] if view.options.get("second") in sides else names[-1]
    first = view.options["first"] if view.options.get("first") in sides else names[names.index(second) - 1]
    label = {name: f"Version {name}" if by == "policy_version" else name.capitalize() for name in names}

    def side(column: str, name: str) -> Column[str]:
        found = sides[name]
        return Column(
            column,
            lambda metric: (estimate := found[metric]) and estimate.value,
            label[name],
            show=lambda metric: _with_interval(metric, found[metric]),
        )

    def judge(metric: str) -> str:
        return verdict(metric, sides[first][metric], sides[second][metric]) if first != second else TOO_FEW

    def judged(metric: str) -> Node:
        words = judge(metric)
        is_better = (words == "higher") == (metric in _HIGHER_IS_BETTER)
        return badge(words, ("good" if is_better else "bad") if words in ("higher", "lower") else "")

    columns: list[Column[str]] = [
        Column("metric", str, show=lambda metric: explained(METRICS[metric].label, METRICS[metric].help)),
        side("first_value", first),
        side("second_value", second),
        Column("verdict", judge, f"{label[second]} is", show=judged),
    ]
    menus = [
        chooser("Compare", by, {key: (text, view.link(by=key, first=None, second=None)) for key, text in _BY.items()}),
        option_chooser(view, "First", "first", first, label),
        option_chooser(view, "Second", "second", second, label),
    ]
    about = note(
        "Under each figure are its 95% interval and its sample size."
        + " Only one was used in this range." * (len(names) < 2)
    )
    return card(
        task_type, table(view, "Comparison", columns, COMPARED), about, action=html.Div(menus, className="menus")
    )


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
        if (cost := figures["cost_per_successful_task"]) and (success := figures["task_success_rate"])
        for colour in [charts.level_colour(level)]
    ]
    xaxis = charts.AXES["usd"] | {"title": {"text": "Cost per successful task"}, "rangemode": "tozero"}
    yaxis = charts.AXES["ratio"] | {"title": {"text": "Success rate"}, "rangemode": "normal"}
    title = "Cost against success, by level"
    chart = charts.graph(
        "cost-success", traces, title, height=280, xaxis=xaxis, yaxis=yaxis, margin={"l": 8, "r": 50, "t": 20, "b": 8}
    )
    return card(title, chart if traces else empty("No finished tasks with a cost."), help="The bars are 95% intervals.")


def _versions(view: View, policies: set[str] | None) -> Node:
    rows = [
        row for row in policy_versions(view.workspace) if policies is None or row.policy in policies or row.conflict
    ]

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
    return card(
        "Policy versions",
        table(
            view,
            "Policy versions",
            columns,
            rows,
            nothing="Pass a Policy to thinkmeter.task() and its versions appear here.",
            shown_rows=15,
        ),
    )
