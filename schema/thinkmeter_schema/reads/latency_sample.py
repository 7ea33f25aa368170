"""A few hundred calls that stand for the latency of a whole range."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.dimensions import column
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE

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


class LatencySample(NamedTuple):
    slowest: list[SampledCall]
    others: list[SampledCall]
    """Each of the other calls had the same chance to be here."""
    total: int
    """How many calls have a latency."""


def latency_sample(reader: Reader, query: Query, by: str, *, slowest: int, others: int) -> LatencySample:
    """About so many `others`. They are chosen by their ids, so the sample stays much the same as calls arrive."""
    query = reader.remaining(query).ask()
    bins = histograms(reader, query, "latency").get((), {})
    total = sum(bins.values())

    def read(condition: str, order: str, limit: int) -> list[SampledCall]:
        # FINAL is slow over a long range. A row that takes another back has the same values, so their signs cancel.
        sql = f"""
            SELECT {_FIELDS}, {column(by)} AS `group`, cityHash64(trace_id, span_id) AS identity
            FROM {CALLS_TABLE}
            PREWHERE {condition}
            WHERE {reader.where_sql(query)} AND latency_bin > 0
            GROUP BY {_FIELDS}, `group`, identity
            HAVING sum(sign) > 0
            ORDER BY {order}, identity
            LIMIT {limit}"""
        return reader.select(SampledCall, sql)

    if not total:
        return LatencySample([], [], 0)
    top = read(f"latency_bin >= {_bin_of_slowest(bins, slowest)}", "latency_us DESC", slowest)
    chance = others / max(others, total - slowest)
    drawn = read(
        f"cityHash64(span_id, minute) % {_HASHES} < {round(chance * _HASHES)}", "identity", slowest + 2 * others
    )
    taken = set(top)
    return LatencySample(top, [call for call in drawn if call not in taken], total)


def _bin_of_slowest(bins: Mapping[int, int], count: int) -> int:
    """The highest bin that has so many calls in it or above it."""
    for number in sorted(bins, reverse=True):
        count -= bins[number]
        if count <= 0:
            return number
    return 1
