"""Why a task cost what it did, and costs that are not known."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick, task
from thinkmeter_analysis.tasks.why import UsualCost, explained
from thinkmeter_schema.reads.sources import Wanted
from thinkmeter_schema.reads.task_calls import GroupSums, TaskCalls
from thinkmeter_schema.reads.tasks import find_task
from thinkmeter_schema.rows import Task

CENT = 10**10
DAY_S = 86_400
TIMEOUT = {"finish_word": ["timeout"], "input_tokens": None, "output_tokens": None}
MEDIAN = "(the median of 40 finished tasks with a cost)"


def opening(cents, *, median="0.1", outcome="success", unknown=0, is_lower_bound=False):
    now = datetime.now(UTC)
    usual = UsualCost(now, now, 40 if median else 2, median and Decimal(median), is_lower_bound, None)
    sums = {"unknown_cost_calls": unknown, "unpriced_calls": unknown}
    group = GroupSums(by="model", name="m", groups=1, calls=2, cost=cents * CENT, **sums)
    one = Task(trace_id="", span_id=1, started_us=0, ended_us=1, task_type="review", outcome=outcome)
    return " ".join(explained(one, [group], usual).sentences).partition(" All of")[0]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (opening(35), f"This task cost $0.35, 3.5 times the usual $0.10 for review {MEDIAN}."),
        (opening(10), f"This task cost $0.10, about the usual $0.10 for review {MEDIAN}."),
        (opening(4), f"This task cost $0.04, 60% less than the usual $0.10 for review {MEDIAN}."),
        (opening(4, unknown=1), f"This task cost at least $0.04. The usual cost for review is $0.10 {MEDIAN}."),
        (opening(4, median="0"), f"This task cost $0.04. The usual cost for review is $0.00 {MEDIAN}."),
        (
            opening(200, outcome=""),
            "This task has not finished, and has cost $2.00 so far, "
            f"already 20 times the usual $0.10 for review {MEDIAN}.",
        ),
        (
            opening(35, is_lower_bound=True),
            f"This task cost $0.35. The usual cost for review is at least $0.10 {MEDIAN}.",
        ),
        (
            opening(0, unknown=2),
            f"This task's cost is unknown. The usual cost for review is $0.10 {MEDIAN}. It has 2 unpriced calls.",
        ),
        (
            opening(35, median=None),
            "This task cost $0.35. There are too few finished review tasks to say what is usual: "
            "2 with a cost, and it takes 5.",
        ),
    ],
    ids=range(9),
)
def test_a_cost_is_compared_only_as_far_as_it_is_known(found, expected):
    assert found == expected


@pytest.fixture(scope="module")
def filled(start_service):
    service = start_service(prices=TEST_PRICES)
    usual = [task(f"usual-{number}", at=NOON - number * DAY_S) for number in range(6)]
    unlike = [task("old", at=NOON - 40 * DAY_S), task("staged", environment="staging"), task("other", "summary")]
    long, lost = task("long", seconds=100), task("lost", "chat", tenant="acme", seconds=9)
    service.send(
        *usual,
        *unlike,
        *(call(parent=parent) for parent in usual + unlike),
        long,
        call(parent=long, step="draft", finish_word=["length"]),
        call(parent=long, step="draft", at=NOON + 2, output_tokens=10_000, reasoning_tokens=9000),
        call(parent=long, step="check", at=NOON + 4, **TIMEOUT),
        *(call(parent=long, step=f"part {n}", at=NOON + 10 + n, output_tokens=100 * n) for n in range(1, 9)),
        lost,
        call(parent=lost, request_model="other-model", reported_cost_usd="0.5"),
        call(parent=lost, at=NOON + 2, **TIMEOUT),
        call(parent=lost, at=NOON + 4, **TIMEOUT),
    )
    yield service
    service.close()


def test_the_parts_add_up_to_the_cost_and_name_retries_and_waste(filled):
    found = filled.get("tasks/long")
    why = found["why"]
    assert [pick(part, "name", "groups", "calls", "cost_usd") for part in why["parts"]] == [
        ("draft", 1, 2, "0.114"),
        ("part 8", 1, 1, "0.01"),
        ("part 7", 1, 1, "0.009"),
        ("part 6", 1, 1, "0.008"),
        ("part 5", 1, 1, "0.007"),
        (None, 5, 5, "0.018"),
    ]
    expected = {"cost_usd": "0.166", "retry_cost_usd": "0.105", "wasted_cost_usd": "0.012"}
    for row in (found, why["total"]):
        assert_has(row, **expected, unknown_cost_wasted_calls=1, unknown_cost_retries=0)
    assert (why["by"], why["usual"]["tasks"]) == ("step", 7)
    assert float(why["usual"]["median_usd"]) == pytest.approx(0.012, rel=0.01)
    assert why["sentences"][0].startswith("This task cost at least $0.166, already 14 times the usual $0.012")
    assert why["sentences"][1:] == [
        "It made 11 calls, against 2.4 on average.",
        "68.7% of the known cost went on the step draft.",
        "Of the whole, 54.2% was for reasoning.",
        "2 retries cost $0.105, and 2 wasted calls cost at least $0.012.",
        "It has 1 call with unknown usage.",
    ]
    assert filled.get("exports/task", id="long")["why"] == why


def test_waste_and_retries_of_unknown_cost_are_not_zero(filled):
    unknown = {
        "wasted_cost_usd": None,
        "retry_cost_usd": None,
        "unknown_cost_wasted_calls": 2,
        "unknown_cost_retries": 1,
    }
    found = filled.get("tasks/lost")
    assert_has(found, cost_usd="0.5", **unknown)
    assert [pick(part, "name", "cost_usd") for part in found["why"]["parts"]] == [
        ("other-model", "0.5"),
        ("house-model", None),
    ]
    # From a rollup that has `waste`, from one that has not, and from single rows.
    for asked in ({"task_type": "chat"}, {"tenant": "acme"}, {"tenant": "acme", "user": ""}):
        assert filled.total(",".join(unknown), **asked) == unknown
    assert list(filled.total(",".join(unknown), task_type="summary").values()) == ["0", "0", 0, 0]
    (exported,) = csv.DictReader(io.StringIO(filled.http.get("/api/v1/exports/tasks?tenant=acme").text))
    assert pick(exported, *unknown) == ("", "", "2", "1")


def test_a_tasks_calls_are_sorted_searched_and_paged_as_a_whole(filled):
    reader = filled.workspace.reader.exact()
    long = find_task(reader, "long", {})
    calls = TaskCalls(reader, long)

    def numbers(rows):
        return [row.number for row in rows]

    second = calls.part(Wanted("cost_usd", limit=3, cursor="3"))
    assert (numbers(second.rows), second.total, second.previous, second.next, second.last) == (
        [10, 9, 8],
        11,
        "0",
        "6",
        "9",
    )
    (cheapest_first,) = calls.chunks(Wanted("cost_usd", is_descending=False))
    assert numbers(cheapest_first) == [4, 5, 6, 7, 8, 9, 10, 11, 1, 2, 3]
    assert numbers(calls.part(Wanted(search="RETRY dra")).rows) == [2]
    assert numbers(TaskCalls(reader, long, only_wasted=True).part(Wanted(cursor="30")).rows) == [1, 3]
