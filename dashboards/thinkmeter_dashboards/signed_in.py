"""Who is looking at the page, as the service's gate found."""

from flask import has_request_context, request


def signed_in_as() -> str | None:
    return _state().get("who")


def may_only_read() -> bool:
    return _state().get("role") == "read"


def _state() -> dict[str, str]:
    return request.environ.get("asgi.scope", {}).get("state", {}) if has_request_context() else {}
