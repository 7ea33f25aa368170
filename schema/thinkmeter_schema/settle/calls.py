"""Stage one: what a call is, given its reports and the spans around them. Nothing here reads the store."""

from collections.abc import Iterable, Iterator
from copy import copy
from operator import attrgetter

import msgspec

from thinkmeter.fields import Report, Span
from thinkmeter.flags import Flag, read_flags
from thinkmeter_schema.query.measures import bin_number
from thinkmeter_schema.rows import Call, cost_of, set_cost
from thinkmeter_schema.settle.ancestry import Ancestry, claim
from thinkmeter_schema.settle.copies import SpanId, Spans
from thinkmeter_schema.settle.duplicates import Reports, group_reports, merge
from thinkmeter_schema.settle.jobs import collect_jobs

_report_values = attrgetter(*Report.__struct_fields__)
_BUDGET_LEVELS = ((1, "off"), (2048, "budget 0-2k"), (8192, "budget 2k-8k"), (32768, "budget 8k-32k"))


class StoredCall(Call):
    sign: int = 1
    round: int = 0


class Derived(msgspec.Struct, gc=False):
    call: StoredCall
    reports: Reports
    inferred_from: Span | None
    """The agent span or root that stands for the call's task, if no span names one."""


def derive_calls(report_ids: Iterable[SpanId], spans: Spans) -> Iterator[Derived]:
    """`report_ids` must hold all the reports of each call, and `spans` their ancestors too."""
    reports = [spans.reports[span_id] for span_id in report_ids]
    # A new price is for the call as it stood, which was either a result alone or a call that had taken its result.
    calls = _repriced(collect_jobs(_repriced(reports, spans)), spans)
    ancestry = Ancestry(spans)
    for group in group_reports(calls, spans):
        call, owner = StoredCall(*_report_values(merge(group))), None
        if not call.task_id and (owner := next(filter(None, map(ancestry.owner, group)), None)):
            claim(call, owner)
        call.reports = len(group)
        _complete(call)
        yield Derived(call, group, None if owner is None or owner.task_id else owner)


def _repriced(reports: Iterable[Span], spans: Spans) -> list[Span]:
    repriced = []
    for report in reports:
        if spans.prices and (price := spans.prices.get((report.trace_id, report.span_id))):
            report = copy(report)
            set_cost(report, cost_of(price))
        repriced.append(report)
    return repriced


def _complete(call: Call) -> None:
    call.policy = call.policy or call.task_type
    call.model = call.model or call.request_model
    call.level = call.effort or call.thinking_level or _budget_level(call)
    call.waste = _waste(call)
    if call.finish != "pending" and call.tier != "batch":
        call.latency_us = call.ended_us - call.started_us
        call.latency_bin = 0 if call.finish in ("error", "cancelled") else bin_number(call.latency_us)


def _budget_level(call: Call) -> str:
    if call.budget_tokens is None or call.budget_tokens < 0:
        return "off" if Flag.THINKING_OFF in read_flags(call.flags) else "default"
    return next((level for below, level in _BUDGET_LEVELS if call.budget_tokens < below), "budget 32k+")


def _waste(call: Call) -> str:
    if call.finish in ("timeout", "cancelled"):
        return call.finish
    if call.finish in ("error", "pending"):
        return ""
    if call.has_output is False and (call.reasoning_tokens or call.incomplete_reason == "max_tokens"):
        return "empty"
    return "cut_off" if call.incomplete_reason in ("max_tokens", "context_window") else ""
