"""Advisor, Policies and Data quality: whole lists, and links that open the figure that was clicked."""

import json

import pytest

from tests.support.pages import Page, text_of
from tests.support.spans import NOON, TEST_PRICES, call, span, task
from thinkmeter_schema.reads.sql_source import SqlSource

MONTH = {"month": "2026-11"}


def work(count, level, tokens, *, model="house-model", successes=None, **labels):
    """A task costs $0.002, and $0.01 for each 1,000 tokens."""
    for place in range(count):
        outcome = "success" if successes is None or place < successes else "failure"
        own = task(f"{level}{model}{labels}{place}", "triage", at=NOON + place * 600, outcome=outcome, **labels)
        yield own
        yield call(parent=own, effort=level, output_tokens=tokens, max_output_tokens=9000, request_model=model)


@pytest.fixture(scope="module")
def shared(start_service):
    service = start_service(prices=TEST_PRICES)
    spans = [*work(150, "high", 7000, environment="production"), *work(150, "low", 1000, environment="production")]
    # A comparison that forgot the environment, the model or the two levels would take these in.
    spans += work(40, "low", 1000, environment="staging", successes=0)
    spans += work(200, "medium", 1000, environment="production", successes=100)
    spans += work(20, "high", 1000, model="gpt-5", environment="production", successes=0)
    for number in range(14):
        cut = {"task_type": f"cut-{number}", "max_output_tokens": 1000, "finish_word": ["length"], "service": "cutter"}
        spans += [call(task_id=str(place), **cut) for place in range(20 + number)]
    for number in range(1, 121):
        content = json.dumps({"max_generated_tokens": number})
        spans.append(task(f"v{number}", "tuned", policy_version=str(number), policy_definition=content))
    service.send(*spans)
    service.calls()
    yield service
    service.close()


def test_all_advice_is_listed(shared):
    listed = Page(shared, "advisor", **MONTH).table("Advice")
    of_api = shared.get("advice", **MONTH)["advice"]
    # Fourteen caps to raise, and two levels to lower.
    assert listed.count == "1 to 10 of 16"
    assert [row["evidence"] for row in listed.download()] == [one["evidence"] for one in of_api]
    found = Page(shared, "advisor", **MONTH, **{"advice.search": "cut-13"}).table("Advice")
    assert "of 33 calls" in found.rows[0]["evidence"]
    assert "max_generated_tokens" in found.row(0).dialog("Lines to paste").text
    assert found.follow("See the calls that were cut off").path.endswith("incomplete_reason=max_tokens")


def test_advice_to_lower_a_level_opens_the_comparison_that_it_rests_on(shared):
    advice = Page(shared, "advisor", **MONTH, task_type="triage", level="high").table("Advice")
    assert "At low, 100.0% of 150 tasks succeeded, for $0.012 each" in advice.text
    rows = {row["metric"]: row for row in advice.follow("See the comparison").table("Comparison").rows}
    costs = rows["Cost per successful task"]
    assert (costs["first_value"][:6], costs["second_value"][:6], costs["verdict"]) == ("$0.072", "$0.012", "lower")
    assert rows["Success rate"]["second_value"].endswith("n = 150")


def test_a_levels_point_opens_its_own_tasks(shared):
    points = Page(shared, "policies", **MONTH, by="level").chart("cost-success")["data"]
    (low,) = [point for point in points if point["text"] == ["low"]]
    assert (low["x"], low["y"]) == ([pytest.approx(0.012)], [1])
    tiles = Page(shared, low["customdata"][0]).tiles
    assert (tiles["Tasks"], tiles["Success rate"], tiles["Cost per successful task"]) == ("150", "100.0%", "$0.012")


def test_every_version_can_be_reached_and_compared(shared):
    page = Page(shared, "policies", **MONTH, task_type="tuned")
    versions = page.table("Policy versions")
    assert versions.count == "1 to 15 of 120"
    assert [row["policy_version"] for row in versions.follow("Last").table("Policy versions").rows[-2:]] == ["2", "1"]
    oldest_first = versions.sorted_by("policy_version", "asc").table("Policy versions").download()
    assert [row["changes"] for row in oldest_first[8:10]] == [f"max_generated_tokens: {n} → {n + 1}" for n in (8, 9)]
    assert max(len(menu["props"]["data"]) for menu in page.find("Select")) < 110
    typed = page.dialog("Others").find("Form")[0]["props"]["data-go"]
    assert "version 7 from version 3" in text_of(Page(shared, f"{typed}&first=3&second=7").find(id="conclusion"))


def test_each_column_that_the_database_sorts_has_an_order(shared, monkeypatch):
    unknown = call(operation="unknown", route="/v1/videos", input_tokens=None, output_tokens=None)
    shared.send(unknown, call(tier="unlisted"), span({"bot.input_tokens": 5}), span(dropped_spans=1))
    shared.calls()
    orders, part = [], SqlSource.part
    monkeypatch.setattr(
        SqlSource, "part", lambda own, wanted: orders.append({*own.texts, *own.numbers}) or part(own, wanted)
    )
    grids = Page(shared, "quality", **MONTH, lost="all").find("AgGrid")
    columns = [{column["field"].removeprefix("cell:") for column in grid["props"]["columnDefs"]} for grid in grids]
    assert (len(columns), columns) == (7, orders)
    assert Page(shared, "quality", **MONTH, **{"gaps.order": "advice"}).table("Gaps").rows
