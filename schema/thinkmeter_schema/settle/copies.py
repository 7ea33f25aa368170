"""Spans by their ids. Of the copies that share ids, one stands."""

from collections.abc import Iterable
from copy import copy

from thinkmeter import gateway_marks
from thinkmeter.fields import Span
from thinkmeter.pricing.cost import has_usage
from thinkmeter_schema.rows import TASK_FIELDS, TOKEN_FIELDS

SpanId = tuple[str, int]
"""A trace id and a span id."""
Reports = list[Span]
"""The spans of one call, innermost first."""
Source = tuple[str, str]
"""An instrumentation and a service."""
REPORT_ROLES = ("call", "result", "sum", "detail", "cached")


def id_of(span: Span) -> SpanId:
    return span.trace_id, span.span_id


def source_of(span: Span) -> Source:
    return span.instrumentation, span.service


def is_our_gateway(span: Span) -> bool:
    return span.instrumentation == gateway_marks.INSTRUMENTATION


def is_root(span: Span) -> bool:
    return not span.parent_id and span.role in ("other", "agent", "task")


class Spans:
    """A report of a call, a new price for it and a span of any other role never replace one another."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.reports: dict[SpanId, Span] = {}
        self.prices: dict[SpanId, Span] = {}
        self.others: dict[SpanId, Span] = {}
        self._copies: dict[SpanId, list[Span]] = {}
        """Only for ids that have several: the copies that decide what stands."""
        self.add(spans)

    def add(self, spans: Iterable[Span]) -> None:
        repeated: set[SpanId] = set()
        for span in spans:
            span_id, table = (span.trace_id, span.span_id), self._table_of(span)
            if span_id in self._copies or span_id in table:
                if span_id not in self._copies:
                    tables = (self.reports, self.prices, self.others)
                    self._copies[span_id] = [each[span_id] for each in tables if span_id in each]
                self._copies[span_id].append(span)
                repeated.add(span_id)
            else:
                table[span_id] = span
        for span_id in repeated:
            self._choose(span_id)

    def get(self, span_id: SpanId) -> Span | None:
        return self.others.get(span_id) or self.reports.get(span_id)

    def decides(self, span: Span) -> bool:
        """False for a resend that changes nothing."""
        copies = self._copies.get((span.trace_id, span.span_id))
        return copies is None or span in copies

    def _table_of(self, span: Span) -> dict[SpanId, Span]:
        return self.reports if span.role in REPORT_ROLES else self.prices if span.role == "price" else self.others

    def _choose(self, span_id: SpanId) -> None:
        copies = sorted(self._copies[span_id], key=lambda span: span.batch or 0)
        deciding: list[Span] = []
        if reports := [span for span in copies if span.role in REPORT_ROLES]:
            # The first copy with usage stands, so a resend can change neither a price nor a payer.
            report = next((span for span in reports if _is_billed(span)), reports[0])
            stamped = None if report.task_id else next((span for span in reports if _stamps(span, report)), None)
            self.reports[span_id] = _with_stamp(report, stamped) if stamped else report
            deciding += [report, stamped] if stamped else [report]
        if prices := [span for span in copies if span.role == "price"]:
            self.prices[span_id] = max(reversed(prices), key=lambda span: span.ended_us)
            deciding.append(self.prices[span_id])
        if others := [span for span in copies if self._table_of(span) is self.others]:
            first = others[0]
            self.others[span_id] = first if first.task_id else next((s for s in others if _stamps(s, first)), first)
            deciding += [first, self.others[span_id]]
        self._copies[span_id] = deciding


def _is_billed(span: Span) -> bool:
    return has_usage(span) or span.cost_source != ""


def _stamps(span: Span, bare: Span) -> bool:
    """Whether it is the same span with its task added, as our processor sends beside a stock exporter."""
    same = ("started_us", "ended_us", *TOKEN_FIELDS)
    return (
        bool(span.task_id)
        and bare.tenant in ("", span.tenant)
        and all(getattr(span, name) == getattr(bare, name) for name in same)
    )


def _with_stamp(bare: Span, stamped: Span) -> Span:
    report = copy(bare)
    for name in (*TASK_FIELDS, "environment"):
        setattr(report, name, getattr(stamped, name))
    return report
