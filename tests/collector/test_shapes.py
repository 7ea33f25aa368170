"""Records are read by their shape first. What has token counts and becomes no call is listed."""

import json
from dataclasses import replace

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from pydantic import ValidationError

from tests.support.emitters import stored_text
from tests.support.servers import PROTOBUF, free_port
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, logs_body, pick, request_body, span, task
from thinkmeter.pricing import PriceBook
from thinkmeter_analysis.quality.advice import advice_for
from thinkmeter_collector import otlp_protobuf
from thinkmeter_collector.calls import Terms
from thinkmeter_collector.dialects import _DIALECTS
from thinkmeter_collector.dialects.usage import usage_fields
from thinkmeter_collector.limits import FULL_LIMITS, InvalidSpan, Tally
from thinkmeter_collector.normalise import Normaliser
from thinkmeter_collector.unread import unread_among
from thinkmeter_schema.reads.coverage import COVERAGE
from thinkmeter_service.config import Config
from thinkmeter_service.otlp_grpc import start_grpc

LIST_PRICES = Terms(PriceBook(), 0, int(NOON * 2e6))


def rows_of(one, signal="traces"):
    body = request_body([one]) if signal == "traces" else logs_body([one])
    (group,) = otlp_protobuf.decode(body, Tally(FULL_LIMITS), signal)
    normaliser = Normaliser(group, signal, LIST_PRICES)
    rows = normaliser.rows(next(iter(group.records)))
    unread_among(normaliser.suspects, rows)
    return rows


def test_an_operation_of_litellms_own_with_finish_reasons_as_text(service):
    given = {"operation": "acompletion", "request_model": "gpt-5", "finish_word": '["length"]', "input_tokens": "10000"}
    service.send(call(scope="litellm", provider=None, **given))
    assert [pick(row, "provider", "finish", "cost_usd") for row in service.calls()] == [
        ("openai", "incomplete", "0.0225")
    ]


def test_openrouters_own_facts_stand_and_its_attempts_and_tests_are_no_calls(service):
    facts = {
        "span.type": "generation",
        "gen_ai.usage.total_cost": 0.0078,
        "gen_ai.usage.input_tokens.cached": 8000,
        "gen_ai.usage.output_tokens.reasoning": 600,
        "gen_ai.completion": '{"completion": "heron", "rawRequest": {"reasoning": {"effort": "high"}}}',
    }
    model = {"scope": "openrouter", "provider": "anthropic", "request_model": "anthropic/claude-sonnet-4.5"}
    first = call(facts, input_tokens=10_000, response_id="gen-1", **model)
    attempt = span(
        {"span.type": "span"}, parent=first, operation="chat", response_id="gen-1:attempt-0", scope="openrouter"
    )
    own_key = facts | {"trace.metadata.provider_responses": '[{"is_byok": true}]'}
    upstream = {"trace.metadata.openrouter_generation.byok_usage_inference": 0.1}
    service.send(first, attempt, call(facts, name="Test Generation", **model))
    service.send(call(own_key | upstream, at=NOON + 60, **model), call(own_key, at=NOON + 120, **model))
    first, with_upstream, fee_alone = service.calls()
    assert_has(first, provider="openrouter", cost_usd="0.0078", cost_source="reported", effort="high")
    assert_has(first, cache_read_tokens=8000, reasoning_tokens=600)
    assert (with_upstream["cost_usd"], fee_alone["cost_source"]) == ("0.1078", "list")
    assert service.get("quality")["unread"] == []


@pytest.mark.parametrize(
    ("system", "scope", "model", "provider", "cost_usd"),
    [
        ("strands-agents", "test", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock", 0.018),
        ("home-made-agents", "test", "gpt-5", "openai", 0.01125),
        ("crewai", "test", "openai/gpt-5", "openai", 0.01125),
        ("acme-agents", "acme.tracing", "claude-sonnet-4-5", "anthropic", 0.018),
        ("langchain", "test", "house-llama", "", None),
        ("my-host", "test", "gpt-5", "my-host", None),
    ],
)
def test_a_frameworks_name_is_not_a_provider(system, scope, model, provider, cost_usd):
    (row,) = rows_of(call(provider=None, system=system, scope=scope, request_model=model))
    assert (row.provider, row.cost_pico) == (provider, cost_usd and round(cost_usd * 1e12))


def test_litellms_cache_hits_are_told_from_free_models_and_from_streams():
    def role(hidden, **given):
        usual = {"model_id": "1", "cache_key": None, "response_cost": 0.1, "additional_headers": {}}
        usual |= {"litellm_model_name": None, "litellm_overhead_time_ms": None}
        attributes = {"hidden_params": json.dumps(usual | hidden), "litellm.model_group": "fast"}
        return rows_of(call(attributes | {"llm.request.type": "acompletion"}, scope="litellm", **given))[0].role

    free = {"cache_key": "k", "response_cost": 0, "litellm_model_name": "m"}
    assert [role(free), role({})] == ["cached", "cached"]
    assert [role(free | {"additional_headers": {"llm_provider-date": "x"}}), role({}, stream=True)] == ["call", "call"]


def test_a_tools_guess_is_used_only_without_a_better_cost():
    def cost(model, guess, scope="test"):
        (row,) = rows_of(call({"gen_ai.usage.cost": guess}, request_model=model, scope=scope))
        return row.cost_pico and row.cost_pico / 1e12, row.cost_source

    assert cost("gpt-5", 0.5) == (0.01125, "list")
    assert cost("unlisted", 0.5) == (0.5, "estimate")
    assert cost("unlisted", 0.0) == (None, "")
    # This sender knew what was cached, and does not pass that on.
    assert cost("gpt-5", 0.0105, "semantic_kernel.x") == (0.0105, "estimate")


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input": 100, "input_cached_tokens": 900, "output": 5, "output_reasoning_tokens": 45}, (1000, 900, 50, 45)),
        ({"input": 1000, "input_cached_tokens": 900, "output": 50, "total": 1050}, (1000, 900, 50, None)),
        ({"input": "100", "cache_read_input_tokens": 900, "output": 50, "input_priority": 100}, (1000, 900, 50, None)),
        ({"input_tokens": 900, "cache_read_input_tokens": 100, "output_tokens": 50}, (1000, 100, 50, None)),
        ({"promptTokenCount": 1000, "candidatesTokenCount": 5, "thoughtsTokenCount": 45}, (1000, 0, 50, 45)),
    ],
)
def test_each_shape_of_usage_gives_counts_that_include_their_parts(usage, expected):
    fields = usage_fields(usage)
    assert (
        tuple(map(fields.get, ("input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens"))) == expected
    )


def test_a_log_record_counts_once_over_http_and_grpc_and_is_one_call_with_its_span(service):
    around, parent = call(response_id="a"), span()
    beside = call(response_id="b", parent=parent, at=NOON + 10)
    events = [
        call(parent=around, name="heron", reasoning_tokens=400),
        call(response_id="b", parent=parent, at=NOON + 10.01),
        call({"prompt": "marmalade"}, at=NOON + 20, operation=None),
        span(name="Listening on 8080"),
    ]
    body = logs_body(events)
    service.store.run("RENAME TABLE spans TO away")
    assert service.http.post("/v1/logs", content=body, headers=PROTOBUF).status_code == 503
    service.store.run("RENAME TABLE away TO spans")
    service.log(*events)
    assert service.total("calls") == {"calls": 3}
    server = start_grpc(
        service.service.ingest, address := f"127.0.0.1:{free_port()}", lambda header: None, service.workspace.refusals
    )
    with grpc.insecure_channel(address) as channel:
        assert channel.unary_unary("/opentelemetry.proto.collector.logs.v1.LogsService/Export")(body) == b""
    server.stop(0)
    as_json = MessageToDict(ExportLogsServiceRequest.FromString(body))
    for event, group in zip(events, as_json["resourceLogs"], strict=True):
        ids = {"traceId": event.parent.trace_id.hex(), "spanId": event.parent.span_id.hex()} if event.parent else {}
        group["scopeLogs"][0]["logRecords"][0] |= ids
    assert service.http.post("/v1/logs", json=as_json).json() == {}
    service.send(around, beside)
    assert [pick(row, "reports", "latency_ms", "reasoning_tokens", "cost_usd") for row in service.calls()] == [
        (2, 1000, 400, "0.012"),
        (2, 1000, None, "0.012"),
        (1, None, None, "0.012"),
    ]
    assert [text for text in ("heron", "marmalade", "Listening") if text in stored_text(service)] == []


def test_log_records_that_differ_only_in_their_body_or_their_resource_are_different_calls():
    first = call(name={"request": {"id": 1}})
    others = (replace(first, name={"request": {"id": 2}}), replace(first, service="replica"))
    assert len({rows_of(one, "logs")[0].span_id for one in (first, first, *others)}) == 3


def test_codex_calls_go_to_the_prompt_before_them_whatever_the_order_of_arrival(service):
    def event(second, name, **attributes):
        attributes = {key.replace("__", "."): value for key, value in attributes.items()}
        shared = {
            "event.name": f"codex.{name}",
            "conversation.id": "c",
            "model": "gpt-5",
            "user.email": "dev@example.com",
        }
        return span(shared | attributes, at=NOON + second, seconds=0, scope="codex_otel.log_only")

    def answer(second):
        return event(
            second, "sse_event", event__kind="response.completed", input_token_count="8", output_token_count="2"
        )

    def request(second):
        return event(second, "api_request", duration_ms="500", http__response__status_code=200, attempt=0)

    interrupted = request(5)
    events = [
        event(0, "user_prompt"),
        request(1),
        answer(3),
        interrupted,
        event(9, "user_prompt"),
        request(10),
        answer(14),
    ]
    for share in (events[::-2], events[1::2]):
        service.log(*share)
        rows = service.calls()
    assert [pick(row, "finish", "latency_ms", "cost_usd") for row in rows] == [
        ("completed", 2500, "0.00003"),
        ("cancelled", 500, None),
        ("completed", 4500, "0.00003"),
    ]
    assert rows[0]["task_id"] == rows[1]["task_id"] != rows[2]["task_id"]
    assert service.rows("tasks", group_by="task_type,user") == [
        {"task_type": "codex", "user": "dev@example.com", "tasks": 2}
    ]


def test_counts_that_become_no_call_are_listed_by_their_names_alone(service):
    own = span({"acme.llm": "heron", "acme.tokens_in": "12", "acme.message.0.text": "a", "acme.message.1.text": "b"})
    without_model = span(operation="think", input_tokens=5)
    lone_agent, agent = (span(operation="invoke_agent", input_tokens=1000, scope="agents") for _ in range(2))
    harmless = span({"max_tokens": 5, "auth.token": "secret", "time_to_first_token": 3, "text": "input_tokens are"})
    service.send(own, own, replace(own, span_id=b"12345678"), without_model, lone_agent, agent, harmless)
    service.send(call(parent=agent))
    service.log(*[span(name={"usage": {"prompt_tokens": 7}}, scope="logger")] * 2)
    found = [
        pick(row, "instrumentation", "signal", "records", "attributes") for row in service.get("quality")["unread"]
    ]
    counted = ["gen_ai.operation.name", "gen_ai.usage.input_tokens"]
    assert found == [
        ("test", "traces", 2, ["acme.llm", "acme.message.*.text", "acme.tokens_in"]),
        ("agents", "traces", 1, counted),
        ("logger logs", "logs", 1, ["body", "body.usage", "body.usage.prompt_tokens"]),
        ("test", "traces", 1, counted),
    ]
    assert service.get("quality", service="other")["unread"] == []
    assert "heron" not in stored_text(service)


def test_the_config_maps_a_users_attributes_for_all_sources_or_for_one(serve):
    for_all = {"attributes": {"tenant": ["org", "meta.org.id"], "team": "squad"}, "tags": {"plan": "meta.plan"}}
    counts = {"model": "llm", "provider": "vendor", "input_tokens": "in", "output_tokens": "out"}
    for_one = {"service": "legacy", "attributes": counts | {"tenant": "customer", "task_id": "job", "user": "customer"}}
    service = serve(prices=TEST_PRICES, sources=[for_all, for_one])
    root = span({"org": "acme"}, name="request", at=NOON + 3)
    agent = span(parent=root, operation="invoke_agent", agent="writer")
    legacy = {
        "llm": "house-model",
        "vendor": "openai",
        "in": "1000",
        "out": 1000,
        "job": 7,
        "customer": "c",
        "org": "x",
    }
    service.send(
        call({"meta": "{'org': {'id': 'initech'}, 'plan': 'pro'}", "squad": "red", "customer": "no"}),
        span({"meta": r"{'org': {'id': 'half a pair \ud83d'}}"}),
        call({"org": "ignored"}, tenant="own", at=NOON + 1),
        span(legacy, service="legacy", at=NOON + 2),
        *(root, agent, call(parent=agent, at=NOON + 3)),
    )
    assert [pick(row, "tenant", "team", "user", "task_type", "tags", "cost_usd") for row in service.calls()] == [
        ("initech", "red", None, None, {"plan": "pro"}, "0.012"),
        ("own", None, None, None, None, "0.012"),
        ("c", None, "c", "legacy", None, "0.012"),
        ("acme", None, None, "writer", None, "0.012"),
    ]
    with pytest.raises(ValidationError, match="tenant"):
        Config.model_validate({"sources": [{"attributes": {"tennant": "org"}}]})


def test_only_applications_in_python_are_told_to_add_our_library():
    others = ("@opentelemetry/instrumentation-openai", "com.anthropic.claude_code.events", "codex_otel.log_only")
    others += ("gemini-cli", "litellm", "openrouter", "import.plain", "gen_ai", "io.example.java")
    assert [
        (gap, name) for gap in COVERAGE for name in others if "thinkmeter.instrument" in advice_for(gap, name)
    ] == []
    assert "thinkmeter.instrument()" in advice_for("effort_coverage", "openinference.instrumentation.openai")


_KEYS = st.sampled_from(["input", "total", "usage", "prompt_tokens", "input_tokens", "choices", "type", "text", "id"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 10**12) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)
_WORDS = ("api_request", "codex.api_request", "codex.sse_event", "gemini_cli.api_response", "generation", "NaN", "")
_VALUES = st.sampled_from(_WORDS) | st.integers(-1, 2**40) | st.floats() | st.booleans() | _JSON.map(json.dumps)


@given(st.data(), st.sampled_from([dialect for dialect in _DIALECTS if dialect.attributes]))
def test_any_values_under_a_dialects_names_give_rows_that_can_be_stored_or_a_clear_refusal(data, dialect):
    attributes = data.draw(st.dictionaries(st.sampled_from(sorted(dialect.attributes)), _VALUES, max_size=8))
    for signal in ("traces", "logs"):
        try:
            rows = rows_of(call(attributes, scope=dialect.scope, parent=task("1")), signal)
        except InvalidSpan as fault:
            assert str(fault)
            continue
        for row in rows:
            assert 0 <= (row.input_tokens or 0) < 2**32 and 0 <= (row.output_tokens or 0) < 2**32
            assert (row.cost_pico or 0) >= 0
