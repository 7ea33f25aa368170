"""Some of a query's groups, chosen inside the database, since there may be any number of them."""

from typing import Any

from thinkmeter_schema.query.answers import Key, counts_sql
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.paging import Slice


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
