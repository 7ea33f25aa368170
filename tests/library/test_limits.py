"""Spending limits in one process. At the test prices a million tokens cost $2 going in and $10 coming out."""

import asyncio
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from itertools import count

import boto3
import cohere
import httpx2
import ollama
import pytest
import requests
from mistralai.client import Mistral

import thinkmeter
from tests.support.providers import HELLO, Script, response
from tests.support.servers import local_server, wait_for
from tests.support.spans import TEST_PRICES, call
from thinkmeter import BudgetExceeded, limits
from thinkmeter.delivery.sender import ServiceSender
from thinkmeter.limits import admission, keeper
from thinkmeter.policies import Policy

_ids = count()


@pytest.fixture
def limited(serve, tmp_path, midday_zone, monkeypatch):
    """Starts a service with these budgets, which refuse unless they say otherwise, and records to it."""
    for module in (keeper, admission):
        monkeypatch.setattr(module, "REPORT_S", 0.1)

    def start(*budgets, spent=(), **options):
        config = {"prices": TEST_PRICES, "budgets": [{"on_limit": "refuse", **budget} for budget in budgets]}
        service = serve(timezone=midday_zone, **config, **options)
        if spent:
            service.send(*(call(at=time.time() - 1, **one) for one in spent))
            assert len(service.calls()) == len(spent)
        thinkmeter.instrument(service.url, spool_dir=tmp_path)
        wait_for(lambda: limits._keeper.has_been_answered)
        return service

    yield start
    limits.start([])


def ask(answer=None, **request):
    """It costs $0.01002, and could have cost a little more."""
    script = Script(answer or response(tokens=(10, 1000, 0), id=f"resp_{next(_ids)}"))
    request = {"model": "house-model", "max_output_tokens": 1000} | request
    return httpx2.Client(transport=script).post("https://api.openai.com/v1/responses", json=request)


def calls_until_refused(most=20, answer=None, request=None, task_type="work", **labels):
    for number in range(most):
        try:
            with thinkmeter.task(task_type, **labels):
                ask(answer, **request or {})
        except BudgetExceeded:
            return number
    return None


def standing(service, name, **expected):
    """Once the process has reported."""
    assert thinkmeter.flush()
    limits.give_back()
    row = next(row for row in service.get("limits")["rows"] if row["name"] == name)
    assert {key: row[key] for key in expected} == expected


def test_a_call_that_could_pass_the_limit_is_refused_with_the_figures(limited):
    service = limited({"team": "legal", "monthly_usd": "0.05"}, spent=[{"team": "legal"}])
    # $0.012 was spent elsewhere, and 3 calls leave $0.00794.
    assert calls_until_refused(team="legal") == 3
    with pytest.raises(BudgetExceeded) as raised, thinkmeter.task("work", team="legal"):
        ask()
    refusal = pickle.loads(pickle.dumps(raised.value))
    assert str(refusal) == (
        "The monthly budget for team legal has $0.0079 left of $0.05, and this call could cost $0.0101"
    )
    assert (refusal.reason, refusal.scope, refusal.period) == ("spent", {"team": "legal"}, "month")
    assert refusal.limit_usd == Decimal("0.05")
    assert refusal.resets_at.astimezone(service.store.zone).strftime("%d %H:%M") == "01 00:00"
    assert calls_until_refused(3, team="sales") is None
    assert calls_until_refused(1, request={"max_output_tokens": 700}, team="legal") is None
    standing(service, "team legal", refused_calls=2, status="over")
    assert service.total("calls,error_rate") == {"calls": 8, "error_rate": 0}


def test_each_tenant_and_user_has_a_limit_of_its_own_and_every_budget_applies(limited):
    service = limited(
        {"each": "tenant", "daily_usd": "0.035"},
        {"each": "user", "task_type": "chat", "daily_usd": "0.015", "monthly_usd": 5},
        {"user": "ann", "monthly_usd": "0.025"},
        {"tenant": "quiet", "daily_usd": "0.001", "on_limit": "notify"},
    )
    assert [calls_until_refused(tenant=name) for name in ("quiet", 'O\'Neil \\ "é"\n', 7)] == [3, 3, 3]
    assert calls_until_refused(task_type="chat", user="bob") == 1
    assert calls_until_refused(task_type="chat", user="ann", tenant="other") == 1
    assert calls_until_refused(user="ann") == 1
    assert calls_until_refused(5, user="bob") is None
    assert calls_until_refused(5, tenant="quiet", environment="replay") is None
    standing(service, 'tenant O\'Neil \\ "é" ', cost_usd="0.03006", refused_calls=1, status="refusing")


def test_yesterdays_cost_does_not_count_today(limited):
    service = limited({"daily_usd": "0.025"})
    service.send(call(at=time.time() - timedelta(days=1).total_seconds(), output_tokens=10**6))
    assert calls_until_refused() == 2


def test_a_grant_lets_calls_through_again_once_and_is_audited(limited):
    service = limited({"each": "tenant", "daily_usd": "0.015"})
    assert calls_until_refused(tenant="acme") == 1
    for _ in range(2):
        service.post("limits/grants", tenant="acme", usd="$0,02", reason="Launch day", id="once")
    wait_for(lambda: calls_until_refused(1, tenant="acme") is None)
    assert (calls_until_refused(tenant="acme"), calls_until_refused(tenant="other")) == (1, 1)
    standing(service, "tenant acme", limit_usd="0.035", granted_usd="0.02", cost_usd="0.03006")
    (entry,) = [entry for entry in service.get("audit")["rows"] if entry["action"] == "grant"]
    assert entry["sentence"].startswith("Someone on this machine granted $0.02")
    assert entry["sentence"].endswith('00:00, with the reason "Launch day".')


def test_a_call_of_unknown_cost_counts_at_its_worst_and_one_that_was_turned_away_at_nothing(limited):
    service = limited({"daily_usd": "0.025"})
    for failure in (httpx2.ConnectError("refused"), httpx2.ReadTimeout("late")):
        with pytest.raises(httpx2.TransportError):
            ask(failure)
    assert calls_until_refused(5, 429) is None
    assert calls_until_refused() == 1
    # 48 bytes as tokens written to the cache, and the whole cap.
    standing(service, "all calls", cost_usd="0.01002", reserved_usd="0.01012", unknown_cost_calls=1)
    thinkmeter.instrument(f"{service.url}/v1/traces")
    assert calls_until_refused() == 0


@pytest.mark.parametrize(
    ("request_fields", "is_refused"),
    [
        ({}, False),
        ({"n": 2}, True),
        ({"service_tier": "priority"}, True),
        ({"input": "word " * 500}, True),
        ({"input": "字" * 1000}, True),
        ({"input": "data:image/png;base64," + "A" * 50_000}, False),
        ({"input": [{"type": "input_audio", "data": "A" * 50_000}]}, False),
        ({"input": "ACGT" * 12_500}, True),
        ({"model": "no-such-model", "max_output_tokens": 10**6}, False),
    ],
    ids=range(9),
)
def test_the_worst_case_follows_the_request(limited, request_fields, is_refused):
    limited({"daily_usd": "0.015"})
    assert calls_until_refused(1, request=request_fields) == (0 if is_refused else None)


def test_calls_without_a_cap_or_a_price_stop_once_the_limit_is_reached(limited):
    service = limited({"daily_usd": "0.025"})
    assert calls_until_refused(request={"max_output_tokens": None}) == 3
    assert calls_until_refused(request={"model": "no-such-model"}) == 0
    standing(service, "all calls", cost_usd="0.03006", status="over")


def test_a_call_without_a_cap_is_refused_if_its_prompt_alone_could_pass_the_limit(limited):
    limited({"daily_usd": "0.01"})
    assert calls_until_refused(1, request={"max_output_tokens": None, "input": "word " * 1000}) == 0


@pytest.mark.parametrize("request_fields", [{"model": "my-deployment"}, {"model": None, "prompt": {"id": "p"}}])
def test_calls_whose_model_only_the_answer_names_stay_within_the_limit(limited, request_fields):
    service = limited({"daily_usd": "0.055"})

    def answer(_):
        time.sleep(0.1)
        return response(tokens=(10, 1000, 0), id=f"resp_{next(_ids)}")

    with ThreadPoolExecutor(12) as pool:
        sent = pool.map(lambda _: calls_until_refused(1, answer, request_fields) is None, range(12))
    assert sum(sent) == 5
    standing(service, "all calls", cost_usd="0.0501", refused_calls=7)


def test_a_model_without_a_price_counts_for_nothing(limited):
    service = limited({"daily_usd": "0.015"})
    answers = [response(model="local", id=f"resp_{next(_ids)}") for _ in range(3)]
    assert [calls_until_refused(1, answer, {"model": "local"}) for answer in answers] == [None] * 3
    assert calls_until_refused() == 1
    standing(service, "all calls", cost_usd="0.01002", reserved_usd="0", unknown_cost_calls=3)


def test_background_work_counts_at_its_cost_once_that_is_known(limited):
    service = limited({"daily_usd": "0.1"})
    ask(response(status="queued", tokens=None, id="resp_late", text=""), background=True, max_output_tokens=5000)
    assert calls_until_refused(1, request={"max_output_tokens": 6000}) == 0
    done = Script(response(tokens=(10, 100, 0), id="resp_late", background=True))
    httpx2.Client(transport=done).get("https://api.openai.com/v1/responses/resp_late")
    assert thinkmeter.flush()
    wait_for(lambda: calls_until_refused(1, request={"max_output_tokens": 9800}) is None)
    standing(service, "all calls", cost_usd="0.01104", reserved_usd="0")


def test_a_call_that_is_cancelled_while_it_waits_holds_nothing(limited):
    limited({"daily_usd": "0.035"})

    async def cancel():
        waiting = asyncio.create_task(Script(500).async_openai().responses.create(model="house-model", input="Hello"))
        while not any(one.waiting_pico for one in limits._keeper._holdings.values()):
            await asyncio.sleep(0)
        waiting.cancel()
        return await asyncio.gather(waiting, return_exceptions=True)

    (kept_error,) = asyncio.run(cancel())
    with limits._keeper:
        assert [one.waiting_pico for one in limits._keeper._holdings.values()] == [{}]
    assert isinstance(kept_error, asyncio.CancelledError)


def test_a_budget_in_the_file_holds_after_its_user_is_erased(limited):
    service = limited({"user": "ann", "daily_usd": "0.035"}, spent=[{"user": "ann"}])
    service.post("erasures", dimension="user", name="ann")
    assert calls_until_refused(user="ann") == 2
    (row,) = service.get("limits")["rows"]
    assert row["name"].startswith("user erased-")
    standing(service, row["name"], cost_usd="0.03204")


def test_a_process_that_starts_during_a_restart_waits_for_it_but_not_in_a_long_absence(limited, tmp_path, monkeypatch):
    service = limited({"daily_usd": "0.01"}, spent=[{}])
    real_ask, failures = ServiceSender.ask, [ConnectionError(), ConnectionError()]

    def start_process():
        limits.start([])
        thinkmeter.instrument(service.url, spool_dir=tmp_path)

    def restarting(*arguments):
        if failures:
            raise failures.pop()
        return real_ask(*arguments)

    monkeypatch.setattr(ServiceSender, "ask", restarting)
    start_process()
    assert (calls_until_refused(), failures, list(tmp_path.glob("*.away"))) == (0, [], [])
    service.close()
    start_process()
    wait_for(lambda: limits._keeper.away_since_s)
    (sign,) = tmp_path.glob("*.away")
    os.utime(sign, (1, 1))
    start_process()
    wait_for(lambda: limits._keeper.away_since_s == 1)
    monkeypatch.setattr(admission, "_pauses_s", lambda: iter(()))
    assert calls_until_refused(2) is None


def test_input_that_the_request_does_not_show_is_reserved_once_it_has_been_seen(limited):
    limited({"daily_usd": "0.075"})
    # Each costs $0.03, of which the request shows $0.01.
    assert calls_until_refused(answer=lambda _: response(tokens=(10_000, 1000, 0), id=f"resp_{next(_ids)}")) == 2


def test_the_usual_call_asks_nothing_and_without_such_a_budget_reserves_nothing(limited, monkeypatch):
    service = limited({"team": "legal", "daily_usd": 1000}, {"daily_usd": "0.01", "on_limit": "notify"})
    assert calls_until_refused(1, team="legal") is None
    monkeypatch.setattr(limits._keeper, "_exchange", lambda **_: None)
    monkeypatch.setattr(time, "sleep", None)
    assert (calls_until_refused(30, team="legal"), calls_until_refused(30)) == (None, None)
    monkeypatch.undo()
    assert thinkmeter.flush()
    service.workspace.reader.exact()
    rows = service.store.rows("SELECT team, countIf(allowances != '') FROM call_rows GROUP BY team ORDER BY team")
    assert rows == [["", 0], ["legal", 31]]


def test_while_the_service_is_away_only_what_is_known_to_be_spent_or_asked_for_is_refused(
    limited, tmp_path, monkeypatch
):
    monkeypatch.setattr(admission, "RESTART_WAIT_S", 0.2)
    service = limited(
        {"each": "tenant", "daily_usd": "0.035"}, {"team": "strict", "daily_usd": 9, "while_away": "refuse"}
    )
    assert (calls_until_refused(tenant="spent"), calls_until_refused(1, tenant="begun")) == (3, None)
    service.close()
    assert [calls_until_refused(6, tenant=name) for name in ("spent", "begun", "new")] == [0, 2, None]
    # A process that starts now has the last copy of the rules.
    limits.start([])
    thinkmeter.instrument(service.url, spool_dir=tmp_path)
    with pytest.raises(BudgetExceeded, match="cannot be reached") as raised, thinkmeter.task("work", team="strict"):
        ask()
    assert raised.value.reason == "away"
    assert calls_until_refused(2, tenant="other") is None


def test_waiting_for_the_service_does_not_block_the_event_loop(limited, monkeypatch):
    limited({"daily_usd": 1})
    monkeypatch.setattr(time, "sleep", None)
    client = Script(response()).async_openai()
    assert asyncio.run(client.responses.create(model="house-model", input="Hello")).output_text == "ok"


def test_a_refusal_reaches_the_application_as_itself_through_every_sdk_with_no_retry(limited):
    service, script = limited({"daily_usd": "0.01"}, spent=[{}]), Script(500)
    chat, client = {"model": "house-model", "messages": HELLO}, httpx2.Client(transport=script)
    gemini = script.gemini()
    with local_server(lambda *_: script.requests.append("sent")) as url:
        keys = {"aws_access_key_id": "key", "aws_secret_access_key": "key", "region_name": "us-east-1"}
        bedrock = boto3.client("bedrock-runtime", endpoint_url=url, **keys)
        thinkmeter.instrument(service.url, providers={"127.0.0.1": "ollama"})
        attempts = [
            lambda: script.openai().chat.completions.create(**chat),
            lambda: script.openai().responses.create(model="house-model", input="Hello", stream=True),
            lambda: asyncio.run(script.async_openai().chat.completions.create(**chat)),
            lambda: script.anthropic().messages.create(**chat, max_tokens=10),
            lambda: script.anthropic().messages.stream(**chat, max_tokens=10).__enter__(),
            lambda: asyncio.run(script.async_anthropic().messages.create(**chat, max_tokens=10)),
            lambda: gemini.models.generate_content(model="house-model", contents="Hello"),
            lambda: asyncio.run(gemini.aio.models.generate_content(model="house-model", contents="Hello")),
            lambda: gemini.interactions.create(model="house-model", input="Hello"),
            lambda: bedrock.converse(modelId="house-model", messages=[]),
            lambda: Mistral("key", server_url=url).chat.complete(**chat),
            lambda: cohere.ClientV2("key", base_url=url).chat(**chat),
            lambda: ollama.Client(url).chat(**chat),
            lambda: requests.post(f"{url}/v1/chat/completions", json=chat),
            lambda: client.post("https://api.openai.com/v1/embeddings", json={"model": "house-model"}),
        ]
        for attempt in attempts:
            with pytest.raises(BudgetExceeded):
                attempt()
    assert script.requests == []
    standing(service, "all calls", refused_calls=len(attempts))
    assert service.total("calls") == {"calls": 1}


def test_another_instrumentations_report_of_a_refusal_is_no_call(service):
    refused = {"input_tokens": None, "output_tokens": None, "finish_word": None}
    names = ("BudgetExceeded", "thinkmeter.errors.BudgetExceeded", "PolicyViolation", "BudgetExceededError")
    service.send(*(call(error_type=name, **refused) for name in (*names, "guardrails.PolicyViolation")))
    service.send(call(error_type="BudgetExceeded", output_tokens=None, finish_word=None))
    kept = sorted(row["error_type"] for row in service.calls())
    assert kept == ["BudgetExceeded", "BudgetExceededError", "guardrails.PolicyViolation"]
    assert service.get("quality")["unread"] == []


POLICY = """
[[policy]]
id = "review"
version = 1
task_type = "review"
effort = "high"
max_generated_tokens = 1000
on_violation = "refuse"
fallback = [{ max_generated_tokens = 2000 }]
step_down = { effort = "low", max_generated_tokens = 400 }
"""


@pytest.mark.parametrize("on_limit", ["refuse", "notify"])
def test_a_policy_steps_down_at_the_budgets_share(limited, tmp_path, on_limit):
    budget = {"each": "tenant", "daily_usd": "0.02", "step_down_at": "0.6", "on_limit": on_limit}
    service = limited(budget, spent=[{"tenant": "busy"}, {"tenant": "calm", "output_tokens": 700}])
    (tmp_path / "policies.toml").write_text(POLICY)
    policy = thinkmeter.Policies.load(tmp_path / "policies.toml").resolve("review")
    script = Script(lambda request: response(tokens=(10, 100, 0), id=f"resp_{next(_ids)}"))

    def review(attempt):
        return script.openai().responses.create(**attempt.params("openai.responses", model="house-model"), input="Hi")

    for tenant in ("calm", "busy"):
        assert policy.run(review, tenant=tenant).ok
    with thinkmeter.task("review", tenant="busy", policy=policy):
        review(policy)

    async def review_async(attempt):
        return review(attempt)

    assert asyncio.run(policy.run_async(review_async, tenant="busy")).ok
    asked = [(body["reasoning"]["effort"], body["max_output_tokens"]) for body in script.bodies]
    assert asked == [("high", 1000), ("low", 400), ("low", 400), ("low", 400)]
    standing(service, "tenant busy", step_downs=3, status="stepping down")
    standing(service, "tenant calm", step_downs=0, status="within the limit")
    assert service.total("policy_violations,error_rate") == {"policy_violations": 0, "error_rate": 0}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"effort": "medium", "max_generated_tokens": 8000}, ("low", 2000)),
        ({"effort": "minimal", "max_generated_tokens": 8000}, ("minimal", 2000)),
        ({"effort": "medium", "max_generated_tokens": 8000, "model": "cheaper"}, ("medium", 8000)),
    ],
)
def test_a_step_down_never_asks_the_same_model_for_more(step, expected):
    policy = Policy(id="review", version="2", effort="low", max_generated_tokens=2000, step_down=step).stepped_down()
    assert (policy.effort, policy.max_generated_tokens) == expected


def test_a_policy_for_any_task_type_runs_under_the_budget_of_the_one_that_was_asked_for(limited):
    service = limited({"task_type": "chat", "daily_usd": "0.015"})
    policy = thinkmeter.Policies([Policy(id="default", version="1")]).resolve("chat")
    assert policy.run(lambda _: ask()).ok
    with pytest.raises(BudgetExceeded):
        policy.run(lambda _: ask())
    assert thinkmeter.flush()
    assert service.rows("calls", group_by="task_type,policy") == [
        {"task_type": "chat", "policy": "default", "calls": 1}
    ]


def test_the_runner_passes_on_a_refusal_of_its_fallback(limited, tmp_path):
    limited({"daily_usd": "0.025"})
    (tmp_path / "policies.toml").write_text(POLICY)
    client = Script(response("", "incomplete", (10, 1000, 1000))).openai()
    with pytest.raises(BudgetExceeded):
        thinkmeter.Policies.load(tmp_path / "policies.toml").resolve("review").run(
            lambda attempt: client.responses.create(**attempt.params("openai.responses", model="house-model"))
        )


FORKING = """
import httpx2
def spend():
    answer = {"object": "response", "status": "completed", "usage": {"input_tokens": 10, "output_tokens": 1000}}
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer)))
    client.post("https://api.openai.com/v1/responses", json={"model": "house-model", "max_output_tokens": 1000})
    os.write(1, b".")
spend()
for _ in range(3):
    if os.fork() == 0:
        try:
            while True:
                spend()
        except thinkmeter.BudgetExceeded:
            sys.exit()
for _ in range(3):
    os.wait()
"""


def test_a_forked_child_does_not_spend_its_parents_allowance(programs, serve, midday_zone):
    service = serve(prices=TEST_PRICES, budgets=[{"daily_usd": 1, "on_limit": "refuse"}], timezone=midday_zone)
    output, _ = programs.script(FORKING, THINKMETER_ENDPOINT=service.url).communicate()
    assert len(output) == 99
