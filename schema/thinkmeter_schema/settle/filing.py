"""File a round's spans in the index, under the links that `links.py` looks them up by."""

from thinkmeter_schema.settle import distant_keys
from thinkmeter_schema.settle.copies import REPORT_ROLES
from thinkmeter_schema.settle.links import (
    MAX_TWIN_MINUTES,
    SOURCE_HASH_SQL,
    SPAN_HASH_SQL,
    Kind,
    key_sql,
)
from thinkmeter_schema.settle.staging import TASK_SPAN_ROLES
from thinkmeter_schema.store.connection import Session
from thinkmeter_schema.times import HOUR_US, MINUTE_US

NO_CALLS, MIXED_CALLS = 0, 1
"""The source in a trace's entry, unless its calls all have one source, need no ancestor and can be no sum."""
IS_REPORT = f"role IN {REPORT_ROLES}"
IS_BARE_CALL = f"({IS_REPORT} AND task_id = '' AND parent_id != 0)"
TRACE_SOURCE = f"multiIf({IS_BARE_CALL} OR role = 'sum', {MIXED_CALLS}, {IS_REPORT}, {SOURCE_HASH_SQL}, {NO_CALLS})"
_HOUR = f"started_us - started_us % {HOUR_US}"
_IS_LARGE = "trace_id IN (SELECT trace_id FROM large_traces)"


def twin_keys(kind: Kind) -> str:
    """An array, with a key for each minute that the report ran in."""
    owner = "service" if kind is Kind.TWIN_IN_SERVICE else "trace_id"
    answer = "if(response_id != '', response_id, concat('failed ', request_model))"
    first, last = f"intDiv(started_us, {MINUTE_US})", f"intDiv(ended_us, {MINUTE_US})"
    minutes = f"arrayPushBack(range({first}, least({last}, {first} + {MAX_TWIN_MINUTES})), {last})"
    key = key_sql(kind, owner, f"concat({answer}, ' ', minute)")
    may_have_twin = f"{IS_REPORT} AND (response_id != '' OR finish IN ('error', 'timeout'))"
    return f"arrayMap(minute -> {key}, if({may_have_twin}, {minutes}, []))"


def _each_span(key: str, condition: str) -> str:
    return f"SELECT {key}, started_us, {SPAN_HASH_SQL}, batch, {SOURCE_HASH_SQL} FROM settling WHERE {condition}"


_UNDER_PARENT = f"""multiIf(
    {IS_REPORT} AND task_id != '', {key_sql(Kind.STAMPED_CALLS_UNDER, "trace_id", "parent_id")},
    {IS_REPORT}, {key_sql(Kind.BARE_CALLS_UNDER, "trace_id", "parent_id")},
    task_id != '', {key_sql(Kind.STAMPED_SPANS_UNDER, "trace_id", "parent_id")},
    {key_sql(Kind.BARE_SPANS_UNDER, "trace_id", "parent_id")})"""
_IN_ANY_TRACE = (
    f"""SELECT if({_IS_LARGE}, {key_sql(Kind.LARGE_TRACE, "trace_id")}, {key_sql(Kind.TRACE, "trace_id")}),
        hour_us, 0, batch, if(lowest = highest OR highest = {NO_CALLS}, highest, {MIXED_CALLS})
    FROM (
        SELECT trace_id, batch, {_HOUR} AS hour_us,
            minIf({TRACE_SOURCE}, {IS_REPORT}) AS lowest, max({TRACE_SOURCE}) AS highest
        FROM settling GROUP BY trace_id, batch, hour_us)""",
    f"""SELECT DISTINCT {key_sql(Kind.TASK, "task_id")}, {_HOUR}, 0, batch, 0
    FROM settling WHERE role IN {TASK_SPAN_ROLES}""",
    _each_span(f"arrayJoin({twin_keys(Kind.TWIN_IN_SERVICE)})", "unanchored"),
    _each_span(key_sql(Kind.JOB, "job"), "job != ''"),
    _each_span(f"arrayJoin({distant_keys.FILED_KEYS})", "seeks_twins"),
    f"SELECT DISTINCT {distant_keys.OWN_PERIOD}, {_HOUR}, 0, 0, {SOURCE_HASH_SQL} FROM settling WHERE seeks_twins",
)
_IN_LARGE_TRACES = (
    # An entry of batch 0 marks a trace as large.
    f"SELECT {key_sql(Kind.TRACE, 'trace_id')}, 0, 0, 0, 0 FROM large_traces WHERE is_growing",
    _each_span(key_sql(Kind.SPAN, "trace_id", "span_id"), _IS_LARGE),
    _each_span(_UNDER_PARENT, f"{_IS_LARGE} AND parent_id != 0 AND role NOT IN ('price', 'outcome')"),
    _each_span(key_sql(Kind.BARE_CALLS, "trace_id"), f"{_IS_LARGE} AND {IS_BARE_CALL}"),
    _each_span(
        key_sql(Kind.ROOTS, "trace_id"), f"{_IS_LARGE} AND parent_id = 0 AND role IN ('other', 'agent', 'task')"
    ),
    _each_span(f"arrayJoin({twin_keys(Kind.TWIN)})", _IS_LARGE),
)


def file_spans(session: Session, *, has_large_traces: bool) -> None:
    selects = _IN_ANY_TRACE + _IN_LARGE_TRACES if has_large_traces else _IN_ANY_TRACE
    session.run(f"INSERT INTO index_changes (key, started_us, span_hash, batch, source) {' UNION ALL '.join(selects)}")
