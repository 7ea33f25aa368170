"""What each kind of rule finds at a given moment. Nothing here has state."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

import msgspec

from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.finance.forecast import budgets
from thinkmeter_analysis.words import counted, dollars, duration, figure, named, span_of
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.dimensions import REPLAY, version_order
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import midnight

# From the SRE Workbook, for a 30-day budget: the burn rate, and the long window. The short one is a twelfth of it.
BURN_TIERS = ((14.4, timedelta(hours=1)), (6, timedelta(hours=6)), (1, timedelta(days=3)))
_CAUSE_DIMENSIONS = ("model", "policy_version", "task_type")
Labels = dict[str, str]


class Finding(msgspec.Struct):
    labels: Labels
    value: float
    threshold: float
    calls: int | None
    summary: str
    since: datetime
    """The start of the window that it was found in."""


class Figures:
    """Answers for one evaluation. Rules that ask the same thing share the answer."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._answers: dict[str, list[Row]] = {}

    def rows(self, query: Query, slower_than_ms: float | None = None) -> list[Row]:
        """With `slower_than_ms`, each row has `calls` with a latency and how many of them are `slow`."""
        key = repr((query, slower_than_ms))
        if key not in self._answers:
            rows = self.workspace.rows(query) if slower_than_ms is None else self._slow_calls(query, slower_than_ms)
            shows_replay = "environment" in query.filters
            self._answers[key] = [row for row in rows if shows_replay or row.get("environment") != REPLAY]
        return self._answers[key]

    def _slow_calls(self, query: Query, limit_ms: float) -> list[Row]:
        return [
            dict(zip(query.group_by, key, strict=True))
            | {"calls": sum(bins.values()), "slow": sum(n for at, n in bins.items() if middle_of(at) > limit_ms * 1000)}
            for key, bins in histograms(self.workspace.store, query, "latency").items()
        ]


def find(rule: Rule, figures: Figures, now: datetime) -> list[Finding]:
    return list(_KINDS[rule.kind](rule, figures, now))


def _labels(query: Query, row: Row) -> Labels:
    return {name: row[name] or "" for name in query.group_by}


def _key(query: Query, row: Row) -> tuple[str, ...]:
    return tuple(_labels(query, row).values())


def _whole_days(query: Query, figures: Figures, now: datetime, days: int) -> Query:
    """Up to the end of today, so that rollups can answer."""
    zone = figures.workspace.store.zone
    today = now.astimezone(zone).date()
    return replace(query, time="started").between(
        midnight(today - timedelta(days), zone), midnight(today + timedelta(1), zone)
    )


def _compare(rule: Rule, figures: Figures, now: datetime) -> Iterator[Finding]:
    query, metric = rule.query().between(now - rule.window, now), rule.metric or ""
    rows = [row for row in figures.rows(query) if row["calls"] >= rule.min_calls and row[metric] is not None]
    baselines = _BASELINES[rule.baseline](query, figures, now) if rule.baseline and rows else {}
    for row in rows:
        value, scale, against = float(row[metric]), 1.0, ""
        if rule.baseline:
            base, when = baselines.get(_key(query, row), ({"calls": -1}, ""))
            if base["calls"] < rule.min_calls or base[metric] is None:
                continue
            scale, against = float(base[metric]), f" ({when}: {figure(metric, base[metric])})"
        for side, bound in (("above", rule.above), ("below", rule.below)):
            if bound is not None and (value > bound * scale if side == "above" else value < bound * scale):
                summary = (
                    f"{METRICS[metric].label} is {figure(metric, value)}, "
                    f"{side} {figure(metric, bound * scale)}{against}, "
                    f"over {counted(row['calls'], 'call')} in the last {span_of(rule.window)}."
                )
                yield Finding(_labels(query, row), value, bound * scale, row["calls"], summary, query.start)
                break


Baselines = dict[tuple[str, ...], tuple[Row, str]]


def _last_week(query: Query, figures: Figures, now: datetime) -> Baselines:
    # By the wall clock, which is what traffic follows.
    end = (now.astimezone(figures.workspace.store.zone) - timedelta(weeks=1)).astimezone(now.tzinfo)
    rows = figures.rows(query.between(end - (query.end - query.start), end))
    return {_key(query, row): (row, "a week ago") for row in rows}


def _previous_version(query: Query, figures: Figures, now: datetime) -> Baselines:
    """Versions are in the order of their first day, and within a day in the order of their numbers."""
    recent = _whole_days(query, figures, now, 14)
    first_days: dict[str, dict[str, str]] = {}
    for row in figures.rows(recent.ask("calls", by=("day", "policy", "policy_version"))):
        first_days.setdefault(row["policy"], {}).setdefault(row["policy_version"] or "", row["day"])
    baselines = {}
    for row in figures.rows(recent):
        days = first_days.get(row["policy"], {})
        order = sorted(days, key=lambda version: (days[version], version_order(version)))
        if (version := row["policy_version"] or "") in order[:-1]:
            successor = row | {"policy_version": order[order.index(version) + 1]}
            baselines[_key(query, successor)] = row, f"version {named(version)}"
    return baselines


def _latency_objective(rule: Rule, figures: Figures, now: datetime) -> Iterator[Finding]:
    allowed = 1 - (rule.objective or 0)
    found: set[tuple[str, ...]] = set()

    def burn(window: timedelta) -> dict[tuple[str, ...], Row]:
        rows = figures.rows(rule.query().between(now - window, now), rule.latency_ms)
        return {
            _key(rule.query(), row): row | {"rate": row["slow"] / row["calls"] / allowed}
            for row in rows
            if row["calls"]
        }

    for limit, window in BURN_TIERS:
        # The short window is the cheap one, and usually settles it.
        burning = {key for key, row in burn(window / 12).items() if row["rate"] > limit} - found
        for key, row in burn(window).items() if burning else ():
            if key in burning and row["rate"] > limit and row["calls"] >= rule.min_calls:
                found.add(key)
                summary = (
                    f"{row['slow']:,} of {counted(row['calls'], 'call')} in the last {span_of(window)} took over "
                    f"{duration(rule.latency_ms or 0)}. That burns the error budget of the {100 * (1 - allowed):g}% "
                    f"objective at {row['rate']:.1f} times its pace, above {limit:g}."
                )
                yield Finding(_labels(rule.query(), row), row["rate"], limit, row["calls"], summary, now - window)


def _budget(rule: Rule, figures: Figures, now: datetime) -> Iterator[Finding]:
    zone, share = figures.workspace.store.zone, 1 if rule.above is None else rule.above
    for row in budgets(figures.workspace, now, with_replay=False):
        amount, limit = row["forecast_usd" if rule.forecast else "spent_usd"], float(row["monthly_usd"]) * share
        is_chosen = all(row["scope"].get(name) in values for name, values in rule.where.items())
        if is_chosen and amount is not None and amount > limit:
            summary = (
                f"{'The forecast' if rule.forecast else 'Spend'} for {row['month']} is {dollars(amount)}, above "
                f"{dollars(limit)} ({share:.0%} of the budget)."
            )
            month_start = midnight(now.astimezone(zone).date().replace(day=1), zone)
            yield Finding(row["scope"], float(amount), limit, None, summary, month_start)


def _silent(rule: Rule, figures: Figures, now: datetime) -> Iterator[Finding]:
    query = rule.query().between(now - rule.window, now)
    active = {_key(query, row) for row in figures.rows(query) if row["calls"]}
    earlier = _whole_days(query, figures, now, 7)
    for row in figures.rows(earlier.between(earlier.start, max(earlier.start, now))):
        if row["calls"] >= max(1, rule.min_calls) and _key(query, row) not in active:
            summary = (
                f"No call has ended in the last {span_of(rule.window)}, after {row['calls']:,} in the week before."
            )
            yield Finding(_labels(query, row), 0, 0, 0, summary, earlier.start)


_BASELINES = {"last_week": _last_week, "previous_version": _previous_version}
_KINDS: dict[str, Callable[[Rule, Figures, datetime], Iterator[Finding]]] = {
    "threshold": _compare,
    "baseline": _compare,
    "latency_objective": _latency_objective,
    "budget": _budget,
    "silent": _silent,
}


def main_contributor(rule: Rule, finding: Finding, figures: Figures, now: datetime) -> Labels:
    """The model, policy version and task type behind most of what was found."""
    metric = "cost_usd" if rule.kind == "budget" else rule.metric or "calls"
    query = rule.query().where(finding.labels).between(finding.since, now).ask(metric, "calls", by=_CAUSE_DIMENSIONS)
    if rule.latency_ms or METRICS[metric].of == "latency":
        weighed = [(row["slow"], row) for row in figures.rows(query, rule.latency_ms or finding.threshold)]
    else:
        weighed = [(_pull(metric, row, finding), row) for row in figures.rows(query) if row[metric] is not None]
    return _labels(query, max(weighed, key=lambda pair: (pair[0], pair[1]["calls"]))[1]) if weighed else {}


def _pull(metric: str, row: Row, finding: Finding) -> float:
    """A sum's largest part or, for an average, the group that drags it furthest past the threshold."""
    if METRICS[metric].unit in ("count", "tokens") or METRICS[metric].needs[1:2] == ("priced",):
        return float(row[metric])
    return float((float(row[metric]) - finding.threshold) * row["calls"] * (finding.value - finding.threshold))
