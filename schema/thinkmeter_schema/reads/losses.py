"""Spans that were rejected, dropped or set aside."""

import msgspec

from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.times import microseconds


class LossTotal(msgspec.Struct):
    service: str
    reason: str
    lost_spans: int
    last_seen_us: int


def loss_totals(reader: Reader, query: Query) -> list[LossTotal]:
    """The largest first. A lost span has no dimension but its service, so other filters do not apply."""
    services = query.filters.get("service")
    sql = f"""
        SELECT service, reason, sum(spans) AS lost_spans, max(at_us) AS last_seen_us
        FROM losses FINAL
        WHERE at_us >= {microseconds(query.start)} AND at_us < {microseconds(query.end)}
            AND {"true" if services is None else f"service IN {literal(services)}"}
        GROUP BY service, reason
        HAVING lost_spans > 0
        ORDER BY lost_spans DESC
        LIMIT 500"""
    return reader.select(LossTotal, sql)


def set_aside_totals(reader: Reader) -> list[LossTotal]:
    """Of any time, because every page says that there are some and leads here."""
    sql = """
        SELECT service, error AS reason, count() AS lost_spans, max(started_us) AS last_seen_us
        FROM set_aside FINAL
        GROUP BY service, error
        ORDER BY lost_spans DESC
        LIMIT 500"""
    return reader.select(LossTotal, sql)
