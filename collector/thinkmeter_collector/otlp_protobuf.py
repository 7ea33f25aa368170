"""Decode OTLP protobuf.

The messages are declared again here, with only the fields we read and with attributes left as bytes. That is the
same on the wire, lets attributes be cached, and keeps a fault in one of them from failing the whole request.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import ArrayValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from thinkmeter.vocabulary import ATTRIBUTES_OF
from thinkmeter_collector.attributes import IGNORED, Field, FieldCache, clean_name, is_wanted, read_attribute
from thinkmeter_collector.limits import Malformed
from thinkmeter_collector.wire import STATUS_ERROR, Failure, Group, WireSpan

# The numbers are those of opentelemetry-proto, which never change. A star marks a repeated field.
_MESSAGES = {
    "Request": "*ResourceSpans groups 1",
    "ResourceSpans": "Resource resource 1, *ScopeSpans scopes 2",
    "Resource": "*bytes attributes 1",
    "ScopeSpans": "Scope scope 1, *Span spans 2",
    "Scope": "bytes name 1",
    "Span": "bytes trace_id 1, bytes span_id 2, bytes parent_id 4, bytes name 5, int32 kind 6, fixed64 started_ns 7, "
    "fixed64 ended_ns 8, *bytes attributes 9, *bytes events 11, Status status 15",
    "Status": "bytes message 2, int32 code 3",
    "Attribute": "bytes name 1, Value value 2",
    "Value": "bytes text 1, bool switch 2, int64 count 3, double number 4, bytes array 5",
}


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
_parse_request, _parse_attribute = _CLASSES["Request"].FromString, _CLASSES["Attribute"].FromString
_ID_HEADS = {
    b"\x0a%c%b\x12" % (len(name), name.encode()): (field, len(name) + 6)
    for field in ("response_id", "task_id", "user")
    for name in ATTRIBUTES_OF[field]
}
_TEXT_TAGS = [bytes((size + 2, 0x0A, size)) for size in range(126)]


def _read(encoded: bytes) -> Field:
    # Ids are new in every span, so the cache cannot help. In their usual shape they need no parser.
    if len(encoded) > 2 and (known := _ID_HEADS.get(encoded[: encoded[1] + 3])):
        field, start = known
        size = len(encoded) - start
        if 0 < size < 126 and encoded[start - 3 : start] == _TEXT_TAGS[size]:
            return field, clean_name(encoded[start:].decode(errors="replace"))
    try:
        attribute = _parse_attribute(encoded)
        name = attribute.name.decode(errors="replace")
        if not is_wanted(name):
            return IGNORED
        value = attribute.value
        if text := value.text:
            return read_attribute(name, text.decode(errors="replace"))
        if value.array:
            return read_attribute(name, [item.string_value for item in ArrayValue.FromString(value.array).values])
    except DecodeError:
        return "fault", "an attribute cannot be decoded"
    return next((read_attribute(name, found) for _, found in value.ListFields() if found != b""), IGNORED)


_field = FieldCache(_read).__getitem__


def decode(body: bytes) -> list[Group]:
    try:
        request = _parse_request(body)
    except DecodeError:
        raise Malformed("The body is not a protobuf ExportTraceServiceRequest") from None
    return [
        Group(resource, scope.scope.name.decode(errors="replace"), len(scope.spans), _spans(scope.spans))
        for group in request.groups
        for resource in [dict(map(_field, group.resource.attributes))]
        for scope in group.scopes
    ]


def _spans(spans: Iterable[Any]) -> Iterator[WireSpan]:
    for span in spans:
        yield (
            span.trace_id,
            span.span_id,
            span.parent_id,
            span.name.decode(errors="replace"),
            span.kind,
            span.started_ns,
            span.ended_ns,
            # The slice copies all attributes out in one call, which is faster than iterating over them.
            dict(map(_field, span.attributes[:])),
            _failure(span) if span.status.code == STATUS_ERROR else None,
        )


def _failure(span: Any) -> Failure:
    exception_type = ""
    with suppress(DecodeError):
        for event in map(Span.Event.FromString, span.events[-8:]):
            for attribute in event.attributes:
                if attribute.key == "exception.type":
                    exception_type = attribute.value.string_value
    return Failure(exception_type, span.status.message[:300].decode(errors="replace"))
