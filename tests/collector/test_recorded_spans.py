"""Real exports of other instrumentations."""

import json
import random

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.servers import Process
from tests.support.spans import SHARED_DATA, needs_shared_data

pytestmark = needs_shared_data
CAPTURES = SHARED_DATA / "otlp"
FIELDS = (
    *("provider", "model", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
    *("reasoning_tokens", "effort", "thinking_level", "budget_tokens", "finish", "visible_output"),
    *("max_output_tokens", "incomplete_reason", "response_id"),
)


def captures():
    return [json.loads(line) for line in (CAPTURES / "expected.jsonl").read_text().splitlines()]


def single_spans(capture):
    """Each span as a request of its own, and the trace's id."""
    body = (CAPTURES / capture["file"]).read_bytes()
    if capture["file"].endswith(".json"):
        found = [
            (span["traceId"], json.dumps({"resourceSpans": [group | {"scopeSpans": [scope | {"spans": [span]}]}]}))
            for group in json.loads(body)["resourceSpans"]
            for scope in group["scopeSpans"]
            for span in scope["spans"]
        ]
    else:
        found = [
            (span.trace_id.hex(), ExportTraceServiceRequest(resource_spans=[alone]).SerializeToString())
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
            for alone in [{"resource": group.resource, "scope_spans": [{"scope": scope.scope, "spans": [span]}]}]
        ]
    return found[0][0], [body for _, body in found]


def post(service, capture, body=None):
    form = "application/json" if capture["file"].endswith(".json") else "application/x-protobuf"
    body = body or (CAPTURES / capture["file"]).read_bytes()
    response = service.http.post("/v1/traces", content=body, headers={"content-type": form})
    assert (response.status_code, response.content) in ((200, b""), (200, b"{}"))


def differences(capture, rows):
    calls = capture["calls"] if capture["llm_spans"] else []
    if len(rows) != len(calls):
        return [("calls", len(rows), len(calls))]
    wrong = []
    for row, call in zip(rows, calls, strict=True):
        row["visible_output"] = row["has_output"]
        for name in FIELDS:
            allowed = [call[name]]
            if name in capture["not_in_span"]:
                # The Vercel AI SDK adds Anthropic's budget to the cap on the wire, and its span cannot show that.
                allowed += [None, capture["misleading"].get(name) if name == "max_output_tokens" else None]
            if name == "finish" and "error" in capture["not_in_span"]:
                allowed.append("error")
            if row[name] not in allowed:
                wrong.append((name, row[name], call[name]))
        if row["task_type"] not in ("task", "reviewer"):
            wrong.append(("task_type", row["task_type"]))
    return wrong


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_every_capture_gives_its_expected_calls_and_no_content(service, one_at_a_time):
    shuffle = random.Random(3).shuffle
    queues = [(capture, *single_spans(capture)) for capture in captures()]
    for capture, _, bodies in queues:
        shuffle(bodies)
        if not one_at_a_time:
            post(service, capture)
    # One span of every capture, then a round of settling, so that each trace is seen in all its partial states.
    while one_at_a_time and any(bodies for _, _, bodies in queues):
        for capture, _, bodies in queues:
            if bodies:
                post(service, capture, bodies.pop())
        service.service.settler.catch_up()
    rows = service.calls()
    found = {
        capture["file"]: differences(capture, [row for row in rows if row["trace_id"] == trace_id])
        for capture, trace_id, _ in queues
    }
    assert {name: wrong for name, wrong in found.items() if wrong} == {}
    tasks = sum(capture["llm_spans"] > 0 for capture, _, _ in queues)
    assert service.total("calls,tasks") == {"calls": len(rows), "tasks": tasks}
    # Files are compressed, so the search of them below could miss content.
    stored = str([service.store.rows(f"SELECT * FROM {table}") for (table,) in service.store.rows("SHOW TABLES")])
    assert "claude-sonnet-4-6" in stored
    assert [text for text in ("SECRET", "forty-two", "THOUGHT", "Rate limited", "timed out") if text in stored] == []


def test_no_content_reaches_the_store(tmp_path):
    with_content = [capture for capture in captures() if capture["content_capture"]]
    texts = (b"SECRET", b"forty-two", b"THOUGHT", b"clause 7", b"Rate limited")
    assert any(texts[0] in (CAPTURES / capture["file"]).read_bytes() for capture in with_content)
    with Process("--data", tmp_path) as service:
        for capture in captures():
            post(service, capture)
        assert service.total("calls")["calls"] > 200
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert [text for text in texts if text in stored] == []
