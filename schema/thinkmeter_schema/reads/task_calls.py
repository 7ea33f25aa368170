"""One task's calls, which may number millions: a page of them, all of them, or their sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from thinkmeter_schema.query.dimensions import LEVELS
from thinkmeter_schema.query.measures import UNKNOWN_COST, UNKNOWN_USAGE, UNPRICED
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.paging import KEYS_PER_STATEMENT, Selection
from thinkmeter_schema.reads.ranking import paged
from thinkmeter_schema.reads.sources import Part, Wanted, has_words, order_by
from thinkmeter_schema.rows import CALLS_TABLE, Call, Task, columns_of, identity_of
from thinkmeter_schema.settle.task_rows import CALL_IN_ORDER, IS_RETRY
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import started_between

_KEYS_AT_ONCE = 200_000
_ENDING = "if(waste = 'empty', waste, finish)"
_ORDERS = {
    "number": "number",
    **{name: f"nullIf({name}, '')" for name in ("step", "model")},
    "level": f"nullIf(indexOf({list(LEVELS)}, level), 0)",
    "finish": f"nullIf({_ENDING}, '')",
    "tokens": "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)",
    "latency_ms": "latency_us",
    "cost_usd": "cost_pico",
}
_TEXTS = (
    *("toString(number)", "step", "model", "level", "operation", "finish", "incomplete_reason", "waste", "error_type"),
    *("violation", "if(waste = '', '', 'wasted')", "if(is_retry, 'retry', '')"),
)


class NumberedCall(NamedTuple):
    number: int
    """From 1, among all the task's calls in order of their start."""
    call: Call
    is_retry: bool


class _CallKey(msgspec.Struct):
    number: int
    minute: int
    trace_id: str
    span_id: int
    is_retry: bool


@dataclass(frozen=True)
class TaskCalls:
    """A Source, whose own order is that of time. Only narrow columns are sorted, and then the chosen rows are read."""

    reader: Reader
    task: Task
    only_wasted: bool = False

    def part(self, wanted: Wanted) -> Part[NumberedCall]:
        total = self.task.calls
        if self.only_wasted or wanted.search:
            ((total,),) = self.reader.select(list[int], f"SELECT count() {self._matching(wanted)}")
        return paged(range(total), wanted, lambda places: self._calls(self._keys(wanted, places[0], len(places))))

    def chunks(self, wanted: Wanted) -> Iterator[list[NumberedCall]]:
        for offset in range(0, self.task.calls, _KEYS_AT_ONCE):
            keys = self._keys(wanted, offset, _KEYS_AT_ONCE)
            for first in range(0, len(keys), KEYS_PER_STATEMENT):
                yield self._calls(keys[first : first + KEYS_PER_STATEMENT])

    def in_order(self, offset: int, limit: int) -> list[NumberedCall]:
        return self._calls(self._keys(Wanted(), offset, limit))

    def _keys(self, wanted: Wanted, offset: int, limit: int) -> list[_CallKey]:
        sql = f"""
            SELECT number, minute, trace_id, span_id, is_retry
            {self._matching(wanted)}
            ORDER BY {order_by(wanted, _ORDERS, "number")}
            LIMIT {limit} OFFSET {offset}"""
        return self.reader.select(_CallKey, sql)

    def _matching(self, wanted: Wanted) -> str:
        is_shown = "waste != ''" if self.only_wasted else "true"
        return f"FROM {_numbered(self.reader, self.task)} WHERE {is_shown} AND {has_words(_TEXTS, wanted.search)}"

    def _calls(self, keys: Sequence[_CallKey]) -> list[NumberedCall]:
        calls = {}
        for first in range(0, len(keys), KEYS_PER_STATEMENT):
            some = [(key.minute, key.trace_id, key.span_id) for key in keys[first : first + KEYS_PER_STATEMENT]]
            sql = f"""
                SELECT {columns_of(Call)}
                FROM {CALLS_TABLE} FINAL
                PREWHERE (minute, trace_id, span_id) IN {literal(some)}
                WHERE {_is_call_of(self.reader, self.task)}"""
            calls.update({(call.trace_id, call.span_id): call for call in self.reader.select(Call, sql)})
        # A call may have moved to another task between the two reads.
        return [
            NumberedCall(key.number, call, key.is_retry)
            for key in keys
            if (call := calls.get((key.trace_id, key.span_id)))
        ]


def all_task_calls(reader: Reader, task: Task) -> Iterator[list[Call]]:
    """In order of their start, in chunks that fit in memory."""
    return Selection(reader, Call, _is_call_of(reader, task)).chunks()


class CallSums(msgspec.Struct):
    """Amounts are in picodollars, and hold only what is known."""

    calls: int = 0
    cost: int = 0
    unknown_cost_calls: int = 0
    unpriced_calls: int = 0
    unknown_usage_calls: int = 0
    retries: int = 0
    retry_cost: int = 0
    unknown_cost_retries: int = 0
    wasted_calls: int = 0
    wasted_cost: int = 0
    unknown_cost_wasted_calls: int = 0
    input_cost: int = 0
    reasoning_cost: int = 0
    visible_cost: int = 0
    fee_cost: int = 0


class GroupSums(CallSums, kw_only=True):
    by: Literal["step", "model"]
    name: str
    groups: int
    """More than 1 for the rest, whose name means nothing."""


_COST = "toInt128(ifNull(cost_pico, 0))"
_SUMS = {
    "calls": "1",
    "cost": _COST,
    "unknown_cost_calls": UNKNOWN_COST,
    "unpriced_calls": UNPRICED,
    "unknown_usage_calls": UNKNOWN_USAGE,
    "retries": "is_retry",
    "retry_cost": f"if(is_retry, {_COST}, 0)",
    "unknown_cost_retries": f"is_retry AND {UNKNOWN_COST}",
    "wasted_calls": "waste != ''",
    "wasted_cost": f"if(waste = '', 0, {_COST})",
    "unknown_cost_wasted_calls": f"waste != '' AND {UNKNOWN_COST}",
    "input_cost": "toInt128(input_cost_pico) + cache_cost_pico",
    **{name: f"toInt128({name}_pico)" for name in ("reasoning_cost", "visible_cost", "fee_cost")},
}


def cost_parts(reader: Reader, task: Task, most: int) -> list[GroupSums]:
    """By step or, if no call has one, by model. The most expensive come first, and the last holds all the rest."""
    sql = f"""
        SELECT any(`by`) AS `by`, any(name) AS name, count() AS groups,
            {", ".join(f"sum({name}) AS {name}" for name in _SUMS)}
        FROM (
            SELECT *, row_number() OVER (ORDER BY cost DESC, calls DESC, name) AS place
            FROM (
                SELECT if(has_steps, 'step', 'model') AS `by`, toString(if(has_steps, step, model)) AS name,
                    {", ".join(f"sum({amount}) AS {name}" for name, amount in _SUMS.items())}
                FROM (SELECT *, max(step != '') OVER () AS has_steps FROM {_numbered(reader, task)})
                GROUP BY `by`, name))
        GROUP BY least(place, {most})
        ORDER BY least(place, {most})"""
    return reader.select(GroupSums, sql)


def _numbered(reader: Reader, task: Task) -> str:
    return f"""(
        SELECT *, toBool({IS_RETRY}) AS is_retry
        FROM (
            SELECT *, minute, row_number() OVER in_time AS number,
                {CALL_IN_ORDER} AS call, lagInFrame({CALL_IN_ORDER}) OVER in_time AS before
            FROM {CALLS_TABLE} FINAL
            WHERE {_is_call_of(reader, task)}
            WINDOW in_time AS (ORDER BY started_us, span_id, trace_id)))"""


def _is_call_of(reader: Reader, task: Task) -> str:
    return f"""{started_between(task.started_us, task.ended_us + 1)}
        AND task_id = {literal(task.task_id)}
        AND {reader.filter_sql(Query().where(identity_of(task)))}"""
