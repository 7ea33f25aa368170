"""Tasks in the application: how they nest, and how they end."""

import random
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import pytest

import thinkmeter
from tests.support.providers import ask, response
from tests.support.spans import assert_has, call, pick, task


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


def test_a_task_that_names_another_tenant_or_environment_is_its_own(recording):
    with thinkmeter.task("nightly", id="n", team="ops", environment="staging"):
        ask()
        with thinkmeter.task("report", id="a", tenant="acme", user="user-1"):
            ask()
            with thinkmeter.task("chart", tenant="acme", environment="staging"):
                ask()
            with thinkmeter.task("report", id="b", tenant="globex"):
                ask()
            with thinkmeter.task("check", id="c", environment="test"):
                ask()
        ask()
    assert [pick(row, "task_id", "step", "tenant", "environment", "user") for row in recording.recorded()] == [
        ("n", None, None, "staging", None),
        ("a", None, "acme", "staging", "user-1"),
        ("a", "chart", "acme", "staging", "user-1"),
        ("b", None, "globex", "staging", None),
        ("c", None, "acme", "test", None),
        ("n", None, None, "staging", None),
    ]
    assert {
        row["tenant"]: pick(row, "tasks", "cost_usd") for row in recording.rows("tasks,cost_usd", group_by="tenant")
    } == {
        None: (1, "0.024"),
        "acme": (2, "0.036"),
        "globex": (1, "0.012"),
    }


class Unprintable:
    def __str__(self):
        raise RuntimeError


def test_a_value_that_cannot_be_encoded_costs_only_that_value(recording):
    scores = [(0.5, [1]), 10**5000, Unprintable(), float("nan"), "good", Decimal("0.25"), Fraction(1, 2)]
    for number, score in enumerate(scores):
        with thinkmeter.task("review", id=number, user="cut \ud83d", tags={"odd": Unprintable()}) as running:
            ask()
            running.fail(Unprintable(), score=score)
    assert thinkmeter.flush()
    assert recording.total("calls,finished_tasks,mean_score") == {"calls": 7, "finished_tasks": 7, "mean_score": 0.375}
    assert recording.get("quality")["losses"] == []


def test_data_quality_names_a_task_type_whose_tasks_mostly_have_no_calls(service):
    tasks = {name: [task(f"{name}{number}", name) for number in range(4)] for name in ("stream", "half")}
    service.send(*tasks["stream"], *tasks["half"])
    assert [gap["coverage"] for gap in service.get("quality")["gaps"]] == [0, 0]
    service.send(call(parent=tasks["stream"][0]), call(parent=tasks["half"][0]), call(parent=tasks["half"][1]))
    (gap,) = [gap for gap in service.get("quality")["gaps"] if gap["task_type"]]
    assert_has(gap, service="app", task_type="stream", coverage=0.25)
    assert gap["advice"].startswith("1 of 4 stream tasks made a call")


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
    with suppress(ZeroDivisionError), thinkmeter.task("review", id="1") as running:
        for answer in answers:
            ask(answer)
        if action:
            action(running)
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
