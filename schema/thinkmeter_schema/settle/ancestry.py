"""The task of a call that names none."""

from thinkmeter.fields import Report, Span
from thinkmeter_schema.rows import TASK_FIELDS, hex_span_id, hex_trace_id
from thinkmeter_schema.settle.copies import SpanId, Spans, is_root
from thinkmeter_schema.settle.links import span_hash

MAX_ANCESTORS = 128


def root_order(root: Span) -> tuple[int, int]:
    """Of several spans without a parent, the first in this order is the trace's root."""
    return root.started_us, span_hash(root)


class Ancestry:
    """A call's owner is its nearest stamped ancestor, else the outermost agent span, else the trace's root."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._owners: dict[SpanId, Span | None] = {}
        self._roots: dict[str, Span] = {}
        for span in filter(is_root, spans.others.values()):
            rival = self._roots.get(span.trace_id)
            self._roots[span.trace_id] = span if rival is None else min(rival, span, key=root_order)

    def owner(self, report: Span) -> Span | None:
        if not report.parent_id:
            return None
        parent_id = report.trace_id, report.parent_id
        if parent_id not in self._owners:
            self._owners[parent_id] = self._stamped_or_agent(parent_id) or self._roots.get(report.trace_id)
        return self._owners[parent_id]

    def _stamped_or_agent(self, span_id: SpanId) -> Span | None:
        agent = None
        for _ in range(MAX_ANCESTORS):
            if (span := self._spans.get(span_id)) is None:
                break
            if span.task_id:
                return span
            if span.role == "agent":
                agent = span
            span_id = span.trace_id, span.parent_id
        return agent


def claim(call: Report, owner: Span) -> None:
    for name in TASK_FIELDS:
        setattr(call, name, getattr(call, name) or getattr(owner, name))
    call.environment = owner.environment
    if owner.task_id:
        call.task_type, call.tenant = owner.task_type, owner.tenant
        return
    trace = hex_trace_id(owner.trace_id)
    call.task_id = f"{trace}-{hex_span_id(owner.span_id)}" if owner.role == "agent" else trace
    call.task_type = owner.name
