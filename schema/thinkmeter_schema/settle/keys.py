"""Find the older spans that new ones bear on, through the `span_keys` index."""

from collections.abc import Collection

from thinkmeter_schema.settle.definitions import LINK
from thinkmeter_schema.store.connection import Session, Store, literal

MAX_RELATED_SPANS = 250_000
"""A trace or task with more spans than this is settled in pieces, so that it cannot exhaust memory."""

_TRACE, _TASK, _LINK = 1, 2, 3
# The traces whose calls can change come first. Then come the rest of their tasks, which we only need to add up.
_CHANGING = (_TRACE, _LINK, _TRACE)
_CONTEXT = (_TASK, _TRACE, _LINK, _TRACE)
CHANGING_TRACES = f"(SELECT trace_id FROM touched WHERE hop <= {len(_CHANGING)})"


def _key(hashed: str, kind: int) -> str:
    """The kind is kept in the two lowest bits."""
    return f"bitOr(bitShiftLeft({hashed}, 2), {kind})"


def trace_key(trace_id: str = "trace_id") -> str:
    return _key(f"cityHash64({trace_id})", _TRACE)


def task_key(task_id: str = "task_id") -> str:
    return _key(f"cityHash64({task_id})", _TASK)


_KEYS = {_TRACE: trace_key(), _TASK: task_key(), _LINK: _key(LINK, _LINK)}
_EACH_KEY = (
    f"arrayJoin(arrayFilter(key -> key > 3, [{_KEYS[_TRACE]}, if(task_id = '', 0, {_KEYS[_TASK]}), {_KEYS[_LINK]}]))"
)


def gather(session: Session, batches: Collection[int]) -> bool:
    """Fill the temporary table `touched` with these batches and their relatives. Whether any were settled before."""
    fresh = f"batch IN {literal(batches)}"
    session.stage("touched", f"SELECT *, 0 AS hop FROM spans WHERE {fresh}")
    session.stage("located", _locate(0, ""))
    latest = _latest_hops(session)
    followed: dict[int, int] = {}
    for hop, kind in enumerate(_CHANGING + _CONTEXT, 1):
        if latest.get(kind, -1) <= followed.get(kind, -1):
            continue
        wanted = f"FROM located WHERE key % 4 = {kind} AND hop > {followed.get(kind, -1)}"
        row = "cityHash64(batch, trace_id, span_id)"
        session.run(
            f"INSERT INTO touched SELECT *, {hop} FROM spans "
            f"PREWHERE batch IN (SELECT arrayJoin(batches) {wanted}) AND NOT {fresh} "
            f"AND {_KEYS[kind]} IN (SELECT key {wanted}) AND {row} NOT IN (SELECT {row} FROM touched WHERE hop > 0)"
        )
        session.run(f"INSERT INTO located {_locate(hop, 'AND key NOT IN (SELECT key FROM located)')}")
        followed[kind], latest = latest[kind], _latest_hops(session)
    return bool(latest)


def _locate(hop: int, only_new: str) -> str:
    return (
        f"SELECT key, if(sum(spans) > {MAX_RELATED_SPANS}, [], groupUniqArray(batch)) AS batches, {hop} AS hop "
        f"FROM span_keys WHERE key IN (SELECT {_EACH_KEY} AS key FROM touched WHERE hop = {hop} {only_new}) "
        "GROUP BY key"
    )


def _latest_hops(session: Session) -> dict[int, int]:
    return dict(map(tuple, session.rows("SELECT key % 4 AS kind, max(hop) FROM located GROUP BY kind")))


def index_fresh_spans(session: Session) -> None:
    session.run(
        f"INSERT INTO span_keys SELECT {_EACH_KEY} AS key, batch, intDiv(started_us, 3600000000) AS hour, count() "
        "FROM touched WHERE hop = 0 GROUP BY key, batch, hour"
    )


def crossing(store: Store, at_us: int) -> list[int]:
    """The traces, tasks and jobs that have spans both before this time and after."""
    hour = at_us // 3_600_000_000
    rows = store.rows(
        f"SELECT key FROM (SELECT key, hour < {hour} AS is_before FROM span_keys WHERE hour != {hour} UNION ALL "
        f"SELECT {_EACH_KEY}, started_us < {at_us} FROM spans WHERE intDiv(started_us, 3600000000) = {hour}) "
        "GROUP BY key HAVING min(is_before) != max(is_before)"
    )
    return [key for (key,) in rows]


def has_any(keys_sql: str) -> str:
    return " OR ".join(f"{key} IN {keys_sql}" for key in _KEYS.values())


def stored_rows_condition() -> str:
    """Matches the rows of `calls` or `tasks` that an earlier round made from spans now in `touched`."""
    seen = f"FROM touched WHERE {trace_key()} IN (SELECT key FROM located)"
    return (
        f"hour IN (SELECT intDiv(started_us, 3600000000) {seen}) "
        f"AND minute IN (SELECT intDiv(started_us, 60000000) {seen}) "
        f"AND cityHash64(trace_id, span_id) IN (SELECT cityHash64(trace_id, span_id) {seen})"
    )
