"""A call that both the gateway and its application report counts once. A usual call costs $0.012."""

import json
import time
from datetime import datetime

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import thinkmeter
from tests.gateway.test_endings import stalling
from tests.gateway.test_policies import PUBLISHED
from tests.gateway.test_tasks import outcomes
from tests.support.gateways import KEY, REQUEST, naming, stored_calls
from tests.support.policy_files import publish
from tests.support.providers import JSON, Script, response
from tests.support.servers import PROTOBUF, wait_for
from tests.support.spans import NOON, assert_has, call, pick, request_body, span, task
from thinkmeter import limits

EMBEDDING = {"model": "house-model", "data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7, "total_tokens": 7}}


@pytest.fixture
def instrumented(gateway, books, tmp_path, monkeypatch):
    """The library records the requests to the gateway. Returns a client that it does not see."""
    unrecorded = gateway.http
    thinkmeter.instrument(books.url, spool_dir=tmp_path)
    with httpx2.Client(base_url=gateway.url, trust_env=False) as client:
        monkeypatch.setattr(gateway, "http", client)
        yield unrecorded
    thinkmeter.instrument(exporter=InMemorySpanExporter(), spool_dir=tmp_path)


def merged(service, tenant, reports):
    assert thinkmeter.flush()
    wait_for(lambda: sum(row["reports"] for row in service.calls(tenant=tenant)) >= reports, 20)
    return service.calls(tenant=tenant)


@pytest.mark.usefixtures("instrumented")
def test_a_call_that_the_library_records_too_counts_once(gateway, provider, books, tenant):
    with thinkmeter.task("own", id="1", tenant=tenant):
        gateway.ask(path="/azure-eu/v1/responses", task_type="default", tenant=tenant, user="u-1")
        provider.answer = lambda request: EMBEDDING
        gateway.ask(path="/openai/v1/embeddings")
        provider.answer = lambda request: (429, JSON, b"{}")
        gateway.ask()
        assert gateway.ask(outcome="neither").status_code == 400
    provider.reset()
    gateway.ask(tenant=tenant, task_type="named", task_id="2", outcome="success")
    assert [pick(row, "task_type", "provider", "user", "cost_usd", "reports") for row in merged(books, tenant, 8)] == [
        ("own", "azure.ai.openai", "u-1", "0.012", 2),
        ("own", "openai", None, "0.000014", 2),
        ("own", "openai", None, "0", 2),
        ("named", "openai", None, "0.012", 2),
    ]
    assert outcomes(books, tenant, 2) == [("failure", 3), ("success", 1)]


@pytest.mark.usefixtures("instrumented")
def test_it_counts_once_where_the_gateway_has_another_tenant_or_model(gateway, provider, books, tenant):
    publish(books, PUBLISHED)
    with thinkmeter.task("own", tenant=f"not {tenant}", user=tenant):
        provider.answer = lambda request: EMBEDDING
        gateway.ask(path="/openai/v1/embeddings", tenant=tenant)
        provider.answer = lambda request: (429, JSON, b"{}")
        gateway.ask({}, "/gemini/v1beta/models/other:generateContent", tenant=tenant, task_type="moved", policy="apply")
    assert [pick(row, "request_model", "reports") for row in merged(books, tenant, 4)] == [
        ("house-model", 2),
        ("gemini-2.5-flash", 2),
    ]
    assert [pick(row, "tenant", "calls") for row in books.get("tasks", user=tenant)["rows"]] == [(tenant, 2)]


@pytest.mark.usefixtures("instrumented")
def test_the_librarys_task_takes_the_gateways_tenant_and_review_mark(gateway, books, tenant):
    publish(books, PUBLISHED)
    with thinkmeter.task("own", user=tenant), thinkmeter.task("step"):
        gateway.ask(tenant=f"{tenant}%20%C3%A9", task_type="review", risk_level="high", policy="apply")
    merged(books, f"{tenant} é", 2)
    assert books.total("tasks,reviewed_tasks,cost_per_successful_task", user=tenant) == {
        "tasks": 1,
        "reviewed_tasks": 1,
        "cost_per_successful_task": "0.012",
    }


@pytest.mark.usefixtures("instrumented")
def test_a_call_that_the_application_gave_up_on_is_one_timeout(gateway, provider, books, tenant):
    stalling(provider, None)
    with pytest.raises(httpx2.ReadTimeout), thinkmeter.task("own", tenant=tenant):
        gateway.http.post("/openai/v1/responses", json=REQUEST, headers=naming(tenant=tenant), timeout=1.5)
    (row,) = merged(books, tenant, 2)
    assert_has(row, finish="timeout", cost_usd=None, task_type="own")
    assert row["latency_ms"] > 1000


@pytest.mark.parametrize("order", [1, -1])
def test_what_each_side_names_decides_the_task_in_any_order(service, order):
    def reports(number, root, of_application, of_gateway):
        answer = {"at": NOON + 100 * number, "response_id": f"resp_{number}"}
        root.at = answer["at"]
        own = call(trace_id=root.trace_id, **answer, **of_application)
        own.parent = root
        return [root, own, call(scope="thinkmeter.gateway", service="gateway", **answer, **of_gateway)]

    headers = {"task_type": "header", "task_id": "h"}
    spans = [
        *reports(0, task("a", tenant="app"), {}, headers),
        *reports(1, span(name="GET /"), {"tenant": "app", "attributes": {"thinkmeter.tag.a": "1"}}, headers),
        *reports(2, task("b", tenant="app"), {}, {"tenant": "fixed"}),
        *reports(3, span(name="GET /"), {}, {"tenant": "fixed", "attributes": {"thinkmeter.tag.b": "2"}}),
    ]
    for place in range(3)[::order]:
        service.send(*spans[place::3])
        service.calls()
    assert [pick(row, "task_type", "tenant", "tags", "reports") for row in service.calls()] == [
        ("review", "app", None, 2),
        ("header", "app", {"a": "1"}, 2),
        ("review", "fixed", None, 2),
        ("GET /", "fixed", {"b": "2"}, 2),
    ]
    assert [row["calls"] for row in service.get("tasks", task_type="GET /")["rows"]] == [1]


@pytest.mark.parametrize(
    ("of_application", "of_gateway", "finishes"),
    [
        ({"error_type": "APITimeoutError", "tenant": "a"}, {"finish_word": ["cancelled"], "tenant": "b"}, ["timeout"]),
        ({"error_type": "429", "tenant": "a"}, {"error_type": "429", "tenant": "b"}, ["error", "error"]),
        ({"error_type": "429"}, {"error_type": "429", "policy": "moved", "request_model": "other"}, ["error"]),
        ({"input_tokens": 7, "seconds": 1.2}, {"input_tokens": 7}, ["completed"]),
        ({"input_tokens": 7, "seconds": 1.3}, {"input_tokens": 7}, ["completed", "completed"]),
        ({"input_tokens": 7, "tenant": "a"}, {"input_tokens": 7, "tenant": "b"}, ["completed", "completed"]),
    ],
)
def test_reports_with_no_id_and_no_trace(service, of_application, of_gateway, finishes):
    unknown = {"input_tokens": None, "output_tokens": None}
    service.send(call(**unknown | of_application), call(scope="thinkmeter.gateway", **unknown | of_gateway))
    assert [row["finish"] for row in service.calls()] == finishes


def test_a_like_call_that_went_round_the_gateway_counts_too(instrumented, provider, books, tenant):
    provider.answer = lambda request: EMBEDDING
    with thinkmeter.task("direct", tenant=tenant):
        Script(EMBEDDING).openai().embeddings.create(model="house-model", input="a")
    instrumented.post("/openai/v1/embeddings", json=REQUEST, headers=naming(tenant=tenant))
    assert [row["reports"] for row in merged(books, tenant, 2)] == [1, 1]


@pytest.mark.usefixtures("instrumented")
@pytest.mark.parametrize("told", [("team", "user"), ("team",)])
def test_one_of_them_holds_a_call_to_its_limit(gateway, provider, books, tenant, told):
    labels = {"team": "thrifty", "user": tenant}
    headers = {name: labels[name] for name in told}
    wait_for(lambda: limits._keeper.has_been_answered)
    with thinkmeter.task("own", tenant=tenant, **labels):
        for number in (1, 2):
            # Until the two reports of the call before have met, it can count twice.
            wait_for(lambda: gateway.ask(**headers).status_code == 200, 20)
            merged(books, tenant, 2 * number)
        if "user" in told:
            assert gateway.ask(**headers).status_code == 402
        else:
            with pytest.raises(thinkmeter.BudgetExceeded):
                gateway.ask(**headers)
    assert [len(row["allowances"].split(",")) for row in books.calls(tenant=tenant)] == [1, 1]


def test_a_call_that_both_reserved_for_is_stored_under_both_allowances(service):
    answer = {"response_id": "resp_1"}
    service.send(
        call(scope="thinkmeter", allowances="a", **answer), call(scope="thinkmeter.gateway", allowances="b", **answer)
    )
    assert [row["allowances"] for row in service.calls()] == ["b,a"]


def test_a_call_that_another_instrumentation_reports_counts_once_under_the_headers_task(
    gateway, provider, books, tenant
):
    def ask(path, answer, has_traceparent=False, **reported):
        provider.answer = lambda request: answer
        root = span(at=time.time(), service="shop", name="POST /checkout")
        own = call(parent=root, service="shop", **reported)
        headers = KEY | naming(tenant=tenant, task_type="checkout", policy_version="7")
        headers |= {"traceparent": f"00-{own.trace_id.hex()}-{own.span_id.hex()}-01"} if has_traceparent else {}
        earlier = len(books.calls(tenant=tenant))
        gateway.http.post(path, json=REQUEST, headers=headers)
        # Not by this thread's clock, which a busy machine can hold up.
        ended_at = stored_calls(books, earlier + 1, tenant=tenant)[-1]["ended_at"]
        own.seconds = datetime.fromisoformat(ended_at).timestamp() + 0.01 - own.at
        books.send(root, own)

    ask("/openai/v1/responses", response(id=tenant, tokens=(1000, 1000, 600)), response_id=tenant)
    embedding = {"operation": "embeddings", "input_tokens": 7, "output_tokens": None}
    ask("/openai/v1/embeddings", EMBEDDING, **embedding)
    ask("/openai/v1/embeddings", EMBEDDING, has_traceparent=True, **embedding)
    wait_for(lambda: sum(row["reports"] for row in books.calls(tenant=tenant)) >= 6, 20)
    rows = books.calls(tenant=tenant)
    assert [pick(row, "service", "task_type", "policy_version", "reports") for row in rows] == [
        ("shop", "checkout", "7", 2)
    ] * 3
    assert_has(rows[0], reasoning_tokens=600, cost_usd="0.012")
    assert outcomes(books, tenant, 3) == [("success", 1)] * 3


def test_another_instrumentations_report_of_a_refusal_is_no_call(gateway, service):
    message = json.loads(gateway.ask(outcome="neither").text)["error"]["message"]
    failed = [call(failed=True, input_tokens=None, output_tokens=None) for _ in range(2)]
    request = ExportTraceServiceRequest.FromString(request_body(failed))
    for one, text in zip(request.resource_spans[0].scope_spans[0].spans, (f"402 {message}", "402 Pay"), strict=True):
        one.status.message = text
    service.http.post("/v1/traces", content=request.SerializeToString(), headers=PROTOBUF)
    assert [row["span_id"] for row in service.calls()] == [failed[1].span_id.hex()]
