"""The gateway's own errors, in the shape that each provider's SDK can read."""

from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web

from thinkmeter.errors import BudgetExceeded, Refused
from thinkmeter.gateway_marks import REFUSAL_HEADER, REFUSAL_WORDS

_OPENAI_TYPES = {401: "authentication_error", 402: "insufficient_quota", 403: "permission_error"}
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    502: "api_error",
    504: "timeout_error",
}
_GOOGLE_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    502: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GatewayError(Exception):
    """An answer of the gateway's own. Its message must quote no key, prompt or URL."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str]) -> None:
        self.status, self.code, self.message, self.headers = status, code, message, dict(headers)

    def body(self, vendor: str) -> dict[str, Any]:
        """`vendor` is the provider whose API the caller speaks."""
        status, message = self.status, self.message
        if vendor == "anthropic":
            kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": message}}
        if vendor.startswith("gcp."):
            name = _GOOGLE_STATUSES.get(status, "INVALID_ARGUMENT")
            return {"error": {"code": status, "message": message, "status": name}}
        if vendor == "openrouter":
            return {"error": {"code": status, "message": message}}
        if vendor == "ollama":
            return {"error": message}
        if vendor in ("cohere", "aws.bedrock"):
            return {"message": message}
        kind = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": None, "code": self.code}}

    def response(self, vendor: str) -> web.Response:
        body = msgspec.json.encode(self.body(vendor))
        return web.Response(status=self.status, body=body, headers=self.headers, content_type="application/json")


class Rejection(GatewayError):
    """The request was not sent on, so it is no call."""

    def __init__(self, status: int, code: str, cause: str) -> None:
        headers = {REFUSAL_HEADER: code, "x-should-retry": "false"}
        super().__init__(status, code, f"{REFUSAL_WORDS}: {cause}", headers)


def rejection_of(refusal: Refused) -> Rejection:
    """Not 429, which the Vercel AI SDK and Google's retry whatever the headers say."""
    if not isinstance(refusal, BudgetExceeded):
        return Rejection(403, "policy_violation", str(refusal))
    rejection = Rejection(402, "budget_exceeded", str(refusal))
    rejection.headers["thinkmeter-budget-reason"] = refusal.reason
    rejection.headers["thinkmeter-budget-resets-at"] = refusal.resets_at.isoformat()
    return rejection
