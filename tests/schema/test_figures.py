"""The metrics against a plain calculation, from rollups and from rows, through resends, late spans and crashes."""

import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import traffic
from tests.support.crashes import crash_at
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, task
from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.settle import rollups

# Clocks go back in the United States on 1 November 2026, which is also a month's end.
START, LENGTH_S = datetime(2026, 10, 30, tzinfo=UTC).timestamp(), 4 * 86_400
GROUPS = ("day", "month", "hour", "level", "task_type", "tenant", "user", "policy_version")


def check(service, truth, zone, group_by, start=0, end=4e9, **filters):
    period = {name: datetime.fromtimestamp(at, UTC).isoformat() for name, at in (("from_", start), ("to", end))}
    rows = service.rows(traffic.METRICS, group_by=",".join(group_by), **period, **filters)
    traffic.assert_agree(rows, group_by, traffic.figures(truth, group_by, ZoneInfo(zone), start, end, **filters))


def test_the_five_metrics_equal_a_plain_calculation(service):
    spans, truth = traffic.generate(random.Random(1), START, LENGTH_S, 1500)
    service.send(*spans)
    assert service.rows("p95_latency_by_effort")[-1]["p95_latency_by_effort"] > 120_000
    assert list(service.rows("incomplete_rate_by_policy")[0]) == [
        "policy",
        "policy_version",
        "incomplete_rate_by_policy",
    ]
    for group_by in ((), ("day",), ("level",), ("policy", "policy_version"), ("day", "level")):
        check(service, truth, "UTC", group_by)


@pytest.mark.embedded_by_default
@settings(max_examples=1)
@given(st.integers(), st.sampled_from(["Asia/Kolkata", "America/New_York", "UTC"]))
def test_any_query_is_right_after_any_batches_orders_repeats_and_crashes(start_service, seed, zone):
    draw = random.Random(seed)
    spans, truth = traffic.generate(draw, START, LENGTH_S, 120)
    sent = spans + draw.choices(spans, k=len(spans) // 3)
    draw.shuffle(sent)
    cuts = sorted(draw.sample(range(1, len(sent)), 5))
    service = start_service(prices=TEST_PRICES, timezone=zone)
    try:
        for first, last in zip([0, *cuts], [*cuts, None], strict=True):
            service.send(*sent[first:last])
            with crash_at(draw.randint(0, 12)):
                service.service.settler.catch_up()
        for _ in range(8):
            group_by = draw.sample(GROUPS, draw.randint(0, 2))
            start, end = sorted(START + draw.randrange(-86_400, LENGTH_S + 86_400) for _ in range(2))
            filters = draw.choice([{}, {}, {"tenant": "a"}, {"level": "high"}, {"user": "x"}])
            check(service, truth, zone, group_by, *draw.choice([(), (start, end)]), **filters)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(rollups, "covering", lambda *_: None)
                check(service, truth, zone, group_by, start, end, **filters)
    finally:
        service.close()


def test_a_change_of_time_zone_recuts_the_days(serve):
    spans, truth = traffic.generate(random.Random(2), START, LENGTH_S, 100)
    first = serve(prices=TEST_PRICES)
    first.send(*spans)
    check(first, truth, "UTC", ["day"])
    first.close()
    check(serve(first.store.database, timezone="Pacific/Auckland"), truth, "Pacific/Auckland", ["day"])


def test_unknown_is_not_zero(service):
    names = (
        "calls,cost_usd,reasoning_tokens,reasoning_token_ratio,p95_latency_ms,cost_per_successful_task,unpriced_calls"
    )
    assert list(service.total(names).values()) == [0, "0", 0, None, None, None, 0]
    parent = task("1")
    service.send(parent, call(parent=parent, request_model="nobody-lists-this"))
    assert_has(
        service.total(names), cost_usd=None, reasoning_tokens=None, cost_per_successful_task=None, unpriced_calls=1
    )


def test_levels_put_all_providers_on_one_axis_in_their_natural_order(service):
    service.send(
        call(effort="HIGH"),
        call(provider="gcp.gemini", effort="low"),
        call(budget_tokens=3000),
        call(budget_tokens=0),
        call(budget_tokens=-1),
        call({"anthropic.thinking.type": "disabled"}),
    )
    assert [(row["level"], row["calls"]) for row in service.rows("calls", group_by="level")] == [
        ("off", 2),
        ("low", 1),
        ("budget 2k-8k", 1),
        ("high", 1),
        ("default", 1),
    ]


def test_a_range_goes_by_the_start_unless_asked_for_the_end(service):
    service.send(call(seconds=600))
    window = {"from_": "2026-11-10T12:05:00Z", "to": "2026-11-10T12:15:00Z"}
    assert [service.total("calls", time=time, **window)["calls"] for time in ("started", "ended")] == [0, 1]
    assert [
        len(service.calls(**bound)) for bound in ({"from_": "2026-11-10T12:00:00"}, {"to": "2026-11-10T12:00:00"})
    ] == [1, 0]
    assert len(service.calls(day="2026-11-10")) == 1


def test_settled_answers_say_how_far_behind_they_are(service):
    service.send(call())
    assert_has(service.get("metrics", metrics="calls", settled=True), rows=[{"calls": 0}], pending_spans=1)
    assert service.total("calls") == {"calls": 1}
    answer = service.get("metrics", metrics="calls", settled=True)
    assert_has(answer, rows=[{"calls": 1}], pending_spans=0)
    assert datetime.fromisoformat(answer["as_of"]) <= datetime.now(UTC)


@pytest.mark.parametrize("order", ["started", "cost"])
def test_pages_of_calls_have_each_call_once(service, order):
    parents = [task(str(number)) for number in range(30)]
    calls = [call(at=NOON + 1000 * (number // 3), output_tokens=number % 7) for number in range(30)]
    for one, parent in zip(calls, parents, strict=True):
        one.parent, one.trace_id = parent, parent.trace_id
    service.send(*calls)
    service.calls()
    # Each late parent replaces a stored row.
    service.send(*parents)
    rows, cursor = [], None
    while cursor is not None or not rows:
        page = service.get("calls", limit=4, order=order, **({"cursor": cursor} if cursor else {}))
        rows, cursor = rows + page["rows"], page["next"]
    assert sorted(int(row["task_id"]) for row in rows) == list(range(30))
    ranks = [row["started_at" if order == "started" else "output_tokens"] for row in rows]
    assert ranks == sorted(ranks, reverse=True)
    assert service.calls(task_id="7") == service.calls(trace_id=parents[7].trace_id.hex())


def test_names_stay_text_in_sql(service):
    names = ["'; DROP TABLE calls; --", "back\\slash\\", "{x:String} %s ?", "租户", "a/b"]
    service.send(*(call(parent=task(name, tenant=name), attributes={f"thinkmeter.tag.{name}": name}) for name in names))
    for name in names:
        assert service.total("calls", tenant=name, **{f"tag.{name}": name}) == {"calls": 1}
        assert service.get("tasks", search=name)["rows"][0]["tenant"] == name
    assert service.get("tasks/a/b")["tenant"] == "a/b"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("metrics", "at least one metric"),
        ("metrics?metrics=cost", "Did you mean"),
        ("metrics?metrics=calls&group_by=tenant;--", "Unknown dimension"),
        ("metrics?metrics=calls&tennant=a", "Did you mean tenant"),
        ("metrics?metrics=calls&from=yesterday", "ISO 8601"),
        ("metrics?metrics=calls&from=2026-02-01&to=2026-01-01", "after"),
        ("calls?limit=0", "limit"),
        ("calls?limit=x", "limit"),
        ("calls?cursor=nonsense", "cursor"),
        ("calls?trace_id=1", "32 hex"),
    ],
)
def test_a_bad_question_is_told_why(shared_service, path, cause):
    answer = shared_service.http.get(f"/api/v1/{path}")
    assert (answer.status_code, cause in answer.json()["detail"]) == (400, True)


@pytest.fixture(scope="module")
def shared_service(start_service):
    service = start_service()
    yield service
    service.close()


def test_a_heavy_query_fails_alone(shared_service):
    with pytest.raises(Unavailable, match=r"(?i)memory limit"):
        shared_service.store.rows("SELECT length(groupArray(number)) FROM numbers(1e10)")
    shared_service.send(call())
    assert shared_service.total("calls") == {"calls": 1}
