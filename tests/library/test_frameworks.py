"""Frameworks, each in a process of its own, against a local provider. Every call has 1,000 tokens in and out."""

import json
import time

import pytest

from tests.support import providers
from tests.support.providers import JSON, SSE, chunk, converse_events, response, sse
from tests.support.servers import local_server
from tests.support.spans import TEST_PRICES, call, pick

USAGE = {"prompt_tokens": 1000, "completion_tokens": 1000, "total_tokens": 2000}
TOOL_CALL = {"type": "function_call", "id": "f", "call_id": "f", "name": "look_up", "arguments": "{}"}
SETTINGS = {
    **dict.fromkeys(("OPENAI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "key"),
    **dict.fromkeys(("AWS_DEFAULT_REGION", "AWS_REGION_NAME"), "us-east-1"),
    # So that nothing but the local provider is reached.
    **dict.fromkeys(("LITELLM_LOCAL_MODEL_COST_MAP", "OPENAI_AGENTS_DISABLE_TRACING"), "True"),
    **dict.fromkeys(("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "AWS_EC2_METADATA_DISABLED", "HF_HUB_OFFLINE"), "True"),
}


def respond(handler, body):
    request = json.loads(body)
    if handler.path.endswith("/converse-stream"):
        return 200, {"content-type": "application/vnd.amazon.eventstream"}, converse_events()
    if handler.path.endswith("/converse"):
        answer, events = providers.CONVERSE_ANSWER, []
    elif handler.path.endswith("/responses"):
        answer = response() if b"function_call_output" in body else response(output=[TOOL_CALL])
        answer["usage"] |= {"total_tokens": 2000, "input_tokens_details": {"cached_tokens": 0}}
        events = [{"type": "response.completed", "response": answer, "sequence_number": 0}]
    else:
        answer = providers.completion(USAGE)
        events = [chunk("ok"), chunk(finish="stop"), chunk(choices=[], usage=USAGE), "[DONE]"]
    return (200, SSE, sse(*events)) if request.get("stream") else (200, JSON, json.dumps(answer).encode())


@pytest.mark.parametrize(
    ("framework", "calls", "refusals"),
    [
        ("langchain", {"a": 3, "b": 3}, 2),
        ("langgraph", {"a": 4, "b": 4}, 0),
        ("litellm", {"a": 4, "b": 2}, 7),
        ("agents", {"a": 4, "b": 8}, 1),
        ("aiobotocore", {"a": 2, "b": 4}, 1),
    ],
)
def test_each_call_is_stored_whole_under_its_tenant_or_refused_once(
    programs, serve, midday_zone, framework, calls, refusals
):
    budget = {"tenant": "spent", "daily_usd": "0.01", "on_limit": "refuse"}
    programs.service = service = serve(prices=TEST_PRICES, budgets=[budget], timezone=midday_zone)
    service.send(call(tenant="spent", at=time.time() - 1))
    # Limits go by settled calls, and wait only 2 s for a round.
    assert len(service.calls()) == 1
    programs.environment["THINKMETER_ENDPOINT"] = service.url
    with local_server(respond) as url:
        assert programs.start("python", "frameworks.py", framework, OPENAI_BASE_URL=url, **SETTINGS).wait() == 0
    assert programs.calls_by() == calls
    assert service.get("limits")["rows"][0]["refused_calls"] == refusals
    rows = programs.service.calls(service=programs.name)
    assert {pick(row, "finish", "input_tokens", "output_tokens", "has_output") for row in rows} == {
        ("completed", 1000, 1000, True)
    }
