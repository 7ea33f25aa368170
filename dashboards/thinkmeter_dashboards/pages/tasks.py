"""Each task type's figures, and a list of tasks."""

from dash import html

from thinkmeter_dashboards.columns import Column, dimension_column, metric_column
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, task_link, tiles
from thinkmeter_schema.reads.tasks import list_tasks
from thinkmeter_schema.rows import Task

_BY_TYPE = {
    "tasks": "",
    "task_success_rate": "",
    "cost_per_successful_task": "Cost per success",
    "p50_task_cost_usd": "Median",
    "p95_task_cost_usd": "p95",
    "max_task_cost_usd": "Most expensive",
    "calls_per_task": "",
    "retry_cost_usd": "Retries and fallbacks",
    "task_timeout_rate": "With a timeout",
    "human_review_rate": "Reviewed",
}
_ORDERS = {
    "started": "Newest",
    "cost": "Most expensive",
    "wasted": "Most wasted",
    "calls": "Most calls",
    "duration": "Longest",
}


def outcome_badge(task: Task) -> Node:
    outcome = badge(task.outcome or "running", {"success": "good", "failure": "bad"}.get(task.outcome, ""))
    return html.Span([outcome, " ", badge(f"review {task.review}")]) if task.review in ("needed", "done") else outcome


def render(view: View) -> list[Node]:
    all_in = {"all_in_cost_per_successful_task": ""} if view.workspace.settings.review_cost_usd else {}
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
        _by_type(view, _BY_TYPE | all_in),
        _list(view),
    ]


@notes_expiry
def _by_type(view: View, labels: dict[str, str]) -> Node:
    columns = [dimension_column(view, "task_type"), *(metric_column(name, label) for name, label in labels.items())]
    rows = sorted(view.rows(*labels, by=["task_type"]), key=lambda row: -row["tasks"])
    return card("By task type", table(view, "Task types", columns, rows, page_rows=20))


@notes_expiry
def _list(view: View) -> Node:
    order, search, outcome = (view.options.get(name, "") for name in ("order", "search", "outcome"))
    cursor = view.options.get("cursor")
    page = list_tasks(
        view.reader,
        view.query,
        search=search,
        outcome=outcome,
        order=order or "started",
        limit=20,
        cursor=cursor,
    )
    columns: list[Column[Task]] = [
        Column("task_id", lambda task: task.task_id, "Task", link=task_link),
        Column("started_at", lambda task: task.started_at, "Started", order="started"),
        Column("task_type", lambda task: task.task_type),
        Column("tenant", lambda task: task.tenant),
        Column("level", lambda task: task.level),
        Column("outcome", show=outcome_badge),
        Column("calls", lambda task: task.calls, unit="count", order="calls"),
        Column(
            "uncosted_calls",
            lambda task: task.unpriced_calls + task.unknown_usage_calls,
            "Without a cost",
            "count",
            "Calls that are unpriced or have no usage.",
        ),
        Column("duration_ms", lambda task: task.duration_ms, "Duration", "ms", order="duration"),
        Column("wasted_cost_usd", lambda task: task.wasted_cost_usd, "Wasted", "usd", order="wasted"),
        Column("cost_usd", lambda task: task.cost_usd, "Cost", "usd", order="cost"),
    ]
    controls = [
        option_chooser(view, "Order", "order", order or "started", _ORDERS),
        option_chooser(view, "Outcome", "outcome", outcome, {"": "Any", "success": "Success", "failure": "Failure"}),
    ]
    listed = table(view, "Tasks", columns, page.rows, is_main=True, page_rows=20)
    return card("Tasks", listed, action=html.Div(controls, className="menus"))
