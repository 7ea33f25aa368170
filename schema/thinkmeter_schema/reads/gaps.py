"""Calls whose cost is missing or uncertain, by the cause, and tasks whose calls are missing."""

from thinkmeter.operations import UNKNOWN
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.sql_source import Listed, SqlSource, columns
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE


class RouteTotal(Listed):
    service: str
    provider: str
    route: str
    calls: int
    last_seen_us: int


class EstimateTotal(Listed):
    provider: str
    model: str
    unpriced_parts: str
    calls: int
    total_pico: int


class TaskTypeCount(Listed):
    service: str
    task_type: str
    tasks: int
    tasks_with_calls: int


def unknown_routes(reader: Reader, query: Query) -> SqlSource[RouteTotal]:
    """The most used first."""
    sql = f"""
        SELECT service, provider, route, sum(sign) AS calls, max(started_us) AS last_seen_us
        FROM {CALLS_TABLE}
        WHERE operation = '{UNKNOWN}' AND {reader.where_sql(reader.remaining(query))}
        GROUP BY service, provider, route
        HAVING calls > 0"""
    texts, numbers = columns("service", "provider", "route"), {"calls": "calls", "last_seen_at": "last_seen_us"}
    return SqlSource(reader, RouteTotal, sql, "calls DESC, route, service, provider", texts, numbers)


def estimates(reader: Reader, query: Query) -> SqlSource[EstimateTotal]:
    """The most expensive first."""
    sql = f"""
        SELECT provider, model, unpriced_parts, sum(sign) AS calls,
            sum(toInt128(sign) * ifNull(cost_pico, 0)) AS total_pico
        FROM {CALLS_TABLE}
        WHERE cost_source = 'estimate' AND {reader.where_sql(reader.remaining(query))}
        GROUP BY provider, model, unpriced_parts
        HAVING calls > 0"""
    texts = columns("provider", "model") | {"reason": "unpriced_parts"}
    numbers = {"calls": "calls", "cost_usd": "total_pico"}
    return SqlSource(reader, EstimateTotal, sql, "total_pico DESC, model, provider, unpriced_parts", texts, numbers)


def types_mostly_without_calls(reader: Reader, query: Query) -> SqlSource[TaskTypeCount]:
    """The task types of which more than half the tasks made no call, the busiest first."""
    sql = f"""
        SELECT service, task_type, sum(sign) AS tasks, sumIf(sign, calls > 0) AS tasks_with_calls
        FROM {TASKS_TABLE}
        WHERE {reader.where_sql(reader.remaining(query))}
        GROUP BY service, task_type
        HAVING tasks_with_calls * 2 < tasks"""
    texts, numbers = columns("service", "task_type"), {"coverage": "tasks_with_calls / tasks"}
    return SqlSource(reader, TaskTypeCount, sql, "tasks DESC, service, task_type", texts, numbers)
