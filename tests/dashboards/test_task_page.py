"""A task's page, and the search that leads to it."""

import pytest

from tests.support.pages import Page
from tests.support.spans import NOON, TEST_PRICES, call, pick, task
from thinkmeter_schema.query.metrics import METRICS

TIMEOUT = {"finish_word": ["timeout"], "input_tokens": None, "output_tokens": None}


@pytest.fixture(scope="module")
def filled(start_service):
    service = start_service(prices=TEST_PRICES, trace_url="http://127.0.0.1:1/trace/{trace_id}")
    long, lost = task("Long-1", tenant="acme", seconds=100), task("lost", "chat", seconds=9)
    old = task("long-10", at=NOON - 400 * 86_400, environment="replay", team="legal")
    service.send(
        long,
        call(parent=long, step="draft", finish_word=["length"]),
        call(parent=long, step="draft", at=NOON + 2, **TIMEOUT),
        *(call(parent=long, step="check", at=NOON + 2 * n, output_tokens=100 * n) for n in range(3, 31)),
        lost,
        call(parent=lost, **TIMEOUT),
        call(parent=lost, at=NOON + 2),
        old,
        call(parent=old),
        call(response_id="resp-alone"),
    )
    service.calls()
    yield service
    service.close()


def test_it_opens_with_the_answer_and_folds_the_arithmetic_away(filled):
    page = Page(filled, "task?id=Long-1")
    # 28 calls with $0.002 of input and 46,200 output tokens at $10 a million, and one that was cut off.
    assert "This task cost at least $0.53. There are too few finished review tasks" in page.text
    assert [pick(row, "step", "calls", "wasted_cost_usd", "cost_usd") for row in page.table("Parts").rows] == [
        ("check", "28", "$0.000", "$0.52"),
        ("draft", "2", "at least $0.012", "at least $0.01"),
    ]
    assert "×" not in page.text
    assert "1,000 input × $2/M = $0.002" in page.table("Calls").row(0).dialog("Show").text


def test_the_calls_are_a_whole_table_and_old_addresses_open(filled):
    calls = Page(filled, "task?id=Long-1&show=cost&cursor=10").table("Calls")
    assert (calls.count.strip(), calls.rows[0]["number"]) == ("11 to 20 of 30", "20")
    numbers = [int(row["number"]) for row in calls.download()]
    assert numbers == [*range(30, 10, -1), 1, *range(10, 2, -1), 2]
    wasted = Page(filled, "task?id=Long-1&show=wasted").table("Calls")
    assert [row["cost_usd"] for row in wasted.rows] == ["$0.012", "unknown"]
    onward = Page(filled, "task?id=Long-1&history=30").answer["redirect"]
    assert len(Page(filled, onward).table("Outcome history").rows) == 1


def test_a_task_with_ten_thousand_calls_is_paged(service):
    parent = task("big", seconds=10_000)
    service.send(parent, *(call(parent=parent, at=NOON + n, output_tokens=n) for n in range(10_000)))
    service.calls()
    page = Page(service, "task?id=big")
    assert page.table("Calls").follow("Last").table("Calls").count.strip() == "9,991 to 10,000 of 10,000"
    # $0.002 of input, and 9,999 output tokens at $10 a million.
    costliest = page.table("Calls").sorted_by("cost_usd").table("Calls").rows[0]
    assert pick(costliest, "number", "cost_usd") == ("10,000", "$0.10")


def test_it_links_to_its_trace(filled):
    trace_id = filled.get("tasks/lost")["trace_id"]
    assert Page(filled, "task?id=lost").link("Open trace") == f"http://127.0.0.1:1/trace/{trace_id}"


def test_waste_of_unknown_cost_says_so_on_every_page(filled):
    label = METRICS["wasted_cost_usd"].label
    assert Page(filled, "task?id=lost").tiles["Wasted"] == "unknown"
    assert Page(filled, "cost?range=all&task_type=chat").tiles[label] == "unknown"
    assert Page(filled, "?range=all").tiles[label] == "at least $0.012"
    listed = {row["task_id"]: row["wasted_cost_usd"] for row in Page(filled, "tasks?range=all").table("Tasks").rows}
    assert listed == {"Long-1": "at least $0.012", "lost": "unknown"}


def test_each_chip_opens_a_list_with_an_old_replayed_task(filled):
    page = Page(filled, "task?id=long-10")
    for chip in ("Task type: review", "Team: legal"):
        assert [row["task_id"] for row in page.follow(chip).table("Tasks").rows] == ["long-10"]


def test_an_id_leads_to_its_task_however_it_is_written(filled):
    assert Page(filled, "task", id=" LONG-1\u00a0").answer["redirect"] == "/ui/task?id=Long-1"
    assert "No task has the id" in Page(filled, "task", id="long").problem
    assert Page(filled, "search", q='"LOST"').answer["redirect"].startswith("/ui/task?id=lost&")
    assert [pick(row, "task_id", "match") for row in Page(filled, "search", q="long-1").table("Matches").rows] == [
        ("Long-1", "whole task id"),
        ("long-10", "part of the task id"),
    ]
    assert "Cost: $0.012" in Page(filled, "search", q="resp-alone").dialog("Show the call").text
    assert "Nothing matches “x y”" in Page(filled, "search", q=" x y").text


def test_the_dialog_records_an_outcome_once(filled):
    dialog = Page(filled, "task?id=lost").dialog("Record an outcome")
    assert [dialog.submit(outcome="failure", score="0.5").status_code for _ in range(2)] == [200, 200]
    history = Page(filled, "task?id=lost&outcome-history.search=FAIL").table("Outcome history")
    assert [pick(row, "outcome", "score") for row in history.rows] == [("failure", "0.5")]
