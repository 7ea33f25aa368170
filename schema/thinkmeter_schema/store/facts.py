"""The one way in for spans, and for what is known of those that were lost or could not be read."""

from collections.abc import Iterable

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.rows import encode_rows
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.erased_names import ErasedName, ErasedNames
from thinkmeter_schema.store.records import Records

REPLICAS_NOTICE_S = 3
"""Each replica looks for a new horizon and newly erased names every second."""
DROPPED_BY_LIBRARY = "dropped by the library"
"""The reason of a loss that the sender reported. All others are of spans that the service rejected."""
_decode_spans = msgspec.json.Decoder(Span).decode_lines


class Loss(msgspec.Struct, array_like=True):
    id: int
    """A repeat of a report has the same id."""
    at_us: int
    service: str
    reason: str
    spans: int


class Unread(msgspec.Struct, array_like=True):
    """A record that had token counts and became no call."""

    id: int
    at_us: int
    service: str
    instrumentation: str
    signal: str
    attributes: list[str]
    """Their names only."""
    repeats_trace: str | None
    """Set for a record that only repeats the calls of this trace, if it has any."""


def add_spans(store: Store, spans: Iterable[Span]) -> None:
    add_encoded_spans(store, encode_rows(spans))


def add_encoded_spans(store: Store, rows: bytes) -> None:
    """They are on disk when this returns, without any name that has been erased."""
    with store.adding_spans, store.session() as session:
        if store.erased.names:
            rows = encode_rows(map(store.erased.in_span, _decode_spans(rows)))
        session.insert_encoded("spans", Span.__struct_fields__, rows)


def erased_name_records(store: Store) -> Records[ErasedName]:
    return Records(store, "erased_name", ErasedName)


def load_erased_names(store: Store) -> None:
    """When this returns, no span is on its way into the store with one of them."""
    with store.adding_spans:
        names = list(erased_name_records(store).all().values())
        if names != store.erased.names:
            store.erased = ErasedNames(names)


def add_losses(store: Store, losses: Iterable[Loss]) -> None:
    store.insert("losses", Loss.__struct_fields__, losses)


def add_unread(store: Store, records: Iterable[Unread]) -> None:
    store.insert("unread", Unread.__struct_fields__, records)
