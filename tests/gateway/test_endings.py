"""A client that leaves, a provider that breaks off or stalls, a gateway that is stopped, and a service that is away."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.gateways import REQUEST, naming, stored_calls
from tests.support.providers import message_events, sse
from tests.support.servers import answers, free_port, wait_for
from tests.support.spans import TEST_PRICES, assert_has, pick

MESSAGES = "/anthropic/v1/messages"
EVENTS = sse(*message_events(1000, 500))
OPENING, REST = b"".join(EVENTS[:3]), b"".join(EVENTS[3:])


def stalling(provider, opening):
    """Returns an event that is set once the gateway has hung up."""
    left = threading.Event()

    def stall(request):
        if request.is_left_within(20):
            left.set()
        raise ConnectionResetError

    def stream(request):
        yield opening
        stall(request)

    provider.answer = stream if opening else stall
    return left


def test_a_client_that_leaves_a_stream_cancels_it_and_leaves_what_is_known(gateway, provider, books, tenant):
    left = stalling(provider, OPENING)
    with gateway.stream(path=MESSAGES, tenant=tenant, task_type="chat") as answer:
        assert next(answer.iter_raw()) == OPENING
    assert left.wait(10)
    (row,) = stored_calls(books, tenant=tenant)
    assert_has(row, finish="cancelled", input_tokens=1000, output_tokens=None, cost_usd="0.002", cost_source="partial")
    assert wait_for(lambda: books.total("failed_tasks", tenant=tenant)["failed_tasks"]) == 1


def test_a_client_that_leaves_before_any_answer_leaves_a_call_of_unknown_cost(gateway, provider, books, tenant):
    left = stalling(provider, None)
    with pytest.raises(httpx2.ReadTimeout):
        gateway.http.post("/openai/v1/responses", json=REQUEST, headers=naming(tenant=tenant), timeout=1)
    assert left.wait(10)
    assert [pick(row, "finish", "cost_usd") for row in stored_calls(books, tenant=tenant)] == [("cancelled", None)]


def test_a_stream_that_breaks_off_does_so_for_the_client_too(gateway, provider, books, tenant):
    def break_off(request):
        yield OPENING
        raise ConnectionResetError

    provider.answer, found = break_off, []
    with pytest.raises(httpx2.RemoteProtocolError), gateway.stream(path=MESSAGES, tenant=tenant) as answer:
        found.extend(answer.iter_raw())
    assert found == [OPENING]
    assert_has(stored_calls(books, tenant=tenant)[0], finish="error", cost_usd="0.002", cost_source="partial")


def test_a_slow_client_gets_all_that_came_before_the_break(gateway, provider, books, tenant):
    chunks = [OPENING, *[EVENTS[2] * 300] * 200, REST]

    def break_off(request):
        yield from chunks
        raise ConnectionResetError

    provider.answer, found = break_off, []
    with pytest.raises(httpx2.RemoteProtocolError), gateway.stream(path=MESSAGES, tenant=tenant) as answer:
        for chunk in answer.iter_raw():
            found.append(chunk)
            time.sleep(0.005)
    assert len(b"".join(found)) == len(b"".join(chunks))
    assert_has(stored_calls(books, tenant=tenant)[0], finish="completed", cost_usd="0.007")


def test_silence_on_either_side_ends_a_call_and_a_slow_stream_goes_on(start_gateway, provider, books, tenant):
    gateway, left = start_gateway("--idle-seconds=1"), stalling(provider, None)
    answer = gateway.ask(path="/gemini/v1beta/models/house-model:generateContent", tenant=tenant)
    assert (answer.status_code, answer.json()["error"]["status"], left.wait(10)) == (504, "DEADLINE_EXCEEDED", True)
    stalling(provider, OPENING)
    with pytest.raises(httpx2.RemoteProtocolError), gateway.stream(path=MESSAGES, tenant=tenant) as answer:
        answer.read()
    provider.answer = lambda request: (event for event in EVENTS if not request.is_left_within(0.3))
    with gateway.stream(path=MESSAGES, tenant=tenant) as answer:
        assert answer.read() == OPENING + REST
    provider.answer = lambda request: iter(lambda: OPENING * 1000, None)
    with gateway.stream(path=MESSAGES, tenant=tenant):
        rows = stored_calls(books, 4, tenant=tenant)
    assert [row["finish"] for row in rows] == ["timeout", "timeout", "completed", "cancelled"]


def test_sigterm_lets_streams_and_uploads_finish_and_delivers_them(start_gateway, provider, books, tenant):
    gateway, go_on = start_gateway(), threading.Event()

    def in_two_parts(first, second):
        yield first
        assert go_on.wait(20)
        yield second

    provider.answer = lambda request: in_two_parts(OPENING, REST)
    upload = in_two_parts(b" ", json.dumps(REQUEST | {"stream": True}).encode())
    with ThreadPoolExecutor() as pool:
        uploading = pool.submit(gateway.http.post, MESSAGES, content=upload, headers=naming(tenant=tenant))
        with gateway.stream(path=MESSAGES, tenant=tenant) as answer:
            chunks = answer.iter_raw()
            assert next(chunks) == OPENING
            gateway.process.terminate()
            wait_for(lambda: not answers(f"{gateway.url}/healthz"))
            go_on.set()
            assert (b"".join(chunks), uploading.result().content) == (REST, OPENING + REST)
    assert gateway.process.wait(20) == 0
    assert [pick(row, "finish", "cost_usd") for row in books.calls(tenant=tenant)] == [("completed", "0.007")] * 2


def test_a_stream_that_outlasts_the_drain_is_cut_and_recorded(start_gateway, provider, books, tenant):
    gateway = start_gateway("--drain-seconds=0.1")
    stalling(provider, OPENING)
    with pytest.raises(httpx2.TransportError), gateway.stream(path=MESSAGES, tenant=tenant) as answer:
        gateway.process.terminate()
        answer.read()
    assert gateway.process.wait(20) == 0
    assert [pick(row, "finish", "input_tokens") for row in books.calls(tenant=tenant)] == [("cancelled", 1000)]


def test_calls_outlast_an_absent_service_and_a_killed_gateway(start_gateway, provider, serve):
    port = free_port()
    gateway = start_gateway(endpoint=f"http://127.0.0.1:{port}")
    answer = gateway.ask(task_type="review", task_id="1", policy="apply")
    assert (answer.status_code, answer.headers["thinkmeter-policy"], provider.bodies) == (200, "none", [REQUEST])
    outcome = gateway.http.post(
        "/api/v1/tasks/1/outcome", json={"outcome": "success"}, headers=naming(task_type="review")
    )
    assert outcome.status_code == 202
    stalling(provider, None)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.ask, tenant="acme")
        wait_for(lambda: len(provider.requests) == 2)
        gateway.process.kill()
        assert isinstance(waiting.exception(), httpx2.TransportError)
    assert not any(b"SECRET" in path.read_bytes() for path in gateway.spool.rglob("*") if path.is_file())
    service = serve(port=port, prices=TEST_PRICES)
    start_gateway(endpoint=service.url)
    rows = stored_calls(service, 2)
    assert [pick(row, "finish", "cost_usd") for row in rows] == [("completed", "0.012"), ("cancelled", None)]
    assert wait_for(lambda: service.total("cost_per_successful_task")["cost_per_successful_task"]) == "0.012"
