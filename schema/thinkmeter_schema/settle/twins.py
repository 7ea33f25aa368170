"""Twins: reports of one call of which neither is inside the other."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import msgspec

from thinkmeter.fields import REQUEST_JOB, Span
from thinkmeter.flags import Flag, read_flags
from thinkmeter.providers import plain_model
from thinkmeter_schema.settle.copies import Reports, Source, SpanId, Spans, id_of, is_our_gateway, source_of

# How far apart the ends of distant twins may be. A file may give only the start of a long call, and clocks differ.
SAME_ANSWER_US, SAME_USAGE_US = 300_000_000, 5_000_000
# Two instrumentations see one failure, or one end, within moments of each other.
_SAME_MOMENT_US = 1_000_000
# From our gateway to an application, with some difference between their clocks.
_HAND_OVER_US = 250_000
# A call with more sources than this can still be found, but stops looking itself, which would take quadratic time.
_MOST_SOURCES = 16
NO_COUNTS = "no counts"
_MOST_NEIGHBOURS, _MOST_PASSES = 16, 128
# LiteLLM makes these up in place of the provider's id. The second is its routing data, in base64.
_MADE_UP_ID = re.compile(r"chatcmpl-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|resp_bGl0ZWxsbT.*")
_ENDED_US = attrgetter("ended_us")
AreTwins = Callable[[Span, Span], bool]
"""Given the earlier report and the later."""


class Place(msgspec.Struct, frozen=True, gc=False):
    """Where twins in one trace or service meet."""

    in_service: bool
    owner: str
    """A service, or else a trace."""
    answer: str
    is_failure: bool


def twin_places(report: Span) -> list[Place]:
    if not report.response_id and report.finish not in ("error", "timeout"):
        return []
    answer, is_failure = report.response_id or f"failed {report.request_model}", not report.response_id
    in_trace = Place(False, report.trace_id, answer, is_failure)
    return [in_trace, Place(True, report.service, answer, is_failure)] if report.unanchored else [in_trace]


@dataclass
class _Call:
    reports: Reports
    sources: set[Source]
    joined_to: "_Call | None" = None

    def whole(self) -> "_Call":
        call = self
        while call.joined_to is not None:
            call = call.joined_to
        return call

    def join(self, twin: "_Call") -> None:
        twin.reports.extend(self.reports)
        twin.sources.update(self.sources)
        self.joined_to = twin


class _Visit(NamedTuple):
    at_us: int
    span_id: SpanId
    report: Span
    call: _Call


@dataclass
class _Meeting:
    """The reports seen so far at one place, in the order of their ends."""

    ends_us: list[int] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    taken: dict[frozenset[Source], range] = field(default_factory=dict)
    """For each set of sources, a stretch of calls that all have one of them. Skipping it keeps this linear."""

    def find_twin(self, sources: frozenset[Source], ended_since_us: int) -> _Call | None:
        taken, twin = self.taken.get(sources, range(0)), None
        position = len(self.calls) - 1
        while twin is None and position >= 0 and self.ends_us[position] >= ended_since_us:
            if position in taken:
                position = taken.start
            elif sources.isdisjoint((call := self.calls[position].whole()).sources):
                twin = call
            position -= 1
        self.taken[sources] = range(position + 1, len(self.calls))
        return twin


def join_twins(groups: list[Reports], spans: Spans) -> list[Reports]:
    """An instrumentation does not report a call twice, so only calls with no source in common are joined."""
    if len({source_of(report) for group in groups for report in group}) < 2:
        return groups
    calls = [_Call(group, set(map(source_of, group))) for group in groups]
    _join_nearest(calls, _request_of, lambda earlier, later: True)
    _join_overlapping([call for call in calls if call.joined_to is None], spans)
    if any(report.seeks_twins for group in groups for report in group):
        _join_nearest(calls, lambda report: report.response_id, _have_one_answer)
        _join_nearest(calls, usage_of, _end_together)
        if any(is_our_gateway(report) for group in groups for report in group):
            _join_nearest(calls, usage_of, _are_gateway_and_client)
        if any(report.import_id for group in groups for report in group):
            _join_nearest(calls, usage_of, _start_together, attrgetter("started_us"))
    return [call.reports for call in calls if call.joined_to is None]


def _join_overlapping(calls: list[_Call], spans: Spans) -> None:
    """In one trace or service: if two of their reports overlap, and share a response id or a failure.

    It goes by each report as it was sent, before it took a job's result, because that is how the index finds it.
    """
    visits = [
        (sent, place, call)
        for call in calls
        for sent in (spans.reports[id_of(report)] for report in call.reports)
        for place in twin_places(sent)
    ]
    sources_at: dict[Place, set[Source]] = defaultdict(set)
    for sent, place, _ in visits:
        sources_at[place].add(source_of(sent))
    shared = [(sent, place, call) for sent, place, call in visits if len(sources_at[place]) > 1]
    meetings: dict[Place, _Meeting] = defaultdict(_Meeting)
    for sent, place, part in sorted(shared, key=_by_end):
        call, meeting = part.whole(), meetings[place]
        since_us = max(sent.started_us, sent.ended_us - _SAME_MOMENT_US) if place.is_failure else sent.started_us
        if len(call.sources) <= _MOST_SOURCES and (twin := meeting.find_twin(frozenset(call.sources), since_us)):
            call.join(twin)
        meeting.ends_us.append(sent.ended_us)
        meeting.calls.append(call)


def _by_end(visit: tuple[Span, Place, _Call]) -> tuple[int, SpanId, bool]:
    report, place, _ = visit
    return report.ended_us, id_of(report), place.in_service


def usage_of(report: Span) -> str:
    """What distant twins share if they share no response id. Of a failure's counts, each has its own idea."""
    if report.input_tokens and report.finish != "error":
        return f"{report.input_tokens} {report.output_tokens or 0}"
    return NO_COUNTS


def _join_nearest(
    calls: list[_Call], key_of: Callable[[Span], str], are_twins: AreTwins, time_us: Callable[[Span], int] = _ENDED_US
) -> None:
    """Of the reports with one key, those that are closest in time are joined first."""
    by_key: dict[str, list[_Visit]] = defaultdict(list)
    for call in calls:
        for report in call.reports if call.joined_to is None else ():
            if key := key_of(report):
                by_key[key].append(_Visit(time_us(report), id_of(report), report, call))
    for visits in by_key.values():
        visits.sort(key=lambda visit: (visit.at_us, visit.span_id))
        # In a burst, a report's neighbours are all from its own source until those in between have been joined.
        for _ in range(_MOST_PASSES):
            if not (joined := _join_neighbours(visits, are_twins)):
                break
            visits = [visit for visit in visits if visit.span_id not in joined]


def _join_neighbours(visits: list[_Visit], are_twins: AreTwins) -> set[SpanId]:
    pairs = [
        (earlier, later)
        for position, later in enumerate(visits)
        for earlier in visits[max(0, position - _MOST_NEIGHBOURS) : position]
        if earlier.call.sources.isdisjoint(later.call.sources) and are_twins(earlier.report, later.report)
    ]
    joined: set[SpanId] = set()
    for earlier, later in sorted(pairs, key=lambda pair: pair[1].at_us - pair[0].at_us):
        if earlier.call.whole().sources.isdisjoint(later.call.whole().sources):
            later.call.whole().join(earlier.call.whole())
            joined |= {earlier.span_id, later.span_id}
    return joined


def _request_of(report: Span) -> str:
    return report.job if report.job.startswith(REQUEST_JOB) else ""


def _have_one_answer(earlier: Span, later: Span) -> bool:
    # An answer from a cache has the id of the call that filled the cache.
    most_us = SAME_USAGE_US if "cached" in (earlier.role, later.role) else SAME_ANSWER_US
    if not (earlier.seeks_twins or later.seeks_twins) or later.ended_us - earlier.ended_us > most_us:
        return False
    # Some local servers give short ids, which recur.
    counts = {report.output_tokens for report in (earlier, later)} - {None}
    return len(counts) < 2 or not _models_of(earlier).isdisjoint(_models_of(later))


def _end_together(earlier: Span, later: Span) -> bool:
    has_two_clocks = any(report.at_gateway or report.import_id for report in (earlier, later))
    most_us = SAME_USAGE_US if has_two_clocks and usage_of(later) != NO_COUNTS else _SAME_MOMENT_US
    have_starts = earlier.started_us < earlier.ended_us and later.started_us < later.ended_us
    if have_starts and abs(later.started_us - earlier.started_us) > most_us:
        return False
    return later.ended_us - earlier.ended_us <= most_us and _nothing_tells_apart(earlier, later)


def _start_together(earlier: Span, later: Span) -> bool:
    """For a row of a file that gives only a call's start."""
    lacks_end = any(report.import_id and report.started_us == report.ended_us for report in (earlier, later))
    return lacks_end and later.started_us - earlier.started_us <= SAME_USAGE_US and _nothing_tells_apart(earlier, later)


def _are_gateway_and_client(earlier: Span, later: Span) -> bool:
    """For what is left. Our gateway makes up no response id, and may have changed the tenant and the model."""
    gateway, client = (earlier, later) if is_our_gateway(earlier) else (later, earlier)
    if not is_our_gateway(gateway) or client.at_gateway or _differ(gateway.response_id, client.response_id):
        return False
    apart_us = later.ended_us - earlier.ended_us
    if (went_through := _went_through_gateway(client)) is not None:
        return went_through and apart_us <= SAME_USAGE_US
    has_no_counts = not (gateway.input_tokens or client.input_tokens)
    have_one_model = not _models_of(gateway).isdisjoint(_models_of(client)) or (has_no_counts and gateway.policy != "")
    have_one_tenant = not _differ(gateway.tenant, client.tenant) or (has_no_counts and gateway.finish == "cancelled")
    return apart_us <= _HAND_OVER_US and have_one_model and have_one_tenant


def _went_through_gateway(report: Span) -> bool | None:
    """Only our library can tell, from the headers of the answer."""
    if report.instrumentation != "thinkmeter" or report.http_status is None:
        return None
    return Flag.THROUGH_GATEWAY in read_flags(report.flags)


def _nothing_tells_apart(one: Span, other: Span) -> bool:
    """Equal counts at one time can be chance."""
    if not (one.seeks_twins or other.seeks_twins) or _models_of(one).isdisjoint(_models_of(other)):
        return False
    if one.instrumentation == other.instrumentation:
        return False  # Two services that run the same library, in one outage or on one job.
    is_imported = bool(one.import_id or other.import_id)
    is_second_hand = is_imported or one.at_gateway or other.at_gateway
    if _differ(one.tenant, other.tenant) or (_differ(one.task_id, other.task_id) and not is_second_hand):
        return False
    gateway, client = (one, other) if is_our_gateway(one) else (other, one)
    if is_our_gateway(gateway) and (went_through := _went_through_gateway(client)) is not None:
        return went_through and not _differ(one.response_id, other.response_id)
    if usage_of(one) == NO_COUNTS:
        # A gateway gives a failure an id of its own. No spend may be lost if these were two calls after all.
        have_other_ids = _differ(one.response_id, other.response_id) and not is_second_hand
        return not have_other_ids and not (one.input_tokens and other.input_tokens)
    if one.response_id and other.response_id:
        return bool(_MADE_UP_ID.fullmatch(one.response_id)) != bool(_MADE_UP_ID.fullmatch(other.response_id))
    is_log_of_span = one.service == other.service and any(span.started_us == span.ended_us for span in (one, other))
    return bool(one.response_id or other.response_id) or one.trace_id == other.trace_id or is_imported or is_log_of_span


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and one != other


def _models_of(report: Span) -> set[str]:
    """The client of a gateway that failed knows only the name that it asked for."""
    served = () if report.name and report.error_type else (report.model, report.request_model)
    return {plain_model(name) for name in (*served, report.name) if name}
