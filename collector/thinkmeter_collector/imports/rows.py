"""The service's half of an import: calls as the command sends them, to checked and priced rows."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Required, TypedDict

import msgspec
from msgspec import Meta

from thinkmeter.fields import Span
from thinkmeter.operations import CALL_OPERATIONS
from thinkmeter.pricing import to_usd
from thinkmeter.units import UNITS
from thinkmeter_collector.calls import Terms, complete_call
from thinkmeter_collector.dialects import litellm
from thinkmeter_collector.dialects.corrections import finish_is_told_by_the_cap, zeros_are_no_counts
from thinkmeter_collector.dialects.dialect import Dialect
from thinkmeter_collector.limits import MAX_TAGS, MAX_TOKENS, InvalidSpan
from thinkmeter_collector.wire import Fields
from thinkmeter_schema.names import MAX_NAME_LENGTH, clean_name
from thinkmeter_schema.rows import TASK_FIELDS, TOKEN_FIELDS, encode_rows

FormatName = Literal["litellm", "langfuse", "plain"]
# A report that was sent at the time outranks a row about the same call.
DIALECTS = {
    "litellm": Dialect("import.litellm", 15, litellm.CORRECTIONS, is_gateway=True),
    "langfuse": Dialect("import.langfuse", 10, (zeros_are_no_counts, finish_is_told_by_the_cap), seeks_twins=True),
    "plain": Dialect("import.plain", 10, seeks_twins=True),
}

_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_Count = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
_SpanId = Annotated[int, Meta(ge=0)]
_NAMES = frozenset(
    {*TASK_FIELDS, "service", "environment", "account", "provider", "request_model", "model", "name", "response_id"}
    | {"effort", "thinking_level", "tier", "region", "error_type"}
) - {"tags"}
_LOWER_CASE = ("effort", "thinking_level", "tier", "region")
_HINTS = ("finish_word", "thinking_type")
_TYPES: dict[str, Any] = {
    "row": Required[int],
    "trace_id": Required[str],
    "span_id": Required[_SpanId],
    "parent_id": _SpanId,
    "started_us": Required[int],
    "ended_us": Required[int],
    "role": Literal["call", "cached"],
    "operation": Required[Literal[tuple(sorted(set(CALL_OPERATIONS.values())))]],
    "http_status": Annotated[int, Meta(ge=100, le=599)],
    "budget_tokens": Annotated[int, Meta(ge=-1, le=MAX_TOKENS)],
    **dict.fromkeys((*TOKEN_FIELDS, "max_output_tokens"), _Count),
    **dict.fromkeys((*_NAMES, *_HINTS, "flags", "tags", "units"), str),
    **dict.fromkeys(("reported_cost_usd", "stated_cost_usd", "usage_cost_usd"), str | float),
}
CALL_FIELDS = frozenset(_TYPES)
"""All that the command sends of a row, and all that the service takes."""
_decode_call = msgspec.json.Decoder(TypedDict("Call", _TYPES, total=False)).decode  # type: ignore[operator]
_decode_tags = msgspec.json.Decoder(Annotated[dict[str, str], Meta(max_length=MAX_TAGS)]).decode
_decode_units = msgspec.json.Decoder(dict[str, Annotated[float, Meta(gt=0, le=MAX_TOKENS)]]).decode
_NOT_STORED = tuple(CALL_FIELDS - set(Span.__struct_fields__))


class Refusal(msgspec.Struct):
    row: int
    cause: str


class BatchOutcome(msgspec.Struct):
    """Of some rows, before any that repeat a stored call are merged with it."""

    calls: int = 0
    cost_usd: Decimal = Decimal()
    calls_without_cost: int = 0
    cache_hits: int = 0
    refused: list[Refusal] = []


class Calls(msgspec.Struct):
    import_id: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]
    format: FormatName
    service: str
    calls: list[msgspec.Raw]


class _Numbered(msgspec.Struct):
    row: int


def rows_of(given: Calls, terms: Terms) -> tuple[bytes, BatchOutcome]:
    """Encoded for the store. Raises msgspec.ValidationError for a call without its row's number."""
    dialect, service = DIALECTS[given.format], clean_name(given.service)
    rows, outcome, cost_pico = bytearray(), BatchOutcome(), 0
    for encoded in given.calls:
        try:
            span, hints = _span(_decode_call(encoded))
            terms.check_times(span.started_us, span.ended_us, "the call")
            span.import_id, span.instrumentation, span.service = given.import_id, dialect.scope, span.service or service
            if span.task_id or span.task_type:
                span.task_id, span.task_type = span.task_id or span.trace_id, span.task_type or span.service
            complete_call(span, hints, None, dialect, terms.prices)
        except (InvalidSpan, msgspec.DecodeError) as fault:
            outcome.refused.append(Refusal(msgspec.json.decode(encoded, type=_Numbered).row, str(fault)))
            continue
        rows += encode_rows((span,))
        if span.role == "cached":
            outcome.cache_hits += 1
        else:
            outcome.calls += 1
            outcome.calls_without_cost += span.cost_pico is None
            cost_pico += span.cost_pico or 0
    outcome.cost_usd = to_usd(cost_pico)
    return bytes(rows), outcome


def _span(fields: Fields) -> tuple[Span, Fields]:
    if not _TRACE_ID.fullmatch(fields["trace_id"]) or max(fields["span_id"], fields.get("parent_id", 0)) >= 2**64:
        raise InvalidSpan("a trace id must be 32 hex digits, and a span id 64 bits")
    hints = {name: fields.pop(name) for name in _NOT_STORED if name in fields}
    # Names are nearly always clean, and one look at all of them is quicker.
    names = "".join([value for value in fields.values() if type(value) is str])
    if len(names) > MAX_NAME_LENGTH or not names.isprintable():
        fields |= {name: clean_name(fields[name]) for name in _NAMES.intersection(fields)}
    for name in _LOWER_CASE:
        if name in fields:
            fields[name] = fields[name].lower()
    if "tags" in fields:
        tags = {clean_name(name): clean_name(value) for name, value in _decode_tags(fields["tags"]).items()}
        fields["tags"] = msgspec.json.encode(tags).decode()
    if "units" in fields and not _decode_units(fields["units"]).keys() <= UNITS.keys():
        raise InvalidSpan("units has a name that we do not know")
    return Span(**fields), hints
