"""Decode OTLP protobuf.

The messages are declared again here, with only the fields we read and with attributes left as bytes. That is the
same on the wire, lets attributes be cached, and keeps a fault in one of them from failing the whole request.

The parser takes up to 70 bytes of memory for each byte of a nested message, and nothing can be counted until it is
done. So inner messages are left as bytes too, and are parsed one at a time once they have been counted.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from thinkmeter.vocabulary import ATTRIBUTES_OF
from thinkmeter_collector.limits import MAX_ARRAY_BYTES, MAX_ARRAY_VALUES, MAX_EVENTS, MAX_VALUE_DEPTH, Malformed, Tally
from thinkmeter_collector.protobuf_fields import check_field_count
from thinkmeter_collector.wire import (
    BODY,
    REQUEST_NAMES,
    STATUS_ERROR,
    Encoding,
    Failure,
    Group,
    Record,
    Signal,
    Unreadable,
)

# The numbers are those of opentelemetry-proto, which never change. A star marks a repeated field.
_MESSAGES = {
    "Request": "*bytes resources 1",
    # Down to the records, a request of logs has the same shape as one of spans.
    "ResourceSpans": "bytes resource 1, *bytes scopes 2",
    "Resource": "*bytes attributes 1",
    "ScopeSpans": "bytes scope 1, *bytes spans 2",
    "SmallScopeSpans": "bytes scope 1, *Span spans 2",
    "SmallScopeLogs": "bytes scope 1, *Log spans 2",
    "Scope": "bytes name 1",
    "Log": "fixed64 at_ns 1, bytes body 5, *bytes attributes 6, bytes trace_id 9, bytes span_id 10, "
    "fixed64 observed_ns 11, bytes name 12",
    "Span": "bytes trace_id 1, bytes span_id 2, bytes parent_id 4, bytes name 5, int32 kind 6, fixed64 started_ns 7, "
    "fixed64 ended_ns 8, *bytes attributes 9, *bytes events 11, bytes status 15",
    "Event": "*bytes attributes 3",
    "Status": "bytes message 2, int32 code 3",
    "Attribute": "bytes name 1, bytes value 2",
    "Value": "bytes text 1, bool switch 2, int64 count 3, double number 4, bytes array 5, bytes map 6",
    "Array": "*bytes values 1",
}
# A message up to this size is parsed without a look, because whatever it holds fits in memory.
_SMALL_BYTES = 4 * 2**20
_STATUS_OK = b"\x18\x01"


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="thinkmeter_otlp.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for kind, field_name, number in map(str.split, fields.split(", ")):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _message_classes()
_PARSERS = {name: message.FromString for name, message in _CLASSES.items()}
_ID_HEADS = {
    b"\x0a%c%b\x12" % (len(name), name.encode()): (name, len(name) + 6)
    for field in ("response_id", "task_id", "user")
    for name in ATTRIBUTES_OF[field]
}
_TEXT_TAGS = [bytes((size + 2, 0x0A, size)) for size in range(126)]


def _parse(message: str, encoded: bytes) -> Any:
    if len(encoded) > _SMALL_BYTES:
        check_field_count(encoded)
    return _PARSERS[message](encoded)


def _attribute(encoded: bytes, is_wanted: Callable[[str], object]) -> tuple[str, Any]:
    # Ids are new in every span, so no cache can help. In their usual shape they need no parser.
    if len(encoded) > 2 and (known := _ID_HEADS.get(encoded[: encoded[1] + 3])):
        name, start = known
        size = len(encoded) - start
        if 0 < size < 126 and encoded[start - 3 : start] == _TEXT_TAGS[size]:
            return name, encoded[start:].decode(errors="replace")
    try:
        attribute = _parse("Attribute", encoded)
        name = attribute.name.decode(errors="replace")
        return name, _value(attribute.value, MAX_VALUE_DEPTH) if is_wanted(name) else None
    except DecodeError:
        raise Unreadable from None


def _value(encoded: bytes, depth_left: int) -> Any:
    value = _parse("Value", encoded)
    if text := value.text:
        return text.decode(errors="replace")
    if not (inner := value.array or value.map):
        return next((found for _, found in value.ListFields() if found != b""), None)
    if len(inner) > MAX_ARRAY_BYTES or not depth_left:
        return None
    items = _parse("Array", inner).values[:MAX_ARRAY_VALUES]
    if value.array:
        return [_value(item, depth_left - 1) for item in items]
    pairs = (_parse("Attribute", item) for item in items)
    return {pair.name.decode(errors="replace"): _value(pair.value, depth_left - 1) for pair in pairs}


def _attributes_of_event(event: bytes) -> Sequence[bytes]:
    try:
        attributes: Sequence[bytes] = _parse("Event", event).attributes[:MAX_ARRAY_VALUES]
    except DecodeError:
        return ()
    return attributes


_ENCODING = Encoding(_attribute, _attributes_of_event)


def _attributes(message: Any, tally: Tally) -> list[bytes]:
    attributes = message.attributes
    tally.add_attributes(len(attributes))
    # The slice copies all attributes out in one call, which is faster than iterating over them.
    copied: list[bytes] = attributes[:]
    return copied


def decode(body: bytes, tally: Tally, signal: Signal = "traces") -> Iterator[Group]:
    """Raises Malformed or TooLarge, also while a group's records are read."""
    try:
        resources = _parse("Request", body).resources
        tally.add("resources", len(resources))
        for encoded in resources:
            yield from _groups(_parse("ResourceSpans", encoded), tally, signal)
    except DecodeError:
        raise _malformed(signal) from None


def _malformed(signal: Signal) -> Malformed:
    return Malformed(f"The body is not a protobuf {REQUEST_NAMES[signal]}")


def _groups(resource_spans: Any, tally: Tally, signal: Signal) -> Iterator[Group]:
    tally.add("scopes", len(resource_spans.scopes))
    resource = _attributes(_parse("Resource", resource_spans.resource), tally)
    small, single, read = (
        ("SmallScopeSpans", "Span", _spans) if signal == "traces" else ("SmallScopeLogs", "Log", _logs)
    )
    for encoded in resource_spans.scopes:
        # A usual batch is small, and parsing its records in one call is faster.
        is_small = len(encoded) <= _SMALL_BYTES
        scope_spans = _parse(small if is_small else "ScopeSpans", encoded)
        if records := scope_spans.spans:
            tally.add("spans", len(records))
            scope = _parse("Scope", scope_spans.scope).name.decode(errors="replace")
            parsed = records if is_small else (_parse(single, record) for record in records)
            yield Group(resource, scope, read(parsed, tally), _ENCODING)


def _spans(spans: Iterable[Any], tally: Tally) -> Iterator[Record]:
    try:
        for span in spans:
            yield Record(
                trace_id=span.trace_id,
                span_id=span.span_id,
                parent_id=span.parent_id,
                name=span.name.decode(errors="replace"),
                kind=span.kind,
                started_ns=span.started_ns,
                ended_ns=span.ended_ns,
                attributes=_attributes(span, tally),
                events=span.events,
                failure=None if span.status in (b"", _STATUS_OK) else _failure(span, tally),
            )
    except DecodeError:
        raise _malformed("traces") from None


def _logs(logs: Iterable[Any], tally: Tally) -> Iterator[Record]:
    try:
        for log in logs:
            attributes = _attributes(log, tally)
            if log.body:
                attributes.append(_CLASSES["Attribute"](name=BODY.encode(), value=log.body).SerializeToString())
            yield Record(
                trace_id=log.trace_id,
                parent_id=log.span_id,
                name=log.name.decode(errors="replace"),
                ended_ns=log.at_ns or log.observed_ns,
                attributes=attributes,
            )
    except DecodeError:
        raise _malformed("logs") from None


def _failure(span: Any, tally: Tally) -> Failure | None:
    status = _parse("Status", span.status)
    if status.code != STATUS_ERROR:
        return None
    exception_type = b""
    with suppress(DecodeError):
        for event in span.events[-MAX_EVENTS:]:
            attributes = _parse("Event", event).attributes
            tally.add_attributes(len(attributes))
            for encoded in attributes:
                if (attribute := _parse("Attribute", encoded)).name == b"exception.type":
                    exception_type = _parse("Value", attribute.value).text
    return Failure(exception_type.decode(errors="replace"), status.message[:300].decode(errors="replace"))
