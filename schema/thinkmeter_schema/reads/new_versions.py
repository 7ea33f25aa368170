"""When policies got new versions."""

from datetime import datetime
from typing import Any, NamedTuple

from thinkmeter_schema.query.answers import counts_sql
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader


class NewVersion(NamedTuple):
    policy: str
    version: str
    step: str
    """The first minute, hour, day or month in which it has a call, as queries name it."""


def new_versions(reader: Reader, query: Query, before: Query, unit: str, limit: int) -> list[NewVersion]:
    """Those that have no call in `before`, of a policy that had calls earlier. The busiest come first."""
    by = ("policy", "policy_version", unit)
    periods = " UNION ALL ".join(
        f"SELECT *, {is_old} AS is_old FROM ({counts_sql(reader, part.ask(by=by), 'calls')})"
        for part, is_old in ((before, 1), (query, 0))
    )
    sql = f"""
        SELECT key_0, key_1, first_step
        FROM (
            SELECT key_0, key_1, min(key_2) AS first_step, max(is_old) AS was_used, sum(size) AS calls,
                min(first_step) OVER (PARTITION BY key_0) AS policy_step,
                max(was_used) OVER (PARTITION BY key_0) AS policy_was_used
            FROM ({periods})
            GROUP BY key_0, key_1
        )
        WHERE NOT was_used AND (policy_was_used OR first_step > policy_step)
        ORDER BY calls DESC, key_0, key_1
        LIMIT {limit}"""
    return [
        NewVersion(
            policy, version, step if isinstance(step, str) else datetime.fromtimestamp(step, reader.zone).isoformat()
        )
        for policy, version, step in reader.select(list[Any], sql)
    ]
