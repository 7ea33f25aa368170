"""What each kind of rule finds at a given moment. Nothing here has state."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from thinkmeter_analysis.alerts.answers import Answers
from thinkmeter_analysis.alerts.failing import SUBJECTS, find_failing
from thinkmeter_analysis.alerts.results import Finding, Labels, Result, Undecided
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.finance.budgets import budgets
from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, CostGaps
from thinkmeter_analysis.known_names import known_names, suggestion
from thinkmeter_analysis.policies.versions import in_order
from thinkmeter_analysis.words import counted, dollars, duration, figure, named, span_of
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import midnight

# From the SRE Workbook, for a 30-day budget: the burn rate, and the long window. The short one is a twelfth of it.
BURN_TIERS = ((14.4, timedelta(hours=1)), (6, timedelta(hours=6)), (1, timedelta(days=3)))
_CAUSE_DIMENSIONS = ("model", "policy_version", "task_type")


class _Baseline(NamedTuple):
    row: Row
    name: str


Baselines = dict[tuple[str, ...], _Baseline]


def find(rule: Rule, answers: Answers, now: datetime) -> list[Result]:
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


def _compare(rule: Rule, answers: Answers, now: datetime) -> Iterator[Result]:
    query, metric = rule.query().between(now - rule.window, now), rule.metric or ""
    if METRICS[metric].unit == "usd":
        query = query.ask(metric, *GAP_METRICS, by=query.group_by)
    rows = [row for row in answers.rows(query) if row["calls"] >= rule.min_calls]
    baselines = _BASELINES[rule.baseline](query, answers, now) if rule.baseline and rows else {}
    for row in rows:
        labels, base = _labels(query, row), baselines.get(_key(query, row))
        if rule.baseline and (base is None or base.row["calls"] < rule.min_calls):
            continue
        gaps, base_gaps = _missing_cost(metric, row), _missing_cost(metric, base.row) if base else ""
        finding = None
        if row[metric] is not None and (base is None or base.row[metric] is not None):
            # Missing cost makes a figure too low, so it can prove only one side.
            above, below = None if base_gaps else rule.above, None if gaps else rule.below
            finding = _beyond(rule, query, row, base, above, below)
        if finding:
            yield finding
        elif gaps or base_gaps:
            yield Undecided(labels, gaps or f"In the baseline: {base_gaps}")
        elif row[metric] is None and row["calls"]:
            yield Undecided(labels)


def _missing_cost(metric: str, row: Row) -> str:
    if METRICS[metric].unit == "usd" and (gaps := CostGaps.of([row])).put_cost_in_doubt:
        return gaps.in_words()
    return ""


def _beyond(
    rule: Rule, query: Query, row: Row, base: _Baseline | None, above: float | None, below: float | None
) -> Finding | None:
    metric = rule.metric or ""
    value, scale = float(row[metric]), float(base.row[metric]) if base else 1.0
    against = f" ({base.name}: {figure(metric, base.row[metric])})" if base else ""
    for side, bound in (("above", above), ("below", below)):
        if bound is not None and (value > bound * scale if side == "above" else value < bound * scale):
            summary = (
                f"{METRICS[metric].label} is {figure(metric, value)}, "
                f"{side} {figure(metric, bound * scale)}{against}, "
                f"over {counted(row['calls'], 'call')} in the last {span_of(rule.window)}."
            )
            return Finding(_labels(query, row), value, bound * scale, row["calls"], summary, query.start)
    return None


def _last_week(query: Query, answers: Answers, now: datetime) -> Baselines:
    # By the wall clock, which is what traffic follows.
    end = (now.astimezone(answers.workspace.reader.zone) - timedelta(weeks=1)).astimezone(now.tzinfo)
    rows = answers.rows(query.between(end - (query.end - query.start), end))
    return {_key(query, row): _Baseline(row, "a week ago") for row in rows}


def _previous_version(query: Query, answers: Answers, now: datetime) -> Baselines:
    """Numbered versions go by their numbers, and others by their first day."""
    recent = _whole_days(query, answers, now, 14)
    by_first_day: dict[str, list[str]] = defaultdict(list)
    for row in answers.rows(recent.ask("calls", by=("day", "policy", "policy_version"))):
        by_first_day[row["policy"]].append(row["policy_version"] or "")
    successors = {policy: dict(pairwise(in_order(versions))) for policy, versions in by_first_day.items()}
    baselines = {}
    for row in answers.rows(recent):
        if successor := successors.get(row["policy"], {}).get(row["policy_version"] or ""):
            key = _key(query, row | {"policy_version": successor})
            baselines[key] = _Baseline(row, f"version {named(row['policy_version'])}")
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


def _budget(rule: Rule, answers: Answers, now: datetime) -> Iterator[Result]:
    zone, share = answers.workspace.reader.zone, 1 if rule.above is None else rule.above
    month_start = midnight(now.astimezone(zone).date().replace(day=1), zone)
    for budget in budgets(answers.workspace, now, with_replay=False):
        if not rule.covers(budget.scope):
            continue
        amount = budget.forecast_usd if rule.forecast else budget.spent_usd
        limit = budget.monthly_usd * Decimal(str(share))
        if amount is not None and amount > limit:
            summary = (
                f"{'The forecast' if rule.forecast else 'Spend'} for {budget.month} is {dollars(amount)}, above "
                f"{dollars(limit)} ({share:.0%} of the budget). {budget.note}"
            )
            yield Finding(budget.scope, float(amount), float(limit), None, summary.strip(), month_start)
        elif budget.is_lower_bound or budget.status == "no matching calls":
            yield Undecided(budget.scope, budget.note, month_start)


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
_KINDS: dict[str, Callable[[Rule, Answers, datetime], Iterator[Result]]] = {
    "threshold": _compare,
    "baseline": _compare,
    "latency_objective": _latency_objective,
    "failing_calls": find_failing,
    "failing_tasks": find_failing,
    "budget": _budget,
    "silent": _silent,
    "stalled": _stalled,
}


def why_nothing_matches(rule: Rule, answers: Answers, now: datetime) -> str:
    """A rule with a mistyped name in `where` would look healthy for ever. Empty if it matches something."""
    if not rule.where or rule.kind == "stalled":
        return ""
    if rule.kind == "budget":
        is_matched = any(rule.covers(budget.scope) for budget in answers.workspace.settings.budgets)
        return "" if is_matched else "No budget matches this rule."
    recent = rule.query().ask("calls").between(now - rule.window, now)
    week = _whole_days(recent, answers, now, 7)
    if any(answers.rows(query)[0]["calls"] for query in (recent, week)):
        return ""
    hints = []
    for dimension, names in week.filters.items():
        known = known_names(answers.workspace, week, dimension)
        hints += [suggestion(dimension, name, known) for name in names]
    return " ".join(filter(None, ["No call of the last week matches this rule.", *dict.fromkeys(hints)]))


def main_contributor(rule: Rule, finding: Finding, answers: Answers, now: datetime) -> Labels:
    """The model, policy version and task type behind most of what was found."""
    metric = "cost_usd" if rule.kind == "budget" else rule.metric or "calls"
    if rule.kind in SUBJECTS:
        metric = SUBJECTS[rule.kind].failed_metric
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
