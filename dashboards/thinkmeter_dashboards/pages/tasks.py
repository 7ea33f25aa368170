"""Each task type's figures, and a list of tasks."""

from dash import html

from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import (
    UNCOSTED,
    Column,
    Node,
    badge,
    card,
    dimension_column,
    field,
    form,
    metric_column,
    option_chooser,
    pager,
    table,
    task_link,
    tiles,
)
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.reads.listings import list_tasks

_BY_TYPE = {
    "tasks": "",
    "task_success_rate": "",
    "cost_per_successful_task": "Cost per success",
    "p50_task_cost_usd": "Median",
    "p95_task_cost_usd": "p95",
    "max_task_cost_usd": "Dearest",
    "calls_per_task": "",
    "retry_cost_usd": "Retries and fallbacks",
    "task_timeout_rate": "With a timeout",
    "human_review_rate": "Reviewed",
}
_ORDERS = {
    "started": "Newest",
    "cost": "Dearest",
    "wasted": "Most wasted",
    "calls": "Most calls",
    "duration": "Longest",
}


def outcome_badge(task: Row) -> Node:
    outcome = badge(task["outcome"] or "running", {"success": "good", "failure": "bad"}.get(task["outcome"], ""))
    return (
        html.Span([outcome, " ", badge(f"review {task['review']}")])
        if task["review"] in ("needed", "done")
        else outcome
    )


def render(view: View) -> list[Node]:
    all_in = {"all_in_cost_per_successful_task": ""} if view.workspace.settings.review_cost_usd else {}
    figures = _BY_TYPE | all_in
    columns = [dimension_column(view, "task_type"), *(metric_column(name, label) for name, label in figures.items())]
    rows = sorted(view.rows(*figures, by=["task_type"]), key=lambda row: -row["tasks"])
    return [
        tiles(
            view,
            "tasks",
            "task_success_rate",
            "cost_per_successful_task",
            *all_in,
            "human_review_rate",
            "retry_cost_usd",
        ),
        card("By task type", table(view, "Task types", columns, rows, shown_rows=20)),
        _list(view),
    ]


def _list(view: View) -> Node:
    order, search, outcome = (view.options.get(name, "") for name in ("order", "search", "outcome"))
    cursor = view.options.get("cursor")
    page = list_tasks(
        view.workspace.store,
        view.query,
        search=search,
        outcome=outcome,
        order=order or "started",
        limit=20,
        cursor=cursor,
    )
    for row in page.rows:
        row["duration_ms"] = (row["ended_at"] - row["started_at"]).total_seconds() * 1000
        row["uncosted_calls"] = sum(row[name] for name in UNCOSTED)
    columns = [
        Column("task_id", "Task", link=task_link),
        Column("started_at", "Started", sort=view.link(order="started")),
        *map(Column, ("task_type", "tenant", "level")),
        Column("outcome", show=outcome_badge),
        Column("calls", unit="count", sort=view.link(order="calls")),
        Column("uncosted_calls", "Without a cost", "count", "Calls that are unpriced or have no usage."),
        Column("duration_ms", "Duration", "ms", sort=view.link(order="duration")),
        Column("wasted_cost_usd", "Wasted", "usd", sort=view.link(order="wasted")),
        Column("cost_usd", "Cost", "usd", sort=view.link(order="cost")),
    ]
    controls = [
        option_chooser(view, "Order", "order", order or "started", _ORDERS),
        option_chooser(view, "Outcome", "outcome", outcome, {"": "Any", "success": "Success", "failure": "Failure"}),
        form("Search", [field("Task id", "search", search)], go=view.link()),
    ]
    listed = table(
        view, "Tasks", columns, page.rows, download=view.api_link("exports/tasks", search=search, outcome=outcome)
    )
    return card("Tasks", listed, pager(view, page.next), action=html.Div(controls, className="menus"))
