"""Links: the names under which a settled span is filed, so that a later span can find those it bears on.

`filing.py` writes the same links to the index, in SQL.
"""

from collections.abc import Iterator
from enum import StrEnum

import msgspec
from xxhash import xxh32_intdigest, xxh64_intdigest

from thinkmeter.fields import Span
from thinkmeter_schema.settle.copies import REPORT_ROLES, is_root
from thinkmeter_schema.settle.twins import twin_places
from thinkmeter_schema.times import MINUTE_US

# What the three functions of these names give, in SQL.
TRACE_HASH_SQL = "xxHash64(toString(trace_id))"
SPAN_HASH_SQL = f"bitXor({TRACE_HASH_SQL}, span_id)"
SOURCE_HASH_SQL = "greatest(2, xxHash32(concat(instrumentation, '\\x1f', service)))"
MAX_TWIN_MINUTES = 60


class Kind(StrEnum):
    """The values are part of the stored keys."""

    TRACE = "trace"
    """All the spans of a small trace. The kinds from SPAN to TWIN are filed only once a trace is large."""
    LARGE_TRACE = "large trace"
    """All the spans of a large trace, for readers. Settling reads only the sources of these entries."""
    SPAN = "span"
    STAMPED_CALLS_UNDER = "stamped calls under"
    BARE_CALLS_UNDER = "bare calls under"
    STAMPED_SPANS_UNDER = "stamped spans under"
    BARE_SPANS_UNDER = "bare spans under"
    BARE_CALLS = "bare calls"
    ROOTS = "roots"
    TWIN = "twin"
    TWIN_IN_SERVICE = "twin in service"
    SAME_ANSWER = "same answer"
    SAME_USAGE = "same usage"
    SAME_START = "same start"
    SEEKERS = "seekers"
    """These four are for distant twins."""
    JOB = "job"
    MERGED_WITH = "merged with"
    TASK = "task"
    """The spans that describe a task."""


class Link(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    owner: str
    """A trace, a service, a job, a task id, or what distant twins share."""
    detail: int | str = 0

    def key(self) -> int:
        return xxh64_intdigest(f"{self.kind}\x1f{self.owner}\x1f{self.detail}".encode())


def key_sql(kind: Kind, owner: str, detail: str = "'0'") -> str:
    """The same as `Link.key`."""
    return f"xxHash64(concat('{kind}\\x1f', toString({owner}), '\\x1f', toString({detail})))"


def trace_hash(trace_id: str) -> int:
    return xxh64_intdigest(trace_id.encode())


def span_hash(span: Span) -> int:
    return trace_hash(span.trace_id) ^ span.span_id


def source_hash(span: Span) -> int:
    """Never 0 or 1, which have other meanings in the index."""
    return max(2, xxh32_intdigest(f"{span.instrumentation}\x1f{span.service}".encode()))


def links_in_trace(span: Span) -> Iterator[Link]:
    """Besides its own id. A span is stamped if it names its task, and bare if it does not."""
    if span.role in ("price", "outcome"):
        return
    if span.role in REPORT_ROLES:
        yield from twin_links(span, Kind.TWIN)
        if span.parent_id:
            yield Link(
                Kind.STAMPED_CALLS_UNDER if span.task_id else Kind.BARE_CALLS_UNDER, span.trace_id, span.parent_id
            )
            if not span.task_id:
                yield Link(Kind.BARE_CALLS, span.trace_id)
    elif span.parent_id:
        yield Link(Kind.STAMPED_SPANS_UNDER if span.task_id else Kind.BARE_SPANS_UNDER, span.trace_id, span.parent_id)
    elif is_root(span):
        yield Link(Kind.ROOTS, span.trace_id)


def links_between_traces(span: Span) -> list[Link]:
    links = twin_links(span, Kind.TWIN_IN_SERVICE) if span.unanchored else []
    return [*links, Link(Kind.JOB, span.job)] if span.job else links


def twin_links(report: Span, kind: Kind) -> list[Link]:
    """One for each minute that it ran in. Twins overlap in time, so they have one of these in common."""
    places = [place for place in twin_places(report) if place.in_service == (kind is Kind.TWIN_IN_SERVICE)]
    first, last = report.started_us // MINUTE_US, report.ended_us // MINUTE_US
    minutes = [*range(first, min(last, first + MAX_TWIN_MINUTES)), last]
    return [Link(kind, place.owner, f"{place.answer} {minute}") for place in places for minute in minutes]
