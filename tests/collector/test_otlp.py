"""The protocol, its limits, and bad input."""

import gzip
import json
import time
import zlib

import grpc
import pytest
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.servers import PROTOBUF, free_port
from tests.support.spans import NOON, assert_has, call, request_body
from thinkmeter.pricing import PriceBook
from thinkmeter_collector import otlp_json, otlp_protobuf
from thinkmeter_collector.calls import Terms
from thinkmeter_collector.limits import FULL_LIMITS, MAX_BODY_BYTES, InvalidSpan, Malformed, Tally
from thinkmeter_collector.normalise import Normaliser
from thinkmeter_service.otlp_grpc import start_grpc

JSON = {"content-type": "application/json; charset=utf-8"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def json_body(*changes, **attributes):
    values = {"gen_ai.system": {"stringValue": "openai"}, "gen_ai.request.model": {"stringValue": "house-model"}}
    span = {"traceId": "AB" * 16, "startTimeUnixNano": str(int(NOON) * 10**9), "endTimeUnixNano": int(NOON + 1) * 10**9}
    span["attributes"] = [{"key": key, "value": value} for key, value in (values | attributes).items()]
    spans = [
        span | {"spanId": f"{place:016x}", "unknownField": 1} | change
        for place, change in enumerate(changes or [{}], 1)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


@pytest.fixture
def grpc_address(service):
    address = f"127.0.0.1:{free_port()}"
    server = start_grpc(service.service.ingest, address, lambda header: None, service.workspace.refusals)
    yield address
    server.stop(0)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("", bytes)])
def test_json_with_integers_as_strings_compressed_or_not(service, encoding, compress):
    counts = {"gen_ai.usage.input_tokens": {"intValue": "1000"}, "gen_ai.usage.output_tokens": {"intValue": 500}}
    body = json_body(**counts, prompt={"stringValue": "cut \ud83d"})
    answer = service.http.post("/v1/traces", content=compress(body), headers=JSON | {"content-encoding": encoding})
    assert (answer.status_code, answer.json()) == (200, {})
    assert_has(service.calls()[0], trace_id="ab" * 16, span_id="0000000000000001", cost_usd="0.007")


def test_subsets_are_not_added_to_their_totals_and_a_libraries_cost_is_not_trusted(service):
    cache = {"gen_ai.usage.cache_read_tokens": 9000, "gen_ai.usage.cache_write_tokens": 900, "gen_ai.usage.cost": 0.022}
    service.send(
        call({"ai.usage.reasoningTokens": "1200"}, input_tokens="1000", output_tokens="2000"),
        call(cache, input_tokens=10_000, output_tokens=200, at=NOON + 1),
        call(cache, input_tokens=100, output_tokens=200, at=NOON + 2),
    )
    reasoning, cached, left_out = service.calls()
    assert_has(reasoning, output_tokens=2000, reasoning_tokens=1200, cost_usd="0.022")
    for row in (cached, left_out):
        assert_has(row, input_tokens=10_000, cost_usd="0.00625", cost_source="contract")


def test_the_stock_exporters_deliver(service, grpc_address):
    for exporter in (
        HttpExporter(f"{service.url}/v1/traces", compression=Compression.Gzip),
        GrpcExporter(grpc_address, insecure=True, compression=grpc.Compression.Gzip),
    ):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        provider.get_tracer("app").start_span("chat", attributes=call().attributes).end()
        provider.shutdown()
    assert service.total("calls,cost_usd") == {"calls": 2, "cost_usd": "0.024"}


@pytest.mark.parametrize(
    "absurd",
    [
        {"input_tokens": -1},
        {"output_tokens": 2**62},
        {"output_tokens": "many"},
        {"seconds": -1},
        {"at": 1},
        {"at": time.time() + 3 * 86_400},
        {"trace_id": bytes(16)},
        {"span_id": b"short"},
        {"reported_cost_usd": "NaN"},
    ],
    ids=lambda absurd: next(iter(absurd)),
)
def test_an_absurd_span_is_rejected_alone(service, absurd):
    answer = service.http.post(
        "/v1/traces", content=request_body([call(), call(**absurd), call(at=1.5e9)]), headers=PROTOBUF
    )
    partial = ExportTraceServiceResponse.FromString(answer.content).partial_success
    assert (answer.status_code, partial.rejected_spans) == (200, 1)
    assert service.total("calls") == {"calls": 2}
    assert_has(service.get("quality")["losses"][0], service="app", reason=partial.error_message, spans=1)


def test_a_json_span_of_the_wrong_shape_is_rejected_alone(service):
    answer = service.http.post(
        "/v1/traces", content=json_body({}, {"traceId": "not hex"}, {"attributes": 5}), headers=JSON
    )
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "2"
    assert service.total("calls") == {"calls": 1}


def test_a_bad_request_gets_a_status_that_names_the_cause(service):
    zipped = PROTOBUF | {"content-encoding": "gzip"}
    for path, body, headers, status, cause in [
        ("traces", b"\xff\xff", PROTOBUF, 400, "protobuf"),
        ("traces", b"{", JSON, 400, "JSON"),
        ("traces", b'{"resource_spans": []}', JSON, 400, "lowerCamelCase"),
        ("traces", b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", JSON, 400, "nested"),
        ("traces", b"plain", zipped, 400, "gzip"),
        ("traces", gzip.compress(bytes(MAX_BODY_BYTES + 1), 1), zipped, 413, "64 MiB"),
        ("traces", json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [{}] * 100_001}]}]}), JSON, 413, "100,000"),
        ("traces", b"", {"content-type": "text/plain"}, 415, "Content-Type"),
        ("traces", b"", PROTOBUF | {"content-encoding": "br"}, 415, "Content-Encoding"),
        ("logs", b"\xff\xff", PROTOBUF, 400, "ExportLogsServiceRequest"),
        ("logs", json_body(), JSON, 400, "Post spans to /v1/traces"),
        ("metrics", b"{}", JSON, 404, "traces and logs"),
    ]:
        answer = service.http.post(f"/v1/{path}", content=body, headers=headers)
        is_protobuf = headers["content-type"] == PROTOBUF["content-type"]
        assert answer.status_code == status
        assert cause in (Status.FromString(answer.content).message if is_protobuf else answer.json()["message"])
    assert service.http.post("/v1/traces", content=b"", headers=PROTOBUF).status_code == 200
    assert service.http.get("/api/typo").status_code == 404


def test_a_store_that_is_down_is_a_retryable_error_and_never_an_acknowledgement(service, grpc_address):
    body = request_body([call() for _ in range(100)])
    service.store.run("RENAME TABLE spans TO away")
    answer = service.http.post("/v1/traces", content=body, headers=PROTOBUF)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
    assert service.http.get("/healthz").status_code == 503
    with grpc.insecure_channel(grpc_address) as channel:
        for method, sent, code in [
            (EXPORT, body, grpc.StatusCode.UNAVAILABLE),
            (EXPORT, b"\xff", grpc.StatusCode.INVALID_ARGUMENT),
            ("/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", b"", grpc.StatusCode.UNIMPLEMENTED),
        ]:
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(method)(sent)
            assert refused.value.code() == code
    service.store.run("RENAME TABLE away TO spans")
    assert service.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code == 200
    assert service.total("calls") == {"calls": 100}


def test_long_names_are_cut_and_stay_distinct(service):
    service.send(call(tenant="x" * 5000 + "a"), call(tenant="x" * 5000 + "b"), call(tenant="tab\tand\x1fmore"))
    assert [len(row["tenant"]) for row in service.rows("calls", group_by="tenant")] == [12, 256, 256]


PRICES = PriceBook()


@given(st.booleans(), st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_request_fails_only_in_the_two_ways_that_we_answer(is_json, damage):
    body = bytearray(json_body() if is_json else request_body([call(task_id="1", failed=True)]))
    for place, byte in damage:
        body[place % len(body)] = byte
    try:
        for group in (otlp_json if is_json else otlp_protobuf).decode(bytes(body), Tally(FULL_LIMITS)):
            normaliser = Normaliser(group, "traces", Terms(PRICES, 0, int(NOON * 1e6)))
            for row in (row for record in group.records for row in normaliser.rows(record)):
                assert len(row.trace_id) == 32
                assert 0 <= row.started_us <= row.ended_us
    except (Malformed, InvalidSpan) as error:
        assert str(error)
