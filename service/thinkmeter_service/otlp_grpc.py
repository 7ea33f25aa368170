"""OTLP over gRPC."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import grpc
from google.rpc import error_details_pb2

from thinkmeter_collector.ingest import RETRY_AFTER_S, STORE_TIMEOUT_S, Ingest
from thinkmeter_collector.limits import MAX_BODY_BYTES, Malformed, TooLarge
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_service.otlp_http import ONLY_TRACES, protobuf_answer

_WORKERS = 16
_SERVICES = "opentelemetry.proto.collector"
_CODES = {401: grpc.StatusCode.UNAUTHENTICATED, 403: grpc.StatusCode.PERMISSION_DENIED}

Gate = Callable[[str], tuple[int, str] | None]
"""From the authorization header to the HTTP status and message of a refusal, if any."""


def start_grpc(ingest: Ingest, address: str, gate: Gate) -> grpc.Server:
    def export(body: bytes, context: grpc.ServicerContext) -> bytes:
        if refused := gate(str(dict(context.invocation_metadata()).get("authorization", ""))):
            context.abort(_CODES[refused[0]], refused[1])
        try:
            receipt = ingest.accept(body)
            receipt.stored.result(STORE_TIMEOUT_S)
        except (Malformed, TooLarge) as error:
            # Not RESOURCE_EXHAUSTED for a large request: the Python exporter would send it again.
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (Unavailable, TimeoutError) as error:
            retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_AFTER_S})
            context.set_trailing_metadata((("google.rpc.retryinfo-bin", retry.SerializeToString()),))
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error) or "The store is behind")
        return protobuf_answer(receipt)

    def other_signal(body: bytes, context: grpc.ServicerContext) -> NoReturn:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, ONLY_TRACES)

    methods = {
        "trace.v1.TraceService": export,
        "logs.v1.LogsService": other_signal,
        "metrics.v1.MetricsService": other_signal,
    }
    server = grpc.server(
        ThreadPoolExecutor(_WORKERS, thread_name_prefix="grpc"),
        [
            grpc.method_handlers_generic_handler(
                f"{_SERVICES}.{name}", {"Export": grpc.unary_unary_rpc_method_handler(run)}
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
    server.start()
    return server
