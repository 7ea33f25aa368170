"""What a new service shows, and the page that defines the words."""

from playwright.sync_api import expect

from tests.service.test_access import TOKENS, bearer
from tests.support.browser import browsing, needs_browser, redrawn, visit
from tests.support.pages import Page, text_of
from tests.support.servers import PROTOBUF
from tests.support.spans import call, request_body, span, task


def lines(page):
    return [button["props"]["value"] for button in page.find("CopyButton")]


def test_each_tab_has_this_services_public_address_and_its_token_lines(serve):
    service = serve(tokens=TOKENS, public_url="https://meter.example.com/")
    service.http.headers.update(bearer("read"))
    first = Page(service, "cost")
    assert lines(first)[0].startswith("pip install /")
    others = [Page(service, tab["props"]["value"]) for tab in first.find("TabsTab")[1:]]
    assert len({text_of(page.find("TabsTab", value="shown")) for page in (first, *others)}) == 7
    for page in (first, *others):
        assert "https://meter.example.com" in "".join(lines(page))
        assert "TOKEN" in "".join(lines(page))
        assert "Data has arrived" not in page.text

    service.http.post("/v1/traces", content=request_body([call()]), headers=PROTOBUF)
    assert "1 request was refused. The answer was: This needs the ingest role" in Page(service).text
    (refused,) = Page(service).follow("See Data quality").table("Refused requests").rows
    assert (refused["status"], refused["requests"]) == ("403", "1")


def test_what_was_lost_is_counted_and_no_range_or_filter_hides_it(service):
    lost = [call(seconds=-1), call(seconds=-1), span(dropped_spans=7), span({"bot.input_tokens": 5}, at=1.5e9)]
    service.http.post("/v1/traces", content=request_body(lost), headers=PROTOBUF)
    service.calls()
    elsewhere = "?service=other&month=2020-01"
    link = Page(service, elsewhere).link("See Data quality")

    def shown(page):
        unread = [row["records"] for row in page.table("Unread records").rows]
        return [row["spans"] for row in page.table("Lost spans").rows], unread

    assert shown(Page(service, f"quality{elsewhere}")) == (["7", "2"], ["1"])
    # A task alone ends the first page, and the calls are still missing.
    service.send(task("alone"))
    service.calls()
    assert "2 spans were rejected. 7 spans were dropped" in Page(service).text
    service.send(call())
    service.calls()
    assert "Data has arrived" not in Page(service).text
    assert shown(Page(service, link)) == (["7", "2"], ["1"])
    hiding = Page(service, f"quality{elsewhere}")
    assert "hide 9 more spans" in hiding.text
    assert shown(hiding.follow("Show lost and unread spans of any time")) == (["7", "2"], ["1"])


def test_help_defines_a_word_before_any_call_has_come(service):
    found = {row["word"]: row["meaning"] for row in Page(service, "help", search="CUT off").table("Words").rows}
    assert found["Cut off"].startswith("An answer is cut off if it is incomplete because it reached the cap")
    assert "Tenant" not in found
    words = {row["word"] for row in Page(service, "help").table("Words").download()}
    assert words >= {"Incomplete", "Empty", "Span", "Policy version", "Percentile", "Review", "Tenant", "Team"}


@needs_browser
def test_a_tab_outlasts_a_refresh_and_its_lines_can_be_copied(service):
    with browsing(service.url, permissions=["clipboard-read", "clipboard-write"]) as page:
        visit(page, "")
        redrawn(page, page.get_by_role("tab", name="No code change").click)
        service.http.post("/v1/traces", content=request_body([call(seconds=-1)]), headers=PROTOBUF)
        expect(page.get_by_text("1 span was rejected")).to_be_visible(timeout=20_000)
        expect(page.get_by_role("tab", selected=True)).to_have_text("No code change")
        page.get_by_role("button", name="Copy").last.click()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == f"THINKMETER_ENDPOINT={service.url} opentelemetry-instrument python app.py"
