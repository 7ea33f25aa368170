"""Resolve the traces that need more than a copy: resends, double reports, jobs, new prices and missing tasks."""

from collections.abc import Iterable, Iterator
from copy import copy

from thinkmeter.fields import Span
from thinkmeter_schema.rows import TASK_FIELDS, cost_of, set_cost
from thinkmeter_schema.settle.duplicates import Reports, SpanKey, collect_jobs, group_reports, merge


def untangle(stored: Iterable[Span]) -> Iterator[tuple[Span, int]]:
    """Each call once with its number of reports, and the spans that describe tasks. Give spans oldest batch first."""
    spans: dict[SpanKey, Span] = {}
    prices: dict[SpanKey, Span] = {}
    for span in stored:
        key = span.trace_id, span.span_id
        if span.role == "price":
            if key not in prices or span.ended_us >= prices[key].ended_us:
                prices[key] = span
        # The first copy stands, so a resend cannot change a price, unless our processor stamped a later one.
        elif span.role != "touch" and (key not in spans or (span.task_id and not spans[key].task_id)):
            spans[key] = span
    calls = collect_jobs(
        [span for span in spans.values() if span.role == "call"],
        (span for span in spans.values() if span.role == "result"),
    )
    ancestry = _Ancestry(spans)
    for reports in group_reports(calls, spans):
        call = merge(reports)
        if price := prices.get((call.trace_id, call.span_id)):
            set_cost(call, cost_of(price))
        if not call.task_id:
            ancestry.claim(call, reports)
        yield call, len(reports)
    for span in (*spans.values(), *ancestry.inferred_tasks.values()):
        if span.role in ("task", "step", "outcome"):
            yield span, 0


class _Ancestry:
    """A call's task is that of its nearest stamped ancestor, else the outermost agent span, else the trace's root."""

    def __init__(self, spans: dict[SpanKey, Span]) -> None:
        self._spans = spans
        self._owners: dict[SpanKey, Span | None] = {}
        roots = [span for span in spans.values() if not span.parent_id and span.role in ("other", "agent", "task")]
        self._roots = {span.trace_id: span for span in sorted(roots, key=lambda span: span.span_id)}
        self.inferred_tasks: dict[tuple[str, str], Span] = {}

    def claim(self, call: Span, reports: Reports) -> None:
        owners = (
            self._owner((span.trace_id, span.parent_id)) or self._roots.get(span.trace_id)
            for span in reports
            if span.parent_id
        )
        if (owner := next(filter(None, owners), None)) is None:
            return
        for field in TASK_FIELDS:
            setattr(call, field, getattr(call, field) or getattr(owner, field))
        call.environment = owner.environment
        if owner.task_id:
            call.task_type, call.tenant = owner.task_type, owner.tenant
            return
        trace = owner.trace_id.replace("-", "")
        call.task_id = f"{trace}-{owner.span_id:016x}" if owner.role == "agent" else trace
        call.task_type = owner.name
        if (call.task_id, call.tenant) not in self.inferred_tasks:
            task = self.inferred_tasks[call.task_id, call.tenant] = copy(owner)
            task.role, task.task_id, task.task_type, task.tenant = "task", call.task_id, call.task_type, call.tenant

    def _owner(self, key: SpanKey) -> Span | None:
        """The nearest stamped span at or above `key`, else the outermost agent. Each span is visited once."""
        path: list[tuple[SpanKey, Span]] = []
        while key not in self._owners and (span := self._spans.get(key)) is not None:
            self._owners[key] = None  # Also ends the walk if a faulty trace has a cycle.
            path.append((key, span))
            key = span.trace_id, span.parent_id
        owner = self._owners.get(key)
        for key, span in reversed(path):
            if span.task_id or (owner is None and span.role == "agent"):
                owner = span
            self._owners[key] = owner
        return owner
