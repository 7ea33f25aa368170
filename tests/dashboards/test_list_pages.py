"""The Calls, Tasks and Review queue pages."""

import pytest

from tests.support.pages import Page
from tests.support.spans import NOON, TEST_PRICES, call, task
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.reads.calls import CALL_ORDERS
from thinkmeter_schema.reads.task_lists import TASK_ORDERS

DAY = {"day": "2026-11-10"}
ODD_ID = "a/b ?#%"


@pytest.fixture(scope="module")
def stored(start_service):
    """24 tasks with a low call. In every sixth, a high call follows, and is cut off unless it is the first task's."""
    service, spans = start_service(prices=TEST_PRICES), []
    for number in range(24):
        parent = task(f"case-{number}", at=NOON + 10 * number, tenant="acme")
        spans += [parent, call(parent=parent, effort="low")]
        if number % 6 == 0:
            finish = ["length" if number else "stop"]
            spans.append(call(parent=parent, at=parent.at + 2, effort="high", finish_word=finish))
    high = task("high", at=NOON + 500)
    waiting = [
        task(ODD_ID, at=NOON - 400 * 86_400, tenant="acme", review="needed"),
        task(ODD_ID, at=NOON - 300 * 86_400, review="needed"),
        task("recent", at=NOON + 600, tenant="acme", review="needed"),
    ]
    service.send(*spans, high, call(parent=high, effort="high"), *waiting)
    service.calls()
    yield service
    service.close()


def test_the_figures_of_the_tasks_page_are_those_of_its_list(stored):
    page = Page(stored, "tasks", waste="cut_off", **DAY)
    assert [row["task_id"] for row in page.table("Tasks").rows] == ["case-18", "case-12", "case-6"]
    assert (page.tiles["Tasks"], page.table("Task types").rows[0]["tasks"]) == ("3", "3")
    assert "main call, and so count none of these." in page.text

    # Five tasks have nine calls at $0.012, and two of them succeeded. One began with a high call.
    page = Page(stored, "tasks", level="high", **DAY)
    assert (page.table("Tasks").count, page.tiles["Tasks"]) == ("5 rows", "5")
    assert page.tiles[METRICS["cost_per_successful_task"].label] == "$0.054"
    assert "count 1 of these, with success rate 100.0%, cost per successful task $0.012" in page.text

    page = Page(stored, "tasks", level="low", **DAY)
    assert (page.table("Tasks").count, page.tiles["Tasks"]) == ("1 to 20 of 24", "24")
    assert "main call" not in page.text


def test_a_whole_id_is_found_outside_the_range(stored):
    assert Page(stored, "tasks", search=f" {ODD_ID.upper()} ", **DAY).table("Tasks").count == "2 rows"
    partial = Page(stored, "tasks", search="A/B", **DAY)
    assert partial.table("Tasks").count == "0 rows"
    assert partial.follow("Search all time").table("Tasks").count == "2 rows"


def test_calls_are_sorted_paged_and_downloaded_in_one_order(stored):
    first = Page(stored, "calls", **DAY).table("Calls").sorted_by("level", "asc").table("Calls")
    last = first.follow("Last").table("Calls")
    assert (first.count, last.count) == ("1 to 25 of 29", "26 to 29 of 29")
    rows = first.rows + last.rows
    assert [row["level"] for row in rows] == ["low"] * 24 + ["high"] * 5
    assert [row["task_id"] for row in last.download()] == [row["task_id"] for row in rows]


@pytest.mark.parametrize("page", ["calls", "tasks", "review"])
def test_every_column_of_a_list_can_be_sorted_by(stored, page):
    grid = Page(stored, page, **DAY).find("AgGrid")[-1]["props"]
    links = [column["context"]["desc"] for column in grid["columnDefs"] if "context" in column]
    orders = CALL_ORDERS if page == "calls" else TASK_ORDERS
    assert len(links) == len(grid["columnDefs"]) - (page == "review")
    assert {link.rpartition("order=")[2] for link in links} <= set(orders)


def test_the_queue_has_tasks_of_any_age_and_a_decision_takes_one_out(stored):
    queue = Page(stored, "tasks", tenant="acme", **DAY).follow("2 tasks need review")
    assert (queue.tiles, queue.table("Review queue").count) == ({"Need review": "2"}, "2 rows")
    listed = Page(stored, "review", **DAY).table("Review queue")
    assert [(row["task_id"], row["tenant"]) for row in listed.rows] == [
        (ODD_ID, "acme"),
        (ODD_ID, "–"),
        ("recent", "acme"),
    ]
    assert listed.row(1).dialog("Review").submit(outcome="failure", score="0.5").status_code == 200
    (decided,) = stored.get("tasks", review="done")["rows"]
    assert (decided["tenant"], decided["outcome"], decided["score"]) == (None, "failure", 0.5)
    assert [row["tenant"] for row in Page(stored, "review").table("Review queue").rows] == ["acme", "acme"]
