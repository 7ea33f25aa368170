"""Reports inside other reports: which of them repeat one call, and which are only the sum of several."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

from thinkmeter.fields import Span
from thinkmeter.operations import TOOL_OPERATIONS
from thinkmeter_schema.settle.copies import Reports, SpanId, Spans, id_of, source_of
from thinkmeter_schema.settle.merging import USAGE_AND_COST, take

MAX_SPANS_BETWEEN_REPORTS = 8
MAX_ATTEMPTS = 64
"""A call span around more calls than this is a summary of them, and no report of the last."""


class Above(NamedTuple):
    report: Span
    between: list[Span]


def report_above(span: Span, spans: Spans) -> Above | None:
    between: list[Span] = []
    while len(between) <= MAX_SPANS_BETWEEN_REPORTS:
        parent_id = span.trace_id, span.parent_id
        if (outer := spans.reports.get(parent_id)) is not None:
            return Above(outer, between)
        if parent_id not in spans.others:
            break
        between.append(span := spans.others[parent_id])
    return None


def _enclosing_call(call: Span, spans: Spans) -> Span | None:
    """The call span that may repeat this one. With plain spans between them, it takes more evidence."""
    if (above := report_above(call, spans)) is None:
        return None
    outer, between = above
    if not between:
        return outer
    if any(span.operation for span in between) or source_of(outer) == source_of(call):
        return None
    is_alike = (outer.input_tokens, outer.output_tokens) == (call.input_tokens, call.output_tokens)
    return outer if is_alike or call.at_gateway else None


def without_sums(calls: list[Span], spans: Spans) -> list[Span]:
    under: dict[SpanId, list[tuple[Span, list[Span]]]] = defaultdict(list)
    for call in calls:
        if call.parent_id and (above := report_above(call, spans)):
            under[id_of(above.report)].append((call, above.between))
    return [call for call in calls if id_of(call) not in under or not _is_sum(call, under[id_of(call)])]


def _is_sum(outer: Span, under: list[tuple[Span, list[Span]]]) -> bool:
    """`under` has each call below it, with the spans between them."""
    inner = [call for call, _ in under]
    adds_up = (outer.input_tokens, outer.output_tokens) == (
        sum(call.input_tokens or 0 for call in inner),
        sum(call.output_tokens or 0 for call in inner),
    )
    if outer.role != "sum":
        # Calls that name their task may be solitary, and would then never come here.
        return adds_up and len(inner) > 1 and any(between and not call.task_id for call, between in under)
    has_own_answer = outer.response_id != "" and all(call.response_id not in ("", outer.response_id) for call in inner)
    # Some agents report a running total, which is more than their calls. What a tool spends is seldom in it.
    return adds_up or (not has_own_answer and any(_accounted_for_outside_tools(under)))


def _accounted_for_outside_tools(under: list[tuple[Span, list[Span]]]) -> Iterator[bool]:
    for call, between in under:
        if not any(span.operation in TOOL_OPERATIONS for span in between):
            yield call.input_tokens is not None or call.failed


def join_nested(calls: list[Span], spans: Spans) -> list[Reports]:
    """A call span around other call spans repeats them, unless its response id and its usage both say otherwise."""
    groups = {id_of(call): [call] for call in calls}
    inside: dict[SpanId, list[Span]] = defaultdict(list)
    outermost_first = []
    for call in calls:
        outer = _enclosing_call(call, spans)
        if outer is not None and id_of(outer) in groups:
            inside[id_of(outer)].append(call)
        else:
            outermost_first.append(call)
    if not inside:
        return list(groups.values())
    for call in outermost_first:
        outermost_first.extend(inside.get(id_of(call), ()))
    repeats: set[SpanId] = set()
    for outer in reversed(outermost_first):
        inner = inside.get(id_of(outer), [])
        if len(inner) > MAX_ATTEMPTS:
            if _is_summary(outer, inner):
                repeats.add(id_of(outer))
        elif inner and (answered := _repeated_call(outer, inner)):
            billed_parts = sum(call.input_tokens is not None for call in inner)
            groups[id_of(answered)].append(_without_usage(outer) if billed_parts > 1 else outer)
            groups[id_of(outer)] = groups[id_of(answered)]
            repeats.add(id_of(outer))
    return [group for span_id, group in groups.items() if span_id not in repeats]


def _repeated_call(outer: Span, inner: list[Span]) -> Span | None:
    """Of several attempts under one span, the one that gave the answer: the same id, or else the last."""

    def rank(call: Span) -> tuple[bool, int, int]:
        return bool(outer.response_id) and call.response_id == outer.response_id, call.ended_us, call.span_id

    answered = max(inner, key=rank)
    if not outer.response_id or answered.response_id in ("", outer.response_id):
        return answered
    return answered if outer.input_tokens in (None, sum(call.input_tokens or 0 for call in inner)) else None


def _is_summary(outer: Span, inner: list[Span]) -> bool:
    """Judged by the first calls alone, so that one more call does not have all the others read again."""
    first = sorted(inner, key=lambda call: call.started_us)[:MAX_ATTEMPTS]
    inner_tokens = sum(call.input_tokens or 0 for call in first)
    if outer.input_tokens is None:
        return True
    is_too_small_for_a_sum = bool(outer.response_id) and outer.input_tokens < inner_tokens
    return inner_tokens > 0 and not is_too_small_for_a_sum


def _without_usage(span: Span) -> Span:
    """Its counts may be the sum of several calls."""
    bare = copy(span)
    take(bare, Span(), USAGE_AND_COST)
    bare.reliability, bare.has_output = 0, None
    return bare
