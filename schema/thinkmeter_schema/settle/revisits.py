"""Spans that wait to be settled again: the heirs of a late parent, renamed spans, and spans that were set aside."""

from collections.abc import Iterator, Sequence

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.settle.ancestry import MAX_ANCESTORS
from thinkmeter_schema.settle.index import Address
from thinkmeter_schema.settle.links import SPAN_HASH_SQL, span_hash
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.store.connection import Session

_NOW_MS = "toUnixTimestamp64Milli(now64(3))"


class Cause(msgspec.Struct, frozen=True):
    """Of a round's work."""

    batch: int
    """The figures are complete up to this batch, and no further, until all that follows from it is done."""
    generation: int = 0
    """How many revisits lie between that batch and this round. A cycle of parents would otherwise never end."""


def add_filed_under(session: Session, keys: Sequence[int], cause: Cause) -> None:
    if keys and cause.generation < MAX_ANCESTORS:
        RoundReader(session).stage("crowded_keys", {"key": "UInt64"}, zip(keys))
        session.run(
            f"""INSERT INTO revisits
            SELECT {cause.generation + 1}, batch, span_hash, {cause.batch} FROM span_index WHERE key IN crowded_keys"""
        )


def add(session: Session, addresses: str) -> None:
    """`addresses` selects batches and the hashes of spans."""
    session.run(f"INSERT INTO revisits SELECT 1, *, {_NOW_MS} FROM ({addresses})")


def add_edition(session: Session, edition: int) -> None:
    add(session, f"SELECT batch, {SPAN_HASH_SQL} FROM spans WHERE edition = {edition}")


def next_generation(session: Session) -> Cause | None:
    rows = session.rows("SELECT min(caused_by_batch), generation FROM revisits GROUP BY generation ORDER BY 2 LIMIT 1")
    return Cause(*rows[0]) if rows else None


def are_done(session: Session) -> bool:
    return not session.value("SELECT count() FROM revisits")


def pages(session: Session, generation: int, size: int) -> Iterator[list[Address]]:
    batch = hashed = 0
    while rows := session.rows(
        f"""SELECT batch, span_hash FROM revisits
        WHERE generation = {generation} AND batch >= {batch} AND (batch, span_hash) > ({batch}, {hashed})
        ORDER BY batch, span_hash LIMIT {size}"""
    ):
        yield list(map(tuple, rows))
        batch, hashed = rows[-1]


def finish(session: Session, generation: int) -> None:
    session.run(f"ALTER TABLE revisits DROP PARTITION {generation}")


def set_aside(session: Session, span: Span, error: str) -> None:
    row = span.batch, span_hash(span), span.started_us, span.service, error
    session.insert("set_aside", ("batch", "span_hash", "started_us", "service", "error"), [row])


def retry_set_aside(session: Session) -> None:
    if session.value("SELECT count() FROM set_aside"):
        add(session, "SELECT batch, span_hash FROM set_aside")
        session.run("TRUNCATE TABLE set_aside")
