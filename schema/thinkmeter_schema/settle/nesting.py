"""Reports inside other reports: which of them repeat one call, and which are only the sum of several."""

from collections import defaultdict
from collections.abc import Container
from copy import copy
from typing import NamedTuple

from thinkmeter.fields import Span
from thinkmeter.operations import AGENT_OPERATIONS, INPUT_ONLY_OPERATIONS, TOOL_OPERATIONS
from thinkmeter_schema.settle.copies import Reports, SpanId, Spans, id_of, source_of
from thinkmeter_schema.settle.merging import USAGE_AND_COST, take

MAX_SPANS_BETWEEN_REPORTS = 8
MAX_ATTEMPTS = 64
"""A call span around more calls than this is a summary of them, and no report of the last."""


class Above(NamedTuple):
    report: Span
    between: list[Span]

    @property
    def is_through_tool(self) -> bool:
        return any(span.operation in TOOL_OPERATIONS for span in self.between)


def report_above(span: Span, spans: Spans, sums: Container[SpanId] = ()) -> Above | None:
    """The nearest, other than those that are known to be sums."""
    between: list[Span] = []
    while len(between) <= MAX_SPANS_BETWEEN_REPORTS:
        parent_id = span.trace_id, span.parent_id
        report = spans.reports.get(parent_id)
        if report is not None and parent_id not in sums:
            return Above(report, between)
        if (parent := report or spans.others.get(parent_id)) is None:
            break
        between.append(span := parent)
    return None


def _find_sums(calls: list[Span], spans: Spans) -> tuple[set[SpanId], dict[SpanId, Above]]:
    """The spans that only add up the calls under them, and for each other call the report above it."""
    sums: set[SpanId] = set()
    while True:
        above = {id_of(call): found for call in calls if call.parent_id and (found := report_above(call, spans, sums))}
        under: dict[SpanId, list[tuple[Span, Above]]] = defaultdict(list)
        for call in calls:
            if path := above.get(id_of(call)):
                under[id_of(path.report)].append((call, path))
        # Without a sum, the report around it is next to the calls, and may turn out to be their sum too.
        if not (found_sums := {id_of(call) for call in calls if _is_sum(call, under.get(id_of(call), []), spans)}):
            return sums, above
        sums |= found_sums
        calls = [call for call in calls if id_of(call) not in found_sums]


def _is_sum(outer: Span, under: list[tuple[Span, Above]], spans: Spans) -> bool:
    """A span that repeats a single call is merged with it instead, unless it is an agent's."""
    if not under:
        return False
    inner = [call for call, _ in under]
    adds_up = (outer.input_tokens, outer.output_tokens or 0) == (
        sum(call.input_tokens or 0 for call in inner),
        sum(call.output_tokens or 0 for call in inner),
    )
    if outer.role != "sum":
        return adds_up and len(inner) > 1 and any(_is_never_solitary(call, path) for call, path in under)
    own = [call for call, path in under if not path.is_through_tool and call.operation not in INPUT_ONLY_OPERATIONS]
    if (itself := spans.others.get(id_of(outer))) and itself.operation in AGENT_OPERATIONS:
        # Some agents report a running total, which is more than their calls.
        return adds_up or any(call.input_tokens is not None or call.failed for call in own)
    if adds_up:
        return len(inner) > 1 or not own
    has_own_answer = outer.response_id != "" and all(call.response_id not in ("", outer.response_id) for call in own)
    return not has_own_answer and sum(call.input_tokens is not None for call in own) > 1


def _is_never_solitary(call: Span, path: Above) -> bool:
    """A solitary call does not come here, and the result must not depend on whether a call did."""
    is_mixed = not call.task_id or source_of(call) != source_of(path.report)
    return bool(path.between) and (is_mixed or any(span.role == "sum" for span in path.between))


def _may_repeat(path: Above, call: Span) -> bool:
    """Whether the report above may be of this same call. With spans between them, it takes more evidence."""
    outer, between = path
    is_alike = (outer.input_tokens, outer.output_tokens) == (call.input_tokens, call.output_tokens)
    if call.operation in INPUT_ONLY_OPERATIONS and outer.output_tokens and not is_alike:
        return False
    if outer.role == "sum" or not between:
        return not path.is_through_tool
    is_plain = not any(span.operation for span in between)
    return is_plain and source_of(outer) != source_of(call) and (is_alike or call.at_gateway)


def join_nested(calls: list[Span], spans: Spans) -> list[Reports]:
    """A call span around other call spans repeats them, unless its response id and its usage both say otherwise."""
    sums, above = _find_sums(calls, spans)
    calls = [call for call in calls if id_of(call) not in sums]
    groups = {id_of(call): [call] for call in calls}
    inside: dict[SpanId, list[Span]] = defaultdict(list)
    outermost_first = []
    for call in calls:
        path = above.get(id_of(call))
        if path and id_of(path.report) in groups and _may_repeat(path, call):
            inside[id_of(path.report)].append(call)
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
