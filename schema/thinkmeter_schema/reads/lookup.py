"""Where in the tables to look for an id. Each condition narrows the search; the caller still compares the id."""

import re
from collections.abc import Iterable
from uuid import UUID

from thinkmeter_schema.settle.links import Kind, Link
from thinkmeter_schema.settle.task_context import EXPIRED, id_hash
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import HOUR_US

TRACE_ID = re.compile(r"[0-9a-fA-F]{32}")


def near_task_rows(task_id: str) -> str:
    """For the table of tasks."""
    return near_hashed_task_rows([id_hash(task_id)])


def near_hashed_task_rows(id_hashes: Iterable[int]) -> str:
    starts = f"SELECT intDiv(minute, 60), minute FROM task_minutes WHERE id_hash IN {literal(id_hashes)} AND is_start"
    return f"(hour, minute) IN ({starts})"


def has_expired_task(task_id: str) -> str:
    """Whether a task with this id began before the retention horizon and went on. Its later calls have no task row."""
    return f"(SELECT count() FROM task_minutes WHERE id_hash = {id_hash(task_id)} AND minute = {EXPIRED}) > 0"


def near_trace_calls(trace_id: str) -> str:
    """For the table of calls. The id is 32 hex digits."""
    return f"hour IN (SELECT intDiv(started_us, {HOUR_US}) FROM span_index WHERE key IN {_trace_keys(trace_id)})"


def near_trace_spans(trace_id: str) -> str:
    return f"batch IN (SELECT batch FROM span_index WHERE key IN {_trace_keys(trace_id)})"


def _trace_keys(trace_id: str) -> str:
    return literal([Link(kind, str(UUID(trace_id))).key() for kind in (Kind.TRACE, Kind.LARGE_TRACE)])


def near_task_spans(task_id: str) -> str:
    """For `spans`: the task's own spans, its steps and its outcomes."""
    return f"batch IN (SELECT batch FROM span_index WHERE key = {Link(Kind.TASK, task_id).key()})"
