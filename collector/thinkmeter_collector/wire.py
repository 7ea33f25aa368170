"""What both encodings of OTLP are decoded into."""

from collections.abc import Iterable
from typing import Any, NamedTuple

Fields = dict[str, Any]
STATUS_ERROR = 2
KIND_CLIENT = 3


class Failure(NamedTuple):
    """The message is looked at, to tell a timeout or a rejection, and is never stored."""

    exception_type: str
    message: str


WireSpan = tuple[bytes, bytes, bytes, str, int, int, int, Fields, Failure | None]
"""Trace id, span id, parent id, name, kind, start and end in nanoseconds, fields, failure."""


class Group(NamedTuple):
    """The spans of one instrumentation in one service."""

    resource: Fields
    scope: str
    size: int
    spans: Iterable[WireSpan]
