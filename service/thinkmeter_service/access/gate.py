"""One check in front of every route. What is not named here needs the admin role, or `read` if it only reads."""

import re
import time
from base64 import b64decode
from collections.abc import Callable, Sequence
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinkmeter.loopback import names_loopback
from thinkmeter_schema.query import scope as scopes
from thinkmeter_service.access.people import Caller, Person
from thinkmeter_service.access.scoped_routes import is_scope_aware
from thinkmeter_service.access.settings import Role, Token, digest
from thinkmeter_service.api.common import as_json
from thinkmeter_service.config import Config
from thinkmeter_service.otlp_http import LANGFUSE_PATH, OTLP_PATHS, refusal
from thinkmeter_service.service import Service

TOKEN_COOKIE = "thinkmeter_token"
OPEN_PATHS = ("/healthz", "/login", "/login/oidc", "/login/callback", "/logout")
_READS = ("GET", "HEAD")
_FOR_APPLICATIONS = "/api/v1/control/"
_OUTCOME_PATH = re.compile(r"/api/v1/tasks/.+/outcome")
_HEADERS = {"x-content-type-options": "nosniff", "x-frame-options": "DENY", "referrer-policy": "same-origin"}


def role_needed(method: str, path: str) -> Role:
    if path.startswith(_FOR_APPLICATIONS):
        return "ingest"
    if method in _READS:
        return "read"
    return "ingest" if path in OTLP_PATHS or _OUTCOME_PATH.fullmatch(path) else "admin"


class Keys:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self.are_needed = bool(tokens)

    def holder(self, token: str) -> Caller | None:
        """Timing can reveal only something of a digest, which does not lead back to a token."""
        wanted = digest(token.strip()) if token.strip() else None
        if (found := next((known for known in self._tokens if known.sha256 == wanted), None)) is None:
            return None
        return Caller(found.name, found.role, scopes.Scope([found.where.filters] if found.where else []))

    def bearer(self, authorization: str) -> Caller | None:
        # OTEL_EXPORTER_OTLP_HEADERS is percent-encoded, and some senders do not decode it.
        scheme, _, token = authorization.replace("%20", " ").partition(" ")
        return self.holder(token) if scheme.lower() == "bearer" else None

    def basic(self, authorization: str) -> Caller | None:
        """The Langfuse SDK sends its secret key as a password."""
        scheme, _, encoded = authorization.partition(" ")
        try:
            return self.holder(b64decode(encoded).decode().partition(":")[2]) if scheme.lower() == "basic" else None
        except ValueError:
            return None

    def refusal(self, caller: Caller | None, needed: Role) -> tuple[int, str] | None:
        if self.are_needed and caller is None:
            return 401, "Send a valid token, as Authorization: Bearer <token>, or sign in"
        if caller and caller.role not in (needed, "admin"):
            return 403, f"This needs the {needed} role, and {caller.name} has {caller.role}"
        return None

    def refusal_of_spans(self, authorization: str) -> tuple[int, str] | None:
        return self.refusal(self.bearer(authorization), "ingest")


def span_gate(service: Service) -> Callable[[str], tuple[int, str] | None]:
    """For gRPC. It goes by the tokens that are in force at each request."""
    return lambda authorization: Keys(service.config.tokens).refusal_of_spans(authorization)


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await (
                self._app(scope, receive, send) if scope["type"] == "lifespan" else send({"type": "websocket.close"})
            )
            return

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # Otherwise Back shows figures after signing out. Scripts and styles have a lifetime or a tag, which
                # Dash does not repeat when it answers that one is unchanged.
                if "etag" not in headers and message["status"] != 304:
                    headers.setdefault("cache-control", "no-store")
            await send(message)

        request = Request(scope)
        refused = self._check(request)
        await (self._answer(request, *refused) if refused else self._app)(scope, receive, send_safely)

    def _check(self, request: Request) -> tuple[int, str] | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        config = self._service.config
        keys = Keys(config.tokens)
        if not keys.are_needed and not names_loopback(host):
            return 403, "Without tokens, this service answers only to localhost and loopback addresses"
        authorization = request.headers.get("authorization", "")
        caller = keys.bearer(authorization) or (keys.basic(authorization) if path == LANGFUSE_PATH else None)
        if caller is None and request.method not in _READS and self._is_cross_site(request, host, config):
            return 403, "A page of another site may not write here"
        if path in OPEN_PATHS:
            return None
        caller = caller or self._signed_in(request, config)
        if refused := keys.refusal(caller, role_needed(request.method, path)):
            return refused
        if caller is None:
            request.state.scope = scopes.Scope()
            return None
        request.state.who, request.state.role, request.state.scope = caller.name, caller.role, caller.scope
        if caller.scope and not is_scope_aware(request.app, request.method, path):
            return 403, str(caller.scope.refusal())
        return None

    def _is_cross_site(self, request: Request, host: str, config: Config) -> bool:
        if (site := request.headers.get("sec-fetch-site")) not in (None, "same-origin", "none"):
            return True
        origin, public_host = request.headers.get("origin"), urlsplit(config.public_url or "").netloc
        return site is None and origin is not None and origin.partition("://")[2] not in (host, public_host or host)

    def _signed_in(self, request: Request, config: Config) -> Caller | None:
        session = request.scope.get("session", {})
        if config.oidc and session.get("until_s", 0) > time.time():
            return Person(**session["person"]).caller(config.oidc)
        return Keys(config.tokens).holder(request.cookies.get(TOKEN_COOKIE, ""))

    def _answer(self, request: Request, status: int, message: str) -> Response:
        path = request.scope["path"]
        if status == 401 and request.method in _READS and "text/html" in request.headers.get("accept", ""):
            return RedirectResponse(f"/login?{urlencode({'next': f'{path}?{request.url.query}'})}", 303)
        response = refusal(request, status, message) if path in OTLP_PATHS else as_json({"detail": message}, status)
        if status == 401:
            response.headers["www-authenticate"] = "Bearer"
        return response
