"""For the applications in this folder, which tests run as programs. It is quicker to import than an SDK."""

import httpx2

ANSWER = {"status": "completed", "output": [], "usage": {"input_tokens": 1000, "output_tokens": 1000}}
_client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=ANSWER)))


def ask(*_):
    _client.post("https://api.openai.com/v1/responses", json={"model": "house-model"})
    return "ok"
