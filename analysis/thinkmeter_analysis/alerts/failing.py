"""Rules for failing calls and tasks. A group is judged on the rule's window or, if that has too few, on its latest."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from thinkmeter_analysis.alerts.answers import Answers
from thinkmeter_analysis.alerts.results import Finding, Labels, Result, Undecided
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.alerts.tallies import Limit, Tally, Verdict
from thinkmeter_analysis.words import span_of
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.failures import Group, Minute
from thinkmeter_schema.times import EARLIEST

LOOK_BACK = timedelta(days=1)
_LATELY = timedelta(hours=1)


class Subject(NamedTuple):
    noun: str
    of: str
    failed_metric: str
    total_metric: str
    groupings: tuple[tuple[str, ...], ...]
    """The likeliest cause first. The last finds failures that are spread thinly over many groups."""


CALLS = Subject("call", "calls", "failed_calls", "calls", (("provider", "model"), ("task_type",), ("service",), ()))
TASKS = Subject("task", "tasks", "failed_tasks", "finished_tasks", (("task_type",), ()))
SUBJECTS = {"failing_calls": CALLS, "failing_tasks": TASKS}


@dataclass
class _Suspect:
    """A group with a recent failure, or with an active alert."""

    labels: Labels
    window: Tally
    limit: Limit
    looks_back_to: datetime | None


def find_failing(rule: Rule, answers: Answers, now: datetime, alerts: Sequence[Alert]) -> Iterator[Result]:
    """Failures that belong to an alert of an earlier grouping start no other, so that one outage is one alert."""
    subject = SUBJECTS[rule.kind]
    groupings = (tuple(dict.fromkeys(rule.group_by)),) if rule.group_by else subject.groupings
    query = rule.query().ask(subject.failed_metric, subject.total_metric, by=sum(groupings, ()))
    query = query.between(now - rule.window, now)
    unexplained = [
        (dict(zip(query.group_by, group, strict=True)), tally.failed)
        for group, tally in answers.failures(query, subject.of).items()
    ]
    # Callers may have given up on an outage before its calls arrived here, and left the window empty. Only the first
    # grouping looks for that, since the others cannot tell which earlier failures are explained.
    before = query.ask(*query.metrics, by=groupings[0]).between(min(query.start, now - _LATELY), query.start)
    lately = {
        group for group, tally in answers.failures(before, subject.of).items() if tally.failed >= rule.min_failures
    }
    last_outage_end = EARLIEST
    for by in groupings:
        own = [alert for alert in alerts if alert.finding.labels.keys() == set(by)]
        active = {_group(one.finding.labels, by): one.finding for one in own if one.state != "resolved"}
        ended = {_group(one.finding.labels, by): one.evaluated_at for one in own if one.state == "resolved"}
        failures: Counter[Group] = Counter()
        for labels, failed in unexplained:
            failures[_group(labels, by)] += failed
        groups = failures.keys() | active.keys() | (lately if by == groupings[0] else set())

        grouped = query.ask(*query.metrics, by=by)
        tallies = answers.failures(grouped, subject.of, also=groups) if groups else {}
        suspects = {}
        for group in sorted(groups):
            labels, tally = dict(zip(by, group, strict=True)), tallies.get(group, Tally())
            outage_end = max(last_outage_end, ended.get(group, EARLIEST))
            suspects[group] = _suspect(rule, labels, tally, failures[group], active.get(group), outage_end)
        outages = {group for group, end in ended.items() if end > query.start} | active.keys()
        for group, result in _results(rule, suspects, answers, grouped):
            if isinstance(result, Finding) or group in active:
                outages.add(group)
                yield result
        unexplained = [(labels, failed) for labels, failed in unexplained if _group(labels, by) not in outages]
        last_outage_end = max([last_outage_end, *ended.values()])


def _group(labels: Labels, by: Sequence[str]) -> Group:
    return tuple(labels[name] for name in by)


def _suspect(
    rule: Rule, labels: Labels, window: Tally, unexplained: int, active: Finding | None, outage_end: datetime
) -> _Suspect:
    limit = Limit(rule.above or 0, rule.min_failures, active.value if active else None)
    if active:
        # Successes from before the failures are no recovery.
        return _Suspect(labels, window, limit, active.since if limit.needs_more_than(window) else None)
    if explained := max(0, window.failed - unexplained):
        rest = Tally(unexplained, window.total - explained)
        return _Suspect(labels, window if limit.is_passed(rest) else rest, limit, None)
    # The failures of an outage that has ended start no new alert.
    is_suspicious = not window.total or (window.failed > limit.above * window.total and limit.needs_more_than(window))
    return _Suspect(labels, window, limit, outage_end if is_suspicious else None)


def _results(
    rule: Rule, suspects: Mapping[Group, _Suspect], answers: Answers, query: Query
) -> Iterator[tuple[Group, Result]]:
    subject, now = SUBJECTS[rule.kind], query.end
    small = [group for group, suspect in suspects.items() if suspect.looks_back_to]
    minutes: Mapping[Group, Sequence[Minute]] = {}
    if small and rule.window < LOOK_BACK:
        minutes = answers.latest_minutes(query.between(now - LOOK_BACK, query.start), subject.of, small)
    for group, suspect in suspects.items():
        first_s = (suspect.looks_back_to or now).timestamp()
        earlier = [minute for minute in minutes.get(group, ()) if minute.start_s + 60 > first_s]
        verdict, tally, used = suspect.limit.judge(suspect.window, [Tally(one.failed, one.total) for one in earlier])
        if verdict is Verdict.HEALTHY:
            continue
        since = datetime.fromtimestamp(earlier[used - 1].start_s, UTC) if used else query.start
        summary = (
            f"{tally.in_words(subject.noun)} in the last {span_of(_rounded_up(now - since) if used else rule.window)}."
        )
        if verdict is Verdict.FAILING:
            calls = tally.total if subject is CALLS else None
            yield group, Finding(suspect.labels, tally.failed / tally.total, rule.above or 0, calls, summary, since)
        else:
            yield (
                group,
                Undecided(suspect.labels, f"It is too early to call it a recovery. {summary}", window_start=since),
            )


def _rounded_up(length: timedelta) -> timedelta:
    unit = timedelta(hours=1) if length > timedelta(hours=2) else timedelta(minutes=1)
    return math.ceil(length / unit) * unit
