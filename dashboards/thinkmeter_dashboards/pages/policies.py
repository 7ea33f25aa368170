"""Two policy versions or levels side by side."""

import math

from dash import html

from thinkmeter_analysis.policies.comparison import COMPARED, TOO_FEW, Estimates, estimates, policy_versions, verdict
from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.words import UNKNOWN, figure, named
from thinkmeter_dashboards import charts
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import (
    Column,
    Node,
    badge,
    card,
    chooser,
    empty,
    explained,
    grid,
    note,
    option_chooser,
    table,
)
from thinkmeter_schema.query.dimensions import level_order, version_order
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query

_BY = {"policy_version": "Policy versions", "level": "Levels"}
_HIGHER_IS_BETTER = ("task_success_rate", "mean_score")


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
    found = {named(key[0]): figures for key, figures in estimates(view.workspace, query.ask(by=[by])).items()}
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
    rows: list[Row] = [
        {
            "metric": metric,
            "verdict": verdict(metric, sides[first][metric], sides[second][metric]) if first != second else TOO_FEW,
        }
        | {
            f"{side}_{part}": getattr(sides[name][metric], part, None)
            for side, name in (("first", first), ("second", second))
            for part in Estimate._fields
        }
        for metric in COMPARED
    ]

    def judged(row: Row) -> Node:
        is_better = (row["verdict"] == "higher") == (row["metric"] in _HIGHER_IS_BETTER)
        return badge(row["verdict"], ("good" if is_better else "bad") if row["verdict"] in ("higher", "lower") else "")

    label = {name: f"Version {name}" if by == "policy_version" else name.capitalize() for name in names}
    columns = [
        Column("metric", show=lambda row: explained(METRICS[row["metric"]].label, METRICS[row["metric"]].help)),
        Column(
            "first_value", label[first], show=lambda row: _with_interval(row["metric"], sides[first][row["metric"]])
        ),
        Column(
            "second_value", label[second], show=lambda row: _with_interval(row["metric"], sides[second][row["metric"]])
        ),
        Column("verdict", f"{label[second]} is", show=judged),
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
    return card(task_type, table(view, "Comparison", columns, rows), about, action=html.Div(menus, className="menus"))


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
        row
        for row in policy_versions(view.workspace)
        if policies is None or row["policy"] in policies or row["conflict"]
    ]

    def content(row: Row) -> Node:
        lines = [f"{name} = {value}" for name, value in row["definition"].items()]
        if row["changes"] is not None:
            lines = [
                f"{name}: {named(before)} → {named(after)}" for name, (before, after) in row["changes"].items()
            ] or ["no change"]
        return html.Div("\n".join(lines), className="lines")

    version = Column(
        "policy_version",
        "Version",
        show=lambda row: [
            row["policy_version"],
            " ",
            badge("same version, other content", "bad") if row["conflict"] else None,
        ],
    )
    columns = [
        Column("policy"),
        version,
        Column("first_used_at", "First used"),
        Column("changes", "Content, or what changed", show=content),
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
