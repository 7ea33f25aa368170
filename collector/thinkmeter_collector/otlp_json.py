"""Decode OTLP/JSON, which has hex ids and may write 64-bit integers as strings."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from thinkmeter_collector.json_text import check_value_count, without_lone_surrogates
from thinkmeter_collector.limits import MAX_ARRAY_BYTES, MAX_ARRAY_VALUES, MAX_EVENTS, MAX_VALUE_DEPTH, Malformed, Tally
from thinkmeter_collector.wire import (
    BODY,
    KIND_CLIENT,
    KIND_SERVER,
    REQUEST_NAMES,
    STATUS_ERROR,
    Encoding,
    Failure,
    Group,
    Record,
    Signal,
    Unreadable,
)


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
    kvlist_value: Raw = Raw()

    def scalar(self) -> _Scalar:
        given = (self.string_value, self.int_value, self.double_value, self.bool_value)
        return next((value for value in given if value is not None), None)


class _Array(_Message):
    values: list[Raw] | None = None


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


class _Log(_Attributes):
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str | None = None
    time_unix_nano: int | str | float | None = None
    observed_time_unix_nano: int | str | float | None = None
    body: Raw = Raw()


class _Scope(_Message):
    name: str | None = None


class _ScopeRecords(_Message):
    scope: _Scope | None = None
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None


class _ResourceRecords(_Message):
    resource: _Attributes | None = None
    scope_spans: list[_ScopeRecords] | None = None
    scope_logs: list[_ScopeRecords] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceRecords] | None = None
    resource_logs: list[_ResourceRecords] | None = None
    misspelt_spans: Raw = msgspec.field(default=Raw(), name="resource_spans")
    misspelt_logs: Raw = msgspec.field(default=Raw(), name="resource_logs")


_decode_attribute = msgspec.json.Decoder(_Attribute).decode
_decode_span = msgspec.json.Decoder(_Span).decode
_decode_log = msgspec.json.Decoder(_Log).decode
_decode_value = msgspec.json.Decoder(_Value | None).decode
_decode_array = msgspec.json.Decoder(_Array | None).decode
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, AttributeError, OverflowError)
_KINDS: dict[object, int] = {
    KIND_CLIENT: KIND_CLIENT,
    "SPAN_KIND_CLIENT": KIND_CLIENT,
    KIND_SERVER: KIND_SERVER,
    "SPAN_KIND_SERVER": KIND_SERVER,
}


def _value(encoded: Raw, depth_left: int = MAX_VALUE_DEPTH) -> Any:
    value = _decode_value(encoded) or _Value()
    for inner in (value.array_value, value.kvlist_value) if depth_left else ():
        if 0 < len(inner) <= MAX_ARRAY_BYTES and (array := _decode_array(inner)):
            items = (array.values or [])[:MAX_ARRAY_VALUES]
            if inner is value.array_value:
                return [_value(item, depth_left - 1) for item in items]
            return {pair.key: _value(pair.value, depth_left - 1) for pair in map(_decode_attribute, items)}
    return value.scalar()


def _attribute(encoded: bytes, is_wanted: Callable[[str], object]) -> tuple[str, Any]:
    try:
        attribute = _decode_attribute(encoded)
        return attribute.key, _value(attribute.value) if is_wanted(attribute.key) else None
    except _UNREADABLE:
        raise Unreadable from None


def _attributes_of_event(event: Raw) -> Sequence[bytes]:
    try:
        return list(map(bytes, (msgspec.json.decode(event, type=_Attributes).attributes or [])[:MAX_ARRAY_VALUES]))
    except _UNREADABLE:
        return ()


_ENCODING = Encoding(_attribute, _attributes_of_event)


def _attributes(message: _Attributes | None, tally: Tally) -> list[bytes]:
    attributes = (message.attributes if message else None) or ()
    tally.add_attributes(len(attributes))
    return list(map(bytes, attributes))


def decode(body: bytes, tally: Tally, signal: Signal = "traces") -> Iterator[Group]:
    """Raises Malformed or TooLarge, also while a group's records are read."""
    resources, is_logs = _resources(body, signal), signal == "logs"
    tally.add("resources", len(resources))
    for of_resource in resources:
        scopes = (of_resource.scope_logs if is_logs else of_resource.scope_spans) or ()
        tally.add("scopes", len(scopes))
        resource = _attributes(of_resource.resource, tally)
        for of_scope in scopes:
            if records := of_scope.log_records if is_logs else of_scope.spans:
                tally.add("spans", len(records))
                scope = (of_scope.scope and of_scope.scope.name) or ""
                yield Group(resource, scope, _records(records, _log if is_logs else _span, tally), _ENCODING)


def _resources(body: bytes, signal: Signal) -> list[_ResourceRecords]:
    check_value_count(body)
    try:
        request = msgspec.json.decode(without_lone_surrogates(body), type=_Request)
    except RecursionError:
        raise Malformed("The JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(f"The body is not a JSON {REQUEST_NAMES[signal]}: {error}") from None
    if request.misspelt_spans or request.misspelt_logs:
        raise Malformed("OTLP/JSON keys are lowerCamelCase: write resourceSpans, not resource_spans")
    if request.resource_spans if signal == "logs" else request.resource_logs:
        raise Malformed("Post spans to /v1/traces, and logs to /v1/logs")
    return request.resource_spans or request.resource_logs or []


def _records(records: list[Raw], read: Callable[[Raw, Tally], Record], tally: Tally) -> Iterator[Record]:
    for encoded in records:
        try:
            yield read(encoded, tally)
        except _UNREADABLE:
            yield Record(fault="a span has a field of the wrong JSON type")


def _span(encoded: Raw, tally: Tally) -> Record:
    span = _decode_span(encoded)
    failed = span.status is not None and span.status.code in (STATUS_ERROR, "STATUS_CODE_ERROR")
    return Record(
        trace_id=_id(span.trace_id),
        span_id=_id(span.span_id),
        parent_id=_id(span.parent_span_id or ""),
        name=span.name or "",
        kind=_KINDS.get(span.kind, 0),
        started_ns=int(span.start_time_unix_nano),
        ended_ns=int(span.end_time_unix_nano),
        attributes=_attributes(span, tally),
        events=span.events or (),
        failure=_failure(span, tally) if failed else None,
    )


def _log(encoded: Raw, tally: Tally) -> Record:
    log = _decode_log(encoded)
    attributes = _attributes(log, tally)
    if log.body:
        attributes.append(msgspec.json.encode(_Attribute(BODY, log.body)))
    return Record(
        trace_id=_id(log.trace_id or ""),
        parent_id=_id(log.span_id or ""),
        name=log.event_name or "",
        ended_ns=int(log.time_unix_nano or 0) or int(log.observed_time_unix_nano or 0),
        attributes=attributes,
    )


def _id(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b"?"


def _failure(span: _Span, tally: Tally) -> Failure:
    exception_type = ""
    for event in (span.events or [])[-MAX_EVENTS:]:
        attributes = msgspec.json.decode(event, type=_Attributes).attributes or ()
        tally.add_attributes(len(attributes))
        for attribute in map(_decode_attribute, attributes):
            if attribute.key == "exception.type":
                exception_type = str(_value(attribute.value) or "")
    return Failure(exception_type, ((span.status and span.status.message) or "")[:300])
