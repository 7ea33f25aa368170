"""Real recorded traffic gives the same bytes, and the same row, through the gateway as through the library."""

import gzip
import json
from collections import defaultdict
from urllib.parse import urlsplit

import httpx2
import pytest
from websockets.sync.client import connect

import thinkmeter
from tests.support.gateways import KEY, naming, stored_calls
from tests.support.providers import Chunks, Script
from tests.support.replays import body_of, headers_of, recordings, replay
from tests.support.spans import needs_shared_data
from thinkmeter.providers import provider_at

pytestmark = [needs_shared_data, pytest.mark.filterwarnings("ignore")]
OF_THE_OCCASION = {"trace_id", "span_id", "started_at", "ended_at", "latency_ms", "service", "instrumentation"}


def request_of(recording):
    request = recording["request"]
    body = request["body"]
    content = body_of(request) if request.get("body_base64") else None if body is None else json.dumps(body).encode()
    return request.get("method", "POST"), content, {"content-type": request.get("content_type") or "application/json"}


def upstream_of(recording):
    return provider_at(urlsplit(recording["request"]["url"]).hostname)[0] or recording["provider"]


def target_of(recording):
    url = urlsplit(recording["request"]["url"])
    return url.path + (f"?{url.query}" if url.query else "")


def through_library(recording):
    if "frames" in recording:
        return replay(recording)
    (method, content, headers), response = request_of(recording), recording["response"]
    answer = httpx2.Response(response["status"], headers=headers_of(response), stream=Chunks([body_of(response)]))
    client = httpx2.Client(transport=Script(answer))
    return client.request(method, recording["request"]["url"], content=content, headers=headers)


def through_gateway(recording, gateway, provider, is_packed):
    (method, content, headers), response = request_of(recording), recording["response"]
    body, answer_headers = body_of(response), headers_of(response)
    if is_packed:
        body, answer_headers["content-encoding"] = gzip.compress(body), "gzip"
    chunks = [body[start : start + 997] for start in range(0, len(body), 997)]
    provider.answer = lambda request: (response["status"], answer_headers, chunks)
    headers |= KEY | naming(task_type="recording", task_id=recording["id"])
    path = f"/{upstream_of(recording)}{target_of(recording)}"
    with gateway.http.stream(method, path, content=content, headers=headers) as answer:
        assert (answer.status_code, b"".join(answer.iter_raw())) == (response["status"], body)
    assert {name: answer.headers[name] for name in answer_headers} == answer_headers
    assert (provider.requests[-1].path, provider.requests[-1].body) == (target_of(recording), content or b"")


def over_a_socket(recording, gateway, provider):
    frames = [(frame["direction"], frame["data"]) for frame in recording["frames"]]
    frames = [(direction, data if isinstance(data, str) else json.dumps(data)) for direction, data in frames]
    heard = []

    def play(connection, own_direction):
        for direction, text in frames:
            if direction == own_direction:
                connection.send(text)
            else:
                heard.append(connection.recv(20) == text)

    provider.converse = lambda connection: (play(connection, "received"), connection.recv())
    url = f"ws://127.0.0.1:{gateway.port}/openai-sockets{target_of(recording)}"
    with connect(url, additional_headers=naming(task_type="recording", task_id=recording["id"])) as connection:
        vars(connection).pop("_thinkmeter_socket", None)  # Or the library would record it again.
        play(connection, "sent")
    assert len(heard) > 2
    assert all(heard)


def by_recording(rows):
    found = defaultdict(list)
    for row in rows:
        kept = {name: value for name, value in row.items() if name not in OF_THE_OCCASION}
        found[row["task_id"]].append(kept | {"first_token_ms": row["first_token_ms"] is not None})
    return found


def test_every_recording_gives_the_same_bytes_and_the_same_rows(serve, start_gateway, provider, tmp_path):
    everything, of_library, of_gateway = recordings("exchanges") + recordings("billable"), serve(), serve()
    names = {upstream_of(recording) for recording in everything} - {"openai", "anthropic", "openrouter"}
    gateway = start_gateway(*(f"--upstream={name}={provider.url}" for name in names), endpoint=of_gateway.url)
    thinkmeter.instrument(of_library.url, spool_dir=tmp_path)
    for number, recording in enumerate(everything):
        with thinkmeter.task("recording", id=recording["id"]):
            through_library(recording)
        if "frames" in recording:
            over_a_socket(recording, gateway, provider)
        else:
            through_gateway(recording, gateway, provider, is_packed=number % 3 == 0)
    expected = of_library.recorded()
    # 174 exchanges and 53 other calls. Two sockets have a second response, and one a transcription.
    assert len(expected) == 230
    found, expected = by_recording(stored_calls(of_gateway, len(expected))), by_recording(expected)
    differences = {
        name: {key: (value, theirs[key]) for key, value in ours.items() if value != theirs[key]}
        for name in found.keys() | expected.keys()
        for ours, theirs in zip(found[name], expected[name], strict=True)
        if ours != theirs
    }
    assert differences == {}
