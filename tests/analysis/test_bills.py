"""Bills as providers export them and as people save them, and what the gaps are put down to."""

import io
import json
from datetime import date
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spans import NOON, assert_has, call, pick
from thinkmeter_analysis.bills.formats import read_bill
from thinkmeter_analysis.bills.lines import model_key
from thinkmeter_analysis.tabular.cells import amount_reader
from thinkmeter_schema.errors import Invalid

CLEAN = "date,model,amount\n2026-11-02,gpt-5.5,1234.5\n2026-11-13,gpt-5.5,0.25\n"
OPENAI_HEADER = (
    "start_time,end_time,start_time_iso,end_time_iso,amount_value,amount_currency,line_item,project_id,user_email\n"
)


def lines(content, **options):
    found = read_bill(
        content if isinstance(content, bytes) else content.encode(), options.get("date_order"), options.get("decimal")
    )
    return [(str(line.day), line.kind, line.model, line.amount_usd) for line in found[1]]


def upload(service, content, **params):
    answer = service.http.post("/api/v1/bills", content=content, params=params)
    assert answer.status_code == 200, answer.text
    return answer.json()


def openai_csv(*rows):
    return OPENAI_HEADER + "".join(
        f'1.76E+09,,2026-11-{day}T00:00:00,,{amount},usd,"{model}, output",{project},someone@example.com\n'
        for day, project, model, amount in rows
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffsep=;\r\nNovember bill\r\n\r\nDate;MODEL; Amount (USD) \r\n02.11.2026;gpt-5.5;1.234,50\r\n"
        ";;\r\n13.11.2026;gpt-5.5;0,25\r\n",
        'Amount\tDate\tModel\n"$1,234.50"\t11/2/26\tgpt-5.5\n$0.25\t11/13/26\tgpt-5.5\n1234.75\tTotal\t\n',
        'date, model, amount,\n"Nov 2, 2026", gpt-5.5 , 1.2345E+3,\ndate, model, amount,\n13-Nov-2026, gpt-5.5, .25,\n',
        "date,model,amount\n46328,gpt-5.5,1234.5\n2026/11/13 23:59,gpt-5.5,0.25",
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(saved):
    assert lines(saved) == lines(CLEAN)


def test_a_workbook_reads_the_same():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ["Bill"],
        [],
        ["Date", "Model", "Amount"],
        [date(2026, 11, 2), "gpt-5.5", 1234.5],
        ["2026-11-13", "gpt-5.5", 0.25],
    ):
        book.active.append(row)
    book.save(file)
    assert lines(file.getvalue()) == lines(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("date,model,amount\n01/02/2026,m,1", "Row 2, date: '01/02/2026' could be day first"),
        ("date;model;amount\n2026-11-02;m;1,234", "Row 2, amount: '1,234' could have"),
        ("date,model,amount\n2026-11-02,m,1,234.50", "Row 2 has more cells"),
        ("date,model,amount\n2026-11-02,m,1\n2026-11-03,m,€5", "Row 3, amount"),
        ("date,model,amount\n2026-11-02,m,", "Row 2, amount"),
        ("date,model,amount\n04:04.9,m,1", "not a whole date"),
        ("date,model,amount,currency\n2026-11-02,m,1,EUR", "in EUR"),
        ("start_time,num_model_requests\n1,2", "usage export"),
        ("hello", "No header row"),
        ('{"data": 5}', "cost API"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_row_and_the_cause(content, cause):
    with pytest.raises(Invalid, match=cause):
        lines(content)


def test_options_settle_what_is_ambiguous():
    assert lines("date;model;amount\n01/02/2026;m;1,234", date_order="dmy", decimal=",") == [
        ("2026-02-01", "usage", "m", Decimal("1.234"))
    ]


@given(st.lists(st.decimals(-(10**7), 10**7, places=2), min_size=1, max_size=5), st.booleans(), st.booleans())
def test_amounts_read_back_in_either_notation(amounts, grouped, european):
    cells = [f"{amount:{',' if grouped else ''}.2f}" for amount in amounts]
    cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells] if european else cells
    assert list(map(amount_reader(cells, ";", None), cells)) == amounts


def test_anthropics_api_is_in_cents_and_its_console_in_dollars():
    results = [{"amount": "2550.5", "currency": "USD", "model": "claude-haiku-4-5-20251001", "cost_type": "tokens"}]
    results.append({"amount": "100", "currency": "USD", "model": None, "cost_type": "web_search"})
    page = json.dumps({"data": [{"starting_at": "2026-11-02T00:00:00Z", "results": results}], "has_more": False})
    assert [line[1::2] for line in lines(page)] == [("usage", Decimal("25.505")), ("fee", 1)]
    (line,) = lines(
        "usage_date_utc,model,workspace,token_type,cost_usd,cost_type\n2026-11-02,Claude Haiku "
        "4.5,--,output,25.51,token"
    )
    assert (model_key(line[2]), line[3]) == (model_key("claude-haiku-4-5-20251001"), Decimal("25.51"))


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

    day_total = {"amount": {"value": 4, "currency": "usd"}, "line_item": None, "project_id": None}
    ungrouped = json.dumps({"data": [{"start_time": int(NOON) - 43_200, "results": [day_total]}]})
    for again in (openai_csv(*bill), openai_csv(*bill[1:3]), openai_csv((14, "proj_a", "house-model", "1")), ungrouped):
        upload(service, again)
        assert service.get("reconciliation") == found


def test_a_different_rate_with_tax_and_credits_shown_apart(service):
    service.send(*(call(at=NOON + day * 86_400, input_tokens=0, output_tokens=100_000 * (day + 1)) for day in range(3)))
    rows = [f"2026-11-{10 + day},house-model,{1.1 * (day + 1):.2f}" for day in range(3)]
    bill = upload(
        service, "\n".join(["date,model,amount", *rows, "2026-11-12,VAT,1.32", "2026-11-12,Promotional credit,2"])
    )
    found = service.get("reconciliation")
    assert {row["cause"] for row in found["rows"]} == {"different rate"}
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


def test_a_refused_file_imports_nothing(service):
    answer = service.http.post("/api/v1/bills", content=CLEAN + "soon,gpt-5.5,1\n")
    assert (answer.status_code, answer.json()["detail"]) == (400, "Row 4, date: 'soon' is not a date")
    assert service.get("bills")["rows"] == service.store.rows("SELECT * FROM bill_lines") == []
