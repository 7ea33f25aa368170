"""Lists of tasks. A task passes a filter by any of its calls, while sums by dimension go by its main call alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from thinkmeter.pricing import to_pico
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.query.measures import SUMS
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.listing import Listing
from thinkmeter_schema.reads.lookup import near_task_rows
from thinkmeter_schema.reads.orders import BY_LEVEL, BY_START, Order
from thinkmeter_schema.reads.paging import Selection
from thinkmeter_schema.reads.search import tasks_named_like
from thinkmeter_schema.reads.sources import has_words
from thinkmeter_schema.reads.tasks import tasks_with_id
from thinkmeter_schema.rows import CALLS_TABLE, IDENTITY, TASKS_TABLE, Task
from thinkmeter_schema.settle.task_context import IDENTITY_HASH, TASK
from thinkmeter_schema.settle.task_rows import OF_MAIN_CALL
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import HOUR_US

REVIEW_WORDS = {"needed": "needs review", "done": "reviewed"}
_REVIEW = f"transform(review, {list(REVIEW_WORDS)}, {list(REVIEW_WORDS.values())}, '')"
_IN_REVIEW_STATE = {
    **{state: f"review = {literal(state)}" for state in REVIEW_WORDS},
    "none": f"review NOT IN {literal(REVIEW_WORDS)}",
}
_ORDERS = {
    "started": BY_START,
    "cost": Order(number="cost_pico"),
    "wasted": Order(number="wasted_cost_pico"),
    "calls": Order(number="calls"),
    "uncosted_calls": Order(number="unpriced_calls + unknown_usage_calls"),
    "duration": Order(number="ended_us - started_us"),
    **{name: Order(text=name) for name in ("task_id", "task_type", "tenant", "outcome")},
    "level": BY_LEVEL,
    "review": Order(text=_REVIEW),
}
# One span begins several tasks if the calls under it name several tenants.
TASK_ORDERS = {name: replace(order, distinct_by=f"trace_id, {IDENTITY_HASH}") for name, order in _ORDERS.items()}
_SEARCHED = ("task_type", "tenant", "level", "transform(outcome, [''], ['running'])", _REVIEW, "task_id")
_UNCOSTED = ("finished_unpriced_calls", "finished_unknown_usage_calls")


def task_list(reader: Reader, query: Query, *, outcome: str = "", review: str = "", task_id: str = "") -> Listing[Task]:
    conditions = [reader.where_sql(_only(reader.remaining(query), IDENTITY))]
    if outcome:
        conditions.append(f"outcome = {literal(outcome)}")
    if review:
        if review not in _IN_REVIEW_STATE:
            raise unknown("review state", review, _IN_REVIEW_STATE)
        conditions.append(_IN_REVIEW_STATE[review])
    if task_id:
        conditions.append(_has_id(task_id))
    lookup = partial(_passes_by_any_call, reader, query) if filters_calls(query) else None
    return Listing(Selection(reader, Task, " AND ".join(conditions), lookup), TASK_ORDERS, partial(_search_sql, reader))


def review_queue(reader: Reader, query: Query) -> Listing[Task]:
    """Every task that passes the filters and waits for review, whatever the range. The oldest comes first."""
    at_any_time = Query(filters=query.filters, with_replay=query.with_replay)
    return replace(task_list(reader, at_any_time, review="needed"), is_newest_first=False)


def filters_calls(query: Query) -> bool:
    """Whether the calls of one task can differ in what the query filters by."""
    return bool(query.filters.keys() - set(IDENTITY))


def _only(query: Query, dimensions: Sequence[str]) -> Query:
    return replace(query, filters={name: values for name, values in query.filters.items() if name in dimensions})


def _passes_by_any_call(reader: Reader, query: Query, among: str) -> str:
    """One call must pass all the filters, except that the task itself may pass those on its labels, such as team."""
    # A task's calls all start during it, but that can be outside the range.
    hours = f"""
        SELECT arrayJoin(range(hour, last_hour + 1))
        FROM (
            SELECT DISTINCT hour, toUInt32(intDiv(ended_us, {HOUR_US})) AS last_hour
            FROM {TASKS_TABLE}
            WHERE {among})"""

    def has_call(passing: Query) -> str:
        return f"""{TASK} IN (
            SELECT {TASK} AS task FROM {CALLS_TABLE}
            WHERE hour IN ({hours}) AND {reader.filter_sql(passing)}
            GROUP BY task HAVING sum(sign) > 0)"""

    # The task's own row has its main call's values, and it is all that a task without calls has.
    ways = [reader.filter_sql(query), has_call(query)]
    labels = [name for name in query.filters if name not in (*IDENTITY, *OF_MAIN_CALL)]
    if labels and query.filters.keys() & set(OF_MAIN_CALL):
        of_task, of_call = _only(query, (*IDENTITY, *labels)), _only(query, (*IDENTITY, *OF_MAIN_CALL))
        ways.append(f"{reader.filter_sql(of_task)} AND {has_call(of_call)}")
    return f"({' OR '.join(f'({way})' for way in ways)})"


def _has_id(task_id: str) -> str:
    return f"({near_task_rows(task_id)} AND task_id = {literal(task_id)})"


def _search_sql(reader: Reader, search: str) -> str:
    """A whole id finds that task alone, so that case-1 is not lost among case-10 and case-100."""
    if ids := whole_ids(reader, search):
        return f"({' OR '.join(map(_has_id, ids))})"
    return has_words(_SEARCHED, search)


def whole_ids(reader: Reader, search: str) -> list[str]:
    """The stored ids that this text is, if need be apart from letter case and spaces."""
    if tasks_with_id(reader, search, {}):
        return [search]
    return sorted({task.task_id for task in tasks_named_like(reader, search)})


class ListedFigures(msgspec.Struct):
    total: Row
    by_type: list[Row]
    uncosted_calls: int
    """Of the finished tasks. Their costs leave these out."""


def listed_figures(reader: Reader, query: Query, metrics: Sequence[str]) -> ListedFigures:
    """Metrics of exactly the tasks that a list has. None may be a percentile."""
    needed = {measure for name in metrics for measure in METRICS[name].needs} - {"review_cost"}
    measures = sorted({"reviewed", *_UNCOSTED, *needed})
    sql = f"""
        SELECT task_type, {", ".join(SUMS["tasks"][name] for name in measures)}
        FROM {TASKS_TABLE}
        WHERE {task_list(reader, query).selection.where_sql()}
        GROUP BY task_type HAVING sum(sign) > 0
        ORDER BY task_type"""

    def figures(sums: Mapping[str, int]) -> Row:
        return {name: METRICS[name].value(sums) for name in metrics}

    by_type, total = [], Counter[str]()
    for task_type, *values in reader.select(list[Any], sql):
        sums = dict(zip(measures, values, strict=True))
        sums["review_cost"] = sums["reviewed"] * to_pico(reader.review_cost_usd.get(task_type, Decimal()))
        by_type.append({"task_type": task_type or None} | figures(sums))
        total.update(sums)
    return ListedFigures(figures(total), by_type, sum(total[name] for name in _UNCOSTED))
