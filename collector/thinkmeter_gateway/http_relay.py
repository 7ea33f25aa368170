"""Pass one HTTP request on, and its answer back, while the library's exchange reads along."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from urllib.parse import quote, unquote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from thinkmeter.capture.exchange import Exchange, begin
from thinkmeter.capture.routes import Route, find_route
from thinkmeter.context import Block
from thinkmeter.faults import contained
from thinkmeter_gateway.bodies import SLICE_BYTES, Unpacker, encoding_of, in_slices, invite_body, read_body, unpacked
from thinkmeter_gateway.headers import for_provider
from thinkmeter_gateway.parameters import api_at, with_policy
from thinkmeter_gateway.passage import Passage, hang_up
from thinkmeter_gateway.published import stepped_down_if_due


async def relay_http(passage: Passage, session: aiohttp.ClientSession) -> web.StreamResponse:
    """Raises a GatewayError or a refusal, until the answer has begun."""
    exchange, answer = await _send(passage, session)
    try:
        return await _pass_back(passage, answer, exchange)
    finally:
        # Unless the whole answer has come, this ends the connection, and so cancels the request.
        answer.close()
        if exchange is not None:
            exchange.cancel()


async def _send(passage: Passage, session: aiohttp.ClientSession) -> tuple[Exchange | None, aiohttp.ClientResponse]:
    """Apart from the rest, so that the body's memory is free while the answer comes."""
    request, upstream, headers = passage.request, passage.upstream, for_provider(passage.request.headers)
    route = find_route(request.method, passage.url.raw_path, upstream.provider)
    body: bytes | AsyncIterator[memoryview] | aiohttp.StreamReader | None = None
    readable = b""
    if route is not None and route.purpose == "call":
        whole, readable = await _call_body(passage, route, headers)
        headers["content-length"] = str(len(whole))
        body = in_slices(whole) if len(whole) > SLICE_BYTES else whole
    elif request.body_exists:
        # Files can be far larger than calls, and we read nothing in them.
        await invite_body(request)
        body = request.content
    with Block(passage.task.scope()):
        exchange = begin(request.method, upstream.host, passage.url.raw_path, lambda: readable, request.headers)
    for pause_s in exchange.pauses_s() if exchange else ():
        await asyncio.sleep(pause_s)
    try:
        async with asyncio.timeout(passage.limits.idle_s):
            return exchange, await session.request(
                request.method, passage.url, headers=headers, data=body, allow_redirects=False, proxy=upstream.proxy
            )
    except asyncio.CancelledError:
        if exchange is not None:
            exchange.cancel()
        raise
    except (aiohttp.ClientError, OSError) as error:
        if exchange is not None:
            exchange.finish(error)
        raise passage.failure(error) from None


async def _call_body(passage: Passage, route: Route, headers: CIMultiDict[str]) -> tuple[bytes, bytes]:
    """What to send, and the same unpacked. With a policy, the headers and the URL may change too."""
    body = readable = await read_body(passage.request, passage.limits.body_bytes)
    if encoding := encoding_of(headers):
        readable = await asyncio.to_thread(unpacked, body, encoding, passage.limits.body_bytes)
    provider, url = passage.upstream.provider, passage.url
    if passage.task.policy and (api := api_at(url.path, provider)):
        policy = passage.written_policy = await stepped_down_if_due(passage.task.policy, passage.task)
        body = readable = with_policy(readable, policy, api, provider, route.name)
        headers.popall("content-encoding", None)
        if policy.model and route.name:
            passage.url = _with_model(url, route.name, policy.model.removeprefix("models/"))
    return body, readable


def _with_model(url: URL, asked: str, model: str) -> URL:
    before, _, after = unquote(url.raw_path).rpartition(f"/{asked}")
    path = quote(f"{before}/", "/:@") + quote(model, "@") + quote(after, "/:@")
    return url.with_path(path, encoded=True, keep_query=True)


async def _pass_back(passage: Passage, answer: aiohttp.ClientResponse, exchange: Exchange | None) -> web.StreamResponse:
    request, content = passage.request, answer.content
    response = web.StreamResponse(
        status=answer.status, reason=answer.reason, headers=passage.headers_for_client(answer)
    )
    feed = _reading(exchange, answer)
    with suppress(ConnectionError, TimeoutError):  # The client has left, or has stopped reading.
        await response.prepare(request)
        while True:
            try:
                chunk = await content.readany()
            except (aiohttp.ClientError, OSError) as error:
                # aiohttp raises this ahead of the bytes that came before it, and has no public way to get those.
                if chunk := content._read_nowait(-1):
                    feed(chunk)
                if exchange is not None:
                    exchange.finish(error)
                async with asyncio.timeout(passage.limits.idle_s):
                    await response.write(chunk)
                break
            if chunk:
                feed(chunk)
            # The call is in the spool before the client has the whole answer.
            if (is_last := content.at_eof()) and exchange is not None:
                exchange.finish()
            async with asyncio.timeout(passage.limits.idle_s):
                await (response.write_eof(chunk) if is_last else response.write(chunk))
            if is_last:
                return response
    # The client must see an answer that broke off, and not one that ended.
    hang_up(request.transport)
    return response


def _reading(exchange: Exchange | None, answer: aiohttp.ClientResponse) -> Callable[[bytes], None]:
    """What to call with each chunk."""
    if exchange is None:
        return lambda chunk: None
    exchange.responded(answer.status, answer.headers)
    if encoding := encoding_of(answer.headers):
        with contained:
            unpacker = Unpacker(encoding)

            def feed(chunk: bytes) -> None:
                with contained:
                    for piece in filter(None, unpacker.pieces(chunk)):
                        exchange.feed(piece)

            return feed
    return exchange.feed
