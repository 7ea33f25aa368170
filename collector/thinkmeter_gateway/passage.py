"""What the relays of HTTP and of WebSockets share."""

import asyncio
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from thinkmeter.faults import warn
from thinkmeter.gateway_marks import PASSED_HEADER
from thinkmeter.policies import Policy
from thinkmeter_gateway.headers import for_client
from thinkmeter_gateway.rejections import GatewayError
from thinkmeter_gateway.tasks import TaskPart
from thinkmeter_gateway.upstreams import Upstream

MAX_HEADER_BYTES = 64 * 2**10
_CONNECT_S = 30
_LAST_BYTES_S = 10


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    idle_s: float


@dataclass(slots=True)
class Passage:
    """One request on its way through."""

    request: web.BaseRequest
    upstream: Upstream
    url: URL
    task: TaskPart
    limits: Limits
    written_policy: Policy | None = None

    def headers_for_client(self, answer: aiohttp.ClientResponse) -> CIMultiDict[str]:
        headers = for_client(answer.headers, self.upstream)
        if "location" in headers and 300 <= answer.status < 400:
            headers["location"] = self.upstream.location_here(headers["location"], self.url)
        headers.update(self.task.headers_for_library())
        if self.task.labels.wants_policy:
            policy = self.written_policy
            headers["thinkmeter-policy"] = quote(f"{policy.id}/{policy.version}") if policy else "none"
        return headers

    def failure(self, error: Exception) -> GatewayError:
        """Only the error's type is told. Its text may quote the URL, and a key in that."""
        name = self.upstream.name
        status, code = (504, "upstream_timeout") if isinstance(error, TimeoutError) else (502, "upstream_failed")
        message = f"The Thinkmeter gateway got no answer from {name} ({type(error).__name__})"
        warn("The gateway got no answer from %s (%s)", name, type(error).__name__)
        return GatewayError(status, code, message, {PASSED_HEADER: name})


def hang_up(transport: asyncio.Transport | None) -> None:
    """Closing waits until all is written, which for a client that does not read is never."""
    if transport is not None:
        transport.close()
        if transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(_LAST_BYTES_S, _abort_if_stuck, transport)


def _abort_if_stuck(transport: asyncio.Transport) -> None:
    if transport.get_write_buffer_size():
        transport.abort()


def new_session(limits: Limits, **options: Any) -> aiohttp.ClientSession:
    """It adds, keeps, unpacks and repeats nothing."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S, sock_read=limits.idle_s),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        auto_decompress=False,
        max_field_size=MAX_HEADER_BYTES,
        **options,
    )
    # It would send a GET, PUT or DELETE again if the connection broke. There is no public switch.
    session._retry_connection = False
    return session
