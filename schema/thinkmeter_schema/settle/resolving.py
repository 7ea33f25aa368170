"""What a call is, given its reports and the spans around them. Nothing here reads the store."""

from collections.abc import Iterable, Iterator
from copy import copy
from operator import attrgetter

import msgspec

from thinkmeter.fields import Report, Span
from thinkmeter_schema.rows import cost_of, set_cost
from thinkmeter_schema.settle.ancestry import Ancestry, claim
from thinkmeter_schema.settle.copies import SpanId, Spans
from thinkmeter_schema.settle.duplicates import Reports, group_reports, merge
from thinkmeter_schema.settle.jobs import collect_jobs

_report_values = attrgetter(*Report.__struct_fields__)


class ResolvedCall(Report):
    reports: int = 1


class Resolution(msgspec.Struct, gc=False):
    call: ResolvedCall
    reports: Reports
    inferred_from: Span | None
    """The agent span or root that stands for the call's task, if no span names one."""


def resolve(report_ids: Iterable[SpanId], spans: Spans) -> Iterator[Resolution]:
    """`report_ids` must hold all the reports of each call, and `spans` their ancestors too."""
    reports = [spans.reports[span_id] for span_id in report_ids]
    # A new price is for the call as it stood, which was either a result alone or a call that had taken its result.
    calls = _repriced(list(collect_jobs(_repriced(reports, spans))), spans)
    ancestry = Ancestry(spans)
    for group in group_reports(calls, spans):
        call, owner = ResolvedCall(*_report_values(merge(group))), None
        call.reports = len(group)
        if not call.task_id and (owner := next(filter(None, map(ancestry.owner, group)), None)):
            claim(call, owner)
        yield Resolution(call, group, None if owner is None or owner.task_id else owner)


def _repriced(reports: list[Span], spans: Spans) -> list[Span]:
    if not spans.prices:
        return reports
    repriced = []
    for report in reports:
        if price := spans.prices.get((report.trace_id, report.span_id)):
            report = copy(report)
            set_cost(report, cost_of(price))
        repriced.append(report)
    return repriced
