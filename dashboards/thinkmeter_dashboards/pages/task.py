"""One task: why it cost what it did, its calls and its outcome."""

from collections import Counter
from datetime import timedelta
from urllib.parse import urlencode

from dash import html

from thinkmeter.scope import REPLAY
from thinkmeter_analysis.advice.doctor import Diagnosis, diagnose
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.pages.search import task_columns
from thinkmeter_dashboards.pages.task_calls import calls_and_timeline
from thinkmeter_dashboards.pages.task_cost import why_it_cost
from thinkmeter_dashboards.pages.task_outcome import history, outcome_button
from thinkmeter_dashboards.pages.tasks import outcome_badge
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import Redirect, View, address
from thinkmeter_dashboards.widgets import Node, badge, card, grid, label_of, note
from thinkmeter_schema.errors import NotFound
from thinkmeter_schema.query.dimensions import TAG_PREFIX
from thinkmeter_schema.reads.presenting import present
from thinkmeter_schema.reads.search import tasks_named_like
from thinkmeter_schema.reads.task_calls import TaskCalls
from thinkmeter_schema.reads.tasks import AmbiguousTask, find_task
from thinkmeter_schema.rows import Task, hex_trace_id, identity_of
from thinkmeter_schema.times import midnight

_LABELS = ("task_type", "tenant", "team", "user", "policy", "policy_version", "service", "environment")
_MOST_EXAMINED_CALLS = 1000
_CHIP_DAYS = 30


def render(view: View) -> list[Node]:
    if "history" in view.options:
        raise Redirect(view.with_options({"history": None, "outcome-history.cursor": view.options["history"]}))
    tasks = _tasks(view)
    if len(tasks) > 1:
        return [card("Several tasks have this id", table(view, "Candidates", task_columns(lambda task: task), tasks))]
    (task,) = tasks
    calls, timeline = calls_and_timeline(view, task)
    return [
        _heading(view, task),
        *why_it_cost(view, task),
        calls,
        grid(timeline, _findings(view, task), pairs=True),
        history(view, task),
    ]


def _tasks(view: View) -> list[Task]:
    task_id, identity = view.options.get("id", ""), dict(view.filters)
    if not task_id.strip():
        raise Redirect(address("search"))
    try:
        return [find_task(view.reader, task_id, identity)]
    except AmbiguousTask as error:
        return error.candidates
    except NotFound:
        alike = [
            task
            for task in tasks_named_like(view.reader, task_id)
            if all(identity.get(name, value) == value for name, value in identity_of(task).items())
        ]
        if not alike:
            raise
        if len(alike) == 1:
            # The id as it is stored is found by an index, at each refresh.
            raise Redirect(view.with_options({"id": alike[0].task_id})) from None
        return alike


def _heading(view: View, task: Task) -> Node:
    fields = present(task)
    labels = {name: fields[name] for name in _LABELS}
    labels |= {TAG_PREFIX + name: value for name, value in (fields["tags"] or {}).items()}
    chips = [
        html.A(f"{label_of(name)}: {value}", href=_list_up_to(view, task, name, value), className="chip")
        for name, value in labels.items()
        if value
    ]
    audit_link = f"/api/v1/exports/task?{urlencode({'id': task.task_id, **identity_of(task)})}"
    actions = [outcome_button(task), html.A("Export audit record", href=audit_link, className="button")]
    if trace_url := view.workspace.settings.trace_url:
        href = trace_url.replace("{trace_id}", hex_trace_id(task.trace_id))
        actions.append(html.A("Open trace", href=href, className="button", rel="noreferrer"))
    badges = html.Div([outcome_badge(task), *chips], className="menus")
    return card(task.task_id, badges, action=html.Div(actions, className="menus"))


def _list_up_to(view: View, task: Task, name: str, value: str) -> str:
    """The range ends with this task, which is then at the top of the list however old it is."""
    started = task.started_at.astimezone(view.zone)
    first_day = started.date() - timedelta(_CHIP_DAYS - 1)
    start = max(midnight(first_day, view.zone), view.reader.detail_since or midnight(first_day, view.zone))
    end = task.started_at.replace(microsecond=0) + timedelta(seconds=1)
    period = {"from": start.astimezone(view.zone).isoformat(), "to": end.astimezone(view.zone).isoformat()}
    return address("tasks", {name: value, **period} | ({"environment": REPLAY} if task.environment == REPLAY else {}))


def _findings(view: View, task: Task) -> Node:
    found = Counter(
        diagnosis
        for row in TaskCalls(view.reader, task).in_order(0, _MOST_EXAMINED_CALLS)
        for diagnosis in diagnose(row.call)
        if diagnosis.check != "summary" or task.calls == 1
    )
    cut = None
    if task.calls > _MOST_EXAMINED_CALLS:
        cut = note(
            f"These are of the first {_MOST_EXAMINED_CALLS:,} calls. thinkmeter doctor --task examines them all."
        )
    if not found and not cut:
        return None
    columns: list[Column[Diagnosis]] = [
        Column(
            "kind", lambda one: one.level, show=lambda one: badge(one.level, "bad" if one.level == "problem" else "")
        ),
        Column("finding", lambda one: one.message),
        Column("calls", found.__getitem__, unit="count", pinned=True),
    ]
    rows = sorted(found, key=lambda one: (one.level != "problem", -found[one], one.message))
    return card(
        "Doctor's findings",
        table(view, "Findings", columns, rows, nothing="None.", page_rows=3),
        cut,
        help="Checks of settings and counts. A problem is something to change. A note explains what is normal.",
    )
