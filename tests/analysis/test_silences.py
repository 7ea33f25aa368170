"""Silences, the whole history, and what an alert's link opens."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from msgspec.structs import replace

from tests.analysis.test_alerts import SLOW, at, calls
from tests.support.spans import TEST_PRICES, pick
from thinkmeter_analysis.alerts.episodes import fired_during
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.records import time_key
from thinkmeter_schema.times import parse_duration


def test_a_length_is_read_as_people_type_it():
    typed = {"45m": 45, "3 days": 4320, " 2 h ": 120, "1 Hour 30 min": 90, "1h30m": 90, "1.5h": 90, "1 week": 10_080}
    assert {text: parse_duration(text) / timedelta(minutes=1) for text in typed} == typed
    for text in ("", "5", "soon", "-1h", "1 month", "1M", "1M15d", "2 ms", "1,5h", "1h 5"):
        with pytest.raises(Invalid, match="such as 10m"):
            parse_duration(text)


def test_one_alert_is_silenced_alone_and_once(serve):
    service = serve(prices=TEST_PRICES, alerting={"defaults": False, "rules": [SLOW]})
    service.send(*calls(3, seconds=9))
    service.service.evaluator.evaluate(at(1))
    records = service.service.evaluator.records
    (low,) = records.active.all().values()
    groups = {"all": {}, "wider": {"level": "low", "model": "m"}}
    records.active.put_all(
        {key: replace(low, key=key, finding=replace(low.finding, labels=labels)) for key, labels in groups.items()}
    )

    def twice(path, **body):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda _: service.post(path, **body), range(2)))

    first, second = twice("silences", alert="all", duration="500 days", comment="Known")
    assert first == second
    assert pick(service.get("alerts"), "silenced_keys", "silences") == (["all"], [first])
    twice(f"silences/{first['id']}/end")
    service.post("silences", alert=low.key, duration="45m")
    assert service.get("alerts")["silenced_keys"] == [low.key]
    assert [row["action"] for row in service.get("audit")["rows"]] == ["silence", "end silence", "silence"]
    assert service.post("silences", alert="all", duration="500 days", comment="Known")["id"] != first["id"]
    assert service.http.post("/api/v1/silences", json={"alert": "none", "duration": "1h"}).status_code == 404

    records.history.put_all({time_key(at(2 + n)): replace(low, key=f"k{n}", fired_at=at(2 + n)) for n in range(600)})
    assert [len(service.get("alerts", **asked)["history"]) for asked in ({}, {"history": 1000})] == [200, 601]
    assert [one.alert.key for one in fired_during(service.workspace, Query(start=at(0), end=at(2)), at(700))] == [
        "k0",
        low.key,
    ]


def test_a_link_has_the_window_of_the_summary_beside_it(serve):
    service = serve(prices=TEST_PRICES, alerting={"defaults": False, "rules": [SLOW]})
    service.send(*calls(3, seconds=9), *calls(4, 30, seconds=60))

    def opened(alert):
        asked = dict(parse_qsl(urlsplit(alert["link"]).query))
        del asked["percentile"]
        return round(service.total(asked.pop("figures"), **asked)["p95_latency_ms"], -3)

    for minutes in (1, 31):
        service.service.evaluator.evaluate(at(minutes))
    assert [opened(alert) for alert in service.get("alerts")["alerts"]] == [60_000]
    service.service.evaluator.evaluate(at(60))
    assert [opened(alert) for alert in service.get("alerts")["history"]] == [60_000, 9000]


def test_an_alert_stays_silenced_when_its_tenant_is_erased(serve):
    service = serve(prices=TEST_PRICES, alerting={"defaults": False, "rules": [SLOW | {"group_by": ["tenant"]}]})
    service.send(*calls(3, seconds=9, tenant="acme"))
    service.service.evaluator.evaluate(at(1))
    service.post("silences", alert=service.get("alerts")["alerts"][0]["key"], duration="3d")
    service.post("erasures", dimension="tenant", name="acme")
    service.service.evaluator.evaluate(at(2))
    found = service.get("alerts")
    assert found["silenced_keys"] == [alert["key"] for alert in found["alerts"]] != []
