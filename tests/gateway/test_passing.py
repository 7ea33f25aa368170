"""What goes through the gateway is unchanged, and goes nowhere else."""

import gzip
import json
import socket
import threading
import zlib

import brotli
import httpx2
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gateways import KEY, REQUEST, naming, new_name, stored_calls
from tests.support.providers import JSON, message_events, response, sse
from tests.support.relay import relay, self_signed
from tests.support.servers import local_server
from tests.support.spans import assert_has, pick
from thinkmeter_gateway.rejections import Rejection
from thinkmeter_gateway.upstreams import read_upstreams, split_target

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}


def raw(gateway, head, body=b""):
    """As no client library would send it. Returns the whole answer."""
    with socket.create_connection(("127.0.0.1", gateway.port), 20) as connection:
        connection.sendall(head + b"\r\nconnection: close\r\n\r\n" + body)
        return connection.makefile("rb").read()


def test_headers_pass_both_ways_except_ours_and_those_of_the_connection(gateway, provider, books, tenant):
    body = json.dumps(response(id=new_name())).encode()
    provider.answer = lambda request: (201, JSON | {"set-cookie": "a=1", "x-request-id": "req_7"}, body)
    headers = KEY | {"x-title": "Shop", "baggage": "a=1,thinkmeter.user=ann", "connection": "x-hop", "x-hop": "1"}
    headers |= naming(tenant=tenant, team="legal", user="u-1", policy_version="3", tag_plan="pro", unknown="x", usr="y")
    for _ in range(2):
        request = httpx2.Request("POST", f"{gateway.url}/azure-eu/v1/responses?a=%2F&key=SECRET", json=REQUEST)
        request.headers.update(headers)
        answer = gateway.http.send(request)
    assert (answer.status_code, answer.content, answer.headers["x-request-id"]) == (201, body, "req_7")
    assert provider.requests[1].path == "/base/v1/responses?a=%2F&key=SECRET"
    assert {name.lower(): value for name, value in provider.requests[1].headers.items()} == KEY | JSON | {
        "host": provider.url.removeprefix("http://"),
        "content-length": str(len(request.content)),
        "x-title": "Shop",
        "baggage": "a=1",
    }
    row = stored_calls(books, tenant=tenant)[0]
    assert_has(row, provider="azure.ai.openai", team="legal", user="u-1", policy_version="3", tags={"plan": "pro"})
    assert_has(row, task_id=None, service="gateway", cost_usd="0.012")
    assert [gateway.log.read_text().count(name) for name in ("Thinkmeter-Unknown", "Thinkmeter-Usr")] == [1, 1]


@pytest.mark.parametrize("sent", [b"M\xfcller", "Müller".encode(), b"M%C3%BCller"])
def test_a_name_may_be_latin_1_or_utf_8_or_percent_encoded(gateway, provider, books, tenant, sent):
    head = b"POST /openai/v1/responses HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\nx-title: Caf\xe9"
    labels = b"\r\nthinkmeter-tenant: %b\r\nthinkmeter-user: %b\r\nthinkmeter-team: 50%%ab" % (tenant.encode(), sent)
    assert raw(gateway, head + labels, b"{}").startswith(b"HTTP/1.1 200")
    assert pick(stored_calls(books, tenant=tenant)[0], "user", "team") == ("Müller", "50%ab")


def test_each_chunk_reaches_the_client_before_the_next_is_made(gateway, provider, books, tenant):
    chunks, received = sse(*message_events(1000, 500, ("a", "b"))), threading.Semaphore(0)

    def in_turn(request):
        for chunk in chunks:
            yield chunk
            assert received.acquire(timeout=20)

    provider.answer, found = in_turn, []
    with gateway.stream(path="/anthropic/v1/messages", tenant=tenant) as answer:
        for chunk in answer.iter_raw():
            found.append(chunk)
            received.release()
    assert found == chunks
    assert_has(stored_calls(books, tenant=tenant)[0], provider="anthropic", finish="completed", cost_usd="0.007")


@pytest.mark.parametrize("encoding", PACKERS)
def test_packed_bodies_pass_as_they_are_and_are_read(gateway, provider, books, tenant, encoding):
    request = PACKERS[encoding](json.dumps(REQUEST | {"reasoning": {"effort": "high"}}).encode())
    body = PACKERS[encoding](json.dumps(response("long " * 500_000, id=new_name())).encode())
    provider.answer = lambda _: (200, JSON | {"content-encoding": encoding}, [body[:9], body[9:]])
    headers = naming(tenant=tenant) | {"content-encoding": encoding}
    with gateway.http.stream("POST", "/openai/v1/responses", content=request, headers=headers) as answer:
        assert (b"".join(answer.iter_raw()), provider.requests[0].body) == (body, request)
    assert_has(stored_calls(books, tenant=tenant)[0], effort="high", cost_usd="0.012")


def test_a_call_past_the_size_limit_is_refused_and_a_file_is_not(gateway, provider):
    large = b" " * (4 * 2**20 + 1)
    ways = [(large, {}), (iter([large]), {}), (gzip.compress(large), {"content-encoding": "gzip"})]
    for content, headers in ways:
        answer = gateway.http.post("/openai/v1/responses", content=content, headers=headers)
        assert (answer.status_code, "over 4 MiB" in answer.json()["error"]["message"]) == (413, True)
    assert (
        gateway.http.post("/openai/v1/responses", content=b"{}", headers={"content-encoding": "br"}).status_code == 400
    )
    assert provider.requests == []
    for content in (large, iter([large])):
        assert gateway.http.post("/openai/v1/files", content=content).status_code == 200
    assert [request.body == large for request in provider.requests] == [True, True]


def test_a_large_call_passes_whole(gateway, provider, books, tenant):
    body = json.dumps({"input": " ".join(map(str, range(400_000)))} | {"model": "house-model"}).encode()
    assert gateway.http.post("/openai/v1/responses", content=iter([body]), headers=naming(tenant=tenant)).is_success
    assert (provider.requests[0].body == body, provider.requests[0].headers["content-length"]) == (True, str(len(body)))
    assert_has(stored_calls(books, tenant=tenant)[0], request_model="house-model")


def test_it_checks_certificates_and_uses_a_proxy_only_off_loopback(start_gateway, provider, books, tenant, tmp_path):
    (tmp_path / "other").mkdir()
    (trusted, certificate), (untrusted, _) = self_signed(tmp_path), self_signed(tmp_path / "other")
    port = int(provider.url.rpartition(":")[2])
    with relay(port, trusted) as good, relay(port, untrusted) as bad:
        urls = {
            "good": f"https://127.0.0.1:{good.port}",
            "bad": f"https://127.0.0.1:{bad.port}",
            "far": "http://a.test",
        }
        gateway = start_gateway(
            *(f"--upstream=openai-{name}={url}" for name, url in urls.items()),
            env={"SSL_CERT_FILE": str(certificate), "http_proxy": provider.url, "https_proxy": provider.url},
        )
        statuses = [gateway.ask(path=f"/openai-{name}/v1/responses", tenant=tenant).status_code for name in urls]
    assert statuses == [200, 502, 200]
    assert [request.path for request in provider.requests] == ["/v1/responses", "http://a.test/v1/responses"]
    assert [row["cost_usd"] for row in stored_calls(books, 3, tenant=tenant)] == ["0.012", "0", "0.012"]


def test_a_client_that_waits_to_be_invited_is(gateway, provider):
    with socket.create_connection(("127.0.0.1", gateway.port), 20) as connection, connection.makefile("rb") as answer:
        head = b"POST /own/v1/responses HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\nexpect: 100-continue"
        connection.sendall(head + b"\r\n\r\n")
        assert answer.readline() + answer.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert answer.readline() == b"HTTP/1.1 200 OK\r\n"
    assert provider.requests[0].body == b"{}"


def test_an_error_passes_once_and_an_unknown_route_is_shown(gateway, provider, books, tenant):
    provider.answer = lambda request: (429, {"retry-after": "3"}, b"SECRET-ERROR")
    answer = gateway.ask(tenant=tenant)
    assert (answer.status_code, answer.content, answer.headers["retry-after"]) == (429, b"SECRET-ERROR", "3")
    assert len(provider.requests) == 1
    provider.reset()
    assert gateway.http.get("/own/v1/models", headers=naming(tenant=tenant, task_type="list")).status_code == 200
    assert gateway.ask(path="/own/v1/videos", tenant=tenant).status_code == 200
    assert [pick(row, "provider", "finish", "cost_usd", "route") for row in stored_calls(books, 2, tenant=tenant)] == [
        ("openai", "error", "0", None),
        ("own", "completed", None, "POST /v1/videos"),
    ]
    assert books.total("tasks", tenant=tenant) == {"tasks": 0}


def test_a_request_is_not_repeated_when_its_connection_breaks(gateway, provider):
    def break_off(request):
        raise ConnectionResetError

    assert gateway.http.get("/own/v1/models").status_code == 200
    provider.answer = break_off
    assert (gateway.http.delete("/own/v1/files/a").status_code, len(provider.requests)) == (502, 2)


def test_a_provider_that_cannot_be_reached_is_an_error_that_costs_nothing(gateway, books, tenant):
    answer = gateway.ask(path="/gone/v1/messages?key=SECRET", tenant=tenant)
    assert (answer.status_code, answer.json()["error"]["type"], "SECRET" in answer.text) == (502, "api_error", False)
    assert_has(stored_calls(books, tenant=tenant)[0], finish="error", cost_usd="0")


def test_nothing_leads_it_to_another_address(gateway, provider):
    reached = []
    with local_server(lambda handler, body: reached.append(handler.path) or (200, {}, b"")) as other:
        host = other.removeprefix("http://")
        provider.answer = lambda request: (307, {"location": f"{other}/v1/responses"}, b"")
        assert gateway.ask().headers["location"] == f"{other}/v1/responses"
        provider.reset()
        statuses = {
            f"GET {other}/v1/models": 404,
            f"GET {other}/openai/v1/models": 404,
            f"CONNECT {host}": 404,
            f"GET //{host}/v1/models": 404,
            f"GET /openai@{host}/v1/models": 404,
            "GET /azure-eu/../admin": 400,
            "GET /azure-eu/%2e%2E%2fadmin": 400,
            f"GET /openai//{host}/v1/models": 200,
            f"GET /openai/@{host}/": 200,
            f"GET /openai?@{host}/": 200,
        }
        headers = f" HTTP/1.1\r\nhost: {host}\r\nx-forwarded-host: {host}"
        assert {line: int(raw(gateway, (line + headers).encode())[9:12]) for line in statuses} == statuses
    assert (reached, len(provider.requests)) == ([], 3)


def test_a_redirect_within_the_upstream_comes_back_through_the_gateway(gateway, provider):
    for location in ("/base/v2/responses?a=1", f"{provider.url}/base/v2/responses?a=1"):
        provider.answer = lambda request, location=location: (308, {"location": location}, b"")
        assert gateway.ask(path="/azure-eu/v1/responses").headers["location"] == "/azure-eu/v2/responses?a=1"


def test_a_redirect_to_elsewhere_on_its_host_cannot_lead_to_another_upstream(gateway, provider):
    provider.answer = lambda request: (308, {"location": "/openai/v1/responses"}, b"")
    assert gateway.ask(path="/azure-eu/v1/responses").headers["location"] == f"{provider.url}/openai/v1/responses"


@given(st.lists(st.sampled_from(["/", "\\", "@", ":", "?", "#", ".", "..", "%2e", "%2F", "own", "a.test"]), max_size=8))
def test_no_target_leaves_its_upstream(parts):
    upstream, rest = split_target("/own" + "".join(parts), read_upstreams(["own=http://provider.test:81/base"]))
    if upstream:
        try:
            url = upstream.url_for(rest)
        except Rejection:
            assert "." in rest or "%2e" in rest
        else:
            assert (url.host, url.port, url.parts[1], ".." in url.parts) == ("provider.test", 81, "base", False)


@pytest.mark.parametrize(
    ("given", "provider_name"),
    [
        ("eu=https://eu.api.openai.com", "openai"),
        ("openai=https://a.openai.azure.com/openai", "azure.ai.openai"),
        ("Azure-EU=http://proxy.test", "azure.ai.openai"),
        ("google-vertex=http://proxy.test", "gcp.vertex_ai"),
        ("gpu-box=http://gpu.test:8000", "gpu-box"),
    ],
)
def test_the_provider_is_told_from_the_host_and_else_from_the_name(given, provider_name):
    assert read_upstreams([given])[given.partition("=")[0].lower()].provider == provider_name


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ([("authorization", "AWS4-HMAC-SHA256 Credential=SECRET")], "signed for its host"),
        ([("thinkmeter-outcome", "done")], "Thinkmeter-Outcome must be success or failure"),
        ([("thinkmeter-policy", "apply")], "needs Thinkmeter-Task-Type"),
        ([("thinkmeter-tenant", "a"), ("thinkmeter-tenant", "b")], "Thinkmeter-Tenant is given twice"),
        ([("host", "page.test")], "only to localhost"),
    ],
)
def test_a_request_that_cannot_pass_is_told_why(gateway, provider, headers, cause):
    answer = gateway.http.post("/openai/v1/responses", json=REQUEST, headers=headers)
    assert (answer.status_code // 100, provider.requests) == (4, [])
    assert cause in answer.json()["error"]["message"]


def test_a_malformed_header_with_a_key_is_not_logged(gateway):
    assert b" 400 " in raw(gateway, b"GET /openai/v1/models HTTP/1.1\r\nauthorization : Bearer SECRET-KEY")[:20]
    assert "SECRET" not in gateway.log.read_text()
