"""Tasks in the application: where they reach, and how they end."""

import asyncio
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import httpx2
import pytest
from opentelemetry import baggage, context, propagate

import thinkmeter
from tests.support.providers import Script, response
from tests.support.spans import assert_has, pick


def ask(answer=None, script=None):
    script = script or Script(answer or response())
    return httpx2.Client(transport=script).post("https://api.openai.com/v1/responses", json={"model": "house-model"})


def test_a_nested_task_is_a_step_with_its_own_policy(recording):
    with thinkmeter.task("review", id="1", tenant="acme", policy_version="3", tags={"plan": "pro"}):
        ask()
        with thinkmeter.task("summary", id="ignored", policy="cheap"):
            ask()
    ask()
    assert [pick(row, "task_id", "step", "policy", "policy_version") for row in recording.recorded()] == [
        ("1", None, "review", "3"),
        ("1", "summary", "cheap", None),
        (None, None, None, None),
    ]
    assert recording.rows("tasks,calls", group_by="tag.plan", tenant="acme") == [
        {"tag.plan": "pro", "tasks": 1, "calls": 2}
    ]
    assert [step["step"] for step in recording.get("tasks/1")["steps"]] == ["summary"]


def test_tasks_follow_asyncio_and_thread_pools(recording):
    @thinkmeter.task("async")
    async def work():
        await asyncio.gather(asyncio.to_thread(ask), asyncio.get_running_loop().run_in_executor(None, ask))

    async def both():
        await asyncio.gather(work(), work())

    asyncio.run(both())
    with ThreadPoolExecutor(1) as pool, ThreadPool(1) as older_pool:
        with thinkmeter.task("pooled"):
            list(pool.map(lambda _: ask(), range(2)))
            older_pool.map(lambda _: ask(), range(1))
        pool.submit(ask).result()
    thinkmeter.flush()
    assert recording.rows("tasks,calls", group_by="task_type") == [
        {"task_type": "async", "tasks": 2, "calls": 4},
        {"task_type": "pooled", "tasks": 1, "calls": 3},
        {"task_type": None, "tasks": 0, "calls": 1},
    ]


def test_a_decorated_generator_does_not_claim_its_consumers_calls(recording):
    @thinkmeter.task("streaming")
    def answers():
        yield ask()
        yield ask()

    for _ in answers():
        ask()
    assert [row["task_type"] for row in recording.recorded()] == ["streaming", None, "streaming", None]
    assert recording.total("successful_tasks") == {"successful_tasks": 1}


def test_baggage_carries_a_task_to_another_service_but_never_to_a_provider(recording):
    script, headers = Script(response()), {}
    token = context.attach(baggage.set_baggage("theirs", "kept"))
    with thinkmeter.task("review", id="案件 1", tenant="a,b=c"):
        propagate.inject(headers)
        assert "thinkmeter.tenant" in thinkmeter.task_headers()["baggage"]
        script.openai(default_headers=headers).responses.create(model="house-model", input="x")
    context.detach(token)
    assert script.requests[0].headers["baggage"] == "theirs=kept"
    token = context.attach(propagate.extract(headers))
    ask()
    context.detach(token)
    with thinkmeter.continue_task({"Baggage": headers["baggage"]}), thinkmeter.task("remote"):
        ask()
    assert [pick(row, "task_id", "tenant", "step") for row in recording.recorded()] == [
        ("案件 1", "a,b=c", None),
        ("案件 1", "a,b=c", None),
        ("案件 1", "a,b=c", "remote"),
    ]
    assert recording.total("tasks") == {"tasks": 1}


@pytest.mark.parametrize(
    ("answers", "action", "outcome"),
    [
        ([response()], None, "success"),
        ([response(None, "incomplete"), response()], None, "success"),
        ([response(), response("cut", "incomplete")], None, "failure"),
        ([response(None)], None, "failure"),
        ([429], None, "failure"),
        ([429], lambda task: task.succeed(), "success"),
        ([response()], lambda task: task.fail("wrong"), "failure"),
        ([response()], lambda task: 1 / 0, "failure"),
        ([response()], lambda task: (task.succeed(), 1 / 0), "success"),
    ],
)
def test_outcomes(recording, answers, action, outcome):
    with suppress(ZeroDivisionError), thinkmeter.task("review", id="1") as task:
        for answer in answers:
            ask(answer)
        if action:
            action(task)
    thinkmeter.flush()
    assert recording.get("tasks/1")["outcome"] == outcome


def test_an_application_that_seeds_random_still_gets_distinct_calls(recording):
    for _ in range(2):
        random.seed(1)
        with thinkmeter.task("review"):
            ask()
    thinkmeter.flush()
    assert recording.total("calls,tasks") == {"calls": 2, "tasks": 2}


APPLICATION = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import SpanLimits, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import thinkmeter
from tests.support.providers import *

url, mode = sys.argv[1:]
thinkmeter.instrument(url)
sampler = sampling.ALWAYS_OFF if mode == "unsampled" else sampling.ALWAYS_ON
provider, theirs = TracerProvider(sampler, span_limits=SpanLimits(max_attributes=20)), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(theirs))
if mode == "exported twice":
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(url + "/v1/traces")))
trace.set_tracer_provider(provider)
OpenAIInstrumentor().instrument()
claude = Script(429, message({"input_tokens": 1000, "output_tokens": 1000}))
with thinkmeter.task("review", id="1"):
    claude.anthropic().messages.create(model="house-model", max_tokens=9, messages=HELLO)
tracer = provider.get_tracer("app")
with tracer.start_as_current_span("GET /ask"), tracer.start_as_current_span("inner"):
    Script(response()).openai().responses.create(model="house-model", input="x", reasoning={"effort": "low"})
assert thinkmeter.flush()
assert all("baggage" not in request.headers for request in claude.requests)
spans = theirs.get_finished_spans()
assert len(spans) == (0 if mode == "unsampled" else 4), [span.name for span in spans]
assert not any(name.startswith("thinkmeter") for span in spans for name in span.attributes)
"""


@pytest.mark.parametrize("mode", ["sampled", "unsampled", "exported twice"])
def test_beside_the_applications_own_tracing_each_call_counts_once(service, mode):
    subprocess.run([sys.executable, "-c", APPLICATION, service.url, mode], check=True)
    rows = service.calls()
    assert [pick(row, "provider", "finish", "cost_usd") for row in rows] == [
        ("anthropic", "error", "0"),
        ("anthropic", "completed", "0.012"),
        ("openai", "completed", "0.012"),
    ]
    assert_has(rows[1], task_id="1", reports=1 if mode == "unsampled" else 2)
    assert_has(rows[2], effort="low", task_type=None if mode == "unsampled" else "GET /ask")
