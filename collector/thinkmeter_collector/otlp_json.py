"""Decode OTLP/JSON, which has hex ids and may write 64-bit integers as strings."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from thinkmeter_collector.attributes import IGNORED, Field, FieldCache, is_wanted, read_attribute
from thinkmeter_collector.limits import Malformed
from thinkmeter_collector.wire import KIND_CLIENT, STATUS_ERROR, Failure, Fields, Group, WireSpan


class _Message(Struct, rename="camel", gc=False):
    """Any field may be null, which stands for its default."""


class _Attribute(_Message):
    key: str = ""
    value: Raw = Raw(b"null")


class _Attributes(_Message):
    attributes: list[Raw] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Attributes):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | str | float = 0
    end_time_unix_nano: int | str | float = 0
    status: _Status | None = None
    events: list[Raw] | None = None


class _Scope(_Message):
    name: str | None = None


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    spans: list[Raw] | None = None


class _ResourceSpans(_Message):
    resource: _Attributes | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None
    misspelt: Raw = msgspec.field(default=Raw(), name="resource_spans")


_decode_attribute = msgspec.json.Decoder(_Attribute).decode
_decode_span = msgspec.json.Decoder(_Span).decode
# JavaScript writes half a surrogate pair when it cuts a prompt short, which must not cost the whole request.
_SURROGATE = re.compile(rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\|(u[dD][89a-fA-F]\w\w))")
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, AttributeError, OverflowError)


def _value(tagged: Any) -> Any:
    for kind, value in (tagged or {}).items():
        if kind == "arrayValue":
            return [_value(item) for item in (value or {}).get("values") or ()]
        if kind in ("stringValue", "intValue", "doubleValue", "boolValue") and not isinstance(value, dict | list):
            return value
    return None


def _read(encoded: bytes) -> Field:
    try:
        attribute = _decode_attribute(encoded)
        if not is_wanted(attribute.key):
            return IGNORED
        return read_attribute(attribute.key, _value(msgspec.json.decode(attribute.value)))
    except _UNREADABLE:
        return "fault", "an attribute cannot be decoded"


_field = FieldCache(_read).__getitem__


def _fields(message: _Attributes | None) -> Fields:
    return dict(map(_field, map(bytes, message.attributes or ()))) if message else {}


def decode(body: bytes) -> list[Group]:
    try:
        request = msgspec.json.decode(_SURROGATE.sub(lambda found: b"?" if found[1] else found[0], body), type=_Request)
    except RecursionError:
        raise Malformed("The JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(f"The body is not a JSON ExportTraceServiceRequest: {error}") from None
    if request.misspelt:
        raise Malformed("OTLP/JSON keys are lowerCamelCase: write resourceSpans, not resource_spans")
    return [
        Group(resource, (scope.scope and scope.scope.name) or "", len(scope.spans), _spans(scope.spans))
        for group in request.resource_spans or ()
        for resource in [_fields(group.resource)]
        for scope in group.scope_spans or ()
        if scope.spans
    ]


def _spans(spans: list[Raw]) -> Iterator[WireSpan]:
    for encoded in spans:
        try:
            span = _decode_span(encoded)
            failed = span.status is not None and span.status.code in (STATUS_ERROR, "STATUS_CODE_ERROR")
            yield (
                _id(span.trace_id),
                _id(span.span_id),
                _id(span.parent_span_id or ""),
                span.name or "",
                KIND_CLIENT if span.kind in (KIND_CLIENT, "SPAN_KIND_CLIENT") else 0,
                int(span.start_time_unix_nano),
                int(span.end_time_unix_nano),
                _fields(span),
                _failure(span) if failed else None,
            )
        except _UNREADABLE:
            yield b"", b"", b"", "", 0, 0, 0, {"fault": "a span has a field of the wrong JSON type"}, None


def _id(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b"?"


def _failure(span: _Span) -> Failure:
    exception_type = ""
    for event in (span.events or [])[-8:]:
        for attribute in map(_decode_attribute, msgspec.json.decode(event, type=_Attributes).attributes or ()):
            if attribute.key == "exception.type":
                exception_type = str(_value(msgspec.json.decode(attribute.value)) or "")
    return Failure(exception_type, ((span.status and span.status.message) or "")[:300])
