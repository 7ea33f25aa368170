"""Ids for what comes without them. The same record always gets the same ids, so a resend counts once."""

from xxhash import xxh3_128_digest

from thinkmeter_collector.wire import Encoding, Record


def digest_of(record: Record, encoding: Encoding, service: str) -> bytes:
    """16 bytes, from the values and not from their encoding, which a collector on the way may change."""
    # JSON may write a number as text, and 1.0 as 1.
    values = [
        (name, str(int(value) if isinstance(value, float) and value.is_integer() else value))
        for name, value in encoding.everything(record.attributes).items()
        if value != "" and isinstance(value, str | int | float)
    ]
    place = (service, record.trace_id.strip(b"\0"), record.parent_id.strip(b"\0"), record.ended_ns // 1000)
    return xxh3_128_digest(ascii((place, sorted(values))).encode())


def place_log_record(record: Record, duration_ms: float, encoding: Encoding, service: str) -> None:
    """Give it ids and a start, as a span under the one that it was in."""
    digest = digest_of(record, encoding, service)
    record.span_id, record.started_ns = digest[:8], record.ended_ns - round(duration_ms * 1e6)
    if len(record.trace_id) != 16 or not any(record.trace_id):
        record.trace_id, record.parent_id = digest, b""
    elif len(record.parent_id) != 8:
        record.parent_id = b""
