"""WebSockets through the gateway."""

import json
import queue
import threading
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.gateway.test_policies import PUBLISHED
from tests.support.gateways import KEY, REQUEST, naming, new_name, stored_calls
from tests.support.policy_files import publish
from tests.support.providers import response
from tests.support.servers import local_server
from tests.support.spans import pick

CREATE = json.dumps(REQUEST | {"type": "response.create"})


def open_socket(gateway, path="/v1/responses", subprotocols=None, **labels):
    url = f"ws://127.0.0.1:{gateway.port}/openai-sockets{path}"
    return connect(url, additional_headers=KEY | naming(**labels), subprotocols=subprotocols, max_size=None)


def event(kind, **fields):
    return json.dumps({"type": kind, "response": response(**fields)})


def answering(provider, before_the_end=lambda: None):
    """Returns the requests that it gets."""
    received = []

    def converse(connection):
        for message in connection:
            received.append(json.loads(message))
            connection.send(event("response.created", id=(name := new_name()), status="in_progress", tokens=None))
            before_the_end()
            connection.send(event("response.completed", id=name))

    provider.converse = converse
    return received


def ask(connection):
    connection.send(CREATE)
    while (answer := json.loads(connection.recv(20)))["type"] == "response.created":
        pass
    return answer


def test_messages_subprotocols_and_closing_pass_and_an_unknown_socket_is_shown(gateway, provider, books, tenant):
    def echo_twice(connection):
        for _ in range(2):
            connection.send(connection.recv())
        connection.close(4001, "Enough")

    provider.converse = echo_twice
    with open_socket(gateway, "/v1/live?model=a", ["realtime", "key.SECRET"], tenant=tenant) as connection:
        for message in ("é" * 100_000, bytes(range(256))):
            connection.send(message)
            assert connection.recv(20) == message
        with pytest.raises(ConnectionClosed):
            connection.recv(20)
    assert (connection.subprotocol, connection.close_code, connection.close_reason) == ("realtime", 4001, "Enough")
    headers = provider.requests[0].headers
    assert (headers["authorization"], "thinkmeter-tenant" in headers) == (KEY["authorization"], False)
    rows = stored_calls(books, tenant=tenant)
    assert [pick(row, "route", "cost_usd") for row in rows] == [("WEBSOCKET /v1/live", None)]


def test_a_refused_request_gets_an_error_event_and_the_socket_stays(gateway, provider, books, tenant):
    received = answering(provider)
    with open_socket(gateway, "/v1/%72esponses", tenant=tenant, team="thrifty", user=tenant) as connection:
        answers = [ask(connection) for _ in range(4)]
    assert [answer["type"] for answer in answers] == ["response.completed"] * 2 + ["error"] * 2
    assert (answers[-1]["status"], answers[-1]["error"]["code"], len(received)) == (402, "budget_exceeded", 2)
    assert [row["cost_usd"] for row in stored_calls(books, 2, tenant=tenant)] == ["0.012"] * 2


def test_a_policy_is_written_into_each_request(gateway, provider, books):
    publish(books, PUBLISHED)
    received = answering(provider)
    with open_socket(gateway, task_type="strict", policy="apply") as connection:
        ask(connection)
    assert received == [json.loads(CREATE) | {"reasoning": {"effort": "low"}, "max_output_tokens": 6000}]


def test_whoever_leaves_ends_the_other_side_and_the_row_says_who(gateway, provider, books, tenant):
    closed = queue.Queue()

    def wait_for_close(connection):
        with suppress(ConnectionClosed):
            list(connection)
        closed.put((connection.close_code, connection.close_reason))

    provider.converse = wait_for_close
    with open_socket(gateway, tenant=tenant) as connection:
        connection.send(CREATE)
        connection.ping().wait(20)
        connection.close(4001, "Bye")
    assert closed.get(timeout=20) == (4001, "Bye")
    provider.converse = lambda connection: (connection.recv(), connection.close_socket())
    with open_socket(gateway, tenant=tenant) as connection, pytest.raises(ConnectionClosed):
        ask(connection)
    rows = stored_calls(books, 2, tenant=tenant)
    assert [pick(row, "finish", "cost_usd") for row in rows] == [("cancelled", None), ("error", None)]


def test_a_declined_opening_passes_and_its_redirect_is_not_followed(gateway, provider):
    provider.decline = lambda connection: connection.respond(401, "Wrong key")
    with pytest.raises(InvalidStatus) as declined:
        open_socket(gateway).__enter__()
    assert (declined.value.response.status_code, declined.value.response.body) == (401, b"Wrong key")
    reached = []
    with local_server(lambda handler, body: reached.append(handler.path) or (200, {}, b"")) as other:

        def redirect(connection):
            answer = connection.respond(302, "")
            answer.headers["location"] = other
            return answer

        provider.decline = redirect
        opening = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
        answer = gateway.http.get(
            "/openai-sockets/v1/responses", headers=opening | {"sec-websocket-key": "A" * 22 + "=="}
        )
    assert (answer.status_code, answer.headers["location"], reached) == (302, other, [])


def test_sigterm_closes_a_socket_once_its_response_is_done(start_gateway, provider, books, tenant):
    gateway = start_gateway()

    def stop_and_think():
        gateway.process.terminate()
        threading.Event().wait(3)

    answering(provider, stop_and_think)
    with open_socket(gateway, tenant=tenant) as connection:
        assert ask(connection)["type"] == "response.completed"
        with pytest.raises(ConnectionClosed):
            connection.recv(20)
    assert (connection.close_code, gateway.process.wait(20)) == (1012, 0)
    assert [row["finish"] for row in books.calls(tenant=tenant)] == ["completed"]
