"""A dimension's values, for menus and for the colours of charts."""

from typing import Any

from thinkmeter_schema.query.answers import Key, counts_sql
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.groups import calls_and_tasks_sql
from thinkmeter_schema.store.connection import literal


def matching_values(reader: Reader, query: Query, dimension: str, search: str, limit: int) -> list[str]:
    """Those that have the text in any letter case: the whole value first, then the busiest."""
    text = literal(search.strip())
    sql = f"""
        SELECT key_0
        FROM ({calls_and_tasks_sql(reader, query.ask(by=[dimension]))})
        WHERE positionCaseInsensitiveUTF8(key_0, {text}) > 0
        GROUP BY key_0
        ORDER BY {text} != '' AND lengthUTF8(key_0) = lengthUTF8({text}) DESC, sum(size) DESC, key_0
        LIMIT {limit}"""
    return [value for (value,) in reader.select(list[Any], sql)]


def busiest_by_age(reader: Reader, query: Query, limit: int) -> list[Key]:
    """The groups with most calls, in the order in which they appeared."""
    *names, day = (f"key_{place}" for place in range(len(query.group_by) + 1))
    keys = ", ".join(names)
    sql = f"""
        SELECT {keys}
        FROM (
            SELECT {keys}, min({day}) AS first_day
            FROM ({counts_sql(reader, query.ask(by=(*query.group_by, "day")), "calls")})
            GROUP BY {keys}
            ORDER BY sum(size) DESC, {keys}
            LIMIT {limit}
        )
        ORDER BY first_day, {keys}"""
    return [tuple(value or None for value in key) for key in reader.select(list[Any], sql)]
