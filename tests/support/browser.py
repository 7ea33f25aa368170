"""A real browser that fails its test on a console error or a request to another host."""

import csv
import io
import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_browser = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="Chromium is not installed")
DRAWN = """() => {
    const count = (selector) => document.querySelectorAll(selector).length;
    return document.body?.dataset.state === "shown" && count("#content > *")
        && count("#content [role=img]:has(> div)") === count(".js-plotly-plot .cartesianlayer")
        && count(".table:not(:has(> .empty))") === count(".table:has(.ag-row .ag-cell > *)");
}"""
_WATCH = """() => {
    window.hasLoaded = false;
    new MutationObserver(() => (window.hasLoaded ||= document.body.dataset.state === "loading"))
        .observe(document.body, {attributes: true});
}"""
_ROWS = """(table) => [...table.querySelectorAll(".ag-row")]
    .reduce((rows, row) => {
        const cells = (rows[row.getAttribute("row-index")] ??= {});
        for (const cell of row.querySelectorAll(".ag-cell"))
            cells[cell.getAttribute("col-id").replace("cell:", "")] = cell.innerText;
        return rows;
    }, [])"""


@contextmanager
def browsing(url, *, expected_errors=(), **options):
    faults = []
    with sync_playwright() as playwright:
        # Users' browsers keep pages in memory for Back, which Playwright turns off.
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu"], ignore_default_args=["--disable-back-forward-cache"]
        )
        page = browser.new_context(base_url=url, **options).new_page()
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: urlsplit(sent.url).hostname in (None, "127.0.0.1") or faults.append(sent.url))
        yield page
        browser.close()
    assert [fault for fault in faults if not any(words in fault for words in expected_errors)] == []


def drawn(page):
    page.wait_for_function(DRAWN)
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done, 30)))")
    return page


def visit(page, path):
    page.goto(f"/ui/{path}")
    return drawn(page)


def redrawn(page, action):
    """Do something that leads to another view, and wait for it."""
    page.evaluate(_WATCH)
    action()
    page.wait_for_function("() => window.hasLoaded")
    return drawn(page)


def click(page, name, within="main"):
    return redrawn(page, page.locator(within).get_by_role("link", name=name, exact=True).first.click)


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator("dd").first.inner_text()


def choose(page, label, choice):
    page.get_by_role("combobox", name=label, exact=True).last.click(force=True)
    return redrawn(page, page.get_by_role("option", name=choice, exact=True).click)


def table(page, name):
    return page.locator("main").get_by_role("group", name=name, exact=True)


def rows(page, name):
    """The text of each cell, by its column's name."""
    return table(page, name).evaluate(_ROWS)


def open_dialog(page, button, within=None):
    (within or page).get_by_role("button", name=button, exact=True).first.click()
    return page.get_by_role("dialog")


def downloaded(page, link):
    with page.expect_download() as pending:
        link.click()
    return list(csv.DictReader(io.StringIO(pending.value.path().read_text(encoding="utf-8-sig"))))
