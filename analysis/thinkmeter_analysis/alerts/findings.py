"""What each kind of rule finds at a given moment. Nothing here has state."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from thinkmeter.scope import REPLAY
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.finance.forecast import budgets
from thinkmeter_analysis.words import counted, dollars, duration, figure, named, span_of
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.dimensions import version_order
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


class Answers:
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
            for key, bins in histograms(self.workspace.reader, query, "latency").items()
        ]


def find(rule: Rule, answers: Answers, now: datetime) -> list[Finding]:
    return list(_KINDS[rule.kind](rule, answers, now))


def _labels(query: Query, row: Row) -> Labels:
    return {name: row[name] or "" for name in query.group_by}


def _key(query: Query, row: Row) -> tuple[str, ...]:
    return tuple(_labels(query, row).values())


def _whole_days(query: Query, answers: Answers, now: datetime, days: int) -> Query:
    """Up to the end of today, so that rollups can answer."""
    zone = answers.workspace.reader.zone
    today = now.astimezone(zone).date()
    return replace(query, time="started").between(
        midnight(today - timedelta(days), zone), midnight(today + timedelta(1), zone)
    )


def _compare(rule: Rule, answers: Answers, now: datetime) -> Iterator[Finding]:
    query, metric = rule.query().between(now - rule.window, now), rule.metric or ""
    rows = [row for row in answers.rows(query) if row["calls"] >= rule.min_calls and row[metric] is not None]
    baselines = _BASELINES[rule.baseline](query, answers, now) if rule.baseline and rows else {}
    for row in rows:
        value, scale, against = float(row[metric]), 1.0, ""
        if rule.baseline:
            base = baselines.get(_key(query, row))
            if base is None or base.row["calls"] < rule.min_calls or base.row[metric] is None:
                continue
            scale, against = float(base.row[metric]), f" ({base.name}: {figure(metric, base.row[metric])})"
        for side, bound in (("above", rule.above), ("below", rule.below)):
            if bound is not None and (value > bound * scale if side == "above" else value < bound * scale):
                summary = (
                    f"{METRICS[metric].label} is {figure(metric, value)}, "
                    f"{side} {figure(metric, bound * scale)}{against}, "
                    f"over {counted(row['calls'], 'call')} in the last {span_of(rule.window)}."
                )
                yield Finding(_labels(query, row), value, bound * scale, row["calls"], summary, query.start)
                break


class _Baseline(NamedTuple):
    row: Row
    name: str


Baselines = dict[tuple[str, ...], _Baseline]


def _last_week(query: Query, answers: Answers, now: datetime) -> Baselines:
    # By the wall clock, which is what traffic follows.
    end = (now.astimezone(answers.workspace.reader.zone) - timedelta(weeks=1)).astimezone(now.tzinfo)
    rows = answers.rows(query.between(end - (query.end - query.start), end))
    return {_key(query, row): _Baseline(row, "a week ago") for row in rows}


def _previous_version(query: Query, answers: Answers, now: datetime) -> Baselines:
    """Versions are in the order of their first day, and within a day in the order of their numbers."""
    recent = _whole_days(query, answers, now, 14)
    first_days: dict[str, dict[str, str]] = {}
    for row in answers.rows(recent.ask("calls", by=("day", "policy", "policy_version"))):
        first_days.setdefault(row["policy"], {}).setdefault(row["policy_version"] or "", row["day"])
    baselines = {}
    for row in answers.rows(recent):
        days = first_days.get(row["policy"], {})
        order = sorted(days, key=lambda version: (days[version], version_order(version)))
        if (version := row["policy_version"] or "") in order[:-1]:
            successor = row | {"policy_version": order[order.index(version) + 1]}
            baselines[_key(query, successor)] = _Baseline(row, f"version {named(version)}")
    return baselines


def _latency_objective(rule: Rule, answers: Answers, now: datetime) -> Iterator[Finding]:
    allowed = 1 - (rule.objective or 0)
    found: set[tuple[str, ...]] = set()

    def burn(window: timedelta) -> dict[tuple[str, ...], Row]:
        rows = answers.rows(rule.query().between(now - window, now), rule.latency_ms)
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


def _budget(rule: Rule, answers: Answers, now: datetime) -> Iterator[Finding]:
    zone, share = answers.workspace.reader.zone, 1 if rule.above is None else rule.above
    for budget in budgets(answers.workspace, now, with_replay=False):
        amount = budget.forecast_usd if rule.forecast else budget.spent_usd
        limit = float(budget.monthly_usd) * share
        is_chosen = all(budget.scope.get(name) in values for name, values in rule.where.items())
        if is_chosen and amount is not None and amount > limit:
            summary = (
                f"{'The forecast' if rule.forecast else 'Spend'} for {budget.month} is {dollars(amount)}, above "
                f"{dollars(limit)} ({share:.0%} of the budget)."
            )
            month_start = midnight(now.astimezone(zone).date().replace(day=1), zone)
            yield Finding(budget.scope, float(amount), limit, None, summary, month_start)


def _silent(rule: Rule, answers: Answers, now: datetime) -> Iterator[Finding]:
    query = rule.query().between(now - rule.window, now)
    active = {_key(query, row) for row in answers.rows(query) if row["calls"]}
    earlier = _whole_days(query, answers, now, 7)
    for row in answers.rows(earlier.between(earlier.start, max(earlier.start, now))):
        if row["calls"] >= max(1, rule.min_calls) and _key(query, row) not in active:
            summary = (
                f"No call has ended in the last {span_of(rule.window)}, after {row['calls']:,} in the week before."
            )
            yield Finding(_labels(query, row), 0, 0, 0, summary, earlier.start)


def _stalled(rule: Rule, answers: Answers, now: datetime) -> Iterator[Finding]:
    """It reads no figure, so it works when no other rule can."""
    progress = answers.workspace.reader.progress()
    if progress.stalled_because:
        summary = (
            f"Figures and other alerts have stopped at {progress.as_of:%Y-%m-%d %H:%M} UTC, with "
            f"{counted(progress.pending_spans, 'span')} stored and not counted. {progress.stalled_because}"
        )
        yield Finding({}, progress.pending_spans, 0, None, summary, progress.as_of)
    elif progress.set_aside_spans:
        summary = f"{counted(progress.set_aside_spans, 'stored span')} cannot be counted. Data quality says why."
        yield Finding({}, progress.set_aside_spans, 0, None, summary, now)


_BASELINES = {"last_week": _last_week, "previous_version": _previous_version}
_KINDS: dict[str, Callable[[Rule, Answers, datetime], Iterator[Finding]]] = {
    "threshold": _compare,
    "baseline": _compare,
    "latency_objective": _latency_objective,
    "budget": _budget,
    "silent": _silent,
    "stalled": _stalled,
}


def main_contributor(rule: Rule, finding: Finding, answers: Answers, now: datetime) -> Labels:
    """The model, policy version and task type behind most of what was found."""
    metric = "cost_usd" if rule.kind == "budget" else rule.metric or "calls"
    query = rule.query().where(finding.labels).between(finding.since, now).ask(metric, "calls", by=_CAUSE_DIMENSIONS)
    if rule.latency_ms or METRICS[metric].of == "latency":
        rows = answers.rows(query, rule.latency_ms or finding.threshold)
        worst = max(rows, key=lambda row: (row["slow"], row["calls"]), default=None)
    else:
        rows = [row for row in answers.rows(query) if row[metric] is not None]
        worst = max(rows, key=lambda row: (_pull(metric, row, finding), row["calls"]), default=None)
    return _labels(query, worst) if worst else {}


def _pull(metric: str, row: Row, finding: Finding) -> float:
    """A sum's largest part or, for an average, the group that drags it furthest past the threshold."""
    if METRICS[metric].is_sum:
        return float(row[metric])
    return float((float(row[metric]) - finding.threshold) * row["calls"] * (finding.value - finding.threshold))
