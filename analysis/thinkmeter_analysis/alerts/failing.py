"""Rules for failing calls and tasks. They look further back where there is little traffic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from thinkmeter_analysis.alerts.answers import Answers
from thinkmeter_analysis.alerts.results import Finding, Result, Undecided
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.stats.intervals import proportion
from thinkmeter_analysis.words import counted, in_unit, span_of
from thinkmeter_schema.query.metrics import Row

LONGER_WINDOWS = (timedelta(hours=2), timedelta(days=1))
_LEAST_FOR_RECOVERY = 10

Group = tuple[str, ...]


class Subject(NamedTuple):
    noun: str
    failed_metric: str
    total_metric: str
    groupings: tuple[tuple[str, ...], ...]
    """The likeliest cause first. The last finds failures that are spread thinly over many groups."""


CALLS = Subject("call", "failed_calls", "calls", (("provider", "model"), ("task_type",), ("service",), ()))
TASKS = Subject("task", "failed_tasks", "finished_tasks", (("task_type",), ()))
SUBJECTS = {"failing_calls": CALLS, "failing_tasks": TASKS}


@dataclass
class Tally:
    failed: int = 0
    total: int = 0

    def in_words(self, noun: str) -> str:
        return f"{self.failed:,} of {counted(self.total, noun)} ({in_unit(self.failed / self.total, 'ratio')}) failed"


class Verdict(Enum):
    HEALTHY = auto()
    UNSURE = auto()
    FAILED_EARLIER = auto()
    """Nothing failed in the shortest window, and too little succeeded to call it a recovery."""
    FAILING = auto()


def judge(tallies: Sequence[Tally], above: float, min_failures: int) -> tuple[Verdict, int]:
    """From one group's windows, shortest first. The number says which window decided."""
    for place, tally in enumerate(tallies):
        share = proportion(tally.failed, tally.total)
        if share and share.low > above and tally.failed >= min_failures:
            return Verdict.FAILING if tallies[0].failed else Verdict.FAILED_EARLIER, place
        if share and share.value <= above and tally.total >= _LEAST_FOR_RECOVERY:
            return Verdict.HEALTHY, place
    longest = tallies[-1]
    is_high = longest.failed >= min_failures and longest.failed > above * longest.total
    return Verdict.UNSURE if is_high else Verdict.HEALTHY, len(tallies) - 1


def find_failing(rule: Rule, answers: Answers, now: datetime) -> Iterator[Result]:
    """A group whose failures are those of a group found before it starts no alert, so one outage is one alert."""
    subject, above = SUBJECTS[rule.kind], rule.above or 0
    groupings = (tuple(rule.group_by),) if rule.group_by else subject.groupings
    query = rule.query().ask(subject.failed_metric, subject.total_metric, by=sum(groupings, ()))
    windows = [rule.window, *(window for window in LONGER_WINDOWS if window > rule.window)]
    everything = unexplained = [answers.rows(query.between(now - window, now)) for window in windows]
    for by in groupings:
        tallies = _tallies(subject, everything, by, rule.min_failures)
        own = tallies if unexplained is everything else _tallies(subject, unexplained, by, rule.min_failures)
        outages = set()
        for group, in_windows in tallies.items():
            verdict, place = judge(in_windows, above, rule.min_failures)
            if verdict is Verdict.HEALTHY:
                continue
            labels, tally = dict(zip(by, group, strict=True)), in_windows[place]
            if verdict is Verdict.FAILING:
                starts = group in own and judge(own[group], above, rule.min_failures)[0] is Verdict.FAILING
            else:
                # An outage that has ended is still in the longer windows. It must not fire again, under any name.
                starts = verdict is Verdict.FAILED_EARLIER and tally.failed == tally.total and by == groupings[0]
            if starts:
                summary = f"{tally.in_words(subject.noun)} in the last {span_of(windows[place])}."
                calls = tally.total if subject is CALLS else None
                yield Finding(labels, tally.failed / tally.total, above, calls, summary, now - windows[place])
            else:
                yield Undecided(labels)
            if starts or verdict is Verdict.FAILED_EARLIER:
                outages.add(group)
        if outages:
            unexplained = [[row for row in rows if _group(row, by) not in outages] for rows in unexplained]


def _group(row: Row, by: Iterable[str]) -> Group:
    return tuple([row[name] or "" for name in by])


def _tallies(
    subject: Subject, windows: Sequence[Sequence[Row]], by: Sequence[str], min_failures: int
) -> dict[Group, list[Tally]]:
    """For each group with enough failures to matter, its tally in each window."""
    failures: dict[Group, int] = defaultdict(int)
    for row in windows[-1]:
        if row[subject.failed_metric]:
            failures[_group(row, by)] += row[subject.failed_metric]
    tallies = {group: [Tally() for _ in windows] for group, failed in failures.items() if failed >= min_failures}
    for place, rows in enumerate(windows if tallies else ()):
        for row in rows:
            if in_windows := tallies.get(_group(row, by)):
                in_windows[place].failed += row[subject.failed_metric]
                in_windows[place].total += row[subject.total_metric]
    return tallies
