"""Outcomes that come after a task has ended."""

import random
import time
from collections.abc import Mapping
from contextlib import suppress

from thinkmeter.fields import Span
from thinkmeter_schema.errors import NotFound
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.task_detail import last_event_replaced_by
from thinkmeter_schema.reads.tasks import find_task
from thinkmeter_schema.rows import Task
from thinkmeter_schema.settle.task_context import id_hash
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.facts import add_spans
from thinkmeter_schema.store.lock import locked

# Well within the time for which a lock stands.
_SETTLE_TIMEOUT_S = 30
# The library and the gateway send what they have every half second.
_DELIVERY_S, _LOOK_EVERY_S = 1.5, 0.25


def task_once_delivered(reader: Reader, task_id: str, identity: Mapping[str, str]) -> Task:
    """An application may give the outcome right after the task's last call, which is then still on its way."""
    deadline_s = time.monotonic() + _DELIVERY_S
    while time.monotonic() < deadline_s:
        with suppress(NotFound):
            return find_task(reader.exact(), task_id, identity)
        time.sleep(_LOOK_EVERY_S)
    return find_task(reader.exact(), task_id, identity)


def set_outcome(
    store: Store, reader: Reader, task: Task, *, by: str, outcome: str, review: str, score: float | None, note: str
) -> bool:
    """One more fact about the task. What it leaves empty stays as it was.

    False, and nothing is stored, if the same caller has said the same and nothing has changed it since.
    """
    # By a hash, as an id may hold a name that is later erased.
    with locked(store, f"outcome/{id_hash(task.task_id)}"):
        reader.exact(_SETTLE_TIMEOUT_S)
        new = store.erased.in_span(_fact(task, by, outcome, review, score, note))
        last = last_event_replaced_by(reader, task, new)
        said = (new.name, new.outcome, new.review, new.score, new.outcome_note)
        if last and (last.by, last.outcome, last.review, last.score, last.note) == said:
            return False
        add_spans(store, [new])
        return True


def _fact(task: Task, by: str, outcome: str, review: str, score: float | None, note: str) -> Span:
    now_us = time.time_ns() // 1000
    # In the task's own trace, which is the only way to find a task that was inferred from one.
    return Span(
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
