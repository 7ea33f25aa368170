"""The span processor: puts other instrumentations' model calls under the current task and ships a content-free copy."""

from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk

from thinkmeter import delivery
from thinkmeter.context import current_scope
from thinkmeter.delivery import application
from thinkmeter.delivery.record import Record
from thinkmeter.errors import REFUSED_BY_GATEWAY
from thinkmeter.faults import contained
from thinkmeter.gateway_marks import REFUSAL_WORDS
from thinkmeter.operations import CALL_OPERATIONS
from thinkmeter.scope import Scope
from thinkmeter.vocabulary import DIGESTS, FIELD_OF, NAME_OF, TAG_PREFIX, digest

# Spans that never end must not grow our tables without bound.
_MAX_OPEN_SPANS = 100_000
_CALL_MARKS = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
_OPERATION_NAMES = [name for name, field in FIELD_OF.items() if field in ("operation", "vendor_operation")]

_scopes: dict[int, Scope] = {}
_wanted: dict[int, bool] = {}
_in_use = False


def _remember(table: dict[int, Any], span_id: int, value: object) -> None:
    if len(table) >= _MAX_OPEN_SPANS:
        table.pop(next(iter(table)), None)
    table[span_id] = value


def want_ancestors(parent_id: int) -> None:
    """Ship this span and those above it when they end: a call outside any task takes its task from them."""
    if parent_id and _in_use:
        _remember(_wanted, parent_id, True)


def application_traces() -> bool:
    """Whether other instrumentations could be reporting the same calls."""
    return _in_use


def attach_to_application() -> None:
    """Join the application's tracer provider, which may be set up before or after us."""
    # Asking in the public way reads the environment, which is too slow to do for every call.
    if not _in_use and getattr(trace, "_TRACER_PROVIDER", True) is not None and delivery.is_started():
        provider = trace.get_tracer_provider()
        if isinstance(provider, sdk.TracerProvider):
            application.describe(provider.resource.attributes)
            provider.add_span_processor(SpanProcessor())


class SpanProcessor(sdk.SpanProcessor):
    """Add this to a TracerProvider that is not the global one. It changes no span and never waits or raises."""

    def __init__(self, endpoint: str | None = None, token: str | None = None) -> None:
        global _in_use
        _in_use = True
        if endpoint or token or not delivery.is_started():
            delivery.start([delivery.destination_for(delivery.service_sender(endpoint, token))])

    def on_start(self, span: sdk.Span, parent_context: Context | None = None) -> None:
        with contained:
            application.describe(span.resource.attributes)
            if scope := current_scope():
                _remember(_scopes, span.context.span_id, scope)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        with contained:
            scope = _scopes.pop(span.context.span_id, None)
            wanted = _wanted.pop(span.context.span_id, False)
            is_call = _describes_call(span)
            if is_call or wanted:
                record = _copy_without_content(span)
                if scope is None:
                    want_ancestors(record.parent_id)
                elif is_call:
                    record.attributes = {**record.attributes, **scope.stamp}
                delivery.send(record)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return delivery.flush(timeout_millis / 1000)


def _describes_call(span: sdk.ReadableSpan) -> bool:
    attributes = span.attributes or {}
    for name in _OPERATION_NAMES:
        if (operation := attributes.get(name)) is not None:
            return operation in CALL_OPERATIONS
    return any(name in attributes for name in _CALL_MARKS)


def _copy_without_content(span: sdk.ReadableSpan) -> Record:
    attributes: dict[str, object] = {}
    for name, value in (span.attributes or {}).items():
        if name in FIELD_OF or name.startswith(TAG_PREFIX):
            attributes[name] = value
        elif name in DIGESTS:
            attributes.update({NAME_OF[field]: found for field, found in digest(DIGESTS[name], value).items()})
    failed = span.status.status_code is trace.StatusCode.ERROR
    for event in span.events if failed else ():
        if event.attributes and "exception.type" in event.attributes:
            attributes.setdefault("error.type", event.attributes["exception.type"])
    if failed and REFUSAL_WORDS in (span.status.description or ""):
        attributes["error.type"] = REFUSED_BY_GATEWAY
    return Record(
        span.context.trace_id,
        span.context.span_id,
        span.parent.span_id if span.parent else 0,
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        attributes,
        failed,
        span.instrumentation_scope.name if span.instrumentation_scope else "",
    )
