"""How many calls or tasks failed, for the few groups that matter among very many."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from thinkmeter_schema.query.dimensions import column
from thinkmeter_schema.query.measures import SUMS
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE
from thinkmeter_schema.store.connection import literal

Group = tuple[str, ...]
"""A value for each dimension of the query's `group_by`. The empty string stands for unknown."""


class Minute(NamedTuple):
    start_s: int
    failed: int
    total: int


_TABLES = {"calls": CALLS_TABLE, "tasks": TASKS_TABLE}
_TOTAL = {"calls": SUMS["calls"]["calls"], "tasks": SUMS["tasks"]["finished"]}
_FAILED = {
    "calls": f"{SUMS['calls']['errors']} + {SUMS['calls']['timeouts']}",
    "tasks": f"{SUMS['tasks']['finished']} - {SUMS['tasks']['successes']}",
}


def failure_counts(reader: Reader, query: Query, of: str, also: Collection[Group]) -> dict[Group, tuple[int, int]]:
    """The failed and the total, for the groups that have a failure and those in `also`."""
    sql = f"""
        SELECT {_group(query)} AS group_key, {_FAILED[of]} AS failed_count, {_TOTAL[of]} AS total_count
        FROM {_TABLES[of]}
        WHERE {reader.where_sql(query)}
        GROUP BY group_key
        HAVING failed_count > 0 OR {_is_among(also)}"""
    return {tuple(key[1:]): (failed, total) for key, failed, total in reader.select(list[Any], sql)}


def latest_minutes(
    reader: Reader, query: Query, of: str, groups: Collection[Group], limit: int
) -> dict[Group, list[Minute]]:
    """For each group, the latest minutes in which a call or task ended, newest first."""
    sql = f"""
        SELECT {_group(query)} AS group_key, intDiv(ended_us, 60000000) * 60 AS start_s,
            {_FAILED[of]} AS failed_count, {_TOTAL[of]} AS total_count
        FROM {_TABLES[of]}
        WHERE {reader.where_sql(query)} AND {_is_among(groups)}
        GROUP BY group_key, start_s
        HAVING total_count > 0
        ORDER BY start_s DESC
        LIMIT {limit} BY group_key"""
    minutes = defaultdict(list)
    for key, *counts in reader.select(list[Any], sql):
        minutes[tuple(key[1:])].append(Minute(*counts))
    return minutes


def _group(query: Query) -> str:
    """It starts with a constant, so that it is a tuple even with no dimension."""
    return f"tuple({', '.join([literal(''), *map(column, query.group_by)])})"


def _is_among(groups: Collection[Group]) -> str:
    keys = ", ".join(f"tuple{literal(('', *group))}" for group in groups)
    return f"group_key IN [{keys}]" if groups else "false"
