"""Records to an OTLP protobuf request."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from thinkmeter.delivery.record import Record, as_text


def _any_value(value: object) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and abs(value) < 2**63:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    if isinstance(value, tuple | list):
        return AnyValue(array_value=ArrayValue(values=[_any_value(item) for item in value]))
    return AnyValue(string_value=as_text(value))


def _attribute(name: str, value: object) -> bytes:
    """One attribute as a piece of a Span message. Pieces merge by concatenation."""
    return Span(attributes=[KeyValue(key=as_text(name), value=_any_value(value))]).SerializeToString()


# Most attributes recur in every span.
_usual_attribute = lru_cache(maxsize=8192, typed=True)(_attribute)


def _pieces(attributes: Mapping[str, Any]) -> list[bytes]:
    try:
        return [_usual_attribute(name, value) for name, value in attributes.items() if value is not None]
    except TypeError:  # An array cannot be a key of the cache.
        return [_attribute(name, value) for name, value in attributes.items() if value is not None]


def encode(records: Iterable[Record], resource: Mapping[str, str]) -> bytes:
    """Requests merge by concatenation too, which is how one body holds several resources."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(KeyValue(key=name, value=_any_value(value)) for name, value in resource.items())
    scopes: dict[str, ScopeSpans] = {}
    for record in records:
        if record.instrumentation not in scopes:
            scopes[record.instrumentation] = group.scope_spans.add(scope={"name": record.instrumentation})
        span = scopes[record.instrumentation].spans.add(
            trace_id=record.trace_id.to_bytes(16),
            span_id=record.span_id.to_bytes(8),
            parent_span_id=record.parent_id.to_bytes(8) if record.parent_id else b"",
            name=as_text(record.name),
            kind=Span.SPAN_KIND_CLIENT if record.call else Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=record.started_ns,
            end_time_unix_nano=max(record.ended_ns, record.started_ns),
        )
        if record.failed:
            span.status.code = Status.STATUS_CODE_ERROR
        pieces = _pieces(record.attributes) + (_pieces(record.call.attributes()) if record.call else [])
        span.MergeFromString(b"".join(pieces))
    return request.SerializeToString()
