"""Each call counts once, under the right task, however and whenever its spans arrive."""

from dataclasses import replace

import pytest

from tests.support.spans import NOON, assert_has, call, pick, span, task

OFFICIAL, LLMETRY = "opentelemetry.instrumentation.genai.openai", "opentelemetry.instrumentation.openai.v1"
pytestmark = pytest.mark.embedded_by_default


@pytest.fixture(params=["together", "in reverse"])
def arrive(request, service):
    def send(*spans):
        for batch in [spans] if request.param == "together" else [[one] for one in reversed(spans)]:
            service.send(*batch)
            service.service.settler.catch_up()
        return service.calls()

    return send


def test_an_agent_span_that_repeats_its_childrens_usage_adds_nothing_and_claims_them(service, arrive):
    root = span(name="POST /ask", seconds=9)
    agent = span(parent=root, operation="invoke_agent", agent="reviewer", input_tokens=300, output_tokens=30, seconds=8)
    inner = span(parent=agent, operation="invoke_agent", agent="helper", seconds=7)
    rows = arrive(
        call(parent=agent, input_tokens=100, output_tokens=10),
        call(parent=inner, input_tokens=200, output_tokens=20),
        inner,
        agent,
        root,
    )
    assert {row["task_type"] for row in rows} == {"reviewer"}
    assert service.total("calls,input_tokens,cost_usd,tasks") == {
        "calls": 2,
        "input_tokens": 300,
        "cost_usd": "0.0009",
        "tasks": 1,
    }
    assert service.get(f"tasks/{rows[0]['task_id']}")["cost_usd"] == "0.0009"


def test_a_late_parent_with_our_attributes_claims_its_calls(service, arrive):
    parent = task("1", tenant="acme", outcome="failure")
    link = span(parent=parent)
    (row,) = arrive(call(parent=link), link, parent)
    assert_has(row, task_id="1", tenant="acme")
    assert service.total("tasks,successful_tasks") == {"tasks": 1, "successful_tasks": 0}


def test_usage_comes_from_the_most_reliable_report_and_the_others_fill_its_gaps(arrive):
    outer = call(scope=OFFICIAL, response_id="r", parent=span(), seconds=3)
    inner = call(scope=LLMETRY, parent=outer, output_tokens=1003, reasoning_tokens=5, effort="high")
    (row,) = arrive(outer, inner)
    assert_has(row, output_tokens=1000, reasoning_tokens=None, cost_usd="0.012", effort="high", reports=2)


def test_a_tie_goes_to_the_innermost(arrive):
    outer = call(output_tokens=5)
    assert [row["output_tokens"] for row in arrive(outer, call(parent=outer, output_tokens=7))] == [7]


@pytest.mark.parametrize("parent", [span(), None], ids=["one trace", "two traces"])
def test_siblings_with_one_response_id_are_one_call(arrive, parent):
    rows = arrive(
        call(scope=OFFICIAL, response_id="r", parent=parent), call(scope=LLMETRY, response_id="r", parent=parent)
    )
    assert [row["reports"] for row in rows] == [2]


def test_calls_that_share_a_response_id_by_accident_stay_apart(arrive):
    parent = span(seconds=60)
    same = {"response_id": "chatcmpl-mock", "parent": parent}
    concurrent = [call(scope=OFFICIAL, **same), call(scope=OFFICIAL, **same)]
    assert len(arrive(*concurrent, call(scope=LLMETRY, at=NOON + 5, **same), call(response_id="chatcmpl-mock"))) == 4


def test_a_span_around_several_billed_calls_does_not_add_their_sum(service, arrive):
    outer = call(scope=OFFICIAL, input_tokens=2000, output_tokens=2000, seconds=5)
    arrive(outer, call(parent=outer, scope=LLMETRY), call(parent=outer, scope=LLMETRY, at=NOON + 2))
    assert service.total("calls,cost_usd") == {"calls": 2, "cost_usd": "0.024"}


def test_a_failure_reported_by_siblings_is_one_call(arrive):
    failed = {"parent": span(), "failed": True, "error_type": "RateLimitError", "finish_word": None}
    failed |= {"input_tokens": None, "output_tokens": None}
    rows = arrive(call(scope=OFFICIAL, **failed), call(scope=LLMETRY, **failed))
    assert [pick(row, "finish", "cost_usd") for row in rows] == [("error", "0")]


def test_a_task_spans_traces_days_and_services(service, arrive):
    first, second = task("1", tenant="a"), task("1", tenant="a", at=NOON + 40 * 86_400, service="worker")
    arrive(call(parent=first, effort="low"), first, call(parent=second, effort="high"), second, task("1", tenant="b"))
    assert service.rows("tasks,cost_per_successful_task", group_by="day,level", tenant="a") == [
        {"day": "2026-11-10", "level": "low", "tasks": 1, "cost_per_successful_task": "0.024"}
    ]
    ambiguous = service.http.get("/api/v1/tasks/1")
    assert (ambiguous.status_code, {row["tenant"] for row in ambiguous.json()["candidates"]}) == (409, {"a", "b"})
    assert len(service.get("tasks/1", tenant="a")["calls"]) == 2


def test_a_resend_after_a_restart_and_a_price_change_changes_nothing(serve):
    spans = [call(parent=task("1")), call()]
    first = serve(prices=[{"provider": "openai", "model": "house-model", "input_mtok": 2, "output_mtok": 10}])
    first.send(*spans, *spans)
    assert first.total("calls,cost_usd") == {"calls": 2, "cost_usd": "0.024"}
    first.close()
    second = serve(
        first.store.database, prices=[{"provider": "openai", "model": "house-model", "input_mtok": 9, "output_mtok": 9}]
    )
    second.send(*spans)
    assert second.total("calls,cost_usd") == {"calls": 2, "cost_usd": "0.024"}


def test_a_cycle_of_parents_is_survived(service):
    one, other = span(), span()
    one.parent, other.parent, other.trace_id = other, one, one.trace_id
    first = call()
    second = call(parent=first)
    service.send(one, other, call(parent=one), replace(first, parent=second), second)
    assert service.total("calls") == {"calls": 3}


@pytest.mark.parametrize("counts", [{"input_tokens": None, "output_tokens": None}, {"output_tokens": 1}])
def test_a_resend_cannot_change_a_calls_cost_or_payer(service, counts):
    first = call()
    ids = {"trace_id": first.trace_id, "span_id": first.span_id}
    for one in (
        first,
        call(task_id="1", task_type="review", tenant="other", failed=True, http_status=429, **ids, **counts),
    ):
        service.send(one)
        assert [pick(row, "cost_usd", "tenant", "task_id") for row in service.calls()] == [("0.012", None, None)]


def test_of_two_copies_the_one_with_usage_stands_whichever_came_first(arrive):
    whole = call(tenant="acme")
    empty = call(trace_id=whole.trace_id, span_id=whole.span_id, tenant="other", input_tokens=None, output_tokens=None)
    not_a_call = task("1", tenant="other", trace_id=whole.trace_id, span_id=whole.span_id)
    assert [pick(row, "cost_usd", "tenant") for row in arrive(whole, empty, not_a_call)] == [("0.012", "acme")]


def test_the_same_call_with_its_task_added_joins_that_task(arrive):
    bare = call()
    stamped = call(trace_id=bare.trace_id, span_id=bare.span_id, task_id="1", task_type="review", tenant="acme")
    assert [pick(row, "cost_usd", "tenant", "task_id") for row in arrive(bare, stamped)] == [("0.012", "acme", "1")]


def test_a_jobs_result_does_not_stretch_it_over_another_call_with_its_response_id(arrive):
    job = {"job": "resp_1", "response_id": "resp_1", "flags": "background", "scope": OFFICIAL}
    submitted = call(finish_word=["pending"], input_tokens=None, output_tokens=None, **job)
    other = call(scope=LLMETRY, response_id="resp_1", at=NOON + 300)
    rows = arrive(submitted, other, call(kind="result", at=NOON + 900, **job))
    assert [row["cost_usd"] for row in rows] == ["0.012", "0.012"]


def test_of_two_copies_of_a_task_span_only_one_makes_a_task(service):
    first = task("1", tenant="a")
    service.send(first, task("1", tenant="b", trace_id=first.trace_id, span_id=first.span_id))
    assert service.total("tasks") == {"tasks": 1}


def test_a_task_can_cost_more_than_64_bits_hold(service):
    parent = task("1")
    service.send(parent, *(call(parent=parent, reported_cost_usd="999999", attempt=2) for _ in range(10)))
    assert service.total("cost_per_successful_task,retry_cost_usd") == dict.fromkeys(
        ("cost_per_successful_task", "retry_cost_usd"), "9999990"
    )
    # Past 13,000 such calls, the square of the cost in nanodollars is too large for 128 bits.
    service.send(*(call(parent=parent, reported_cost_usd="1000000") for _ in range(14_000)), task("2"))
    assert service.get("tasks", order="cost", limit=1)["rows"][0]["cost_usd"] == "14009999990"
    estimate = service.get("comparison")["rows"][0]["cost_per_successful_task"]
    assert estimate["low"] < estimate["value"] == 7_004_999_995 < estimate["high"]
