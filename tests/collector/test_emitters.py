"""Real exports of gateways, frameworks and coding agents."""

import random
from decimal import Decimal

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.emitters import CONTENT, EMITTERS, FRAMEWORKS, exports, post, scenarios, stored_text
from tests.support.spans import needs_shared_data

COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
FIELDS = ("provider", *COUNTS, "effort", "finish", "visible_output", "user")
ROUNDS = 6


def deliver(service, folder, seed):
    """Without a seed, as they were sent and then all again. With one, in a random order over several rounds."""
    requests = [
        request
        for name, scenario in scenarios(folder).items()
        for file in scenario["files"]
        for request in exports(folder / file, name, one_at_a_time=seed is not None)
    ]
    if seed is not None:
        random.Random(seed).shuffle(requests)
    for share in [requests] * 2 if seed is None else [requests[start::ROUNDS] for start in range(ROUNDS)]:
        accept = service.service.ingest.accept
        receipts = [
            accept(body if isinstance(body, bytes) else body.encode(), signal=signal, is_json="json" in form)
            for signal, form, body in share
        ]
        assert [receipt.message for receipt in receipts if receipt.stored.result() or receipt.message] == []
        service.service.settler.catch_up()
    rows = service.calls()
    for row in rows:
        row.update(visible_output=row["has_output"], effort=row["effort"] or row["thinking_level"])
    assert [text for text in CONTENT if text in stored_text(service)] == []
    return {name: [row for row in rows if row["service"] == name] for name in scenarios(folder)}


def differences(scenario, rows):
    if len(rows) != len(scenario["calls"]):
        return [("calls", len(rows), len(scenario["calls"]))]
    wrong = []
    for row, call in zip(rows, scenario["calls"], strict=True):
        lost = scenario["not_in_span"] + call.get("not_in_span", [])
        wrong += [
            (name, row[name], call[name]) for name in FIELDS if row[name] != (None if name in lost else call[name])
        ]
        if row["model"] not in (call["model"], call["request_model"]):
            wrong.append(("model", row["model"]))
    return wrong


@needs_shared_data
@pytest.mark.parametrize("seed", [None, 1, 2])
def test_every_scenario_gives_its_calls_and_all_that_can_be_recovered(service, seed):
    rows = deliver(service, EMITTERS, seed)
    found = {name: differences(scenario, rows[name]) for name, scenario in scenarios(EMITTERS).items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}
    assert rows["litellm/normal"][0]["model"] == "claude-sonnet-4-6"
    assert rows["litellm/cutoff"][0]["model"] == "gpt-5-mini-2025-08-07"
    assert [row["attempt"] for row in rows["codex/retry"]] == [2]
    for name, scenario in scenarios(EMITTERS).items():
        agent = name.partition("/")[0]
        if agent in ("claude-code", "codex", "gemini-cli"):
            (task,) = {(row["task_type"], bool(row["task_id"]), row["task_id"]) for row in rows[name]}
            assert task[:2] == (agent, True)
        if "app_in_front" in name:
            assert (rows[name][0]["task_type"], rows[name][0]["reports"]) == ("task", 2)
        # Claude Code and LiteLLM work their costs out from price lists of their own.
        for row, call in zip(rows[name], scenario["calls"], strict=True):
            if call["stated_cost_usd"]:
                assert (Decimal(row["cost_usd"]), row["cost_source"]) == (
                    round(Decimal(call["stated_cost_usd"]), 10),
                    "list",
                )
    assert service.get("quality")["unread"] == []


# What each framework's export leaves out. All else must be as the mock served it.
LEFT_OUT = {
    **dict.fromkeys(("agent-framework", "logfire/openai-chat", "logfire/openai-responses", "mastra"), "effort"),
    "agno-openinference": "reasoning_tokens finish",
    "haystack/agent": "calls",
    "haystack/agent-content": "effort",
    "langchain-openllmetry": "reasoning_tokens effort",
    "langfuse-langchain": "effort finish",
    "langsmith/chat-hidden": "finish",
    "llamaindex-openinference/agent": "effort",
    "llamaindex-openinference/agent-stream": f"effort {' '.join(COUNTS)}",
    "mlflow/openai-semconv": "reasoning_tokens",
    "smolagents-openinference": "cache_read_tokens reasoning_tokens finish",
    "semantic-kernel": "cache_read_tokens reasoning_tokens",
}


@pytest.mark.parametrize("seed", [None, 1])
def test_every_recorded_framework_gives_its_calls(service, seed):
    rows, wrong = deliver(service, FRAMEWORKS, seed), {}
    for name, scenario in scenarios(FRAMEWORKS).items():
        lost = LEFT_OUT.get(name, LEFT_OUT.get(name.partition("/")[0], "")).split()
        calls = [] if "calls" in lost else scenario["calls"]
        if len(rows[name]) != len(calls):
            wrong[name] = len(rows[name])
        for row, call in zip(rows[name], calls, strict=False):
            for field in ("provider", *COUNTS, "effort", "finish"):
                if (row[field] or None) != (None if field in lost else call[field] or None):
                    wrong[name, field] = row[field], call[field]
    assert wrong == {}
    assert service.get("quality")["unread"] == []


def test_a_langsmith_run_that_failed_and_kept_the_status_ok(service):
    request = ExportTraceServiceRequest.FromString((FRAMEWORKS / "langsmith/error-429.traces.pb").read_bytes())
    request.resource_spans[0].scope_spans[0].spans[0].status.code = 1
    post(service, "traces", "application/x-protobuf", request.SerializeToString())
    assert [(row["finish"], row["http_status"], row["cost_usd"]) for row in service.calls()] == [("error", 429, "0")]


def test_langsmith_gives_the_providers_id_and_model_and_the_user(service):
    for name in ("chat-cutoff", "wrap-openai-responses"):
        post(service, *exports(FRAMEWORKS / f"langsmith/{name}.traces.pb", name)[0])
    cut_off, wrapped = service.calls()
    # 2,177 uncached tokens at $0.25, 7,067 cached at $0.025 and 800 of output at $2, for each million.
    assert (cut_off["model"], cut_off["waste"], cut_off["cost_usd"]) == (
        "gpt-5-mini-2025-08-07",
        "empty",
        "0.002320925",
    )
    assert cut_off["response_id"] == "chatcmpl-0484f7200058bd8677e9"
    assert (wrapped["user"], wrapped["task_type"]) == ("user-17", "audit")
