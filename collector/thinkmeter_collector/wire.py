"""What both encodings of OTLP are decoded into."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from thinkmeter_collector.limits import MAX_EVENTS

Fields = dict[str, Any]
Signal = Literal["traces", "logs"]
REQUEST_NAMES = {"traces": "ExportTraceServiceRequest", "logs": "ExportLogsServiceRequest"}
STATUS_ERROR = 2
KIND_SERVER, KIND_CLIENT = 2, 3
BODY = "body"
"""The name under which a log record's body is among its attributes."""


class Failure(NamedTuple):
    """The message is looked at, to tell a timeout or a rejection, and is never stored."""

    exception_type: str
    message: str


class Record(msgspec.Struct, gc=False):
    """A span or a log record as it was sent, before any check. A log record's parent is the span that it was in."""

    trace_id: bytes = b""
    span_id: bytes = b""
    parent_id: bytes = b""
    name: str = ""
    kind: int = 0
    started_ns: int = 0
    ended_ns: int = 0
    attributes: Sequence[bytes] = ()
    """Still encoded, because most of them recur and are then read from a cache."""
    events: Sequence[Any] = ()
    failure: Failure | None = None
    fault: str = ""


class Unreadable(ValueError):
    """One attribute cannot be decoded."""


class Encoding(NamedTuple):
    attribute: Callable[[bytes, Callable[[str], object]], tuple[str, Any]]
    """The name, and the value if the function says that the name is wanted. Raises Unreadable."""
    attributes_of_event: Callable[[Any], Sequence[bytes]]

    def everything(self, attributes: Iterable[bytes]) -> Fields:
        """By name, without those that cannot be decoded. It is slow, and it holds content."""
        found = {}
        for encoded in attributes:
            try:
                name, value = self.attribute(encoded, bool)
            except Unreadable:
                continue
            found[name] = value
        return found

    def of_last_events(self, record: Record) -> list[bytes]:
        return [encoded for event in record.events[-MAX_EVENTS:] for encoded in self.attributes_of_event(event)]


class Group(NamedTuple):
    """The records of one instrumentation in one service."""

    resource: Sequence[bytes]
    scope: str
    records: Iterable[Record]
    encoding: Encoding
