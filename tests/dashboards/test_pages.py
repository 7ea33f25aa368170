"""The pages, in a real browser."""

import csv
import io
import time
from decimal import Decimal
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.browser import browsing, click, drawn, needs_browser, redrawn, tile, visit
from tests.support.spans import NOON, TEST_PRICES, call, task
from thinkmeter_analysis.words import dollars
from thinkmeter_dashboards.frame import PAGES
from thinkmeter_service.demo.story import RUNAWAY_TENANT

pytestmark = needs_browser
on_demo = pytest.mark.xdist_group("demo")
FIVE = (
    "reasoning_token_ratio",
    "empty_visible_output_rate",
    "incomplete_rate_by_policy",
    "p95_latency_by_effort",
    "cost_per_successful_task",
)
MENU = [name for name, page in PAGES.items() if page.in_menu]


def downloaded(page, link):
    with page.expect_download() as pending:
        link.click()
    return list(csv.DictReader(io.StringIO(pending.value.path().read_text(encoding="utf-8-sig"))))


@on_demo
def test_the_demo_draws_the_five_charts_and_they_can_be_filtered(demo):
    with browsing(demo.url, viewport={"width": 1400, "height": 1200}) as page:
        page.goto("/")
        drawn(page)
        assert "synthetic" in page.inner_text("main")
        for name in FIVE:
            assert page.locator(f"#{name} .point").count() >= 14
        redrawn(page, lambda: page.get_by_label("Range").select_option(label="Last 7 days"))
        redrawn(page, lambda: page.get_by_label("Level", exact=False).first.select_option(label="low"))
        assert page.url.endswith("?range=7d&level=low")
        assert page.locator("#p95_latency_by_effort .point").count() == 7
        page.get_by_text("More filters and dates").click()
        page.get_by_label("Dimension").select_option("tag.plan")
        page.get_by_label("Value").fill("pro")
        redrawn(page, page.get_by_role("button", name="Add filter").click)
        shared = tile(page, "Spend")
        redrawn(page, lambda: page.locator("#reasoning_token_ratio .point").nth(2).click(force=True))
        assert all(part in page.url for part in ("from=", "level=low", "tag.plan=pro"))
        assert page.locator("#reasoning_token_ratio .point").count() > 20
        redrawn(page, page.go_back)
        assert abs(float(tile(page, "Spend")[1:]) - float(shared[1:])) < 0.1
        page.goto("/docs")
        expect(page.get_by_text("/api/v1/metrics").first).to_be_visible()


@on_demo
def test_the_runaway_tenants_costliest_task_and_the_bad_policy_are_within_three_clicks(demo):
    with browsing(demo.url) as page:
        click(visit(page, ""), "See its most expensive tasks")
        redrawn(page, page.get_by_role("table", name="Tasks").locator("tbody a").first.click)
        (costliest,) = demo.get("tasks", tenant=RUNAWAY_TENANT, order="cost", limit=1)["rows"]
        expect(page.get_by_role("heading", name=costliest["task_id"])).to_be_visible()
        click(visit(page, ""), "Compare its versions")
        expect(page.get_by_role("heading", name="invoice_extraction")).to_be_visible()
        assert page.get_by_role("row", name="Empty output rate").locator("td").last.inner_text() == "higher"
        for words in ("Version 4 is", "not a controlled experiment", "max_generated_tokens: 4000 → 1200"):
            assert words in page.inner_text("main")


@on_demo
def test_from_the_total_to_a_team_to_its_statement(demo):
    with browsing(demo.url) as page:
        visit(page, "cost?range=last_month")
        total = tile(page, "Spend")
        teams = downloaded(
            page,
            page.locator("section", has=page.get_by_role("table", name="Spend", exact=True)).get_by_text(
                "Download CSV"
            ),
        )
        assert dollars(sum(Decimal(row["cost_usd"]) for row in teams)) == total
        click(page, "legal", "table")
        spend = Decimal(tile(page, "Spend")[1:].replace(",", ""))
        click(page, "Statement")
        lines = downloaded(page, page.get_by_role("link", name="CSV", exact=True))
        assert {row["team"] for row in lines} == {"legal"}
        assert abs(sum(Decimal(row["amount_usd"]) for row in lines) - spend) <= Decimal("0.01")


@on_demo
def test_every_page_fits_a_phone_in_the_dark_and_works_by_keyboard(demo):
    with browsing(demo.url, viewport={"width": 390, "height": 800}, color_scheme="dark") as page:
        for name in [*MENU, "task?id=contract-1000", "nowhere"]:
            visit(page, name)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
            assert page.locator(".problem").count() == (name not in MENU), name
        assert page.evaluate("document.documentElement.dataset.theme") == "dark"
        visit(page, "")
        for _ in range(3):
            page.keyboard.press("Tab")
        redrawn(page, lambda: page.keyboard.press("Enter"))
        assert page.inner_text("h1") == "Cost"


def test_a_new_store_shows_the_lines_to_paste_and_then_its_first_call(service):
    with browsing(service.url) as page:
        assert f'thinkmeter.instrument(endpoint="{service.url}")' in visit(page, "").inner_text("main")
        service.send(call(at=time.time() - 5))
        service.calls()
        expect(page.get_by_role("heading", name="Overview")).to_be_visible(timeout=30_000)
        for name in MENU:
            assert visit(page, name).locator(".problem").count() == 0, name


def test_markup_in_names_stays_text_and_a_tasks_page_agrees_with_the_cost_page(serve, monkeypatch):
    # On a busy machine a round can take longer than a page waits for it.
    monkeypatch.setattr("thinkmeter_schema.settle.settler._QUICK_S", 60)
    service = serve(prices=TEST_PRICES, trace_url="http://127.0.0.1:1/trace/{trace_id}")
    name = '<img src=x onerror="alert(1)"><b>审查</b>/%'
    parent = task(name, name, tenant=name, team=name, policy_version=name, seconds=9)
    service.send(
        parent, *(call(parent=parent, at=NOON + n, effort=name, step=name, output_tokens=777 + n) for n in range(3))
    )
    with browsing(service.url) as page:
        for path in MENU:
            visit(page, f"{path}?range=all")
            assert page.locator("main img, main b, .problem").count() == 0, path
            assert page.locator("main svg tspan[style*=bold]").count() == 0, path
        click(visit(page, "tasks?range=all"), name, "table[aria-label=Tasks]")
        assert page.get_by_role("link", name="Open trace").get_attribute("href").endswith(parent.trace_id.hex())
        assert "Exactly 0.02934" in page.inner_text("main")
        calls = downloaded(page, page.get_by_text("Download CSV").first)
        page.get_by_label("Outcome", exact=False).filter(has=page.get_by_text("Failure")).select_option("failure")
        redrawn(page, page.get_by_role("button", name="Record").click)
        assert page.locator(".badge").first.inner_text() == "failure"
        visit(page, f"cost?{urlencode({'range': 'all', 'tenant': name})}")
        (team,) = downloaded(page, page.get_by_text("Download CSV").first)
        assert Decimal(team["cost_usd"]) == sum(Decimal(row["cost_usd"]) for row in calls) == Decimal("0.02934")


def test_a_task_with_ten_thousand_calls_is_paged(service):
    parent = task("big", seconds=10_000)
    service.send(parent, *(call(parent=parent, at=NOON + n, output_tokens=n) for n in range(10_000)))
    service.calls()
    with browsing(service.url) as page:
        assert tile(visit(page, "task?id=big"), "Calls") == "10,000"
        assert "31 to 60 of 10,000" in click(page, "Later").inner_text("main")
        redrawn(page, lambda: page.get_by_label("Show").select_option(label="Most expensive first"))
        assert "9,999 visible output" in page.get_by_role("table", name="Calls").locator("tbody tr").first.inner_text()


def test_uploading_a_bill_closing_a_month_and_silencing(service):
    service.send(call(output_tokens=100_000))
    with browsing(service.url, expected_errors=["400"]) as page:

        def upload(text):
            page.locator("input[type=file]").set_input_files(
                {"name": "bill.csv", "mimeType": "text/csv", "buffer": text.encode()}
            )

        visit(page, "bills")
        upload("date,model,amount\nsoon,house-model,5")
        expect(page.get_by_text("Row 2, date")).to_be_visible()
        redrawn(page, lambda: upload("date,model,amount\n2026-11-10,house-model,5"))
        assert "traffic we did not see" in page.get_by_role("table", name="Gaps").inner_text()
        assert "2026-11 closes at $1.00, for 1 call." in visit(page, "statements").inner_text("main")
        service.send(call(output_tokens=100_000))
        page.get_by_role("button", name="Close 2026-11").click()
        expect(page.get_by_text("is still open. It is now $2.00")).to_be_visible()
        redrawn(visit(page, "statements"), page.get_by_role("button", name="Close 2026-11").click)
        assert "Closed by local" in page.inner_text("main")
        visit(page, "alerts").get_by_label("Why").fill("deploy")
        redrawn(page, page.get_by_role("button", name="Add silence").click)
        assert "deploy" in page.get_by_role("table", name="Silences").inner_text()
