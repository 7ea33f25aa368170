"""A decoded span or log record to the rows that stand for it: by its shape first, and then by its names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from thinkmeter.errors import REFUSAL_NAMES
from thinkmeter.fields import Role, Span
from thinkmeter.gateway_marks import REFUSAL_WORDS
from thinkmeter.operations import AGENT_OPERATIONS, CALL_OPERATIONS, FETCH_OPERATION
from thinkmeter.vocabulary import UNIT_PREFIX
from thinkmeter_collector.calls import Terms, complete_call
from thinkmeter_collector.dialects import dialect_of
from thinkmeter_collector.dialects.dialect import IGNORE
from thinkmeter_collector.identity import canonical, place_log_record
from thinkmeter_collector.limits import MAX_TAGS, InvalidSpan
from thinkmeter_collector.reading import DIGEST_PREFIX, OTHER_COUNTS, reader_of
from thinkmeter_collector.sources import Source, mapping_for
from thinkmeter_collector.unread import Suspect, may_hold_counts
from thinkmeter_collector.wire import KIND_CLIENT, KIND_SERVER, Fields, Group, Record, Signal
from thinkmeter_schema.names import clean_name
from thinkmeter_schema.rows import TASK_FIELDS
from thinkmeter_schema.store.facts import DROPPED_BY_LIBRARY, Loss

_SPAN_FIELDS = frozenset(Span.__struct_fields__)
_COMMON_HINTS = {"ignored", "kind", "finish_word", "stream", "first_token_s", "system", "total_tokens", "end_user"}
_PLAIN = _SPAN_FIELDS | _COMMON_HINTS
_INHERITED = ("tenant", "team", "user", "account", "environment")
_OF_TASKS = frozenset({"outcome", "outcome_note", "review", "score", "policy_definition"})
_KEPT_WITHOUT_A_CALL = _OF_TASKS | {*TASK_FIELDS, "environment", "error_type"}
_KEPT_OF_A_CALL = _SPAN_FIELDS - _OF_TASKS
_KEPT_OF_A_DETAIL = frozenset(
    {"model", "response_id", "effort", "thinking_level", "budget_tokens", "max_output_tokens", "has_output"}
    | {"job", "task_id", "task_type"}
)
_ZEROS = bytes(16)


class Normaliser:
    """For the records of one group, which share a service and an instrumentation."""

    def __init__(self, group: Group, signal: Signal, terms: Terms, sources: Sequence[Source] = ()) -> None:
        self.losses: list[Loss] = []
        self.suspects: list[Suspect] = []
        """Records that are no call, and may hold token counts."""
        self._encoding, self._terms, self._signal = group.encoding, terms, signal
        self._instrumentation = clean_name(group.scope)
        self._dialect = dialect_of(self._instrumentation)
        self._read = reader_of(self._dialect, group.encoding)
        resource = dict(map(self._read, group.resource))
        self.service: str = resource.get("resource_service", "")
        self._environment = resource.get("resource_environment") or resource.get("resource_older_environment", "")
        self._inherited = {name: resource[name] for name in _INHERITED if name in resource}
        if signal == "logs" and not self._dialect.has_own_logs:
            # Reports of one source are never twins, and a span and an event of one library can be.
            self._instrumentation = clean_name(f"{group.scope} logs")
            # The span knows the call's times, and so outranks the event.
            self._dialect = replace(self._dialect, seeks_twins=True, reliability=self._dialect.reliability - 1)
        self._mapping = mapping_for(sources, self.service, self._instrumentation)
        self._mapped_resource = self._mapping.of_attributes(group.resource, group.encoding) if self._mapping else {}
        if self._mapping and self._mapping.is_gateway:
            self._dialect = replace(self._dialect, is_gateway=True)
        # Replicas of one service can log the same thing at the same moment.
        self._origin = canonical(group.encoding.everything(group.resource)) if signal == "logs" else ""

    def rows(self, record: Record) -> list[Span]:
        """One, as a rule. Raises InvalidSpan."""
        if record.fault:
            raise InvalidSpan(record.fault)
        fields = self._fields(record)
        if "dropped_spans" in fields and (dropped := fields["dropped_spans"]):
            loss_id = int.from_bytes(record.span_id[:8])
            self.losses.append(Loss(loss_id, self._terms.now_us, self.service, DROPPED_BY_LIBRARY, dropped))
            return []
        operation = fields.get("operation") or fields.get("vendor_operation", "")
        is_log = self._signal == "logs"
        role_of = _role_of_log if is_log else _role_of_span
        role: Role | Literal["ignore"] = fields.pop("role", None) or role_of(record, fields, operation)
        if (record.failure or "error_type" in fields) and role == "call" and _was_refused_by_us(record, fields):
            role = IGNORE
        if role in ("other", IGNORE) and not self._dialect.is_ours:
            self._note_counts(record, fields, operation)
        if role == IGNORE:
            return []
        if "fault" in fields and (is_log or operation not in AGENT_OPERATIONS):
            raise InvalidSpan(fields["fault"])
        if is_log:
            place_log_record(record, fields.get("duration_ms", 0), self._encoding, self._origin)
        if role == "other":
            return [self._other(record, fields, operation)]
        if role == "detail":
            return [self._span(record, fields, _KEPT_OF_A_DETAIL, role)]
        call = self._span(record, fields, _KEPT_OF_A_CALL, role)
        call.operation = CALL_OPERATIONS.get(operation, "chat")
        complete_call(call, fields, record.failure, self._dialect, self._terms.prices)
        if role == "sum" and (operation or not (call.parent_id or call.task_id)):
            # If it only repeats the calls under it, it is still their agent or their root.
            return [call, self._other(record, fields, operation)]
        return [call]

    def _fields(self, record: Record) -> Fields:
        """The declared fields, and hints."""
        fields, dialect = dict(map(self._read, record.attributes)), self._dialect
        if dialect.answers_in_events:
            of_events = dict(map(self._read, self._encoding.of_last_events(record)))
            fields = {name: found for name, found in of_events.items() if name.startswith(DIGEST_PREFIX)} | fields
        if self._mapping:
            mapped = self._mapped_resource | self._mapping.of_attributes(record.attributes, self._encoding)
            self._mapping.apply(mapped, fields, self.service)
        if self._inherited:
            fields = self._inherited | fields
        if not fields.keys() <= _PLAIN:
            gather(fields)
        if dialect.prepare:
            dialect.prepare(record, fields)
        if "end_user" in fields:
            fields.setdefault("user", fields["end_user"])
        return fields

    def _span(self, record: Record, fields: Fields, kept: frozenset[str], role: Role) -> Span:
        trace_id, span_id, parent_id = record.trace_id, record.span_id, record.parent_id
        started_us, ended_us = record.started_ns // 1000, record.ended_ns // 1000
        if len(trace_id) != 16 or len(span_id) != 8 or len(parent_id) not in (0, 8):
            raise InvalidSpan("a trace id must be 16 bytes and a span id 8 (in JSON, 32 and 16 hex digits)")
        if trace_id == _ZEROS or span_id == _ZEROS[:8] or span_id == parent_id:
            raise InvalidSpan("an id is all zeros, or a span is its own parent")
        self._terms.check_times(started_us, ended_us)
        stored = fields.copy()
        for name in fields.keys() - kept:
            del stored[name]
        span = Span(
            trace_id.hex(), int.from_bytes(span_id), started_us, ended_us, parent_id=int.from_bytes(parent_id), **stored
        )
        span.role, span.service, span.instrumentation = role, self.service, self._instrumentation
        span.environment = span.environment or self._environment
        if span.task_type and not span.task_id and not self._dialect.has_own_logs:
            span.task_id = span.trace_id
        if record.failure is not None:
            span.failed, span.error_type = True, span.error_type or clean_name(record.failure.exception_type)
        return span

    def _other(self, record: Record, fields: Fields, operation: str) -> Span:
        span = self._span(record, fields, _KEPT_WITHOUT_A_CALL, "other")
        if span.outcome not in ("", "success", "failure"):
            raise InvalidSpan("thinkmeter.task.outcome must be success or failure")
        if span.review not in ("", "needed", "done", "none"):
            raise InvalidSpan("thinkmeter.task.review must be needed, done or none")
        span.operation = "" if operation == "agent_step" else operation
        if not span.task_id:
            span.role = "agent" if operation in AGENT_OPERATIONS else "other"
            # Only a span that can become a task needs its name.
            if span.role == "agent" or not span.parent_id:
                span.name = (span.role == "agent" and fields.get("agent")) or clean_name(record.name) or "unnamed"
        elif fields.get("kind") in ("task", "step", "outcome"):
            span.role = fields["kind"]
        else:
            inner = span.step or record.kind == KIND_CLIENT or (operation and operation not in AGENT_OPERATIONS)
            span.role = "other" if inner and not span.outcome else "task"
        return span

    def _note_counts(self, record: Record, fields: Fields, operation: str) -> None:
        if operation == FETCH_OPERATION or fields.get("is_no_spend"):
            return
        has_counts = bool(fields.get("input_tokens") or fields.get("output_tokens") or OTHER_COUNTS in fields)
        if has_counts or (not self._dialect.has_own_logs and may_hold_counts(record, self._encoding)):
            may_repeat = not has_counts or operation in AGENT_OPERATIONS or "may_repeat" in fields
            at_us = min(max(record.ended_ns // 1000, self._terms.earliest_us), self._terms.now_us)
            source = self.service, self._instrumentation, self._signal
            self.suspects.append(Suspect(record, self._encoding, at_us, self._origin, *source, has_counts, may_repeat))


def gather(fields: Fields) -> None:
    """Tags, billing units, and what was found inside JSON attributes. A plain attribute outranks the latter."""
    for name in sorted(name for name in fields if name.startswith(DIGEST_PREFIX)):
        for field, value in fields.pop(name).items():
            fields.setdefault(field, value)
    if tags := sorted((name[4:], value) for name, value in fields.items() if name.startswith("tag.")):
        fields["tags"] = msgspec.json.encode(dict(tags[:MAX_TAGS])).decode()
    if units := sorted(name for name in fields if name.startswith(UNIT_PREFIX)):
        fields["units"] = msgspec.json.encode({name.removeprefix(UNIT_PREFIX): fields[name] for name in units}).decode()


def _role_of_span(record: Record, fields: Fields, operation: str) -> Role:
    if operation in CALL_OPERATIONS:
        return "result" if fields.get("kind") == "result" and "job" in fields else "call"
    if "kind" in fields or operation == FETCH_OPERATION or (operation in AGENT_OPERATIONS and "fault" in fields):
        return "other"
    has_model = "request_model" in fields or "model" in fields
    if (fields.get("input_tokens") or fields.get("output_tokens")) and (has_model or not operation):
        return "call" if "job" in fields else "sum"
    # Older conventions have no operation name. A server's span names the model that it was asked for.
    is_call = "input_tokens" in fields or "output_tokens" in fields or (has_model and record.kind != KIND_SERVER)
    return "call" if is_call and not operation else "other"


def _was_refused_by_us(record: Record, fields: Fields) -> bool:
    """Another instrumentation sees our refusal as a call that failed, though nothing was sent."""
    error_type: str = fields.get("error_type") or (record.failure.exception_type if record.failure else "")
    is_refusal = error_type in REFUSAL_NAMES or (record.failure is not None and REFUSAL_WORDS in record.failure.message)
    return is_refusal and not (fields.get("input_tokens") or fields.get("output_tokens"))


def _role_of_log(record: Record, fields: Fields, operation: str) -> Role | Literal["ignore"]:
    has_counts = "input_tokens" in fields or "output_tokens" in fields or "fault" in fields
    is_repeat = operation in AGENT_OPERATIONS or operation == FETCH_OPERATION
    if has_counts and ("request_model" in fields or "model" in fields) and not is_repeat:
        return "call"
    if has_counts:
        fields["may_repeat"] = True
    elif "has_output" in fields and any(record.parent_id):
        return "detail"
    return IGNORE
