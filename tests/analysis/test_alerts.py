"""Rules, states and delivery, with the clock passed in."""

import json
import logging
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.servers import Api, free_port, local_server
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick
from thinkmeter_analysis.alerts.answers import Answers
from thinkmeter_analysis.alerts.findings import find
from thinkmeter_analysis.alerts.settings import DEFAULT_RULES, Rule
from thinkmeter_service.demo import story

SLOW = {
    "name": "slow",
    "metric": "p95_latency_ms",
    "group_by": ["level"],
    "above": 5000,
    "window": "10m",
    "min_calls": 3,
}


def at(minutes):
    return datetime.fromtimestamp(NOON + minutes * 60, UTC)


def calls(count, minutes=0, seconds=1, **given):
    """Calls that end at that minute."""
    return [call(at=NOON + minutes * 60 - seconds, seconds=seconds, **{"effort": "low"} | given) for _ in range(count)]


@contextmanager
def receiver(port=0):
    """Yields an Apprise URL and the messages that reach it."""
    messages = []
    with local_server(lambda handler, body: messages.append(json.loads(body)) or (200, {}, b""), port) as url:
        yield f"json://{urlsplit(url).netloc}/hook", messages


@pytest.fixture
def watch(serve):
    def start(*rules, database=None, **alerting):
        return serve(database, prices=TEST_PRICES, alerting={"defaults": False, "rules": list(rules)} | alerting)

    return start


def tick(service, minutes):
    service.service.evaluator.evaluate(at(minutes))
    for worker in service.service.notifier.deliver(at(minutes)):
        worker.join()
    return [alert["state"] for alert in service.get("alerts")["alerts"]]


def findings(service, minutes=1, **rule):
    service.workspace.reader.exact()
    return find(Rule.model_validate({"name": "r"} | rule), Answers(service.workspace), at(minutes))


def test_pending_firing_and_resolved_across_a_restart(watch):
    with receiver() as (url, messages):
        rule = SLOW | {"for": "2m", "notify": [url]}
        first = watch(rule)
        first.send(
            *calls(5, seconds=9, model="slow-model", policy_version="4", task_id="t", task_type="<!channel> @here"),
            *calls(2),
        )
        assert [tick(first, minutes) for minutes in (1, 2, 3)] == [["pending"], ["pending"], ["firing"]]
        first.close()
        second = watch(rule, database=first.store.database)
        assert [tick(second, minutes) for minutes in (4, 11, 12)] == [["firing"], [], []]
    firing, resolved = messages
    assert pick(firing, "title", "type") == ("FIRING slow: level low", "failure")
    summary, cause, link, key = firing["message"].splitlines()
    assert summary == "p95 latency is 9.1 s, above 5.0 s, over 7 calls in the last 10 min."
    assert cause == "Mostly from model slow-model, policy version 4, task type ‹!channel› ＠here."
    assert parse_qs(urlsplit(link).query).items() >= {"level": ["low"], "time": ["ended"]}.items()
    assert resolved["title"] == "RESOLVED slow: level low"
    assert key in resolved["message"]
    assert [event["state"] for event in second.get("alerts")["history"]] == ["resolved", "firing"]


def test_one_miss_forgets_a_pending_alert_and_thin_traffic_stays_quiet(watch):
    service = watch(SLOW | {"for": "15m"})
    service.send(*calls(3, seconds=9), *calls(3, 12, seconds=9), *calls(2, seconds=99, effort="high"))
    assert [tick(service, minutes) for minutes in (1, 11, 13, 20)] == [["pending"], [], ["pending"], ["pending"]]
    assert service.get("alerts")["history"] == []


def test_a_call_longer_than_the_window_is_seen(watch):
    service = watch(SLOW)
    service.send(*calls(3, seconds=3600))
    assert tick(service, 1) == ["firing"]


def test_a_failed_evaluation_changes_no_state_and_is_visible(watch):
    service = watch(SLOW)
    service.send(*calls(3, seconds=9))
    tick(service, 1)
    service.store.run("RENAME TABLE call_rows TO away")
    assert tick(service, 30) == ["firing"]
    assert [failure["rule"] for failure in service.get("alerts")["failing_rules"]] == ["slow"]
    assert "thinkmeter_alert_evaluation_failures_total 1.0" in service.http.get("/metrics").text
    service.store.run("RENAME TABLE away TO call_rows")
    assert (tick(service, 31), service.get("alerts")["failing_rules"]) == ([], [])


def test_a_silence_holds_the_message_until_it_expires(watch):
    with receiver() as (url, messages):
        service = watch(SLOW, notify=[url])
        service.send(*calls(3, seconds=9), *calls(3, seconds=9, effort="high"))
        service.service.evaluator.records.silences.add("slow", {"level": "low"}, timedelta(minutes=5), "", "me", at(0))
        assert tick(service, 1) == ["firing", "firing"]
        assert [message["title"] for message in messages] == ["FIRING slow: level high"]
        tick(service, 6)
        assert [message["title"] for message in messages[1:]] == ["FIRING slow: level low"]
    made = service.post("silences", rule="slow", duration="1h")
    assert len(service.get("alerts")["silenced_keys"]) == 2
    service.post(f"silences/{made['id']}/end")
    assert service.get("alerts")["silences"] == []


def test_a_receiver_that_was_down_gets_its_messages_in_order_and_its_secret_shows_nowhere(watch, monkeypatch, caplog):
    monkeypatch.setenv("HOOK", "SECRET-PATH")
    port = free_port()
    rule = SLOW | {"notify": [f"json://127.0.0.1:{port}/${{HOOK}}"]}
    first = watch(rule)
    first.send(*calls(3, seconds=9))
    with caplog.at_level(logging.INFO, "thinkmeter_analysis"):
        assert [tick(first, minutes) for minutes in (1, 11)] == [["firing"], []]
    assert first.get("alerts")["undelivered_messages"] == 2
    assert "SECRET" not in caplog.text + str(first.store.rows("SELECT * FROM records"))
    first.close()
    with receiver(port) as (_, messages):
        second = watch(rule, database=first.store.database)
        for minutes in (12, 13):
            tick(second, minutes)
    assert [message["title"].split()[0] for message in messages] == ["FIRING", "RESOLVED"]


def test_a_rule_that_is_removed_resolves(watch):
    first = watch(SLOW)
    first.send(*calls(3, seconds=9))
    tick(first, 1)
    first.close()
    assert tick(watch(database=first.store.database), 2) == []


def test_baselines(service):
    week = -7 * 24 * 60
    service.send(
        *calls(3, week, seconds=2),
        *calls(3, seconds=5),
        *calls(3, week, seconds=90, effort="high"),
        *calls(3, seconds=99, effort="high"),
    )
    (found,) = findings(
        service, kind="baseline", baseline="last_week", metric="p95_latency_ms", group_by=["level"], above=2
    )
    assert (found.labels, "a week ago: 2.0 s" in found.summary) == ({"level": "low"}, True)
    cut = {"finish_word": ["length"], "policy": "p"}
    service.send(*calls(9, -3000, policy="p", policy_version="9"), *calls(1, -3000, policy_version="9", **cut))
    service.send(*calls(1, policy="p", policy_version="10"), *calls(1, policy_version="10", **cut))
    (found,) = findings(service, kind="baseline", baseline="previous_version", metric="incomplete_rate", above=2)
    assert (found.labels["policy_version"], found.value, found.threshold) == ("10", 0.5, 0.2)


def test_a_latency_objective_needs_both_windows(service):
    objective = {"kind": "latency_objective", "latency_ms": 5000, "objective": 0.99}
    service.send(*calls(80, -30), *calls(20, seconds=9), *calls(3000, -200), *calls(500, 40))
    (found,) = findings(service, **objective)
    assert (round(found.value), found.threshold, found.calls) == (20, 14.4, 100)
    assert findings(service, 41, **objective) == []


def test_spend_budgets_and_silence(serve):
    service = serve(prices=TEST_PRICES, budgets=[{"team": "legal", "monthly_usd": 20}])
    dollar = {"input_tokens": 0, "output_tokens": 100_000, "team": "legal"}
    service.send(*(one for day in range(20) for one in calls(1, -day * 1440, tenant="big", **dollar)))
    service.send(
        *calls(1, tenant="small"),
        *calls(1, -60, service="gone"),
        *calls(9, tenant="replayed", environment="replay", **dollar),
    )
    assert [found.labels for found in findings(service, metric="cost_usd", group_by=["tenant"], above=0.5)] == [
        {"tenant": "big"}
    ]
    assert findings(service, kind="budget") == []
    assert [found.value for found in findings(service, kind="budget", above=0.4)] == [10]
    assert [found.labels for found in findings(service, kind="budget", forecast=True)] == [{"team": "legal"}]
    assert [found.labels for found in findings(service, kind="silent")] == [{"service": "gone"}]


def test_check_names_a_mistake_and_sends_a_test_message(tmp_path):
    config, command = tmp_path / "thinkmeter.toml", Api(free_port()).command
    rule = '[[alerting.rules]]\nname = "r"\nmetric = "{}"\nabove = 1\nnotify = ["{}"]\n'
    with receiver() as (url, messages):
        config.write_text(rule.format("calls", url))
        assert command("alerts", "check", "--config", config).returncode == 0
    assert "test" in messages[0]["message"]
    for text, cause in (
        (rule.format("calls", f"{url}/SECRET"), "did not reach"),
        (
            rule.format("p95_latency", url),
            "alerting.rules[1]: Unknown metric 'p95_latency'. Did you mean p95_latency_ms?",
        ),
        (rule.format("calls", "slack://${UNSET_TOKEN}"), "UNSET_TOKEN is not set"),
    ):
        config.write_text(text)
        result = command("alerts", "check", "--config", config)
        assert (result.returncode, cause in result.stderr, "SECRET" in result.stderr) == (1, True, False)


def test_a_backtest_agrees_with_live_evaluation(watch, tmp_path):
    service = watch(SLOW | {"for": "5m"})
    service.send(*calls(3, 2, seconds=9), *calls(3, 61, seconds=9, effort="high"))
    live = [minutes for minutes in range(0, 90, 5) if "firing" in tick(service, minutes)]
    episodes = service.get("alerts/backtest", to=at(90).isoformat())["rows"]
    assert [datetime.fromisoformat(row["fired_at"]) for row in episodes] == list(map(at, live)) == [at(10), at(70)]
    assert_has(episodes[0], labels={"level": "low"}, resolved_at="2026-11-10T12:15:00Z")
    (tmp_path / "try.toml").write_text('[[alerting.rules]]\nname = "any"\nmetric = "calls"\nabove = 2\nwindow = "90s"')
    shown = service.command(
        "alerts", "backtest", "any", "--config", tmp_path / "try.toml", "--step", "1m", "--to", at(90).isoformat()
    )
    assert shown.stdout.count("Calls in the last 90 s: 3, which is above 2.") == 2


@pytest.mark.xdist_group("demo")
def test_the_default_rules_catch_the_demos_faults_and_nothing_else(demo):
    found = set()
    # Which budgets are exceeded depends on the date. The rules that look back a day are the slowest to backtest.
    last_week = (datetime.now(UTC) - timedelta(7)).date().isoformat()
    asked = [
        {"rule": rule.name} | ({"from": last_week} if rule.kind.startswith("failing") else {})
        for rule in DEFAULT_RULES
        if rule.kind != "budget"
    ]
    for row in (row for chosen in asked for row in demo.get("alerts/backtest", **chosen)["rows"]):
        days_ago = (datetime.now(UTC) - datetime.fromisoformat(row["fired_at"])) / timedelta(1)
        if row["rule"] == "slower-than-last-week":
            assert abs(days_ago - story.INCIDENT_DAYS_AGO) < 0.7
            assert "12:00" <= row["fired_at"][11:16] <= "15:30"
        else:
            assert days_ago < story.BAD_POLICY_DAYS_AGO + 0.02
        found.add((row["rule"], *row["labels"].values()))
    bad_policy = ("invoice_extraction", "4")
    assert found == {("slower-than-last-week", "low"), ("answers-cut-off", *bad_policy), ("empty-answers", *bad_policy)}
