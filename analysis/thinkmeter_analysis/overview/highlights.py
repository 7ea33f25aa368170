"""The few things most worth attention in a range, each with where to find its evidence."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

from thinkmeter_analysis.alerts.failing import CALLS, TASKS, Subject
from thinkmeter_analysis.alerts.records import AlertRecords
from thinkmeter_analysis.alerts.results import describe
from thinkmeter_analysis.alerts.states import SEVERITIES, Alert
from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, CostGaps
from thinkmeter_analysis.overview.failures import LEAST_FAILURES, worst_failure
from thinkmeter_analysis.overview.largest import among_largest
from thinkmeter_analysis.words import counted, dollars, figure, named
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import largest_groups
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query

MOST = 5
_LEAST_CALLS = 30
_TOP_TENANTS = 5
_USUAL_BAD_ANSWERS = 0.1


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
        if row[metric] is not None:
            groups[row[by]][row["day"]] = Decimal(str(row[metric]))
    for group, days in groups.items():
        peak, day = max((value, day) for day, value in days.items())
        usual = statistics.median_low(days.values())
        if len(days) >= 5 and peak > factor * usual > 0:
            yield _Spike(peak, day, usual, group)


def highlights(workspace: Workspace, query: Query, latency_by_day: list[Row]) -> list[Highlight]:
    """`latency_by_day` has p95_latency_by_effort and calls by day and level; the overview has it at hand."""
    found = (
        *_firing(workspace),
        *_failures(workspace, query, CALLS, 0.1),
        *_failures(workspace, query, TASKS, 0.25),
        *_cut_off(workspace, query),
        *_runaway(workspace, query),
        *_slow_day(latency_by_day),
        *_cost_gaps(workspace, query),
        *_fired(workspace, query),
    )
    return list(found[:MOST])


def nothing_found(workspace: Workspace, query: Query) -> str:
    """What to say in place of highlights."""
    total = workspace.total(query, "calls", "failed_calls")
    if total["calls"] >= _LEAST_CALLS:
        return "Nothing stands out in this range."
    if not total["calls"]:
        return "There are no calls in this range."
    failed = f", of which {total['failed_calls']} failed" if total["failed_calls"] else ""
    return f"This range has only {counted(total['calls'], 'call')}{failed}. That is too few to judge."


def _name(alert: Alert) -> str:
    return f"{alert.rule} for {describe(alert.finding.labels) or 'all calls'}"


def _firing(workspace: Workspace) -> Iterator[Highlight]:
    firing = [alert for alert in AlertRecords(workspace.store).active.all().values() if alert.state == "firing"]
    if firing:
        example = _name(min(firing, key=lambda alert: SEVERITIES.index(alert.known_severity)))
        verb = "is firing:" if len(firing) == 1 else "are firing, among them"
        yield Highlight(f"{counted(len(firing), 'alert')} {verb} {example}.", "See alerts", "alerts", {})


def _fired(workspace: Workspace, query: Query) -> Iterator[Highlight]:
    """An outage of an hour is lost in the figures of its day."""
    records = AlertRecords(workspace.store)
    active = records.active.all()
    if fired := [alert for alert in records.fired_during(query) if alert.key not in active]:
        sentence = f"{counted(len(fired), 'alert')} fired in this range and resolved. The latest was {_name(fired[0])}."
        yield Highlight(sentence, "See alerts", "alerts", {})


def _failures(workspace: Workspace, query: Query, subject: Subject, above: float) -> Iterator[Highlight]:
    if found := worst_failure(workspace, query, subject, above):
        group = f" for {describe(found.labels)}" if found.labels else ""
        sentence = f"{found.tally.in_words(subject.noun)}{group}{f' on {found.day}' if found.day else ''}."
        shown: dict[str, object] = dict(found.labels)
        if found.day:
            shown |= {"from": found.day, "to": found.day + timedelta(1)}
        if subject is CALLS:
            yield Highlight(sentence, "See errors and timeouts", "latency", shown)
        else:
            yield Highlight(sentence, "See the tasks", "tasks", shown)


def _cut_off(workspace: Workspace, query: Query) -> Iterator[Highlight]:
    rates = ("incomplete_rate", "empty_visible_output_rate")
    by = ("task_type", "policy", "policy_version")
    too_many_cut = {"incomplete": 1, "text_answered": -_USUAL_BAD_ANSWERS}
    too_many_empty = {"empty": 1, "output_judged": -_USUAL_BAD_ANSWERS}
    likely = among_largest(workspace, query, "calls", by, too_many_cut, too_many_empty, {"wasted_cost": 1})
    rows = workspace.rows(likely.ask(*rates, "wasted_cost_usd", "answered_calls", by=by))

    def worst_rate(row: Row) -> float:
        return float(max(row[rate] or 0 for rate in rates))

    bad = [
        row
        for row in rows
        if worst_rate(row) > _USUAL_BAD_ANSWERS and worst_rate(row) * row["answered_calls"] >= LEAST_FAILURES
    ]
    if not bad:
        return
    row = max(bad, key=lambda row: (row["wasted_cost_usd"] or 0, worst_rate(row)))
    cut, empty = (figure(rate, row[rate]) if row[rate] else "" for rate in rates)
    fault = f"cuts off {cut} of its answers" if cut else f"leaves {empty} of its answers empty"
    fault += f" and leaves {empty} empty" if cut and empty else ""
    version = f" version {row['policy_version']}" if row["policy_version"] else ""
    wasted = f", wasting {dollars(row['wasted_cost_usd'])}" if row["wasted_cost_usd"] else ""
    sentence = f"{row['policy'] or 'Traffic with no policy'}{version} {fault}{wasted}."
    if row["task_type"]:
        side = {"second": named(row["policy_version"]), "second_policy": named(row["policy"])}
        chosen = {"task_type": row["task_type"], **side}
        yield Highlight(sentence, "Compare its versions", "policies", chosen)
    else:
        yield Highlight(sentence, "See the calls", "calls", {"task_type": "", "policy": row["policy"] or ""})


def _runaway(workspace: Workspace, query: Query) -> Iterator[Highlight]:
    """Of the tenants that spend most, the one whose worst day is furthest above its usual day."""
    largest = largest_groups(workspace.reader, query.ask(by=["tenant"]), "calls", {"cost": 1}, _TOP_TENANTS + 1)
    top = [tenant for (tenant,) in largest if tenant][:_TOP_TENANTS]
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
    total = workspace.total(query, "cost_usd", "wasted_cost_usd", *GAP_METRICS)
    if (gaps := CostGaps.of([total])).unpriced_calls:
        yield Highlight(gaps.in_words(), "Price them", "cost", {})
    elif gaps.put_cost_in_doubt:
        yield Highlight(gaps.in_words(), "See why", "quality", {})
    if total["cost_usd"] and (share := (total["wasted_cost_usd"] or 0) / total["cost_usd"]) > 0.03:
        sentence = f"{dollars(total['wasted_cost_usd'])}, or {share:.0%} of spend, bought no usable answer."
        yield Highlight(sentence, "See what to change", "advisor", {})
