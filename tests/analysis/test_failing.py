"""When failing calls fire and resolve an alert. The simulations use the rule's own logic on calls held in memory."""

import random
import re
from bisect import bisect_left
from datetime import timedelta
from itertools import groupby

import pytest

from tests.analysis.test_alerts import at, calls
from tests.analysis.test_false_calm import DAY, ERROR, firing
from tests.support.spans import NOON
from thinkmeter_analysis.alerts.answers import MINUTES_PER_GROUP
from thinkmeter_analysis.alerts.backtest import backtest
from thinkmeter_analysis.alerts.findings import find
from thinkmeter_analysis.alerts.settings import DEFAULT_RULES
from thinkmeter_analysis.alerts.states import advance
from thinkmeter_analysis.alerts.tallies import Limit, Tally, Verdict
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.failures import Minute

RULE = DEFAULT_RULES[0]


@pytest.mark.parametrize(
    ("newest_first", "verdict", "judged_on"),
    [
        ([(199, 200), (0, 9000)], Verdict.FAILING, (199, 200)),
        ([(4, 4), (200, 200), (0, 9000)], Verdict.FAILING, (204, 204)),
        ([(1, 1)] * 5 + [(0, 100)], Verdict.FAILING, (5, 5)),
        ([(130, 1000)], Verdict.FAILING, (130, 1000)),
        ([(0, 9), (199, 200)], Verdict.FAILING, (199, 209)),
        ([(0, 10), (199, 200)], Verdict.HEALTHY, (0, 10)),
        ([(1, 4), (0, 16), (300, 300)], Verdict.HEALTHY, (1, 20)),
        ([(4, 4)], Verdict.UNSURE, (4, 4)),
        ([(6, 50)], Verdict.UNSURE, (6, 50)),
    ],
)
def test_the_latest_calls_that_can_tell_decide(newest_first, verdict, judged_on):
    window, *earlier = (Tally(*pair) for pair in newest_first)
    assert Limit(0.1, 5).judge(window, earlier)[:2] == (verdict, judged_on)


def test_a_short_run_of_failed_tasks_counts_only_if_there_is_nothing_before_it():
    failed, limit = Tally(1, 1), Limit(0.5, 5)
    assert limit.judge(failed, [failed] * 4).verdict is Verdict.FAILING
    assert limit.judge(failed, [failed] * 5 + [Tally(1, 4)] * 20).verdict is Verdict.HEALTHY
    assert limit.judge(failed, [failed] * 7 + [Tally(1, 4)] * 20).verdict is Verdict.FAILING


class Traffic:
    """Stands in for the store: one model, whose calls belong to a busy task type and to four small ones."""

    def __init__(self, seed, per_minute, failing_share, minutes):
        chance, minute, self.calls = random.Random(seed), 0, []
        while (minute := minute + chance.expovariate(per_minute)) < minutes:
            labels = {"provider": "p", "model": "m", "service": "s", "task_type": chance.choice("aaaaaaaaaaaabcde")}
            self.calls.append((NOON + minute * 60, labels, chance.random() < failing_share(minute)))
        self.minutes = minutes

    def _within(self, query):
        first, end = (bisect_left(self.calls, (moment.timestamp(),)) for moment in (query.start, query.end))
        for at_s, labels, failed in self.calls[first:end]:
            yield tuple(labels[name] for name in query.group_by), int(at_s // 60 * 60), failed

    def failures(self, query, of, also=()):
        outcomes = {}
        for group, _, failed in self._within(query):
            outcomes.setdefault(group, []).append(failed)
        return {group: Tally(sum(own), len(own)) for group, own in outcomes.items() if any(own) or group in also}

    def latest_minutes(self, query, of, groups):
        found = {group: [] for group in groups}
        for (group, start_s), own in groupby(sorted(self._within(query), reverse=True), lambda one: one[:2]):
            if group in found and len(found[group]) < MINUTES_PER_GROUP:
                outcomes = [failed for *_, failed in own]
                found[group].append(Minute(start_s, sum(outcomes), len(outcomes)))
        return found

    def events(self, step=2):
        active, ended, events = {}, [], []
        for minute in range(0, self.minutes, step):
            alerts = advance(RULE, active, find(RULE, self, at(minute), [*ended, *active.values()]), at(minute))
            events += [(one.state, minute) for key, one in alerts.items() if key not in active or one.state != "firing"]
            ended += [one for one in alerts.values() if one.state == "resolved"]
            active = {key: one for key, one in alerts.items() if one.state != "resolved"}
        return events


@pytest.mark.parametrize("per_minute", [0.1, 0.6, 3])
def test_an_outage_among_random_errors_fires_once_and_resolves_once(per_minute):
    for seed in range(2):
        traffic = Traffic(seed, per_minute, lambda minute: 1 if 240 <= minute < 360 else 0.02, 900)
        (first, fired), (second, resolved) = traffic.events()
        assert (first, second) == ("firing", "resolved")
        assert 240 < fired <= 245 + 10 / per_minute
        assert 360 < resolved <= 380 + 40 / per_minute


def test_a_steady_share_of_failures_does_not_flap():
    assert [state for state, _ in Traffic(0, 0.6, lambda _: 0.35, 720).events()] == ["firing"]


def test_only_later_successes_resolve_and_a_stray_error_does_not_fire_again(service):
    before = [one for minute in range(-100, -16, 20) for one in calls(60, minute)]
    service.send(*before, *calls(20, **ERROR), *calls(4, 14, **ERROR), *calls(10, 50), *calls(2, 200, **ERROR))
    said = {minute: list(firing(service, minute, RULE.name).values()) for minute in (5, 20, 40, 55, 205)}
    assert said == {
        5: ["20 of 20 calls (100.0%) failed in the last 15 min."],
        20: ["24 of 24 calls (100.0%) failed in the last 20 min."],
        40: ["24 of 24 calls (100.0%) failed in the last 40 min."],
        55: [],
        205: [],
    }
    episodes = backtest(service.workspace, [RULE], at(-100), at(DAY), timedelta(minutes=5))
    assert [(one.fired_at, one.resolved_at) for one in episodes] == [(at(5), at(55))]


def test_a_quiet_evaluation_reads_no_single_calls_beyond_the_rules_windows(serve, monkeypatch):
    rules = [
        {"name": "user", "metric": "cost_usd", "above": 9, "where": {"user": "nobody"}},
        {"name": "version", "kind": "baseline", "baseline": "previous_version", "metric": "p95_latency_ms", "above": 2},
    ]
    service = serve(alerting={"rules": rules})
    for task_type, (old, new) in {"t": ("green", "blue"), "u": ("blue", "green")}.items():
        service.send(*calls(3, -120, task_type=task_type, task_id=old + task_type, policy_version=old))
        service.send(*calls(3, seconds=30, task_type=task_type, task_id=new + task_type, policy_version=new))
    assert firing(service, 1, "version").keys() == {("version", "t", "blue"), ("version", "u", "green")}

    statements, select = [], Reader.select
    monkeypatch.setattr(Reader, "select", lambda self, kind, sql: statements.append(sql) or select(self, kind, sql))
    service.service.evaluator.evaluate(at(2))
    of_single_rows = [sql for sql in statements if "call_rows" in sql or "task_rows" in sql]
    assert of_single_rows
    for sql in of_single_rows:
        start_us, end_us = map(int, re.search(r"ended_us >= (\d+) AND ended_us < (\d+)", sql).groups())
        assert end_us - start_us <= 3600e6
