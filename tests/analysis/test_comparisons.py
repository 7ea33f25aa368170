"""Comparisons of stored tasks, on the page, in the API and from the command."""

import json

import pytest
from plotly.utils import PlotlyJSONEncoder

from tests.support.spans import NOON, TEST_PRICES, call, pick, span, task
from thinkmeter_dashboards.app import render

pytestmark = pytest.mark.xdist_group("comparisons")
DAY_S = 86_400


def tasks(task_type, policy, version, size, successes, *, reviews=0, at=NOON, definition=None, calls=({},)):
    """Each call costs $0.012 unless told otherwise."""
    for n in range(size):
        parent = task(
            f"{policy}-{version}-{at}-{n}",
            task_type,
            policy=policy,
            policy_version=version,
            policy_definition=definition,
            outcome="success" if n < successes else "failure",
            review="done" if n < reviews else None,
            at=at,
        )
        yield parent
        yield from (call(parent=parent, at=at + place, **fields) for place, fields in enumerate(calls))


@pytest.fixture(scope="module")
def stored(start_service):
    service = start_service(prices=TEST_PRICES, review_cost_usd={"legal": 2})
    low, high, unpriced = {"effort": "low"}, {"effort": "high", "output_tokens": 2800}, {"request_model": "unlisted"}
    service.send(
        # Version 10 was tried first. Merged with the other policy's, version 9 would have 54%.
        *tasks("triage", "main", "10", 200, 160, at=NOON - DAY_S, definition='{"cap": 1000}'),
        *tasks("triage", "main", "9", 200, 180, definition='{"cap": 4000}'),
        *tasks("triage", "hard", "9", 300, 90),
        *tasks("other", "main", "10", 40, 40),
        *tasks("legal", "legal", "1", 100, 90, reviews=45, calls=[low]),
        *tasks("legal", "legal", "2", 100, 90, reviews=9, calls=[high]),
        *tasks("unpriced", "unpriced", "1", 40, 36, calls=[high]),
        *tasks("unpriced", "unpriced", "2", 40, 36, calls=[low, unpriced | {"effort": "medium"}]),
        *tasks("unpriced", "unpriced", "3", 40, 36, calls=[unpriced | {"effort": "minimal"}]),
        *tasks("names", "names", "green", 1, 1, at=NOON - 60),
        *tasks("names", "names", "blue", 1, 1, definition='{"a": 1, "b": 2}'),
        *tasks("names", "names", "blue", 1, 1, definition='{"b":2,"a":1}', at=NOON + 60),
        *tasks("names", "names", "blue", 1, 1, definition='{"a": 3}', at=NOON + DAY_S),
        *tasks("names", "names", None, 1, 1, at=NOON + 60),
        call(task_id="running", task_type="names", policy_version="blue"),
        span(
            task_id="r",
            task_type="triage",
            policy="main",
            policy_version="9-replay-low-ab",
            policy_definition="{}",
            environment="replay",
        ),
    )
    service.total("calls")
    yield service
    service.close()


def decision(service, task_type, **parameters):
    return service.get("comparison/decision", task_type=task_type, **parameters)


def page(service, search):
    shown = render(service.workspace, "policies", f"range=all&{search}")
    return json.dumps(shown, cls=PlotlyJSONEncoder, ensure_ascii=False).replace("\\u0027", "'")


def values(found, metric):
    (measure,) = (one for one in found["measures"] if one["metric"] == metric)
    return [measure[side] and measure[side]["value"] for side in ("first", "second")]


def test_a_fall_within_one_policy_is_a_fall_everywhere(stored):
    sentence = (
        "For triage, version 10 of main is worse than version 9 of main: its success rate is lower (80.0% against "
        "90.0%) and its cost per successful task is higher ($0.015 against $0.0133)."
    )
    assert stored.get("comparison/decision")["sentence"] == sentence
    assert stored.command("compare", "triage").stdout.splitlines()[-1] == sentence
    for search in ("", "task_type=triage&second=10", "task_type=triage&second=9", "task_type=triage&policy=main"):
        assert sentence in page(stored, search)
    rows = stored.get("comparison", group_by="policy_version", task_type=["triage", "other"])["rows"]
    assert [
        (*pick(row, "task_type", "policy", "policy_version"), row["task_success_rate"]["value"]) for row in rows
    ] == [
        ("other", "main", "10", 1),
        ("triage", "hard", "9", 0.3),
        ("triage", "main", "9", 0.9),
        ("triage", "main", "10", 0.8),
    ]


def test_the_list_goes_by_version_and_leaves_out_replays(stored):
    rows = stored.get("policies", task_type="triage")["rows"]
    assert [pick(row, "policy_version", "changes") for row in rows] == [("10", {"cap": [4000, 1000]}), ("9", None)]
    assert stored.get("policies", policy="main", replay=True)["total"] == 3


@pytest.mark.parametrize(("route", "asked"), [("policies", {}), ("comparison", {"group_by": "policy_version"})])
def test_pages_of_a_list_add_up_to_the_whole(stored, route, asked):
    whole, rows, cursor = stored.get(route, **asked), [], ""
    while cursor is not None:
        part = stored.get(route, limit=4, cursor=cursor, **asked)
        assert f"{len(rows) + 1} to {len(rows) + len(part['rows'])} of {len(whole['rows'])}" in part["left_out"]
        rows, cursor = rows + part["rows"], part["next"]
    assert (sorted(rows, key=str), whole["left_out"]) == (sorted(whole["rows"], key=str), None)


def test_reviews_reverse_the_decision(stored):
    for by in ("policy_version", "level"):
        found = decision(stored, "legal", by=by)
        assert values(found, "cost_per_successful_task") == pytest.approx([1.2 / 90, 3 / 90])
        assert values(found, "all_in_cost_per_successful_task") == pytest.approx([91.2 / 90, 21 / 90])
        assert found["verdict"] == "better"
        assert "its all-in cost per success is lower ($0.233 against $1.01)" in found["sentence"]


def test_unpriced_calls_never_make_a_side_cheaper(stored):
    for first, second, cost in (("1", "2", 0.48 / 36), ("1", "3", None), ("high", "low", 0.48 / 36)):
        found = decision(stored, "unpriced", first=first, second=second)
        assert values(found, "all_in_cost_per_successful_task") == pytest.approx([1.2 / 36, cost])
        assert (found["verdict"], "40 calls with no price" in found["sentence"]) == ("not known", True)
    assert "at least $0.0133" in page(stored, "task_type=unpriced&second=2")


def test_names_with_no_order_two_contents_and_tasks_with_no_outcome(stored):
    assert decision(stored, "names")["sentence"] == (
        "For names, there are too few to tell version blue from version green: they have 3 and 1 finished tasks, and "
        "each needs at least 30; this leaves out 1 task of version blue with no outcome yet; version blue was used "
        "with more than one content, and they are counted together."
    )
    assert "content" not in decision(stored, "names", to="2026-11-11")["sentence"]
    assert decision(stored, "names", second="green")["first"]["label"] == "work with no version"


def test_nothing_is_compared_with_itself_or_with_what_is_not_there(stored):
    alone = decision(stored, "other")
    assert (alone["first"], alone["sentence"] in page(stored, "task_type=other")) == (None, True)
    assert decision(stored, "nothing")["measures"] == []
    for search, status in (("second=7", 404), ("first=low&second=low", 400), ("by=model", 400)):
        response = stored.http.get(f"/api/v1/comparison/decision?task_type=legal&{search}")
        assert response.status_code == status
        assert response.json()["detail"] in page(stored, f"task_type=legal&{search}")
