"""Spans as any language would send them, built with the stock protobuf classes."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from thinkmeter.vocabulary import NAME_OF

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="../shared/data is absent")

NOON = datetime(2026, 11, 10, 12, tzinfo=UTC).timestamp()
RATES = {
    "input_mtok": 2,
    "cache_read_mtok": "0.2",
    "cache_write_mtok": "2.5",
    "cache_write_1h_mtok": 4,
    "output_mtok": 10,
}
TEST_PRICES = [
    {"provider": provider, "model": "house-model", **RATES, "tiers": {"flex": "0.5", "priority": 2, "batch": "0.5"}}
    | {"long_context": {"above_input_tokens": 200_000, "input_mtok": 4, "cache_read_mtok": "0.4", "output_mtok": 15}}
    for provider in ("openai", "azure", "anthropic", "gemini", "xai", "bedrock")
]
_ids = random.Random(1)


@dataclass
class Span:
    attributes: dict
    at: float = NOON
    seconds: float = 1
    parent: "Span | None" = None
    name: str = "span"
    scope: str = "test"
    service: str = "app"
    failed: bool = False
    trace_id: bytes = b""
    span_id: bytes = field(default_factory=lambda: _ids.randbytes(8))

    def __post_init__(self):
        self.trace_id = self.trace_id or (self.parent.trace_id if self.parent else _ids.randbytes(16))


def span(attributes=None, **given):
    """Keywords are fields of Span, or our short names for attributes."""
    own = {name: given.pop(name) for name in list(given) if name in Span.__dataclass_fields__}
    named = {NAME_OF[name]: value for name, value in given.items() if value is not None}
    return Span(named | (attributes or {}), **own)


def call(attributes=None, **given):
    """Costs $0.012 unless told otherwise. Under a task span it carries the task's attributes."""
    parent = given.get("parent")
    stamp = {name: value for name, value in parent.attributes.items() if name in _STAMP} if parent else {}
    usual = {"operation": "chat", "provider": "openai", "request_model": "house-model", "finish_word": ["stop"]}
    usual |= {"input_tokens": 1000, "output_tokens": 1000, "at": parent.at if parent else NOON}
    made = span(attributes, **(usual | given))
    made.attributes = stamp | made.attributes
    return made


def task(task_id, task_type="review", **given):
    return span(task_id=task_id, task_type=task_type, **({"seconds": 5} | given))


_STAMP = [NAME_OF[name] for name in ("task_id", "task_type", "policy", "policy_version", "tenant", "team", "user")]
_STAMP += [NAME_OF["environment"], "thinkmeter.tag.plan"]


def _value(value):
    if isinstance(value, dict):
        return {"kvlist_value": {"values": [{"key": key, "value": _value(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"array_value": {"values": [_value(item) for item in value]}}
    return {{bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}[type(value)]: value}


def request_body(spans):
    request, groups = ExportTraceServiceRequest(), {}
    for one in spans:
        if (one.service, one.scope) not in groups:
            resource = {"attributes": [{"key": "service.name", "value": _value(one.service)}]}
            group = request.resource_spans.add(resource=resource)
            groups[one.service, one.scope] = group.scope_spans.add(scope={"name": one.scope})
        groups[one.service, one.scope].spans.add(
            trace_id=one.trace_id,
            span_id=one.span_id,
            parent_span_id=one.parent.span_id if one.parent else b"",
            name=one.name,
            start_time_unix_nano=round(one.at * 1e6) * 1000,
            end_time_unix_nano=(round(one.at * 1e6) + round(one.seconds * 1e6)) * 1000,
            status={"code": 2 if one.failed else 0},
            attributes=[{"key": key, "value": _value(value)} for key, value in one.attributes.items()],
        )
    return request.SerializeToString()


def pick(row, *names):
    return tuple(row[name] for name in names)


def assert_has(row, **expected):
    assert {name: row[name] for name in expected} == expected


def logs_body(spans):
    """Each as a log record at its end, in the span that is its parent."""
    request = ExportLogsServiceRequest()
    for one in spans:
        resource = {"attributes": [{"key": "service.name", "value": _value(one.service)}]}
        request.resource_logs.add(resource=resource).scope_logs.add(scope={"name": one.scope}).log_records.add(
            trace_id=one.parent.trace_id if one.parent else b"",
            span_id=one.parent.span_id if one.parent else b"",
            time_unix_nano=round((one.at + one.seconds) * 1e6) * 1000,
            body=_value(one.name),
            attributes=[{"key": key, "value": _value(value)} for key, value in one.attributes.items()],
        )
    return request.SerializeToString()
