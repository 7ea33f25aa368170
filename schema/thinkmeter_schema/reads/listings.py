"""Single calls and tasks: pages of them, one task by its id, and every call of a range."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.answers import read
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.presenting import present
from thinkmeter_schema.rows import IDENTITY
from thinkmeter_schema.settle.keys import task_key, trace_key
from thinkmeter_schema.store.connection import Store, literal
from thinkmeter_schema.times import started_between

MAX_PAGE_ROWS = 10_000
# All descending. The hour comes first so that the newest rows are read in the table's own order.
ORDERS = {
    "calls": {
        "started": ("hour", "started_us"),
        "cost": ("ifNull(cost_pico, -1)",),
        "latency": ("ifNull(latency_us, -1)",),
    },
    "tasks": {
        "started": ("hour", "started_us"),
        "cost": ("ifNull(cost_pico, -1)",),
        "wasted": ("wasted_cost_pico",),
        "calls": ("calls",),
        "duration": ("ended_us - started_us",),
    },
}
_TRACE_ID = re.compile(r"[0-9a-fA-F]{32}")
_ROW_KEY = "hour, tenant, minute, trace_id, span_id"


@dataclass(frozen=True)
class Page:
    rows: list[Row]
    next: str | None


class AmbiguousTask(Invalid):
    def __init__(self, candidates: list[Row]) -> None:
        super().__init__("Several tasks have this id. Add task_type, tenant or environment to choose one")
        self.candidates = candidates


def list_calls(
    store: Store,
    query: Query,
    *,
    trace_id: str | None = None,
    task_id: str | None = None,
    order: str = "started",
    limit: int = 100,
    cursor: str | None = None,
) -> Page:
    conditions = []
    if trace_id:
        if not _TRACE_ID.fullmatch(trace_id):
            raise Invalid(f"trace_id must be 32 hex digits, not {trace_id!r}")
        conditions.append(f"{_hours_of([trace_key(_uuid(trace_id))])} AND trace_id = {_uuid(trace_id)}")
    if task_id:
        conditions.append("(" + (" OR ".join(map(_calls_of, _tasks_with_id(store, task_id, {}))) or "false") + ")")
    return _page(store, "calls", query, conditions, order, limit, cursor)


def recent_calls(store: Store, query: Query, condition: str, limit: int) -> list[Row]:
    return _page(store, "calls", query, [condition], "started", limit, None).rows


def list_tasks(
    store: Store,
    query: Query,
    *,
    search: str = "",
    outcome: str = "",
    order: str = "started",
    limit: int = 100,
    cursor: str | None = None,
) -> Page:
    return _page(store, "tasks", query, [task_condition(store, search, outcome)], order, limit, cursor)


def task_condition(store: Store, search: str, outcome: str) -> str:
    """`search` is a whole task id or, more slowly, part of one."""
    condition = f"outcome = {literal(outcome)}" if outcome else "true"
    if search and _tasks_with_id(store, search, {}):
        return f"{condition} AND {_hours_of(_keys_of_task(search))} AND task_id = {literal(search)}"
    return f"{condition} AND position(task_id, {literal(search)}) > 0" if search else condition


def _page(
    store: Store, table: str, query: Query, conditions: list[str], order: str, limit: int, cursor: str | None
) -> Page:
    if order not in ORDERS[table]:
        raise unknown("order", order, ORDERS[table])
    if not 1 <= limit <= MAX_PAGE_ROWS:
        raise Invalid(f"limit must be from 1 to {MAX_PAGE_ROWS:,}")
    sort = [*ORDERS[table][order], "span_id", "cityHash64(trace_id)"]
    after = _read_cursor(cursor, len(sort)) if cursor else None
    where = " AND ".join([query.range_sql(), query.filter_sql(), *conditions])
    found: list[tuple[list[int], Row]] = []
    # FINAL over a long range is slow. So take the best rows as written, then see which of them still stand.
    wanted = limit + 1 + limit // 4
    while len(found) <= limit:
        beyond = f" AND {sort[0]} <= {after[0]} AND ({', '.join(sort)}) < {literal(after)}" if after else ""
        candidates = read(
            store,
            f"SELECT {_ROW_KEY}, {', '.join(sort)} FROM {table} WHERE {where}{beyond} "
            f"ORDER BY {', '.join(f'{value} DESC' for value in sort)} LIMIT {wanted}",
        )
        if candidates:
            found += _standing(store, table, where, sort, candidates)
            after = candidates[-1][5:]
        if len(candidates) < wanted:
            break
        wanted = min(wanted * 2, 2 * MAX_PAGE_ROWS)
    cursor = _write_cursor(found[limit - 1][0]) if len(found) > limit else None
    return Page([present(row) for _, row in found[:limit]], cursor)


def _standing(
    store: Store, table: str, where: str, sort: list[str], candidates: list[list[Any]]
) -> list[tuple[list[int], Row]]:
    places = {tuple(candidate[5:]) for candidate in candidates}
    rows = store.objects(
        f"SELECT *, ({', '.join(sort)}) AS place FROM {table} FINAL "
        f"PREWHERE (hour, tenant, minute) IN {literal({tuple(candidate[:3]) for candidate in candidates})} "
        f"AND span_id IN {literal({candidate[4] for candidate in candidates})} WHERE {where}"
    )
    placed = [(row.pop("place"), row) for row in rows]
    return sorted((pair for pair in placed if tuple(pair[0]) in places), key=lambda pair: pair[0], reverse=True)


def _write_cursor(place: list[int]) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(place)).decode().rstrip("=")


def _read_cursor(cursor: str, length: int) -> list[int]:
    try:
        place = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor + "=="), type=list[int])
    except ValueError:
        place = []
    if len(place) != length:
        raise Invalid("cursor must be the `next` of an earlier answer in the same order")
    return place


def find_task(store: Store, task_id: str, identity: Mapping[str, str]) -> Row:
    """`identity` may give the task_type, tenant and environment, to choose among tasks that share an id."""
    return present(_one_task(store, task_id, identity))


def task_with_calls(store: Store, task_id: str, identity: Mapping[str, str]) -> Row:
    """The task with its `calls` and `steps` in order of their start, and the `history` of its outcome."""
    task = _one_task(store, task_id, identity)
    calls = store.objects(f"SELECT * FROM calls FINAL WHERE {_calls_of(task)} ORDER BY started_us, span_id")
    spans = store.objects(
        "SELECT role, trace_id, span_id, started_us, ended_us, service, step, policy, policy_version, failed, "
        "error_type, outcome, outcome_note, review, score, name FROM spans "
        f"PREWHERE batch IN (SELECT batch FROM span_keys WHERE key = {task_key(literal(task_id))}) "
        f"WHERE {_same_task(task)} AND role IN ('task', 'step', 'outcome') "
        "ORDER BY started_us LIMIT 1 BY trace_id, span_id"
    )
    history = [
        {"at_us": span["ended_us"], "by": span["name"] if span["role"] == "outcome" else ""}
        | {name: span[name] for name in ("service", "outcome", "review", "score", "error_type")}
        | {"note": span["outcome_note"]}
        for span in sorted(spans, key=lambda span: span["ended_us"])
        if span["role"] != "step"
    ]
    return present(task) | {
        "calls": [present(call) for call in calls],
        "steps": [present(span) for span in spans if span.pop("role") == "step"],
        "history": [present(entry) for entry in history],
    }


def _one_task(store: Store, task_id: str, identity: Mapping[str, str]) -> Row:
    tasks = _tasks_with_id(store, task_id, identity)
    if not tasks:
        raise NotFound(f"No task has the id {task_id!r}")
    if len(tasks) > 1:
        raise AmbiguousTask([present(task) for task in tasks])
    return tasks[0]


def _tasks_with_id(store: Store, task_id: str, identity: Mapping[str, str]) -> list[Row]:
    chosen = "".join(f" AND {name} = {literal(identity[name])}" for name in IDENTITY if name in identity)
    return store.objects(
        f"SELECT * FROM tasks FINAL PREWHERE {_hours_of(_keys_of_task(task_id))} "
        f"AND task_id = {literal(task_id)}{chosen} ORDER BY started_us DESC LIMIT 1000"
    )


def _keys_of_task(task_id: str) -> list[str]:
    """The id of a task that was inferred from a trace begins with the trace's."""
    trace = _TRACE_ID.match(task_id)
    return [task_key(literal(task_id)), *([trace_key(_uuid(trace[0]))] if trace else [])]


def _hours_of(keys: Sequence[str]) -> str:
    # An hour earlier too: on another machine's clock, a call can start before the span that gives it its task.
    return f"hour IN (SELECT arrayJoin([hour - 1, hour]) FROM span_keys WHERE key IN ({', '.join(keys)}))"


def _uuid(trace_id: str) -> str:
    return f"toUUID({literal(trace_id)})"


def _same_task(task: Row) -> str:
    return " AND ".join(f"{name} = {literal(task[name])}" for name in ("task_id", *IDENTITY))


def _calls_of(task: Row) -> str:
    return f"({started_between(task['started_us'], task['ended_us'] + 1)} AND {_same_task(task)})"


def stored_rows(store: Store, table: str, query: Query, columns: str, condition: str) -> Iterator[list[Row]]:
    """Every call or task of the query as it is stored, oldest first, in lots that fit in memory."""
    where = f"{query.range_sql()} AND {query.filter_sql()} AND {condition}"
    minutes = read(store, f"SELECT minute, count() FROM {table} WHERE {where} GROUP BY minute ORDER BY minute")
    first, size = None, 0
    for place, (minute, count) in enumerate(minutes, 1):
        first, size = first or minute, size + count
        if size >= 10_000 or place == len(minutes):
            lot = started_between(first * 60_000_000, (minute + 1) * 60_000_000)
            pieces = size // 25_000 + 1
            for piece in range(pieces):
                yield store.objects(
                    f"SELECT {columns} FROM {table} FINAL PREWHERE {lot} AND span_id % {pieces} = {piece} "
                    f"WHERE {where} "
                    "ORDER BY started_us"
                )
            first, size = None, 0
