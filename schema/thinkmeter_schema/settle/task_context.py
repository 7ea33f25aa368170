"""What a round reads of a task: its row, and its calls next to those that change. Never the rest of its calls."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec
from xxhash import xxh64_intdigest

from thinkmeter.fields import Span
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE, Call
from thinkmeter_schema.settle import index
from thinkmeter_schema.settle.copies import Spans
from thinkmeter_schema.settle.links import Kind, Link
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.settle.tasks import (
    Identity,
    StoredTask,
    TaskChange,
    TaskSpan,
    identity_of,
    may_end_earlier,
    task_span,
)
from thinkmeter_schema.times import MINUTE_US

# Two minutes that no span can have stand for states of a task that has no row.
OUTCOME_WAITS = 0
"""An outcome has come before any work."""
EXPIRED = 1
"""It started before the retention horizon. It is in the totals of that time, and must not be counted again."""


class TaskMinute(msgspec.Struct, array_like=True, gc=False):
    """A row of `task_minutes`."""

    id_hash: int
    identity_hash: int
    minute: int
    calls: int
    is_start: bool


class _Minutes(msgspec.Struct, array_like=True, gc=False):
    id_hash: int
    identity_hash: int
    minutes: list[int]
    counts: list[int]
    start_minute: int | None


class TaskContext(msgspec.Struct, gc=False):
    calls_by_minute: dict[int, int] = {}
    start_minute: int | None = None
    stored: StoredTask | None = None
    neighbours: list[Call] = []
    waiting_outcomes: list[TaskSpan] = []


def id_hash(task_id: str) -> int:
    return xxh64_intdigest(task_id.encode())


def hashes_of(task: Identity) -> tuple[int, int]:
    return id_hash(task.task_id), xxh64_intdigest(f"{task.task_type}\x1f{task.tenant}\x1f{task.environment}".encode())


def read_contexts(reader: RoundReader, changes: Mapping[Identity, TaskChange]) -> dict[Identity, TaskContext]:
    """Only for the tasks that earlier rounds have seen."""
    contexts = _read_minutes(reader, changes) if changes else {}
    _read_rows(reader, contexts)
    _read_neighbours(reader, contexts, changes)
    _read_waiting_outcomes(reader, contexts)
    return contexts


def _read_minutes(reader: RoundReader, changes: Mapping[Identity, TaskChange]) -> dict[Identity, TaskContext]:
    tasks = {hashes_of(task): task for task in changes}
    reader.stage("wanted_tasks", {"id_hash": "UInt64", "identity_hash": "UInt64"}, tasks)
    found = reader.select(
        _Minutes,
        f"""FROM (
            SELECT id_hash, identity_hash,
                groupArrayIf(minute, calls > 0 OR minute = {OUTCOME_WAITS}) AS minutes,
                groupArrayIf(calls, calls > 0 OR minute = {OUTCOME_WAITS}) AS counts,
                minIfOrNull(minute, is_start) AS start_minute
            FROM task_minutes FINAL
            PREWHERE (id_hash, identity_hash) IN wanted_tasks
            GROUP BY id_hash, identity_hash)""",
    )
    return {
        tasks[row.id_hash, row.identity_hash]: TaskContext(
            dict(zip(row.minutes, row.counts, strict=True)), row.start_minute
        )
        for row in found
    }


def _read_rows(reader: RoundReader, contexts: dict[Identity, TaskContext]) -> None:
    wanted = [
        (context.start_minute // 60, task.tenant, context.start_minute, task.task_id)
        for task, context in contexts.items()
        if context.start_minute not in (None, EXPIRED)
    ]
    if not wanted:
        return
    reader.stage("wanted_rows", {"hour": "UInt32", "tenant": "String", "minute": "UInt32", "task_id": "String"}, wanted)
    source = f"FROM {TASKS_TABLE} FINAL PREWHERE (hour, tenant, minute, task_id) IN wanted_rows"
    for stored in reader.select(StoredTask, source):
        if context := contexts.get(identity_of(stored)):
            context.stored = stored


_MARK_COLUMNS = {
    **{"hour": "UInt32", "minute": "UInt32"},
    **dict.fromkeys(Identity._fields, "String"),
    **{"started_us": "Int64", "span_id": "UInt64"},
}
_ORDER = "bitShiftLeft(toUInt128(started_us), 64) + span_id"
_TASK_MINUTE = "cityHash64(toString(tenant), task_id, toString(task_type), toString(environment), minute)"
# Marks cut a task's minute into stretches: the calls at a mark, and those from there to the next mark.
_NEIGHBOURS = f"""FROM {CALLS_TABLE} FINAL
PREWHERE (hour, tenant, minute, task_id, started_us, span_id) IN (
    SELECT hour, tenant, minute, task_id, toInt64(bitShiftRight(chosen, 64)), toUInt64(chosen)
    FROM (
        SELECT any(hour) AS hour, any(tenant) AS tenant, any(minute) AS minute, any(task_id) AS task_id,
            [min(position), max(position), argMax(position, ended_us)] AS first_last_and_latest
        FROM (
            SELECT hour, tenant, minute, task_id, ended_us, {_TASK_MINUTE} AS task_minute, {_ORDER} AS position
            FROM {CALLS_TABLE} FINAL
            PREWHERE (hour, tenant, minute, task_id) IN (SELECT hour, tenant, minute, task_id FROM wanted_marks)
        ) AS stored
        ASOF JOIN (SELECT {_TASK_MINUTE} AS task_minute, {_ORDER} AS mark FROM wanted_marks) AS marks
            ON stored.task_minute = marks.task_minute AND position >= mark
        GROUP BY stored.task_minute, mark, position = mark)
    ARRAY JOIN first_last_and_latest AS chosen)"""


def _read_neighbours(
    reader: RoundReader, contexts: dict[Identity, TaskContext], changes: Mapping[Identity, TaskChange]
) -> None:
    marks = []
    for task, context in contexts.items():
        change = changes[task]
        if context.stored is not None and context.stored.calls > len(change.removed):
            marks += [(minute // 60, minute, *task, 0, 0) for minute in _minutes_to_read(context, change)]
            for call in (*change.removed, *change.added):
                if (minute := call.started_us // MINUTE_US) in context.calls_by_minute:
                    marks.append((minute // 60, minute, *task, call.started_us, call.span_id))
    if not marks:
        return
    reader.stage("wanted_marks", _MARK_COLUMNS, marks)
    removed = {(call.trace_id, call.span_id) for change in changes.values() for call in change.removed}
    for call in reader.select(Call, _NEIGHBOURS):
        if (call.trace_id, call.span_id) not in removed and (found := contexts.get(identity_of(call))):
            found.neighbours.append(call)


def _minutes_to_read(context: TaskContext, change: TaskChange) -> set[int]:
    """The first and the last in which calls stay, those of the changes, and the nearest on each side of them."""
    assert context.stored is not None
    leaving = Counter(call.started_us // MINUTE_US for call in change.removed)
    staying = sorted(minute for minute, calls in context.calls_by_minute.items() if calls > leaving.get(minute, 0))
    wanted = {*staying[:1], *staying[-1:]}
    for minute in {*leaving, *(call.started_us // MINUTE_US for call in change.added)}:
        wanted.update(staying[max(0, bisect_left(staying, minute) - 1) : bisect_right(staying, minute) + 1])
    if staying and may_end_earlier(context.stored, change):
        wanted.update(staying[bisect_left(staying, staying[-1] - context.stored.longest_call_us // MINUTE_US - 1) :])
    return wanted


def _read_waiting_outcomes(reader: RoundReader, contexts: dict[Identity, TaskContext]) -> None:
    links = {
        Link(Kind.TASK, task.task_id): index.ANY_SOURCE
        for task, context in contexts.items()
        if context.start_minute is None and OUTCOME_WAITS in context.calls_by_minute
    }
    found = index.find(reader, links)
    if not found:
        return
    wanted = {(entry.batch, link.owner) for link, entries in found.items() for entry in entries}
    reader.stage("wanted_outcomes", {"batch": "UInt64", "task_id": "String"}, wanted)
    outcomes = reader.select(Span, "FROM spans PREWHERE (batch, task_id) IN wanted_outcomes AND role = 'outcome'")
    for span in Spans(outcomes).others.values():
        if (context := contexts.get(identity_of(span))) and context.start_minute is None:
            context.waiting_outcomes.append(task_span(span))


def changed_minutes(
    task: Identity, context: TaskContext, change: TaskChange, start_minute: int | None
) -> Iterator[TaskMinute]:
    """The rows of `task_minutes` to write, once the task starts in this minute or, for None, has no row."""
    differences: dict[int, int] = {}
    for sign, calls in ((-1, change.removed), (1, change.added)):
        for call in calls:
            minute = call.started_us // MINUTE_US
            differences[minute] = differences.get(minute, 0) + sign
    minutes = {minute for minute, difference in differences.items() if difference}
    if start_minute != context.start_minute:
        minutes.update(minute for minute in (start_minute, context.start_minute) if minute is not None)
    hashes = hashes_of(task)
    for minute in minutes:
        count = max(0, context.calls_by_minute.get(minute, 0) + differences.get(minute, 0))
        yield TaskMinute(*hashes, minute, count, minute == start_minute)
