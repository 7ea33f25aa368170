"""Rules that compare a metric with a threshold, or with a multiple of a baseline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from thinkmeter_analysis.alerts.answers import Answers, group_of
from thinkmeter_analysis.alerts.results import Finding, Result, Undecided, labels_of
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, CostGaps
from thinkmeter_analysis.words import AT_LEAST, counted, figure, known_figure, limit_in_words, named, span_of
from thinkmeter_schema.query.metrics import METRICS, Row, left_out_of, with_left_out
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.failures import Group

# How many average calls one call of unknown cost can plausibly cost. One with no price is of another model.
_UNKNOWN_USAGE_CALLS = 10
_UNPRICED_CALLS = 100
_GONE_AFTER = timedelta(weeks=1)


class _Baseline(NamedTuple):
    row: Row
    name: str


class _Range(NamedTuple):
    low: float
    high: float


def compare(rule: Rule, answers: Answers, now: datetime, alerts: Sequence[Alert]) -> Iterator[Result]:
    query, metric = rule.query().between(now - rule.window, now), rule.metric or ""
    extra = ("cost_usd", *GAP_METRICS) if METRICS[metric].unit == "usd" else ()
    query = query.ask(*dict.fromkeys([*with_left_out([metric]), "calls", "error_rate", *extra]), by=query.group_by)
    own = (one for one in alerts if one.state != "resolved" and one.finding.labels.keys() == set(query.group_by))
    active = {group_of(query, alert.finding.labels): alert for alert in own}
    firing = {group for group, alert in active.items() if alert.fired_at}
    rows = {group_of(query, row): row for row in answers.rows(query)}
    least_calls, least_to_go_on = rule.min_calls, min(1, rule.min_calls)

    # For a floor under a sum, no calls at all is the worst case.
    if rule.below is not None and METRICS[metric].is_sum and rule.baseline != "previous_version":
        least_calls, least_to_go_on = rule.min_calls if rule.min_calls > 1 else 0, 0
        for group in _expected_groups(query, answers) | (active.keys() - firing):
            nothing = {name: METRICS[name].value({}) for name in query.metrics}
            rows.setdefault(group, dict(zip(query.group_by, group, strict=True)) | nothing)
        for alert in (active[group] for group in firing - rows.keys()):
            if now - alert.evaluated_at < _GONE_AFTER:
                yield Undecided(alert.finding.labels, f"No call has ended in the last {span_of(rule.window)}.")

    rows = {
        group: row
        for group, row in rows.items()
        if row["calls"] >= (least_to_go_on if group in firing else least_calls)
    }
    baselines = _BASELINES[rule.baseline](query, answers) if rule.baseline and rows else {}
    for group, row in rows.items():
        base = baselines.get(group)
        has_base = base is not None and base.row["calls"] >= rule.min_calls
        if (has_base or not rule.baseline) and (result := _judge(rule, query, row, base)):
            yield result


def _expected_groups(query: Query, answers: Answers) -> set[Group]:
    """Those of the window before."""
    if not query.group_by:
        return {()}
    before = query.between(query.start - (query.end - query.start), query.start)
    return {group_of(query, row) for row in answers.rows(before)}


def _judge(rule: Rule, query: Query, row: Row, base: _Baseline | None) -> Result | None:
    metric, labels = rule.metric or "", labels_of(query, row)
    label, window = METRICS[metric].label, f"in the last {span_of(rule.window)}"
    value, scale = _range(metric, row), _range(metric, base.row) if base else _Range(1, 1)
    is_in_doubt = value is None or scale is None
    if value and scale:
        if rule.above is not None and value.low > _times(rule.above, scale.high):
            return _finding(rule, query, row, base, "above", _times(rule.above, scale.high))
        if rule.below is not None and row[metric] is not None and value.high < rule.below * scale.low:
            return _finding(rule, query, row, base, "below", rule.below * scale.low)
        may_be_above = rule.above is not None and value.high > rule.above * scale.low
        is_in_doubt = may_be_above or (rule.below is not None and value.low < _times(rule.below, scale.high))
    gaps, base_gaps = _missing_cost(metric, row), _missing_cost(metric, base.row) if base else ""
    if is_in_doubt and (gaps or base_gaps):
        reason = gaps or f"In the baseline: {base_gaps}"
        known = "unknown" if row[metric] is None else AT_LEAST + figure(metric, row[metric])
        return Undecided(labels, f"{label} is {known} {window}, and may still be past the limit. {reason}", reason)
    if (value is None or METRICS[metric].unit == "ms") and (reason := mostly_errors(row, rule.window)):
        return Undecided(labels, f"{label} cannot be judged. {reason}", reason)
    if value is None and row["calls"]:
        return Undecided(labels, f"{label} is unknown for {counted(row['calls'], 'call')} {window}.")
    return None


def _times(bound: float, scale: float) -> float:
    """Zero times infinity is zero here."""
    return bound and bound * scale


def mostly_errors(row: Row, window: timedelta) -> str:
    """A call that ends in an error has no latency and no answer, so the rest say little. Empty if most did not."""
    if (row["error_rate"] or 0) <= 0.5:
        return ""
    errors = round(row["error_rate"] * row["calls"])
    return f"{errors:,} of {counted(row['calls'], 'call')} in the last {span_of(window)} ended in an error."


def _missing_cost(metric: str, row: Row) -> str:
    if METRICS[metric].unit != "usd":
        return ""
    if (gaps := CostGaps.of([row])).put_cost_in_doubt:
        return gaps.in_words()
    # Calls that are too few to matter to the whole cost can be most of what was wasted.
    left_out = left_out_of(metric, row)
    return f"It has {counted(left_out, 'call')} whose cost is unknown, or known only in part." if left_out else ""


def _range(metric: str, row: Row) -> _Range | None:
    """From what is known to the most that calls of unknown cost could plausibly make of it."""
    value, left_out = float(row[metric] or 0), left_out_of(metric, row)
    if row[metric] is None and not left_out:
        return None
    if not _missing_cost(metric, row):
        return _Range(value, value)
    if not row["cost_usd"]:
        return _Range(value, math.inf)
    calls, unpriced, unknown_usage = CostGaps.of([row])
    # Those left out may be priced in part, or be retries from before the window.
    missing_calls = unpriced * _UNPRICED_CALLS + max(unknown_usage, left_out - unpriced) * _UNKNOWN_USAGE_CALLS
    missing_share = missing_calls / (calls - unpriced - unknown_usage)
    return _Range(value, value + missing_share * (float(row["cost_usd"]) if METRICS[metric].is_sum else value))


def _finding(rule: Rule, query: Query, row: Row, base: _Baseline | None, side: str, limit: float) -> Finding:
    metric = rule.metric or ""
    label, value, window = METRICS[metric].label, known_figure(metric, row), f"in the last {span_of(rule.window)}"
    beyond = f"{side} {limit_in_words(metric, limit)}" + (
        f" ({base.name}: {known_figure(metric, base.row)})" if base else ""
    )
    if METRICS[metric].unit in ("count", "tokens"):
        summary = f"{label} {window}: {value}, which is {beyond}."
    else:
        summary = f"{label} is {value}, {beyond}, over {counted(row['calls'], 'call')} {window}."
    return Finding(labels_of(query, row), float(row[metric]), limit, row["calls"], summary, query.start)


def _last_week(query: Query, answers: Answers) -> dict[Group, _Baseline]:
    # By the wall clock, which is what traffic follows.
    end = (query.end.astimezone(answers.workspace.reader.zone) - timedelta(weeks=1)).astimezone(query.end.tzinfo)
    rows = answers.rows(query.between(end - (query.end - query.start), end))
    return {group_of(query, row): _Baseline(row, "a week ago") for row in rows}


def _previous_version(query: Query, answers: Answers) -> dict[Group, _Baseline]:
    rows = answers.rows(answers.whole_days(query, 14))
    versions: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        versions[row["policy"] or ""].add(row["policy_version"] or "")
    successors = {
        policy: dict(pairwise(answers.in_order(policy, frozenset(names)))) for policy, names in versions.items()
    }
    baselines = {}
    for row in rows:
        if successor := successors[row["policy"] or ""].get(row["policy_version"] or ""):
            group = group_of(query, row | {"policy_version": successor})
            baselines[group] = _Baseline(row, f"version {named(row['policy_version'])}")
    return baselines


_BASELINES = {"last_week": _last_week, "previous_version": _previous_version}
