"""Where in the tables to look for an id. Each condition narrows the search; the caller still compares the id."""

import re
from collections.abc import Sequence

from thinkmeter_schema.settle.keys import task_key, trace_key
from thinkmeter_schema.store.connection import literal

TRACE_ID = re.compile(r"[0-9a-fA-F]{32}")


def near_task_rows(task_id: str) -> str:
    """For the table of tasks. The id of a task that was inferred from a trace begins with the trace's."""
    keys = [task_key(literal(task_id))]
    if trace := TRACE_ID.match(task_id):
        keys.append(_trace_key(trace.group()))
    return _in_hours_of(keys)


def near_trace_calls(trace_id: str) -> str:
    """For the table of calls. The id is 32 hex digits."""
    return _in_hours_of([_trace_key(trace_id)])


def near_task_spans(task_id: str) -> str:
    """For `spans`: the task's own spans, its steps and its outcomes."""
    return f"batch IN (SELECT batch FROM span_keys WHERE key = {task_key(literal(task_id))})"


def _trace_key(trace_id: str) -> str:
    return trace_key(f"toUUID({literal(trace_id)})")


def _in_hours_of(keys: Sequence[str]) -> str:
    # An hour earlier too: on another machine's clock, a call can start before the span that gives it its task.
    return f"hour IN (SELECT arrayJoin([hour - 1, hour]) FROM span_keys WHERE key IN ({', '.join(keys)}))"
