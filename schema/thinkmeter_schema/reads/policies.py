"""What there is to compare, and the contents that policy versions were used with."""

from dataclasses import replace

import msgspec

from thinkmeter.scope import REPLAY
from thinkmeter_schema.query.answers import counts_sql
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.groups import calls_and_tasks_sql
from thinkmeter_schema.reads.paging import MAX_LISTED, Slice
from thinkmeter_schema.rows import TASKS_TABLE
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import EARLIEST, LATEST, microseconds


class BusiestTaskType(msgspec.Struct):
    task_type: str
    task_types: int
    """How many there are to choose from."""


def busiest_task_type(reader: Reader, query: Query, *, by_level: bool) -> BusiestTaskType | None:
    """Among those with two versions of one policy, or else two levels, or else two policies, if there are any."""
    has_levels = "uniqExactArray(levels) > 1"
    fitness = has_levels if by_level else f"multiIf(max(versions) > 1, 3, {has_levels}, 2, count() > 1, 1, 0)"
    counts = counts_sql(reader, query.ask(by=("task_type", "policy", "policy_version", "level")), "tasks")
    sql = f"""
        SELECT task_type, count() OVER () AS task_types
        FROM (
            SELECT key_0 AS task_type, sum(size) AS tasks,
                length(groupUniqArray(2)(key_2)) AS versions, groupUniqArrayIf(2)(key_3, key_3 != '') AS levels
            FROM ({counts})
            WHERE key_0 != ''
            GROUP BY key_0, key_1)
        GROUP BY task_type
        ORDER BY {fitness} DESC, sum(tasks) DESC, task_type
        LIMIT 1"""
    return next(iter(reader.select(BusiestTaskType, sql)), None)


class _FirstUse(msgspec.Struct):
    version: str
    first_us: int


def first_uses_us(reader: Reader, policy: str) -> dict[str, int]:
    """When each version was first used. If that has expired and it was sent with no content, the end of that day."""
    query = Query().where({"policy": policy})
    day_end_us = f"toUnixTimestamp(toDateTime(key_1 + 1, {literal(reader.zone.key)})) * 1000000"
    sql = f"""
        SELECT version, min(at_us) AS first_us
        FROM (
            SELECT version, first_used_us AS at_us FROM llm_reasoning_policy WHERE id = {literal(policy)}
            UNION ALL
            SELECT policy_version, min(started_us) FROM {TASKS_TABLE}
            WHERE {reader.filter_sql(query)} GROUP BY policy_version
            UNION ALL
            SELECT key_0, toInt64({day_end_us})
            FROM ({counts_sql(reader, query.ask(by=("policy_version", "day")), "tasks")}))
        GROUP BY version"""
    return {row.version: row.first_us for row in reader.select(_FirstUse, sql)}


class PolicyUse(msgspec.Struct):
    policy: str
    version: str
    definition: str
    first_us: int
    last_us: int


class _ListedUse(PolicyUse):
    before_policy: int
    total: int


class PolicyUses(msgspec.Struct):
    uses: list[PolicyUse]
    skipped: int
    """How many uses come before these."""
    total: int


def _uses(where: str) -> str:
    return f"""
        SELECT id AS policy, version, definition, min(first_used_us) AS first_us, max(last_used_us) AS last_us
        FROM llm_reasoning_policy
        WHERE {where}
        GROUP BY id, version, definition"""


def uses_within(reader: Reader, query: Query, policy: str, version: str) -> list[PolicyUse]:
    """The contents of one version that were in use during the query's range."""
    sql = f"""
        {_uses(f"id = {literal(policy)} AND version = {literal(version)}")}
        HAVING last_us >= {microseconds(query.start)} AND first_us < {microseconds(query.end)}
        LIMIT {MAX_LISTED}"""
    return reader.select(PolicyUse, sql)


def policy_uses(reader: Reader, query: Query, part: Slice) -> PolicyUses:
    """Of the policies that the query's calls or tasks used, the one that changed last comes first.

    Each policy that reaches into the slice comes whole, so that its versions can be put in order.
    """
    conditions = ["true"]
    if query.filters or reader.scope or (query.start, query.end) != (EARLIEST, LATEST):
        conditions.append(
            f"id IN (SELECT key_0 FROM ({calls_and_tasks_sql(reader, replace(query, group_by=['policy']))}))"
        )
    if not query.with_replay and "environment" not in query.filters:
        # A replay makes a version of its own for each level.
        conditions.append(f"version NOT LIKE {literal(f'%-{REPLAY}-%')}")
    sql = f"""
        SELECT policy, version, definition, first_us, last_us, before_policy, total
        FROM (
            SELECT *, rank() OVER (ORDER BY changed_us DESC, policy) - 1 AS before_policy, count() OVER () AS total
            FROM (
                SELECT *, max(first_us) OVER (PARTITION BY policy) AS changed_us,
                    count() OVER (PARTITION BY policy) AS of_policy
                FROM ({_uses(" AND ".join(conditions))})))
        WHERE before_policy + of_policy > {part.offset} AND before_policy < {part.offset + part.limit}
        ORDER BY before_policy, first_us, definition"""
    rows = reader.select(_ListedUse, sql)
    return PolicyUses(list(rows), rows[0].before_policy, rows[0].total) if rows else PolicyUses([], 0, 0)
