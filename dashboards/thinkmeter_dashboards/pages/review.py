"""The tasks that wait for a review, each of which can be decided in its row."""

from dataclasses import replace

from thinkmeter_analysis.words import named
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import dialog_button, field, form, select
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.pages.task_outcome import outcome_route
from thinkmeter_dashboards.pages.tasks import TASK_COLUMNS
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, aria, card, note, tile, tile_row
from thinkmeter_schema.reads.task_lists import review_queue
from thinkmeter_schema.rows import Task

_SHOWN = ("task_id", "started_at", "task_type", "tenant", "outcome", "calls", "uncosted_calls", "cost_usd")


@notes_expiry
def render(view: View) -> list[Node]:
    queue = review_queue(view.reader, view.ever)
    waiting = queue.count()
    columns = [replace(TASK_COLUMNS[name], pinned=False) for name in _SHOWN]
    listed = table(
        view,
        "Review queue",
        [*columns, Column("decision", show=_decide, pinned=True)],
        replace(queue, total=waiting),
        nothing="No task that matches these filters needs review." if view.filters else "No task needs review.",
        order="started",
        is_descending=False,
        page_rows=20,
        is_main=True,
    )
    help = "Tasks that an application or a policy sent for review, and that nobody has reviewed yet."
    return [tile_row(tile("Need review", f"{waiting:,}", "of any age", help)), card("Each task", listed)]


def _decide(task: Task) -> Node:
    """A dialog, because with buttons in the row a second click would decide the task that moves up into its place."""
    outcomes = {"": f"Keep: {task.outcome or 'none yet'}", "success": "Success", "failure": "Failure"}
    decision = form(
        "Mark as reviewed",
        [select("Outcome", "outcome", outcomes), field("Score (optional)", "score"), field("Note (optional)", "note")],
        post=outcome_route(task),
        body={"review": "done"},
        done=f"{task.task_id} is reviewed, and has left the queue.",
    )
    about = note(f"Task type {named(task.task_type)}, tenant {named(task.tenant)}.")
    title = f"Review {task.task_id}"
    return dialog_button("Review", title, about, decision, **aria(label=title))
