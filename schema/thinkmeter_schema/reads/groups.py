"""Some of a query's groups, chosen inside the database, since there may be any number of them."""

from collections.abc import Collection
from typing import Any

from thinkmeter_schema.query.answers import Key, counts_sql
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.paging import Slice
from thinkmeter_schema.store.connection import literal


def calls_and_tasks_sql(reader: Reader, query: Query) -> str:
    return " UNION ALL ".join(counts_sql(reader, query, of) for of in ("calls", "tasks"))


def busiest_groups(reader: Reader, query: Query, part: Slice) -> tuple[list[Key], int]:
    """Some of the groups, by their number of calls and tasks, and how many there are in all. Not for groups of time."""
    keys = ", ".join(f"key_{place}" for place in range(len(query.group_by)))
    sql = f"""
        SELECT count() OVER (), {keys}
        FROM ({calls_and_tasks_sql(reader, query)})
        GROUP BY {keys}
        ORDER BY sum(size) DESC, {keys}
        LIMIT {part.limit} OFFSET {part.offset}"""
    rows = reader.select(list[Any], sql)
    return [tuple(value or None for value in key) for _, *key in rows], rows[0][0] if rows else 0


def latest_task_groups(reader: Reader, query: Query, wanted: Collection[str], limit: int) -> tuple[dict[Key, int], int]:
    """The number of tasks of some groups, and how many groups there are in all.

    Those with a wanted name come first, then those that were used last. Within a day, 10 is taken to be later than 9.
    """
    *outer, name, day = (f"key_{place}" for place in range(len(query.group_by) + 1))
    keys = ", ".join([*outer, name])
    sql = f"""
        SELECT count() OVER (), sum(size), {keys}
        FROM ({counts_sql(reader, query.ask(by=(*query.group_by, "day")), "tasks")})
        GROUP BY {keys}
        ORDER BY arrayCount(key -> has([{", ".join(map(literal, wanted))}], key), [{keys}]) DESC,
            max({day}) DESC, length({name}) DESC, {name} DESC, sum(size) DESC, {keys}
        LIMIT {limit}"""
    rows = reader.select(list[Any], sql)
    return {tuple(value or None for value in key): tasks for _, tasks, *key in rows}, rows[0][0] if rows else 0
