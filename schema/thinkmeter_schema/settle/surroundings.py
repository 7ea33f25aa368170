"""The spans that a round has in memory: those that arrived, and the settled ones that it has asked for by link."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from thinkmeter.fields import Span
from thinkmeter_schema.settle import index
from thinkmeter_schema.settle.copies import Reports, SpanId, Spans, id_of, source_of
from thinkmeter_schema.settle.index import ANY_SOURCE, Address, Entry, span_entry
from thinkmeter_schema.settle.links import (
    Kind,
    Link,
    links_between_traces,
    links_in_trace,
    source_hash,
    span_hash,
    trace_hash,
)
from thinkmeter_schema.settle.reading import RoundReader

SMALL_TRACE_SPANS = 64
"""Up to this size a trace is filed and read as a whole, which takes one lookup and few bytes."""
_BETWEEN_TRACES = (Kind.TWIN_IN_SERVICE, Kind.JOB, Kind.MERGED_WITH)
_TWINS = (Kind.TWIN, Kind.TWIN_IN_SERVICE)


class Surroundings:
    def __init__(self, reader: RoundReader, arrived: list[Span]) -> None:
        self.spans = Spans(arrived)
        self.settled: dict[SpanId, list[Span]] = defaultdict(list)
        """The copies that earlier rounds have filed."""
        self.known_traces: set[str] = set()
        """Those that earlier rounds have seen. All of any other trace has just arrived."""
        self.large_traces: set[str] = set()
        """Those of which only what was asked for is in memory."""
        self.settled_counts: dict[Link, int] = {}
        self._reader = reader
        self._opened: set[str] = set()
        self._loaded: set[Link] = set()
        self._read: set[Address] = set()
        self._filed: dict[Link, list[Span]] = defaultdict(list)
        self._open_traces(span.trace_id for span in arrived)
        self._file(arrived)

    def under(self, link: Link) -> list[Span]:
        """In a large trace, or between traces, load the link first."""
        return self._filed.get(link, [])

    def load(self, links: Iterable[Link]) -> None:
        wanted = {
            link: self._only_source(link)
            for link in links
            if (link.owner in self.large_traces or link.kind in _BETWEEN_TRACES) and link not in self._loaded
        }
        self._loaded.update(wanted)
        found = index.find(self._reader, wanted)
        self.settled_counts.update((link, len(entries)) for link, entries in found.items())
        self._read_entries(found)
        self._filed |= self._reports_of({link: found[link] for link in found if link.kind is Kind.MERGED_WITH})

    def read(self, found: dict[Link, list[Entry]]) -> list[Span]:
        """The reports that these entries stand for."""
        self._read_entries(found)
        return [report for reports in self._reports_of(found).values() for report in reports]

    def reports_with(self, span_ids: set[SpanId]) -> list[Span]:
        self._open_traces(trace_id for trace_id, _ in span_ids)
        self.load(Link(Kind.SPAN, *span_id) for span_id in span_ids)
        return [self.spans.reports[span_id] for span_id in span_ids if span_id in self.spans.reports]

    def _read_entries(self, found: dict[Link, list[Entry]]) -> None:
        spans = self._read_spans({(entry.batch, entry.span_hash) for entries in found.values() for entry in entries})
        self._open_traces(span.trace_id for span in spans)
        self._file(spans)

    def _reports_of(self, found: dict[Link, list[Entry]]) -> dict[Link, list[Span]]:
        by_hash = {span_hash(report): report for report in self.spans.reports.values()} if found else {}
        return {
            link: [by_hash[entry.span_hash] for entry in entries if entry.span_hash in by_hash]
            for link, entries in found.items()
        }

    def _only_source(self, link: Link) -> int:
        """Reports from one source are never twins, so however many share a response id, they need not be read."""
        sources = {source_hash(span) for span in self.under(link)} if link.kind in _TWINS else set()
        return sources.pop() if len(sources) == 1 else ANY_SOURCE

    def _open_traces(self, trace_ids: Iterable[str]) -> None:
        traces = set(trace_ids) - self._opened
        self._opened |= traces
        addresses: set[Address] = set()
        for link, entries in index.find(
            self._reader, {Link(Kind.TRACE, trace): ANY_SOURCE for trace in traces}
        ).items():
            self.known_traces.add(link.owner)
            if any(entry.batch == 0 for entry in entries):
                self.large_traces.add(link.owner)
            else:
                addresses.update((entry.batch, trace_hash(link.owner)) for entry in entries)
        self._file(self._read_spans(addresses))

    def _read_spans(self, addresses: set[Address]) -> list[Span]:
        spans = index.read_spans(self._reader, addresses - self._read)
        self._read |= addresses
        self.spans.add(spans)
        for span in spans:
            self.settled[id_of(span)].append(span)
        return spans

    def _file(self, spans: list[Span]) -> None:
        for span in spans:
            if span.trace_id in self.known_traces:
                for link in links_in_trace(span):
                    self._filed[link].append(span)
            if span.unanchored or span.job:
                for link in links_between_traces(span):
                    self._filed[link].append(span)

    def growing_traces(self, new: list[Span]) -> dict[str, list[Span]]:
        """The traces that these spans make large, with the spans that each had before."""
        sizes = Counter(span.trace_id for span in new)
        before: dict[str, list[Span]] = defaultdict(list)
        for (trace_id, _), copies in self.settled.items():
            before[trace_id] += filter(self.spans.decides, copies)
        return {
            trace_id: before[trace_id]
            for trace_id, size in sizes.items()
            if trace_id not in self.large_traces and size + len(before.get(trace_id, ())) > SMALL_TRACE_SPANS
        }


def entries_of_merge(reports: Reports, large: set[str]) -> Iterator[Entry]:
    """Links from the reports of a call to one of them, and from that one to all.

    There are none for reports that are sure to find each other in memory, in one small trace.
    """
    may_be_apart = any(report.unanchored or report.seeks_twins for report in reports)
    if reports[0].trace_id in large or (may_be_apart and len(set(map(source_of, reports))) > 1):
        for report in reports[1:]:
            yield span_entry(merged_with(reports[0]), report)
            yield span_entry(merged_with(report), reports[0])


def merged_with(report: Span) -> Link:
    return Link(Kind.MERGED_WITH, report.trace_id, report.span_id)
