"""What one task holds: its calls, its steps and the history of its outcome. Any of them may number millions."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.lookup import near_task_spans
from thinkmeter_schema.reads.orders import write_cursor
from thinkmeter_schema.reads.paging import KEYS_PER_STATEMENT, MAX_PAGE_ROWS, Selection, read_cursor
from thinkmeter_schema.rows import CALLS_TABLE, Call, StoredRow, Task, Timed, columns_of, identity_of
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import from_microseconds, started_between

MAX_OFFSET = 10**12
CallView = Literal["time", "cost", "wasted"]
"""All calls in order of their start, the most expensive first, or only the wasted ones."""


class Step(StoredRow, Timed):
    """A nested task."""

    trace_id: str
    span_id: int
    started_us: int
    ended_us: int
    service: str
    step: str
    policy: str
    policy_version: str
    failed: bool
    error_type: str
    outcome: str
    outcome_note: str
    review: str
    score: float | None


class OutcomeEvent(StoredRow):
    """The end of one of the task's own spans, or an outcome that was set later."""

    at_us: int
    by: str
    service: str
    outcome: str
    review: str
    score: float | None
    error_type: str
    note: str

    @property
    def at(self) -> datetime:
        return from_microseconds(self.at_us)


class NumberedCall(NamedTuple):
    number: int
    """From 1, among all the task's calls in order of their start."""
    call: Call


class TaskContents(msgspec.Struct):
    """One page of each list, in order of time. The counts are of the whole task, and `next` leads to the rest."""

    calls: list[Call]
    steps: list[Step]
    history: list[OutcomeEvent]
    call_count: int
    step_count: int
    history_count: int
    next: str | None


class SpanCounts(msgspec.Struct):
    steps: int
    history: int


class _Count(msgspec.Struct):
    count: int


class _CallKey(msgspec.Struct):
    number: int
    minute: int
    trace_id: str
    span_id: int


def task_contents(reader: Reader, task: Task, cursor: str | None = None) -> TaskContents:
    (offset,) = read_cursor(cursor, 1) if cursor else (0,)
    if not 0 <= offset <= MAX_OFFSET:
        raise Invalid("cursor must be the `next` of an earlier answer")
    counts, end = count_spans(reader, task), offset + MAX_PAGE_ROWS
    return TaskContents(
        calls=[found.call for found in task_calls(reader, task, "time", offset, MAX_PAGE_ROWS)],
        steps=task_steps(reader, task, offset, MAX_PAGE_ROWS) if offset < counts.steps else [],
        history=task_history(reader, task, offset, MAX_PAGE_ROWS) if offset < counts.history else [],
        call_count=task.calls,
        step_count=counts.steps,
        history_count=counts.history,
        next=write_cursor([end]) if end < max(task.calls, counts.steps, counts.history) else None,
    )


def task_calls(reader: Reader, task: Task, view: CallView, offset: int, limit: int) -> list[NumberedCall]:
    """Only a few narrow columns are sorted. Whole rows are then read for the chosen calls alone."""
    choose = f"""
        SELECT number, minute, trace_id, span_id
        FROM (
            SELECT row_number() OVER (ORDER BY started_us, span_id, trace_id) AS number,
                minute, trace_id, span_id, cost_pico, waste
            FROM {CALLS_TABLE} FINAL
            WHERE {_is_call_of(reader, task)}
        )
        WHERE {"waste != ''" if view == "wasted" else "true"}
        ORDER BY {"ifNull(cost_pico, 0) DESC, number" if view == "cost" else "number"}
        LIMIT {limit} OFFSET {offset}"""
    keys, calls = reader.select(_CallKey, choose), {}
    for first in range(0, len(keys), KEYS_PER_STATEMENT):
        some = [(key.minute, key.trace_id, key.span_id) for key in keys[first : first + KEYS_PER_STATEMENT]]
        fetch = f"""
            SELECT {columns_of(Call)}
            FROM {CALLS_TABLE} FINAL
            PREWHERE (minute, trace_id, span_id) IN {literal(some)}
            WHERE {_is_call_of(reader, task)}"""
        calls.update({(call.trace_id, call.span_id): call for call in reader.select(Call, fetch)})
    # A call may have moved to another task between the two reads.
    return [NumberedCall(key.number, call) for key in keys if (call := calls.get((key.trace_id, key.span_id)))]


def all_task_calls(reader: Reader, task: Task) -> Iterator[list[Call]]:
    """In order of their start, in chunks that fit in memory."""
    return Selection(reader, Call, _is_call_of(reader, task)).chunks()


def count_wasted_calls(reader: Reader, task: Task) -> int:
    sql = f"""
        SELECT sum(sign) AS count
        FROM {CALLS_TABLE}
        WHERE {_is_call_of(reader, task)} AND waste != ''"""
    (found,) = reader.select(_Count, sql)
    return found.count


def count_spans(reader: Reader, task: Task) -> SpanCounts:
    sql = f"""
        SELECT uniqExactIf((trace_id, span_id), role = 'step') AS steps,
            uniqExactIf((trace_id, span_id), role != 'step') AS history
        FROM spans
        PREWHERE {_is_span_of(task, ("task", "step", "outcome"))}"""
    (counts,) = reader.select(SpanCounts, sql)
    return counts


def task_steps(reader: Reader, task: Task, offset: int, limit: int) -> list[Step]:
    return _steps(reader, task, "true", offset, limit)


def steps_around(reader: Reader, task: Task, calls: Sequence[Call], limit: int) -> list[Step]:
    """The steps that these calls name and that overlap them in time."""
    if not (names := {call.step for call in calls if call.step}):
        return []
    start_us, end_us = min(call.started_us for call in calls), max(call.ended_us for call in calls)
    return _steps(
        reader, task, f"step IN {literal(names)} AND started_us <= {end_us} AND ended_us >= {start_us}", 0, limit
    )


def _steps(reader: Reader, task: Task, condition: str, offset: int, limit: int) -> list[Step]:
    sql = f"""
        SELECT {columns_of(Step)}
        FROM spans
        PREWHERE {_is_span_of(task, ("step",))}
        WHERE {condition}
        ORDER BY started_us, span_id, trace_id
        LIMIT 1 BY trace_id, span_id
        LIMIT {limit} OFFSET {offset}"""
    return reader.select(Step, sql)


def task_history(reader: Reader, task: Task, offset: int, limit: int) -> list[OutcomeEvent]:
    sql = f"""
        SELECT ended_us AS at_us, if(role = 'outcome', name, '') AS `by`,
            service, outcome, review, score, error_type, outcome_note AS note
        FROM spans
        PREWHERE {_is_span_of(task, ("task", "outcome"))}
        ORDER BY ended_us, started_us, span_id, trace_id
        LIMIT 1 BY trace_id, span_id
        LIMIT {limit} OFFSET {offset}"""
    return reader.select(OutcomeEvent, sql)


def _is_call_of(reader: Reader, task: Task) -> str:
    return f"""{started_between(task.started_us, task.ended_us + 1)}
        AND task_id = {literal(task.task_id)}
        AND {reader.filter_sql(Query().where(identity_of(task)))}"""


def _is_span_of(task: Task, roles: Sequence[str]) -> str:
    """No scope is applied: whoever has the task was allowed to see it."""
    return f"""{near_task_spans(task.task_id)}
        AND role IN {literal(roles)}
        AND task_id = {literal(task.task_id)}
        AND {" AND ".join(f"{name} = {literal(value)}" for name, value in identity_of(task).items())}"""
