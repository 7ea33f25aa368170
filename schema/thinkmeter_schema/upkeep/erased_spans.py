"""Erased names in stored spans.

ClickHouse keeps the text of its last mutations, so no statement that changes a row may hold the name. Instead a renamed
copy of the row is inserted, and the original is deleted by a hash of its ids.
"""

import msgspec
from xxhash import xxh64_intdigest

from thinkmeter.fields import Span
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.store.connection import Session, Store, literal
from thinkmeter_schema.store.pieces import in_pieces

_ROW_HASH_SQL = "xxHash64(concat(batch, ' ', trace_id, ' ', span_id, ' ', started_us))"
_BYTES_PER_HASH = 32
Original = tuple[int, int]
"""A batch and a row's hash."""


def _row_hash(span: Span) -> int:
    return xxh64_intdigest(f"{span.batch} {span.trace_id} {span.span_id} {span.started_us}".encode())


def rename_in_spans(store: Store, session: Session, edition: int, may_hold_name: str) -> None:
    """The renamed rows have this edition. Safe to repeat with the same one."""
    originals: list[Original] = []
    # Each delete rewrites whole parts, so there should be as few as the length of a statement allows.
    most = store.max_statement_bytes // _BYTES_PER_HASH
    for piece in in_pieces(session, "spans", "batch", may_hold_name):
        originals += _copy_renamed(store, session, edition, piece, may_hold_name)
        while len(originals) >= most:
            _delete(session, edition, originals[:most])
            del originals[:most]
    if originals:
        _delete(session, edition, originals)


def _copy_renamed(store: Store, session: Session, edition: int, piece: str, may_hold_name: str) -> list[Original]:
    """Every row with the ids of one that changes is copied, since they will all be deleted."""
    suspects = f"SELECT {_ROW_HASH_SQL} FROM spans WHERE {piece} AND {may_hold_name}"
    spans = RoundReader(session).select(Span, f"FROM spans WHERE {piece} AND {_ROW_HASH_SQL} IN ({suspects})")
    copies = [store.erased.in_span(span) for span in spans]
    changed = {_row_hash(span): span.batch or 0 for span, copy in zip(spans, copies, strict=True) if copy != span}
    to_copy = changed.keys() - {_row_hash(span) for span in spans if span.edition == edition}
    renamed = [msgspec.structs.replace(copy, edition=edition) for copy in copies if _row_hash(copy) in to_copy]
    session.insert("spans", Span.__struct_fields__, renamed)
    return sorted((batch, row_hash) for row_hash, batch in changed.items())


def _delete(session: Session, edition: int, originals: list[Original]) -> None:
    batches, hashes = zip(*originals, strict=True)
    session.run(
        f"""ALTER TABLE spans DELETE
        WHERE batch BETWEEN {min(batches)} AND {max(batches)} AND edition != {edition}
            AND {_ROW_HASH_SQL} IN {literal(hashes)}"""
    )
