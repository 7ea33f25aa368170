"""The `span_index` table, which says in which batch the spans filed under a link are."""

from collections.abc import Collection, Mapping

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.settle.links import SPAN_HASH_SQL, TRACE_HASH_SQL, Kind, Link, source_hash, span_hash
from thinkmeter_schema.settle.nesting import MAX_ATTEMPTS
from thinkmeter_schema.settle.reading import RoundReader

MAX_ENTRIES_OF_LINK = 20_000
"""Only a mock server gives this many reports one response id in a minute, or one job. Later ones are not merged."""
MAX_DISTANT_TWINS = 1000
ANY_SOURCE = 0
# Of the spans under one parent, or of a trace's roots, the first few tell all that a round needs.
_FIRST_FEW = (
    *(Kind.STAMPED_CALLS_UNDER, Kind.BARE_CALLS_UNDER, Kind.STAMPED_SPANS_UNDER, Kind.BARE_SPANS_UNDER),
    *(Kind.BARE_CALLS, Kind.ROOTS),
)
_MOST_ENTRIES = {kind: MAX_ATTEMPTS + 1 if kind in _FIRST_FEW else MAX_ENTRIES_OF_LINK for kind in Kind}
_MOST_ENTRIES |= dict.fromkeys((Kind.SAME_ANSWER, Kind.SAME_USAGE, Kind.SAME_START), MAX_DISTANT_TWINS)
_MOST_ENTRIES[Kind.SEEKERS] = 1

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


def find(reader: RoundReader, wanted: Mapping[Link, int]) -> dict[Link, list[Entry]]:
    """Each link's earliest entries. A link whose entries are all from the source given with it is left out."""
    if not wanted:
        return {}
    links = {link.key(): link for link in wanted}
    rows = [(key, wanted[link], _MOST_ENTRIES[link.kind]) for key, link in links.items()]
    reader.stage("wanted_links", {"key": "UInt64", "source": "UInt32", "most": "UInt32"}, rows)
    from_another_source = """AND key IN (
        SELECT key FROM span_index
        WHERE key IN (SELECT key FROM wanted_links) AND (key, source) NOT IN (SELECT key, source FROM wanted_links))"""
    selects = [
        f"""SELECT * FROM span_index
        WHERE key IN (SELECT key FROM wanted_links WHERE most = {most})
            {from_another_source if most >= MAX_DISTANT_TWINS and any(wanted.values()) else ""}
        ORDER BY key, started_us, span_hash
        LIMIT {most} BY key"""
        for most in {most for *_, most in rows}
    ]
    found: dict[Link, list[Entry]] = {}
    for entry in reader.select(Entry, f"FROM ({' UNION ALL '.join(selects)})"):
        found.setdefault(links[entry.key], []).append(entry)
    return found


_WANTED_SPANS = f"""FROM spans
PREWHERE batch IN (SELECT batch FROM wanted_spans)
    AND ((batch, {TRACE_HASH_SQL}) IN wanted_spans OR (batch, {SPAN_HASH_SQL}) IN wanted_spans)"""


def read_spans(reader: RoundReader, addresses: Collection[Address]) -> list[Span]:
    if not addresses:
        return []
    reader.stage("wanted_spans", {"batch": "UInt64", "hash": "UInt64"}, addresses)
    return reader.select(Span, _WANTED_SPANS)


def copy_spans(reader: RoundReader, table: str, addresses: Collection[Address]) -> None:
    reader.stage("wanted_spans", {"batch": "UInt64", "hash": "UInt64"}, addresses)
    reader.session.run(f"INSERT INTO {table} SELECT * {_WANTED_SPANS}")
