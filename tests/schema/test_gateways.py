"""A call counts once when an application and a gateway both see it, and when a span around it repeats it."""

from dataclasses import replace

import pytest

from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick, span, task
from thinkmeter_schema.settle import surroundings

pytestmark = pytest.mark.embedded_by_default
HOUR_S = 3600
MADE_UP_ID = "chatcmpl-6bedea2d-cbbb-43bd-ab76-f72b183e7c4d"


def proxied(attributes=None, **given):
    """LiteLLM's report of a call for `smart`, which Anthropic served."""
    routing = {"litellm.model_group": "smart", "litellm.provider.model": "anthropic/house-model"}
    usual = {"scope": "litellm", "service": "proxy", "provider": "anthropic", "model": "smart", "seconds": 0.9}
    return call(routing | (attributes or {}), **(usual | given))


def asked(**given):
    return call(**({"request_model": "smart", "model": "smart"} | given))


@pytest.fixture(params=["together", "in turn", "in reverse", "in turn, in large traces"])
def arrive(request, service, monkeypatch):
    """Takes the spans of several stories, each an hour after the last, and gives the calls of each."""
    if "large" in request.param:
        monkeypatch.setattr(surroundings, "SMALL_TRACE_SPANS", 0)

    def send(*stories):
        stories = [[replace(one, at=one.at + HOUR_S * hour) for one in story] for hour, story in enumerate(stories)]
        step = -1 if "reverse" in request.param else 1
        turns = [
            [story[::step][turn] for story in stories if turn < len(story)] for turn in range(max(map(len, stories)))
        ]
        for batch in [[one for turn in turns for one in turn]] if request.param == "together" else turns:
            service.send(*batch)
            service.service.settler.catch_up()
        rows = service.calls()
        return [
            [row for row in rows if int(row["started_at"][11:13]) == (12 + hour) % 24] for hour in range(len(stories))
        ]

    return send


def test_an_application_and_its_gateway(arrive):
    work, other_work, root = task("1", tenant="acme"), task("2"), span(name="job")
    hit = {"litellm.cache_hit": True}
    failure = {"failed": True, "error_type": "RateLimitError", "input_tokens": None, "output_tokens": None}
    outer, before_hit = asked(seconds=3), asked(response_id="old")
    server, lookup = span(parent=outer, service="proxy"), span(parent=before_hit, service="proxy")
    by_id, by_usage, cached, cached_v2, failed, fell_back, in_process, apart = arrive(
        [
            asked(scope="thinkmeter", parent=work, response_id="a", reasoning_tokens=400, effort="high"),
            proxied(
                {"llm.user": "customer", "metadata.user_api_key_team_alias": "legal"}, response_id="a", at=NOON + 2
            ),
            work,
        ],
        [asked(scope="langfuse-sdk", parent=root), root, proxied(response_id="b")],
        [
            proxied(response_id="c"),
            proxied(hit, response_id="c", at=NOON + 600, seconds=0.001),
            asked(response_id="c", at=NOON + 599.99, seconds=0.02, parent=other_work),
        ],
        [before_hit, lookup, span(parent=lookup, name="cache.get llm_response", scope="litellm", service="proxy")],
        [asked(**failure), proxied(response_id="its own", **failure)],
        [outer, server, proxied(parent=server, **failure), proxied(parent=server, at=NOON + 1)],
        [call(scope="thinkmeter", provider="anthropic", response_id="msg_1"), proxied(response_id=MADE_UP_ID)],
        [
            proxied(response_id="d"),
            asked(response_id="e"),
            call(scope="langfuse-sdk", request_model="another-model"),
            asked(scope="langfuse-sdk", at=NOON + 60),
            call(scope="langfuse-sdk", tenant="one", at=NOON + 120),
            call(scope="thinkmeter", tenant="another", response_id="f", at=NOON + 120),
            proxied(at=NOON + 300, **failure),
            proxied(service="another proxy", at=NOON + 300, **failure),
            call(at=NOON + 300, **failure),
            call(response_id="d", request_model="another-model", output_tokens=5, at=NOON + 200),
        ],
    )
    assert_has(*by_id, provider="anthropic", model="house-model", cost_usd="0.012", service="app", reports=2)
    assert_has(*by_id, task_id="1", tenant="acme", team="legal", user="customer", effort="high")
    assert_has(*by_id, reasoning_tokens=400, reasoning_cost_usd="0.004")
    assert_has(*by_usage, task_type="job", model="house-model", cost_usd="0.012")
    assert ([pick(row, "cost_usd", "task_id") for row in cached], cached_v2) == ([("0.012", None)], [])
    assert_has(*failed, provider="anthropic", finish="error", reports=2)
    assert [pick(row, "finish", "cost_usd") for row in fell_back] == [("error", "0"), ("completed", "0.012")]
    assert_has(*in_process, instrumentation="thinkmeter", reports=2)
    assert [row["reports"] for row in apart] == [1] * 10


def test_streams_and_calls_without_counts_behind_a_gateway(service):
    work, no_counts = task("1"), {"input_tokens": None, "output_tokens": None, "finish_word": None}
    ours = {"scope": "thinkmeter", "parent": work, "stream": True}
    service.send(
        asked(response_id="a", reported_cost_usd="0.5", **ours),
        proxied(response_id="a", task_type="the gateway's"),
        asked(response_id="b", error_type="GeneratorExit", at=NOON + 60, **ours, **no_counts),
        proxied(response_id="b", input_tokens=10, output_tokens=1, at=NOON + 60),
        asked(response_id="c", error_type="ReadError", at=NOON + 120, **ours, **no_counts),
        proxied(response_id="its own", error_type="APIError", input_tokens=10, output_tokens=1, at=NOON + 120),
        call(error_type="ReadTimeout", at=NOON + 180, **ours, **no_counts),
        call(scope="langfuse-sdk", at=NOON + 179.99, seconds=1.02, **no_counts),
    )
    assert [pick(row, "provider", "finish", "cost_usd", "cost_source", "task_id") for row in service.calls()] == [
        ("anthropic", "completed", "0.012", "contract", "1"),
        ("anthropic", "cancelled", "0.00003", "partial", "1"),
        ("anthropic", "error", "0.00003", "partial", "1"),
        ("openai", "timeout", None, None, "1"),
    ]


def test_a_span_with_a_model_and_counts_is_a_call_unless_it_repeats_its_children(arrive):
    def wrapper(operation, tokens, **given):
        return call(operation=operation, input_tokens=tokens, output_tokens=tokens, agent="helper", seconds=9, **given)

    def around(outer, between, count):
        step = span(parent=outer, operation=between)
        return [outer, step, *(call(parent=step, at=NOON + number) for number in range(count))]

    work, ours = task("1"), {"scope": "thinkmeter", "task_type": "review"}
    stories = arrive(
        [wrapper("ponder", 1000)],
        [wrapper("invoke_agent", 1000)],
        around(wrapper("run", 2000), "cycle", 2),
        around(wrapper("chat", 2000), None, 2),
        around(wrapper("invoke_agent", 5000), "cycle", 1),
        around(wrapper("call_llm", 500), "execute_tool", 1),
        around(wrapper("workflow", 1000), "execute_tool", 1),
        [work, outer := wrapper(None, 2000, parent=work), call(parent=outer), call(parent=outer)],
        [wrapper("fetch_response", 1000)],
        [outer := wrapper("rag", 2000), call(parent=outer, operation="embeddings", output_tokens=None)],
        [outer := wrapper("generate", 1000), call(parent=outer, failed=True, input_tokens=None, output_tokens=None)],
        [outer := wrapper("chat", 1000), inner := wrapper(None, 1000, parent=outer), call(parent=inner)],
        [outer := wrapper("chat", 2000), *around(wrapper(None, 2000, parent=outer), "cycle", 2)],
        [outer := wrapper("chat", 2000), step := span(parent=outer), *(call(parent=step, **ours) for _ in "12")],
    )
    assert [sorted(row["cost_usd"] for row in rows) for rows in stories] == [
        *(["0.012"], ["0.012"], ["0.012"] * 2, ["0.012"] * 2, ["0.012"]),
        *(["0.006", "0.012"], ["0.012"], ["0.012"] * 2, []),
        *(["0.002", "0.024"], ["0.012"], ["0.012"], ["0.012"] * 2, ["0.012"] * 2),
    ]
    assert stories[1][0]["task_type"] == "helper"


def test_a_burst_of_equal_calls_is_matched_one_to_one(service):
    service.send(*(proxied(response_id=str(number), at=NOON + number / 1000) for number in range(50)))
    service.send(*(asked(scope="langfuse-sdk", at=NOON + number / 1000) for number in range(50)))
    assert service.total("calls,cost_usd") == {"calls": 50, "cost_usd": "0.6"}


@pytest.mark.on_server
def test_a_gateway_that_the_config_names_keeps_its_new_price_through_a_resend(serve):
    spans = [asked(response_id="a", task_type="review"), call(response_id="a", service="edge", scope="envoy")]
    sources = [{"service": "edge", "gateway": True}]
    first = serve(sources=sources)
    for one in spans:
        first.send(one)
        rows = first.calls()
    assert_has(*rows, model="house-model", task_type="review", cost_usd=None)
    first.close()
    second = serve(first.store.database, sources=sources, prices=TEST_PRICES)
    second.service.keep_prices()
    second.send(spans[0])
    assert second.total("calls,cost_usd") == {"calls": 1, "cost_usd": "0.012"}
