"""Outcomes, limits and tokens. A usual call costs $0.012."""

import subprocess

import anthropic
import openai
import pytest
from google import genai
from google.genai import errors as gemini_errors

from tests.support.gateways import REQUEST, naming, new_name, stored_calls
from tests.support.providers import HELLO, JSON, response
from tests.support.servers import COMMAND, wait_for
from tests.support.spans import pick


def outcomes(service, tenant, finished):
    wait_for(lambda: service.total("finished_tasks", tenant=tenant)["finished_tasks"] == finished, 20)
    rows = service.get("tasks", tenant=tenant)["rows"]
    return [pick(row, "outcome", "calls") for row in reversed(rows)]


def test_a_task_ends_with_its_header_and_succeeds_only_if_that_call_does(gateway, provider, books, tenant):
    def ask(task_id, answer=None, **labels):
        provider.answer = lambda request: answer or response(id=new_name())
        gateway.ask(tenant=tenant, task_type="review", task_id=task_id, **labels)

    ask("two calls", step="draft")
    ask("two calls", step="check", outcome="Success")
    ask("failed", outcome="failure")
    ask("cut off", response(None, "incomplete", id=new_name()), outcome="success")
    ask("retried", (500, JSON, b"{}"), outcome="success")
    ask("retried", outcome="success")
    ask("open")
    ask("")
    expected = [("success", 2), ("failure", 1), ("failure", 1), ("success", 2), (None, 1), ("success", 1)]
    assert outcomes(books, tenant, 5) == expected
    # Six billed calls in the finished tasks, of which three succeeded.
    assert books.total("cost_per_successful_task", tenant=tenant) == {"cost_per_successful_task": "0.024"}
    assert {row["step"] for row in books.calls(tenant=tenant)} == {"draft", "check", None}


def test_background_work_has_its_cost_once_and_no_guessed_outcome(gateway, provider, books, tenant):
    name = new_name("resp")
    provider.answer = lambda request: response(None, "queued", None, id=name, background=True)
    gateway.ask(REQUEST | {"background": True}, tenant=tenant, task_type="research")
    provider.answer = lambda request: response(None, "incomplete", id=name, background=True)
    for _ in range(2):
        gateway.http.get(f"/openai/v1/responses/{name}", headers=naming(tenant=tenant, task_type="research"))
    wait_for(lambda: books.total("cost_usd", tenant=tenant)["cost_usd"] == "0.012", 20)
    assert outcomes(books, tenant, 0) == [(None, 1)]


def test_either_outcome_route_takes_an_outcome_right_after_the_call(gateway, books, tenant):
    first, second, labels = new_name("a/b"), new_name(), naming(tenant=tenant, task_type="review")
    gateway.ask(tenant=tenant, task_type="review", task_id=first)
    path = f"/api/v1/tasks/{first}/outcome"
    assert gateway.http.post(path, json={"outcome": "failure", "score": 0.5}, headers=labels).status_code == 202
    gateway.ask(tenant=tenant, task_type="review", task_id=second)
    books.post(f"tasks/{second}/outcome", outcome="success")
    assert outcomes(books, tenant, 2) == [("failure", 1), ("success", 1)]
    assert books.total("mean_score", tenant=tenant) == {"mean_score": 0.5}
    for body, headers, cause in [
        ({"outcome": "great"}, labels, "$.outcome"),
        ({}, labels, "give outcome, review or score"),
        ({"outcome": "success"}, {}, "Thinkmeter-Task-Type"),
    ]:
        answer = gateway.http.post(path, json=body, headers=headers)
        assert (answer.status_code, cause in answer.text) == (400, True)


def test_a_refusal_has_each_providers_shape_and_is_neither_retried_nor_a_call(gateway, provider, books, tenant):
    labels = {"tenant": tenant, "team": "thrifty", "user": tenant}
    assert [gateway.ask(**labels).status_code for _ in range(2)] == [200, 200]
    options = {"api_key": "SECRET-KEY", "default_headers": naming(**labels)}
    with pytest.raises(openai.APIStatusError) as refused:
        openai.OpenAI(base_url=f"{gateway.url}/openai/v1", **options).responses.create(**REQUEST)
    assert (refused.value.status_code, refused.value.code) == (402, "budget_exceeded")
    assert "has $0.0060 left of $0.03" in refused.value.body["message"]
    assert refused.value.response.headers["thinkmeter-budget-reason"] == "spent"
    with pytest.raises(anthropic.APIStatusError) as refused:
        client = anthropic.Anthropic(base_url=f"{gateway.url}/anthropic", **options)
        client.messages.create(model="house-model", max_tokens=1000, messages=HELLO)
    assert (refused.value.body["type"], refused.value.body["error"]["type"]) == ("error", "billing_error")
    http_options = {"base_url": f"{gateway.url}/gemini", "headers": naming(**labels), "retry_options": {"attempts": 3}}
    with (
        pytest.raises(gemini_errors.ClientError) as refused,
        genai.Client(api_key="a", http_options=http_options) as client,
    ):
        client.models.generate_content(model="house-model", contents="a", config={"max_output_tokens": 1000})
    assert (refused.value.code, refused.value.status) == (402, "RESOURCE_EXHAUSTED")

    def refusals():
        return sum(row["refused_calls"] for row in books.get("limits")["rows"] if tenant in row["name"])

    wait_for(lambda: refusals() >= 3, 20)
    assert (refusals(), len(provider.requests), len(stored_calls(books, 2, tenant=tenant))) == (3, 2, 2)


@pytest.mark.parametrize("prompt", ['"half \\ud83d"', "[" * 5000 + "]" * 5000], ids=["surrogate", "deep"])
def test_a_body_that_is_hard_to_read_is_still_recorded_and_limited(gateway, provider, books, tenant, prompt):
    body = f'{{"input": {prompt}, "model": "house-model", "max_output_tokens": 1000}}'.encode()
    headers = naming(tenant=tenant, team="thrifty", user=tenant)
    statuses = [gateway.http.post("/openai/v1/responses", content=body, headers=headers).status_code for _ in range(5)]
    # Where its model cannot be read, it is taken for the most expensive.
    passed = 2 if "half" in prompt else 1
    assert (statuses, provider.requests[0].body) == ([200] * passed + [402] * (5 - passed), body)
    assert [row["cost_usd"] for row in stored_calls(books, passed, tenant=tenant)] == ["0.012"] * passed


def test_off_loopback_it_needs_a_token_which_can_fix_the_tenant(start_gateway, provider, books, tenant, tmp_path):
    def run(*arguments):
        return subprocess.run([COMMAND, "gateway", *map(str, arguments)], capture_output=True, text=True, timeout=60)

    assert "needs a token" in run("--host", "192.0.2.1").stderr
    file = tmp_path / "tokens.toml"
    token = run("token", "--tokens", file, "--tenant", tenant, "--team", 'R&D "é"').stdout.strip()
    assert token not in file.read_text()
    gateway = start_gateway("--tokens", file, env={"THINKMETER_GATEWAY_TOKEN": "SECRET-TOKEN"})
    assert [gateway.ask(**labels).status_code for labels in ({}, {"token": "SECRET-GUESS"})] == [401, 401]
    assert gateway.http.post("/api/v1/tasks/1/outcome", json={"outcome": "success"}).status_code == 401
    assert provider.requests == []
    gateway.ask(token=token, tenant="other", team="other", user="u-1")
    gateway.ask(token="SECRET-TOKEN", tenant=tenant, team="own")
    assert [pick(row, "team", "user") for row in stored_calls(books, 2, tenant=tenant)] == [
        ('R&D "é"', "u-1"),
        ("own", None),
    ]
    assert [name for request in provider.requests for name in request.headers if "thinkmeter" in name.lower()] == []
