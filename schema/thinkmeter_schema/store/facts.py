"""The one way in for spans, and for the counts of those that were lost."""

from collections.abc import Iterable

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.rows import encode_rows
from thinkmeter_schema.store.connection import Store


class Loss(msgspec.Struct, array_like=True):
    id: int
    """A repeat of a report has the same id."""
    at_us: int
    service: str
    reason: str
    spans: int


def add_spans(store: Store, spans: Iterable[Span]) -> None:
    add_encoded_spans(store, encode_rows(spans))


def add_encoded_spans(store: Store, rows: bytes) -> None:
    """They are on disk when this returns."""
    with store.session() as session:
        session.insert_encoded("spans", Span.__struct_fields__, rows)


def add_losses(store: Store, losses: Iterable[Loss]) -> None:
    store.insert("losses", Loss.__struct_fields__, losses)
