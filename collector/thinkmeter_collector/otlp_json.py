"""Decode OTLP/JSON, which has hex ids and may write 64-bit integers as strings."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from thinkmeter_collector.attributes import IGNORED, Field, FieldCache, is_wanted, read_attribute
from thinkmeter_collector.json_text import check_value_count, without_lone_surrogates
from thinkmeter_collector.limits import MAX_ARRAY_BYTES, MAX_ARRAY_VALUES, Malformed, Tally
from thinkmeter_collector.wire import KIND_CLIENT, STATUS_ERROR, Failure, Fields, Group, WireSpan


class _Message(Struct, rename="camel", gc=False):
    """Any field may be null, which stands for its default."""


class _Attribute(_Message):
    key: str = ""
    value: Raw = Raw(b"null")


_Scalar = str | int | float | bool | None


class _Value(_Message):
    string_value: _Scalar = None
    int_value: _Scalar = None
    double_value: _Scalar = None
    bool_value: _Scalar = None
    array_value: Raw = Raw()

    def scalar(self) -> _Scalar:
        given = (self.string_value, self.int_value, self.double_value, self.bool_value)
        return next((value for value in given if value is not None), None)


class _Array(_Message):
    values: list[_Value | None] | None = None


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
_decode_value = msgspec.json.Decoder(_Value | None).decode
_decode_array = msgspec.json.Decoder(_Array | None).decode
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, AttributeError, OverflowError)


def _value(attribute: _Attribute) -> _Scalar | list[_Scalar]:
    value = _decode_value(attribute.value) or _Value()
    if 0 < len(value.array_value) <= MAX_ARRAY_BYTES and (array := _decode_array(value.array_value)):
        return [item.scalar() if item else None for item in (array.values or [])[:MAX_ARRAY_VALUES]]
    return value.scalar()


def _read(encoded: bytes) -> Field:
    try:
        attribute = _decode_attribute(encoded)
        if not is_wanted(attribute.key):
            return IGNORED
        return read_attribute(attribute.key, _value(attribute))
    except _UNREADABLE:
        return "fault", "an attribute cannot be decoded"


_field = FieldCache(_read).__getitem__


def _fields(message: _Attributes | None, tally: Tally) -> Fields:
    attributes = (message.attributes if message else None) or ()
    tally.add_attributes(len(attributes))
    return dict(map(_field, map(bytes, attributes)))


def decode(body: bytes, tally: Tally) -> Iterator[Group]:
    """Raises Malformed or TooLarge, also while a group's spans are read."""
    resources = _request(body).resource_spans or ()
    tally.add("resources", len(resources))
    for resource_spans in resources:
        scopes = resource_spans.scope_spans or ()
        tally.add("scopes", len(scopes))
        resource = _fields(resource_spans.resource, tally)
        for scope_spans in scopes:
            if spans := scope_spans.spans:
                tally.add("spans", len(spans))
                yield Group(resource, (scope_spans.scope and scope_spans.scope.name) or "", _spans(spans, tally))


def _request(body: bytes) -> _Request:
    check_value_count(body)
    try:
        request = msgspec.json.decode(without_lone_surrogates(body), type=_Request)
    except RecursionError:
        raise Malformed("The JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(f"The body is not a JSON ExportTraceServiceRequest: {error}") from None
    if request.misspelt:
        raise Malformed("OTLP/JSON keys are lowerCamelCase: write resourceSpans, not resource_spans")
    return request


def _spans(spans: list[Raw], tally: Tally) -> Iterator[WireSpan]:
    for encoded in spans:
        try:
            span = _decode_span(encoded)
            failed = span.status is not None and span.status.code in (STATUS_ERROR, "STATUS_CODE_ERROR")
            yield WireSpan(
                trace_id=_id(span.trace_id),
                span_id=_id(span.span_id),
                parent_id=_id(span.parent_span_id or ""),
                name=span.name or "",
                kind=KIND_CLIENT if span.kind in (KIND_CLIENT, "SPAN_KIND_CLIENT") else 0,
                started_ns=int(span.start_time_unix_nano),
                ended_ns=int(span.end_time_unix_nano),
                fields=_fields(span, tally),
                failure=_failure(span, tally) if failed else None,
            )
        except _UNREADABLE:
            yield WireSpan(fields={"fault": "a span has a field of the wrong JSON type"})


def _id(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b"?"


def _failure(span: _Span, tally: Tally) -> Failure:
    exception_type = ""
    for event in (span.events or [])[-8:]:
        attributes = msgspec.json.decode(event, type=_Attributes).attributes or ()
        tally.add_attributes(len(attributes))
        for attribute in map(_decode_attribute, attributes):
            if attribute.key == "exception.type":
                exception_type = str(_value(attribute) or "")
    return Failure(exception_type, ((span.status and span.status.message) or "")[:300])
