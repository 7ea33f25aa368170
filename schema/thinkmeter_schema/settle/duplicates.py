"""Find the spans that report one and the same call, and merge them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy

from thinkmeter.fields import Span
from thinkmeter_schema.rows import TASK_FIELDS, TOKEN_FIELDS, cost_of, set_cost

SpanKey = tuple[str, int]
Reports = list[Span]
"""The spans of one call, innermost first."""

_GAP_FIELDS = (
    *("provider", "account", "request_model", "model", "response_id", "effort", "thinking_level", "served_effort"),
    *("tier", "budget_tokens", "max_output_tokens", "first_token_us", "violation", "environment"),
)
_ENDING_FIELDS = ("finish", "incomplete_reason", "error_type", "http_status")
_FAILURES = ("error", "timeout")
# Two instrumentations see one failure within moments of each other.
_SAME_FAILURE_US = 1_000_000
_MAX_LINKS_BETWEEN_REPORTS = 8


def collect_jobs(calls: list[Span], results: Iterable[Span]) -> list[Span]:
    """Give each background call its result, however often and wherever that was fetched."""
    waiting: dict[str, list[Span]] = defaultdict(list)
    for result in sorted(results, key=lambda span: (span.ended_us, span.span_id), reverse=True):
        waiting[result.job].append(result)
    started = {call.job for call in calls if call.job}
    collected = [call for call in calls if not call.job]
    for call in sorted((call for call in calls if call.job), key=lambda span: (span.started_us, span.span_id)):
        collected.append(_with_result(call, waiting[call.job].pop()) if _awaits(call, waiting) else call)
    for job, fetched in waiting.items():
        # A result whose start we never saw is a call only if it is known to be asynchronous work.
        if job not in started and {"batch", "background"} & set(fetched[-1].flags.split(",")):
            collected.append(copy(fetched[-1]))
            collected[-1].role = "call"
    return collected


def _awaits(call: Span, waiting: Mapping[str, list[Span]]) -> bool:
    return call.finish == "pending" and bool(waiting.get(call.job))


def _with_result(call: Span, result: Span) -> Span:
    merged = copy(call)
    _take(merged, result, (*TOKEN_FIELDS, *_ENDING_FIELDS, "has_output", "tier", "served_effort"))
    set_cost(merged, cost_of(result))
    merged.model = result.model or call.model
    merged.ended_us = max(call.ended_us, result.ended_us)
    merged.flags = _all_flags([call, result])
    return merged


def group_reports(calls: list[Span], spans: Mapping[SpanKey, Span]) -> list[Reports]:
    return _join_siblings(_join_nested(calls, spans))


def _join_nested(calls: list[Span], spans: Mapping[SpanKey, Span]) -> list[Reports]:
    """A call span around other call spans repeats them, unless its response id and its usage both say otherwise."""
    by_key = {(call.trace_id, call.span_id): call for call in calls}
    children: dict[SpanKey, list[Span]] = defaultdict(list)
    outermost = []
    for call in calls:
        if outer := _enclosing_call(call, by_key, spans):
            children[outer.trace_id, outer.span_id].append(call)
        else:
            outermost.append(call)
    if not children:
        return [[call] for call in calls]
    order = outermost
    for call in order:
        order.extend(children.get((call.trace_id, call.span_id), ()))
    groups = {id(call): [call] for call in calls}
    joined: set[int] = set()
    for outer in reversed(order):
        inner = children.get((outer.trace_id, outer.span_id))
        if inner and (host := _repeated_call(outer, inner)):
            billed_parts = sum(call.input_tokens is not None for call in inner)
            groups[id(host)].append(_without_usage(outer) if billed_parts > 1 else outer)
            groups[id(outer)] = groups[id(host)]
            joined.add(id(outer))
    return [group for key, group in groups.items() if key not in joined]


def _enclosing_call(call: Span, calls: Mapping[SpanKey, Span], spans: Mapping[SpanKey, Span]) -> Span | None:
    key = call.trace_id, call.parent_id
    if key in calls:
        return calls[key]
    # With other spans between them, such as an HTTP client's or a gateway's, it takes more evidence.
    for _ in range(_MAX_LINKS_BETWEEN_REPORTS):
        if (link := spans.get(key)) is None or link.operation:
            return None
        key = call.trace_id, link.parent_id
        if (outer := calls.get(key)) is not None:
            alike = (outer.input_tokens, outer.output_tokens) == (call.input_tokens, call.output_tokens)
            return outer if alike and _source(outer) != _source(call) else None
    return None


def _repeated_call(outer: Span, inner: list[Span]) -> Span | None:
    """Of several attempts under one span, the one that gave the answer: the same id, or else the last."""
    host = max(inner, key=lambda call: (bool(outer.response_id) and call.response_id == outer.response_id, _end(call)))
    if not outer.response_id or host.response_id in ("", outer.response_id):
        return host
    return host if outer.input_tokens in (None, sum(call.input_tokens or 0 for call in inner)) else None


def _without_usage(span: Span) -> Span:
    """Its counts may be the sum of several calls."""
    bare = copy(span)
    _take(bare, _NOTHING, TOKEN_FIELDS)
    set_cost(bare, cost_of(_NOTHING))
    bare.reliability, bare.has_output = 0, None
    return bare


_NOTHING = Span()


def _join_siblings(groups: list[Reports]) -> list[Reports]:
    """Join reports that overlap in time and share a response id, or a failure, but not an instrumentation.

    An instrumentation does not report a call twice, so two of its spans with one id are two real calls.
    """
    earlier: dict[tuple[str, str], dict[frozenset[tuple[str, str]], list[Reports]]] = defaultdict(dict)
    joined = []
    for group in sorted(groups, key=lambda group: _end(group[0])):
        places = _places(group)
        twin = next(filter(None, (_take_twin(earlier[place], group) for place in places)), None)
        if twin is None:
            joined.append(group)
        else:
            twin.extend(group)
            group, places = twin, _places(twin)
        for place in places:
            earlier[place].setdefault(frozenset(map(_source, group)), []).append(group)
    return joined


def _places(group: Reports) -> list[tuple[str, str]]:
    """Where a twin would be filed: under its trace, or its service if it may be in another trace."""
    identity = next((span.response_id for span in group if span.response_id), "")
    if not identity and group[0].finish in _FAILURES:
        identity = f"failed {group[0].request_model}"
    if not identity:
        return []
    anywhere = [(f"in {span.service}", identity) for span in group if span.unanchored]
    return [(group[0].trace_id, identity), *anywhere[:1]]


def _take_twin(candidates: dict[frozenset[tuple[str, str]], list[Reports]], group: Reports) -> Reports | None:
    sources = frozenset(map(_source, group))
    for their_sources, waiting in candidates.items():
        while waiting and their_sources.isdisjoint(sources):
            twin = waiting[-1]
            if frozenset(map(_source, twin)) != their_sources:
                waiting.pop()  # It has been joined since it was filed here.
                continue
            overlaps = max(span.ended_us for span in twin) >= min(span.started_us for span in group)
            together = group[0].response_id or group[0].ended_us - twin[0].ended_us <= _SAME_FAILURE_US
            if overlaps and together:
                return waiting.pop()
            break
    return None


def merge(reports: Reports) -> Span:
    """Usage and cost come together from the most reliable report; the others fill its gaps."""
    if len(reports) == 1:
        return reports[0]
    # The sort is stable, so ties go to the innermost.
    ranked = sorted(
        reports, key=lambda span: (span.output_tokens is None, span.input_tokens is None, -span.reliability)
    )
    call = copy(ranked[0])
    for other in ranked[1:]:
        for field in _GAP_FIELDS:
            if getattr(call, field) in ("", None):
                setattr(call, field, getattr(other, field))
        if not call.finish:
            _take(call, other, _ENDING_FIELDS)
        if not call.task_id and other.task_id:
            _take(call, other, (*TASK_FIELDS, "environment"))
    judged = [span for span in ranked if span.has_output is not None]
    call.has_output = min(judged, key=lambda span: "output_inferred" in span.flags).has_output if judged else None
    call.flags = _all_flags([call, *(span for span in ranked if "thinking_off" in span.flags)])
    return call


def _take(target: Span, source: Span, fields: Iterable[str]) -> None:
    for field in fields:
        setattr(target, field, getattr(source, field))


def _all_flags(spans: list[Span]) -> str:
    return ",".join(sorted({flag for span in spans for flag in span.flags.split(",") if flag}))


def _source(span: Span) -> tuple[str, str]:
    return span.instrumentation, span.service


def _end(span: Span) -> tuple[int, int]:
    return span.ended_us, span.span_id
