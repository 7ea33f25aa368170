"""Take in a request's body, and unpack a copy of a body for the readers."""

import asyncio
import io
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial

from aiohttp import web
from aiohttp.compression_utils import BrotliDecompressor, DecompressionBaseHandler, ZLibDecompressor, ZSTDDecompressor

from thinkmeter_gateway.rejections import Rejection

SLICE_BYTES = 128 * 2**10
_UPLOAD_PAUSE_S = 60
_PIECE_BYTES = 2**20
_DECOMPRESSORS: dict[str, Callable[[], DecompressionBaseHandler]] = {
    "gzip": partial(ZLibDecompressor, "gzip"),
    "deflate": partial(ZLibDecompressor, "deflate"),
    "br": BrotliDecompressor,
    "zstd": ZSTDDecompressor,
}


async def read_body(request: web.BaseRequest, most_bytes: int) -> bytes:
    """Raises a Rejection."""
    if (request.content_length or 0) > most_bytes:
        raise _too_large(most_bytes)
    await invite_body(request)
    content, body = request.content, io.BytesIO()
    while not content.at_eof():
        try:
            async with asyncio.timeout(None if content.is_eof() else _UPLOAD_PAUSE_S):
                body.write(await content.readany())
        except TimeoutError:
            raise Rejection(408, "slow_body", f"its body stopped coming for {_UPLOAD_PAUSE_S} s") from None
        except web.RequestPayloadError:
            raise Rejection(400, "bad_body", "its body is not valid HTTP") from None
        if body.tell() > most_bytes:
            raise _too_large(most_bytes)
    return body.getvalue()


async def in_slices(body: bytes) -> AsyncIterator[memoryview]:
    """Given a large body whole, aiohttp and asyncio each copy it, which doubled the time that we add."""
    for start in range(0, len(body), SLICE_BYTES):
        yield memoryview(body)[start : start + SLICE_BYTES]


async def invite_body(request: web.BaseRequest) -> None:
    """curl and .NET wait for this before they send a large one."""
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0


def _too_large(most_bytes: int) -> Rejection:
    return Rejection(413, "body_too_large", f"its body is over {most_bytes / 2**20:g} MiB. See --max-body-mib")


class Unpacker:
    """For one body, in a Content-Encoding."""

    def __init__(self, encoding: str) -> None:
        """Raises a KeyError if we do not know it."""
        self._decompressor = _DECOMPRESSORS[encoding.removeprefix("x-")]()

    def pieces(self, packed: bytes) -> Iterator[bytes]:
        """In pieces, so that a small body cannot fill the memory."""
        yield self._decompressor.decompress_sync(packed, _PIECE_BYTES)
        while self._decompressor.data_available and (piece := self._decompressor.decompress_sync(b"", _PIECE_BYTES)):
            yield piece


def encoding_of(headers: Mapping[str, str]) -> str | None:
    encoding = headers.get("content-encoding", "").strip().lower()
    return None if encoding in ("", "identity") else encoding


def unpacked(body: bytes, encoding: str, most_bytes: int) -> bytes:
    """Raises a Rejection, since a call that cannot be read could not be held to a limit."""
    plain = bytearray()
    try:
        for piece in Unpacker(encoding).pieces(body):
            plain += piece
            if len(plain) > most_bytes:
                break
    except Exception:
        cause = f"its body does not fit its Content-Encoding, which can be {', '.join(_DECOMPRESSORS)}"
        raise Rejection(400, "bad_body", cause) from None
    if len(plain) > most_bytes:
        raise _too_large(most_bytes)
    return bytes(plain)
