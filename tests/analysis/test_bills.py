"""Bills as providers export them and as people save them."""

import io
import json
from datetime import date, timedelta
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from thinkmeter_analysis.bills.lines import kind_of
from thinkmeter_analysis.bills.models import billed_as, model_key
from thinkmeter_analysis.bills.reading import read_bill
from thinkmeter_analysis.tabular.cells import amount_reader
from thinkmeter_schema.errors import Invalid

CLEAN = "date,model,amount\n2026-11-02,gpt-5.5,1234.5\n2026-11-13,gpt-5.5,0.25\n"


def lines(content, **options):
    found = read_bill(
        content if isinstance(content, bytes) else content.encode(), options.get("date_order"), options.get("decimal")
    )
    return [(str(line.period.first), line.kind, line.model, line.amount_usd) for line in found.lines]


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
        ("date,model,amount\n2026-11-02,m,1\n2026-11-03,m,€5", "Row 3, amount: '€5' is in €"),
        ("date,model,amount\n2026-11-02,m,", "Row 2, amount"),
        ("date,model,amount\n04:04.9,m,1", "not a whole date"),
        ("date,model,amount,currency\n2026-11-02,m,1,EUR", "in EUR"),
        ("start_time,num_model_requests\n1,2", "usage export"),
        ("hello", "No header row"),
        ("Bill\nDate;Model;Price\n2026-11-02;m;1", "no column named amount. Its columns are date, model and price"),
        ("date,model,amount\n2026-11,Subtotal,300\n2026-11,VAT,60\n2026-11,Total,360", "Row 2 is a total"),
        ("date,amount,Currency (ISO)\n2026-11-02,1,EUR", "in EUR"),
        ("date,amount,unit\n2026-11-02,1,€", "speaks of €"),
        ("date,amount,note\n2026-11-02,1,\n,,All amounts in EUR", "speaks of EUR"),
        (
            "".join(f'{{"data": [{{"starting_at": "2026-11-02", "results": [{{"amount": {n}}}]}}]}}' for n in (4, 10)),
            "Buckets 1 and 2 give other amounts",
        ),
        ("month;amount;Währung\n2026-10;434,00;EUR", "speaks of EUR"),
        ("date,amount\n2026-11-02,620\nTotal,1620", r"Row 3 has a total of \$1,620.00, but the lines come to \$620.00"),
        ("when,model,amount\n2026-11-02,m,1", "no column named date"),
        ("date,model,cost,amount\n2026-11-02,m,1,5000", "Either amount or cost"),
        ("date,model,Amount (€)\n2026-11-02,m,1", "not in EUR"),
        ("date,model,amount_cents\n2026-11-02,m,100", "not in CENTS"),
        ("Amounts in euros\ndate,model,amount\n2026-11-02,m,1", "speaks of euros"),
        ("date,model,amount\n2026-11-02,m,1\nAll in GBP,,", "speaks of GBP"),
        ("date,model,amount\n2026-11-02,m,CA$1", "is in CA"),
        ("from,to,amount\n2026-11-20,2026-11-02,1", "Row 2: 2026-11-20 to 2026-11-02 is not a period"),
        ("timestamp,currency,name,cost,date\n1793577600.0,usd,GPT-4o,314.6,2026-11-02", "no column cost_in_major"),
        ("date,model,usage_type,token_type,cost\n2026-11-02,m,message,output,1", "no column usage_date_utc"),
        ("date,amount,cost_total,generation_id\n2026-11-02,1,1,gen-1", "no column created_at"),
        ("date,model,wallet_type,cost\n2026-11-02,m,Paid,7", "export of DeepSeek"),
        ("Date,MeterCategory,Cost\n2026-11-02,Foundry,7", "export of Azure"),
        ("Date,Kind,Model,Max Mode,Cost\n2026-11-02,Included,m,No,7", "export of Cursor"),
        ('[{"date": "2026-11-02", "cost": 100}]', "cost API"),
        (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n", "This is a PDF"),
        (b"%PDF-1.4\n1 0 obj", "This is a PDF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old or password-protected"),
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


def workbook(amount_format="General", date_format="yyyy-mm-dd"):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Date", "Model", "Amount"])
    book.active.append([date(2026, 11, 1), "gpt-5.5", 12.5])
    book.active["A2"].number_format, book.active["C2"].number_format = date_format, amount_format
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "shown",
    [
        "#,##0.00\\ [$€-407]",
        '_-* #,##0.00\\ "€"_-;\\-* #,##0.00\\ "€"_-',
        "[$EUR ]#,##0.00_-",
        '"£"#,##0.00',
        "[$$-1009]#,##0.00",
        '"CHF" 0.00',
        "[$R$-416] 0.00",
    ],
)
def test_a_cell_that_is_shown_in_another_currency_is_refused(shown):
    with pytest.raises(Invalid, match=r"Row 2, amount: .* not (USD|an amount in US dollars)"):
        lines(workbook(shown))


@pytest.mark.parametrize(
    "shown", ['"$"#,##0.00_);[Red]("$"#,##0.00)', "[$$-409]#,##0.00", "[$USD] 0.00", "#,##0.00\\ _€", "0.00E+00"]
)
def test_a_cell_in_dollars_or_in_no_currency_is_read(shown):
    assert lines(workbook(shown))[0][3] == Decimal("12.5")


def test_a_sheet_with_its_amounts_in_dollars_too_is_read_by_those():
    assert lines("date,model,amount,currency,amount_usd\n2026-11-02,m,10,EUR,11")[0][3] == 11


def periods(content):
    content = content if isinstance(content, bytes) else content.encode()
    return [tuple(map(str, line.period)) for line in read_bill(content, None, None).lines]


@pytest.mark.parametrize(
    "content",
    [
        *(
            f'date,amount\n"{november}",1'
            for november in (
                *(
                    "2026-11",
                    "11/2026",
                    "Nov 2026",
                    "Nov-26",
                    "November, 2026",
                    "2026年11月",
                    "1-30 Nov 2026",
                    "Nov 1–30, 2026",
                ),
                *("2026-11-01 to 2026-11-30", "Nov 1 - Nov 30, 2026", "01.11.2026 – 30.11.2026"),
            )
        ),
        "month,amount\n2026-11-01,1",
        "date,amount\n2026-11-01 - 2026-12-01,1",
        "date,from,to,amount\n2026-11-01,2026-11-01,2026-11-30,1",
        "date,billing period,amount\n2026-12-03,2026-11,1",
        "from,to,amount\n2026-11-01,2026-11-30,1",
        "period start,period end,amount\n2026-11-01,2026-12-01,1",
        "start_time,end_time,amount_value\n1793491200,1796083200,1",
        pytest.param(workbook(date_format="mmm\\-yy"), id="workbook"),
    ],
)
def test_a_line_for_a_month_however_it_is_written(content):
    assert periods(content) == [("2026-11-01", "2026-11-30")]


def test_an_end_at_which_the_next_line_starts_is_not_a_day_of_its_own_line():
    assert periods("from,to,amount\n2026-11-02,2026-11-03,1\n2026-11-03,2026-11-04,1") == [
        ("2026-11-02", "2026-11-02"),
        ("2026-11-03", "2026-11-03"),
    ]
    with_tax = "from,to,model,amount\n2026-11-01,2026-11-30,m,300\n2026-11-30,2026-11-30,VAT,60"
    assert periods(with_tax)[0] == ("2026-11-01", "2026-11-30")


@given(st.dates(date(2020, 1, 1), date(2098, 1, 1)), st.integers(0, 360), st.sampled_from([" to ", " - ", "–", ".."]))
def test_a_range_of_days_reads_back(first, more_days, between):
    last = first + timedelta(more_days)
    assume(last.day != first.day or last == first)  # 15 November to 15 December ends on the 14th.
    for form in ("%Y-%m-%d", "%d %b %Y", "%B %d %Y"):
        assert periods(f"date,amount\n{first:{form}}{between}{last:{form}},1") == [(str(first), str(last))]


def test_totals_are_not_added_and_words_in_a_models_name_do_not_make_a_tax():
    tuned = "ft:gpt-4.1:acme:tax:x1"
    rows = [f"2026-11-02,{tuned},,1", "2026-11-02,gpt-5.5,,2", "2026-11-02,Total,,3", "2026-11-02,gpt-5.5,VAT,1"]
    assert [line[1:] for line in lines("\n".join(["date,model,description,amount", *rows]))] == [
        ("usage", tuned, 1),
        ("usage", "gpt-5.5", 2),
        ("tax", "", 1),
    ]
    assert lines("date,model,amount\n2026-11-30,Total,3") == [("2026-11-30", "usage", "", 3)]
    two_providers = "date,provider,model,amount\n2026-11-10,openai,m,100\n2026-11-10,anthropic,Total,700"
    assert [line[3] for line in lines(two_providers + "\n2026-11-30,,Total,800")] == [100, 700]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("month", "2026-11"),
        ("month", "November"),
        ("period_start,period_end", "2026-11-01,2026-11-30"),
        ("from,start", "OpenAI,00:00"),
        ("amount_currency,num_model_requests", "USD,7"),
    ],
)
def test_a_helper_column_does_not_change_a_sheet(columns, cells):
    title = "The PHP team's costs in USD"
    assert periods(f"{title}\ndate,amount,{columns}\n2026-11-10,1,{cells}") == [("2026-11-10", "2026-11-10")]


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("tax", ["VAT 20%", "US sales tax (8.875%)", "VAT - United Kingdom", "VAT Germany 19%", "Tax on usage"]),
        ("credit", ["Promotional credit", "Credit note 7", "Credits applied", "Refund issued"]),
        ("fee", ["Credit card surcharge", "web search tool calls | gpt-4o", "Platform fee incl. VAT"]),
        ("usage", ["Usage (excl. VAT)", "Tax team usage", "Usage paid with prepaid credits", "Credit purchase", ""]),
    ],
)
def test_a_line_is_what_its_label_is_and_not_what_it_mentions(kind, labels):
    assert [kind_of([label], Decimal(1)) for label in labels] == [kind] * len(labels)


@pytest.mark.parametrize(
    "content",
    [
        "date,model,amount,tax\n2026-11-02,Total,434,86.80",
        "date,model,amount\n2026-11-02,all,434\n2026-11-02,Total VAT,86.80",
        "date,amount,tax,total\n2026-11-02,434,86.80,520.80",
        "date,subtotal,vat,amount\n2026-11-02T00:00:00+09:00,434,86.80,520.80",
        "date,model,amount\n2026-11-02,all,434\n,Subtotal,434\n2026-11-02,VAT,86.80\n2026-11-02,Amount due,520.80",
    ],
)
def test_an_invoices_tax_is_kept_apart_however_it_is_laid_out(content):
    assert lines(content) == [("2026-11-02", "usage", "", 434), ("2026-11-02", "tax", "", Decimal("86.8"))]


DAY = {"timestamp": 1793577600.0, "name": "GPT-4o mini"}
BUCKET = {"start_time": 1793577600, "results": [{"amount": {"value": "3.1465"}, "line_item": "gpt-4o-mini, input"}]}
EXPORTS = {
    "OpenAI 2023": json.dumps({"daily_costs": [DAY | {"line_items": [{"name": "GPT-4o mini", "cost": 314.65}]}]}),
    "OpenAI 2024": "timestamp,currency,name,cost,project_id,project_name,cost_in_major,date\n"
    "1793577600.0,usd,GPT-4o mini,314.65,,Default Project,3.14650000,2026-11-02",
    "OpenAI 2024 as JSON": json.dumps({"data": [DAY | {"cost": 314.65, "cost_in_major": "3.1465"}]}),
    "OpenAI in a batch": "start_time,amount_value,line_item\n"
    '1793577600,3.1465,"batch api | gpt-4o-mini-2024-07-18 text, cached input, long context"',
    "OpenAI's page saved twice": json.dumps({"data": [BUCKET]}) * 2,
    "Anthropic 2024": "usage_date_utc,model,usage_type,token_type,cost_usd\n2026-11-02,GPT-4o mini,batch,output,3.1465",
    "Anthropic's API as CSV": "starting_at,model,amount,currency\n2026-11-02T00:00:00Z,gpt-4o-mini,314.65,USD",
    "OpenRouter by day": 'Date,Slug,Usage,BYOK Usage\n"2026-11-02 00:00:00",openai/gpt-4o-mini,3.1,0.0465',
    "OpenRouter's API": json.dumps(
        {"data": [{"date": "2026-11-02", "model_permaslug": "openai/gpt-4o-mini-2024-07-18", "usage": 3.1465}]}
    ),
    "OpenRouter's explorer": "date__day,model,total_usage\n2026-11-02,OpenAI: GPT-4o-mini,3.1465",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_generation_of_an_export_gives_dollars(name):
    ((day, kind, model, amount),) = lines(EXPORTS[name])
    assert (day, kind, model_key(model), amount) == ("2026-11-02", "usage", model_key("gpt-4o-mini"), Decimal("3.1465"))


ON_BILLS = {
    "Claude 3.5 Sonnet 2024-10-22": "claude-3-5-sonnet-20241022",
    "Claude 3.7 Sonnet": "claude-3-7-sonnet-latest",
    "Claude Haiku 3.5": "claude-3-5-haiku-20241022",
    "Claude Sonnet 4": "claude-sonnet-4-0",
    "anthropic/claude-4.6-sonnet-20260217": "anthropic/claude-sonnet-4.6",
    "Claude 2": "claude-2.1",
    "Claude Instant": "claude-instant-1.2",
    "GPT-4": "gpt-4-0613",
    "GPT-4 Turbo": "gpt-4-0125-preview",
    "GPT-4o": "gpt-4o-2024-08-06",
    "GPT-4o mini": "gpt-4o-mini-2024-07-18",
    "GPT-3.5 Turbo": "gpt-3.5-turbo-0125",
    "Embedding models": "text-embedding-3-small",
    "ft-gpt-4o-2024-08-06": "ft:gpt-4o-2024-08-06:acme::x1",
    "Fine-tuning models": "ft:gpt-3.5-turbo-0125:acme:triage:x2",
    "gpt-5_1-2025-11-13": "gpt-5.1",
    "whisper": "whisper-1",
    "deepseek/deepseek-r1": "deepseek/deepseek-r1:free",
}


def test_each_model_finds_its_own_line_among_all_spellings():
    by_key = {model_key(name): name for name in ON_BILLS}
    assert {by_key[billed_as(model, by_key)]: model for model in ON_BILLS.values()} == ON_BILLS
    assert billed_as("gpt-5-mini", {model_key("gpt-5")}) is None
