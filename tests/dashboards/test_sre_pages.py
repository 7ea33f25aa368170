"""What the overview and the Latency and Alerts pages say of an incident, and where their links lead."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.pages import Page
from tests.support.spans import NOON, TEST_PRICES, call, task
from thinkmeter_analysis.alerts.results import Finding
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.words import dollars
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.store.records import time_key

ERROR = {"failed": True, "finish_word": None, "error_type": "500"}
RULES = [
    {"name": "slow", "metric": "p99_latency_ms", "group_by": ["model"], "above": 5000},
    {"name": "objective", "kind": "latency_objective", "latency_ms": 5000, "objective": 0.99},
    {"name": "errors", "kind": "failing_calls", "group_by": ["tenant"], "above": 0.1},
    {"name": "tasks", "kind": "failing_tasks", "above": 0.1, "severity": "critical"},
    {"name": "tokens", "metric": "output_tokens", "where": {"tenant": "acme"}, "above": 1},
    {"name": "by-level", "metric": "p95_latency_by_effort", "above": 5000},
    {"name": "budget", "kind": "budget"},
    {"name": "gone", "kind": "silent", "window": "1h", "severity": "info"},
    {"name": "each-user", "metric": "cost_usd", "group_by": ["user"], "above": 0},
]


@pytest.fixture(scope="module")
def incident(start_service):
    """In the last five minutes, model b takes 20 s and not 1 s, and the calls of acme fail."""
    now_s = time.time()

    def calls(minutes_ago, count, **given):
        return [call(at=now_s - minutes_ago * 60 - n, effort="low", **given) for n in range(count)]

    with closing(
        start_service(
            prices=TEST_PRICES,
            budgets=[{"tenant": "other", "monthly_usd": "0.01"}],
            alerting={"defaults": False, "rules": RULES},
        )
    ) as service:
        for minutes_ago in (600, 300):
            service.send(*calls(minutes_ago, 60, request_model="a", tenant="acme", service="old"))
            service.send(*calls(minutes_ago, 60, request_model="a", tenant="other"))
            service.send(*calls(minutes_ago, 60, request_model="b", tenant="other"))
        service.send(
            *calls(3, 30, request_model="b", tenant="other", seconds=20),
            *calls(3, 10, request_model="a", tenant="acme", **ERROR),
            *calls(3, 10, request_model="b", tenant="acme", **ERROR),
            *calls(3, 30, request_model="a", tenant="other"),
            *(call(at=now_s - 180, tenant="other", user=f"u{n}") for n in range(20)),
            *(task(f"t{n}", at=now_s - 180, outcome="failure" if n else "success") for n in range(9)),
        )
        service.service.evaluator.evaluate(datetime.fromtimestamp(now_s, UTC))
        yield service


def label(metric):
    return METRICS[metric].label


def test_latency_and_errors_are_split_and_explained(incident):
    page = Page(incident, "latency?range=24h")
    assert "Model b accounts for nearly all of the change: its p95 latency went from 1.0 s to 20.0 s." in page.text
    assert "Tenant acme accounts for nearly all of the change: its error rate went from 0.0% to 100.0%." in page.text
    assert page.follow("See only these calls").tiles[label("p95_latency_ms")] == "20.0 s"
    page = page.follow("Split by tenant")
    rows = page.table("Latency by tenant").rows
    assert [(row["tenant"], row["calls"], row["error_rate"]) for row in rows] == [
        ("other", "320", "0.0%"),
        ("acme", "140", "14.3%"),
    ]
    assert {trace["name"] for trace in page.chart("error_rate")["data"]} == {"acme", "other"}
    assert "Every call of the range that has a latency: 440." in page.text
    assert sum(len(trace["y"]) for trace in page.chart("latency-against-reasoning")["data"]) == 440


def test_each_kind_of_alert_opens_the_figure_that_it_names(incident):
    def opened(rule):
        return Page(incident, Page(incident, "alerts", search=rule).table("Alerts").link(rule.split()[0])).tiles

    expected = {
        "slow p99": {label("p99_latency_ms"): "20.0 s", "Calls": "40"},
        "objective": {"Calls over 5.0 s": "30"},
        "errors": {label("failed_calls"): "20", "Calls": "20", label("failure_rate"): "100.0%"},
        "tasks": {label("failed_tasks"): "8", label("finished_tasks"): "9"},
        "tokens": {label("output_tokens"): "20,000"},
        "by-level": {label("p95_latency_ms"): "20.0 s", "Calls": "80"},
        "gone": {"Calls": "120"},
        "each-user u17": {label("cost_usd"): "$0.012"},
    }
    # In a month's first hours, some of the calls belong to the month before.
    (budget,) = [alert["finding"] for alert in incident.get("alerts")["alerts"] if alert["rule"] == "budget"]
    expected["budget"] = {label("cost_usd"): dollars(budget["value"])}
    for rule, figures in expected.items():
        assert opened(rule).items() >= figures.items(), rule


def test_the_overview_has_failures_and_marks_for_todays_alerts(incident):
    firing = len(incident.get("alerts")["alerts"])
    page = Page(incident, "", range="7d")
    assert (page.tiles[label("error_rate")], page.tiles[label("timeout_rate")]) == ("4.3%", "0.0%")
    chart = page.chart("failure_rate")
    assert [trace["name"] for trace in chart["data"]] == ["Errors", "Timeouts"]
    (mark,) = chart["layout"]["annotations"]
    assert mark["hovertext"].startswith(f"{firing} alerts: ")
    assert Page(incident, mark["name"]).table("Fired").count == f"1 to 15 of {firing}"
    assert page.follow("See the figures").tiles[label("failed_tasks")] == "8"
    marks = Page(incident, "", range="24h", user="u17").chart("cost_usd")["layout"]["annotations"]
    assert marks[0]["hovertext"].startswith(f"{firing - 19} alerts: ")


def test_the_most_severe_alert_is_first(incident):
    first, *between, last = Page(incident, "alerts").table("Alerts").download()
    assert [(row["rule"], row["severity"]) for row in (first, last)] == [("tasks", "critical"), ("gone", "info")]
    assert {row["severity"] for row in between} == {"warning"}


def test_one_alert_is_silenced_from_its_row_and_shown_as_such(incident):
    row = Page(incident, "alerts", search="each-user u17").table("Alerts").row(0)
    assert row.dialog("Silence").submit(duration="3 days", comment="Load test").status_code == 200
    page = Page(incident, "alerts")
    (silenced,) = [row for row in page.table("Alerts").download() if row["state"] == "silenced"]
    until = datetime.now(UTC) + timedelta(3)
    assert (silenced["group"], page.tiles["Silenced"]) == ("user u17", "1")
    assert f"It is silenced until {until.day} {until:%b %Y}" in silenced["summary"]
    assert "(Load test)" in Page(incident, "").text
    assert Page(incident, "alerts", search="u17").table("Alerts").row(0).submit().status_code == 200
    assert Page(incident, "alerts").tiles["Silenced"] == "0"


def test_each_mark_leads_to_its_own_figures(service):
    noon = datetime.fromtimestamp(NOON, UTC)
    service.send(call(at=NOON - 86_400, policy="p", policy_version="1"), call(policy="p", policy_version="2"))

    def alert(name, hours, **labels):
        at, link = noon + timedelta(hours=hours), f"https://thinkmeter.example.com/ui/latency?model={name}"
        return Alert(name, name, "warning", "firing", Finding(labels, 2, 1, 1, "", at), at, at, at, link=link)

    old, first, second = alert("old", -500), alert("first", 11.9), alert("second", 11.9)
    records = service.service.evaluator.records
    records.history.put_all({time_key(one.fired_at): one for one in (old, first, second, alert("x", 5, policy="q"))})
    records.active.put_all({"old": old, "second": second})
    service.post("silences", alert="second", duration="1h", comment="Known")
    page = Page(service, "latency?from=2026-11-04&to=2026-11-11&policy=p")
    marks = page.chart("error_rate")["layout"]["annotations"]
    assert {(mark["text"], mark["x"], mark["name"].rpartition("?")[2].rpartition("&")[2]) for mark in marks} == {
        ("▲", "2026-11-04 00:00:00", "model=old"),
        ("◆", "2026-11-10 00:00:00", "policy_version=2"),
        ("▲", "2026-11-10 23:54:00", "model=first"),
        ("△", "2026-11-10 23:54:00", "model=second"),
    }
    assert len({(mark["x"], mark["yshift"]) for mark in marks}) == 4
    assert sum("(Known)" in mark["hovertext"] for mark in marks) == 1
