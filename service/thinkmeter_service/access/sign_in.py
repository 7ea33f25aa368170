"""Signing in to the pages, with a token or through OpenID Connect."""

import html
import logging
import os
import time
from typing import Any
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from thinkmeter_schema.errors import Invalid
from thinkmeter_service.access.gate import TOKEN_COOKIE, Gate, Keys
from thinkmeter_service.access.settings import Oidc, digest
from thinkmeter_service.api.common import read_body
from thinkmeter_service.config import Config

logger = logging.getLogger(__name__)

SESSION_S = 12 * 3600
_PAGE = """<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>Sign in · Thinkmeter</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }}
form {{ display: grid; gap: 10px; max-width: 320px; margin: 18vh auto; }}
input, button {{ font: inherit; padding: 8px; }}
</style><form method="post" action="/login?{onward}"><h1>Thinkmeter</h1><strong role="alert">{fault}</strong>
<label for="token">Token</label><input id="token" name="token" type="password" autofocus required>
<button>Sign in</button>{other}</form></html>"""


def guard(app: FastAPI, config: Config) -> None:
    keys = Keys(config.tokens)
    sign_in = _SignIn(keys, config)
    router = APIRouter(include_in_schema=False)
    router.get("/login")(sign_in.page)
    router.post("/login")(sign_in.with_token)
    router.post("/logout")(sign_in.out)
    app.add_middleware(Gate, keys=keys, public_url=config.public_url)
    if config.oidc is not None:
        from starlette.middleware.sessions import SessionMiddleware

        router.get("/login/oidc")(sign_in.to_provider)
        router.get("/login/callback")(sign_in.from_provider)
        # Every replica derives the same key, and changing the secret or the roles signs everyone out.
        key = digest(f"{_client_secret(config.oidc)} {config.oidc.model_dump_json()}")
        app.add_middleware(SessionMiddleware, key, "thinkmeter_session", SESSION_S, https_only=sign_in.is_https)
    app.include_router(router)


def _client_secret(oidc: Oidc) -> str:
    if not (secret := os.environ.get(oidc.client_secret_env)):
        raise Invalid(f"oidc.client_secret_env: the environment variable {oidc.client_secret_env} is not set")
    return secret


def _onward(request: Request) -> str:
    """Only ever a page of ours."""
    wanted = request.query_params.get("next", "")
    return wanted.rstrip("?") if wanted.startswith(("/ui/", "/docs")) else "/ui/"


class _SignIn:
    def __init__(self, keys: Keys, config: Config) -> None:
        self._keys, self._oidc, self._url = keys, config.oidc, (config.public_url or "").rstrip("/")
        self.is_https = self._url.startswith("https://")
        self._client: Any = None
        if (oidc := config.oidc) is not None:
            from authlib.integrations.starlette_client import OAuth

            self._client = OAuth().register(
                "provider",
                client_id=oidc.client_id,
                client_secret=_client_secret(oidc),
                server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
                client_kwargs={"scope": oidc.scopes, "code_challenge_method": "S256"},
            )

    def page(self, request: Request) -> Response:
        return self._form(request) if self._keys.are_needed else RedirectResponse("/ui/", 303)

    def _form(self, request: Request, fault: str = "", status: int = 200) -> Response:
        onward = html.escape(urlencode({"next": _onward(request)}))
        other = f'<a href="/login/oidc?{onward}">Sign in with your company account</a>' if self._oidc else ""
        return HTMLResponse(_PAGE.format(onward=onward, fault=html.escape(fault), other=other), status)

    async def with_token(self, request: Request) -> Response:
        token = parse_qs((await read_body(request, 2**20)).decode(errors="replace")).get("token", [""])[0].strip()
        if (caller := self._keys.holder(token)) is None:
            return self._form(request, "That token is not valid.", 401)
        if caller.role == "ingest":
            return self._form(request, "That token can only send spans.", 403)
        # The cookie is the token itself, so taking a token out of the config ends its sessions too.
        response = RedirectResponse(_onward(request), 303)
        is_https = self.is_https or request.url.scheme == "https"
        response.set_cookie(TOKEN_COOKIE, token, SESSION_S, httponly=True, secure=is_https)
        request.scope.get("session", {}).clear()
        return response

    def out(self, request: Request) -> Response:
        request.scope.get("session", {}).clear()
        response = RedirectResponse("/login", 303)
        response.delete_cookie(TOKEN_COOKIE)
        return response

    async def to_provider(self, request: Request) -> Response:
        request.session.clear()
        request.session["next"] = _onward(request)
        try:
            response: Response = await self._client.authorize_redirect(request, f"{self._url}/login/callback")
        except Exception as error:
            return self._failed(request, error, 502)
        return response

    async def from_provider(self, request: Request) -> Response:
        assert self._oidc is not None
        try:
            token = await self._client.authorize_access_token(request)
            claims = token["userinfo"]
            if self._oidc.groups_claim not in claims and "userinfo_endpoint" in self._client.server_metadata:
                claims = {**await self._client.userinfo(token=token), **claims}
        except Exception as error:
            return self._failed(request, error, 401)
        groups = claims.get(self._oidc.groups_claim) or []
        roles = {
            role for group, role in self._oidc.roles.items() if group in (groups if type(groups) is list else [groups])
        }
        if not roles:
            return self._form(request, "Your account is in no group that has a role here.", 403)
        onward = request.session.get("next", "/ui/")
        request.session.clear()
        request.session["person"] = [claims.get("email") or claims["sub"], "admin" if "admin" in roles else "read"]
        request.session["until_s"] = time.time() + SESSION_S
        return RedirectResponse(onward, 303)

    def _failed(self, request: Request, error: Exception, status: int) -> Response:
        logger.warning("Sign-in through OpenID Connect failed: %s", type(error).__name__)
        return self._form(request, "Sign-in with your company account failed. Try again.", status)
