"""The published policy, written into each provider's parameters."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gateways import REQUEST, naming, stored_calls
from tests.support.policy_files import entry, publish
from tests.support.providers import candidate
from tests.support.servers import wait_for
from tests.support.spans import assert_has
from thinkmeter import Policy
from thinkmeter_gateway.parameters import api_at, with_policy
from thinkmeter_gateway.rejections import Rejection

LOW = {"effort": "low", "max_generated_tokens": 6000}
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
PUBLISHED = "".join(
    [
        entry(1, effort="high", max_generated_tokens=9000),
        entry(2, effort="low", max_generated_tokens=9000, share=0.5),
        entry(1, "careful", "review", risk_level="high", effort="high", require_human_review=True),
        entry(1, "moved", "moved", model="gemini-2.5-flash", **LOW),
        entry(1, "strict", "strict", on_violation="refuse", **LOW),
        entry(1, "saving", "saving", effort="high", max_generated_tokens=2000),
        'step_down = { effort = "low", max_generated_tokens = 1000 }\n',
    ]
)


@pytest.mark.parametrize(
    ("provider", "path", "policy", "sent", "expected"),
    [
        (
            "openai",
            "/v1/responses",
            LOW,
            {"model": "gpt-5.5", "reasoning": {"effort": "high", "summary": "auto"}},
            {"model": "gpt-5.5", "reasoning": {"effort": "low", "summary": "auto"}, "max_output_tokens": 6000},
        ),
        (
            "openai",
            "/v1/responses",
            {"enabled": False, "model": "gpt-4.1"},
            {"model": "gpt-5.5", "reasoning": {"effort": "high", "summary": "auto"}, "max_output_tokens": 9},
            {"model": "gpt-4.1", "max_output_tokens": 9},
        ),
        (
            "openai",
            CHAT,
            LOW,
            {"model": "gpt-5.5", "max_tokens": 9},
            {"model": "gpt-5.5", "reasoning_effort": "low", "max_completion_tokens": 6000},
        ),
        (
            "deepseek",
            CHAT,
            {"max_generated_tokens": 6000},
            {"model": "own", "reasoning_effort": "high"},
            {"model": "own", "reasoning_effort": "high", "max_tokens": 6000},
        ),
        (
            "openrouter",
            CHAT,
            LOW,
            {"model": "a/b", "reasoning": {"max_tokens": 9, "exclude": True}, "reasoning_effort": "high"},
            {"model": "a/b", "reasoning": {"effort": "low", "exclude": True}, "max_tokens": 6000},
        ),
        (
            "anthropic",
            MESSAGES,
            LOW,
            {"model": "claude-opus-4-6", "max_tokens": 9, "output_config": {"format": 1}},
            {"model": "claude-opus-4-6", "max_tokens": 6000, "output_config": {"format": 1, "effort": "low"}}
            | {"thinking": {"type": "adaptive", "display": "omitted"}},
        ),
        (
            "anthropic",
            MESSAGES,
            {"effort": "low"},
            {"model": "claude-sonnet-4-5", "max_tokens": 10_000, "thinking": {"type": "enabled", "budget_tokens": 9}},
            {"model": "claude-sonnet-4-5", "max_tokens": 10_000}
            | {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        ),
        (
            "gcp.gemini",
            "/v1beta/models/gemini-3-flash-preview:streamGenerateContent",
            LOW,
            {"generation_config": {"top_k": 1, "thinking_config": {"thinking_budget": 9, "include_thoughts": True}}},
            {
                "generationConfig": {"top_k": 1, "maxOutputTokens": 6000}
                | {"thinkingConfig": {"include_thoughts": True, "thinkingLevel": "low"}}
            },
        ),
    ],
)
def test_a_policy_replaces_what_it_sets_and_keeps_the_rest(provider, path, policy, sent, expected):
    model_in_path = path.rpartition("/")[2].partition(":")[0] if ":" in path else None
    policy = Policy(id="a", version="1", **policy)
    written = with_policy(json.dumps(sent).encode(), policy, api_at(path, provider), provider, model_in_path)
    assert json.loads(written) == expected


@given(
    st.recursive(st.text() | st.integers() | st.floats(allow_nan=False, allow_infinity=False), st.lists, max_leaves=9)
)
def test_the_prompt_keeps_its_bytes(prompt):
    part = b'"input":' + json.dumps(prompt, indent=1).encode()
    policy = Policy(id="a", version="1", **LOW)
    assert part in with_policy(b'{"model":"gpt-5.5",%b}' % part, policy, "openai.responses", "openai", None)


def test_half_a_surrogate_pair_stays_and_a_budget_above_the_cap_is_rejected():
    policy = Policy(id="a", version="1", max_generated_tokens=4000)
    sent = {"model": "claude-sonnet-4-5", "system": "half \ud83d"}
    written = with_policy(json.dumps(sent).encode(), policy, "anthropic", "anthropic", None)
    assert json.loads(written) == sent | {"max_tokens": 4000}
    sent["thinking"] = {"type": "enabled", "budget_tokens": 4000}
    with pytest.raises(Rejection) as rejected:
        with_policy(json.dumps(sent).encode(), policy, "anthropic", "anthropic", None)
    assert "budget of 4000 is not below its cap of 4000" in rejected.value.message


@pytest.fixture(scope="module", autouse=True)
def _published(books):
    publish(books, PUBLISHED)


def test_only_a_request_that_asks_gets_the_policy_and_a_task_keeps_its_version(gateway, provider, books, tenant):
    gateway.ask(task_type="review")
    assert gateway.ask(task_type="unlisted", policy="apply").headers["thinkmeter-policy"] == "none"
    assert provider.bodies == [REQUEST, REQUEST]
    provider.reset()
    labels = {"tenant": tenant, "task_type": "review", "policy": "apply"}
    told = [gateway.ask(task_id=f"t{number // 2}", **labels).headers["thinkmeter-policy"] for number in range(20)]
    assert (told[::2], set(told)) == (told[1::2], {"review/1", "review/2"})
    efforts = [{"review/1": "high", "review/2": "low"}[one] for one in told]
    assert provider.bodies == [REQUEST | {"reasoning": {"effort": one}, "max_output_tokens": 9000} for one in efforts]
    rows = stored_calls(books, 20, tenant=tenant)
    assert [(f"{row['policy']}/{row['policy_version']}", row["effort"]) for row in rows] == list(
        zip(told, efforts, strict=True)
    )
    assert all("canary_bucket" in row["tags"] for row in rows)


def test_a_policy_is_chosen_by_risk_and_marks_its_task_for_review(gateway, books, tenant):
    gateway.ask(tenant=tenant, task_type="review", risk_level="high", policy="apply")
    (task,) = wait_for(lambda: books.get("tasks", tenant=tenant, review="needed")["rows"], 20)
    assert_has(task, policy="careful", outcome="success")


def test_a_policys_model_goes_where_the_api_has_it(gateway, provider, books, tenant):
    provider.answer = lambda request: candidate(1000, 1000)
    gateway.ask(
        {}, "/gemini/v1beta/models/other:generateContent?key=a%2Fb", tenant=tenant, task_type="moved", policy="apply"
    )
    assert provider.requests[0].path == "/v1beta/models/gemini-2.5-flash:generateContent?key=a%2Fb"
    assert provider.bodies == [
        {"generationConfig": {"thinkingConfig": {"thinkingBudget": 1200}, "maxOutputTokens": 6000}}
    ]
    assert_has(stored_calls(books, tenant=tenant)[0], request_model="gemini-2.5-flash", budget_tokens=1200)


def test_what_a_policy_cannot_be_written_into_is_checked_or_rejected(gateway, provider):
    labels = {"task_type": "strict", "policy": "apply"}
    assert gateway.ask({"model": "a"}, "/openai/v1/embeddings", **labels).headers["thinkmeter-policy"] == "none"
    answers = [
        gateway.ask({"model": "a"}, "/openai/v1/completions", **labels),
        gateway.ask({"model": "gpt-4.1"}, **labels),
        gateway.http.post("/openai/v1/responses", content=b"[]", headers=naming(**labels)),
    ]
    assert [(answer.status_code, answer.json()["error"]["code"]) for answer in answers] == [
        (403, "policy_violation"),
        (400, "policy_error"),
        (400, "bad_body"),
    ]
    assert provider.bodies == [{"model": "a"}]


def test_a_policy_steps_down_near_a_limit(gateway, provider, books, tenant):
    def effort():
        gateway.ask(team="saving", user=tenant, task_type="saving", policy="apply")
        return provider.bodies[-1]["reasoning"]["effort"]

    assert effort() == "high"
    stored_calls(books, user=tenant)
    provider.answer = lambda request: (500, {}, b"")  # It costs nothing, however often we ask.
    wait_for(lambda: effort() == "low", 20)
    assert provider.bodies[-1]["max_output_tokens"] == 1000
