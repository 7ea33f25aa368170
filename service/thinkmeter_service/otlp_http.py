"""OTLP over HTTP. Every answer is in the request's own encoding, and only 503 invites a retry."""

import msgspec
from fastapi import APIRouter, Request, Response
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from thinkmeter_collector.ingest import ENCODINGS, RETRY_AFTER_S, Ingest, Receipt
from thinkmeter_collector.limits import MAX_BODY_BYTES, Malformed, TooLarge
from thinkmeter_collector.wire import Signal
from thinkmeter_schema.errors import Unavailable
from thinkmeter_service.otlp_intake import Intake, until_stored
from thinkmeter_service.uploads import Stalled, Uploads

JSON, PROTOBUF = "application/json", "application/x-protobuf"
NO_METRICS = "Thinkmeter takes traces and logs. Send metrics elsewhere, or turn their export off"
LANGFUSE_PATH = "/api/public/otel/v1/traces"
OTLP_PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics", LANGFUSE_PATH)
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
    """A google.rpc.Status, as the protocol requires of every failure. It is counted for the Data quality page."""
    if request.method == "POST":
        request.app.state.service.workspace.refusals.add(status, message)
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    headers = {"retry-after": str(RETRY_AFTER_S)} if status == 503 else None
    if media_type(request) == PROTOBUF:
        return Response(status_pb2.Status(code=code, message=message).SerializeToString(), status, headers, PROTOBUF)
    return Response(msgspec.json.encode({"code": code, "message": message}), status, headers, JSON)


def protobuf_answer(receipt: Receipt) -> bytes:
    """The answer to logs is the same on the wire."""
    if not receipt.rejected_spans:
        return b""
    partial = ExportTracePartialSuccess(rejected_spans=receipt.rejected_spans, error_message=receipt.message)
    return ExportTraceServiceResponse(partial_success=partial).SerializeToString()


def _json_answer(receipt: Receipt, signal: Signal) -> bytes:
    rejected = "rejectedLogRecords" if signal == "logs" else "rejectedSpans"
    partial = {rejected: str(receipt.rejected_spans), "errorMessage": receipt.message}
    return msgspec.json.encode({"partialSuccess": partial} if receipt.rejected_spans else {})


class _Receiver:
    def __init__(self, ingest: Ingest) -> None:
        self._intake, self._uploads = Intake(ingest), Uploads()

    async def traces(self, request: Request) -> Response:
        """An OTLP ExportTraceServiceRequest, in protobuf or JSON. 200 means that the spans are on disk."""
        return await self._receive(request, "traces")

    async def logs(self, request: Request) -> Response:
        """An OTLP ExportLogsServiceRequest, in protobuf or JSON. 200 means that its model calls are on disk."""
        return await self._receive(request, "logs")

    async def _receive(self, request: Request, signal: Signal) -> Response:
        form = media_type(request)
        encoding = request.headers.get("content-encoding", "").strip().lower()
        if form not in (JSON, PROTOBUF):
            return refusal(request, 415, f"Content-Type must be {PROTOBUF} or {JSON}")
        if encoding not in ENCODINGS:
            return refusal(request, 415, "Content-Encoding must be gzip, deflate or absent")
        try:
            receipt = await self._intake.accept(
                await self._uploads.read(request, MAX_BODY_BYTES), signal, is_json=form == JSON, encoding=encoding
            )
            await until_stored(receipt)
        except Malformed as error:
            return refusal(request, 400, str(error))
        except TooLarge as error:
            return refusal(request, 413, str(error))
        except Unavailable as error:
            response = refusal(request, 503, str(error))
            if isinstance(error, Stalled):
                response.headers["connection"] = "close"
            return response
        return Response(_json_answer(receipt, signal) if form == JSON else protobuf_answer(receipt), media_type=form)


async def _metrics(request: Request) -> Response:
    return refusal(request, 404, NO_METRICS)


def otlp_routes(ingest: Ingest) -> APIRouter:
    router = APIRouter(tags=["OTLP"])
    receiver = _Receiver(ingest)
    router.post("/v1/traces", summary="Store spans")(receiver.traces)
    router.post("/v1/logs", summary="Store the model calls in log records")(receiver.logs)
    router.post(LANGFUSE_PATH, summary="Store spans, where the Langfuse SDK posts them")(receiver.traces)
    router.post("/v1/metrics", include_in_schema=False)(_metrics)
    return router
