"""The other ways in: many small clients, OTLP/JSON, gRPC, huge spans, start-up, import, and a store of 1,000 calls."""

import base64
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.common import Running, median_ms, report, thinkmeter
from benchmarks.dataset import dataset
from benchmarks.ingest import decode_only
from benchmarks.load import http_sender, send_all, templates
from benchmarks.scale import PAGES, lookups, pages

Sender = Callable[[Running], Callable[[bytes], object]]
_IDS = re.compile(r'("(?:traceId|spanId|parentSpanId)": ")([^"]+)')


def as_json(body: bytes) -> bytes:
    """OTLP writes ids in hex, where protobuf's own JSON has base64."""
    text = json.dumps(MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True))
    return _IDS.sub(lambda match: match[1] + base64.b64decode(match[2]).hex(), text).encode()


def with_prompt(body: bytes) -> bytes:
    request = ExportTraceServiceRequest.FromString(body)
    prompt = request.resource_spans[0].scope_spans[0].spans[0].attributes.add(key="gen_ai.input.messages")
    prompt.value.string_value = "word " * 400_000
    return request.SerializeToString()


def over_grpc(service: Running) -> Callable[[bytes], object]:
    channel = grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", [("grpc.enable_http_proxy", 0)])
    return channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")


def spans_per_s(
    spans: int, batch_spans: int, clients: int, sender: Sender, rewrite: Callable[[bytes], bytes] = bytes
) -> int:
    bodies = [template.fresh(0, 0) for template in templates(spans, batch_spans)]
    input_tokens, bodies = decode_only(bodies)[1], [rewrite(body) for body in bodies]
    with tempfile.TemporaryDirectory() as data, thinkmeter(data) as service:
        began = time.perf_counter()
        send_all(iter(bodies), lambda: sender(service), clients)
        assert service.get("metrics", metrics="input_tokens")["rows"] == [{"input_tokens": input_tokens}]
        return round(spans / (time.perf_counter() - began))


def import_ms(statement: str) -> float:
    return median_ms(lambda: subprocess.run([sys.executable, "-c", statement], check=True), 5)


def main() -> None:
    def plain(service: Running) -> Callable[[bytes], object]:
        return http_sender(service.port)

    rates = {
        "protobuf": spans_per_s(50_000, 512, 10, plain),
        "grpc": spans_per_s(50_000, 512, 10, over_grpc),
        "json": spans_per_s(50_000, 512, 10, lambda service: http_sender(service.port, "application/json"), as_json),
        "200_clients_of_one_span": spans_per_s(10_000, 1, 200, plain),
        "2_mb_prompt_in_each": spans_per_s(300, 1, 10, plain, with_prompt),
    }
    bare = import_ms("pass")
    imports = {
        "import": round(import_ms("import thinkmeter") - bare),
        "import_and_instrument": round(import_ms("import thinkmeter; thinkmeter.instrument()") - bare),
        "opentelemetry_sdk_and_exporter": round(
            import_ms("import opentelemetry.exporter.otlp.proto.http.trace_exporter") - bare
        ),
    }
    small = dataset(1000)
    with thinkmeter(small.path) as service:
        report(
            spans_per_s=rates,
            import_ms=imports,
            start_up_s=round(service.start_up_s, 1),
            lookups_ms=lookups(service, small),
            pages_ms=pages(service, small, PAGES),
        )


if __name__ == "__main__":
    main()
