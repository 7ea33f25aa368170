"""One round, up to the point of writing: from the spans that arrived to the changes that they call for."""

import time
from collections import defaultdict
from collections.abc import Iterable

from thinkmeter.fields import Span
from thinkmeter_schema.rows import CALLS_TABLE
from thinkmeter_schema.settle.affected import Affected
from thinkmeter_schema.settle.calls import StoredCall, derive_calls
from thinkmeter_schema.settle.changes import Changes, PolicyUse, taken_back
from thinkmeter_schema.settle.copies import REPORT_ROLES, SpanId
from thinkmeter_schema.settle.index import Entry, batch_and_hour
from thinkmeter_schema.settle.links import Kind, Link
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.settle.surroundings import Surroundings, entries_of_merge, entries_of_spans
from thinkmeter_schema.settle.task_context import (
    EXPIRED,
    OUTCOME_WAITS,
    TaskContext,
    TaskMinute,
    changed_minutes,
    hashes_of,
    read_contexts,
)
from thinkmeter_schema.settle.tasks import Identity, TaskChange, changed_task, identity_of, stored_spans, task_span
from thinkmeter_schema.times import HOUR_US, MINUTE_US

_DESCRIBE_TASKS = ("task", "step", "outcome")


def plan(reader: RoundReader, arrived: list[Span], horizon_us: int) -> Changes:
    """Calls and tasks that start before `horizon_us` are in totals that no longer change, and get no row."""
    round_ = _Round(reader, horizon_us)
    round_.spans_to_calls([span for span in arrived if span.role != "touch"])
    round_.calls_to_tasks()
    return round_.changes


class _Round:
    def __init__(self, reader: RoundReader, horizon_us: int) -> None:
        self.changes = Changes()
        self._reader, self._horizon_us = reader, horizon_us
        self._number = time.time_ns() // 1000
        self._tasks: dict[Identity, TaskChange] = defaultdict(TaskChange)
        self._expired_tasks: set[Identity] = set()

    def spans_to_calls(self, arrived: list[Span]) -> None:
        around = Surroundings(self._reader, arrived)
        affected = Affected(around, arrived)
        new = [span for span in affected.spans if not around.is_filed_singly(span)]
        growing = around.growing_traces(new)
        # Their merges were found in memory until now, and from now on must be filed.
        affected.add(span for spans in growing.values() for span in spans)
        large = around.large_traces | growing.keys()
        self.changes.entries += entries_of_spans(new, large, growing)
        self.changes.crowded_keys += (link.key() for link in affected.crowded_links)
        self._describe_tasks(affected.spans)
        self._note_policies(affected.spans)
        stored = self._stored_calls(span for span_id in affected.report_ids for span in around.settled.get(span_id, ()))
        inferred: dict[Identity, Span] = {}
        for derived in derive_calls(affected.report_ids, around.spans):
            call = derived.call
            self._replace_call(stored.pop((call.trace_id, call.span_id), None), call)
            if call.reports > 1:
                self.changes.entries += entries_of_merge(derived.reports, large)
            if derived.inferred_from is not None:
                inferred[identity_of(call)] = derived.inferred_from
        for replaced in stored.values():
            self._replace_call(replaced, None)
        for task, span in inferred.items():
            self._tasks[task].spans.append(task_span(span))

    def _describe_tasks(self, spans: list[Span]) -> None:
        places = set()
        for span in spans:
            if span.role in _DESCRIBE_TASKS:
                self._tasks[identity_of(span)].spans.append(task_span(span))
                places.add((span.task_id, *batch_and_hour(span)))
        for task_id, batch, hour_us in places:
            self.changes.entries.append(Entry(Link(Kind.TASK, task_id).key(), hour_us, 0, batch))

    def _note_policies(self, spans: list[Span]) -> None:
        times: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for span in spans:
            if span.policy_definition:
                times[span.policy or span.task_type, span.policy_version, span.policy_definition].append(
                    span.started_us
                )
        self.changes.policies += (PolicyUse(*policy, min(used), max(used)) for policy, used in times.items())

    def _stored_calls(self, settled: Iterable[Span]) -> dict[SpanId, StoredCall]:
        """A call has the ids and the start of one of its reports."""
        wanted = {(span.started_us, span.span_id, span.trace_id) for span in settled if span.role in REPORT_ROLES}
        if not wanted:
            return {}
        self._reader.stage("wanted_calls", {"started_us": "Int64", "span_id": "UInt64", "trace_id": "UUID"}, wanted)
        calls = self._reader.select(
            StoredCall,
            f"""FROM {CALLS_TABLE} FINAL
            PREWHERE started_us >= {self._horizon_us}
                AND hour IN (SELECT intDiv(started_us, {HOUR_US}) FROM wanted_calls)
                AND minute IN (SELECT intDiv(started_us, {MINUTE_US}) FROM wanted_calls)
                AND (started_us, span_id, trace_id) IN wanted_calls""",
        )
        return {(call.trace_id, call.span_id): call for call in calls}

    def _replace_call(self, old: StoredCall | None, new: StoredCall | None) -> None:
        if new is not None and new.started_us < self._horizon_us:
            if new.task_id:
                self._expired_tasks.add(identity_of(new))
                self._tasks.setdefault(identity_of(new), TaskChange())
            new = None
        if old is not None:
            if new is not None:
                new.round = old.round
            if new == old:
                return
            self.changes.calls.append(taken_back(old))
            if old.task_id:
                self._tasks[identity_of(old)].removed.append(old)
        if new is not None:
            new.round = self._number
            self.changes.calls.append(new)
            if new.task_id:
                self._tasks[identity_of(new)].added.append(new)

    def calls_to_tasks(self) -> None:
        contexts, unseen = read_contexts(self._reader, self._tasks), TaskContext()
        for task, change in self._tasks.items():
            context = contexts.get(task, unseen)
            if context.start_minute is None or context.start_minute * MINUTE_US >= self._horizon_us:
                self._change_task(task, context, change)

    def _change_task(self, task: Identity, context: TaskContext, change: TaskChange) -> None:
        old = context.stored
        change.spans += context.waiting_outcomes
        new = changed_task(task, old, change, context.neighbours)
        start_minute = None if new is None else new.started_us // MINUTE_US
        if task in self._expired_tasks or (new is not None and new.started_us < self._horizon_us):
            new, start_minute = None, EXPIRED
        elif new is None and any(span.role == "outcome" for span in change.spans + (stored_spans(old) if old else [])):
            self.changes.minutes.append(TaskMinute(*hashes_of(task), OUTCOME_WAITS, 0, False))
        self.changes.minutes += changed_minutes(task, context, change, start_minute)
        if new == old:
            return
        if old is not None:
            self.changes.tasks.append(taken_back(old))
        if new is not None:
            new.round = self._number
            self.changes.tasks.append(new)
