"""The lines of imported bills, and the calls that they list. Days are UTC days, and both ends are included."""

from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta

import msgspec

from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE
from thinkmeter_schema.store.connection import literal

MAX_LISTED_CALLS = 1000
_CALL_TOLERANCE_PICO = 10**6


class BilledAmount(msgspec.Struct):
    import_id: str
    """Empty for a sum of single calls, each of which counts once however many imports list it."""
    provider: str
    account: str
    day: date
    kind: str
    model: str
    amount_pico: int


class CallMismatch(msgspec.Struct):
    call_id: str
    first_day: date
    model_name: str
    billed_pico: int | None
    measured_pico: int | None
    is_billed: bool
    is_seen: bool


def billed_amounts(reader: Reader, import_ids: Collection[str], first: date, last: date) -> list[BilledAmount]:
    sql = f"""
        SELECT {", ".join(BilledAmount.__struct_fields__)}
        FROM (
            SELECT import_id, provider, account, day, kind, model, amount_pico
            FROM bill_lines FINAL
            WHERE {_is_line_of(import_ids, first, last)} AND call_id = ''

            UNION ALL

            SELECT '', provider, call_account, call_day, call_kind, call_model, sum(call_pico)
            FROM (
                SELECT provider, max(account) AS call_account, min(day) AS call_day, any(kind) AS call_kind,
                    any(model) AS call_model, max(amount_pico) AS call_pico
                FROM bill_lines FINAL
                WHERE {_is_line_of(import_ids, first, last)} AND call_id != ''
                GROUP BY provider, call_id
            )
            GROUP BY provider, call_account, call_day, call_kind, call_model
        )"""
    return reader.select(BilledAmount, sql)


def openrouter_mismatches(reader: Reader, import_ids: Collection[str], first: date, last: date) -> list[CallMismatch]:
    """Calls that are missing on one side or differ, the largest difference first.

    The export's time zone is not documented, so calls are looked for a day to either side.
    """
    day = timedelta(days=1)
    is_billed_call = f"{_is_line_of(import_ids, first - day, last + day)} AND call_id != ''"
    start, end = datetime.combine(first - day, time(), UTC), datetime.combine(last + 2 * day, time(), UTC)
    measured = Query(filters={"provider": ["openrouter"]}, start=start, end=end, with_replay=True)
    sql = f"""
        SELECT call_id, min(day) AS first_day, max(name) AS model_name,
            maxIf(pico, is_line) AS billed_pico,
            sumIf(pico, NOT is_line) AS measured_pico,
            toBool(countIf(is_line) > 0) AS is_billed,
            toBool(countIf(NOT is_line) > 0) AS is_seen
        FROM (
            SELECT call_id, day, toString(model) AS name, toNullable(amount_pico) AS pico, true AS is_line
            FROM bill_lines FINAL
            WHERE {is_billed_call}

            UNION ALL

            SELECT response_id, toDate(toDateTime(minute * 60, 'UTC')), toString(model), toInt128(cost_pico), false
            FROM {CALLS_TABLE} FINAL
            WHERE {reader.where_sql(measured)} AND response_id != ''
        )
        GROUP BY call_id
        HAVING first_day BETWEEN {literal(first)} AND {literal(last)}
            AND (is_billed OR first_day IN (SELECT day FROM bill_lines WHERE {is_billed_call}))
            AND (NOT is_billed OR measured_pico IS NULL OR abs(billed_pico - measured_pico) > {_CALL_TOLERANCE_PICO})
        ORDER BY abs(ifNull(billed_pico, 0) - ifNull(measured_pico, 0)) DESC, call_id
        LIMIT {MAX_LISTED_CALLS}"""
    return reader.select(CallMismatch, sql)


def _is_line_of(import_ids: Collection[str], first: date, last: date) -> str:
    return f"import_id IN {literal(import_ids)} AND day BETWEEN {literal(first)} AND {literal(last)}"
