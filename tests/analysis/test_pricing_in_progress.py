"""While new prices reach stored calls, every answer says so and no month is closed."""

import threading

from tests.support.spans import NOON, TEST_PRICES, call, pick

CLOSE = "/api/v1/statements/2026-11/close"


def priced_at(output_mtok):
    return [*TEST_PRICES, {"provider": "openai", "model": "new", "input_mtok": 0, "output_mtok": output_mtok}]


def said(service):
    return [row["summary"] for row in service.get("pricing")["rows"]]


class AfterOneStep(threading.Event):
    def is_set(self):
        was_set = super().is_set()
        self.set()
        return was_set


def test_new_prices_and_reprices_show_until_they_are_done(serve):
    first = serve(prices=TEST_PRICES)
    first.send(*(call(request_model="new", at=NOON + day * 86_400) for day in (0, 1)), call(at=NOON - 31 * 86_400))
    assert (said(first), first.get("unpriced")["rows"][0]["is_being_priced"]) == ([], False)
    first.close()

    second = serve(first.store.database, prices=priced_at(1000))
    assert said(second) == ["Prices have changed, and are being tried on 2 unpriced calls."]
    assert "[[prices]]" not in second.get("unpriced")["rows"][0]["config"]
    assert [second.get(f"statements/{month}")["is_pricing"] for month in ("2026-10", "2026-11")] == [False, True]
    assert (second.http.post(CLOSE).status_code, "closes at" in second.http.get(CLOSE).text) == (503, False)
    second.service.keep_prices()
    assert (said(second), second.http.get(CLOSE).json()["summary"]) == ([], "2026-11 closes at $2.00, for 2 calls.")
    second.close()

    third = serve(first.store.database, prices=priced_at(3000))
    job = third.post("reprices", from_="2026-11-01", to="2026-12-01")
    third.service.keep_prices()
    assert said(third) == []
    third.post(f"reprices/{job['id']}/apply")
    third.service.repricing.advance(AfterOneStep())
    assert said(third) == ["A reprice of 1 to 30 Nov 2026 has done 1 of 2 days."]
    made = third.get("statements/2026-11")
    assert (made["total"]["amount_usd"], made["is_pricing"], third.http.post(CLOSE).status_code) == ("4.00", True, 503)
    third.close()

    fourth = serve(first.store.database, prices=priced_at(5000))
    fourth.service.keep_prices()
    (warning,) = fourth.http.get(CLOSE).json()["warnings"]
    assert "stopped after 1 of 2 days" in warning
    job = fourth.post("reprices", from_="2026-11-01", to="2026-12-01")
    fourth.service.keep_prices()
    fourth.post(f"reprices/{job['id']}/apply")
    fourth.service.keep_prices()
    assert pick(fourth.http.get(CLOSE).json(), "summary", "warnings") == ("2026-11 closes at $10.00, for 2 calls.", [])
    page = fourth.get("audit", limit=2)
    rest = fourth.get("audit", cursor=page["next"])
    assert ([row["sentence"] for row in rest["rows"]], rest["next"]) == (
        ["Thinkmeter gave a cost to 2 unpriced calls."],
        None,
    )
