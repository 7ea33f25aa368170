"""Stage two: a task's new row, from its stored row and what changed. Nothing here reads the store."""

from collections.abc import Sequence
from copy import copy
from operator import attrgetter
from typing import NamedTuple

import msgspec

from thinkmeter.fields import Span, Work
from thinkmeter_schema.rows import Call, Task

_LABELS = ("service", "policy", "policy_version", "team", "user", "tags")
"""From the task's own span or, where that has none, from its first call."""
_OF_FIRST_CALL = (
    *("instrumentation", "step", "provider", "account", "model", "effort", "thinking_level", "level", "tier"),
    *("finish", "incomplete_reason", "waste", "cost_source"),
)
_by_start = attrgetter("started_us", "span_id", "trace_id")


class Identity(NamedTuple):
    task_id: str
    task_type: str
    tenant: str
    environment: str


def identity_of(work: Work) -> Identity:
    return Identity(work.task_id, work.task_type, work.tenant, work.environment)


class TaskSpan(msgspec.Struct, array_like=True, gc=False):
    """What a task takes from a span. It is stored inside the task's row, so changing it takes a rebuild."""

    trace_id: str
    span_id: int
    started_us: int
    ended_us: int
    role: str
    """`task`, `step`, `outcome`, or `inferred` for the agent span or root that stands for a task."""
    failed: bool
    outcome: str
    review: str
    score: float | None
    service: str
    policy: str
    policy_version: str
    team: str
    user: str
    tags: str


_task_span_values = attrgetter(*TaskSpan.__struct_fields__)
_encode_spans, _decode_spans = msgspec.json.Encoder().encode, msgspec.json.Decoder(list[TaskSpan]).decode


def task_span(span: Span) -> TaskSpan:
    made = TaskSpan(*_task_span_values(span))
    made.role = span.role if span.task_id else "inferred"
    made.policy = span.policy or (span.task_type if span.task_id else span.name)
    return made


class StoredTask(Task):
    priced_calls: int = 0
    longest_call_us: int = 0
    """Of all the calls that it has ever had. It bounds how far back the call that ends last can start."""
    deciding_spans: str = "[]"
    """The few spans that give the task its labels, outcome and times. The others need never be read again."""
    sign: int = 1
    round: int = 0


class TaskChange(msgspec.Struct, gc=False):
    removed: list[Call] = []
    added: list[Call] = []
    spans: list[TaskSpan] = []


def stored_spans(task: StoredTask) -> list[TaskSpan]:
    spans = _decode_spans(task.deciding_spans)
    for span in spans:
        span.trace_id = span.trace_id or task.trace_id
    return spans


def may_end_earlier(task: StoredTask, change: TaskChange) -> bool:
    """Whether what ended last is leaving, with nothing as late in its place."""
    leaving = [call.ended_us for call in change.removed]
    if any(span.role == "inferred" for span in change.spans):
        leaving += [span.ended_us for span in stored_spans(task) if span.role == "inferred"]
    if task.ended_us not in leaving:
        return False
    arriving = [call.ended_us for call in change.added] + [s.ended_us for s in change.spans if s.role != "outcome"]
    return max(arriving, default=0) < task.ended_us


def changed_task(
    identity: Identity, stored: StoredTask | None, change: TaskChange, neighbours: Sequence[Call]
) -> StoredTask | None:
    """None if nothing is left of it.

    `neighbours` are stored calls that stay: the first, the last, those just before and after each call that changes
    and, if `may_end_earlier`, the one that ends last. More do no harm.
    """
    task = StoredTask() if stored is None else copy(stored)
    task.task_id, task.task_type, task.tenant, task.environment = identity
    calls = sorted([*neighbours, *change.added], key=_by_start)
    _add_up(task, change)
    # Pairs that are not really next to each other are the same in both, and cancel out.
    task.retry_cost_pico += _retry_cost(calls)
    if stored is not None:
        task.retry_cost_pico -= _retry_cost(sorted([*neighbours, *change.removed], key=_by_start))
    spans = _merged(stored_spans(stored) if stored else [], change.spans)
    # An inferred task is there only for its calls.
    work = [span for span in spans if span.role in ("task", "step") or (span.role == "inferred" and calls)]
    if not work and not calls:
        return None
    parts: list[Call | TaskSpan] = [*work, *calls]
    first = min(parts, key=_by_start)
    task.trace_id, task.span_id, task.started_us = first.trace_id, first.span_id, first.started_us
    kept_end_us = 0 if stored is None or may_end_earlier(stored, change) else stored.ended_us
    task.ended_us = max(kept_end_us, *[part.ended_us for part in parts])
    _describe(task, spans, work, calls)
    return task


def _add_up(task: StoredTask, change: TaskChange) -> None:
    cost_pico = task.cost_pico or 0
    for sign, calls in ((-1, change.removed), (1, change.added)):
        for call in calls:
            task.calls += sign
            if call.cost_pico is not None:
                cost_pico += sign * call.cost_pico
                task.wasted_cost_pico += sign * call.cost_pico if call.waste else 0
                task.priced_calls += sign if call.cost_source else 0
            elif call.input_tokens is None and call.output_tokens is None:
                task.unknown_usage_calls += sign
            else:
                task.unpriced_calls += sign
            task.timed_out_calls += sign if call.finish == "timeout" else 0
            task.longest_call_us = max(task.longest_call_us, call.ended_us - call.started_us)
    is_unknown = not task.priced_calls and (task.unpriced_calls or task.unknown_usage_calls)
    task.cost_pico = None if is_unknown else cost_pico


def _went_wrong(call: Call) -> bool:
    return call.finish not in ("completed", "pending", "") or call.has_output is False


def _retry_cost(calls: list[Call]) -> int:
    """Of calls in the order of their start: further attempts, and calls made after the one before went wrong."""
    cost_pico, before = 0, None
    for call in calls:
        if call.attempt > 1 or (before is not None and before.ended_us <= call.started_us and _went_wrong(before)):
            cost_pico += call.cost_pico or 0
        before = call
    return cost_pico


def _merged(stored: list[TaskSpan], arrived: list[TaskSpan]) -> list[TaskSpan]:
    """Latest end first. Of spans that end together, the longest is first: it is the outermost."""
    spans = [*stored, *arrived]
    if len(spans) > 1:
        # A task is inferred from one span only, so a newer one replaces it.
        by_id = {None if span.role == "inferred" else (span.trace_id, span.span_id): span for span in spans}
        spans = sorted(by_id.values(), key=lambda span: (-span.ended_us, span.started_us, -span.span_id, span.trace_id))
    return spans


def _describe(task: StoredTask, spans: list[TaskSpan], work: list[TaskSpan], calls: list[Call]) -> None:
    own = judged = reviewed = scored = None
    for span in reversed(spans):
        if span.role == "inferred" and not calls:
            continue
        if span.role in ("task", "inferred"):
            own = span
        if span.outcome and span.role != "step":
            judged = span
        if span.review:
            reviewed = span
        if span.score is not None and span.role != "step":
            scored = span
    first_call = calls[0] if calls else _NO_CALL
    for name in _OF_FIRST_CALL:
        setattr(task, name, getattr(first_call, name))
    for name in _LABELS:
        setattr(task, name, (own and getattr(own, name)) or getattr(first_call, name))
    if judged is not None:
        task.outcome = judged.outcome
    elif own is not None:
        task.outcome = "failure" if own.failed or (calls and _went_wrong(calls[-1])) else "success"
    else:
        task.outcome = ""
    task.review = reviewed.review if reviewed else ""
    task.score = scored.score if scored else None
    if len(spans) > 1:
        bounds = (min(work, key=_by_start), work[0]) if work else ()
        spans = [span for span in spans if span in (own, judged, reviewed, scored, *bounds)]
    # The row has the trace id already, and it is the largest part.
    kept = [msgspec.structs.replace(span, trace_id="") if span.trace_id == task.trace_id else span for span in spans]
    task.deciding_spans = _encode_spans(kept).decode()


_NO_CALL = Call()
