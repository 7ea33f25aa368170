"""Records that hold token counts and became no call. Only the names of their attributes are kept."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from thinkmeter.fields import Span
from thinkmeter_collector.identity import digest_of
from thinkmeter_collector.limits import MAX_UNREAD_NAMES
from thinkmeter_collector.wire import Encoding, Fields, Record, Signal
from thinkmeter_schema.names import clean_name
from thinkmeter_schema.settle.copies import REPORT_ROLES
from thinkmeter_schema.store.facts import Unread

_COUNT_IN_TEXT = re.compile(r"""(?:put|prompt|completion|total)_?tokens?(?:_?count)?[\\'"]*\s*[:=][\s\\'"]*[1-9]""")
_NUMBERED = re.compile(r"\.\d+(?=\.|$)")
_PLAIN_PATH = re.compile(r"[\w.]+", re.ASCII)
_TELLING = re.compile(r"tok|usage|model", re.IGNORECASE)


class Suspect(NamedTuple):
    record: Record
    encoding: Encoding
    at_us: int
    origin: str
    service: str
    instrumentation: str
    signal: Signal
    has_counts: bool
    """As attributes of its own. Otherwise they may be inside a value or an event."""
    may_repeat: bool
    """If its trace has calls, the counts are taken to be theirs."""


def may_hold_counts(record: Record, encoding: Encoding) -> bool:
    """Quick, and right when it says no."""
    return b"oken" in b"".join((*record.attributes, *encoding.of_last_events(record)))


def unread_among(suspects: list[Suspect], rows: Iterable[Span]) -> list[Unread]:
    with_calls = {row.trace_id for row in rows if row.role in REPORT_ROLES} if suspects else set()
    unread = []
    for suspect in suspects:
        record, encoding = suspect.record, suspect.encoding
        trace_id = record.trace_id.hex() if suspect.may_repeat and len(record.trace_id) == 16 else None
        if trace_id in with_calls:
            continue
        values = encoding.everything((*encoding.of_last_events(record), *record.attributes))
        if suspect.has_counts or _COUNT_IN_TEXT.search(str(values).lower()):
            own_id = record.span_id[:8] or digest_of(record, encoding, suspect.origin)[:8]
            source = suspect.service, suspect.instrumentation, suspect.signal
            unread.append(Unread(int.from_bytes(own_id), suspect.at_us, *source, _names(values), trace_id))
    return unread


def _paths(values: Fields) -> Iterator[str]:
    """Inside a structure, a key could be content, so only those of models and counts are given."""
    for name, value in values.items():
        yield name
        inner = _paths(value) if isinstance(value, dict) else ()
        yield from (f"{name}.{path}" for path in inner if _PLAIN_PATH.fullmatch(path) and _TELLING.search(path))


def _names(values: Fields) -> list[str]:
    """The items of a list share one name."""
    names = {clean_name(_NUMBERED.sub(".*", name)) for name in _paths(values)}
    return sorted(sorted(names, key=lambda name: (not _TELLING.search(name), name))[:MAX_UNREAD_NAMES])
