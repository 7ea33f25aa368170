"""What both encodings of OTLP are decoded into."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

Fields = dict[str, Any]
STATUS_ERROR = 2
KIND_CLIENT = 3


class Failure(NamedTuple):
    """The message is looked at, to tell a timeout or a rejection, and is never stored."""

    exception_type: str
    message: str


class WireSpan(msgspec.Struct, gc=False):
    """A span as it was sent, before any check."""

    trace_id: bytes = b""
    span_id: bytes = b""
    parent_id: bytes = b""
    name: str = ""
    kind: int = 0
    started_ns: int = 0
    ended_ns: int = 0
    fields: Fields = {}
    failure: Failure | None = None


class Group(NamedTuple):
    """The spans of one instrumentation in one service."""

    resource: Fields
    scope: str
    spans: Iterable[WireSpan]
