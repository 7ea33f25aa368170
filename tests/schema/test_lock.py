"""What may be done only once is done once, whichever replicas are asked at the same moment."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.spans import TEST_PRICES, call
from thinkmeter_schema.store import lock
from thinkmeter_schema.store.records import Records


def at_once(replicas, path):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda number: replicas[number % len(replicas)].http.post(f"/api/v1/{path}"), range(6)))
    assert sorted(answer.status_code for answer in answers) == [200, *[400] * 5]
    return [answer.json()["detail"] for answer in answers if answer.status_code == 400]


@pytest.mark.on_server
def test_of_requests_at_once_one_closes_the_month_and_one_applies_the_reprice(serve):
    first = serve(prices=TEST_PRICES)
    first.send(call())
    reprice = first.post("reprices", from_="2026-11-01", to="2026-12-01")
    first.service.repricing.advance()
    replicas = [first, serve(first.store.database, prices=TEST_PRICES)] if first.store.is_shared else [first]
    assert all("2026-11 was closed" in refusal for refusal in at_once(replicas, "statements/2026-11/close"))
    assert all("is applying" in refusal for refusal in at_once(replicas, f"reprices/{reprice['id']}/apply"))
    assert [entry["action"] for entry in first.get("audit")["rows"]] == ["reprice", "close month"]


@pytest.mark.embedded_by_default
def test_the_claim_of_a_dead_process_expires(service, monkeypatch):
    Records(service.store, "lock", bool).put("work/0", True)
    monkeypatch.setattr(lock, "_WAIT_S", 0)
    with pytest.raises(lock.Unavailable, match="Another request"), lock.locked(service.store, "work"):
        pass
    monkeypatch.setattr(lock, "_WAIT_S", 20)
    monkeypatch.setattr(lock, "_EXPIRES_S", 1)
    with lock.locked(service.store, "work"):
        assert len(Records(service.store, "lock", bool).all()) == 2
