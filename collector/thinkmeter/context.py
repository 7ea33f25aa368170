"""The current task, kept in the OpenTelemetry context under a key of our own and in W3C baggage."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry import context as otel
from opentelemetry.baggage.propagation import W3CBaggagePropagator

from thinkmeter.call import Call
from thinkmeter.vocabulary import FIELD_OF, TAG_PREFIX

_PREFIX = "thinkmeter."
_SCOPE_KEY = otel.create_key("thinkmeter-task")
_CAPTURING_KEY = otel.create_key("thinkmeter-capturing")
_CARRIED_FIELDS = ("task_id", "task_type", "step", "policy", "policy_version", "tenant", "team", "user", "environment")


@dataclass(frozen=True, slots=True)
class Scope:
    """What a call inherits from the innermost task or step around it."""

    stamp: Mapping[str, str]
    """Span attributes to write on every call."""
    trace_id: int = 0
    span_id: int = 0
    outer_span_id: int = 0
    """The application's span that was current when the task began."""
    before_call: Callable[[Call], None] | None = None
    after_call: Callable[[Call], None] | None = None


def current_scope(context: otel.Context | None = None) -> Scope | None:
    scope = otel.get_value(_SCOPE_KEY, context)
    if isinstance(scope, Scope):
        return scope
    members = baggage.get_all(context)
    if "thinkmeter.task.id" not in members:
        return None
    return Scope(
        {
            name: str(value)
            for name, value in members.items()
            if FIELD_OF.get(name) in _CARRIED_FIELDS or name.startswith(TAG_PREFIX)
        }
    )


def parent_ids(scope: Scope | None) -> tuple[int, int]:
    """`(trace id, span id)` of whichever began last, the application's span or the task. Zeros if neither."""
    span = trace.get_current_span().get_span_context()
    if scope is not None and scope.span_id and span.span_id in (0, scope.outer_span_id):
        return scope.trace_id, scope.span_id
    return span.trace_id, span.span_id


def with_scope(scope: Scope | None) -> otel.Context:
    """The current context, with `scope` as its task."""
    context = otel.set_value(_SCOPE_KEY, scope, _without_our_baggage())
    for name, value in scope.stamp.items() if scope else ():
        context = baggage.set_baggage(name, value, context)
    return context


def while_capturing() -> otel.Context:
    """The context for the time a request to a provider is being sent, which has nothing of ours to propagate."""
    return otel.set_value(_CAPTURING_KEY, True, _without_our_baggage())


def is_capturing() -> bool:
    """Whether an outer HTTP client is already recording this request, as when one client is another's transport."""
    return otel.get_value(_CAPTURING_KEY) is True


def _without_our_baggage() -> otel.Context:
    members = baggage.get_all()
    if not members:
        return otel.get_current()
    context = baggage.clear()
    for name, value in members.items():
        if not name.startswith(_PREFIX):
            context = baggage.set_baggage(name, value, context)
    return context


def strip_task_baggage(headers: Any) -> None:
    """Take our members out of a `baggage` header that an SDK or the application has already written."""
    header = headers.get("baggage")
    if isinstance(header, str) and _PREFIX in header:
        others = [member for member in header.split(",") if not member.strip().startswith(_PREFIX)]
        if others:
            headers["baggage"] = ",".join(others)
        else:
            del headers["baggage"]


@contextmanager
def using(scope: Scope | None) -> Iterator[None]:
    token = otel.attach(with_scope(scope))
    try:
        yield
    finally:
        otel.detach(token)


def task_headers() -> dict[str, str]:
    """Headers that carry the current task to another of your services. OpenTelemetry's propagators do this too."""
    headers: dict[str, str] = {}
    W3CBaggagePropagator().inject(headers)
    return headers


@contextmanager
def continue_task(headers: Mapping[str, str]) -> Iterator[None]:
    """Put the calls in this block under the task that the incoming request's `baggage` header names."""
    carrier = {name.lower(): value for name, value in headers.items()}
    with using(current_scope(W3CBaggagePropagator().extract(carrier, otel.Context()))):
        yield
