"""Units, surcharges, turns and operations, from the SDK or a span to the figures, the task's page and Data quality."""

from decimal import Decimal

import httpx2
import pytest

import thinkmeter
from tests.support.providers import HELLO, Script, candidate, chunk, completion, message, message_events, response, sse
from tests.support.replays import anthropic_bedrock
from tests.support.servers import PROTOBUF
from tests.support.spans import NOON, TEST_PRICES, call, pick, request_body, task
from thinkmeter_analysis.finance.repricing import price_unpriced
from thinkmeter_dashboards.frame import render

COST = ("cost_usd", "cost_source")


def claude(usage, model="claude-sonnet-4-6", **fields):
    answer = message(usage) | {"model": model} | fields
    Script(answer).anthropic().messages.create(model=model, max_tokens=9, messages=HELLO)


def gemini(model, usage, **of_candidate):
    answer = candidate(0, 0) | {"modelVersion": model, "usageMetadata": usage}
    answer["candidates"][0] |= of_candidate
    with Script(answer).gemini() as client:
        client.models.generate_content(model=model, contents="x")


def run(kind, tokens_in, tokens_out, model=None):
    return {"type": kind, "input_tokens": tokens_in, "output_tokens": tokens_out, "model": model}


def test_cases_23_to_30(recording):
    image = [{"modality": "IMAGE", "tokenCount": 1120}]
    gemini(
        "gemini-3-pro-image-preview",
        {"promptTokenCount": 100, "candidatesTokenCount": 1120, "candidatesTokensDetails": image},
    )
    halves = {"audio_tokens": 1000, "text_tokens": 100}
    usage = {
        "prompt_tokens": 1100,
        "completion_tokens": 1100,
        "prompt_tokens_details": halves,
        "completion_tokens_details": halves,
    }
    Script(completion(usage, model="gpt-audio")).openai().chat.completions.create(model="gpt-audio", messages=HELLO)
    claude({"input_tokens": 10_000, "output_tokens": 1000, "inference_geo": "us"})
    for model in ("gemini-3-flash-preview", "gemini-2.5-flash"):
        gemini(model, {"promptTokenCount": 1}, groundingMetadata={"webSearchQueries": ["a", "b", "a"]})
    claude(
        {
            "input_tokens": 412,
            "output_tokens": 264,
            "iterations": [run("fallback_message", 412, 264, "claude-sonnet-4-6")],
        }
    )
    failed = completion(None, "")
    failed["choices"][0]["native_finish_reason"] = "network_error"
    Script(failed).openai(base_url="https://openrouter.ai/api/v1").chat.completions.create(model="m", messages=HELLO)
    events = sse(chunk("ok", model="gpt-5"), chunk(usage={"prompt_tokens": 1, "completion_tokens": 1}), "[DONE]")
    for reads in ([b"".join(events)], events):
        list(Script(reads).openai().chat.completions.create(model="gpt-5", messages=HELLO, stream=True))
    answer = message({"input_tokens": 1000, "output_tokens": 1000}) | {"model": "claude-sonnet-4-5-20250929"}
    model = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
    anthropic_bedrock(Script(answer)).messages.create(model=model, max_tokens=1000, messages=HELLO)

    image, audio, us, gemini_3, gemini_2, fallback, failure, one_read, three_reads, bedrock = recording.recorded()
    assert [pick(row, *COST) for row in (image, audio, us, bedrock)] == [
        ("0.1346", "list"),
        ("0.09725", "list"),
        ("0.0495", "list"),
        ("0.018", "list"),
    ]
    assert (gemini_3["fee_cost_usd"], gemini_2["fee_cost_usd"]) == ("0.028", "0.035")
    assert pick(fallback, "input_tokens", "output_tokens") == (412, 264)
    assert [row["finish"] for row in (failure, one_read, three_reads)] == ["error", "completed", "completed"]


def refusal(category):
    return {"content": [], "stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}}


def fallback_block(category):
    models = {"from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-4-8"}}
    return {"type": "fallback", **models, "trigger": {"type": "refusal", "category": category}}


def test_what_anthropic_bills(recording):
    """Per million, in and out: Fable 5 $10 and $50, Opus 4.8 $5 and $25, Sonnet 4.5 $3 and $15, or $6 and $22.50."""
    for category, tokens_out in (("cyber", 0), (None, 0), ("bio", 0), ("cyber", 100)):
        claude({"input_tokens": 1000, "output_tokens": tokens_out}, "claude-fable-5", **refusal(category))
    served = run("fallback_message", 1000, 200, "claude-opus-4-8")
    for category, tokens_out in (("cyber", 0), ("bio", 0), ("cyber", 100)):
        usage = served | {"iterations": [run("message", 2000, tokens_out, "claude-fable-5"), served]}
        claude(usage, "claude-opus-4-8", content=[fallback_block(category), {"type": "text", "text": "ok"}])
    # In a stream that changes model midway, the first event names the model that was asked for.
    events = message_events(2000, 200)
    events[0]["message"]["model"], events[-2]["usage"] = "claude-fable-5", usage
    events.insert(-2, {"type": "content_block_start", "index": 1, "content_block": fallback_block("cyber")})
    list(
        Script(sse(*events))
        .anthropic()
        .messages.create(model="claude-fable-5", max_tokens=9, messages=HELLO, stream=True)
    )
    for advisor in ("claude-opus-4-8", "claude-unreleased"):
        runs = [run("message", 1000, 100), run("advisor_message", 2000, 400, advisor), run("message", 1000, 100)]
        claude({"input_tokens": 2000, "output_tokens": 200, "iterations": runs}, "claude-sonnet-4-5")
    loop = {"input_tokens": 300_000, "output_tokens": 2000, "server_tool_use": {"web_search_requests": 1}}
    for sizes in ((150_000, 150_000), (50_000, 250_000), ()):
        claude(loop | {"iterations": [run("message", size, 1000) for size in sizes]}, "claude-sonnet-4-5")
    assert [pick(row, *COST, "unpriced_parts") for row in recording.recorded()] == [
        *[("0", "list", None)] * 2,
        ("0.01", "list", None),
        ("0.015", "list", None),
        # The answer, and then the refused attempt where it is billed.
        ("0.01", "list", None),
        ("0.03", "list", None),
        *[("0.035", "list", None)] * 2,
        ("0.029", "list", None),
        ("0.009", "estimate", ["other_model"]),
        # Each prompt of the loop has its own rates. The search is $0.01.
        ("0.94", "list", None),
        ("1.6975", "list", None),
        ("1.855", "estimate", ["long_context"]),
    ]


def test_tools_and_the_arithmetic_on_a_tasks_page(recording):
    drawn = {"input_tokens": 100, "output_tokens": 1000, "output_tokens_details": {"image_tokens": 1000}}
    items = [{"type": "image_generation_call", "result": "AA"}, {"type": "code_interpreter_call", "container_id": "c"}]
    tools = {"tools": [{"type": "image_generation", "model": "gpt-image-1"}], "tool_usage": {"image_gen": drawn}}
    code = [{"type": "server_tool_use", "name": "bash_code_execution", "id": "s", "input": {}}]
    with thinkmeter.task("advert", id="1"):
        Script(response(model="gpt-5", output=items, **tools)).openai().responses.create(model="gpt-5", input="x")
        claude({"input_tokens": 10_000, "output_tokens": 1000, "inference_geo": "us"})
        url = "https://api.openai.com/v1/audio/transcriptions"
        httpx2.Client(transport=Script({"usage": {"type": "duration", "seconds": 90}})).post(
            url, json={"model": "whisper-1"}
        )
        for tool in ("code_execution_20260120", "web_search_20260209"):
            client = Script(message({"input_tokens": 0, "output_tokens": 0}) | {"content": code}).anthropic()
            client.messages.create(model="house-model", max_tokens=9, messages=HELLO, tools=[{"type": tool}])
    assert [pick(row, *COST, "unpriced_parts") for row in recording.recorded()] == [
        # $0.01125 for GPT-5, and the image model's 100 tokens at $5 and 1,000 at $40.
        ("0.05175", "estimate", ["containers"]),
        ("0.0495", "list", None),
        ("0.009", "list", None),
        ("0", "estimate", ["code_executions"]),
        ("0", "contract", None),
    ]
    for audited in recording.get("exports/task", id="1")["calls"]:
        assert sum(Decimal(line["cost_usd"]) for line in audited["cost_lines"]) == Decimal(audited["cost_usd"])
    page = str(render(recording.workspace, "task", "id=1"))
    for line in (
        "1,000 visible output of gpt-image-1 × $40/M = $0.04",
        "Source: estimate",
        "no price for containers",
        "10,000 input × $3.3/M = $0.033",
        "Token rates include ×1.1 for the region us",
        "90 audio seconds × $0.36/hour = $0.009",
    ):
        assert line in page
    estimates = recording.get("quality")["estimates"]
    assert [pick(row, "model", "reason", "calls", "cost_usd") for row in estimates] == [
        ("gpt-5", "no price for containers", 1, "0.05175"),
        ("house-model", "no price for code executions", 1, "0"),
    ]


def test_what_other_instrumentation_can_and_cannot_tell(service):
    gpt_5, sonnet = {"request_model": "gpt-5"}, {"provider": "anthropic", "request_model": "claude-sonnet-4-6"}
    refused = sonnet | {"finish_word": ["refusal"], "output_tokens": 0}
    calls = [
        call({"gen_ai.usage.audio.output_tokens": 1000}, request_model="gpt-audio"),
        call(request_model="gpt-audio"),
        call(scope="@opentelemetry/instrumentation-openai", **gpt_5),
        call(scope="opentelemetry.instrumentation.openai.v1", cache_read_tokens=0, **gpt_5),
        call(region="US", **sonnet),
        call(scope="com.anthropic.sdk.python", refusal_category="cyber", **refused),
        call(**refused),
    ]
    for place, one in enumerate(calls):
        one.at += place
    service.send(*calls)
    assert [pick(row, *COST, "unpriced_parts") for row in service.calls()] == [
        ("0.0665", "list", None),
        ("0.0125", "estimate", ["modalities"]),
        ("0.01125", "estimate", ["caching"]),
        ("0.01125", "list", None),
        ("0.0198", "list", None),
        ("0", "list", None),
        ("0.003", "estimate", ["refusal"]),
    ]
    wrong = [call({"thinkmeter.usage.images": -1}), call(turns="{}"), call(turns='[{"input_tokens": -5}]')]
    answer = service.http.post("/v1/traces", content=request_body(wrong), headers=PROTOBUF)
    assert b"images is not a number" in answer.content
    assert service.total("calls") == {"calls": len(calls)}


def test_a_report_with_units_outranks_one_with_empty_counts(service):
    outer = call(request_model="tts-1", input_tokens=0, output_tokens=0)
    ours = {"operation": "speech", "request_model": "tts-1", "input_tokens": None, "output_tokens": None}
    service.send(outer, call({"thinkmeter.usage.input_characters": 1000}, parent=outer, scope="thinkmeter", **ours))
    assert [pick(row, "operation", "cost_usd") for row in service.calls()] == [("speech", "0.015")]


def test_a_model_that_is_billed_by_the_image_is_priced_once_it_has_a_price(serve):
    first = serve()
    picture = {
        "operation": "image_generation",
        "request_model": "dall-e-3",
        "input_tokens": None,
        "output_tokens": None,
    }
    first.send(call({"thinkmeter.usage.images": 3}, **picture))
    (unpriced,) = first.get("unpriced")["rows"]
    assert 'model = "dall-e-3"\nimages_kcount = ""' in unpriced["config"]
    first.close()
    second = serve(first.store.database, prices=[{"provider": "openai", "model": "dall-e-3", "images_kcount": 40}])
    price_unpriced(second.workspace)
    assert second.total("cost_usd,fee_cost_usd,unpriced_calls") == {
        "cost_usd": "0.12",
        "fee_cost_usd": "0.12",
        "unpriced_calls": 0,
    }


@pytest.mark.parametrize("period", [{}, {"from_": "2026-11-10T11:00:00Z", "to": "2026-11-10T13:00:00Z"}])
def test_calls_without_text_are_in_every_cost_and_out_of_the_reasoning_metrics(serve, period):
    """From the daily totals, and from single calls."""
    service, parent = serve(prices=TEST_PRICES), task("1")
    others = [
        call(parent=parent, operation=name, seconds=60, reasoning_tokens=0, has_output=False, effort="high")
        for name in ("embeddings", "image_generation", "speech")
    ]
    thinking = {"parent": parent, "at": NOON + 1, "effort": "high", "seconds": 2}
    chats = [
        call(reasoning_tokens=1000, finish_word=["length"], operation="generate_content", **thinking),
        call(reasoning_tokens=500, **thinking),
        # The host showed reasoning, and counted none.
        call(flags="reasoning_in_content", has_output=False, **thinking),
        call(has_output=True, **thinking),
    ]
    service.send(parent, *others, *chats)
    expected = {"reasoning_token_ratio": 0.75, "empty_visible_output_rate": 0.5, "incomplete_rate": 0.25}
    expected |= {"effort_coverage": 1, "reasoning_coverage": 0.5, "calls": 7, "cost_usd": "0.084"}
    assert service.total(",".join(expected), **period) == expected
    assert service.rows("p95_latency_by_effort", **period) == [
        {"level": "high", "p95_latency_by_effort": pytest.approx(2000, 0.01)}
    ]
    by_operation = service.rows("calls,tasks,p50_latency_ms", group_by="operation", **period)
    assert [pick(row, "operation", "calls", "tasks", "p50_latency_ms") for row in by_operation] == [
        ("chat", 4, 1, pytest.approx(2000, 0.01)),
        *((name, 1, 0, pytest.approx(60_000, 0.01)) for name in ("embeddings", "image_generation", "speech")),
    ]
    # The task goes with its first call for text, so that the advisor and comparisons see its level.
    assert service.rows("tasks", group_by="level", **period) == [{"level": "high", "tasks": 1}]
