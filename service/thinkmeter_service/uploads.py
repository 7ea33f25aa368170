"""Receive HTTP bodies within a time limit and a shared amount of memory, however many senders stall."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinkmeter_collector.limits import TooLarge
from thinkmeter_schema.errors import Unavailable

UPLOAD_TIMEOUT_S = 60
MAX_HELD_BYTES = 256 * 2**20
MAX_SMALL_BODY_BYTES = 2**20


class Stalled(Unavailable):
    """The body did not arrive. Answer with `Connection: close`, or the sender keeps its connection."""


@dataclass(eq=False)
class _Upload:
    deadline: asyncio.Timeout
    body: bytearray = field(default_factory=bytearray)


class Uploads:
    """When memory runs short the oldest upload gives way, so a request that arrives promptly always gets in."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._oldest_first: dict[_Upload, None] = {}

    async def read(self, request: Request, most_bytes: int) -> bytes:
        """Raises TooLarge or Stalled."""
        too_large = f"The body is larger than {most_bytes // 2**20} MiB"
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise TooLarge(too_large)
        upload = _Upload(asyncio.timeout(UPLOAD_TIMEOUT_S))
        self._oldest_first[upload] = None
        try:
            async with upload.deadline:
                async for chunk in request.stream():
                    if len(upload.body) + len(chunk) > most_bytes:
                        raise TooLarge(too_large)
                    self._hold(upload, chunk)
            return bytes(upload.body)
        except (TimeoutError, ClientDisconnect):
            raise Stalled("The body arrived too slowly") from None
        finally:
            self._release(upload)

    def _hold(self, upload: _Upload, chunk: bytes) -> None:
        upload.body += chunk
        self.held_bytes += len(chunk)
        while upload in self._oldest_first and self.held_bytes > MAX_HELD_BYTES:
            oldest = next(iter(self._oldest_first))
            self._release(oldest)
            if not oldest.deadline.expired():
                oldest.deadline.reschedule(0)
        if upload not in self._oldest_first:
            raise TimeoutError

    def _release(self, upload: _Upload) -> None:
        self._oldest_first.pop(upload, None)
        self.held_bytes -= len(upload.body)
        upload.body.clear()


class SmallBodies:
    """Receives a body whole before its route runs.

    FastAPI would read a body of any size for any time, and a page's callback would hold one of a few threads.
    """

    def __init__(self, app: ASGIApp, except_paths: Collection[str]) -> None:
        """`except_paths` take large bodies, and read them themselves."""
        self._app, self._except_paths = app, except_paths
        self._uploads = Uploads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._except_paths:
            await self._app(scope, receive, send)
            return
        try:
            body = await self._uploads.read(Request(scope, receive), MAX_SMALL_BODY_BYTES)
        except TooLarge as error:
            await JSONResponse({"detail": str(error)}, 413)(scope, receive, send)
        except Stalled as error:
            await JSONResponse({"detail": str(error)}, 408, {"connection": "close"})(scope, receive, send)
        else:
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, receive_again, send)
