"""Take a received OTLP body to the store, on an event loop that must stay free for other requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from thinkmeter_collector.ingest import STORE_TIMEOUT_S, Ingest, Receipt
from thinkmeter_collector.limits import MAX_BODY_BYTES, Limits, TooLarge
from thinkmeter_collector.wire import Signal
from thinkmeter_schema.errors import Unavailable

# Within these, decoding takes milliseconds and a hop to another thread would cost more than it saves.
_SMALL = Limits(body_bytes=2**20, spans=2500, attributes=100_000, models=100)
_MAX_WAITING_BYTES = 4 * MAX_BODY_BYTES


class _Queue:
    """Bodies are decoded one at a time, which bounds the memory that decoding takes."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._waiting_bytes = 0

    @asynccontextmanager
    async def turn(self, body: bytes) -> AsyncIterator[None]:
        if self._waiting_bytes + len(body) > _MAX_WAITING_BYTES:
            raise Unavailable("Too many requests are waiting to be decoded")
        self._waiting_bytes += len(body)
        try:
            async with self._lock:
                yield
        finally:
            self._waiting_bytes -= len(body)


class Intake:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._small, self._large = _Queue(), _Queue()

    async def accept(self, body: bytes, signal: Signal, *, is_json: bool = False, encoding: str = "") -> Receipt:
        """Raises Malformed, TooLarge or Unavailable."""
        accept = partial(self._ingest.accept, body, signal=signal, is_json=is_json, encoding=encoding)
        if len(body) <= _SMALL.body_bytes:
            # Only decoding tells whether a body is small. One that is not is given up early, and starts again below.
            with suppress(TooLarge):
                async with self._small.turn(body):
                    # One batch for each turn of the event loop, so that a page's requests do not wait behind ten.
                    await asyncio.sleep(0)
                    return accept(limits=_SMALL)
        async with self._large.turn(body):
            return await asyncio.to_thread(accept)


async def until_stored(receipt: Receipt) -> None:
    """Raises Unavailable."""
    try:
        await asyncio.wait_for(asyncio.wrap_future(receipt.stored), STORE_TIMEOUT_S)
    except TimeoutError:
        raise Unavailable("The store is behind") from None
