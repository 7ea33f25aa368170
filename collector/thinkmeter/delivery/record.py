"""A finished span, and the line of JSON that holds it in the spool."""

import os
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from thinkmeter.faults import warn

# Longer than anything the service keeps, and short enough that a batch stays far below its body limit.
_MAX_TEXT_LENGTH = 4096
_MAX_LINE_BYTES = 16_384


class Record(msgspec.Struct, gc=False, omit_defaults=True):
    """The names of the fields are a stored format: a later version must read what this one left in a spool."""

    trace_id: int
    span_id: int
    parent_id: int
    name: str
    started_ns: int
    ended_ns: int = 0
    attributes: dict[str, object] = {}
    failed: bool = False
    instrumentation: str = "thinkmeter"
    is_call: bool = False
    resource: Mapping[str, str] = {}
    """Of the process that made it, since another may be the one to send it."""


_encode = msgspec.json.Encoder(enc_hook=str).encode
read_line = msgspec.json.Decoder(Record).decode


def to_line(record: Record) -> bytes:
    """The line break comes first, so that a line cut short by a full disk does not spoil the next."""
    with suppress(Exception):
        if len(line := _encode(record)) <= _MAX_LINE_BYTES:
            return b"\n" + line
    plain = msgspec.structs.replace(
        record,
        name=as_text(record.name),
        instrumentation=as_text(record.instrumentation),
        attributes={as_text(name): _plain(value) for name, value in record.attributes.items()},
        resource={name: as_text(value) for name, value in record.resource.items()},
    )
    return b"\n" + _encode(plain)


def _plain(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value[:128]]
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
        return value
    return as_text(value)


def as_text(value: object) -> str:
    """Empty if the value cannot be written as text."""
    try:
        return str(value)[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()
    except Exception:
        warn("Thinkmeter left out a value of type %s, which cannot be written as text", type(value).__name__)
        return ""


# Ids come from the system. A generator of our own would repeat them in forked workers, and repeats count once.
def new_trace_id() -> int:
    return int.from_bytes(os.urandom(16)) or 1


def new_span_id() -> int:
    return int.from_bytes(os.urandom(8)) or 1
