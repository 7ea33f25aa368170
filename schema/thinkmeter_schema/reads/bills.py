"""The lines of imported bills, and the spend to set against them. Days are UTC days, and both ends are included."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby

import msgspec

from thinkmeter_schema.query.answers import totals
from thinkmeter_schema.query.measures import SUMS
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import midnight

MAX_LISTED_CALLS = 1000
CHARGES = ("usage", "fee")
"""The kinds of line that are set against calls. The others are tax and credits."""
_CALL_TOLERANCE_PICO = 10**6
_DAY = timedelta(days=1)
_UTC_DAY = "toDate(toDateTime(minute * 60, 'UTC'))"
_SPEND_BY = ("provider", "account", "model", "cost_source")
_SPEND_SUMS = ("calls", "cost", "fee_cost", "unpriced", "unknown_usage")

CallLists = Mapping[str, Collection[date]]
"""The days that count, of each import that lists single calls. Of a call in several, the first one's line stands."""


class BilledDay(msgspec.Struct):
    import_id: str
    provider: str
    account: str
    day: date
    extra: str
    """`tax` or `credit`. Empty for the sum of the charges."""
    lists_calls: bool
    amount_pico: int


class BilledAmount(msgspec.Struct):
    import_id: str
    provider: str
    account: str
    day: date
    kind: str
    model: str
    amount_pico: int


class Spend(msgspec.Struct):
    """Amounts are in picodollars. What is unknown is empty."""

    day: date
    provider: str
    account: str
    model: str
    cost_source: str
    calls: int
    cost: int
    fee_cost: int
    unpriced: int
    unknown_usage: int


class CallMismatch(msgspec.Struct):
    call_id: str
    first_day: date
    model_name: str
    billed_pico: int | None
    measured_pico: int | None
    is_billed: bool
    is_seen: bool


def billed_days(reader: Reader, import_ids: Collection[str]) -> list[BilledDay]:
    sql = f"""
        SELECT import_id, provider, account, day, if(kind IN {literal(CHARGES)}, '', toString(kind)) AS extra,
            toBool(max(call_id != '')) AS lists_calls, sum(bill_lines.amount_pico) AS amount_pico
        FROM bill_lines FINAL
        WHERE import_id IN {literal(import_ids)}
        GROUP BY import_id, provider, account, day, extra"""
    return reader.select(BilledDay, sql)


def billed_amounts(
    reader: Reader, import_ids: Collection[str], call_lists: CallLists, first: date, last: date
) -> list[BilledAmount]:
    """The charges. Single calls are added up, and each counts once however many imports list it."""
    in_range = f"day BETWEEN {literal(first)} AND {literal(last)}"
    sql = f"""
        SELECT import_id, provider, account, day, kind, model, sum(lines.amount_pico) AS amount_pico
        FROM (
            SELECT * FROM bill_lines FINAL WHERE import_id IN {literal(import_ids)} AND {in_range} AND call_id = ''

            UNION ALL

            SELECT * FROM ({_call_lines(call_lists, first - _DAY, last + _DAY)}) WHERE {in_range}
        ) AS lines
        WHERE kind IN {literal(CHARGES)}
        GROUP BY import_id, provider, account, day, kind, model"""
    return reader.select(BilledAmount, sql)


def _call_lines(call_lists: CallLists, first: date, last: date) -> str:
    counted = [
        f"(import_id = {literal(import_id)} AND day IN {literal(in_range)})"
        for import_id, days in call_lists.items()
        if (in_range := [day for day in days if first <= day <= last])
    ]
    return f"""
        SELECT * FROM bill_lines FINAL
        WHERE call_id != '' AND ({" OR ".join(counted) or "false"})
        ORDER BY indexOf([{", ".join(map(literal, call_lists))}], import_id)
        LIMIT 1 BY provider, call_id"""


def has_total(reader: Reader, day: date) -> bool:
    """Daily totals are of local days, so in most time zones a UTC day needs its single calls, which expire."""
    return (reader.has_rollups and _is_local_day(reader, day)) or not reader.has_expired(_start_of(day))


def spend_by_day(reader: Reader, first: date, last: date) -> Iterator[Spend]:
    """Replay traffic is billed too. It is read a month at a time, which bounds the groups of one read."""
    local_days = totals(reader, Query(group_by=["day"], with_replay=True), "calls", ())
    near = {date.fromisoformat(str(day)) + shift * _DAY for (day,) in local_days for shift in (-1, 0, 1)}
    days = sorted(day for day in near if first <= day <= last)
    runs = groupby(days, key=lambda day: (has_total(reader, day), _is_local_day(reader, day), day.replace(day=1)))
    for (is_known, is_local, _), grouped in runs:
        run = list(grouped)
        query = Query((), ("day", *_SPEND_BY), start=_start_of(run[0]), end=_start_of(run[-1] + _DAY), with_replay=True)
        if not is_known:
            reader.accept_partial_sum()
        elif is_local:
            for (day, *names), sums in totals(reader, query, "calls", _SPEND_SUMS).items():
                labels = {label: name or "" for label, name in zip(_SPEND_BY, names, strict=True)}
                yield msgspec.convert({"day": day} | labels | sums, Spend)
        else:
            yield from reader.select(Spend, _spend_of_calls(reader, query))


def _spend_of_calls(reader: Reader, query: Query) -> str:
    sums = ", ".join(f"{SUMS['calls'][name]} AS {name}" for name in _SPEND_SUMS)
    return f"""
        SELECT {_UTC_DAY} AS day, {", ".join(_SPEND_BY)}, {sums}
        FROM {CALLS_TABLE}
        WHERE {reader.where_sql(query)}
        GROUP BY day, {", ".join(_SPEND_BY)}
        HAVING calls != 0"""


def _start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _is_local_day(reader: Reader, day: date) -> bool:
    return all(midnight(edge, reader.zone) == _start_of(edge) for edge in (day, day + _DAY))


def openrouter_mismatches(reader: Reader, call_lists: CallLists, first: date, last: date) -> list[CallMismatch]:
    """Calls that are missing on one side or differ, the largest difference first.

    The two sides may put a call on different sides of midnight, so calls are looked for a day to either side.
    """
    start, end = _start_of(first - _DAY), _start_of(last + 2 * _DAY)
    measured = Query(filters={"provider": ["openrouter"]}, start=start, end=end, with_replay=True)
    covered = {day for days in call_lists.values() for day in days if first <= day <= last}
    sql = f"""
        SELECT call_id, min(day) AS first_day, max(name) AS model_name,
            maxIf(pico, is_line) AS billed_pico,
            sumIf(pico, NOT is_line) AS measured_pico,
            toBool(countIf(is_line) > 0) AS is_billed,
            toBool(countIf(NOT is_line) > 0) AS is_seen
        FROM (
            SELECT call_id, day, toString(model) AS name, toNullable(amount_pico) AS pico, true AS is_line
            FROM ({_call_lines(call_lists, first - _DAY, last + _DAY)})

            UNION ALL

            SELECT response_id, {_UTC_DAY}, toString(model), toInt128(cost_pico), false
            FROM {CALLS_TABLE} FINAL
            WHERE {reader.where_sql(measured)} AND response_id != ''
        )
        GROUP BY call_id
        HAVING first_day BETWEEN {literal(first)} AND {literal(last)}
            AND (is_billed OR first_day IN {literal(sorted(covered))})
            AND (NOT is_billed OR measured_pico IS NULL OR abs(billed_pico - measured_pico) > {_CALL_TOLERANCE_PICO})
        ORDER BY abs(ifNull(billed_pico, 0) - ifNull(measured_pico, 0)) DESC, call_id
        LIMIT {MAX_LISTED_CALLS}"""
    return reader.select(CallMismatch, sql)
