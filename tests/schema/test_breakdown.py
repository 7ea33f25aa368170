"""Metrics by group as the rows of a table."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.spans import NOON, call, pick, task
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.breakdown import Breakdown
from thinkmeter_schema.reads.sources import Wanted

DAY_S = 86_400


def costing(usd, **given):
    return call(input_tokens=0, output_tokens=usd * 100_000, **given)


def day(number, *metrics, by=("tenant",)):
    start, end = (datetime(2026, 11, one, tzinfo=UTC) for one in (number, number + 1))
    return Query(metrics, by, start=start, end=end)


@pytest.mark.embedded_by_default
def test_groups_sort_search_page_and_compare(service):
    service.send(
        *(costing(usd, tenant=name, seconds=usd) for name, usd in (("Zoë's", 1), ("acme", 4), ("Beta", 3), (None, 2))),
        call(tenant="unpriced", request_model="unlisted", seconds=9),
        *(costing(usd, tenant=name, at=NOON - DAY_S) for name, usd in (("acme", 9), ("gone", 6))),
        task("only-a-task", tenant="idle"),
    )
    reader = service.workspace.reader.exact()
    groups = Breakdown(reader, day(10, "cost_usd", "calls", "p95_latency_ms"), day(9, "cost_usd"))

    def names(source=groups, **wanted):
        """Page by page, which must be the same as all at once."""
        asked, rows = Wanted(limit=4, **wanted), []
        while True:
            part = source.part(asked)
            assert part.skipped == len(rows)
            rows += part.rows
            if part.next is None:
                break
            asked = replace(asked, cursor=part.next)
        assert (rows, part.total) == ([row for chunk in source.chunks(asked) for row in chunk], len(rows))
        return [row["tenant"] for row in rows]

    assert names() == ["acme", "Beta", None, "Zoë's", "gone", "unpriced"]
    assert names(is_descending=False) == ["gone", "Zoë's", None, "Beta", "acme", "unpriced"]
    assert names(order="tenant", is_descending=False) == ["acme", "Beta", "gone", "unpriced", "Zoë's", None]
    assert names(order="p95_latency_ms") == ["unpriced", "acme", "Beta", None, "Zoë's", "gone"]
    assert names(order="change_cost_usd", is_descending=False) == ["gone", "acme", "Zoë's", None, "Beta", "unpriced"]
    assert names(order="previous_cost_usd")[:2] == ["acme", "gone"]
    assert (names(search="'S  ZOË"), names(search="(none"), names(search="%")) == (["Zoë's"], [None], [])
    assert names(Breakdown(reader, day(10, "cost_usd", "tasks")), order="tasks")[0] == "idle"
    last = groups.part(Wanted(limit=4, cursor=groups.part(Wanted(limit=4)).last))
    assert [pick(row, "cost_usd", "calls", "previous_cost_usd", "change_cost_usd") for row in last.rows] == [
        (0, 0, 6, -6),
        (None, 1, 0, None),
    ]
    assert groups.part(Wanted(limit=4, cursor=last.previous)).skipped == 0
    (hour,) = Breakdown(reader, day(10, "cost_usd", by=("hour", "provider"))).part(Wanted(order="hour")).rows
    assert hour == {"hour": "2026-11-10T12:00:00+00:00", "provider": "openai", "cost_usd": Decimal(10)}
    with pytest.raises(Invalid, match="Did you mean cost_usd"):
        groups.part(Wanted(order="cost"))
