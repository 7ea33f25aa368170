"""Failures and unknown costs must not look like health: in default rules, on the overview and in budgets."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.analysis.test_alerts import at, calls, tick
from tests.support.spans import NOON, TEST_PRICES, call, pick, task
from thinkmeter_analysis.alerts.answers import Answers
from thinkmeter_analysis.alerts.backtest import backtest
from thinkmeter_analysis.alerts.comparing import compare
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.finance.budgets import budgets
from thinkmeter_analysis.known_names import suggestion
from thinkmeter_analysis.overview.highlights import highlights, nothing_found
from thinkmeter_dashboards.frame import render
from thinkmeter_schema.query.query import Query

NO_USAGE = {"input_tokens": None, "output_tokens": None}
ERROR = {"error_type": "500", "failed": True, "finish_word": None} | NO_USAGE
TIMEOUT = ERROR | {"error_type": "ReadTimeout"}
DOLLAR = {"input_tokens": 0, "output_tokens": 100_000}
UNPRICED = {"request_model": "nameless-9"}
DAY = 24 * 60
STEP = timedelta(minutes=5)


def firing(service, minutes, *rules):
    tick(service, minutes)
    return {
        (alert["rule"], *alert["finding"]["labels"].values()): alert["finding"]["summary"]
        for alert in service.get("alerts")["alerts"]
        if alert["rule"] in rules
    }


def test_each_kind_of_outage_fires_one_default_alert_and_resolves(service):
    def of(model, count, minutes=0, **given):
        return calls(count, minutes, request_model=model, **given)

    failed_tasks = [task(f"t{number}", "summary", at=NOON - 9, outcome="failure") for number in range(8)]
    service.send(
        *of("house-model", 400),
        *of("house-model", 9, task_type="search", task_id="s", **ERROR),
        *of("down", 199, task_type="chat", task_id="c", **ERROR),
        *of("down", 1),
        *of("mixed", 246),
        *of("mixed", 27, **ERROR),
        *of("mixed", 27, **TIMEOUT),
        *(one for hours in range(6) for one in of("rare", 1, -180 * hours, **ERROR)),
        *of("given up", 199, -40, task_type="batch", task_id="b", **ERROR),
        *of("given up", 1, -40),
        *of("recovered", 199, -40, **ERROR),
        *of("recovered", 20, -30),
        *failed_tasks,
    )
    rules = ("calls-failing", "tasks-failing")
    outages = {
        ("calls-failing", "openai", "down"): "199 of 200 calls (99.5%) failed in the last 15 min.",
        ("calls-failing", "openai", "given up"): "199 of 200 calls (99.5%) failed in the last 41 min.",
        ("calls-failing", "openai", "mixed"): "54 of 300 calls (18.0%) failed in the last 15 min.",
        ("calls-failing", "openai", "rare"): "5 of 5 calls (100.0%) failed in the last 13 h.",
        ("calls-failing", "search"): "9 of 9 calls (100.0%) failed in the last 15 min.",
        ("tasks-failing", "summary"): "8 of 8 tasks (100.0%) failed in the last 30 min.",
    }
    assert firing(service, 1, *rules) == outages
    # Callers that give up are no recovery.
    assert firing(service, 20, *rules).keys() == outages.keys()
    service.send(*of("down", 10, 30))
    for minutes in (31, 60):
        assert firing(service, minutes, *rules).keys() == outages.keys() - {("calls-failing", "openai", "down")}
    said = highlights(service.workspace, Query(start=at(1), end=at(2)).where({"model": "down"}), at(60))
    assert said[-1].sentence == (
        "1 alert fired in this range and resolved. The latest was calls-failing for provider openai, model down."
    )
    episodes = service.get("alerts/backtest", rule="calls-failing", to=at(90).isoformat())["rows"]
    (down,) = [row for row in episodes if row["labels"].get("model") == "down"]
    assert pick(down, "fired_at", "resolved_at") == ("2026-11-10T12:05:00Z", "2026-11-10T12:35:00Z")


def test_the_overview_names_what_is_wrong_or_says_that_it_cannot_tell(service):
    cut_off = {"finish_word": ["length"], "input_tokens": 0, "output_tokens": 0, "has_output": True}
    service.send(
        *(one for day in range(20) for one in calls(10, -day * DAY, team="one day")),
        *calls(12, -3 * DAY, team="one day", **ERROR),
        *calls(8, team="no policy", **cut_off),
        *calls(40, team="no usage", **NO_USAGE),
        *calls(40, team="embeds", operation="embeddings", effort=None, task_type="index", task_id="i"),
        *calls(3, team="few", **ERROR),
        *(
            task(
                f"c{number}",
                team="chance",
                at=NOON - number // 20 * 86_400,
                outcome="failure" if number < 6 else "success",
            )
            for number in range(60)
        ),
        *calls(40, team="chance"),
        *(task(f"t{number}", team="tasks", outcome="failure" if number else "success") for number in range(8)),
    )
    service.workspace.reader.exact()

    def said(team):
        query = Query().where({"team": team})
        found = [one.sentence for one in highlights(service.workspace, query, at(0))]
        return found or nothing_found(service.workspace, query)

    assert said("one day") == ["12 of 22 calls (54.5%) failed for provider openai, model house-model on 2026-11-07."]
    assert said("no policy") == ["Traffic with no policy leaves 100.0% of its answers incomplete."]
    assert said("no usage") == ["The cost leaves out 40 calls with unknown usage."]
    assert said("tasks") == ["7 of 8 tasks (87.5%) failed for task type review."]
    assert said("embeds") == said("chance") == "Nothing stands out in this range."
    assert said("few") == "This range has only 3 calls, of which 3 failed. That is too few to judge."
    assert said("nobody") == "There are no calls in this range."


def test_the_overview_finds_a_small_fault_among_more_groups_than_it_reads(service, monkeypatch):
    monkeypatch.setattr("thinkmeter_analysis.overview.largest.MOST_GROUPS", 2)

    def of(name, count, **given):
        return calls(count, request_model=name, task_type=name, task_id=name, **given)

    service.send(*(one for name in "abc" for one in of(name, 70) + of(name, 7, **ERROR)))
    service.send(*of("down", 6, **ERROR), *of("cut", 6, finish_word=["length"], has_output=True), *of("a", 60))
    service.workspace.reader.exact()
    assert [one.sentence for one in highlights(service.workspace, Query(), at(0))][:2] == [
        "6 of 6 calls (100.0%) failed for provider openai, model down.",
        "cut leaves 100.0% of its answers incomplete.",
    ]


def test_a_rule_on_cost_neither_passes_nor_resolves_on_an_unknown_cost(serve):
    rules = [
        {"name": "dear", "metric": "cost_usd", "group_by": ["tenant"], "above": 2},
        {"name": "cheap", "metric": "cost_usd", "where": {"tenant": "b"}, "below": 5},
        {"name": "typo", "metric": "calls", "where": {"tenant": "A"}, "above": 0},
    ]
    service = serve(prices=TEST_PRICES, alerting={"rules": rules})
    service.send(*calls(3, tenant="a", **DOLLAR), *calls(1, tenant="b", **DOLLAR), *calls(2, tenant="b", **UNPRICED))
    service.send(*calls(10, 20, tenant="a", **NO_USAGE), *calls(1, 40, tenant="a", **DOLLAR))
    assert firing(service, 1, "dear", "cheap").keys() == {("dear", "a")}
    assert {pick(doubt, "rule", "summary") for doubt in service.get("alerts")["undecided_rules"]} == {
        ("dear", "The cost leaves out 2 unpriced calls."),
        ("cheap", "The cost leaves out 2 unpriced calls."),
        ("typo", 'No call of the last week matches this rule. Did you mean tenant "a"?'),
    }
    assert firing(service, 21, "dear", "unknown-usage").keys() == {
        ("dear", "a"),
        ("unknown-usage", "openai", "house-model"),
    }
    assert firing(service, 41, "dear") == {}


def test_a_cost_alert_in_doubt_says_what_is_known_and_resolves_if_little_can_be_missing(serve):
    rule = {"name": "spend", "metric": "cost_usd", "above": 40}
    service = serve(prices=TEST_PRICES, alerting={"defaults": False, "rules": [rule]})
    service.send(*calls(41, **DOLLAR), *calls(10, 20, **DOLLAR), *calls(4, 20, **TIMEOUT))
    service.send(*calls(10, 40, **DOLLAR), *calls(1, 40, **TIMEOUT))
    assert [list(firing(service, minutes, "spend").values()) for minutes in (1, 21, 41)] == [
        ["Cost is $41.00, above $40.00, over 41 calls in the last 10 min."],
        [
            "Cost is at least $10.00 in the last 10 min, and may still be past the limit. "
            "The cost leaves out 4 calls with unknown usage."
        ],
        [],
    ]
    assert service.get("alerts")["history"][-1]["cause"] == {"model": "house-model"}


def test_no_alert_resolves_or_looks_healthy_because_things_got_worse(serve):
    floor = {"metric": "calls", "below": 5}
    rules = [
        floor | {"name": "floor", "where": {"team": "a"}},
        floor | {"name": "floors", "group_by": ["team"]},
        {"name": "slow", "metric": "p95_latency_ms", "above": 5000, "min_calls": 5},
        {"name": "objective", "kind": "latency_objective", "latency_ms": 5000, "objective": 0.9995},
        {"name": "rare", "kind": "failing_calls", "above": 0.005, "where": {"team": "a"}},
    ]
    service = serve(alerting={"defaults": False, "rules": rules})
    service.send(*calls(1, team="a"), *calls(6, seconds=9, team="b"), *calls(1, 15, seconds=99, team="c"))
    service.send(*calls(40, 40, team="c", **ERROR), *calls(1, 40, team="c"))
    names = ("floor", "floors", "slow", "objective")
    assert firing(service, 1, *names)["floor",] == "Calls in the last 10 min: 1, which is below 5."
    said = firing(service, 16, *names)
    assert said["floor",] == said["floors", "b"] == "Calls in the last 10 min: 0, which is below 5."
    assert said["slow",].endswith("over 1 call in the last 10 min.")
    said = firing(service, 41, *names)
    assert said.keys() == {("floor",), ("floors", "a"), ("floors", "b"), ("slow",), ("objective",)}
    assert said["floors", "b"] == "No call has ended in the last 10 min."
    assert said["slow",] == "p95 latency cannot be judged. 40 of 41 calls in the last 10 min ended in an error."
    (episode,) = backtest(service.workspace, service.workspace.settings.alerting.rules[:1], at(1), at(41), STEP)
    assert episode.resolved_at is None
    service.send(*calls(20, 10 * DAY, team="c", **ERROR))
    assert firing(service, 10 * DAY + 1, "floors") == {}
    assert {pick(doubt, "rule", "summary") for doubt in service.get("alerts")["undecided_rules"]} >= {
        ("objective", "20 of 20 calls in the last 5 min ended in an error."),
        ("slow", "20 of 20 calls in the last 10 min ended in an error."),
    }
    page = str(render(service.workspace, "alerts", ""))
    assert "Over 0.5% of calls fail" in page
    assert "99.95% of calls" in page


def test_a_budget_is_on_track_only_if_its_cost_is_known(serve):
    teams = ("fine", "over", "unpriced", "partly", "no usage", "lost price", "new", "FINE")
    rule = {"name": "ahead", "kind": "budget", "forecast": True, "where": {"team": "fine"}, "above": 0.5}
    limits = [{"team": team, "monthly_usd": 50} for team in teams]
    service = serve(prices=TEST_PRICES, budgets=limits, alerting={"rules": [rule]})

    def daily(team, days=range(20), **given):
        return [one for day in days for one in calls(1, -day * DAY, team=team, **DOLLAR | given)]

    service.send(
        *daily("fine"),
        *calls(200, team="fine", input_tokens=0, output_tokens=0),
        *calls(1, team="fine", **TIMEOUT),
        *calls(1, team="over", input_tokens=0, output_tokens=41_900_000),
        *calls(1, team="over", **UNPRICED),
        *daily("unpriced", **UNPRICED),
        *daily("partly"),
        *calls(1, team="partly", **UNPRICED),
        *daily("no usage", **NO_USAGE),
        *daily("lost price", range(8, 20)),
        *daily("lost price", range(8), **UNPRICED),
        *calls(1, team="new", **DOLLAR),
    )
    service.workspace.reader.exact()
    rows = budgets(service.workspace, datetime(2026, 11, 11, tzinfo=UTC))
    assert [(row.spent_usd, row.used, row.forecast_usd, row.status, row.note) for row in rows] == [
        (10, 0.2, 30, "on track", "The cost leaves out 1 call with unknown usage."),
        (419, 8.38, None, "over", "The cost leaves out 1 unpriced call."),
        (None, None, None, "cost unknown", "The cost leaves out 10 unpriced calls."),
        (10, 0.2, 30, "cost unknown", "The cost leaves out 1 unpriced call."),
        (None, None, None, "cost unknown", "The cost leaves out 10 calls with unknown usage."),
        (2, 0.04, None, "cost unknown", "The cost leaves out 8 unpriced calls."),
        (1, 0.02, None, "too early to tell", ""),
        (0, 0, None, "no matching calls", 'No call since 2026-11-01 matches this budget. Did you mean team "fine"?'),
    ]
    both = {("budget-exceeded", "over"), ("ahead", "fine")}
    assert firing(service, 1, "budget-exceeded", "ahead").keys() == both
    service.send(*daily("fine", range(-22, 0), **UNPRICED), *calls(1, 22 * DAY, team="over", **UNPRICED))
    assert firing(service, 10 * DAY, "budget-exceeded", "ahead").keys() == both
    assert firing(service, 22 * DAY + 1, "budget-exceeded", "ahead") == {}


def test_the_command_shows_the_budgets_of_the_api(serve):
    service = serve(budgets=[{"monthly_usd": 5}])
    service.send(call(at=time.time() - 1, **UNPRICED))
    (row,) = json.loads(service.command("budgets", "--format", "json").stdout)
    assert pick(row, "budget", "spent_usd", "status") == ("all spend", None, "cost unknown")


def test_known_names_are_offered():
    assert suggestion("team", "legl", ["support", "Legal"]) == 'Did you mean team "Legal"?'
    assert suggestion("team", "hr", ["support", "legal"]) == "The known names for team are support and legal."
    assert suggestion("task_type", "chat", []) == "No call names any task type."
    assert suggestion("team", "legal", ["legal"]) == ""


def test_a_percentile_is_the_nearest_rank(service):
    service.send(*(call(seconds=seconds, team="two") for seconds in (1, 60)))
    service.send(*(call(seconds=seconds, team="twenty") for seconds in range(1, 21)))
    for period in ({}, {"from": at(-1).isoformat(), "to": (at(0) + timedelta(hours=1)).isoformat()}):
        rows = service.rows("p50_latency_ms,p95_latency_ms,p99_latency_ms", group_by="team", **period)
        assert [list(row.values())[1:] for row in rows] == [
            pytest.approx([10_000, 19_000, 20_000], rel=0.01),
            pytest.approx([1000, 60_000, 60_000], rel=0.01),
        ]


def test_one_timeout_does_not_keep_an_alert_on_waste_firing(serve):
    rule = {"name": "waste", "metric": "wasted_cost_usd", "above": 1, "window": "10m"}
    service = serve(prices=TEST_PRICES, alerting={"defaults": False, "rules": [rule]})
    service.send(*calls(100, finish_word=["length"]), *calls(20, 20), *calls(20, 20, **TIMEOUT))
    service.send(*calls(500, 40), *calls(1, 40, **TIMEOUT))
    assert firing(service, 1, "waste")
    assert "Wasted cost is unknown in the last 10 min, and may still be" in firing(service, 21, "waste")["waste",]
    assert not firing(service, 41, "waste")


def test_timeouts_that_are_few_among_all_calls_can_keep_an_alert_on_waste_firing(serve):
    rule = {"name": "waste", "metric": "wasted_cost_usd", "above": 0.1, "window": "10m"}
    service = serve(prices=TEST_PRICES, alerting={"defaults": False, "rules": [rule]})
    service.send(*calls(100, finish_word=["length"]), *calls(1, **TIMEOUT))
    # Each of the two may have cost ten calls of $0.012, which is past the limit.
    service.send(*calls(500, 20), *calls(2, 20, **TIMEOUT))
    assert firing(service, 1, "waste")["waste",].startswith("Wasted cost is at least $1.20, above $0.10")
    assert "Wasted cost is unknown in the last 10 min, and may still be" in firing(service, 21, "waste")["waste",]


def test_a_rule_on_waste_or_retries_cannot_tell_from_a_part_of_their_cost(service):
    long = task("long", at=NOON + 3600, seconds=1800)
    service.send(
        *calls(200, finish_word=["length"], output_tokens=None),
        *calls(500, 20),
        *calls(1, 20, **TIMEOUT),
        long,
        *(call(parent=long, at=NOON + 3600 + 10 * n, **TIMEOUT) for n in range(2)),
        *calls(30, 90),
    )

    def judged(minutes, metric, **limit):
        rule = Rule(name="rule", metric=metric, window="10m", **limit)
        return [result.summary for result in compare(rule, Answers(service.workspace), at(minutes), [])]

    service.calls()
    # The input of 200 calls, at $0.002 each.
    in_part = "Wasted cost is at least $0.40 in the last 10 min, and may still be past the limit. It has 200 calls"
    assert judged(1, "wasted_cost_usd", above=1)[0].startswith(in_part)
    assert judged(1, "wasted_cost_usd", below=1)[0].startswith(in_part)
    assert judged(21, "wasted_cost_usd", below=1)[0].startswith("Wasted cost is unknown in the last 10 min, and may")
    # Its retry ended before the window, and may have cost ten calls of $0.012.
    assert "is unknown in the last 10 min, and may still be" in judged(91, "retry_cost_usd", above=0.1)[0]
    assert judged(91, "retry_cost_usd", above=0.13) == []
