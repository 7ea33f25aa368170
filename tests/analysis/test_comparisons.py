"""Comparisons of stored tasks, on the page, in the API and from the command."""

import json

import pytest
from plotly.utils import PlotlyJSONEncoder

from tests.support.spans import NOON, TEST_PRICES, call, pick, span, task
from thinkmeter_analysis.policies import like_work, side_by_side
from thinkmeter_dashboards.frame import render
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads import policies
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE

pytestmark = pytest.mark.xdist_group("comparisons")
DAY_S = 86_400
HASHES = [["f00000a", "e00000a"], ["d00000a"], ["c00000a"], ["812345a", "204817f"]]
"""By day, in order of first use."""


def tasks(task_type, policy, version, size, successes, *, reviews=0, at=NOON, definition=None, calls=({},), **more):
    """Each call costs $0.012 unless told otherwise."""
    for n in range(size):
        parent = task(
            f"{policy}-{version}-{at}-{n}{''.join(more.values())}",
            task_type,
            policy=policy,
            policy_version=version,
            policy_definition=definition,
            outcome="success" if n < successes else "failure",
            review="done" if n < reviews else None,
            at=at,
            **more,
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
        *tasks("legal", "legal", "1", 300, 270, reviews=135, calls=[low]),
        *tasks("legal", "legal", "2", 300, 270, reviews=27, calls=[high]),
        *tasks("unpriced", "unpriced", "1", 40, 36, calls=[high]),
        *tasks("unpriced", "unpriced", "2", 40, 36, calls=[low, unpriced | {"effort": "medium"}]),
        *tasks("unpriced", "unpriced", "3", 40, 36, calls=[unpriced | {"effort": "minimal"}]),
        *tasks("names", "names", "green", 1, 1, at=NOON - 60),
        *tasks("names", "names", "blue", 1, 1, definition='{"a": 1, "b": 2}'),
        *tasks("names", "names", "blue", 1, 1, definition='{"b":2,"a":1}', at=NOON + 60),
        *tasks("names", "names", "blue", 1, 1, definition='{"a": 3}', at=NOON + DAY_S),
        *tasks("names", "names", None, 1, 1, at=NOON + 60),
        *tasks("staged", "staged", "1", 200, 160, environment="production"),
        *tasks("staged", "staged", "1", 101, 101, environment="staging"),
        *tasks("staged", "staged", "2", 100, 60, environment="production"),
        *tasks("staged", "staged", "2", 139, 139, environment="staging"),
        *tasks("staged", "staged", "3", 40, 40, environment="dev"),
        # Version 2 is 10 points worse for one tenant and 20 for the other, and 12 points better overall.
        *tasks("mix", "mix", "1", 40, 40, tenant="easy"),
        *tasks("mix", "mix", "1", 160, 96, tenant="hard"),
        *tasks("mix", "mix", "2", 160, 144, tenant="easy"),
        *tasks("mix", "mix", "2", 40, 16, tenant="hard"),
        *(
            one
            for day, names in enumerate(HASHES)
            for place, name in enumerate(names)
            for one in tasks("hashes", "hashes", name, 1, 1, at=NOON + (day - 5) * DAY_S + place * 60)
        ),
        *(
            one
            for n in range(1, 13)
            for one in tasks("many", "many", str(n), 1, 1, at=NOON + n, definition=f'{{"cap": {n}}}')
        ),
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
    printed = stored.command("compare", "unpriced", "--second", "2").stdout
    assert "at least $0.0133" in printed.partition("For unpriced")[0]


def test_names_with_no_order_two_contents_and_tasks_with_no_outcome(stored):
    assert decision(stored, "names")["sentence"] == (
        "For names, the tasks are too few to tell version blue from version green: they have 3 and 1 finished tasks, "
        "and each needs at least 30; this leaves out 1 task of version blue with no outcome yet; version blue was "
        "used with more than one content, and they are counted together."
    )
    assert "content" not in decision(stored, "names", to="2026-11-11")["sentence"]
    assert decision(stored, "names", second="green")["first"]["label"] == "work with no version"


def test_nothing_is_compared_with_itself_or_with_what_is_not_there(stored):
    alone = decision(stored, "other")
    assert (alone["first"], alone["sentence"] in page(stored, "task_type=other")) == (None, True)
    assert decision(stored, "legl")["sentence"] == 'No task matches task type "legl". Did you mean task type "legal"?'
    assert "The known names for task type are triage, legal, " in decision(stored, "zzz")["sentence"]
    assert decision(stored, "legal", to="2026-01-01")["sentence"].startswith("There are no tasks in this range")
    for search, status in (("second=7", 404), ("first=low&second=low", 400), ("by=model", 400)):
        response = stored.http.get(f"/api/v1/comparison/decision?task_type=legal&{search}")
        assert response.status_code == status
        assert response.json()["detail"] in page(stored, f"task_type=legal&{search}")


def test_sides_are_compared_within_one_environment(stored):
    found = decision(stored, "staged", second="2")
    assert (found["environment"], found["verdict"]) == ("production", "worse")
    assert values(found, "task_success_rate") == [0.8, 0.6]
    assert found["sentence"].endswith("; this is in the environment production, and leaves out staging.")
    assert found["sentence"] in page(stored, "task_type=staged&second=2")
    assert values(decision(stored, "staged", second="2", environment="staging"), "task_success_rate") == [1, 1]
    apart = decision(stored, "staged")
    assert {apart["verdict"], *(measure["verdict"] for measure in apart["measures"])} == {"not known"}
    assert "version 3 ran only in dev and version 2 ran only in production and staging" in apart["sentence"]


def test_a_mix_of_tenants_does_not_reverse_the_verdict(stored):
    found = decision(stored, "mix")
    assert found["verdict"] == "not known"
    assert "differs by +12.0 points overall but by -15.0 within the same tenants" in found["sentence"]
    assert values(decision(stored, "mix", tenant="hard"), "task_success_rate") == [0.6, 0.4]


def test_a_large_store_is_compared_from_rollups_but_for_a_tie_within_a_day(stored, monkeypatch):
    statements, select = [], Reader.select
    monkeypatch.setattr(Reader, "select", lambda *given: statements.append(given[2]) or select(*given))
    monkeypatch.setattr(like_work, "_MOST_TASKS_READ", 100)

    def pair_and_days_read(task_type, **asked):
        statements.clear()
        found = decision(stored, task_type, **asked)
        of_rows = [sql for sql in statements if f"FROM {TASKS_TABLE}" in sql or f"FROM {CALLS_TABLE}" in sql]
        assert all("WHERE (false)" in sql or "started_us >=" in sql for sql in of_rows)
        return found["first"]["name"], found["second"]["name"], sum(sql.count("started_us >=") for sql in of_rows)

    assert pair_and_days_read("unpriced", by="level", first="high", second="low") == ("high", "low", 0)
    assert pair_and_days_read("hashes") == ("812345a", "204817f", 1)
    assert pair_and_days_read("hashes", second="d00000a") == ("e00000a", "d00000a", 1)


def test_only_some_of_very_many_versions_are_read(stored, monkeypatch):
    monkeypatch.setattr(side_by_side, "MOST_CANDIDATES", 4)
    monkeypatch.setattr(policies, "_VERSIONS_IN_BATCH", 5)
    found = decision(stored, "many")
    assert [side["name"] for side in found["sides"]] == ["9", "10", "11", "12"]
    assert (found["first"]["name"], found["second"]["name"], "4 of its 12" in found["left_out"]) == ("11", "12", True)
    assert decision(stored, "many", first="1", second="2")["first"]["name"] == "1"
    assert "Name both sides" in page(stored, "task_type=many&second=2")
    first_page = stored.get("policies", policy="many", limit=5)
    rows = first_page["rows"] + stored.get("policies", policy="many", cursor=first_page["next"])["rows"]
    assert [row["changes"] for row in rows] == [*({"cap": [n - 1, n]} for n in range(12, 1, -1)), None]
