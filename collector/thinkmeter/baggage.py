"""A task as W3C baggage.

Our members are never in OpenTelemetry's context, whose baggage any caller can write and any host may be sent.
"""

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import wrapt
from opentelemetry import baggage
from opentelemetry import context as otel
from opentelemetry.baggage.propagation import W3CBaggagePropagator

from thinkmeter.faults import contained
from thinkmeter.scope import Scope
from thinkmeter.vocabulary import FIELD_OF, NAME_OF, TAG_PREFIX

_PREFIX = "thinkmeter."
_CARRIED_FIELDS = ("task_id", "task_type", "step", "policy", "policy_version", "tenant", "team", "user", "environment")
_CALLERS_TASK = otel.create_key("thinkmeter-callers-task")
# As it is before `hook` changes it.
_extract = W3CBaggagePropagator().extract


@dataclass
class _Settings:
    trusts_callers: bool = False


SETTINGS = _Settings()


def write_header(scope: Scope) -> str:
    context = otel.Context()
    for name, value in scope.stamp.items():
        context = baggage.set_baggage(name, value, context)
    headers: dict[str, str] = {}
    W3CBaggagePropagator().inject(headers, context)
    return headers.get("baggage", "")


def header_in(headers: Iterable[tuple[str | bytes, str | bytes]]) -> str:
    """ASGI and message brokers give bytes."""
    values = [value for name, value in headers if value and name.lower() in ("baggage", b"baggage")]
    return ",".join(value.decode("latin-1") if isinstance(value, bytes) else value for value in values)


def read_header(header: str | None) -> Scope | None:
    return _task_in(baggage.get_all(_extract({"baggage": header}, otel.Context()))) if header else None


def _task_in(members: Mapping[str, object]) -> Scope | None:
    if NAME_OF["task_id"] not in members:
        return None
    scope = Scope(
        {
            name: str(value)
            for name, value in members.items()
            if FIELD_OF.get(name) in _CARRIED_FIELDS or name.startswith(TAG_PREFIX)
        }
    )
    # We will never hear of its end, so no thread may wait for that.
    scope.life.end()
    return scope


def trusted_callers_task() -> Scope | None:
    """The task that OpenTelemetry's server instrumentation found in the request, if callers are trusted."""
    scope = otel.get_value(_CALLERS_TASK) if SETTINGS.trusts_callers else None
    return scope if isinstance(scope, Scope) else None


def _split(header: object) -> tuple[list[str], list[str]]:
    """Our members, and the others."""
    members = header.split(",") if isinstance(header, str) else []
    ours = [member for member in members if member.strip().startswith(_PREFIX)]
    return ours, [member for member in members if member not in ours]


def strip_task(headers: Any) -> None:
    """Take our members out of a `baggage` header that an SDK or the application has already written."""
    if header := headers.get("baggage"):
        ours, others = _split(header)
        if ours and others:
            headers["baggage"] = ",".join(others)
        elif ours:
            del headers["baggage"]


def hook(propagation: Any) -> None:
    wrapt.wrap_function_wrapper(propagation, "W3CBaggagePropagator.extract", _set_our_members_apart)
    wrapt.wrap_function_wrapper(propagation, "W3CBaggagePropagator.inject", _keep_task_headers)


def _set_our_members_apart(extract: Callable[..., otel.Context], _: object, args: Any, kwargs: Any) -> otel.Context:
    """Left in the baggage, a stranger's members would be passed on to services that trust this one."""
    context = extract(*args, **kwargs)
    with contained:
        members = baggage.get_all(context)
        if ours := [name for name in members if name.startswith(_PREFIX)]:
            context = otel.set_value(_CALLERS_TASK, _task_in(members), context)
            for name in ours:
                context = baggage.remove_baggage(name, context)
    return context


def _keep_task_headers(inject: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
    """An instrumented client overwrites the `baggage` header, where the application may have put `task_headers()`."""
    carrier = args[0] if args else kwargs.get("carrier")
    before = carrier.get("baggage") if isinstance(carrier, MutableMapping) else None
    inject(*args, **kwargs)
    if before:
        with contained:
            carrier["baggage"] = ",".join(_split(carrier["baggage"])[1] + _split(before)[0])
