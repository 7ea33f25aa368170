"""Bodies that expand into a vast number of parts, and uploads that stall."""

import gzip
import json
import select
import socket
import threading
from contextlib import ExitStack

import grpc
import msgspec
import pytest
from google.protobuf.internal.encoder import _VarintBytes as varint
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st

from tests.collector.test_otlp import EXPORT, JSON, json_body
from tests.support.servers import PROTOBUF, free_port, wait_for
from tests.support.spans import TEST_PRICES, call, request_body
from thinkmeter_collector import json_text, otlp_protobuf
from thinkmeter_collector.limits import FULL_LIMITS, Tally, TooLarge
from thinkmeter_service import otlp_grpc, uploads

MILLIONS = 3_000_000


@pytest.fixture(scope="module")
def service(start_service):
    running = start_service(prices=TEST_PRICES)
    yield running
    running.close()


@pytest.fixture(scope="module")
def channel(service):
    address = f"127.0.0.1:{free_port()}"
    server = otlp_grpc.start_grpc(service.service.ingest, address, lambda header: None, service.workspace.refusals)
    with grpc.insecure_channel(address) as opened:
        yield opened
    server.stop(0)


def field(number, content=b""):
    return varint(number << 3 | 2) + varint(len(content)) + content


def in_span(content):
    return field(1, field(2, field(2, content)))


def json_list(item, count):
    return b"[" + b",".join([item] * count) + b"]"


def in_json_span(content):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[{%b}]}]}]}' % content


PROTOBUF_BOMBS = {
    "resources": (lambda: field(1) * 100_001, "100,000 resources"),
    "scopes": (lambda: field(1, field(2) * MILLIONS), "250,000 resources, scopes"),
    "scopes of many resources": (lambda: field(1, field(2) * 1000) * 3000, "100,000 scopes"),
    "spans": (lambda: field(1, field(2, field(2) * 100_001)), "100,000 spans"),
    "attributes": (lambda: in_span(field(9) * 100_001), "100,000 attributes"),
    "attributes of a resource": (lambda: field(1, field(1, field(1) * 100_001)), "100,000 attributes"),
    "attributes of many spans": (lambda: in_span(field(9) * 100_000) * 41, "4,000,000 attributes"),
    "attributes of an event": (
        lambda: in_span(field(15, b"\x18\x02") + field(11, field(3) * 100_001)),
        "100,000 attributes",
    ),
    "events": (lambda: in_span(field(11) * MILLIONS), "250,000 resources, scopes"),
    "models": (lambda: request_body([call(model=f"m{n}", provider="own") for n in range(2001)]), "2,000 different"),
}


@pytest.mark.parametrize("part", PROTOBUF_BOMBS)
def test_protobuf_with_too_many_parts_is_refused_over_http_and_grpc(service, channel, part):
    make, cause = PROTOBUF_BOMBS[part]
    body, before = make(), service.service.ingest.accepted_spans
    answer = service.http.post(
        "/v1/traces", content=gzip.compress(body, 1), headers=PROTOBUF | {"content-encoding": "gzip"}
    )
    assert answer.status_code == 413
    assert cause in Status.FromString(answer.content).message
    with pytest.raises(grpc.RpcError) as refused:
        channel.unary_unary(EXPORT)(body, compression=grpc.Compression.Gzip)
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in refused.value.details()
    assert service.service.ingest.accepted_spans == before


def test_json_with_too_many_parts_is_refused(service):
    for body, cause in [
        (b'{"resourceSpans":%b}' % json_list(b"{}", 100_001), "100,000 resources"),
        (b'{"resourceSpans":[{"scopeSpans":%b}]}' % json_list(b"{}", MILLIONS), "100,000 scopes"),
        (in_json_span(b'"attributes":%b' % json_list(b"{}", 100_001)), "100,000 attributes"),
        (in_json_span(b'"events":%b' % json_list(b"0", 4_000_002)), "4,000,000 values"),
    ]:
        answer = service.http.post("/v1/traces", content=body, headers=JSON)
        assert answer.status_code == 413
        assert cause in answer.json()["message"]


def test_a_call_is_kept_whatever_the_size_of_its_prompt_its_arrays_and_its_messages(service):
    large = {"prompt": "," * 5_000_000, "gen_ai.output.messages": json_list(b"[]", 300_000).decode()}
    service.send(call(large | {"thinkmeter.tag.vast": ["a"] * 20_000, "thinkmeter.tag.few": ["b"]}, tenant="large"))
    attributes = {name: {"stringValue": text} for name, text in large.items()}
    attributes["thinkmeter.tenant"] = {"stringValue": "large"}
    attributes["thinkmeter.tag.vast"] = {"arrayValue": {"values": [{"stringValue": "a"}] * 20_000}}
    attributes["thinkmeter.tag.few"] = {"arrayValue": {"values": [{"stringValue": "b"}]}}
    assert service.http.post("/v1/traces", content=json_body(**attributes), headers=JSON).json() == {}
    assert service.rows("calls", tenant="large", group_by="tag.few,tag.vast") == [
        {"tag.few": "b", "tag.vast": None, "calls": 2}
    ]


def test_a_large_request_decodes_to_the_same_spans_as_a_small_one(monkeypatch):
    body = request_body([call(), call(failed=True, name="é" * 200), call(service="other")])

    def decoded():
        return [
            (group.resource, group.scope, [*group.records]) for group in otlp_protobuf.decode(body, Tally(FULL_LIMITS))
        ]

    as_small = decoded()
    monkeypatch.setattr(otlp_protobuf, "_SMALL_BYTES", 0)
    assert decoded() == as_small
    assert [len(spans) for _, _, spans in as_small] == [2, 1]


@given(st.lists(st.text('\\",a'), min_size=1, max_size=8))
def test_commas_inside_json_strings_are_not_counted_as_values(texts):
    body = msgspec.json.encode([*texts, 0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_PIECE_BYTES", 3)
        patch.setattr(json_text, "MAX_JSON_VALUES", len(texts))
        json_text.check_value_count(body)
        patch.setattr(json_text, "MAX_JSON_VALUES", len(texts) - 1)
        with pytest.raises(TooLarge):
            json_text.check_value_count(body)


@given(st.lists(st.sampled_from([r"\ud83d", r"\uDE00", "\\\\", "ud83d", "a"])))
def test_only_lone_surrogates_are_replaced(parts):
    text = f'"{"".join(parts)}"'
    expected = json.loads(text).encode(errors="replace").decode()
    assert msgspec.json.decode(json_text.without_lone_surrogates(text.encode())) == expected


def test_a_small_gzip_of_much_work_is_decoded_off_the_event_loop(service, monkeypatch):
    writer, threads = service.service.writer, []
    write = writer.write
    monkeypatch.setattr(writer, "write", lambda *rows: threads.append(threading.current_thread()) or write(*rows))
    for body in (
        request_body([call()]),
        request_body([call({"prompt": "x" * 2**21})]),
        field(1, field(2, field(2) * 10_000)),
    ):
        headers = PROTOBUF | {"content-encoding": "gzip"}
        assert service.http.post("/v1/traces", content=gzip.compress(body), headers=headers).status_code == 200
    event_loop, *others = threads
    assert len(others) == 2
    assert event_loop not in others


def stall(service, path, size):
    """Sends all of a body but its last byte."""
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=60)
    head = (
        f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {size}\r\n\r\n"
    )
    connection.sendall(head.encode() + b" " * (size - 1))
    return connection


def last_words(connection):
    """All that the service sends until it closes the connection."""
    with connection.makefile("rb") as answer:
        return answer.read()


@pytest.mark.parametrize(("uploads_that_fit", "size"), [(4, 50_000), (100, 2000)])
def test_stalled_uploads_give_way_to_an_ordinary_request(service, monkeypatch, uploads_that_fit, size):
    monkeypatch.setattr(uploads, "MAX_HELD_BYTES", uploads_that_fit * size)
    with ExitStack() as stack:
        stalled = [stack.enter_context(stall(service, "/v1/traces", size)) for _ in range(uploads_that_fit + 1)]
        ((first_to_go, *_), _, _) = select.select(stalled, [], [], 60)
        assert last_words(first_to_go).startswith(b"HTTP/1.1 503")
        service.send(*(call() for _ in range(50)))


@pytest.mark.parametrize(
    ("path", "status"), [("/v1/traces", b"503"), ("/api/v1/silences", b"408"), ("/ui/_dash-update-component", b"408")]
)
def test_a_stalled_upload_times_out_and_is_disconnected(service, monkeypatch, path, status):
    monkeypatch.setattr(uploads, "UPLOAD_TIMEOUT_S", 0.05)
    with stall(service, path, 100) as connection:
        answer = last_words(connection)
    assert answer.startswith(b"HTTP/1.1 " + status)
    assert b"too slowly" in answer


def test_stalled_callbacks_hold_none_of_the_threads_that_serve_pages(service):
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(stall(service, "/ui/_dash-update-component", 100))
        assert service.http.get("/ui/").status_code == 200


def test_a_json_route_refuses_a_large_body(service):
    for content in (b" " * (2**20 + 1), iter([b" " * 2**20, b" "])):
        answer = service.http.post("/api/v1/tasks/1/outcome", content=content, headers=JSON)
        assert (answer.status_code, answer.json()) == (413, {"detail": "The body is larger than 1 MiB"})


@pytest.fixture
def stall_grpc(channel):
    """Starts a call that never sends its request."""
    ended = threading.Event()

    def no_message():
        ended.wait()
        yield from ()

    yield lambda: channel.stream_unary(EXPORT).future(no_message())
    ended.set()


def test_stalled_grpc_calls_are_bounded_and_keep_no_other_out(channel, stall_grpc, monkeypatch):
    monkeypatch.setattr(otlp_grpc, "SLOW_AFTER_S", 0.05)
    stalled = [stall_grpc() for _ in range(otlp_grpc.MAX_SLOW_CALLS + 24)]
    wait_for(lambda: sum(one.done() for one in stalled) == 24)
    assert {one.code() for one in stalled if one.done()} == {grpc.StatusCode.UNAVAILABLE}
    assert channel.unary_unary(EXPORT)(request_body([call()]), timeout=60) == b""


def test_a_stalled_grpc_call_times_out(stall_grpc, monkeypatch):
    monkeypatch.setattr(otlp_grpc, "UPLOAD_TIMEOUT_S", 0.05)
    stalled = stall_grpc()
    assert (stalled.code(), stalled.details()) == (grpc.StatusCode.UNAVAILABLE, "The request arrived too slowly")
