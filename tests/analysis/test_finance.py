"""Statements, exports, the waterfall and the forecast."""

import csv
import io
import random
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import msgspec
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from benchmarks.forecast import backtest
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick
from thinkmeter_analysis.finance import forecast
from thinkmeter_analysis.finance.budgets import budgets
from thinkmeter_analysis.finance.charges import allocate
from thinkmeter_analysis.finance.waterfall import MEASURES, explain
from thinkmeter_schema.reads.statements import Line, Sums

FORMULA = '=HYPERLINK("http://x")'
NOVEMBER = {"from_": "2026-11-01", "to": "2026-12-01"}


@pytest.fixture
def books(serve):
    service = serve(
        prices=TEST_PRICES, timezone="Asia/Kolkata", currency={"code": "EUR", "per_usd": "0.9137", "source": "ECB"}
    )
    draw = random.Random(4)
    teams, providers = ["legal", "财务", FORMULA, "{=1+1}", None], ["openai", "anthropic", "azure"]
    service.send(
        *(
            call(
                team=draw.choice(teams),
                tenant=draw.choice("abc"),
                provider=draw.choice(providers),
                output_tokens=draw.randint(1, 999),
            )
            for _ in range(200)
        ),
        call(team="legal", request_model="unlisted"),
        # Already December in Kolkata.
        call(team="legal", at=datetime(2026, 11, 30, 19, tzinfo=UTC).timestamp()),
    )
    return service


def total(rows, column):
    return sum(Decimal(row[column]) for row in rows)


def download(service, path):
    answer = service.http.get(f"/api/v1/{path}")
    assert answer.status_code == 200, answer.text
    return answer.content


def csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_a_statements_lines_add_up_to_its_total_to_the_cent(books):
    exact = Decimal(books.total("cost_usd", month="2026-11")["cost_usd"])
    for by in ("team", "tenant"):
        made = books.get("statements/2026-11", by=by)
        assert_has(made["total"], calls=201, unpriced_calls=1)
        assert total(made["lines"], "amount_usd") == total(made["payers"], "amount_usd") == round(exact, 2)
        assert total(made["lines"], "amount_eur") == round(exact * Decimal("0.9137"), 2)
        assert made["payers"][-1][by] == "unattributed"
        for payer in made["payers"]:
            assert books.get("statements/2026-11", by=by, name=payer[by])["total"]["amount_usd"] == payer["amount_usd"]


@given(st.lists(st.integers(-(10**13), 10**13), min_size=1, max_size=30))
def test_rounding_keeps_the_total_and_moves_no_line_by_a_whole_cent(amounts):
    cent = 10**10
    cents = allocate(amounts, cent, round(sum(amounts) / cent))
    assert sum(cents) == round(sum(amounts) / cent)
    assert all(abs(rounded * cent - amount) < cent for rounded, amount in zip(cents, amounts, strict=True))


def test_a_closed_month_is_frozen_and_late_calls_are_adjustments(books):
    before = books.get("statements/2026-11")
    assert books.command("close", "2026-11").returncode == 0
    books.send(call(team="legal", output_tokens=100_000))
    after = books.get("statements/2026-11")
    assert pick(after, "lines", "total", "closed_by") == (before["lines"], before["total"], "local")
    assert [pick(row, "team", "calls", "exact_usd") for row in after["adjustments"]] == [("legal", 1, "1.002")]
    present = round(Decimal(books.total("cost_usd", month="2026-11")["cost_usd"]), 2)
    assert total(csv_rows(download(books, "statements/2026-11?format=csv&part=all")), "amount_usd") == present
    for month, cause in (("2026-11", "was closed"), ("2099-01", "not ended"), ("2026-13", "YYYY-MM")):
        assert cause in books.http.post(f"/api/v1/statements/{month}/close").json()["detail"]


def test_every_format_has_the_same_amounts_and_keeps_formulas_as_text(books, tmp_path):
    expected = Decimal(books.get("statements/2026-11")["total"]["amount_usd"])
    for form in ("csv", "xlsx", "parquet"):
        assert (
            books.command("report", "--month", "2026-11", "--format", form, "-o", tmp_path / f"s.{form}").returncode
            == 0
        )
    rows = csv_rows((tmp_path / "s.csv").read_bytes())
    assert total(rows, "amount_usd") == expected
    assert {f"'{FORMULA}", "财务"} <= {row["team"] for row in rows}
    assert sum(parquet.read_table(tmp_path / "s.parquet")["amount_usd"].to_pylist()) == expected
    header, *cells = openpyxl.load_workbook(tmp_path / "s.xlsx").active.iter_rows()
    place = [cell.value for cell in header].index("amount_usd")
    assert sum(Decimal(str(row[place].value)) for row in cells) == expected
    assert {row[2].data_type for row in cells} == {"s"}
    assert str(expected) in books.command("report", "--month", "2026-11").stdout


def test_exports_of_calls_and_metrics_agree_with_the_api(books):
    exact = Decimal(books.total("cost_usd")["cost_usd"])
    calls = parquet.read_table(io.BytesIO(download(books, "exports/calls?format=parquet")))
    assert (calls.num_rows, sum(filter(None, calls["cost_usd"].to_pylist()))) == (202, exact)
    assert len(csv_rows(download(books, "exports/calls?tenant=a"))) == books.total("calls", tenant="a")["calls"]
    assert total(csv_rows(download(books, "exports/metrics?metrics=cost_usd&group_by=team")), "cost_usd") == exact
    assert openpyxl.load_workbook(io.BytesIO(download(books, "exports/tasks?format=xlsx"))).active.max_row == 1


def test_the_focus_file_meets_the_mandatory_column_rules(books):
    rows = csv_rows(download(books, "exports/focus/2026-11"))
    periods = ["BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"]
    required = [
        "BilledCost",
        "BillingAccountId",
        "BillingCurrency",
        "ChargeCategory",
        "ContractedCost",
        "EffectiveCost",
        *periods,
    ]
    required += ["InvoiceIssuerName", "ListCost", "ProviderName", "PublisherName", "ServiceCategory", "ServiceName"]
    for row in rows:
        assert all(row[name] for name in required)
        assert {
            "BillingAccountName",
            "ChargeClass",
            "ChargeDescription",
            "PricingQuantity",
            "PricingUnit",
        } <= row.keys()
        assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", row[name]) for name in periods)
        assert row["BillingPeriodStart"] == "2026-10-31T18:30:00Z" <= row["ChargePeriodStart"] < row["ChargePeriodEnd"]
    assert total(rows, "BilledCost") == Decimal(books.total("cost_usd", month="2026-11")["cost_usd"])


@pytest.mark.parametrize(
    ("later", "cause", "amount"),
    [
        ([{}, {}, {}], "volume", "0.024"),
        ([{"provider": "anthropic", "request_model": "claude-sonnet-4-6"}], "model_mix", "0.006"),
        ([{"input_tokens": 3000}], "tokens_per_call", "0.004"),
        ([{"output_tokens": 1500, "reasoning_tokens": 1000}], "reasoning", "0.005"),
        ([{"tier": "flex"}], "price", "-0.006"),
    ],
)
def test_the_waterfall_names_the_one_thing_that_changed(service, later, cause, amount):
    usual = {"reasoning_tokens": 500}
    service.send(call(at=NOON - 20 * 86_400, **usual), *(call(**usual | change) for change in later))
    changes = service.get("waterfall", **NOVEMBER)["changes_usd"]
    assert {name: value for name, value in changes.items() if Decimal(value)} == {cause: amount}


def test_the_waterfall_tells_a_new_model_from_a_change_in_an_old_one(service):
    new = call(provider="anthropic", request_model="claude-sonnet-4-6")
    service.send(
        call(at=NOON - 20 * 86_400, reasoning_tokens=500), call(output_tokens=1500, reasoning_tokens=1000), new
    )
    changes = service.get("waterfall", **NOVEMBER)["changes_usd"]
    # From one call of $0.012 to one of $0.017 and one of $0.018.
    expected = {"volume": "0.012", "model_mix": "0.006", "reasoning": "0.005"}
    assert {name: value for name, value in changes.items() if Decimal(value)} == expected


periods = st.dictionaries(
    st.sampled_from("abc"),
    st.fixed_dictionaries({"calls": st.integers(1, 999)} | dict.fromkeys(MEASURES, st.integers(0, 10**14))),
)


@given(periods, periods)
def test_the_waterfall_sums_exactly(before, after):
    found = explain(before, after)
    assert sum(map(Fraction, found.changes_usd.values())) == Fraction(found.after_usd - found.before_usd)


def test_a_closed_months_line_keeps_its_stored_form():
    stored = b'["legal","openai","gpt-5.5",[9,2,1,800,700,600,12000000000]]'
    line = msgspec.json.decode(stored, type=Line)
    counts = {"calls": 9, "unpriced_calls": 2, "unknown_usage_calls": 1}
    assert line.sums == Sums(**counts, input_tokens=800, output_tokens=700, reasoning_tokens=600, cost_pico=12 * 10**9)
    assert msgspec.json.encode(line) == stored


def test_the_forecast_on_back_tested_months():
    errors = backtest(months=150, seed=11)
    assert errors["day 10"]["mean_error"] < 0.09
    assert errors["day 20"]["mean_error"] < 0.04
    assert all(0.8 <= day["inside_range"] <= 0.98 for day in errors.values())


def test_budgets_show_burn_and_where_the_month_is_heading(serve):
    limits = [{"team": "legal", "monthly_usd": 20}, {"monthly_usd": 100}, {"tenant": "new", "monthly_usd": 5}]
    service = serve(prices=TEST_PRICES, budgets=limits)
    service.send(
        *(call(team="legal", at=NOON - day * 86_400, input_tokens=0, output_tokens=10**5) for day in range(40))
    )
    service.calls()
    rows = budgets(service.workspace, datetime(2026, 11, 11, tzinfo=UTC))
    assert [(row.spent_usd, row.forecast_usd, row.status) for row in rows] == [
        (10, 30, "heading over"),
        (10, 30, "on track"),
        (0, None, "no matching calls"),
    ]
    today = date(2026, 11, 10)
    assert forecast.forecast({today - timedelta(1): Decimal(1)}, today, 0.5) is None
