"""The few things most worth attention in a range, each with where to find its evidence."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

from thinkmeter_analysis.alerts.destinations import describe
from thinkmeter_analysis.alerts.records import AlertRecords
from thinkmeter_analysis.words import counted, dollars, figure, named
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query

MOST = 5
_LEAST_CALLS = 30
_TOP_TENANTS = 5


@dataclass(frozen=True)
class Highlight:
    sentence: str
    link_text: str
    page: str
    parameters: dict[str, object]


class _Spike(NamedTuple):
    peak: Decimal
    day: str
    usual: Decimal
    group: str


def _spikes(rows: list[Row], metric: str, by: str, factor: Decimal) -> Iterator[_Spike]:
    """For each group with five days or more, its worst day if that is so many times its usual one."""
    groups: dict[str, dict[str, Decimal]] = defaultdict(dict)
    for row in rows:
        groups[row[by]][row["day"]] = Decimal(str(row[metric] or 0))
    for group, days in groups.items():
        peak, day = max((value, day) for day, value in days.items())
        usual = statistics.median(days.values())
        if len(days) >= 5 and peak > factor * usual > 0:
            yield _Spike(peak, day, usual, group)


def highlights(workspace: Workspace, query: Query, latency_by_day: list[Row]) -> list[Highlight]:
    """`latency_by_day` has p95_latency_by_effort and calls by day and level; the overview has it at hand."""
    found = (
        *_firing(workspace),
        *_cut_off(workspace, query),
        *_runaway(workspace, query),
        *_slow_day(latency_by_day),
        *_cost_gaps(workspace, query),
    )
    return list(found[:MOST])


def _firing(workspace: Workspace) -> Iterator[Highlight]:
    firing = [alert for alert in AlertRecords(workspace.store).active.all().values() if alert.state == "firing"]
    if firing:
        example = f"{firing[0].rule} for {describe(firing[0].finding.labels) or 'all calls'}"
        verb = "is firing:" if len(firing) == 1 else "are firing, among them"
        yield Highlight(f"{counted(len(firing), 'alert')} {verb} {example}.", "See alerts", "alerts", {})


def _cut_off(workspace: Workspace, query: Query) -> Iterator[Highlight]:
    by = ("task_type", "policy", "policy_version")
    rows = workspace.rows(
        query.ask("incomplete_rate", "empty_visible_output_rate", "wasted_cost_usd", "answered_calls", by=by)
    )
    bad = [
        row
        for row in rows
        if row["answered_calls"] >= _LEAST_CALLS and row["incomplete_rate"] > 0.1 and row["task_type"]
    ]
    if bad:
        row = max(bad, key=lambda row: (row["wasted_cost_usd"] or 0, row["incomplete_rate"]))
        version = f" version {row['policy_version']}" if row["policy_version"] else ""
        empty = (
            f" and leaves {figure('incomplete_rate', rate)} empty" if (rate := row["empty_visible_output_rate"]) else ""
        )
        wasted = f", wasting {dollars(row['wasted_cost_usd'])}" if row["wasted_cost_usd"] else ""
        sentence = (
            f"{row['policy']}{version} cuts off {figure('incomplete_rate', row['incomplete_rate'])} of its "
            f"answers{empty}{wasted}."
        )
        chosen = {"task_type": row["task_type"], "second": named(row["policy_version"])}
        yield Highlight(sentence, "Compare its versions", "policies", chosen)


def _runaway(workspace: Workspace, query: Query) -> Iterator[Highlight]:
    """Of the tenants that spend most, the one whose worst day is furthest above its usual day."""
    tenants = [row for row in workspace.rows(query.ask("cost_usd", by=["tenant"])) if row["tenant"] and row["cost_usd"]]
    top = [row["tenant"] for row in sorted(tenants, key=lambda row: -row["cost_usd"])[:_TOP_TENANTS]]
    among_top = Query(
        ("cost_usd",), ("tenant", "day"), {**query.filters, "tenant": top}, query.start, query.end, query.time
    )
    daily = workspace.rows(among_top) if top else []
    if spikes := list(_spikes(daily, "cost_usd", "tenant", Decimal(3))):
        peak, day, usual, tenant = max(spikes)
        sentence = (
            f"{tenant} spent {dollars(peak)} on {day}, {peak / usual:.0f} times its usual {dollars(usual)} a day."
        )
        yield Highlight(sentence, "See its most expensive tasks", "tasks", {"tenant": tenant, "order": "cost"})


def _slow_day(latency_by_day: list[Row]) -> Iterator[Highlight]:
    metric = "p95_latency_by_effort"
    daily = [row for row in latency_by_day if "day" in row and row[metric] and row["calls"] >= _LEAST_CALLS]
    if spikes := list(_spikes(daily, metric, "level", Decimal("2.5"))):
        peak, day, usual, level = max(spikes, key=lambda spike: spike.peak / spike.usual)
        sentence = (
            f"On {day}, p95 latency at level {level} was {figure(metric, peak)}, "
            f"against a usual {figure(metric, usual)}."
        )
        yield Highlight(
            sentence,
            "See that day",
            "latency",
            {"level": level, "from": day, "to": date.fromisoformat(day) + timedelta(1)},
        )


def _cost_gaps(workspace: Workspace, query: Query) -> Iterator[Highlight]:
    total = workspace.total(query, "cost_usd", "wasted_cost_usd", "unpriced_calls")
    if total["unpriced_calls"]:
        yield Highlight(
            f"Spend leaves out {counted(total['unpriced_calls'], 'call')} with no price.", "Price them", "cost", {}
        )
    if total["cost_usd"] and (share := total["wasted_cost_usd"] / total["cost_usd"]) > 0.03:
        sentence = f"{dollars(total['wasted_cost_usd'])}, or {share:.0%} of spend, bought no usable answer."
        yield Highlight(sentence, "See what to change", "advisor", {})
