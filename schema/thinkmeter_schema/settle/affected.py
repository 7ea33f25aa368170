"""Which reports a round must work out again, starting from the spans that arrived.

The result always holds every report of each stored call that it touches. So a report is in one call, and only one,
even where a limit below cuts the search short.
"""

from collections.abc import Iterable, Iterator

from thinkmeter.fields import Span
from thinkmeter_schema.settle.ancestry import MAX_ANCESTORS, root_order
from thinkmeter_schema.settle.copies import REPORT_ROLES, SpanId, is_root, source_of
from thinkmeter_schema.settle.links import Kind, Link, links_between_traces, twin_links
from thinkmeter_schema.settle.nesting import MAX_ATTEMPTS, MAX_SPANS_BETWEEN_REPORTS, report_above
from thinkmeter_schema.settle.surroundings import Surroundings, merged_with

MAX_HEIRS = MAX_ATTEMPTS
"""When more settled spans than this may take their task from a new one, they are left to rounds of their own."""
_MAX_NESTED_REPORTS = 32
_CALLS_UNDER = (Kind.STAMPED_CALLS_UNDER, Kind.BARE_CALLS_UNDER)
_SPANS_UNDER = (Kind.STAMPED_SPANS_UNDER, Kind.BARE_SPANS_UNDER)
_BARE_UNDER = (Kind.BARE_CALLS_UNDER, Kind.BARE_SPANS_UNDER)


class Affected:
    def __init__(self, around: Surroundings, arrived: list[Span]) -> None:
        self.report_ids: set[SpanId] = set()
        self.crowded_links: list[Link] = []
        """The settled spans under these must be visited again."""
        self._around, self._spans = around, around.spans
        self._followed: set[Link] = set()
        self._first_roots: dict[str, tuple[int, int]] = {}
        # All that the usual span needs, in one lookup.
        around.load(link for span in arrived if span.trace_id in around.large_traces for link in _first_links(span))
        self.spans = [span for span in arrived if self._spans.decides(span)]
        """Those that arrived, without the resends."""
        relatives = [span for span in self.spans if span.trace_id in around.known_traces and span.role != "price"]
        self.add([*self.spans, *self._heirs(relatives), *self._calls_above(relatives)])
        self.add(self._twins_out_of_sight())

    def add(self, spans: Iterable[Span]) -> None:
        """The reports with these spans' ids, and all that they are or may be merged with."""
        around, steps = self._around, 0
        while span_ids := {(span.trace_id, span.span_id) for span in spans} - self.report_ids:
            # A span that was found by another link has yet to be joined by its other copies and its new prices.
            around.load(Link(Kind.SPAN, trace, span) for trace, span in span_ids if trace in around.large_traces)
            span_ids &= self._spans.reports.keys()
            self.report_ids |= span_ids
            reports = self._copies(span_ids)
            far_links = [link for report in reports for link in self._far_links(report)]
            around.load(far_links)
            spans = [span for link in self._not_followed(far_links) for span in around.under(link)]
            related = [report for report in reports if report.trace_id in around.known_traces]
            self._load_ancestors(related)
            small = [report for report in related if report.trace_id not in around.large_traces]
            spans += self._nested(related if steps < _MAX_NESTED_REPORTS else small)
            spans += self._twins([link for report in small for link in twin_links(report, Kind.TWIN)])
            steps += 1

    def _copies(self, span_ids: Iterable[SpanId]) -> list[Span]:
        """The copy that stands, and any that stood when the stored call was made."""
        reports = []
        for span_id in span_ids:
            reports.append(standing := self._spans.reports[span_id])
            for settled in self._around.settled.get(span_id, ()):
                if settled != standing and settled.role in REPORT_ROLES:
                    reports.append(settled)
        return reports

    def _not_followed(self, links: list[Link]) -> set[Link]:
        new = set(links) - self._followed
        self._followed |= new
        return new

    def _far_links(self, report: Span) -> Iterator[Link]:
        if report.job:
            yield Link(Kind.JOB, report.job)
        if (report.trace_id, report.span_id) in self._around.settled:
            yield merged_with(report)

    def _twins_out_of_sight(self) -> list[Span]:
        """Followed for one step only: reports with one response id can overlap in a chain without end."""
        links: list[Link] = []
        for span_id in self.report_ids:
            report = self._spans.reports[span_id]
            if report.unanchored:
                links += twin_links(report, Kind.TWIN_IN_SERVICE)
            if report.trace_id in self._around.large_traces:
                links += twin_links(report, Kind.TWIN)
        self._around.load(links)
        return self._twins(links)

    def _twins(self, links: list[Link]) -> list[Span]:
        groups = map(self._around.under, self._not_followed(links))
        return [span for group in groups if len(group) > 1 and len(set(map(source_of, group))) > 1 for span in group]

    def _load_ancestors(self, spans: list[Span]) -> None:
        """As far as a call around them could be and, for a call that names no task, as far as its owner."""
        large = [span for span in spans if span.parent_id and span.trace_id in self._around.large_traces]
        bare = [span for span in large if span.role in REPORT_ROLES and not span.task_id]
        self._around.load(Link(Kind.ROOTS, span.trace_id) for span in bare)
        for steps in range(MAX_ANCESTORS):
            large = large if steps <= MAX_SPANS_BETWEEN_REPORTS else []
            parent_ids = {(span.trace_id, span.parent_id) for span in (*large, *bare) if span.parent_id}
            if not parent_ids:
                break
            self._around.load(Link(Kind.SPAN, *parent_id) for parent_id in parent_ids)
            large = [parent for parent in self._parents(large) if parent.role not in REPORT_ROLES]
            bare = [parent for parent in self._parents(bare) if not parent.task_id]

    def _parents(self, spans: list[Span]) -> Iterator[Span]:
        return filter(None, map(self._spans.get, {(span.trace_id, span.parent_id) for span in spans}))

    def _nested(self, reports: list[Span]) -> list[Span]:
        """The reports just around these, and just inside them."""
        nested = [above.report for report in reports if (above := report_above(report, self._spans))]
        parents = reports
        for _ in range(MAX_SPANS_BETWEEN_REPORTS + 1):
            call_links, span_links = _links_under(parents, _CALLS_UNDER), _links_under(parents, _SPANS_UNDER)
            self._around.load(call_links | span_links)
            nested += self._under(call_links)
            parents = self._under(span_links)
        return nested

    def _under(self, links: Iterable[Link]) -> list[Span]:
        return [span for link in links for span in self._around.under(link)]

    def _calls_above(self, spans: list[Span]) -> list[Span]:
        """A late span can be the missing step between two reports of one call."""
        between = [span for span in spans if span.role not in REPORT_ROLES and span.parent_id]
        self._load_ancestors(between)
        return [above.report for span in between if (above := report_above(span, self._spans))]

    def _heirs(self, spans: list[Span]) -> list[Span]:
        """The bare spans that may take their task from one of these."""
        links = _links_under((span for span in spans if not is_root(span)), _BARE_UNDER)
        for root in filter(is_root, spans):
            links |= (
                {Link(Kind.BARE_CALLS, root.trace_id)} if self._is_first(root) else _links_under([root], _BARE_UNDER)
            )
        heirs: list[Span] = []
        seen: set[Link] = set()
        for _ in range(MAX_ANCESTORS):
            if not (links := links - seen):
                break
            seen |= links
            self._around.load(links)
            crowded = {link for link in links if self._around.settled_counts.get(link, 0) > MAX_HEIRS}
            self.crowded_links += crowded
            heirs += (children := self._under(links - crowded))
            links = _links_under(children, _BARE_UNDER)
        return heirs

    def _is_first(self, root: Span) -> bool:
        if root.trace_id not in self._first_roots:
            self._first_roots[root.trace_id] = min(map(root_order, self._around.under(Link(Kind.ROOTS, root.trace_id))))
        return root_order(root) == self._first_roots[root.trace_id]


def _links_under(parents: Iterable[Span], kinds: tuple[Kind, ...]) -> set[Link]:
    return {Link(kind, parent.trace_id, parent.span_id) for parent in parents for kind in kinds}


def _first_links(span: Span) -> Iterator[Link]:
    yield Link(Kind.SPAN, span.trace_id, span.span_id)
    if span.parent_id:
        yield Link(Kind.SPAN, span.trace_id, span.parent_id)
    if is_root(span) or not span.task_id:
        yield Link(Kind.ROOTS, span.trace_id)
    if span.role in REPORT_ROLES:
        yield from _links_under([span], _CALLS_UNDER + _SPANS_UNDER)
        yield from twin_links(span, Kind.TWIN)
        yield from links_between_traces(span)
