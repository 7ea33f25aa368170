"""OTLP over gRPC. It runs on an event loop of its own, where a call that stalls holds no thread."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import cache, partial
from typing import Any, TypeVar

import grpc
from google.rpc import error_details_pb2

from thinkmeter_analysis.quality.refusals import Refusals
from thinkmeter_collector.ingest import RETRY_AFTER_S, Ingest
from thinkmeter_collector.limits import MAX_BODY_BYTES, Malformed, TooLarge
from thinkmeter_collector.wire import Signal
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_service.otlp_http import NO_METRICS, protobuf_answer
from thinkmeter_service.otlp_intake import Intake, until_stored
from thinkmeter_service.uploads import UPLOAD_TIMEOUT_S, Stalled

# gRPC does not tell how much of a message it holds, so memory is bounded by the number of calls that are slow.
SLOW_AFTER_S = 2.0
MAX_SLOW_CALLS = 16
_SERVICES = "opentelemetry.proto.collector"
_CODES = {401: grpc.StatusCode.UNAUTHENTICATED, 403: grpc.StatusCode.PERMISSION_DENIED}

Gate = Callable[[str], tuple[int, str] | None]
"""From the authorization header to the HTTP status and message of a refusal, if any."""
Result = TypeVar("Result")


class _Receiver:
    def __init__(self, ingest: Ingest, gate: Gate, refusals: Refusals) -> None:
        self._intake, self._gate, self._refusals = Intake(ingest), gate, refusals
        self._slow_deadlines: list[asyncio.Timeout] = []

    async def export(
        self, signal: Signal, messages: AsyncIterator[bytes], context: "grpc.aio.ServicerContext[bytes, bytes]"
    ) -> bytes:
        metadata: Any = context.invocation_metadata()
        if refused := self._gate(dict(metadata).get("authorization", "")):
            self._refusals.add(*refused)
            await context.abort(_CODES[refused[0]], refused[1])
        try:
            receipt = await self._intake.accept(await self._receive(messages), signal)
            await until_stored(receipt)
        except (Malformed, TooLarge) as error:
            self._refusals.add(413 if isinstance(error, TooLarge) else 400, str(error))
            # Not RESOURCE_EXHAUSTED for a large request: the Python exporter would send it again.
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Unavailable as error:
            retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_AFTER_S})
            trailers = (("google.rpc.retryinfo-bin", retry.SerializeToString()),)
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error), trailers)
        return protobuf_answer(receipt)

    async def _receive(self, messages: AsyncIterator[bytes]) -> bytes:
        deadline = asyncio.timeout(UPLOAD_TIMEOUT_S)
        timer = asyncio.get_running_loop().call_later(SLOW_AFTER_S, self._count_as_slow, deadline)
        try:
            async with deadline:
                return await anext(messages)
        except TimeoutError:
            raise Stalled("The request arrived too slowly") from None
        except StopAsyncIteration:
            raise Malformed("The call has no request") from None
        finally:
            timer.cancel()
            if deadline in self._slow_deadlines:
                self._slow_deadlines.remove(deadline)

    def _count_as_slow(self, deadline: asyncio.Timeout) -> None:
        self._slow_deadlines.append(deadline)
        if len(self._slow_deadlines) > MAX_SLOW_CALLS and not (oldest := self._slow_deadlines.pop(0)).expired():
            oldest.reschedule(0)


async def _metrics(messages: AsyncIterator[bytes], context: "grpc.aio.ServicerContext[bytes, bytes]") -> None:
    await context.abort(grpc.StatusCode.UNIMPLEMENTED, NO_METRICS)


async def _listen(receiver: _Receiver, address: str) -> grpc.aio.Server:
    methods: dict[str, Any] = {
        "trace.v1.TraceService": partial(receiver.export, "traces"),
        "logs.v1.LogsService": partial(receiver.export, "logs"),
        "metrics.v1.MetricsService": _metrics,
    }
    server = grpc.aio.server(
        # A stream of one message is the same on the wire, and its handler starts before the message is received.
        handlers=[
            grpc.method_handlers_generic_handler(
                f"{_SERVICES}.{name}", {"Export": grpc.stream_unary_rpc_method_handler(run)}
            )
            for name, run in methods.items()
        ],
        # By default gRPC shares a port that is in use, and spans would be split between two services.
        options=[("grpc.max_receive_message_length", MAX_BODY_BYTES), ("grpc.so_reuseport", 0)],
    )
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise Invalid(f"Cannot listen for gRPC on {address}. Choose another --grpc-port, or 0 for none") from None
    await server.start()
    return server


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process, because gRPC does not support several loops at once."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="grpc", daemon=True).start()
    return loop


def _run(work: Coroutine[Any, Any, Result]) -> Result:
    return asyncio.run_coroutine_threadsafe(work, _event_loop()).result()


class GrpcServer:
    def __init__(self, server: grpc.aio.Server) -> None:
        self._server = server

    def stop(self, grace_s: float) -> None:
        """Returns when the calls in progress have ended, or were cut off after `grace_s`."""
        _run(self._server.stop(grace_s))


def start_grpc(ingest: Ingest, address: str, gate: Gate, refusals: Refusals) -> GrpcServer:
    return GrpcServer(_run(_listen(_Receiver(ingest, gate, refusals), address)))
