"""Decide what becomes of each request."""

import asyncio
import re
from collections.abc import Mapping
from urllib.parse import unquote

from aiohttp import web

from thinkmeter.capture.routes import find_route
from thinkmeter.errors import Refused
from thinkmeter.faults import warn
from thinkmeter_gateway.bodies import read_body
from thinkmeter_gateway.http_relay import relay_http
from thinkmeter_gateway.labels import read_labels
from thinkmeter_gateway.passage import Limits, Passage, new_session
from thinkmeter_gateway.published import Published
from thinkmeter_gateway.rejections import GatewayError, Rejection, rejection_of
from thinkmeter_gateway.socket_relay import relay_socket, stop_unless_switched
from thinkmeter_gateway.tasks import TaskPart, set_late_outcome
from thinkmeter_gateway.tokens import Tokens
from thinkmeter_gateway.upstreams import Upstream, split_target

_OUTCOME_PATH = re.compile(r"/api/v1/tasks/(.+)/outcome")
_MOST_OUTCOME_BYTES = 2**20


class Gateway:
    def __init__(self, upstreams: Mapping[str, Upstream], tokens: Tokens, published: Published, limits: Limits) -> None:
        self._upstreams, self._tokens, self._published, self._limits = upstreams, tokens, published, limits
        self._http = new_session(limits)
        self._sockets = new_session(limits, middlewares=[stop_unless_switched])
        self.stopping = asyncio.Event()
        self.open_requests = 0

    async def close(self) -> None:
        await self._http.close()
        await self._sockets.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        upstream, rest = split_target(request.raw_path, self._upstreams)
        self.open_requests += 1
        try:
            response = await (self._pass_on(request, upstream, rest) if upstream else self._answer(request))
        except GatewayError as error:
            response = error.response(_vendor(request.method, upstream, rest))
        except Exception as error:
            # Only its type, since its text could quote a key or a prompt.
            warn("The gateway failed a request after an internal %s", type(error).__name__)
            raise
        finally:
            self.open_requests -= 1
        if self.stopping.is_set():
            response.force_close()
        return response

    async def _pass_on(self, request: web.BaseRequest, upstream: Upstream, rest: str) -> web.StreamResponse:
        task = TaskPart(read_labels(request.headers, self._tokens.admit(request.headers)))
        passage = Passage(request, upstream, upstream.url_for(rest), task, self._limits)
        if request.headers.get("authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in rest:
            raise Rejection(400, "signed_request", "a request that is signed for its host cannot pass. Use an API key")
        if task.labels.wants_policy and (policy := await self._published.policy_for(task)):
            task.follow(policy)
        if request.headers.get("upgrade", "").lower() == "websocket":
            return await relay_socket(passage, self._sockets, self.stopping)
        try:
            return await relay_http(passage, self._http)
        except Refused as refusal:
            task.refused()
            raise rejection_of(refusal) from None
        except Rejection:
            task.refused()
            raise

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        """A request that names no upstream."""
        path = request.raw_path.partition("?")[0]
        if path == "/healthz":
            return web.Response(status=503, text="stopping") if self.stopping.is_set() else web.Response(text="ok")
        fixed = self._tokens.admit(request.headers)
        if request.method == "POST" and (outcome := _OUTCOME_PATH.fullmatch(path)):
            labels = read_labels(request.headers, fixed)
            set_late_outcome(unquote(outcome[1]), labels, await read_body(request, _MOST_OUTCOME_BYTES))
            return web.json_response({}, status=202)
        names = ", ".join(f"/{name}/" for name in self._upstreams)
        raise Rejection(404, "unknown_upstream", f"its path must begin with one of {names}. Add others with --upstream")


def _vendor(method: str, upstream: Upstream | None, rest: str) -> str:
    """The provider whose API the caller speaks. Many serve OpenAI's or Anthropic's besides their own."""
    if upstream is None:
        return "openai"
    route = find_route(method, upstream.url + rest.partition("?")[0], upstream.provider)
    if route is None or route.label or (upstream.provider == "openrouter" and route.reader.vendor == "openai"):
        return upstream.provider
    return route.reader.vendor
