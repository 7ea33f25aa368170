"""Ids for what comes without them. The same record always gets the same ids, so a resend counts once."""

from typing import Any

from xxhash import xxh3_128_digest

from thinkmeter_collector.wire import Encoding, Record


def canonical(value: Any) -> str:
    """The same text however the value was encoded. JSON may write a number as text, and 1.0 as 1."""
    if isinstance(value, dict):
        texts = sorted((name, canonical(item)) for name, item in value.items())
        return ascii(filled) if (filled := [pair for pair in texts if pair[1]]) else ""
    if isinstance(value, list):
        return " ".join(map(canonical, value))
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def digest_of(record: Record, encoding: Encoding, origin: str) -> bytes:
    """16 bytes, from the values and not from their encoding, which a collector on the way may change."""
    place = (origin, record.trace_id.strip(b"\0"), record.parent_id.strip(b"\0"), record.ended_ns // 1000)
    return xxh3_128_digest(f"{place!a}{canonical(encoding.everything(record.attributes))}".encode())


def place_log_record(record: Record, duration_ms: float, encoding: Encoding, origin: str) -> None:
    """Give it ids and a start, as a span under the one that it was in."""
    digest = digest_of(record, encoding, origin)
    record.span_id, record.started_ns = digest[:8], record.ended_ns - round(duration_ms * 1e6)
    if len(record.trace_id) != 16 or not any(record.trace_id):
        record.trace_id, record.parent_id = digest, b""
    elif len(record.parent_id) != 8:
        record.parent_id = b""
