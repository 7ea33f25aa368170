"""What pages and the API say when their figures are not the whole truth: after retention, or while counting fails."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.pages import Page, as_text, text_of
from tests.support.spans import TEST_PRICES, call, pick, task
from thinkmeter_dashboards.frame import PAGES, render
from thinkmeter_dashboards.view import RANGES
from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.settle import Settler
from thinkmeter_schema.settle.progress import Progress
from thinkmeter_schema.upkeep.retention import expire

# On one worker, so that `expired` is made once.
pytestmark = pytest.mark.xdist_group("notices")
NOW = datetime.now(UTC)
OLD = NOW - timedelta(80)
FILTERED = [name for name, page in PAGES.items() if page.has_filters]
# Each tenant and user has calls on both sides of the horizon, and no rollup has `user`.
LONG_VIEWS = [
    "range=90d",
    "range=all&tenant=acme",
    "range=all&user=ann",
    f"from={OLD:%Y-%m-%d}&to={OLD + timedelta(1):%Y-%m-%d}",
]


def figures(service, page, search):
    """Each card, and each tile's value, by its title."""
    shown = Page(service, f"{page}?{search}")
    found = {
        text_of(card["props"]["children"][0]["props"]["children"][0]): as_text(card) for card in shown.find("Section")
    }
    for tile in shown.find(className="tile"):
        label, value, detail = map(text_of, tile["props"]["children"])
        found[label] = detail if "without expired calls" in detail else value
    return found


@pytest.fixture(scope="module")
def expired(start_service):
    """A service that has kept one month's detail, with what its pages showed before that."""
    service = start_service(prices=TEST_PRICES, timezone="Asia/Kolkata")
    for days_ago in (130, 80, 79, 70, 2):
        parent = task(str(days_ago), at=(NOW - timedelta(days_ago)).timestamp(), tenant="acme", user="ann")
        service.send(parent, *(call(parent=parent, reasoning_tokens=days_ago, seconds=days_ago) for _ in range(30)))
    bill = f"date,provider,model,amount\n{OLD:%Y-%m-%d},openai,house-model,0.36"
    assert service.http.post("/api/v1/bills", content=bill).status_code == 200
    views = [("bills", ""), ("statements", f"period={OLD:%Y-%m}")]
    views += [(page, search) for page in FILTERED for search in LONG_VIEWS[:-1]]
    service.before = {view: figures(service, *view) for view in views}
    expire(service.store, service.service.settler, 1, NOW)
    yield service
    service.close()


def test_every_page_works_at_every_range(expired):
    searches = [f"range={name}" for name in RANGES] + LONG_VIEWS[-1:]
    views = [(page, search) for page in FILTERED for search in searches]
    views += [(page, "id=2") for page in PAGES if page not in FILTERED]
    assert [view for view in views if "cannot be shown" in as_text(render(expired.workspace, *view))] == []


def test_a_figure_is_as_it_was_or_says_that_calls_have_expired(expired):
    for view, before in expired.before.items():
        after = figures(expired, *view)
        assert after, view
        silent = [title for title, shown in after.items() if shown != before.get(title) and "expired" not in shown]
        assert [title for title in silent if "Audit trail" not in title] == [], view
    assert "expired" not in "".join(figures(expired, "", "range=90d").values())
    assert "expired" not in as_text(render(expired.workspace, "calls", "range=7d"))


def test_an_open_range_that_needs_expired_calls_says_what_it_leaves_out(expired):
    assert expired.get("metrics", metrics="calls") == {"rows": [{"calls": 150}]}
    partial = expired.get("metrics", metrics="calls", group_by="user")
    assert partial["rows"] == [{"user": "ann", "calls": 30}]
    assert datetime.fromisoformat(partial["detail_since"]) == expired.store.detail_since
    for path in ("calls", "tasks", "quality", "comparison", "unpriced", "waterfall"):
        assert "have expired" in expired.get(path, user="ann")["warning"], path
    assert pick(expired.get("reconciliation"), "rows", "warning") == ([], partial["warning"])
    for path, options in (("advice", {"user": "ann"}), ("alerts/backtest", {"rule": "timeouts", "step": "1d"})):
        assert "have expired" in expired.get(path, from_=f"{OLD:%Y-%m-%d}", **options)["warning"], path
    assert "warning" not in expired.get("calls", from_=f"{NOW - timedelta(7):%Y-%m-%d}")
    for path in ("exports/metrics?metrics=calls&group_by=user", "exports/calls"):
        assert "without-expired.csv" in expired.http.get(f"/api/v1/{path}").headers["content-disposition"]
    assert expired.http.get(f"/api/v1/exports/focus/{OLD:%Y-%m}?user=ann").status_code == 400
    assert partial["warning"] in expired.command("query", "calls", "--by", "user").stderr


def test_billed_calls_that_have_expired_are_not_taken_for_unseen_traffic(service):
    service.send(call(at=OLD.timestamp(), provider="openrouter", response_id="gen-1", reported_cost_usd="1"))
    bill = f"generation_id,created_at,cost_total,model_permaslug\ngen-1,{OLD:%Y-%m-%d %H:%M:%S},1,house-model"
    assert service.http.post("/api/v1/bills", content=bill).status_code == 200
    before = service.get("reconciliation")
    expire(service.store, service.service.settler, 1, NOW)
    first_day = f"{service.store.detail_since + timedelta(1):%Y-%m-%d}"
    assert (before["calls"], service.get("reconciliation")) == ([], before | {"calls_compared_from": first_day})
    assert f"compared only from {first_day}" in as_text(render(service.workspace, "bills", ""))


def test_every_page_says_that_counting_has_stopped_and_what_is_set_aside(service, monkeypatch):
    progress = Progress(NOW, pending_spans=5, set_aside_spans=2, stalled_because="the disk is full")
    monkeypatch.setattr(Settler, "settle_if_quick", lambda _: progress)
    assert "Counting the stored spans" in as_text(render(service.workspace, "", ""))
    for page, search in (*((name, "") for name in PAGES), ("nowhere", ""), ("quality", "range=never")):
        shown = as_text(render(service.workspace, page, search))
        for words in ("Counting has stopped", "the disk is full", "leave out 2 stored spans", "See Data quality"):
            assert words in shown, page
    assert {"thinkmeter_settling_stalled 1.0", "thinkmeter_set_aside_spans 2.0"} <= set(
        service.http.get("/metrics").text.splitlines()
    )


def test_neither_a_page_nor_a_view_gives_part_of_a_rebuild_as_a_figure(service, monkeypatch):
    settler = service.service.settler
    service.send(call())
    assert service.total("calls") == {"calls": 1}
    settler.start_afresh()
    monkeypatch.setattr(Settler, "settle_if_quick", Settler.progress)
    shown = as_text(render(service.workspace, "", ""))
    assert ("Still to count: 1 span" in shown, "Counting the stored spans" in shown) == (True, True)
    for view in ("calls", "tasks"):
        with pytest.raises(Unavailable, match="is rebuilding"):
            service.store.value(f"SELECT count() FROM {view}")
    settler.catch_up()
    assert (service.store.value("SELECT count() FROM calls"), settler.progress().is_rebuilding) == (1, False)
