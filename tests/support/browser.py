"""A real browser that fails its test on a console error or a request to another host."""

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
_DRAWN = """() => document.querySelector("h1") && !document.querySelector('#page[data-dash-is-loading="true"]')
    && document.querySelectorAll(".dash-graph").length
    === document.querySelectorAll(".js-plotly-plot .cartesianlayer").length"""


@contextmanager
def browsing(url, *, expected_errors=(), **options):
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_context(base_url=url, **options).new_page()
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: urlsplit(sent.url).hostname in (None, "127.0.0.1") or faults.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()
    assert [fault for fault in faults if not any(words in fault for words in expected_errors)] == []


def drawn(page):
    page.wait_for_function(_DRAWN)
    return page


def visit(page, path):
    page.goto(f"/ui/{path}")
    return drawn(page)


def redrawn(page, action):
    """Do something that leads to another view, and wait for it."""
    page.evaluate("document.querySelector('main').dataset.old = 'true'")
    action()
    page.wait_for_function("() => document.querySelector('main:not([data-old])')")
    return drawn(page)


def click(page, name, within="main"):
    return redrawn(page, page.locator(within).get_by_role("link", name=name, exact=True).first.click)


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator("dd").first.inner_text()
