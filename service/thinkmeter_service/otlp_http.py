"""OTLP over HTTP. Every answer is in the request's own encoding, and only 503 invites a retry."""

import asyncio

import msgspec
from fastapi import APIRouter, Request, Response
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from starlette.requests import ClientDisconnect

from thinkmeter_collector.ingest import ENCODINGS, RETRY_AFTER_S, STORE_TIMEOUT_S, Ingest, Receipt, decompress
from thinkmeter_collector.limits import MAX_BODY_BYTES, Malformed, TooLarge
from thinkmeter_schema.errors import Unavailable

JSON, PROTOBUF = "application/json", "application/x-protobuf"
ONLY_TRACES = "Thinkmeter takes traces only. Send logs and metrics elsewhere, or turn their export off"
_MAX_BYTES_IN_PROGRESS = 4 * MAX_BODY_BYTES
# Below this, decoding takes a few milliseconds and a hop to another thread would cost more than it saves.
_INLINE_BYTES = 2**20
_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.UNIMPLEMENTED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def refusal(request: Request, status: int, message: str) -> Response:
    """A google.rpc.Status, as the protocol requires of every failure."""
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    headers = {"retry-after": str(RETRY_AFTER_S)} if status == 503 else None
    if media_type(request) == PROTOBUF:
        return Response(status_pb2.Status(code=code, message=message).SerializeToString(), status, headers, PROTOBUF)
    return Response(msgspec.json.encode({"code": code, "message": message}), status, headers, JSON)


def protobuf_answer(receipt: Receipt) -> bytes:
    if not receipt.rejected_spans:
        return b""
    partial = ExportTracePartialSuccess(rejected_spans=receipt.rejected_spans, error_message=receipt.message)
    return ExportTraceServiceResponse(partial_success=partial).SerializeToString()


def _json_answer(receipt: Receipt) -> bytes:
    partial = {"rejectedSpans": str(receipt.rejected_spans), "errorMessage": receipt.message}
    return msgspec.json.encode({"partialSuccess": partial} if receipt.rejected_spans else {})


class _Receiver:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._bytes_in_progress = 0
        self._inline_decode, self._large_decode = asyncio.Lock(), asyncio.Lock()

    async def traces(self, request: Request) -> Response:
        """An OTLP ExportTraceServiceRequest, in protobuf or JSON. 200 means that the spans are on disk."""
        form = media_type(request)
        encoding = request.headers.get("content-encoding", "").strip().lower()
        if form not in (JSON, PROTOBUF):
            return refusal(request, 415, f"Content-Type must be {PROTOBUF} or {JSON}")
        if encoding not in ENCODINGS:
            return refusal(request, 415, "Content-Encoding must be gzip, deflate or absent")
        try:
            receipt = await self._accept(request, encoding, form == JSON)
            async with asyncio.timeout(STORE_TIMEOUT_S):
                await asyncio.wrap_future(receipt.stored)
        except Malformed as error:
            return refusal(request, 400, str(error))
        except TooLarge as error:
            return refusal(request, 413, str(error))
        except (Unavailable, TimeoutError, ClientDisconnect) as error:
            return refusal(request, 503, str(error) or "The store is behind")
        return Response(_json_answer(receipt) if form == JSON else protobuf_answer(receipt), media_type=form)

    async def _accept(self, request: Request, encoding: str, is_json: bool) -> Receipt:
        too_large = TooLarge(f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        chunks, size = [], 0
        try:
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                self._bytes_in_progress += len(chunk)
                if size > MAX_BODY_BYTES:
                    raise too_large
                if self._bytes_in_progress > _MAX_BYTES_IN_PROGRESS:
                    raise Unavailable("Too many large requests are in progress")

            def accept() -> Receipt:
                return self._ingest.accept(decompress(b"".join(chunks), encoding), is_json=is_json)

            if size < (_INLINE_BYTES if encoding in ("", "identity") else _INLINE_BYTES // 16):
                # One batch for each turn of the event loop, so that a page's requests do not wait behind ten.
                async with self._inline_decode:
                    await asyncio.sleep(0)
                    return accept()
            async with self._large_decode:
                return await asyncio.to_thread(accept)
        finally:
            self._bytes_in_progress -= size


async def _other_signal(request: Request) -> Response:
    return refusal(request, 404, ONLY_TRACES)


def otlp_routes(ingest: Ingest) -> APIRouter:
    router = APIRouter(tags=["OTLP"])
    router.post("/v1/traces", summary="Store spans")(_Receiver(ingest).traces)
    for signal in ("logs", "metrics"):
        router.post(f"/v1/{signal}", include_in_schema=False)(_other_signal)
    return router
