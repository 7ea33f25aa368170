"""Stage one for solitary spans, which is most of them: no other span can change what they mean, nor they any other's.

A solitary call is a copy of its span, so it never leaves the database. To take a span for related is always safe, and
costs only time. The related ones are settled afterwards, and then find the solitary ones like any settled span.
"""

from thinkmeter_schema.settle import surroundings
from thinkmeter_schema.settle.distant_keys import OWN_KEYS, PERIOD_STEP_US, SOUGHT_KEYS, SOUGHT_PERIODS, calls_near
from thinkmeter_schema.settle.filing import IS_REPORT, MIXED_CALLS, NO_CALLS, TRACE_SOURCE, twin_keys
from thinkmeter_schema.settle.links import SOURCE_HASH_SQL, SPAN_HASH_SQL, Kind, key_sql
from thinkmeter_schema.settle.staging import TASK_SPAN_COLUMNS, TASK_SPAN_ROLES
from thinkmeter_schema.store.connection import Session

_SPAN, _PARENT = "cityHash64(trace_id, span_id)", "cityHash64(trace_id, parent_id)"

_ARRIVED_TRACES = f"""
SELECT trace_id, {key_sql(Kind.TRACE, "trace_id")} AS key, count() AS arrived_spans,
    [minIf({TRACE_SOURCE}, {IS_REPORT}), max({TRACE_SOURCE})] AS arrived_sources
FROM arrived GROUP BY trace_id"""
_LARGE_KEY = key_sql(Kind.LARGE_TRACE, "trace_id")
_FIRST_ENTRIES = """
SELECT key, min(batch) = 0 AS is_large, groupUniqArray(batch) AS batches, groupUniqArray(source) AS first_sources
FROM span_index WHERE key IN (SELECT key FROM arrived_traces) GROUP BY key"""
_LATER_ENTRIES = f"""
SELECT key AS large_key, groupUniqArray(source) AS later_sources
FROM span_index
WHERE key IN (SELECT {_LARGE_KEY} FROM arrived_traces WHERE key IN (SELECT key FROM first_entries WHERE is_large))
GROUP BY key"""
# A trace is mixed if it has a call that needs an ancestor, or calls from several sources.
_TRACES = f"""
WITH arrived_sources || first_sources || later_sources AS all_sources,
    arrayDistinct(arrayFilter(source -> source != {NO_CALLS}, all_sources)) AS sources
SELECT trace_id, arrived_spans, is_large, batches, length(sources) > 1 OR has(sources, {MIXED_CALLS}) AS is_mixed
FROM arrived_traces
LEFT JOIN first_entries USING key
LEFT JOIN ({_LATER_ENTRIES}) AS later ON large_key = {_LARGE_KEY}"""

_OF_SMALL_TRACES = "SELECT arrayJoin(batches) AS batch, trace_id FROM traces WHERE NOT is_large AND NOT is_mixed"
# In a large trace: an earlier copy of a span, its parent, and one of the calls under it.
_OF_LARGE_TRACES = f"""
SELECT batch, span_hash FROM span_index
WHERE key IN (
    SELECT arrayJoin([
        {key_sql(Kind.SPAN, "trace_id", "span_id")},
        if({IS_REPORT}, {key_sql(Kind.SPAN, "trace_id", "parent_id")}, 0),
        if({IS_REPORT}, {key_sql(Kind.STAMPED_CALLS_UNDER, "trace_id", "span_id")}, 0)])
    FROM arrived WHERE trace_id IN (SELECT trace_id FROM traces WHERE is_large AND NOT is_mixed))
LIMIT 3 BY key"""
_SHAPE = "batch, trace_id, span_id, parent_id, role"
_BOTH = f"(SELECT {_SHAPE} FROM arrived UNION ALL SELECT {_SHAPE} FROM nearby)"

_TWIN_KEYS = f"""
SELECT arrayJoin({twin_keys(Kind.TWIN_IN_SERVICE)}) AS key, {SOURCE_HASH_SQL} AS source, {_SPAN} AS span
FROM arrived WHERE unanchored"""
_RELATED = f"""
SELECT {_SPAN} AS span FROM arrived
WHERE role IN ('price', 'result') OR job != ''
    OR trace_id IN (SELECT trace_id FROM traces WHERE is_mixed)
    -- It is a resend, or has been sent again.
    OR span IN (SELECT {_SPAN} AS other FROM {_BOTH} GROUP BY other HAVING count() > 1)
    -- It is a call inside another, or around one.
    OR ({IS_REPORT} AND {_PARENT} IN (SELECT {_SPAN} FROM {_BOTH} WHERE {IS_REPORT}))
    OR ({IS_REPORT} AND span IN (SELECT {_PARENT} FROM {_BOTH} WHERE {IS_REPORT}))"""
# It may have a twin in another trace.
_RELATED_BETWEEN_TRACES = """
SELECT span FROM twin_keys
WHERE key IN (
    SELECT key
    FROM (
        SELECT key, source FROM twin_keys
        UNION ALL
        SELECT key, source FROM span_index WHERE key IN (SELECT key FROM twin_keys))
    GROUP BY key HAVING min(source) != max(source))"""
# It may have a distant twin: a seeker, or else any report or stored call if it is a seeker itself.
_SOUGHT = f"""
SELECT arrayJoin({SOUGHT_KEYS}) AS key, {SOURCE_HASH_SQL} AS source, {_SPAN} AS span, seeks_twins
FROM arrived WHERE {IS_REPORT}"""
_OWN = f"SELECT arrayJoin({OWN_KEYS}) AS key, {SOURCE_HASH_SQL} AS source"
_RELATED_TO_DISTANT_TWINS = f"""
SELECT span FROM sought_keys
JOIN (
    SELECT key, min(source) AS lowest, max(source) AS highest, max(seeks_twins) AS has_seeker
    FROM (
        {_OWN}, seeks_twins FROM arrived WHERE {IS_REPORT}
        UNION ALL
        SELECT key, source, true FROM span_index WHERE key IN (SELECT key FROM sought_keys)
        UNION ALL
        SELECT * FROM ({_OWN}, false {calls_near("arrived WHERE seeks_twins")})
        WHERE key IN (SELECT key FROM sought_keys WHERE seeks_twins))
    GROUP BY key
) AS found USING key
WHERE (seeks_twins OR has_seeker) AND (lowest != source OR highest != source)"""
_SEEKERS_NEARBY = f"""
SELECT groupUniqArray(2)(source) FROM span_index
WHERE key IN (
    SELECT arrayJoin({SOUGHT_PERIODS})
    FROM (SELECT DISTINCT intDiv(ended_us, {PERIOD_STEP_US}) * {PERIOD_STEP_US} AS ended_us FROM arrived))"""
_SOURCES = f"""
SELECT groupUniqArray(2)({SOURCE_HASH_SQL})
FROM (SELECT DISTINCT instrumentation, service FROM arrived WHERE {IS_REPORT})"""
IS_RELATED = f"{_SPAN} IN related"
CALLS = f"(SELECT *, 1 AS reports FROM arrived WHERE role = 'call' AND NOT {IS_RELATED})"


def find_related(session: Session) -> int:
    """Of the spans in `arrived`, put the hashes of those that are not solitary in `related`. How many they are."""
    session.stage("arrived_traces", _ARRIVED_TRACES)
    session.stage("first_entries", _FIRST_ENTRIES)
    session.stage("traces", _TRACES)
    session.stage("nearby", f"SELECT {_SHAPE} FROM spans PREWHERE {_in_batches(_OF_SMALL_TRACES, 'trace_id')}")
    has_large_traces, has_unanchored_calls, has_seekers, seekers_nearby = session.rows(
        f"""SELECT (SELECT max(is_large AND NOT is_mixed) FROM traces), (SELECT max(unanchored) FROM arrived),
            (SELECT max(seeks_twins) FROM arrived), ({_SEEKERS_NEARBY})"""
    )[0]
    if has_large_traces:
        session.stage("wanted_spans", _OF_LARGE_TRACES)
        in_wanted = _in_batches("SELECT * FROM wanted_spans", SPAN_HASH_SQL)
        session.run(f"INSERT INTO nearby SELECT {_SHAPE} FROM spans PREWHERE {in_wanted}")
    session.stage("related", _RELATED)
    if has_unanchored_calls:
        session.stage("twin_keys", _TWIN_KEYS)
        session.run(f"INSERT INTO related {_RELATED_BETWEEN_TRACES}")
    if (has_seekers or seekers_nearby) and _has_several_sources(session, seekers_nearby, has_seekers=has_seekers):
        session.stage("sought_keys", _SOUGHT)
        session.run(f"INSERT INTO related {_RELATED_TO_DISTANT_TWINS}")
    return int(session.value(f"SELECT count() FROM arrived WHERE {IS_RELATED}"))


def _has_several_sources(session: Session, seekers_nearby: list[int], *, has_seekers: bool) -> bool:
    """One source has no twins. An import, or a gateway on its own, is then spared the search for them."""
    sources = {*session.value(_SOURCES), *seekers_nearby}
    if len(sources) != 1 or not has_seekers:
        return len(sources) > 1
    stored = f"SELECT DISTINCT instrumentation, service {calls_near('arrived WHERE seeks_twins')}"
    return bool(session.value(f"SELECT count() FROM ({stored}) WHERE {SOURCE_HASH_SQL} != {sources.pop()}"))


def _in_batches(addresses: str, column: str) -> str:
    return f"batch IN (SELECT batch FROM ({addresses})) AND (batch, {column}) IN ({addresses})"


def stage_spans(session: Session) -> bool:
    """Fill `settling`, `large_traces` and `task_spans`. Whether any trace is large."""
    session.run(f"INSERT INTO settling SELECT * FROM arrived WHERE NOT {IS_RELATED}")
    session.run(
        f"INSERT INTO task_spans SELECT {', '.join(TASK_SPAN_COLUMNS)} FROM settling WHERE role IN {TASK_SPAN_ROLES}"
    )
    session.run(
        f"""INSERT INTO large_traces
        SELECT trace_id, NOT is_large
        FROM traces LEFT JOIN (SELECT trace_id, count() AS earlier_spans FROM nearby GROUP BY trace_id) AS earlier
            USING trace_id
        WHERE NOT is_mixed AND (is_large OR arrived_spans + earlier_spans > {surroundings.SMALL_TRACE_SPANS})"""
    )
    large, growing = session.rows("SELECT count(), countIf(is_growing) FROM large_traces")[0]
    if growing:
        # The spans that they had before must now be filed one by one.
        earlier = f"{_OF_SMALL_TRACES} AND trace_id IN (SELECT trace_id FROM large_traces)"
        session.run(f"INSERT INTO settling SELECT * FROM spans PREWHERE {_in_batches(earlier, 'trace_id')}")
    return bool(large)
