"""Single calls: a page of them, or all of a range."""

import re
from collections.abc import Iterator

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.lookup import TRACE_ID, has_expired_task, near_trace_calls
from thinkmeter_schema.reads.paging import BY_START, Page, Selection
from thinkmeter_schema.reads.tasks import MAX_NAMESAKES, tasks_with_id
from thinkmeter_schema.rows import Call
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import started_between

_ORDERS = {"started": BY_START, "cost": ("ifNull(cost_pico, -1)",), "latency": ("ifNull(latency_us, -1)",)}


def list_calls(
    reader: Reader,
    query: Query,
    *,
    trace_id: str | None = None,
    span_id: str | None = None,
    task_id: str | None = None,
    order: str = "started",
    limit: int = 100,
    cursor: str | None = None,
) -> Page[Call]:
    if order not in _ORDERS:
        raise unknown("order", order, _ORDERS)
    conditions = [reader.where_sql(reader.remaining(query))]
    if trace_id:
        if not TRACE_ID.fullmatch(trace_id):
            raise Invalid(f"trace_id must be 32 hex digits, not {trace_id!r}")
        conditions += [near_trace_calls(trace_id), f"trace_id = toUUID({literal(trace_id)})"]
    if span_id:
        if not re.fullmatch(r"[0-9a-fA-F]{16}", span_id):
            raise Invalid(f"span_id must be 16 hex digits, not {span_id!r}")
        conditions.append(f"span_id = {int(span_id, 16)}")
    if task_id:
        conditions += [_during_tasks(reader, task_id), f"task_id = {literal(task_id)}"]
    return Selection(reader, Call, " AND ".join(conditions)).page(_ORDERS[order], limit, cursor)


def _during_tasks(reader: Reader, task_id: str) -> str:
    tasks = tasks_with_id(reader, task_id, {})
    if len(tasks) == MAX_NAMESAKES:
        return "true"  # There may be more, at any time.
    periods = [started_between(task.started_us, task.ended_us + 1) for task in tasks]
    return f"({' OR '.join([*periods, has_expired_task(task_id)])})"


def all_calls(reader: Reader, query: Query, *, task_id: str = "") -> Iterator[list[Call]]:
    """Oldest first, in chunks that fit in memory."""
    where = reader.where_sql(reader.remaining(query))
    if task_id:
        where += f" AND task_id = {literal(task_id)}"
    return Selection(reader, Call, where).chunks()
