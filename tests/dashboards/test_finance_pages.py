"""Cost, Statements, Bills and the audit trail: what they say, and that their links keep their meaning."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.browser import browsing, needs_browser, open_dialog, redrawn, visit
from tests.support.pages import Page
from tests.support.spans import NOON, TEST_PRICES, call, pick
from thinkmeter_analysis.finance.price_lists import pricing_due
from thinkmeter_schema.query.metrics import METRICS

DAY_S = 86_400
COST = METRICS["cost_usd"].label
BILL = "date,provider,account,model,amount\n2026-11,openai,main,house-model,3\n2026-12-01,openai,main,house-model,0"


def costing(usd, **given):
    return call(input_tokens=0, output_tokens=usd * 100_000, **given)


def twice_at_once(dialog):
    with ThreadPoolExecutor(2) as pool:
        return sorted(pool.map(lambda _: dialog.submit().status_code, range(2)))


def test_links_from_cost_open_the_figure_of_their_row(serve):
    service = serve(prices=TEST_PRICES, budgets=[{"team": "legal", "monthly_usd": 100}])
    now = time.time() - 2
    service.send(
        costing(1, team="legal", at=NOON + 25 * DAY_S),
        costing(2, team="legal", provider="anthropic"),
        costing(4, team="legal"),
        costing(8, environment="replay", finish_word=["length"]),
        call(finish_word=["length"], environment="replay", request_model="unlisted"),
        costing(16, team="gone", at=NOON - 31 * DAY_S),
        costing(32, team="legal", at=now),
        costing(64, team="legal", provider="anthropic", environment="replay", at=now),
    )
    november = Page(service, "cost?month=2026-11")
    teams = november.table("Cost")
    assert [pick(row, "team", "cost_usd", "previous_usd", "statement") for row in teams.rows] == [
        ("(none)", "$8.00", "$0.00", "Statement for Nov 2026"),
        ("legal", "$6.00", "$0.00", "Statement for Nov 2026"),
        ("gone", "$0.00", "$16.00", ""),
    ]
    by_change = teams.sorted_by("change_usd", "asc").table("Cost").download()
    assert [pick(row, "team", "change_usd") for row in by_change] == [("gone", "-16"), ("legal", "6"), ("", "8")]
    nobody = teams.row(0).follow("Statement for Nov 2026")
    assert (nobody.tiles["Total"], "came from" in nobody.text) == ("$8.00", False)
    assert teams.rows[0]["wasted_cost_usd"] == november.table("Wasted cost").rows[0]["cost_usd"] == "at least $8.00"
    assert november.follow("Cut off (2 calls)").table("Calls").count.strip() == "2 rows"

    two_months = Page(service, "cost?from=2026-11-05&to=2026-12-20&by=provider&then=team&team=legal")
    anthropic = two_months.table("Cost").row(1).follow("Statement for Nov 2026")
    assert anthropic.tiles["Total"] == "$6.00"
    assert (
        "has $2.00 for 5 Nov 2026 to 19 Dec 2026, with only provider anthropic. This statement has all"
        in anthropic.text
    )
    assert two_months.table("Cost").row(0).follow("Statement for Dec 2026").tiles["Total"] == "$1.00"
    for search in ("period=2026-12&name=gone", "period=2026-12&name=", "period=2025-01"):
        shown = Page(service, f"statements?{search}")
        assert (shown.problem, "No calls" in shown.text, shown.tiles) == ("", True, {})

    budgets = Page(service, "cost?range=7d&provider=anthropic&time=ended").table("Budgets")
    assert [row["spent_usd"] for row in budgets.rows] == ["$64.00", "$96.00"]
    assert [budgets.follow(name).tiles[COST] for name in ("This view", "team legal")] == ["$64.00", "$96.00"]


def test_a_statement_sorts_and_searches_all_of_its_payers(tenants):
    listed = Page(tenants, "statements?by=tenant").table("Statement")
    assert (listed.count.strip(), pick(listed.rows[0], "tenant", "amount_usd")) == (
        "1 to 15 of 41",
        ("tenant-40", "160.00"),
    )
    assert listed.sorted_by("calls", "asc").table("Statement").rows[0]["tenant"] == "burst"
    found = Page(tenants, "statements?by=tenant&statement.search=T-0&statement.order=tenant&statement.direction=up")
    assert [row["amount_usd"] for row in found.table("Statement").download()] == [f"{4 * n}.00" for n in range(1, 10)]


def test_closing_and_removing_say_what_they_do_and_happen_once(service):
    service.send(costing(3, account="main"), call(request_model="unlisted", provider="anthropic"))
    pricing_due(service.store).put("now", True)
    cost, statements = Page(service, "cost"), Page(service, "statements")
    assert ("Pricing is in progress" in cost.text, "input_mtok" in cost.text) == (True, False)
    assert ("Not final" in statements.text, statements.find("Button")) == (True, [])
    service.service.keep_prices()
    closing = Page(service, "statements").dialog("Close November 2026")
    assert all(words in closing.text for words in ("closes at $3.00", "1 unpriced call", "cannot be undone"))
    assert twice_at_once(closing) == [200, 400]

    service.http.post("/api/v1/bills?name=nov.csv", content=BILL)
    bills = Page(service, "bills")
    assert "Billed against measured, November 2026" in bills.text
    (row,) = bills.table("Bills").rows
    assert (pick(row, "provider", "account"), row["imported_at"][:2]) == (("openai", "main"), "20")
    assert "not compared No bill covers 1 to 31 Oct 2026" in Page(service, "bills?period=2026-10").text
    assert twice_at_once(bills.dialog("Remove")) == [200, 404]
    assert "nothing is compared" in Page(service, "bills?period=2026-11").text
    assert [row["sentence"] for row in Page(service, "audit").table("Audit trail").rows] == [
        'Someone on this machine removed the bill "nov.csv".',
        'Someone on this machine imported the bill "nov.csv" for $3.00.',
        "Someone on this machine closed November 2026 at $3.00, which leaves out 1 unpriced call.",
    ]


@needs_browser
def test_an_import_opens_its_month_and_says_what_it_did(service):
    service.send(costing(3))
    file = {"name": "nov.csv", "mimeType": "text/csv", "buffer": BILL.encode()}
    with browsing(service.url) as page:
        dialog = open_dialog(visit(page, "bills?period=2026-03"), "Import a bill")
        dialog.get_by_label("Account (optional)").first.fill("second")
        redrawn(page, lambda: dialog.locator("input[type=file]").set_input_files(file))
        said = page.locator("main").inner_text()
    assert "nov.csv is imported: $3.00 from openai for second, for 1 Nov 2026 to 1 Dec 2026." in said
    assert "Billed against measured, November 2026" in said


def test_a_month_that_changed_after_its_page_was_drawn_stays_open(service):
    service.send(costing(1))
    service.calls()
    page = Page(service, "statements")
    assert "2026-11 closes at $1.00, for 1 call." in page.text
    service.send(costing(1))
    assert "is still open. It is now $2.00" in page.dialog("Close November 2026").submit().json()["detail"]
