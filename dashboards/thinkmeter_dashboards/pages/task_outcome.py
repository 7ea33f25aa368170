"""A task's outcome: its history, and a dialog to record one."""

from urllib.parse import quote, urlencode

from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import dialog_button, field, form, select
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, note
from thinkmeter_schema.reads.task_detail import OutcomeEvent, TaskHistory
from thinkmeter_schema.rows import Task, identity_of

_KEEP = "Leave as it is"


def outcome_route(task: Task) -> str:
    return f"/api/v1/tasks/{quote(task.task_id, safe='')}/outcome?{urlencode(identity_of(task))}"


def outcome_button(task: Task) -> Node:
    fields = [
        select("Outcome", "outcome", {"": _KEEP, "success": "Success", "failure": "Failure"}),
        select("Review", "review", {"": _KEEP, "needed": "Needs review", "done": "Reviewed", "none": "No review"}),
        field("Score", "score", placeholder=_KEEP),
        field("Note", "note"),
    ]
    return dialog_button(
        "Record an outcome",
        f"Record an outcome of {task.task_id}",
        form("Record", fields, post=outcome_route(task), done=f"Recorded in the outcome history of {task.task_id}."),
        note("Give an outcome, a review state or a score. Earlier entries stay in the history."),
    )


def history(view: View, task: Task) -> Node:
    columns: list[Column[OutcomeEvent]] = [
        Column("at", lambda event: event.at, "When"),
        Column("service", lambda event: event.service),
        Column("by", lambda event: event.by, help="The person or token that recorded it afterwards."),
        Column("outcome", lambda event: event.outcome, pinned=True),
        Column("review", lambda event: event.review),
        Column("score", lambda event: event.score),
        Column("error_type", lambda event: event.error_type),
        Column("note", lambda event: event.note),
    ]
    nothing = "The outcome was inferred from the trace." if task.outcome else "The task has not finished."
    events = TaskHistory(view.reader, task)
    return card(
        "Outcome history", table(view, "Outcome history", columns, events, nothing=nothing, page_rows=5, order="at")
    )
