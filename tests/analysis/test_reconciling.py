"""Bills against calls: which bill counts, what it is compared with, and what the gaps are put down to."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.pages import as_text
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick
from thinkmeter_analysis.bills.causes import causes
from thinkmeter_analysis.bills.matching import Matches, Measured, Place, Pool
from thinkmeter_analysis.bills.periods import Period
from thinkmeter_analysis.bills.records import imports
from thinkmeter_analysis.bills.standing import Account
from thinkmeter_dashboards.frame import render
from thinkmeter_schema.upkeep.retention import expire

OPENAI_HEADER = (
    "start_time,end_time,start_time_iso,end_time_iso,amount_value,amount_currency,line_item,project_id,user_email\n"
)


def upload(service, content, **params):
    answer = service.http.post("/api/v1/bills", content=content, params=params)
    assert answer.status_code == 200, answer.text
    return answer.json()


def openai_csv(*rows):
    return OPENAI_HEADER + "".join(
        f'1.76E+09,,2026-11-{day}T00:00:00,,{amount},usd,"{model}, output",{project},someone@example.com\n'
        for day, project, model, amount in rows
    )


def spend(day, usd, month=11, hour=12, **given):
    """A call on that day of 2026, at $10 for a million output tokens."""
    at = datetime(2026, month, day, hour, tzinfo=UTC).timestamp()
    return call(at=at, input_tokens=0, output_tokens=usd * 100_000, **given)


def sheet(amounts, month=11):
    return "date,model,amount\n" + "".join(f"2026-{month}-{day:02},house-model,{usd}\n" for day, usd in amounts.items())


def totals(service, **days):
    accounts = service.get("reconciliation", **days)["accounts"]
    return [(row["account"], Decimal(row["billed_usd"]), Decimal(row["measured_usd"])) for row in accounts]


def test_a_bill_with_three_planted_gaps_gets_exactly_those_three_named(service, tmp_path):
    dollar = {"input_tokens": 0, "output_tokens": 100_000, "account": "proj_a"}
    service.send(
        *(call(at=NOON + day * 86_400, **dollar) for day in range(5) for _ in range(3)),
        call(at=NOON + 86_400, account="proj_a", input_tokens=None, output_tokens=None, error_type="ReadTimeout"),
        call(at=NOON + 2 * 86_400, request_model="new-model", **dollar),
        call(**dollar | {"account": "proj_b"}),
        call(**dollar | {"account": "proj_without_a_bill"}),
    )
    billed = {10: "3", 11: "3.8", 12: "3", 13: "7", 14: "3.004"}
    bill = [(day, "proj_a", "house-model-2026-09-01", amount) for day, amount in billed.items()]
    bill += [
        (12, "proj_a", "new-model", "2"),
        (10, "proj_b", "house-model", "1"),
        (15, "proj_a", "house-model", "0E-6176"),
    ]
    (tmp_path / "bill.csv").write_text(openai_csv(*bill) + "1.76E+09,,2026-11-16T00:00:00,,,,,,\n")
    assert "traffic we did not see" in service.command("reconcile", tmp_path / "bill.csv").stdout
    found = service.get("reconciliation")
    assert [pick(row, "day", "gap_usd", "cause") for row in found["gaps"]] == [
        ("2026-11-13", "4", "traffic we did not see"),
        ("2026-11-12", "2", "unpriced"),
        ("2026-11-11", "0.8", "usage unknown"),
    ]
    assert [pick(row, "account", "measured_usd") for row in found["accounts"]] == [("proj_a", "15"), ("proj_b", "1")]
    assert "example.com" not in str(service.store.rows("SELECT * FROM bill_lines"))

    assert "nothing has changed" in upload(service, (tmp_path / "bill.csv").read_text())["notes"][0]
    assert service.get("reconciliation") == found
    assert [pick(row, "account", "measured_usd") for row in found["unbilled"]] == [("proj_without_a_bill", "1")]


def test_a_different_rate_with_tax_and_credits_shown_apart(service):
    service.send(*(call(at=NOON + day * 86_400, input_tokens=0, output_tokens=100_000 * (day + 1)) for day in range(3)))
    rows = [f"2026-11-{10 + day},house-model,{1.1 * (day + 1):.2f}" for day in range(3)]
    bill = upload(
        service, "\n".join(["date,model,amount", *rows, "2026-11-12,VAT,1.32", "2026-11-12,Promotional credit,2"])
    )
    found = service.get("reconciliation")
    assert {row["cause"] for row in found["rows"]} == {"different rate"}
    assert bill["notes"] == ["It has -$2.00 as credit and $1.32 as tax, which is not compared with calls."]
    assert_has(
        found["accounts"][0], provider="openai", billed_usd="6.6", tax_usd="1.32", credits_usd="-2", invoice_usd="5.92"
    )
    service.post(f"bills/{bill['id']}/remove")
    assert service.get("reconciliation")["rows"] == []


def test_openrouter_is_matched_call_by_call(service):
    ours = {"gen-1": "0.5", "gen-2": "0.5", "gen-4": "0.125", "gen-5": "2.1"}
    service.send(
        *(
            call(provider="openrouter", model="a/m", response_id=name, reported_cost_usd=cost)
            for name, cost in ours.items()
        )
    )
    header = "generation_id,created_at,cost_total,byok_usage_inference,model_permaslug\n"
    rows = [
        f"gen-{n},2026-11-10 12:00:00.916,{cost},a/m-20260101\n"
        for n, cost in ((1, "0.5,"), (2, "0.75,"), (3, "1,"), (5, "0.1,2"))
    ]
    for part in (rows[:3], rows[1:]):
        upload(service, header + "".join(part))
    found = service.get("reconciliation")
    assert [pick(row, "call_id", "cause") for row in found["calls"]] == [
        ("gen-3", "traffic we did not see"),
        ("gen-2", "different rate"),
        ("gen-4", "not on the bill"),
    ]
    assert_has(found["accounts"][0], billed_usd="4.35", measured_usd="3.225")
    slip = upload(service, header + rows[0].replace("0.5,", "1000,"))
    assert ("counts once" in slip["notes"][0], totals(service)[0][1]) == (True, Decimal("1003.85"))
    upload(service, header + "".join(rows[:3]))
    assert totals(service)[0][1] == Decimal("4.35")


def test_a_refused_file_imports_nothing(service):
    answer = service.http.post("/api/v1/bills", content=sheet({2: 1, 3: 1}) + "soon,gpt-5.5,1\n")
    assert (answer.status_code, answer.json()["detail"]) == (400, "Row 4, date: 'soon' is not a date")
    assert service.get("bills")["rows"] == service.store.rows("SELECT * FROM bill_lines") == []


def test_the_later_import_replaces_the_days_that_it_covers_and_says_so(service):
    service.send(*(spend(day, 10) for day in (10, 11, 13, 14)))
    with_slips = sheet({10: 10, 11: 1000, 12: 7, 13: 10, 14: 10}) + "2026-11-13,VAT,5\n"
    first = upload(service, with_slips, name="typo.csv")
    corrected = upload(service, sheet({11: 10, 13: 10}), name="right.csv")
    assert corrected["replaces"] == [
        {
            "id": first["id"],
            "name": "typo.csv",
            "first_day": "2026-11-11",
            "last_day": "2026-11-13",
            "amount_usd": "1022",
        }
    ]
    said = "It replaces 11 to 13 Nov 2026 ($1,022.00) of typo.csv."
    assert said in corrected["notes"]
    assert said in as_text(render(service.workspace, "bills", ""))
    found = service.get("reconciliation", first_day="2026-11-10", last_day="2026-11-14")
    assert (found["status"], found["accounts"][0]["invoice_usd"]) == ("matches", "40")

    upload(service, "date,model,amount\n2026-11-13,Credit,3", provider="openai")
    assert pick(service.get("reconciliation")["accounts"][0], "billed_usd", "credits_usd") == ("40", "-3")
    upload(service, with_slips, name="typo.csv")
    assert totals(service) == [(None, 1037, 40)]
    service.post(f"bills/{first['id']}/remove")
    assert totals(service) == [(None, 20, 20)]


def test_tax_and_credits_go_with_their_bill_and_count_once(service):
    def november():
        (account,) = service.get("reconciliation", first_day="2026-11-01", last_day="2026-11-30")["accounts"]
        return pick(account, "billed_usd", "tax_usd", "credits_usd")

    for content, expected in [
        (sheet({2: 100, 27: 100}) + "2026-12-01,VAT,40", ("200", "40", "0")),
        ("date,model,amount\n2026-12,m,9\n2026-12,VAT,1", ("200", "40", "0")),
        ("date,model,amount\n2026-11,m,260\n2026-11,VAT,52", ("260", "52", "0")),
        ("date,model,amount\n2026-11,Credit,5", ("260", "52", "-5")),
        ("date,model,amount\n2026-11-30,VAT,50", ("260", "50", "-5")),
    ]:
        upload(service, content, provider="openai")
        assert november() == expected


def test_accounts_with_bills_for_other_days_do_not_disturb_each_other(service):
    days = [(11, 29), (11, 30), (12, 1), (12, 2)]
    service.send(*(spend(day, 10, month, account=name) for month, day in days for name in ("a", "b", "c")))
    upload(service, "from,to,amount\n2026-11-29,2026-12-02,40")
    header = "date,account,amount\n"
    upload(service, header + "".join(f"2026-{month}-{day:02},{name},10\n" for month, day in days for name in "bc"))
    upload(service, header + "2026-11-29,b,11\n2026-11-30,c,12")
    assert totals(service, last_day="2026-11-30") == [(None, 40, 40), ("b", 21, 20), ("c", 22, 20)]
    upload(service, "account,from,to,amount\nb,2026-11-29,2026-11-30,20\nc,2026-11-30,2026-12-02,30")
    assert (totals(service)[1:], service.get("reconciliation")["gaps"]) == ([("b", 40, 40), ("c", 40, 40)], [])
    # The total for the 29th and 30th goes, and the $11 that it corrected stays gone.
    upload(service, header + "2026-11-30,b,10")
    assert totals(service)[1] == ("b", 30, 30)


def test_a_bill_whose_calls_have_expired_is_not_said_to_be_missing(serve):
    service = serve(prices=TEST_PRICES, timezone="America/New_York")
    service.send(spend(10, 10), spend(29, 10))
    upload(service, "date,model,amount\n2026-11,house-model,20\n2026-11,VAT,4")
    expire(service.store, service.service.settler, 1, datetime(2027, 1, 2, tzinfo=UTC))
    said = "The $20.00 billed for 1 to 30 Nov 2026 cannot be compared, because calls of that time have expired."
    found = service.get("reconciliation")
    assert pick(found, "status", "summary", "accounts", "unbilled") == ("not compared", [said], [], [])


def test_a_mistyped_year_does_not_replace_the_months_between(service):
    upload(service, sheet({10: 5, 11: 5}, month=10), provider="openai")
    assert upload(service, sheet({10: 1, 11: 1}) + "2025-11-12,house-model,1", provider="openai")["replaces"] == []
    assert totals(service) == [(None, 13, 0)]


def test_a_second_bill_is_added_as_another_accounts(service):
    service.send(spend(10, 10), spend(10, 4, account="proj_b"))
    upload(service, sheet({10: 10}))
    assert "name that account" in " ".join(upload(service, sheet({10: 4}))["notes"])
    assert (totals(service), service.get("reconciliation")["status"]) == ([(None, 4, 14)], "gaps")
    assert "counts once" in upload(service, sheet({10: 4}), account="Proj B")["notes"][0]
    assert totals(service) == [(None, 10, 10), ("proj_b", 4, 4)]


def test_names_match_however_they_are_typed_and_one_that_matches_nothing_is_told(service):
    service.send(spend(10, 10, account="main"), spend(10, 2, provider="azure", account="eu-west"))
    mistyped = upload(service, sheet({10: 9}), provider="Open AI", account="mian")
    said = "No call to openai has the account 'mian'. Its calls have main."
    found = service.get("reconciliation")
    assert (mistyped["notes"], found["summary"][-1], found["gaps"][0]["cause"]) == ([said], said, "other account name")
    upload(service, sheet({10: 9}), provider="OpenAI, LLC", account=" Main")
    upload(service, sheet({10: 10}), provider="OPENAI", account="MAIN")
    upload(service, "date,provider,account,amount\n2026-11-10,Azure OpenAI,EU West,2")
    assert totals(service) == [("eu-west", 2, 2), ("main", 10, 10)]

    refused = service.http.post("/api/v1/bills", content=sheet({10: 1}), params={"provider": "opnai"})
    assert refused.json()["detail"] == "No provider is called 'opnai'. Calls have gone to azure.ai.openai and openai"
    unseen = upload(service, "date,provider,amount\n2026-11-10,Acme,2")
    assert unseen["notes"] == ["No call has the provider 'acme'. Calls have gone to azure.ai.openai and openai."]


def by_level(*rows):
    header = "start_time_iso,amount_value,line_item,project_id,organization_id\n"
    return header + "".join(f"2026-11-{day},{usd},house-model,{project},{org}\n" for day, project, org, usd in rows)


def test_a_bill_is_matched_at_the_level_that_both_sides_have(service):
    service.send(
        *(spend(day, usd, account=name) for day in (10, 11) for name, usd in (("proj_a", 3), ("proj_b", 4))),
        call(at=NOON + 86_400, input_tokens=None, output_tokens=None, error_type="ReadTimeout"),
        spend(12, 7),
        spend(13, 7, account="user-abc"),
    )

    def on(day):
        return totals(service, first_day=f"2026-11-{day}", last_day=f"2026-11-{day}")

    upload(service, by_level(*((day, "", "org-1", 7) for day in range(10, 14))))
    assert (totals(service), service.get("reconciliation")["gaps"]) == ([("org-1", 28, 28)], [])
    projects = (("proj_a", 3), ("proj_b", 4))
    upload(service, by_level(*((day, name, "org-1", usd) for day in (11, 12, 13) for name, usd in projects)))
    assert (on(10), on(11)) == ([("org-1", 7, 7)], [("proj_a", 3, 3), ("proj_b", 4, 4)])
    assert on(12) == on(13) == [("proj_a and proj_b", 7, 7)]

    upload(service, by_level((10, "", "org-1", 7), *((11, name, "org-1", usd) for name, usd in projects)))
    assert service.get("reconciliation", last_day="2026-11-11")["gaps"] == []

    assert upload(service, by_level((11, "", "org-2", 1)))["replaces"] == []
    ungrouped = {"start_time": int(NOON) + 43_200, "results": [{"amount": {"value": 8}, "project_id": None}]}
    upload(service, json.dumps({"data": [ungrouped]}))
    assert on(11) == [(None, 8, 7)]


def test_a_bill_that_the_first_release_stored_under_other_spellings_counts_once(service):
    service.send(spend(10, 10, account="main"))
    columns = ("import_id", "provider", "account", "day", "kind", "model", "call_id", "amount_pico")
    for number, (provider, account, usd) in enumerate([("openai", "main", 1000), ("open ai", "Main", 10)]):
        line = (str(number), provider, account, date(2026, 11, 10), "usage", "house-model", "", usd * 10**12)
        service.store.insert("bill_lines", columns, [line])
        record = {"id": str(number), "name": "bill", "format": "Plain sheet", "lines": 1, "total_usd": str(usd)}
        record |= dict.fromkeys(("first_day", "last_day"), "2026-11-10")
        imports(service.store).put(
            str(number), record | {"imported_at": f"2026-12-0{number + 1}T00:00:00Z", "imported_by": ""}
        )
    assert totals(service) == [("main", 10, 10)]


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Kolkata"])
def test_a_month_is_compared_with_a_month_and_part_of_one_says_what_is_left(serve, timezone):
    service = serve(prices=TEST_PRICES, timezone=timezone)
    service.send(*(spend(day, 10, hour=23) for day in range(1, 31)), *(spend(day, 2, month=12) for day in range(1, 32)))
    for written in ("2026-11", "2026-11-30", "2026-11-01"):
        bill = upload(service, f"date,model,amount\n{written},house-model,300")
        found = service.get("reconciliation")
        assert "1 to 30 Nov 2026 are totals" in " ".join(bill["notes"])
        assert [pick(row, "day", "last_day", "measured_usd") for row in found["rows"]] == [
            ("2026-11-01", "2026-11-30", "300")
        ]
        assert found["summary"] == [
            "For 1 to 30 Nov 2026, $300.00 was billed and $300.00 was measured. Every amount matches."
        ]
    invoice = service.http.post("/api/v1/bills", content=sheet({3: 300}, month=12))
    assert "nearer to the cost of all November" in invoice.json()["detail"]
    for amounts, options, measured_usd in (
        ({30: 10}, {}, 10),
        ({30: 300}, {"period": "day"}, 10),
        ({9: 1}, {"period": "month"}, 300),
        ({30: 700}, {}, 300),
        ({1: 140}, {}, 300),
    ):
        upload(service, sheet(amounts), **options)
        assert totals(service) == [(None, *amounts.values(), measured_usd)]

    upload(service, sheet(dict.fromkeys(range(6, 26), 2), month=12))
    december = service.get("reconciliation", first_day="2026-12-01", last_day="2026-12-31")
    rest = "1 to 5 Dec 2026 and 26 to 31 Dec 2026"
    assert december["status"] == "partly compared"
    assert december["summary"] == [
        "For 6 to 25 Dec 2026, $40.00 was billed and $40.00 was measured. No difference was found, but not everything "
        "was compared.",
        f"No bill covers {rest}.",
        f"These have no bill, and are not compared: 11 calls to openai on {rest} ($22.00).",
    ]
    if timezone == "UTC":
        page, printed = (
            as_text(render(service.workspace, "bills", "")),
            service.command("reconcile", "--month", "2026-12"),
        )
        assert all(sentence in page and sentence in printed.stdout for sentence in december["summary"])
        assert "matches." not in page


def test_unknown_cost_never_matches_and_a_line_with_no_model_takes_the_rest(service):
    service.send(spend(10, 3), spend(10, 2, request_model="other", reported_cost_usd="2"), spend(11, 3))
    service.send(spend(11, 1, request_model="new-model"))
    upload(service, sheet({10: 3, 11: 3}) + "2026-11-10,,2")
    found = service.get("reconciliation")
    assert [pick(row, "day", "model", "cause") for row in found["gaps"]] == [("2026-11-11", "new-model", "unpriced")]


def test_an_alias_joins_a_deployment_to_its_line(serve):
    service = serve(prices=TEST_PRICES, aliases=[{"provider": "azure", "name": "Legal-EU", "model": "house-model"}])
    service.send(spend(10, 3, provider="azure", request_model="Legal-EU"))
    upload(service, sheet({10: 3}), provider="azure")
    assert [pick(row, "measured_usd", "cause") for row in service.get("reconciliation")["rows"]] == [("3", None)]


def causes_of(billed, measured, models=None, last_day=30):
    """Of one account's days or, if they are named, of its models up to the last day."""
    found, pool = Matches(), Pool([Account("openai", "")])
    days = [date(2026, 11, day + 1) for day in range(len(billed))]
    places = [Place(pool, Period(day, day), "m") for day in days]
    if models:
        places = [Place(pool, Period(days[0], date(2026, 11, last_day)), model) for model in models]
    for place, billed_usd, measured_usd in zip(places, billed, measured, strict=True):
        if billed_usd:
            found.billed_pico[place] = round(billed_usd * 10**12)
        if measured_usd:
            found.measured[place] = Measured(calls=10, cost_pico=measured_usd * 10**12)
    named = causes(found, () if models else {(pool, days[-1])})
    return [named.get(place, "") for place in places]


RATE, LESS, UNSEEN, MOVED = "different rate", "less than measured", "traffic we did not see", "billed on another day"


@pytest.mark.parametrize(
    ("billed", "expected"),
    [
        ([10, 8, 30, 40, 50], ["", LESS, "", "", ""]),
        ([5, 20, 15, 40, 50], [LESS, "", LESS, "", ""]),
        ([10, 20, 30, 40, 21], ["", "", "", "", "bill ends early"]),
        ([9, 18, 27, 36, 45], [RATE] * 5),
        ([9, 18, 99, 36, 45], [RATE, RATE, UNSEEN, RATE, RATE]),
        ([9, 17.5, 27.6, 35, 46], [RATE] * 5),
        ([10, 20, 33, 44, 55], ["", "", RATE, RATE, RATE]),
        ([10, 14, 36, 40, 50], ["", MOVED, MOVED, "", ""]),
        ([10, 0, 30, 47, 50], ["", "not on the bill", "", UNSEEN, ""]),
    ],
)
def test_the_rate_is_blamed_only_where_several_days_point_to_it(billed, expected):
    assert causes_of(billed, [10, 20, 30, 40, 50]) == expected


def test_in_one_period_several_models_can_point_to_the_rate_or_to_a_name():
    assert causes_of([9, 18], [10, 20], "ab") == [RATE, RATE]
    assert causes_of([9, 18], [10, 20], "ab", last_day=1) == [LESS, LESS]
    assert causes_of([9, 20], [10, 20], "ab") == [LESS, ""]
    assert causes_of([10, 0], [0, 10], "ab") == ["other model name"] * 2
