"""The pages as a whole: on the demo, in a new store, and with awkward names."""

import csv
import io
import re
import time
from decimal import Decimal

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import browsing, needs_browser, open_dialog, redrawn, rows, table, visit
from tests.support.pages import Page
from tests.support.spans import NOON, call, task
from thinkmeter_analysis.words import dollars
from thinkmeter_dashboards.frame import PAGES
from thinkmeter_service.demo.story import RUNAWAY_TENANT

on_demo = pytest.mark.xdist_group("demo")
FIVE = (
    "reasoning_token_ratio",
    "empty_visible_output_rate",
    "incomplete_rate_by_policy",
    "p95_latency_by_effort",
    "cost_per_successful_task",
)
MENU = [name for name, page in PAGES.items() if page.group is not None]


def switch_to(page, path):
    """Without loading the scripts again, which takes most of a visit."""
    return redrawn(page, lambda: page.evaluate("(href) => void go(href)", f"/ui/{path}"))


def serious_faults(page, rules=None):
    options = {"resultTypes": ["violations"]} | ({"runOnly": rules} if rules else {})
    found = Axe().run(page, options=options).response["violations"]
    return [(fault["id"], fault["nodes"][0]["html"]) for fault in found if fault["impact"] in ("serious", "critical")]


@on_demo
def test_the_runaway_tenants_costliest_task_and_the_bad_policy_are_within_three_clicks(demo):
    overview = Page(demo)
    day = re.search(rf"{RUNAWAY_TENANT} cost \S+ on ([\d-]+)", overview.text)[1]
    (costliest,) = demo.get("tasks", tenant=RUNAWAY_TENANT, day=day, order="cost", limit=1)["rows"]
    assert overview.follow("See its most expensive tasks").table("Tasks").rows[0]["task_id"] == costliest["task_id"]
    comparison = overview.follow("Compare its versions")
    (empty,) = [row for row in comparison.table("Comparison").rows if row["metric"] == "Empty output rate"]
    assert empty["verdict"] == "higher"
    for words in ("invoice_extraction", "not a controlled experiment", "max_generated_tokens: 4000 → 1200"):
        assert words in comparison.text


@on_demo
def test_from_the_total_to_a_team_to_its_statement(demo):
    page = Page(demo, "cost?range=last_month")
    teams = {row["team"]: Decimal(row["cost_usd"]) for row in page.table("Cost").download()}
    assert dollars(sum(teams.values())) == page.tiles["Cost"]
    legal = page.table("Cost").follow("legal")
    href = next(href for text, href in legal.table("Cost").links if text.startswith("Statement for"))
    file = demo.http.get(Page(demo, href).link("CSV")).content.decode("utf-8-sig")
    lines = list(csv.DictReader(io.StringIO(file)))
    assert {line["team"] for line in lines} == {"legal"}
    assert abs(sum(Decimal(line["amount_usd"]) for line in lines) - teams["legal"]) <= Decimal("0.01")


@on_demo
@needs_browser
def test_every_page_fits_a_phone_and_axe_finds_no_serious_fault_in_either_theme(demo):
    (newest,) = demo.get("tasks", order="calls", limit=1)["rows"]
    with browsing(demo.url, viewport={"width": 390, "height": 800}, color_scheme="dark") as page:
        visit(page, "")
        assert [name for name in FIVE if page.locator(f"#{name} .point").count() < 14] == []
        for name in [*MENU, f"task?id={newest['task_id']}", "search?q=contract-10"]:
            switch_to(page, name)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
            assert page.locator(".problem").count() == 0, name
            # The themes differ in their colours alone.
            for theme, rules in (("dark", None), ("light", ["color-contrast", "link-in-text-block"])):
                page.evaluate("(theme) => (document.documentElement.dataset.mantineColorScheme = theme)", theme)
                assert serious_faults(page, rules) == [], (name, theme)
        page.get_by_role("button", name="Menu").press("Enter")
        redrawn(page, lambda: page.get_by_role("dialog").get_by_role("link", name="Cost").press("Enter"))
        assert page.inner_text("h1") == "Cost"
        page.goto("/docs")
        expect(page.get_by_text("/api/v1/metrics").first).to_be_visible()


@needs_browser
def test_from_a_new_store_to_a_task_whose_names_are_markup_and_actions_that_are_done_once(service):
    name = '<img src=x onerror="alert(1)"><b>审查</b>/%'
    parent = task(name, name, tenant=name, team=name, policy_version=name, seconds=9)
    with browsing(service.url, expected_errors=["400"]) as page:
        assert service.url in visit(page, "").inner_text("main")
        assert serious_faults(page) == []
        service.send(parent, *(call(parent=parent, at=NOON + n, effort=name, step=name) for n in range(3)))
        expect(page.get_by_role("heading", name="Overview")).to_be_visible(timeout=30_000)
        for path in MENU:
            switch_to(page, f"{path}?range=all")
            assert page.locator("main img, main b, .problem, main svg tspan[style*=bold]").count() == 0, path
        page.get_by_label("Find an id").fill(f"  {name.upper()} ")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=name)).to_be_visible()

        posts = []
        page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
        dialog = open_dialog(page, "Record an outcome")
        dialog.get_by_label("Score").fill("3")
        redrawn(page, dialog.get_by_role("button", name="Record").dblclick)
        expect(page.get_by_text("Recorded in the outcome history")).to_be_visible()
        dialog = open_dialog(switch_to(page, "alerts"), "Add a silence")
        dialog.get_by_label("Reason").fill("deploy")
        redrawn(page, dialog.get_by_role("button", name="Add silence").dblclick)
        assert ([row["comment"] for row in rows(page, "Silences")], len(posts)) == (["deploy"], 2)

        def upload(text):
            file = {"name": "bill.csv", "mimeType": "text/csv", "buffer": text.encode()}
            page.locator("input[type=file]").set_input_files(file)

        open_dialog(switch_to(page, "bills"), "Import a bill")
        upload("date,model,amount\nsoon,house-model,5")
        expect(page.get_by_text("Row 2, date")).to_be_visible()
        redrawn(page, lambda: upload("date,model,amount\n2026-11-10,house-model,5"))
        expect(table(page, "Bills")).to_contain_text("$5.00")
        assert "traffic we did not see" in page.inner_text("main")


def test_a_tasks_page_agrees_with_the_cost_page(service):
    parent = task("one", seconds=9, at=time.time() - 60)
    service.send(parent, *(call(parent=parent, output_tokens=777 + n) for n in range(3)))
    service.calls()
    calls, (team,) = (
        Page(service, "task?id=one").table("Calls").download(),
        Page(service, "cost").table("Cost").download(),
    )
    assert Decimal(team["cost_usd"]) == sum(Decimal(row["cost_usd"]) for row in calls) == Decimal("0.02934")
