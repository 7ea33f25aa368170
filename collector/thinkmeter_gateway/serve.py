"""The gateway's process, from its first request to its last row."""

import asyncio
import logging
import os
import resource
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from thinkmeter import delivery, limits
from thinkmeter.capture import exchange
from thinkmeter.delivery import application
from thinkmeter.delivery.shipper import Destination
from thinkmeter.faults import logger
from thinkmeter.gateway_marks import INSTRUMENTATION
from thinkmeter.policies.follower import shown_address
from thinkmeter_gateway.gateway import Gateway
from thinkmeter_gateway.passage import MAX_HEADER_BYTES, Limits
from thinkmeter_gateway.published import Published
from thinkmeter_gateway.tokens import Tokens
from thinkmeter_gateway.upstreams import Upstream

_OPEN_FILES = 65_536
_BACKLOG = 4096
_CHECK_EVERY_S = 0.05


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    endpoint: str | None
    upstreams: Mapping[str, Upstream]
    tokens: Tokens
    limits: Limits
    drain_s: float


def serve(options: Options) -> None:
    """Raises OSError if it cannot listen. At exit, the library delivers what is left."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    # Its messages quote malformed headers and offered subprotocols, either of which can hold a key.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
    _allow_many_connections()
    asyncio.run(_serve(options, _start_library(options)))


def _allow_many_connections() -> None:
    """Each stream takes two, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _start_library(options: Options) -> Destination:
    """Without its hooks, which would record each call a second time as it is passed on."""
    destination = delivery.destination_for(delivery.service_sender(options.endpoint, None))
    application.name(os.environ.get("THINKMETER_SERVICE") or "gateway", None)
    delivery.start([destination])
    limits.start([destination])
    exchange.SETTINGS.providers = {upstream.host: upstream.provider for upstream in options.upstreams.values()}
    exchange.SETTINGS.account = os.environ.get("THINKMETER_ACCOUNT")
    exchange.SETTINGS.instrumentation = INSTRUMENTATION
    exchange.SETTINGS.holds_every_call = True
    return destination


async def _serve(options: Options, destination: Destination) -> None:
    gateway = Gateway(options.upstreams, options.tokens, Published(destination), options.limits)
    server = web.Server(
        gateway.handle,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.25)
    await runner.setup()
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    try:
        site = web.TCPSite(runner, options.host, options.port, backlog=_BACKLOG)
        await site.start()
        logger.info("The gateway is at %s, and reports to %s", site.name, shown_address(destination))
        for upstream in options.upstreams.values():
            logger.info("/%s/ goes to %s/, as the provider %s", upstream.name, upstream.url, upstream.provider)
        await signals.get()
        gateway.stopping.set()
        await site.stop()
        await _drain(gateway, options.drain_s, signals)
    finally:
        await runner.cleanup()
        await gateway.close()


async def _drain(gateway: Gateway, most_s: float, signals: asyncio.Queue[None]) -> None:
    """aiohttp's own way stops reading from clients, which would stall uploads and WebSockets."""
    if gateway.open_requests:
        logger.info("Waiting up to %g s for %d open requests. Signal again to stop now", most_s, gateway.open_requests)
    deadline_s = time.monotonic() + most_s
    while gateway.open_requests and signals.empty() and time.monotonic() < deadline_s:
        await asyncio.sleep(_CHECK_EVERY_S)
