"""Each task type's figures, and a list of tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dash import html

from thinkmeter_analysis.words import counted, figure, known_figure, listed
from thinkmeter_dashboards.columns import Column, dimension_column, metric_column, unknown_cost_calls
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import expiry_note, notes_expiry
from thinkmeter_dashboards.groups import groups
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View, address
from thinkmeter_dashboards.widgets import Node, badge, card, explained, note, task_link, tile, tile_row, tiles
from thinkmeter_schema.query.metrics import METRICS, Row, with_left_out
from thinkmeter_schema.reads.sources import Source
from thinkmeter_schema.reads.task_lists import (
    REVIEW_WORDS,
    ListedFigures,
    filters_calls,
    listed_figures,
    review_queue,
    task_list,
    whole_ids,
)
from thinkmeter_schema.rows import Task

_BY_TYPE = {
    "tasks": "",
    "task_success_rate": "",
    "cost_per_successful_task": "Cost per success",
    "p50_task_cost_usd": "Median cost",
    "p95_task_cost_usd": "p95 cost",
    "max_task_cost_usd": "Highest cost, ±1%",
    "calls_per_task": "",
    "retry_cost_usd": "Retries and fallbacks",
    "task_timeout_rate": "With a timeout",
    "human_review_rate": "Sent for review",
}
_OUTCOMES = {"": "Any", "success": "Success", "failure": "Failure"}
_REVIEWS = {"": "Any", **{state: words.capitalize() for state, words in REVIEW_WORDS.items()}, "none": "Not sent"}
_MAIN_CALL = "A task's first call for text or, if it has none, its first call."


def _outcome_alone(task: Task) -> Node:
    return badge(task.outcome or "running", {"success": "good", "failure": "bad"}.get(task.outcome, ""))


def outcome_badge(task: Task) -> Node:
    review = [" ", badge(REVIEW_WORDS[task.review])] if task.review in REVIEW_WORDS else []
    return html.Span([_outcome_alone(task), *review])


_COLUMNS: list[Column[Task]] = [
    Column("task_id", lambda task: task.task_id, "Task", link=task_link),
    Column("started_at", lambda task: task.started_at, "Started", order="started"),
    Column("task_type", lambda task: task.task_type),
    Column("tenant", lambda task: task.tenant),
    Column("outcome", lambda task: task.outcome or "running", show=_outcome_alone),
    Column("review", lambda task: REVIEW_WORDS.get(task.review), help="A dash means that it was not sent for review."),
    Column("calls", lambda task: task.calls, unit="count"),
    Column("duration_ms", lambda task: task.duration_ms, "Duration", "ms", order="duration"),
    Column(
        "wasted_cost_usd",
        lambda task: task.wasted_cost_usd,
        "Wasted",
        "usd",
        METRICS["wasted_cost_usd"].help,
        order="wasted",
        left_out=lambda task: task.unknown_cost_wasted_calls,
    ),
    Column(
        "uncosted_calls",
        lambda task: task.unpriced_calls + task.unknown_usage_calls,
        "Without a cost",
        "count",
        "Calls that are unpriced or have unknown usage. The task's cost leaves them out.",
    ),
    Column("level", lambda task: task.level, help="How much reasoning its first call for text asked for."),
    Column(
        "cost_usd",
        lambda task: task.cost_usd,
        "Cost",
        "usd",
        "Of all its calls.",
        order="cost",
        pinned=True,
        left_out=unknown_cost_calls,
    ),
]
TASK_COLUMNS = {column.name: column for column in _COLUMNS}


def render(view: View) -> list[Node]:
    all_in = {"all_in_cost_per_successful_task": ""} if view.workspace.settings.review_cost_usd else {}
    main = ["tasks", "task_success_rate", "cost_per_successful_task", *all_in, "human_review_rate", "retry_cost_usd"]
    labels, total = _BY_TYPE | all_in, None
    if filters_calls(view.query):
        sums = {name: label for name, label in labels.items() if METRICS[name].of == "tasks"}
        figures = listed_figures(view.reader, view.query, with_left_out(list(sums)))
        by_main_call = view.workspace.total(view.reader.remaining(view.query), *main)
        total = figures.total["tasks"]
        # The list has every task that the usual figures count. If it has no more, those figures are its own.
        if total > by_main_call["tasks"]:
            top = _listed_tiles(view, figures, by_main_call, main)
            return [top, _queue_link(view), _types_card(view, sums, figures.by_type), _list(view, total)]
    return [tiles(view, *main), _queue_link(view), _by_type(view, labels), _list(view, total)]


def _listed_tiles(view: View, figures: ListedFigures, by_main_call: Row, metrics: Sequence[str]) -> Node:
    row = [tile(METRICS[name].label, known_figure(name, figures.total), help=METRICS[name].help) for name in metrics]
    left_out = f" Costs leave out {counted(figures.uncosted_calls, 'call')} without a cost."
    about = note(
        "These figures are of every task in which any call matches the filters, with its whole cost.",
        left_out if figures.uncosted_calls else None,
    )
    known = [name for name in metrics[1:] if by_main_call[name] is not None]
    theirs = listed([f"{METRICS[name].label.lower()} {figure(name, by_main_call[name])}" for name in known])
    elsewhere = note(
        "Other pages count a task only under its ",
        explained("main call", _MAIN_CALL),
        f", and so count {by_main_call['tasks']:,} of these, with {theirs}."
        if by_main_call["tasks"]
        else ", and so count none of these.",
    )
    expired = expiry_note(view) if view.reader.has_expired(view.query.start) else None
    return html.Div([expired, tile_row(*row), about, elsewhere])


def _queue_link(view: View) -> Node:
    if not (waiting := review_queue(view.reader, view.ever).count()):
        return None
    href = address("review", [*view.filters, ("replay", view.options.get("replay"))])
    text = f"{counted(waiting, 'task')} {'needs' if waiting == 1 else 'need'} review"
    return note(html.A(text, href=href), ", counting those from outside this range.")


@notes_expiry
def _by_type(view: View, labels: Mapping[str, str]) -> Node:
    return _types_card(view, labels, groups(view, ["task_type"], list(labels)))


def _types_card(view: View, labels: Mapping[str, str], rows: Sequence[Row] | Source[Row]) -> Node:
    columns = [
        dimension_column(view, "task_type"),
        *(metric_column(name, label, pinned=name == "cost_per_successful_task") for name, label in labels.items()),
    ]
    return card("By task type", table(view, "Task types", columns, rows, order="tasks", page_rows=10))


@notes_expiry
def _list(view: View, total: int | None) -> Node:
    """`total` is how many tasks pass the range and filters, if they have been counted."""
    search, outcome, review = (view.options.get(name, "").strip() for name in ("search", "outcome", "review"))
    is_whole_id = bool(search and whole_ids(view.reader, search))
    tasks = task_list(view.reader, view.ever if is_whole_id else view.query, outcome=outcome, review=review)
    tasks = replace(tasks, total=None if outcome or review else total)
    reach = None
    if is_whole_id:
        reach = note("A whole id is looked for at any time, whatever the range. The filters still apply.")
    elif search and view.range_name != "all":
        reach = note("This searches only the range. ", html.A("Search all time", href=view.link(range="all")), ".")
    menus = [
        option_chooser(view, "Outcome", "outcome", outcome, _OUTCOMES),
        option_chooser(view, "Review", "review", review, _REVIEWS),
    ]
    shown = table(
        view, "Tasks", _COLUMNS, tasks, nothing="No task matches.", order="started", page_rows=20, is_main=True
    )
    return card("Each task", reach, shown, action=html.Div(menus, className="menus"))
