"""A finished span, in the cheapest form that the caller's thread can hand over."""

import os
import random

import msgspec

from thinkmeter.call import Call

# An application that seeds the shared generator would otherwise repeat ids, and repeats count once.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


class Record(msgspec.Struct, gc=False):
    trace_id: int
    span_id: int
    parent_id: int
    name: str
    started_ns: int
    ended_ns: int = 0
    attributes: dict[str, object] = {}
    failed: bool = False
    instrumentation: str = "thinkmeter"
    call: Call | None = None
    """Turned into attributes on the delivery thread."""


def new_trace_id() -> int:
    return _random.getrandbits(128) or 1


def new_span_id() -> int:
    return _random.getrandbits(64) or 1
