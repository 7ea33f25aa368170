"""One task: why it cost what it did."""

from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from dash import html

from thinkmeter_analysis.advice.doctor import diagnose
from thinkmeter_analysis.words import counted, duration, in_unit
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import dialog_button, field, form, option_chooser, select
from thinkmeter_dashboards.pages.task_calls import call_table, timeline
from thinkmeter_dashboards.pages.tasks import outcome_badge
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, label_of, note, task_link, tile, tile_row, when
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import TAG_PREFIX
from thinkmeter_schema.reads.paging import MAX_PAGE_ROWS
from thinkmeter_schema.reads.presenting import present
from thinkmeter_schema.reads.task_detail import (
    MAX_OFFSET,
    CallView,
    NumberedCall,
    OutcomeEvent,
    count_spans,
    count_wasted_calls,
    task_calls,
    task_history,
)
from thinkmeter_schema.reads.tasks import AmbiguousTask, find_task
from thinkmeter_schema.rows import Task, hex_trace_id, identity_of

PAGE_ROWS = 30
_CALL_VIEWS: dict[CallView, str] = {"time": "All, in order", "cost": "Most expensive first", "wasted": "Only wasted"}
_LABELS = ("task_type", "tenant", "team", "user", "policy", "policy_version", "service", "environment")


def render(view: View) -> list[Node]:
    try:
        task = find_task(view.reader, view.options.get("id", ""), dict(view.filters))
    except AmbiguousTask as error:
        return [_candidates(view, error.candidates)]
    choice: CallView = next((name for name in _CALL_VIEWS if name == view.options.get("show")), "time")
    offset, wasted_calls = _offset(view, "cursor"), count_wasted_calls(view.reader, task)
    shown = task_calls(view.reader, task, choice, offset, PAGE_ROWS)
    controls = [
        *_pager(view, "cursor", wasted_calls if choice == "wasted" else task.calls),
        option_chooser(view, "Show", "show", choice, {str(name): text for name, text in _CALL_VIEWS.items()}),
    ]
    shows_all = len(shown) == task.calls
    return [
        _heading(view, task),
        tile_row(
            tile("Cost", in_unit(task.cost_usd, "usd"), f"Exactly {task.cost_usd:f}" if task.cost_usd else ""),
            tile("Wasted", in_unit(task.wasted_cost_usd, "usd"), counted(wasted_calls, "call")),
            tile("Retries and fallbacks", in_unit(task.retry_cost_usd, "usd")),
            tile(
                "Calls",
                f"{task.calls:,}",
                f"{task.unpriced_calls:,} unpriced, {task.unknown_usage_calls:,} without usage",
            ),
            tile("Duration", duration(task.duration_ms), f"From {when(view, task.started_at)}"),
        ),
        _findings(task, shown if shows_all else task_calls(view.reader, task, "time", 0, MAX_PAGE_ROWS)),
        card("Timeline", *timeline(view, task, shown), action=html.Div(controls, className="menus"))
        if task.calls
        else None,
        card("Calls", call_table(view, task, shown)),
        _outcome(view, task),
    ]


def _candidates(view: View, tasks: list[Task]) -> Node:
    columns: list[Column[Task]] = [
        Column("task_id", lambda task: task.task_id, "Task", link=task_link),
        Column("task_type", lambda task: task.task_type),
        Column("tenant", lambda task: task.tenant),
        Column("environment", lambda task: task.environment),
        Column("started_at", lambda task: task.started_at),
    ]
    return card("Several tasks have this id", table(view, "Candidates", columns, tasks))


def _audit_link(task: Task) -> str:
    return f"/api/v1/exports/task?{urlencode({'id': task.task_id, **identity_of(task)})}"


def _heading(view: View, task: Task) -> Node:
    fields = present(task)
    labels = {name: fields[name] for name in _LABELS}
    labels |= {TAG_PREFIX + name: value for name, value in (fields["tags"] or {}).items()}
    chips = [
        html.A(f"{label_of(name)}: {value}", href=f"/ui/tasks?{urlencode({name: value})}", className="chip")
        for name, value in labels.items()
        if value
    ]
    links = [html.A("Export audit record", href=_audit_link(task), className="button")]
    if trace_url := view.workspace.settings.trace_url:
        href = trace_url.replace("{trace_id}", hex_trace_id(task.trace_id))
        links.append(html.A("Open trace", href=href, className="button", rel="noreferrer"))
    badges = html.Div([outcome_badge(task), *chips], className="menus")
    return card(task.task_id, badges, action=html.Div(links, className="menus"))


def _offset(view: View, option: str) -> int:
    text = view.options.get(option) or "0"
    if not text.isdecimal() or len(text) >= len(str(MAX_OFFSET)):
        raise Invalid(f"{option} must be a number below {MAX_OFFSET:,}")
    return int(text)


def _pager(view: View, option: str, total: int) -> list[Node]:
    """Nothing if one page holds all."""
    first = _offset(view, option)
    buttons = []
    if first:
        buttons.append(html.A("Earlier", href=view.link(None, {option: max(0, first - PAGE_ROWS)}), className="button"))
    if first + PAGE_ROWS < total:
        buttons.append(html.A("Later", href=view.link(None, {option: first + PAGE_ROWS}), className="button"))
    return [note(f"{first + 1:,} to {min(total, first + PAGE_ROWS):,} of {total:,}"), *buttons] if buttons else []


def _findings(task: Task, examined: Sequence[NumberedCall]) -> Node:
    found = Counter(
        (diagnosis.level, diagnosis.message)
        for row in examined
        for diagnosis in diagnose(row.call)
        if diagnosis.check != "summary" or task.calls == 1
    )
    items = [
        html.Li([badge(level, "bad" if level == "problem" else ""), f" {message} ({counted(count, 'call')})"])
        for (level, message), count in sorted(found.items(), reverse=True)[:10]
    ]
    cut = None
    if task.calls > MAX_PAGE_ROWS:
        cut = note(f"Only the first {MAX_PAGE_ROWS:,} calls were examined. thinkmeter doctor --task examines them all.")
    return card("Doctor's findings", html.Ul(items, className="sentences"), cut) if items or cut else None


def _outcome(view: View, task: Task) -> Node:
    columns: list[Column[OutcomeEvent]] = [
        Column("at", lambda event: event.at, "When"),
        Column("service", lambda event: event.service),
        Column("by", lambda event: event.by),
        Column("outcome", lambda event: event.outcome),
        Column("review", lambda event: event.review),
        Column("score", lambda event: event.score),
        Column("error_type", lambda event: event.error_type),
        Column("note", lambda event: event.note),
    ]
    fields = [
        select("Outcome", "outcome", {"": "Keep", "success": "Success", "failure": "Failure"}),
        select("Review", "review", {"": "Keep", "needed": "Needed", "done": "Done", "none": "None"}),
        field("Score", "score"),
        field("Note", "note"),
    ]
    path = f"/api/v1/tasks/{quote(task.task_id, safe='')}/outcome?{urlencode(identity_of(task))}"
    events = task_history(view.reader, task, _offset(view, "history"), PAGE_ROWS)
    history = table(view, "Outcome history", columns, events, nothing="The outcome was inferred from the trace.")
    pager = _pager(view, "history", count_spans(view.reader, task).history)
    cut = note("The CSV has this page. The audit record has the whole history.") if pager else None
    return card(
        "Outcome",
        history,
        cut,
        dialog_button("Record an outcome", "Record an outcome", form("Record", fields, post=path, done="Recorded.")),
        action=html.Div(pager, className="menus"),
    )
