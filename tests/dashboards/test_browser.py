"""What only a browser can show: refreshing, failing, choosing, dragging and acting once."""

import time
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    browsing,
    choose,
    click,
    downloaded,
    drawn,
    needs_browser,
    open_dialog,
    redrawn,
    rows,
    table,
    tile,
    visit,
)
from tests.support.spans import call

pytestmark = needs_browser


def is_on_screen(page, element):
    box = element.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]


def test_an_open_page_stays_live_keeps_its_place_and_says_when_it_is_stale(service, monkeypatch):
    monkeypatch.setattr("thinkmeter_dashboards.frame._LIVE_S", 0.2)
    service.send(*(call(at=time.time() - 60, tenant=f"tenant-{n:02}") for n in range(40)))
    service.calls()
    with browsing(service.url, expected_errors=["ERR_FAILED"]) as page:
        visit(page, "cost?range=1h&by=tenant&cost.order=tenant&cost.direction=up")
        click(page, "Next")
        search = page.get_by_label("Search Cost", exact=True)
        search.focus()
        place = page.evaluate("scrollY")
        service.send(call(at=time.time() - 60, tenant="tenant-99"))
        expect(table(page, "Cost")).to_contain_text("16 to 30 of 41", timeout=30_000)
        assert (tile(page, "Calls"), rows(page, "Cost")[0]["tenant"]) == ("41", "tenant-15")
        assert page.evaluate("scrollY") == place > 0
        expect(search).to_be_focused()

        page.route("**/ui/_page/**", lambda route: route.abort())
        expect(page.get_by_text("These figures are out of date")).to_be_in_viewport(timeout=30_000)
        assert tile(page, "Calls") == "41"
        page.get_by_role("combobox", name="Tenant", exact=True).click(force=True)
        page.get_by_role("option", name="tenant-03").click()
        expect(page.get_by_text("This view is not loaded")).to_be_visible()
        expect(page.locator(".tiles")).to_be_hidden()
        page.unroute("**/ui/_page/**")
        assert tile(drawn(page), "Calls") == "1"
        expect(page.locator(".problem")).to_have_count(0)

        page.route("**/ui/_page/**", lambda route: None)
        page.get_by_role("link", name="Calls", exact=True).click()
        expect(page.locator(".bar .loading")).to_be_visible()


@pytest.mark.xdist_group("tenants")
def test_libraries_that_come_late_are_not_taken_for_a_slow_service(tenants):
    with browsing(tenants.url) as page:
        held = []
        page.clock.install()
        page.route("**/dash_renderer*", lambda route: held.append(route))
        with page.expect_response("**/_page/**") as answer:
            page.goto("/ui/cost?month=2026-11", wait_until="commit")
        answer.value.finished()
        page.wait_for_timeout(500)
        page.clock.fast_forward(11_000)
        held[0].continue_()
        assert tile(drawn(page), "Cost") == "$3,380.00"
        expect(page.locator(".problem")).to_have_count(0)


@pytest.mark.xdist_group("tenants")
def test_exploring_with_filters_a_month_a_drag_and_a_table(tenants):
    with browsing(tenants.url, viewport={"width": 800, "height": 900}) as page:
        choose(visit(page, "cost?by=tenant"), "Range", "November 2026")
        assert tile(page, "Cost") == "$3,380.00"

        redrawn(page, lambda: page.get_by_label("Search Cost", exact=True).press_sequentially("-2", delay=40))
        redrawn(page, table(page, "Cost").get_by_role("columnheader", name="Tenant").click)
        names = [f"tenant-{n}" for n in range(20, 30)]
        assert [row["tenant"] for row in rows(page, "Cost")] == names
        assert [row["tenant"] for row in downloaded(page, table(page, "Cost").get_by_text("Download CSV"))] == names
        assert is_on_screen(page, table(page, "Cost").locator('.ag-cell[col-id="cell:cost_usd"]').first)

        for typed in ("-02 ", "T-03"):
            page.get_by_role("combobox", name="Tenant", exact=True).fill(typed)
            redrawn(page, page.get_by_role("option", name=typed.strip()).click)
        assert tile(page, "Cost") == "$20.00"
        page.keyboard.press("Escape")
        redrawn(page, page.locator(".mantine-Pill-remove").first.click)
        assert tile(page, "Cost") == "$12.00"
        redrawn(page, page.go_back)
        assert page.locator(".mantine-Pill-label").all_inner_texts() == ["tenant-02", "tenant-03"]

        page.locator("#cost_usd").scroll_into_view_if_needed()
        area = page.locator("#cost_usd .nsewdrag").bounding_box()
        page.mouse.move(area["x"] + area["width"] * 10 / 30, area["y"] + 20)
        page.mouse.down()
        page.mouse.move(area["x"] + area["width"] * 16 / 30, area["y"] + 20, steps=4)
        redrawn(page, page.mouse.up)
        assert unquote(page.url).endswith("from=2026-11-11T00:00:00+00:00&to=2026-11-17T00:00:00+00:00")
        assert tile(page, "Cost") == "$15.00"
        redrawn(page, lambda: page.locator("#cost_usd .point").first.click(force=True))
        assert tile(page, "Cost") == "$3.00"

        dialog = open_dialog(page, "Dates")
        dialog.get_by_label("From").fill("2026-11-12T00:00")
        dialog.get_by_label("To", exact=True).fill("2026-11-14T00:00")
        redrawn(page, dialog.get_by_role("button", name="Set range").click)
        assert tile(page, "Cost") == "$6.00"
        expect(dialog).to_be_hidden()
        click(page, "Clear filters")
        assert is_on_screen(page, open_dialog(page, "More filters"))
        assert tile(choose(page, "Provider", "openai"), "Cost") == "$1,640.00"
        assert page.url.endswith("provider=openai")
        page.get_by_role("dialog").get_by_label("Close").click()
        for name in ("Audit trail", "Cost"):
            redrawn(page, open_dialog(page, "Menu").get_by_role("link", name=name).click)
        assert tile(page, "Cost") == "$1,640.00"
