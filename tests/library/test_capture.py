"""The real SDKs, with answers that other tools got wrong. Prices are in tests/support/spans.py."""

import asyncio
import gc
import gzip
import json
import logging
import pickle
import time
import tracemalloc

import httpx
import httpx2
import openai
import pydantic
import pytest
import requests
from google import genai
from hypothesis import given
from hypothesis import strategies as st

import thinkmeter
from tests.support.providers import (
    HELLO,
    JSON,
    SSE,
    Script,
    candidate,
    chunk,
    completion,
    message,
    message_events,
    response,
    sse,
)
from tests.support.servers import local_server
from tests.support.spans import assert_has, pick
from thinkmeter import faults
from thinkmeter.call import Call
from thinkmeter.capture.apis.chat import ChatReader
from thinkmeter.capture.framing import Answer

CLAUDE = {"model": "house-model", "max_tokens": 4096, "messages": HELLO}
CHAT = {"model": "house-model", "messages": HELLO}


def test_a_call_has_its_settings_and_its_answer(recording):
    answer = response(tokens=(1000, 2000, 1200), model="house-model-2026-09-01", service_tier="flex")
    served = httpx2.Response(
        200, json=answer | {"reasoning": {"effort": "medium"}}, headers={"openai-project": "proj_1"}
    )
    with thinkmeter.task("review", id="case-17", tenant="acme", policy_version="3"):
        Script(served).openai().responses.create(
            model="house-model",
            reasoning={"effort": "high"},
            max_output_tokens=4000,
            service_tier="priority",
            input="x",
        )
    (row,) = recording.recorded()
    assert_has(row, task_id="case-17", task_type="review", tenant="acme", policy="review", policy_version="3")
    assert_has(row, provider="openai", request_model="house-model", model="house-model-2026-09-01", account="proj_1")
    assert_has(row, effort="high", served_effort="medium", level="high", max_output_tokens=4000, tier="flex", attempt=1)
    assert_has(row, output_tokens=2000, reasoning_tokens=1200, finish="completed", has_output=True, cost_usd="0.011")


def test_gemini_thoughts_are_billed(recording):
    client = Script(candidate(1000, 400, 600)).gemini()
    client.models.generate_content(
        model="house-model", contents="x", config={"thinking_config": {"thinking_level": "LOW"}}
    )
    assert_has(
        recording.recorded()[0],
        output_tokens=1000,
        reasoning_tokens=600,
        cost_usd="0.012",
        thinking_level="low",
        effort=None,
    )


@pytest.mark.parametrize("completion_tokens", [100, 1600])
def test_the_total_decides_whether_output_holds_reasoning(recording, completion_tokens):
    usage = {"prompt_tokens": 1000, "completion_tokens": completion_tokens, "total_tokens": 2600}
    usage["completion_tokens_details"] = {"reasoning_tokens": 1500}
    Script(completion(usage)).openai(base_url="https://api.x.ai/v1").chat.completions.create(**CHAT)
    assert_has(recording.recorded()[0], provider="x_ai", output_tokens=1600, cost_usd="0.018")


def test_anthropic_cache_is_added_to_the_input_and_priced_by_lifetime(recording):
    mixed = {
        "input_tokens": 100,
        "cache_read_input_tokens": 9000,
        "cache_creation_input_tokens": 900,
        "output_tokens": 200,
    }
    lifetimes = {"ephemeral_5m_input_tokens": 4000, "ephemeral_1h_input_tokens": 6000}
    written = {
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_creation_input_tokens": 10_000,
        "cache_creation": lifetimes,
    }
    client = Script(message(mixed), message(written)).anthropic()
    client.messages.create(**CLAUDE)
    client.messages.create(**CLAUDE)
    assert [pick(row, "input_tokens", "cost_usd") for row in recording.recorded()] == [
        (10_000, "0.00625"),
        (10_000, "0.034"),
    ]


def test_running_totals_in_streams_are_not_summed(recording):
    list(Script(sse(*message_events(50, 300))).anthropic().messages.create(**CLAUDE, stream=True))
    gemini = Script(sse(candidate(50, 10, finish=None), candidate(50, 20, finish=None), candidate(50, 30))).gemini()
    list(gemini.models.generate_content_stream(model="house-model", contents="x"))
    assert [pick(row, "input_tokens", "output_tokens") for row in recording.recorded()] == [(50, 300), (50, 30)]


def test_a_chat_stream_has_usage_only_if_it_was_sent(recording, caplog):
    faults._last_said.clear()
    text = [chunk("a"), chunk("b"), chunk(finish="stop")]
    usage = chunk(choices=[], usage={"prompt_tokens": 1000, "completion_tokens": 500})
    script = Script(sse(*text, usage, "[DONE]"), sse(*text, "[DONE]"))
    for _ in range(2):
        list(script.openai().chat.completions.create(**CHAT, stream=True))
    assert [pick(row, "finish", "cost_usd") for row in recording.recorded()] == [
        ("completed", "0.007"),
        ("completed", None),
    ]
    assert recording.total("unknown_usage_calls") == {"unknown_usage_calls": 1}
    assert "include_usage" in caplog.text
    assert "stream_options" not in script.bodies[1]


@pytest.mark.parametrize("leave", ["close", "drop", "cancel"])
def test_an_abandoned_stream_leaves_a_partial_row(recording, leave):
    script = Script(sse(*message_events(1000, 300, "abc")))

    async def cancelled():
        async with await script.async_anthropic().messages.create(**CLAUDE, stream=True) as stream:
            async for event in stream:
                if event.type == "content_block_delta":
                    asyncio.current_task().cancel()
                    await asyncio.sleep(1)

    if leave == "cancel":
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(cancelled())
    else:
        stream = script.anthropic().messages.create(**CLAUDE, stream=True)
        assert next(event for event in stream if event.type == "content_block_delta")
        if leave == "close":
            stream.close()
        del stream
        gc.collect()
    (row,) = recording.recorded()
    assert_has(row, finish="cancelled", input_tokens=1000, output_tokens=None, cost_usd="0.002", cost_source="partial")


def test_zero_usage_is_known_and_missing_usage_is_not(recording):
    client = Script(response(tokens=(0, 0, 0)), response(tokens=None)).openai()
    for _ in range(2):
        client.responses.create(model="house-model", input="x")
    assert [pick(row, "input_tokens", "cost_usd") for row in recording.recorded()] == [(0, "0"), (None, None)]


def test_a_stream_that_ends_incomplete_is_recorded_even_if_the_reader_stops_there(recording):
    last = {"type": "response.incomplete", "response": response(None, "incomplete", (500, 4000, 4000))}
    stream = Script(sse(last)).openai().responses.create(model="house-model", input="x", stream=True)
    assert next(iter(stream)).type == "response.incomplete"
    assert_has(
        recording.recorded()[0], finish="incomplete", incomplete_reason="max_tokens", has_output=False, cost_usd="0.041"
    )
    assert recording.total("reasoning_token_ratio,empty_visible_output_rate,wasted_cost_usd") == {
        "reasoning_token_ratio": 1.0,
        "empty_visible_output_rate": 1.0,
        "wasted_cost_usd": "0.041",
    }


def test_first_visible_token_is_the_first_text_and_latency_the_last_byte(recording, monkeypatch):
    clock = {"s": 0}
    monkeypatch.setattr("thinkmeter.capture.exchange.perf_counter_ns", lambda: int(clock["s"] * 1e9))

    def chunks():
        for at_s, event in zip((0.3, 0.3, 8, 9, 10, 10), sse(*message_events(1, 1)), strict=True):
            clock["s"] = at_s
            yield event

    list(Script(lambda request: chunks()).anthropic().messages.create(**CLAUDE, stream=True))
    assert_has(recording.recorded()[0], first_token_ms=8000, latency_ms=10_000)


def test_a_cut_off_parse_keeps_its_usage(recording):
    class Verdict(pydantic.BaseModel):
        risk: str

    client = Script(response('{"risk": "hi', "incomplete")).openai()
    with pytest.raises((pydantic.ValidationError, openai.OpenAIError)):
        client.responses.parse(model="house-model", input="x", text_format=Verdict)
    assert_has(recording.recorded()[0], finish="incomplete", cost_usd="0.012")


def test_each_attempt_is_a_call(recording):
    Script(429, httpx2.ReadTimeout("slow"), response()).openai().responses.create(model="house-model", input="x")
    assert [pick(row, "attempt", "finish", "cost_usd") for row in recording.recorded()] == [
        (1, "error", "0"),
        (2, "timeout", None),
        (3, "completed", "0.012"),
    ]


def test_a_timeout_in_mid_stream_reaches_the_application_and_is_recorded(recording):
    def chunks():
        yield from sse(chunk("a"))
        raise httpx2.ReadTimeout("slow")

    with pytest.raises(openai.APITimeoutError):
        list(Script(lambda request: chunks()).openai().chat.completions.create(**CHAT, stream=True))
    assert_has(recording.recorded()[0], finish="timeout", has_output=True, cost_usd=None)


def test_embeddings_and_azure_deployments(recording):
    vectors = {
        "object": "list",
        "model": "house-model",
        "data": [{"embedding": [0.1]}],
        "usage": {"prompt_tokens": 1000},
    }
    transport = httpx2.Client(transport=Script(vectors))
    client = openai.AzureOpenAI(
        azure_endpoint="https://x.openai.azure.com", api_key="k", api_version="1", http_client=transport
    )
    client.embeddings.create(model="search-eu", input="x")
    assert_has(
        recording.recorded()[0],
        provider="azure.ai.openai",
        request_model="search-eu",
        has_output=None,
        cost_usd="0.002",
    )
    assert recording.total("empty_visible_output_rate") == {"empty_visible_output_rate": None}


def test_async_gemini_through_aiohttp(recording):
    def respond(handler, body):
        if "stream" in handler.path:
            return 200, SSE, sse(candidate(50, 10, finish=None), candidate(50, 30))
        return 200, JSON | {"content-encoding": "gzip"}, gzip.compress(json.dumps(candidate(7, 8)).encode())

    async def ask(url):
        async with genai.Client(api_key="k", http_options={"base_url": url}).aio as client:
            assert client._api_client._use_aiohttp()
            assert (await client.models.generate_content(model="house-model", contents="x")).text == "ok"
            return [
                part.text
                async for part in await client.models.generate_content_stream(model="house-model", contents="x")
            ]

    with local_server(respond) as url:
        assert asyncio.run(ask(url)) == ["ok", "ok"]
    assert [pick(row, "output_tokens", "finish") for row in recording.recorded()] == [
        (8, "completed"),
        (30, "completed"),
    ]


def test_plain_clients_are_captured_and_get_the_same_bytes(recording):
    body = b"".join(sse(chunk("a"), chunk(finish="stop", usage={"prompt_tokens": 1, "completion_tokens": 2}), "[DONE]"))
    with local_server(lambda *_: (200, SSE | {"content-encoding": "gzip"}, gzip.compress(body))) as url:
        path = f"{url}/v1/chat/completions"
        for library in (httpx, httpx2):
            with library.stream("POST", path, json=CHAT) as streamed:
                assert gzip.decompress(b"".join(streamed.iter_raw())) == body
            assert streamed.elapsed.total_seconds() > 0
            assert pickle.loads(pickle.dumps(library.post(path, json=CHAT))).content == body
        assert requests.post(path, json=CHAT).content == body
        assert b"".join(requests.post(path, json=CHAT, stream=True).iter_content(7)) == body
        httpx2.post(f"{url}/surveys/1/responses", json={"answer": 5})
    assert [row["output_tokens"] for row in recording.recorded()] == [2] * 6


def test_a_fault_of_ours_does_not_reach_the_application(recording, monkeypatch, caplog):
    faults._last_said.clear()
    monkeypatch.setattr(ChatReader, "body", lambda self, answer: {}["SECRET"])
    with caplog.at_level(logging.WARNING):
        parts = list(Script(sse(chunk("a"), "[DONE]")).openai().chat.completions.create(**CHAT, stream=True))
    assert [part.choices[0].delta.content for part in parts] == ["a"]
    assert "KeyError" in caplog.text
    assert "SECRET" not in caplog.text


def test_a_background_response_is_one_call_under_the_task_that_started_it(recording):
    job = {"background": True, "created_at": int(time.time())}
    queued, done = response(None, "queued", None, **job), response(**job)
    client = Script(queued, queued, done, done, response(id="resp_old")).openai()
    with thinkmeter.task("research", id="r1"):
        client.responses.create(model="house-model", input="x", background=True, reasoning={"effort": "high"})
    assert_has(recording.recorded()[0], finish="pending", cost_usd=None, latency_ms=None)
    with thinkmeter.task("poller", id="p1"):
        for _ in range(4):
            client.responses.retrieve("resp_1")
            thinkmeter.flush()
            recording.calls()
    (row,) = recording.recorded()
    assert_has(row, task_id="r1", finish="completed", effort="high", cost_usd="0.012")
    assert [recording.get(f"tasks/{name}")["cost_usd"] for name in ("r1", "p1")] == ["0.012", "0"]


@pytest.mark.filterwarnings("ignore")
def test_a_background_interaction_counts_once_and_a_fetched_old_one_not_at_all(recording):
    started = {"id": "i1", "model": "house-model", "status": "in_progress"}
    done = started | {"status": "completed", "usage": {"total_input_tokens": 1000, "total_output_tokens": 1000}}
    client = Script(started, done, done, done | {"id": "old"}).gemini()
    client.interactions.create(model="house-model", input="x", background=True)
    for name in ("i1", "i1", "old"):
        client.interactions.get(name)
    assert [pick(row, "finish", "cost_usd") for row in recording.recorded()] == [("completed", "0.012")]


def test_batch_results_count_once_at_batch_prices(recording):
    def jsonl(lines):
        return lambda request: [b"\n".join(json.dumps(line).encode() for line in lines)]

    usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
    lines = [{"custom_id": name, "response": {"status_code": 200, "body": completion(usage)}} for name in "ab"]
    inputs = [{"custom_id": "a", "method": "POST", "body": CHAT}]
    client = Script(jsonl([*lines, {"custom_id": "c", "error": {}}]), jsonl(lines), jsonl(inputs)).openai()
    for file in ("file-out", "file-out", "file-in"):
        assert client.files.content(file).text
    batch = {
        "id": "b1",
        "processing_status": "ended",
        "results_url": "https://api.anthropic.com/v1/messages/batches/b1/results",
    }
    result = {
        "custom_id": "a",
        "result": {"type": "succeeded", "message": message({"input_tokens": 1000, "output_tokens": 1000})},
    }
    claude = Script(batch, jsonl([result]), batch, jsonl([result])).anthropic()
    for _ in range(2):
        assert len(list(claude.messages.batches.results("b1"))) == 1
    assert [pick(row, "tier", "cost_usd", "latency_ms") for row in recording.recorded()] == [
        ("batch", "0.006", None)
    ] * 3


def test_openrouter_own_key_calls_count_the_upstream_cost(recording):
    usage = {
        "prompt_tokens": 1,
        "completion_tokens": 1,
        "cost": 0.001,
        "cost_details": {"upstream_inference_cost": 0.02},
    }
    client = Script(completion(usage), completion(usage | {"is_byok": True})).openai(
        base_url="https://openrouter.ai/api/v1"
    )
    for _ in range(2):
        client.chat.completions.create(**CHAT)
    assert [pick(row, "cost_usd", "cost_source") for row in recording.recorded()] == [
        ("0.001", "reported"),
        ("0.021", "reported"),
    ]


def read_stream(chunks):
    reader = ChatReader(Call("chat", "openai", stream=True))
    answer = Answer(reader)
    for one in chunks:
        answer.feed(one)
    answer.close()
    reader.close()
    return reader.call


@given(
    st.sampled_from(["", "Yes", " \n", "<b>"]),
    st.text("ab<>/ ", max_size=9),
    st.integers(1, 9),
    st.integers(1, 300),
    st.booleans(),
)
def test_a_stream_reads_the_same_however_it_is_cut(visible, thought, piece, chunk_bytes, crlf):
    content = f" <think>{thought}</think>{visible}"
    events = [chunk(content[start : start + piece]) for start in range(0, len(content), piece)]
    body = b": comment\n\n" + b"".join(sse(*events, chunk(finish="length", usage={"prompt_tokens": 3}), "[DONE]"))
    body = body.replace(b"\n", b"\r\n") if crlf else body
    call = read_stream(body[start : start + chunk_bytes] for start in range(0, len(body), chunk_bytes))
    assert (call.has_output, call.finish_word, call.input_tokens) == (bool(visible.strip()), "length", 3)


def test_memory_is_flat_in_the_length_of_a_stream():
    (event,) = sse(chunk("<think>" + "x" * 200))

    def peak_bytes():
        tracemalloc.start()
        read_stream(event for _ in range(20_000))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    # Other threads' memory is counted too, now and then. The stream's own would be there every time.
    assert any(peak_bytes() < 100_000 for _ in range(3))
