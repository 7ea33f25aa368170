"""The task of a call that names none."""

from typing import NamedTuple

from thinkmeter.fields import Report, Span
from thinkmeter_schema.rows import TASK_FIELDS, hex_span_id, hex_trace_id
from thinkmeter_schema.settle.copies import SpanId, Spans, is_root
from thinkmeter_schema.settle.links import span_hash
from thinkmeter_schema.settle.merging import fill, fill_labels

MAX_ANCESTORS = 128


def root_order(root: Span) -> tuple[int, int]:
    """Of several spans without a parent, the first in this order is the trace's root."""
    return root.started_us, span_hash(root)


class Lineage(NamedTuple):
    owner: Span
    """The nearest stamped ancestor, else the outermost agent span, else the trace's root."""
    labelled: list[Span]
    """The ancestors that name a tenant, a team, a user or tags. The nearest is first."""


class Ancestry:
    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._lineages: dict[SpanId, Lineage | None] = {}
        self._roots: dict[str, Span] = {}
        for span in filter(is_root, spans.others.values()):
            rival = self._roots.get(span.trace_id)
            self._roots[span.trace_id] = span if rival is None else min(rival, span, key=root_order)

    def lineage(self, report: Span) -> Lineage | None:
        # An agent span that turns out to be a call is its own task.
        itself = self._spans.others.get((report.trace_id, report.span_id))
        is_agent = report.role == "sum" and itself is not None and itself.role == "agent"
        first_id = report.trace_id, report.span_id if is_agent else report.parent_id
        if not first_id[1]:
            return None
        if first_id not in self._lineages:
            self._lineages[first_id] = self._from(first_id)
        return self._lineages[first_id]

    def _from(self, span_id: SpanId) -> Lineage | None:
        owner, labelled = self._roots.get(span_id[0]), []
        for _ in range(MAX_ANCESTORS):
            if (span := self._spans.get(span_id)) is None:
                break
            if span.tenant or span.team or span.user or span.tags:
                labelled.append(span)
            if span.task_id:
                return Lineage(span, labelled)
            if span.role == "agent":
                owner = span
            span_id = span.trace_id, span.parent_id
        return Lineage(owner, labelled) if owner else None


def claim(call: Report, lineage: Lineage) -> None:
    owner = lineage.owner
    fill_labels(call, lineage.labelled, has_own_task=bool(owner.task_id))
    fill(call, owner, TASK_FIELDS)
    call.environment = owner.environment
    if owner.task_id:
        call.task_type, call.tenant = owner.task_type, owner.tenant
        return
    trace = hex_trace_id(owner.trace_id)
    call.task_id = f"{trace}-{hex_span_id(owner.span_id)}" if owner.role == "agent" else trace
    call.task_type = owner.name
