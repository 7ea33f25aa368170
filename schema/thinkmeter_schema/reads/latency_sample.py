"""A few hundred calls that stand for the latency of a whole range."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.dimensions import column
from thinkmeter_schema.query.query import OTHERS, Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE
from thinkmeter_schema.store.connection import literal

_HASHES = 2**32
_FIELDS = "started_us, latency_us, reasoning_tokens, model, task_id, task_type, tenant, environment"


class SampledCall(msgspec.Struct, frozen=True):
    started_us: int
    latency_us: int
    reasoning_tokens: int | None
    model: str
    task_id: str
    task_type: str
    tenant: str
    environment: str
    group: str
    identity: int


class SampleSize(NamedTuple):
    slowest: int
    slowest_of_each: int
    others: int
    """About so many."""


class LatencySample(NamedTuple):
    """No call is in two of the lists."""

    slowest: list[SampledCall]
    slowest_of_each: list[SampledCall]
    others: list[SampledCall]
    """Each of the other calls had the same chance to be here."""
    total: int
    """How many calls have a latency."""


def latency_sample(reader: Reader, query: Query, size: SampleSize) -> LatencySample:
    """The query groups by one dimension. `slowest_of_each` is for the groups that it keeps apart.

    Timeouts are ranked apart from other calls, since they are many and alike and would hide the slow answers.
    The others are chosen by their ids, so the sample stays much the same while calls arrive.
    """
    query = reader.remaining(query)
    (group,) = map(column, query.group_by)
    bins = histograms(reader, replace(query.ask(), apart=()), "latency").get((), {})
    if not (total := sum(bins.values())):
        return LatencySample([], [], [], 0)

    timeouts = histograms(reader, query.where({"finish": "timeout"}), "latency")

    def read(condition: str, order: str, limit: str) -> list[SampledCall]:
        # FINAL is slow over a long range. A row that takes another back has the same values, so their signs cancel.
        sql = f"""
            SELECT {_FIELDS}, {group} AS `group`, cityHash64(trace_id, span_id) AS identity
            FROM {CALLS_TABLE}
            PREWHERE {condition}
            WHERE {reader.where_sql(query)} AND latency_bin > 0
            GROUP BY {_FIELDS}, `group`, finish, identity
            HAVING sum(sign) > 0
            ORDER BY {order}, identity
            LIMIT {limit}"""
        return reader.select(SampledCall, sql)

    least_bin = _bin_of_slowest(bins, sum(map(Counter, timeouts.values()), Counter[int]()), size.slowest)
    slowest = read(f"latency_bin >= {least_bin}", "latency_us DESC", f"{size.slowest} BY finish = 'timeout'")
    is_slow = [
        f"({group} = {literal(name or '')} AND "
        f"latency_bin >= {_bin_of_slowest(own, timeouts.get((name,), {}), size.slowest_of_each)})"
        for (name,), own in (histograms(reader, query, "latency") if query.apart else {}).items()
        if name != OTHERS
    ]
    each_limit = f"{size.slowest_of_each} BY `group`, finish = 'timeout'"
    of_each = read(" OR ".join(is_slow), "latency_us DESC", each_limit) if is_slow else []
    chance = size.others / max(size.others, total - size.slowest)
    is_drawn = f"cityHash64(span_id, minute) % {_HASHES} < {round(chance * _HASHES)}"
    drawn = read(is_drawn, "identity", str(size.slowest + 2 * size.others))
    of_each = [call for call in of_each if call not in slowest]
    taken = {*slowest, *of_each}
    return LatencySample(slowest, of_each, [call for call in drawn if call not in taken], total)


def _bin_of_slowest(bins: Mapping[int, int], timeouts: Mapping[int, int], count: int) -> int:
    """The highest bin that has so many calls in it or above it, besides timeouts."""
    for number in sorted(bins, reverse=True):
        count -= bins[number] - timeouts.get(number, 0)
        if count <= 0:
            return number
    return 1
