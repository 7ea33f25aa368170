"""The `span_index` table, which says in which batch the spans filed under a link are."""

from collections.abc import Collection, Mapping

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.settle.links import SPAN_HASH_SQL, TRACE_HASH_SQL, Link, source_hash, span_hash
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.times import HOUR_US

MAX_ENTRIES_OF_LINK = 20_000
"""Only a mock server gives this many reports one response id in a minute, or one job. Later ones are not merged."""
ANY_SOURCE = 0

Address = tuple[int, int]
"""A batch, and the hash of a span or of a whole trace."""


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    key: int
    started_us: int = 0
    span_hash: int = 0
    batch: int = 0
    source: int = 0


def span_entry(link: Link, span: Span) -> Entry:
    return Entry(link.key(), span.started_us, span_hash(span), span.batch or 0, source_hash(span))


def batch_and_hour(span: Span) -> tuple[int, int]:
    """For an entry that stands for many spans."""
    return span.batch or 0, span.started_us - span.started_us % HOUR_US


def find(reader: RoundReader, wanted: Mapping[Link, int], most: int = MAX_ENTRIES_OF_LINK) -> dict[Link, list[Entry]]:
    """Each link's earliest entries. A link whose entries are all from the source given with it is left out."""
    if not wanted:
        return {}
    links = {link.key(): link for link in wanted}
    reader.stage(
        "wanted_links", {"key": "UInt64", "source": "UInt32"}, [(key, wanted[link]) for key, link in links.items()]
    )
    keys = "SELECT key FROM wanted_links"
    if any(wanted.values()):
        keys = f"SELECT key FROM span_index WHERE key IN ({keys}) AND (key, source) NOT IN wanted_links"
    found: dict[Link, list[Entry]] = {}
    for entry in reader.select(
        Entry,
        f"""FROM span_index WHERE key IN ({keys})
        ORDER BY key, started_us, span_hash
        LIMIT {most} BY key""",
    ):
        found.setdefault(links[entry.key], []).append(entry)
    return found


def read_spans(reader: RoundReader, addresses: Collection[Address]) -> list[Span]:
    if not addresses:
        return []
    reader.stage("wanted_spans", {"batch": "UInt64", "hash": "UInt64"}, addresses)
    return reader.select(
        Span,
        f"""FROM spans
        PREWHERE batch IN (SELECT batch FROM wanted_spans)
            AND ((batch, {TRACE_HASH_SQL}) IN wanted_spans OR (batch, {SPAN_HASH_SQL}) IN wanted_spans)""",
    )
