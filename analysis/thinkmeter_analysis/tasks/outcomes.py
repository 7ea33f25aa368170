"""Outcomes that come after a task has ended."""

import random
import time

from thinkmeter.fields import Span
from thinkmeter_schema.rows import Task
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.facts import add_spans


def set_outcome(
    store: Store, task: Task, *, by: str, outcome: str, review: str, score: float | None, note: str
) -> None:
    """One more fact about the task. What it leaves empty stays as it was."""
    now_us = time.time_ns() // 1000
    # In the task's own trace, which is the only way to find a task that was inferred from one.
    fact = Span(
        trace_id=task.trace_id,
        span_id=random.getrandbits(64),
        parent_id=task.span_id,
        role="outcome",
        started_us=now_us,
        ended_us=now_us,
        name=by,
        task_id=task.task_id,
        task_type=task.task_type,
        tenant=task.tenant,
        environment=task.environment,
        outcome=outcome,
        review=review,
        score=score,
        outcome_note=note,
    )
    add_spans(store, [fact])
