"""What a call is, given its reports and the spans around them. Nothing here reads the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from operator import attrgetter

import msgspec

from thinkmeter.fields import Report, Span
from thinkmeter_schema.rows import cost_of, set_cost
from thinkmeter_schema.settle.ancestry import Ancestry, claim
from thinkmeter_schema.settle.copies import Reports, SpanId, Spans, id_of, is_our_gateway
from thinkmeter_schema.settle.jobs import collect_jobs
from thinkmeter_schema.settle.merging import applications_of, fill_labels, merge, reached_provider, take
from thinkmeter_schema.settle.nesting import join_nested
from thinkmeter_schema.settle.twins import join_twins

_report_values = attrgetter(*Report.__struct_fields__)


class ResolvedCall(Report):
    reports: int = 1


class Resolution(msgspec.Struct, gc=False):
    call: ResolvedCall | None
    """None if a gateway answered from its cache."""
    reports: Reports
    inferred_from: Span | None
    """The agent span or root that stands for the call's task, if no span names one."""


def resolve(report_ids: Iterable[SpanId], spans: Spans) -> Iterator[Resolution]:
    """`report_ids` must hold all the reports of each call, and `spans` their ancestors too."""
    reports = [spans.reports[span_id] for span_id in report_ids]
    # A new price is for the call as it stood, which was either a result alone or a call that had taken its result.
    reports = _repriced(list(collect_jobs(_repriced(reports, spans))), spans)
    details: dict[str | SpanId, list[Span]] = defaultdict(list)
    for detail in sorted((span for span in reports if span.role == "detail"), key=id_of):
        details[detail.job or (detail.trace_id, detail.parent_id)].append(detail)
    calls, ancestry = [span for span in reports if span.role != "detail"], Ancestry(spans)
    for group in join_twins(join_nested(calls, spans), spans):
        if reached_provider(group):
            own = [detail for span in group for key in (span.job, id_of(span)) for detail in details.get(key, ())]
            call = ResolvedCall(*_report_values(merge(group, own)))
            call.reports = len(group)
            yield _with_task(call, group, ancestry)
        else:
            yield Resolution(None, group, None)


def _with_task(call: ResolvedCall, group: Reports, ancestry: Ancestry) -> Resolution:
    has_own_task, inferred_from = bool(call.task_id), None
    if not has_own_task and (lineage := next(filter(None, map(ancestry.lineage, applications_of(group))), None)):
        claim(call, lineage)
        has_own_task = bool(lineage.owner.task_id)
        inferred_from = None if has_own_task else lineage.owner
    if ours := next(filter(is_our_gateway, group), None):
        # Its headers name a task, which is better than one that is inferred.
        if ours.task_id and not has_own_task:
            take(call, ours, ("task_id", "task_type", "step", "environment"))
            has_own_task, inferred_from = True, None
        _take_what_was_enforced(call, ours)
    if not call.task_id and (at_gateway := next((span for span in group if span.task_id), None)):
        take(call, at_gateway, ("task_id", "task_type", "tenant", "environment"))
        has_own_task = True
    if len(group) > 1:
        fill_labels(call, group, has_own_task=has_own_task)
    return Resolution(call, group, inferred_from)


def _take_what_was_enforced(call: ResolvedCall, gateway: Span) -> None:
    """Our gateway held the call to the limits and the policy of these, and its token may have fixed them."""
    labels = ("tenant", "team", "user", "policy", "policy_version")
    take(call, gateway, [name for name in labels if getattr(gateway, name)])
    if gateway.tags and gateway.tags != call.tags:
        tags = msgspec.json.decode(call.tags or "{}") | msgspec.json.decode(gateway.tags)
        call.tags = msgspec.json.encode(tags, order="sorted").decode()


def _repriced(reports: list[Span], spans: Spans) -> list[Span]:
    if not spans.prices:
        return reports
    repriced = []
    for report in reports:
        price = spans.prices.get(id_of(report))
        # An import that was undone leaves its new prices behind. They are not for a later import of the same calls.
        if price and not (report.import_id and (price.batch or 0) < (report.batch or 0)):
            report = copy(report)
            set_cost(report, cost_of(price))
        repriced.append(report)
    return repriced
