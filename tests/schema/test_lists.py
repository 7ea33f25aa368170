"""Lists of calls and tasks: their orders, search, pages and files, and which tasks a filter finds."""

import csv
import io
from dataclasses import replace
from decimal import Decimal

import pytest

from tests.support.spans import NOON, TEST_PRICES, call, span, task
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads import listing, paging, sorting
from thinkmeter_schema.reads.calls import CALL_ORDERS, call_list
from thinkmeter_schema.reads.orders import write_cursor
from thinkmeter_schema.reads.sources import Wanted
from thinkmeter_schema.reads.task_lists import TASK_ORDERS, listed_figures, review_queue, task_list

HOUR = 3600
CUT_OFF = {"finish_word": ["length"]}
LEVELS = ["low", "medium", "high", "turbo"]


def work(task_id, *calls, at=NOON, **given):
    """A task whose calls start ten minutes apart."""
    parent = task(task_id, **({"at": at, "seconds": 600 * len(calls) + 5} | given))
    return [parent, *(call(parent=parent, at=at + 600 * number, **one) for number, one in enumerate(calls))]


@pytest.fixture(scope="module")
def stored(start_service):
    service = start_service(prices=TEST_PRICES, review_cost_usd={"review": "2"})
    unpriced = {"request_model": "Zebra", "effort": "turbo"}
    service.send(
        *work("case-1", {"effort": "low"}, {"effort": "high", **CUT_OFF}, tenant="acme", review="needed"),
        *work("case-1", {"effort": "low", "output_tokens": 7}, at=NOON + 1, tenant="Beta", review="done"),
        *work("case-10", {"effort": "high"}, {"effort": "low", **CUT_OFF}, at=NOON + 2, tenant="acme"),
        *work("Äpfel 7", unpriced, at=NOON + 3, tenant="zoo", task_type="Sorting", review="none"),
        *work("late", {"effort": "medium"}, {"step": "check", "reasoning_tokens": 9, **CUT_OFF}, at=NOON + HOUR - 60),
        *work("idle", at=NOON - 400 * 24 * HOUR, review="needed", outcome="failure"),
        call(at=NOON + 5, input_tokens=None, output_tokens=None, seconds=3),
        call(at=NOON + 6, task_id="unfinished", task_type="review", effort="medium", seconds=2),
    )
    # Its team is on its own span alone, and its calls come from another service.
    labelled = task("labelled", at=NOON + 9, seconds=30, team="legal", service="front")
    stamp = {"task_id": "labelled", "task_type": "review", "service": "worker"}
    service.send(labelled, call(at=NOON + 10, **stamp), call(at=NOON + 20, request_model="other", **stamp))
    service.service.reader.exact()
    yield service
    service.close()


def exported(service, table, /, **params):
    answer = service.http.get(f"/api/v1/exports/{table}", params=params)
    assert answer.status_code == 200, answer.text
    return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"))))


def shown_value(row, order):
    """What the order is meant to sort by, or None if that is unknown."""
    if order == "level":
        return (*LEVELS[:3], "default", "turbo").index(row.level) if row.level else None
    if order == "review":
        return {"needed": "needs review", "done": "reviewed"}.get(row.review)
    if order == "uncosted_calls":
        return row.unpriced_calls + row.unknown_usage_calls
    names = {"started": "started_at", "cost": "cost_usd", "wasted": "wasted_cost_usd"}
    value = getattr(row, (names | {"latency": "latency_ms", "duration": "duration_ms"}).get(order, order))
    return (value.lower() or None) if isinstance(value, str) else value


@pytest.mark.parametrize("is_descending", [True, False])
@pytest.mark.parametrize(("make", "orders", "size"), [(call_list, CALL_ORDERS, 12), (task_list, TASK_ORDERS, 8)])
def test_every_order_puts_unknown_last_and_a_file_has_the_order_of_the_pages(
    stored, monkeypatch, make, orders, size, is_descending
):
    monkeypatch.setattr(sorting, "RUN_ROWS", 5)
    source = make(stored.service.reader, Query())
    for order in orders:
        wanted = Wanted(order, is_descending, limit=size - 2)
        first = source.page(wanted)
        rows = first.rows + source.page(replace(wanted, cursor=first.next)).rows
        values = [shown_value(row, order) for row in rows]
        known = sorted((value for value in values if value is not None), reverse=is_descending)
        assert values == known + [None] * (size - len(known)), order
        assert [row for chunk in source.chunks(wanted) for row in chunk] == rows, order


def test_the_api_sorts_searches_and_exports_alike(stored, monkeypatch):
    monkeypatch.setattr(paging, "CHUNK_ROWS", 3)

    def ids(table, **params):
        listed = [row["task_id"] for row in stored.get(table, **params)["rows"]]
        assert [row["task_id"] for row in exported(stored, table, **params)] == listed
        return listed

    assert ids("tasks", order="task_id", direction="up", search=" CASE ") == ["case-1", "case-1", "case-10"]
    assert ids("tasks", order="started", search="ACME  case") == ["case-10", "case-1"]
    assert ids("tasks", search="äPFEL sort") == ["Äpfel 7"]
    assert ids("tasks", search="running") == ["unfinished"]
    assert ids("tasks", search="%") == ids("calls", search="'\\") == []
    assert ids("calls", order="started", search="Max Tokens") == ["late", "case-10", "case-1"]
    assert ids("tasks", direction="up", review="needed") == ["idle", "case-1"]
    assert ids("tasks", review="none", tenant=["acme", "zoo"], order="tenant") == ["Äpfel 7", "case-10"]
    for whole_id in ("case-1", " Case-1 "):
        assert ids("tasks", search=whole_id, direction="down") == ["case-1", "case-1"]
    # With no order, a list starts with the newest and a file with the oldest.
    newest_first = [row["span_id"] for row in stored.get("calls")["rows"]]
    assert [row["span_id"] for row in exported(stored, "calls")] == newest_first[::-1]
    assert [row["span_id"] for row in exported(stored, "calls", direction="down")] == newest_first


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("calls?order=costs", "Did you mean cost"),
        ("tasks?direction=sideways", "direction"),
        ("tasks?review=yes", "review"),
        ("exports/calls?review=needed", "not calls"),
        (f"calls?order=model&cursor={write_cursor([1, 2, 3, 4, 5])}", "cursor"),
        (f"calls?order=cost&cursor={write_cursor(['1', 2, 3])}", "cursor"),
        (f"calls?search={'+'.join(map(str, range(21)))}", "20 words"),
        ("exports/calls?order=cost", "can have 11 rows, and this one would have 12"),
    ],
)
def test_a_bad_request_for_a_list_is_told_why(stored, monkeypatch, path, cause):
    monkeypatch.setattr(listing, "MAX_SORTED_ROWS", 11)
    answer = stored.http.get(f"/api/v1/{path}")
    assert answer.status_code == 400
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"waste": "cut_off"}, ["case-1", "case-10", "late"]),
        # One call must pass both. The other call of case-10 has the high level.
        ({"waste": "cut_off", "level": "high"}, ["case-1"]),
        ({"level": ["high", "turbo"]}, ["case-1", "case-10", "Äpfel 7"]),
        # The other task with this id had no such call.
        ({"finish": "incomplete", "tenant": "Beta"}, []),
        # The task is in the range, and its call is in the next hour.
        ({"step": "check", "from": "2026-11-10T12:30:00Z", "to": "2026-11-10T13:00:00Z"}, ["late"]),
        ({"level": "medium", "from": "2026-11-10T13:05:00Z", "time": "ended"}, ["late"]),
        ({"model": ""}, ["idle"]),
        ({"service": "worker"}, ["labelled"]),
        ({"team": "legal", "model": "other"}, ["labelled"]),
        ({"team": "sales", "model": "other"}, []),
    ],
)
def test_a_task_passes_a_filter_by_any_of_its_calls(stored, monkeypatch, filters, expected):
    monkeypatch.setattr(paging, "CHUNK_ROWS", 4)
    assert [row["task_id"] for row in stored.get("tasks", direction="up", **filters)["rows"]] == expected
    assert [row["task_id"] for row in exported(stored, "tasks", **filters)] == expected


def test_sums_keep_the_main_call_rule_and_a_list_has_sums_of_its_own(stored):
    reader, cut_off = stored.service.reader, Query().where({"waste": "cut_off"})
    assert stored.rows("tasks", group_by="waste") == [{"waste": None, "tasks": 8}]
    assert task_list(reader, cut_off).part(Wanted("cost", limit=2)).total == 3
    # Two tasks failed with their last call, and one succeeded. They have four calls at $0.012, one that has 7 tokens
    # of output, at $0.00207, and two reviews at $2.
    low = listed_figures(reader, Query().where({"level": "low"}), ["tasks", "all_in_cost_per_successful_task"])
    assert low.total == {"tasks": 3, "all_in_cost_per_successful_task": Decimal("4.05007")}
    assert low.by_type == [{"task_type": "review"} | low.total]


def test_pages_go_forward_back_and_to_the_end_and_stay_put_while_the_list_changes(service):
    def add(*numbers):
        service.send(*(task(str(number), at=NOON + number, review="needed") for number in numbers))

    def page(cursor):
        part = review_queue(service.service.reader.exact(), Query()).part(Wanted(cursor=cursor, limit=3))
        return part, ([int(row.task_id) for row in part.rows], part.skipped, part.total)

    add(*range(10, 18))
    first, seen = page(None)
    assert (seen, first.previous) == (([10, 11, 12], 0, 8), None)
    last, seen = page(first.last)
    assert (seen, last.next, last.last) == (([16, 17], 6, 8), None, None)
    second, seen = page(last.previous)
    assert seen == page(first.next)[1] == ([13, 14, 15], 3, 8)
    add(1)
    assert page(first.next)[1] == page(last.previous)[1] == ([13, 14, 15], 4, 9)
    back, seen = page(second.previous)
    assert seen == ([10, 11, 12], 1, 9)
    assert page(back.previous)[1] == ([1, 10, 11], 0, 9)
    for number in (14, 16, 17):
        service.post(f"tasks/{number}/outcome", review="done")
    assert page(first.next)[1] == ([13, 15], 4, 6)
    # Nothing is left of the last page, so the end of the list stands in for it.
    assert page(second.next)[1] == ([12, 13, 15], 3, 6)


def test_a_call_that_moves_to_another_task_takes_its_filters_along(service):
    root = span(name="request")
    agent = span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "checker"}, parent=root, at=NOON + 1)
    service.send(root, call(parent=root), call(parent=agent, at=NOON + 2, **CUT_OFF), call(parent=root, at=NOON + 3))
    service.calls()
    service.send(agent)
    assert [row["task_type"] for row in service.get("tasks", waste="cut_off")["rows"]] == ["checker"]


def test_tasks_that_begin_with_one_span_are_all_listed(service):
    root = span(name="request", seconds=9)
    service.send(root, *(call(parent=root, at=NOON + 1, tenant=tenant) for tenant in "abc"))
    pages = [service.get("tasks", limit=1)]
    while pages[-1]["next"]:
        pages.append(service.get("tasks", limit=1, cursor=pages[-1]["next"]))
    assert sorted(row["tenant"] for page in pages for row in page["rows"]) == ["a", "b", "c"]
