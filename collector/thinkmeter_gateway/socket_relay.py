"""Pass the messages of one WebSocket both ways, while the library's socket reads along."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec
from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from thinkmeter.capture.framing import decode
from thinkmeter.capture.sockets import SWITCHING_PROTOCOLS, Socket, socket_for
from thinkmeter.context import Block
from thinkmeter.errors import Refused
from thinkmeter.knobs import dig
from thinkmeter_gateway.headers import for_provider
from thinkmeter_gateway.parameters import api_at, with_policy
from thinkmeter_gateway.passage import Passage, hang_up
from thinkmeter_gateway.published import stepped_down_if_due
from thinkmeter_gateway.rejections import Rejection, rejection_of

_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
_CHECK_EVERY_S = 0.5
_QUIET_BEFORE_STOP_S = 2
_CLOSE_S = 5
_MOST_DECLINED_BYTES = 2**20
Side = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Declined(Exception):
    def __init__(self, answer: aiohttp.ClientResponse, body: bytes) -> None:
        self.answer, self.body = answer, body


async def stop_unless_switched(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A middleware for the session. aiohttp would follow a redirect, and drop the body of an error."""
    answer = await send(request)
    if answer.status == SWITCHING_PROTOCOLS:
        return answer
    body = b""
    try:
        while chunk := await answer.content.read(_MOST_DECLINED_BYTES - len(body)):
            body += chunk
    finally:
        answer.close()
    raise _Declined(answer, body)


async def relay_socket(passage: Passage, session: aiohttp.ClientSession, stopping: asyncio.Event) -> web.StreamResponse:
    """Raises a GatewayError, until the socket is open."""
    request, upstream, most_bytes = passage.request, passage.upstream, passage.limits.body_bytes
    offered = ",".join(request.headers.getall("sec-websocket-protocol", ()))
    protocols = [name.strip() for name in offered.split(",") if name.strip()]
    if not web.WebSocketResponse().can_prepare(request):
        raise Rejection(400, "bad_handshake", "it is not a valid opening of a WebSocket")
    try:
        provider = await session.ws_connect(
            passage.url,
            headers=for_provider(request.headers),
            protocols=protocols,
            max_msg_size=most_bytes,
            proxy=upstream.proxy,
        )
    except _Declined as declined:
        headers = passage.headers_for_client(declined.answer)
        headers.popall("content-length", None)
        return web.Response(status=declined.answer.status, headers=headers, body=declined.body)
    except (aiohttp.ClientError, OSError) as error:
        raise passage.failure(error) from None
    async with provider:
        chosen = [provider.protocol] if provider.protocol else []
        client = web.WebSocketResponse(protocols=chosen, max_msg_size=most_bytes, compress=False, autoclose=False)
        relay = _Relay(passage, client, provider)
        client.headers.update(passage.headers_for_client(provider._response))
        with Block(passage.task.scope()):
            await relay.run(stopping)
    return client


class _Relay:
    def __init__(
        self, passage: Passage, client: web.WebSocketResponse, provider: aiohttp.ClientWebSocketResponse
    ) -> None:
        self._passage, self._client, self._provider = passage, client, provider
        self._api = api_at(passage.url.path, passage.upstream.provider)
        passage.written_policy = passage.task.policy if self._api else None
        self._last_message_s = time.monotonic()

    async def run(self, stopping: asyncio.Event) -> None:
        passage = self._passage
        socket = socket_for(f"ws://{passage.upstream.host}{passage.url.raw_path_qs}")
        assert socket is not None, "The library knows every upstream's host for a provider's"
        socket.opened(self._provider._response.headers)
        transport = passage.request.transport
        await self._client.prepare(passage.request)
        from_provider = asyncio.create_task(self._pass_answers(socket))
        jobs = [asyncio.create_task(self._pass_requests(socket)), from_provider]
        jobs.append(asyncio.create_task(self._wait_for_quiet(socket, stopping)))
        code, reason = int(WSCloseCode.GOING_AWAY), ""
        try:
            done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            code, reason = done.pop().result()
        finally:
            socket.closed(by_us=not from_provider.done())
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)
            # A side that has gone, or does not read, fails to close.
            closings = [side.close(code=code, message=reason.encode()) for side in (self._client, self._provider)]
            await asyncio.gather(*(asyncio.wait_for(one, _CLOSE_S) for one in closings), return_exceptions=True)
            hang_up(transport)

    async def _pass_requests(self, socket: Socket) -> tuple[int, str]:
        while (message := await self._client.receive()).type in _DATA:
            self._last_message_s = time.monotonic()
            try:
                data = await self._with_policy(message.data)
                for pause_s in socket.sending(data):
                    await asyncio.sleep(pause_s)
            except Refused as refusal:
                await self._reject(message, rejection_of(refusal))
            except Rejection as rejection:
                await self._reject(message, rejection)
            else:
                await _send(self._provider, data)
        return _ending(message)

    async def _with_policy(self, data: Any) -> Any:
        task, provider = self._passage.task, self._passage.upstream.provider
        if not (task.policy and self._api and dig(decode(data), "type") == "response.create"):
            return data
        policy = await stepped_down_if_due(task.policy, task)
        if isinstance(data, str):
            return with_policy(data.encode(), policy, self._api, provider, None).decode()
        return with_policy(data, policy, self._api, provider, None)

    async def _reject(self, message: WSMessage, rejection: Rejection) -> None:
        """As OpenAI answers a request that it will not take. The socket stays open."""
        self._passage.task.refused()
        event = {"type": "error", "status": rejection.status, **rejection.body("openai")}
        if (stream_id := dig(decode(message.data), "stream_id")) is not None:
            event["stream_id"] = stream_id
        await _send(self._client, msgspec.json.encode(event).decode())

    async def _pass_answers(self, socket: Socket) -> tuple[int, str]:
        while (message := await self._provider.receive()).type in _DATA:
            self._last_message_s = time.monotonic()
            socket.received(message.data.encode() if isinstance(message.data, str) else message.data)
            await _send(self._client, message.data)
        return _ending(message)

    async def _wait_for_quiet(self, socket: Socket, stopping: asyncio.Event) -> tuple[int, str]:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            quiet_s = time.monotonic() - self._last_message_s
            if quiet_s > self._passage.limits.idle_s:
                return WSCloseCode.GOING_AWAY, "The Thinkmeter gateway closed an idle socket"
            if stopping.is_set() and quiet_s > _QUIET_BEFORE_STOP_S and not socket.has_open_calls:
                return WSCloseCode.SERVICE_RESTART, "The Thinkmeter gateway is stopping"


async def _send(side: Side, data: str | bytes) -> None:
    with suppress(ConnectionError):  # Whoever reads from that side learns of its end.
        await (side.send_str(data) if isinstance(data, str) else side.send_bytes(data))


def _ending(message: WSMessage) -> tuple[int, str]:
    """The code and the reason with which to close the other side."""
    if message.type is WSMsgType.CLOSE:
        return message.data or WSCloseCode.OK, message.extra or ""
    if isinstance(message.data, aiohttp.WebSocketError):
        return message.data.code, ""
    return WSCloseCode.INTERNAL_ERROR, "The other side of the Thinkmeter gateway broke off"
