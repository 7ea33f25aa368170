"""Closing a month, the files of a closed one, and payers whose names look like our own words."""

import io
import os
import pty
from decimal import Decimal

import openpyxl
import pytest
from pyarrow import parquet

from tests.analysis.test_finance import csv_rows, download, total
from tests.support.pages import Page, as_text
from tests.support.spans import NOON, TEST_PRICES, call, pick
from thinkmeter_analysis.finance.closing import preview_closing
from thinkmeter_analysis.finance.daily_usage import closed_usage
from thinkmeter_analysis.words import named
from thinkmeter_dashboards.frame import render
from thinkmeter_schema.settle import Settler
from thinkmeter_schema.settle.progress import Progress


def costing(usd, **given):
    return call(input_tokens=0, output_tokens=usd * 100_000, **given)


def sums_of_links(service, search):
    """What each file that the Statements page offers adds up to."""
    sums = {}
    for text, href in Page(service, f"statements?{search}").links:
        if href.startswith("/api/"):
            content = download(service, href.removeprefix("/api/v1/"))
            if "XLSX" in text:
                header, *cells = openpyxl.load_workbook(io.BytesIO(content)).active.values
                rows = [dict(zip(header, row, strict=True)) for row in cells]
            elif "Parquet" in text:
                rows = parquet.read_table(io.BytesIO(content)).to_pylist()
            else:
                rows = csv_rows(content)
            sums[text] = sum(
                Decimal(row.get("amount_usd") or row.get("BilledCost") or row.get("cost_usd") or 0) for row in rows
            )
    return sums


def files(closed, adjustments):
    forms = ("CSV", "XLSX", "Parquet", "FOCUS")
    later = {f"Adjustments as {form}": adjustments for form in forms} if adjustments else {}
    return dict.fromkeys(forms, closed) | later | {"Every call": closed + adjustments}


def test_each_file_of_a_closed_month_adds_up_to_a_figure_on_its_page(service):
    service.send(
        costing(4, team="legal", tenant="acme"), costing(2, team="legal", at=NOON + 86_400), costing(1, tenant="acme")
    )
    service.post("statements/2026-11/close")
    paths = ("statements/2026-11?format=csv", "exports/focus/2026-11")
    as_closed = [download(service, path) for path in paths]
    service.send(costing(8, team="legal", tenant="acme"), costing(16, team="new", tenant="new"))
    assert [download(service, path) for path in paths] == as_closed
    assert all(
        f'"{figure}"' in as_text(render(service.workspace, "statements", ""))
        for figure in ("$7.00", "+24.00 USD", "$31.00")
    )
    for search, closed, adjustments in (("", 7, 24), ("name=", 1, 0), ("by=tenant&name=acme", 5, 8)):
        assert sums_of_links(service, search) == files(closed, adjustments), search
    corrections = csv_rows(download(service, "exports/focus/2026-11?part=adjustments&team=legal"))
    assert [pick(row, "ChargeClass", "BilledCost", "x_Calls") for row in corrections] == [("Correction", "8", "1")]
    assert "part=all" in service.http.get("/api/v1/exports/focus/2026-11?service=app").json()["detail"]
    assert total(csv_rows(download(service, "exports/focus/2026-11?service=app&part=all")), "BilledCost") == 31
    assert "with-adjustments" in service.http.get("/api/v1/exports/calls?month=2026-11").headers["content-disposition"]
    # A month that was closed without its days.
    closed_usage(service.store).put("2026-11", None)
    for part, expected in (("charges", 7), ("adjustments", 24)):
        assert total(csv_rows(download(service, f"exports/focus/2026-11?part={part}")), "BilledCost") == expected
    done = service.command("report", "--month", "2026-11", "--name", "legal", "--format", "csv")
    assert total(csv_rows(done.stdout.encode()), "amount_usd") == 6
    assert "Closed at $6.00. With adjustments of +8.00 USD it is $14.00" in done.stderr


def test_closing_shows_what_it_leaves_out_and_closes_only_what_it_showed(service, monkeypatch):
    service.send(
        costing(3), call(request_model="unlisted"), *(call(input_tokens=None, output_tokens=None) for _ in "ab")
    )
    shown = service.get("statements/2026-11/close")
    assert pick(shown["total"], "amount_usd", "unpriced_calls", "unknown_usage_calls") == ("3.00", 1, 2)
    service.send(costing(2))
    refused = service.http.post("/api/v1/statements/2026-11/close", params={"digest": shown["digest"]})
    assert (refused.status_code, "It is now $5.00" in refused.text) == (400, True)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    declined = service.command("close", "2026-11", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (declined.returncode, service.get("statements/2026-11")["closed_at"]) == (1, None)
    for words in ("closes at $5.00, for 5 calls", "1 unpriced call (models: unlisted)", "2 calls with unknown usage"):
        assert words in declined.stdout
        assert words in as_text(render(service.workspace, "statements", ""))
    monkeypatch.setattr(Settler, "progress", lambda _: Progress(None, pending_spans=7, set_aside_spans=9))
    *_, set_aside, waiting = preview_closing(service.workspace, "2026-11").warnings
    assert ("9 spans" in set_aside, "7 spans" in waiting) == (True, True)


@pytest.mark.parametrize("by", ["team", "tenant"])
def test_a_payer_is_never_taken_for_the_spend_that_has_none(serve, by):
    service = serve(prices=TEST_PRICES)
    costs = {"unattributed": 1, f"(no {by})": 2, "Total": 4, "(none)": 8, None: 16}
    service.send(*(costing(usd, **{by: name}) for name, usd in costs.items()))
    made = service.get("statements/2026-11", by=by)
    expected = {name or f"((no {by}))": f"{usd}.00" for name, usd in costs.items()}
    assert {payer[by]: payer["amount_usd"] for payer in made["payers"]} == expected
    assert {
        row[by]: row["amount_usd"] for row in csv_rows(download(service, f"statements/2026-11?by={by}&format=csv"))
    } == expected
    for name, usd in (("unattributed", 1), ("", 16), (made["unattributed_name"], 16)):
        assert service.get("statements/2026-11", by=by, name=name)["total"]["amount_usd"] == f"{usd}.00"
    if by == "tenant":
        assert sums_of_links(service, "by=tenant&name=unattributed") == files(1, 0)
        done = service.command("report", "--month", "2026-11", "--by", by, "--name", "unattributed", "--calls")
        assert total(csv_rows(done.stdout.encode()), "cost_usd") == 1
    else:
        lines = service.command("report", "--month", "2026-11").stdout.splitlines()
        assert [line.split()[-1] for line in lines if line.startswith("Total")] == ["31.00"]


def test_a_name_is_never_shown_as_a_missing_one():
    assert [named(name) for name in (None, "(none)", '"(none)"')] == ["(none)", '"(none)"', '""(none)""']
