"""Policies as the real SDKs send them, and the runner against a scripted provider."""

import asyncio
import json
import time
from decimal import Decimal

import httpx2
import openai
import pydantic
import pytest

import thinkmeter
from tests.support.providers import HELLO, JSON, SSE, Script, candidate, completion, message, response, sse
from tests.support.servers import local_server
from tests.support.spans import assert_has, pick
from thinkmeter import Policies, Policy, PolicyError, PolicyViolation
from thinkmeter.capture.exchange import finish_open_streams
from thinkmeter.policies.policies import STARTER_FILE

USAGE = {"prompt_tokens": 1, "completion_tokens": 1}
EMPTY = response(None, "incomplete", model="gpt-5.5")
LISTING = {
    "data": [
        {"id": "a/efforts", "reasoning": {"supported_efforts": ["medium", "low"], "mandatory": True}},
        {"id": "a/budget", "reasoning": {"supports_max_tokens": True}},
        {"id": "a/any", "reasoning": {"supported_efforts": None}},
    ]
}


def policy(**fields):
    return Policy(**{"id": "p", "version": "1", "effort": "high", "max_generated_tokens": 30_000} | fields)


def load(tmp_path, text, **options):
    (tmp_path / "policies.toml").write_text(text)
    return Policies.load(tmp_path / "policies.toml", **options)


def send(chosen, api, model):
    params = chosen.params(api, model=model)
    if api == "openai.responses":
        (script := Script(response())).openai().responses.create(**params, input="x")
    elif api == "anthropic":
        (script := Script(message({"input_tokens": 1, "output_tokens": 1}))).anthropic().messages.create(
            **params, messages=HELLO
        )
    elif api == "gemini":
        client = (script := Script(candidate(1, 1))).gemini()
        client.models.generate_content(**params, contents="x")
    else:
        (script := Script(completion(USAGE))).openai().chat.completions.create(**params, messages=HELLO)
    return script.bodies[0]


def test_parameters_are_sent_by_the_real_sdks_and_come_back_as_the_policy_meant(recording):
    off = {"enabled": False, "effort": None}
    cases = [
        ("openai.responses", "gpt-5.5", {}, ("high", None, None, "high")),
        ("openai.chat", "my-azure-deployment", {"timeout_ms": 9000}, ("high", None, None, "high")),
        ("openai.chat", "gpt-5.5", off, ("none", None, None, "none")),
        ("openai.chat", "gpt-4.1", off, (None, None, None, "default")),
        ("anthropic", "claude-opus-4-7", {}, ("high", None, None, "high")),
        ("anthropic", "claude-of-next-year", {}, ("high", None, None, "high")),
        ("anthropic", "claude-sonnet-4-5-20250929", {}, (None, None, 24_000, "budget 8k-32k")),
        (
            "anthropic",
            "claude-haiku-4-5",
            {"effort": "low", "max_generated_tokens": 2000},
            (None, None, 1024, "budget 0-2k"),
        ),
        ("anthropic", "claude-sonnet-4-6", off, (None, None, None, "off")),
        ("gemini", "gemini-3.5-flash", {"timeout_ms": 20_000}, (None, "high", None, "high")),
        ("gemini", "gemini-2.5-flash", {"max_generated_tokens": 60_000}, (None, None, 24_576, "budget 8k-32k")),
        ("gemini", "gemini-2.5-flash", off, (None, None, 0, "off")),
        ("openrouter", "a/unlisted", {}, ("high", None, None, "high")),
    ]
    for api, model, fields, _ in cases:
        with thinkmeter.task("review", policy=(chosen := policy(**fields))):
            body = send(chosen, api, model)
        assert body.get("thinking", {}).get("display") == ("omitted" if api == "anthropic" and chosen.enabled else None)
    for row, (_, _, fields, expected) in zip(recording.recorded(), cases, strict=True):
        assert pick(row, "effort", "thinking_level", "budget_tokens", "level") == expected
        assert_has(
            row,
            max_output_tokens=fields.get("max_generated_tokens", 30_000),
            policy="p",
            policy_version="1",
            violation=None,
        )


@pytest.mark.parametrize(
    ("fields", "api", "model", "named"),
    [
        ({"max_generated_tokens": 1024}, "anthropic", "claude-sonnet-4-5", "max_generated_tokens"),
        ({"budget_tokens": 500}, "anthropic", "claude-sonnet-4-5", "budget_tokens"),
        ({"effort": "minimal"}, "anthropic", "claude-opus-4-7", "effort"),
        ({"effort": "medium"}, "gemini", "gemini-3-pro-preview", "effort"),
        ({"enabled": False, "effort": None}, "gemini", "gemini-2.5-pro", "enabled"),
        ({}, "openai.chat", "gpt-4o", "effort"),
        ({}, "openai.chat", None, "model"),
        ({}, "openai", "gpt-5.5", "api"),
    ],
)
def test_an_impossible_policy_names_its_field(fields, api, model, named):
    with pytest.raises(PolicyError, match=rf"\b{named}\b"):
        policy(**fields).params(api, model=model)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('effort = "huge"', r"policy\[1\].effort"),
        ("timeout_ms = -1", "timeout_ms"),
        ("efort = 1", "efort: unknown key"),
        ("budget_tokens = 2000\nmax_generated_tokens = 2000", "budget_tokens"),
        ("fallback = [{}]", r"fallback\[1\]"),
        ('[[policy]]\nid = "b"\nversion = 1', "the same task_type"),
    ],
)
def test_a_bad_file_fails_at_load(tmp_path, line, named):
    with pytest.raises(PolicyError, match=named):
        load(tmp_path, f'[[policy]]\nid = "a"\nversion = 1\n{line}')


def test_the_most_specific_policy_wins(tmp_path):
    conditions = {"any": "", "risky": 'risk_level = "high"', "typed": 'task_type = "t"'}
    conditions |= {
        "pro": 'task_type = "t"\nuser_tier = "pro"',
        "both": 'task_type = "t"\nuser_tier = "pro"\nrisk_level = "high"',
    }
    policies = load(
        tmp_path, "".join(f'[[policy]]\nid = "{name}"\nversion = 1\n{text}\n' for name, text in conditions.items())
    )
    cases = [("x", {}), ("x", {"risk_level": "high"}), ("t", {"risk_level": "high"}), ("t", {"user_tier": "pro"})]
    cases.append(("t", {"user_tier": "pro", "risk_level": "high"}))
    assert [policies.resolve(kind, **case).id for kind, case in cases] == list(conditions)


def test_the_starter_policies_work_on_every_api():
    starter = Policies.load(STARTER_FILE)
    assert len(starter.policies) == 4
    for chosen in starter.policies:
        for api, model in (
            ("openai.responses", "gpt-5.5"),
            ("anthropic", "claude-sonnet-4-5"),
            ("gemini", "gemini-3.5-flash"),
        ):
            assert str(chosen.max_generated_tokens) in json.dumps(send(chosen, api, model))
    with pytest.raises(PolicyError, match="No policy matches task_type 'other'"):
        starter.resolve("other")


def test_model_support_is_data_that_users_extend(tmp_path):
    text = '[[model]]\nmatch = ["my-*"]\nform = "budget"\n'
    text += '[[policy]]\nid = "a"\nversion = 1\neffort = "high"\nmax_generated_tokens = 5000'
    chosen = load(tmp_path, text, openrouter_models=LISTING).resolve("t")
    assert chosen.params("anthropic", model="my-claude")["thinking"]["budget_tokens"] == 4000
    assert [send(chosen, "openrouter", f"a/{name}")["reasoning"] for name in ("efforts", "budget", "any")] == [
        {"effort": "medium"},
        {"max_tokens": 4000},
        {"effort": "high"},
    ]
    with pytest.raises(PolicyError, match="enabled: reasoning is mandatory"):
        chosen.changed(enabled=False).params("openrouter", model="a/efforts")


def test_a_call_that_goes_round_its_policy_is_recorded_or_refused(recording):
    script = Script(response())
    with thinkmeter.task("review", policy=policy(effort="low")):
        script.openai().responses.create(model="m", input="x", reasoning={"effort": "high"})
    with (
        thinkmeter.task("review", policy=policy(on_violation="refuse")),
        pytest.raises(PolicyViolation, match="larger_cap"),
    ):
        script.openai().responses.create(model="m", input="x", max_output_tokens=99_999)
    assert len(script.requests) == 1
    assert [row["violation"] for row in recording.recorded()] == ["higher_effort,no_cap"]


def test_versions_are_stored_with_their_differences_and_a_reused_one_is_flagged(recording):
    for fields in ({}, {}, {"version": "2", "effort": "low"}, {"version": "2", "effort": "medium"}):
        with thinkmeter.task("review", policy=policy(**fields)):
            pass
    thinkmeter.flush()
    assert [pick(row, "policy_version", "changes", "conflict") for row in recording.get("policies")["rows"]] == [
        ("2", {"effort": ["low", "medium"]}, True),
        ("2", {"effort": ["high", "low"]}, True),
        ("1", None, False),
    ]


@pytest.fixture(params=["sync", "async"])
def run(request, recording):
    """Runs a policy against a local provider that gives these answers in turn. A number is seconds of silence."""

    def run(chosen, *answers, stream=False):
        left, sent = list(answers), []

        def respond(handler, body):
            sent.append(json.loads(body))
            answer = left.pop(0)
            if callable(answer):
                return 200, SSE, answer()
            time.sleep(answer if isinstance(answer, int) else 0)
            return 200, JSON, json.dumps(answer).encode()

        def ask(attempt):
            answer = client.responses.create(
                **attempt.params("openai.responses", model="gpt-5.5"), input="x", stream=stream
            )
            return list(answer) if stream else answer.output_text

        async def ask_async(attempt):
            answer = await client.responses.create(
                **attempt.params("openai.responses", model="gpt-5.5"), input="x", stream=stream
            )
            return [event async for event in answer] if stream else answer.output_text

        with local_server(respond) as url:
            client = (openai.OpenAI if request.param == "sync" else openai.AsyncOpenAI)(base_url=url, api_key="k")
            result = (
                chosen.run(ask, id="1") if request.param == "sync" else asyncio.run(chosen.run_async(ask_async, id="1"))
            )
        thinkmeter.flush()
        return result, [(body["model"], body["reasoning"]["effort"], body["max_output_tokens"]) for body in sent]

    return run


def test_a_fallback_chain_never_repeats_a_failed_request(recording, run):
    steps = [
        {"effort": "high"},
        {"on": ["timeout"], "effort": "low"},
        {"max_generated_tokens": 40_000},
        {"model": "gpt-5.4"},
    ]
    result, sent = run(policy(fallback=steps), EMPTY, response("cut", "incomplete"), response("fine"))
    assert sent == [("gpt-5.5", "high", 30_000), ("gpt-5.5", "high", 40_000), ("gpt-5.4", "high", 40_000)]
    assert (result.ok, result.value, result.attempts) == (True, "fine", 3)
    found = recording.get("tasks/1")
    assert (found["outcome"], [pick(call, "attempt", "violation") for call in found["calls"]]) == (
        "success",
        [(1, None), (2, None), (3, None)],
    )


def test_a_timeout_falls_back_without_the_sdks_own_retries(recording, run):
    result, sent = run(policy(timeout_ms=5000, fallback=[{"effort": "low"}]), 30, response("fine"))
    assert (result.value, [effort for _, effort, _ in sent]) == ("fine", ["high", "low"])
    assert recording.calls()[0]["finish"] in ("timeout", "cancelled")


def test_the_deadline_holds_against_a_stream_that_keeps_dripping(run):
    def drip():
        for _ in range(100):
            yield from sse({"type": "response.output_text.delta", "delta": "a"})
            time.sleep(0.2)

    result, _ = run(policy(timeout_ms=1000, fallback=[{"human_review": True}]), drip, stream=True)
    # The thread that was left behind would end its call 20 s later, among another test's.
    finish_open_streams()
    assert (result.failure, result.value, result.needs_review) == ("timeout", None, True)


def test_it_stops_before_a_further_call_could_pass_the_cost_limit(recording, run):
    chosen = policy(
        max_generated_tokens=1000,
        max_cost_usd="0.08",
        fallback=[{"effort": "low"}, {"effort": "none"}, {"human_review": True}],
    )
    result, sent = run(chosen, EMPTY, EMPTY, EMPTY)
    assert (len(sent), result.failure, result.cost_usd) == (2, "max_cost", Decimal("0.07"))
    assert_has(recording.get("tasks/1"), outcome="failure", review="needed", cost_usd="0.07")


def test_calls_without_text_count_toward_the_limit_and_do_not_judge_an_attempt(recorded):
    embedded = {"data": [], "model": "text-embedding-3-small", "usage": {"prompt_tokens": 20_000}}
    client = httpx2.Client(transport=Script(embedded, {"results": []}, EMPTY, embedded, {}))

    def attempt(_):
        client.post("https://api.openai.com/v1/embeddings", json={"model": "text-embedding-3-small"})
        client.post("https://api.cohere.com/v2/rerank", json={"model": "unpriced"})
        client.post("https://api.openai.com/v1/responses", json={"model": "gpt-5.5", "max_output_tokens": 1000})
        client.post("https://api.openai.com/v1/embeddings", json={"model": "text-embedding-3-small"})

    def speak(_):
        for _ in range(2):
            client.post("https://api.openai.com/v1/audio/speech", json={"model": "tts-1-hd", "input": "a" * 2000})

    chosen = policy(max_generated_tokens=1000, max_cost_usd="0.1")
    result = chosen.run(attempt)
    assert (result.failure, len(result.calls)) == ("empty", 4)
    # Each would cost $0.06.
    result = chosen.run(speak)
    assert (result.failure, result.cost_usd) == ("max_cost", Decimal("0.06"))


def test_a_task_inside_a_run_cannot_escape_its_cost_limit(recording):
    script = Script(EMPTY)

    @thinkmeter.task("inner", tenant="another", policy="its own")
    def attempt(chosen):
        return script.openai().responses.create(**chosen.params("openai.responses", model="gpt-5.5"), input="x")

    chosen = policy(max_generated_tokens=1000, max_cost_usd="0.04", fallback=[{"effort": "low"}])
    assert (chosen.run(attempt).failure, len(script.requests)) == ("max_cost", 1)


def test_a_cut_off_parse_falls_back_and_any_other_exception_is_the_applications(recording):
    class Verdict(pydantic.BaseModel):
        risk: str

    client = Script(response('{"risk', "incomplete"), response('{"risk": "low"}')).openai()
    chosen = policy(fallback=[{"effort": "low"}])
    result = chosen.run(
        lambda attempt: client.responses.parse(
            **attempt.params("openai.responses", model="m"), input="x", text_format=Verdict
        )
    )
    assert result.value.output_parsed.risk == "low"
    with pytest.raises(ZeroDivisionError):
        chosen.run(lambda attempt: 1 / 0)
