"""The real SDKs for Node give all five headline metrics through the gateway."""

import json
import subprocess
import time

import pytest

from tests.support.gateways import NODE, NODE_PROGRAMS, needs_node_packages, new_name
from tests.support.providers import candidate, message, response, sse
from tests.support.servers import wait_for

pytestmark = needs_node_packages
# Output tokens, and how many of them are reasoning. Each call has 1,000 of input.
TOKENS = {"answer": (1000, 600), "run out": (4000, 4000), "decline": (1000, 200)}
THINKING_S = 0.4


def of_openai(prompt):
    fields = {"id": new_name("resp"), "created_at": 1, "tokens": (1000, *TOKENS[prompt])}
    if prompt == "answer":
        return response(**fields)
    created = {"type": "response.created", "response": response(None, "in_progress", **fields | {"tokens": None})}
    last = response(None, "incomplete", **fields)
    if prompt == "decline":
        last["incomplete_details"] = {"reason": "content_filter"}
    return sse(created, {"type": "response.incomplete", "response": last})


def of_anthropic(prompt):
    output, thinking = TOKENS[prompt]
    usage = {"output_tokens": output, "output_tokens_details": {"thinking_tokens": thinking}}
    if prompt == "answer":
        return message({"input_tokens": 1000, **usage}) | {"id": new_name("msg")}
    opening = message({"input_tokens": 1000, "output_tokens": 1}, None, None) | {"id": new_name("msg")}
    return sse(
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "usage": usage}
        | {"delta": {"stop_reason": "max_tokens" if prompt == "run out" else "refusal"}},
        {"type": "message_stop"},
    )


def of_gemini(prompt):
    output, thinking = TOKENS[prompt]
    finish = {"answer": "STOP", "run out": "MAX_TOKENS", "decline": "SAFETY"}[prompt]
    answer = candidate(1000, output - thinking, thinking, finish)
    if prompt == "answer":
        return answer
    answer["candidates"][0]["content"]["parts"] = []
    return sse(answer)


@pytest.mark.parametrize(
    ("sdk", "answer_to", "endings"),
    [
        ("openai", of_openai, ["incomplete", "incomplete"]),
        ("anthropic", of_anthropic, ["max_tokens", "refusal"]),
        ("ai-openai", of_openai, ["length", "content-filter"]),
        ("ai-anthropic", of_anthropic, ["length", "content-filter"]),
        ("ai-google", of_gemini, ["length", "content-filter"]),
    ],
)
def test_an_answer_a_cut_off_stream_and_two_refusals(gateway, provider, books, tenant, sdk, answer_to, endings):
    def answer(request):
        prompt = next(prompt for prompt in TOKENS if f'"{prompt}"'.encode() in request.body)
        time.sleep(THINKING_S if prompt == "run out" else 0)
        return answer_to(prompt)

    provider.answer = answer
    began_s = time.time()
    done = subprocess.run([NODE, "app.js", gateway.url, sdk, tenant], cwd=NODE_PROGRAMS, env={}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    # The call that the budget refused was neither sent on nor tried again.
    assert json.loads(done.stdout.splitlines()[-1]) == {"got": ["ok", *endings, [402, True]], "requests": 4}
    assert len(provider.requests) == 3
    wait_for(lambda: books.total("finished_tasks", tenant=tenant)["finished_tasks"] == 3, 20)
    # 3,000 tokens at $2 a million and 6,000 at $10, for one success.
    assert books.total("reasoning_token_ratio,empty_visible_output_rate,cost_per_successful_task", tenant=tenant) == {
        "reasoning_token_ratio": pytest.approx(4800 / 6000),
        "empty_visible_output_rate": pytest.approx(2 / 3),
        "cost_per_successful_task": "0.066",
    }
    by_policy = books.rows("incomplete_rate_by_policy", tenant=tenant)
    assert {row["policy_version"]: row["incomplete_rate_by_policy"] for row in by_policy} == {"1": 0.5, "2": 1}
    by_effort = {
        row["level"]: row["p95_latency_by_effort"] for row in books.rows("p95_latency_by_effort", tenant=tenant)
    }
    assert by_effort.keys() == {"low", "high"}
    assert 0.98 * THINKING_S < by_effort["high"] / 1000 < time.time() - began_s
