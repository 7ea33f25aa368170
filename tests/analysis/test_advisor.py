"""The advisor on seeded traffic whose true needs are known."""

import json
import math
import tomllib
from itertools import chain
from statistics import NormalDist

import pytest

from tests.support.needs import DAY_S, MU, PERIOD, SIGMA, advised, needs, truly_cut_off
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick, task
from thinkmeter import Policy
from thinkmeter.vocabulary import NAME_OF
from thinkmeter_analysis.advice import pace, survey

CAP_FOR_20_PERCENT = round(math.exp(MU + SIGMA * NormalDist().inv_cdf(0.8)))


@pytest.fixture(scope="module")
def shared(start_service):
    """Each test has task types of its own."""
    service = start_service(prices=TEST_PRICES, review_cost_usd={"reviewed": 5})
    yield service
    service.close()


def traffic(task_type, count, cap, at=NOON, over_s=DAY_S, scale=1, input_follows_need=False, **given):
    for place, need in enumerate(needs(count, scale)):
        tokens = min(need, cap or need)
        yield call(
            **{"task_id": f"{at}-{cap}-{place}", "task_type": task_type, "effort": "high"} | given,
            at=at + place * over_s / count,
            max_output_tokens=cap,
            finish_word=["length" if need > tokens else "stop"],
            input_tokens=need * 5 if input_follows_need else 1000,
            output_tokens=tokens,
            seconds=tokens / 100,
        )


def finished(tokens):
    return {NAME_OF["output_tokens"]: tokens, NAME_OF["finish_word"]: ["stop"]}


def call_usd(output_tokens):
    return 0.002 + output_tokens / 100_000


def two_levels(task_type, count, over_s, low=None, high=None):
    """A task costs $0.072 at high and $0.012 at low, and all succeed."""
    for place in range(count):
        for level, tokens, given in (("high", 7000, high or {}), ("low", 1000, low or {})):
            own = task(f"{level}{place}", task_type, at=NOON + place * over_s / count, **given.get("task", {}))
            yield own
            yield call(parent=own, effort=level, output_tokens=tokens, max_output_tokens=9000, **given.get("call", {}))


def test_a_reachable_target_is_met_within_a_point(shared):
    shared.send(*traffic("lowered", 1000, 20_000, NOON - DAY_S), *traffic("lowered", 1000, CAP_FOR_20_PERCENT))
    for target in (0.02, 0.05, 0.1):
        found = advised(shared, "lowered", target=target)
        (limits,), (advice,) = found["limits"], found["advice"]
        assert abs(truly_cut_off(limits["advised_cap"]) - target) < 0.01
        assert abs(truly_cut_off(limits["advised_cap"]) - advice["expected_cut_off_rate"]) < 0.005
        assert_has(limits, cap=CAP_FOR_20_PERCENT, cut_off_rate=0.2, status="see advice")
        assert advice["kind"] == "raise_cap"
        assert f"max_generated_tokens = {limits['advised_cap']}" in advice["policy_lines"]


def test_a_target_beyond_the_data_is_called_unknown(shared):
    shared.send(*traffic("unknown", 500, 1000), *traffic("unknown", 500, CAP_FOR_20_PERCENT, NOON - DAY_S))
    found = advised(shared, "unknown", target=0.05)
    (advice,) = found["advice"]
    assert (found["limits"][0]["advised_cap"], advice["kind"]) == (None, "cap_unknown")
    assert "more than roughly 1,700 tokens" in advice["evidence"]
    assert "cannot tell how much more" in advice["evidence"]
    assert advice["proposal"]["changes"]["max_generated_tokens"] == 3300
    assert abs(truly_cut_off(advised(shared, "unknown", target=0.3)["limits"][0]["advised_cap"]) - 0.3) < 0.01


def test_cut_offs_that_go_with_long_inputs_call_for_shorter_inputs(shared):
    shared.send(*traffic("long", 200, CAP_FOR_20_PERCENT, input_follows_need=True))
    assert [advice["kind"] for advice in advised(shared, "long")["advice"]] == ["shorten_input"]


def test_the_monthly_figure_is_the_same_for_any_range_and_unrelated_filter(shared, monkeypatch):
    # 720 tasks a day at high, each $0.06 too costly.
    shared.send(*two_levels("steady", 1080, 1.5 * DAY_S), *traffic("other", 7, 9000, NOON - 5 * DAY_S, 7 * DAY_S))
    for options in (
        PERIOD,
        PERIOD | {"task_type": "steady"},
        {"from_": "2026-11-10", "model": "house-model"},
        {"to": "2026-11-11"},
        {"from_": "2026-11-11T03:00Z", "to": "2026-11-11T09:00Z"},
        {"from_": "2026-11-11T12:00Z", "to": "2099-01-01"},
        PERIOD | {"level": "high"},
        PERIOD | {"effort": "high", "policy": "steady"},
        {"day": "2026-11-11"},
    ):
        (advice,) = [one for one in shared.get("advice", **options)["advice"] if one["task_type"] == "steady"]
        assert pick(advice, "kind", "monthly_change_usd", "traffic_hours") == ("lower_level", "-1296.00", 36), options
    (entry,) = tomllib.loads(advice["policy_lines"])["policy"]
    assert_has(entry, id="steady", version="1", task_type="steady", effort="low", max_generated_tokens=9000)

    monkeypatch.setattr(pace, "_MOST_CALLS", 1000)
    sampled = advised(shared, "steady")
    assert (sampled["left_out"]["sampled_every_hours"], sampled["advice"][0]["monthly_change_usd"]) == (5, "-1296.00")


def test_the_monthly_figure_of_a_cap_is_for_the_calls_that_have_it(shared):
    shared.send(*traffic("trial", 400, 20_000, NOON - 5 * DAY_S, 60), *traffic("trial", 400, 1000))
    (advice,) = advised(shared, "trial", target=0.05)["advice"]

    def answer_usd(cap):
        return sum(call_usd(min(need, cap)) for need in needs(400)) / sum(need <= cap for need in needs(400))

    expected_usd = 30 * 200 * (answer_usd(advice["proposal"]["changes"]["max_generated_tokens"]) - answer_usd(1000))
    assert float(advice["monthly_change_usd"]) == pytest.approx(expected_usd, rel=0.03)

    cap = advice["proposal"]["changes"]["max_generated_tokens"]
    more_usd = 30 * sum(call_usd(min(need, cap)) - call_usd(min(need, 1000)) for need in needs(400))
    assert float(advice["monthly_bill_change_usd"]) == pytest.approx(more_usd, rel=0.03)
    assert f"the bill rises by about ${advice['monthly_bill_change_usd']} a month" in advice["evidence"]


def test_a_single_job_that_has_stopped_has_a_monthly_figure_only_in_a_past_range(shared):
    shared.send(*two_levels("backfill", 156, 13 * 3600))
    (advice,) = advised(shared, "backfill", to="2099-01-01")["advice"]
    assert pick(advice, "monthly_change_usd", "monthly_unknown_because") == (None, "traffic_stopped")
    (advice,) = advised(shared, "backfill")["advice"]
    assert advice["monthly_change_usd"] == "-518.40"  # 12 tasks an hour, each $0.06 too costly.
    assert "13.0 h of traffic (10 to 11 Nov 2026), which has since stopped" in advice["evidence"]


def test_a_larger_cap_keeps_the_thinking_budget_and_a_use_for_the_fallback(shared):
    keys = {"effort": "medium", "max_generated_tokens": 2400, "fallback": [{"max_generated_tokens": 3600}]}
    stamp = {"policy": "p", "policy_version": "v9"}
    shared.send(
        task("first", "budgeted", policy_definition=Policy(id="p", version="v9", **keys).definition, **stamp),
        *traffic("budgeted", 100, 2400, scale=2, effort=None, budget_tokens=1200, **stamp),
    )
    (entry,) = tomllib.loads(advised(shared, "budgeted")["advice"][0]["policy_lines"])["policy"]
    assert_has(entry, version="v10", max_generated_tokens=4800, fallback=[{"max_generated_tokens": 7200}])
    assert Policy(**entry).params("anthropic", model="claude-sonnet-4-5")["thinking"]["budget_tokens"] == 1200


def test_a_burst_or_an_unknown_cost_gives_no_monthly_figure(shared):
    shared.send(*two_levels("burst", 150, 600))
    shared.send(*traffic("free", 300, 1000, request_model="unlisted"))
    shared.send(*traffic("free", 300, 20_000, NOON - DAY_S, request_model="unlisted"))
    for task_type, reason in (("burst", "too_little_traffic"), ("free", "cost_unknown")):
        (advice,) = advised(shared, task_type, target=0.1)["advice"]
        assert pick(advice, "monthly_change_usd", "monthly_unknown_because") == (None, reason)


def test_a_lower_level_is_advised_only_if_it_is_known_to_be_better_at_the_same_work(shared):
    risky = Policy(id="risky", version="1", risk_level="high", effort="high")
    under_risky = {"task": {"policy": "risky", "policy_version": "1", "policy_definition": risky.definition}}
    staging, production = ({"task": {"environment": name}} for name in ("staging", "production"))
    reviewed = {"task": {"review": "needed"}}
    differences = {
        "risks": {"high": under_risky},
        "reviewed": {"low": reviewed},
        "reviewed at no set cost": {"low": reviewed},
        "staging": {"low": staging, "high": production},
        "larger inputs": {"high": {"call": {"input_tokens": 50_000}}},
        "same work": {"low": production, "high": production},
    }
    for name, given in differences.items():
        shared.send(*two_levels(name, 150, DAY_S, **given))
    timeout = {"error_type": "timeout", "failed": True, "input_tokens": None, "output_tokens": None}
    more_calls = {
        "costs more": lambda own, place: call(
            parent=own, at=own.at + 2, effort="low", **timeout if place < 2 else {"output_tokens": 20_000}
        ),
        "unpriced step": lambda own, _: call(parent=own, at=own.at + 2, effort="low", request_model="unlisted"),
        "no outcome": lambda own, place: call(task_id=f"lost{place}", task_type="no outcome", effort="low"),
    }
    for name, another in more_calls.items():
        spans = list(two_levels(name, 150, DAY_S))
        shared.send(*spans, *(another(own, place) for place, own in enumerate(spans[2::4])))
    spans = []
    # Low succeeds less often for each tenant, and more often overall.
    for level, tenant, count, successes in [
        *(("high", "easy", 50, 50), ("high", "hard", 200, 120)),
        *(("low", "easy", 200, 180), ("low", "hard", 50, 20)),
    ]:
        for place in range(count):
            outcome = "success" if place < successes else "failure"
            own = task(f"{level}{tenant}{place}", "tenants", tenant=tenant, outcome=outcome)
            spans += [own, call(parent=own, effort=level, output_tokens=7000 if level == "high" else 1000)]
    shared.send(*spans)
    found = advised(shared, [*differences, *more_calls, "tenants"])
    (advice,) = [one for one in found["advice"] if one["kind"] == "lower_level"]
    assert pick(advice, "task_type", "monthly_change_usd") == ("same work", "-270.00")
    assert "a lower level ran that was not shown" in advised(shared, "staging")["summary"]
    for name in ("eu", "us"):
        there = {"task": {"environment": name}}
        shared.send(*two_levels("regions", 150, DAY_S, low=there, high=there))
    assert [one["monthly_change_usd"] for one in advised(shared, "regions")["advice"]] == ["-540.00"]


def test_a_step_a_version_or_a_cap_is_not_hidden_by_a_healthy_one(shared):
    shared.send(
        *traffic("steps", 200, 1000, step="draft"),
        *traffic("steps", 200, 9000, NOON + 1, step="check"),
        *traffic("versions", 200, 1000, policy_version="1"),
        *traffic("versions", 600, 9000, NOON + 1, policy_version="2"),
        *traffic("caps", 40, 1000),
        *traffic("caps", 1000, 9000, NOON + 1),
    )
    found = advised(shared, ["steps", "versions", "caps"])
    assert {pick(one, "task_type", "policy_version", "step", "kind") for one in found["advice"]} == {
        ("steps", "", "draft", "cap_unknown"),
        ("versions", "1", "", "raise_cap"),
        ("caps", "", "", "raise_cap"),
    }
    assert [row["cut_off_rate"] for row in found["limits"] if row["status"] == "see advice"] == [0.5] * 3
    (advice,) = advised(shared, "versions", policy_version="1")["advice"]
    assert advice["proposal"]["policy"]["version"] == "3"


def test_a_first_cap_suits_the_steps_that_a_filter_hides(shared):
    shared.send(*traffic("open", 200, None, step="write", scale=5), *traffic("open", 200, None, step="label"))
    for options in ({}, {"step": "label"}):
        (advice,) = advised(shared, "open", **options)["advice"]
        assert abs(truly_cut_off(advice["proposal"]["policy"]["max_generated_tokens"] / 5) - 0.02) < 0.005


def test_nothing_to_change_is_said_only_when_all_is_known_to_be_well(shared):
    failed = {"task_id": "t", "task_type": "failing", "error_type": "500", "failed": True, "output_tokens": None}
    shared.send(
        *traffic("well", 200, 9000),
        *traffic("few", 30, 9000),
        *traffic("few and bad", 30, 1000),
        *traffic("mended", 200, 1000, NOON - DAY_S, policy_version="1"),
        *traffic("mended", 200, 9000, policy_version="2"),
        *(call(**failed) for _ in range(100)),
    )
    names = ("well", "few", "few and bad", "mended", "failing", "absent")
    assert {name: advised(shared, name)["summary"].partition(".")[0] for name in names} == {
        "well": "Nothing to change",
        "few": "There is too little data to give advice",
        "few and bad": "1 change to consider",
        "mended": "No problem was found in what is still in use",
        "failing": "1 change to consider",
        "absent": "No call in this range matches the filters",
    }
    assert "cut off or failed in mended (version 1)" in advised(shared, "mended")["summary"]
    assert advised(shared, "Mendde", level="high")["summary"].endswith('Did you mean task type "mended"?')


def test_a_problem_does_not_vanish_because_something_else_ran_later(shared):
    shared.send(
        *traffic("nightly", 150, 30_000),
        *traffic("nightly", 40, 1000, NOON + 3600, 1800),
        *traffic("tried", 100, 1000, over_s=8 * 3600, policy_version="1"),
        *traffic("tried", 1, 1000, NOON + 10 * 3600, policy_version="2"),
        *traffic("raised", 40, 1000, NOON - DAY_S),
        *traffic("raised", 100, 30_000),
    )
    found = advised(shared, ["nightly", "tried", "raised"])
    assert {pick(one, "task_type", "policy_version") for one in found["advice"]} == {("nightly", ""), ("tried", "1")}
    assert "cut off or failed in raised (an earlier cap)" in found["summary"]


def test_a_retry_that_is_not_numbered_does_not_count_as_a_first_attempt(shared):
    first = list(traffic("unnumbered", 300, 1000))
    retries = [
        call(one.attributes | {NAME_OF["max_output_tokens"]: 16_000} | finished(need), at=one.at + 20)
        for one, need in zip(first, needs(300), strict=True)
        if need > 1000
    ]
    shared.send(*first, *retries)
    (advice,) = advised(shared, "unnumbered")["advice"]
    cap = advice["proposal"]["changes"]["max_generated_tokens"]
    assert truly_cut_off(cap) == pytest.approx(0.02, abs=0.003)

    def month_usd(cap):
        return 30 * sum(call_usd(min(need, cap)) + (need > cap) * call_usd(need) for need in needs(300))

    for name in ("monthly_change_usd", "monthly_bill_change_usd"):
        assert float(advice[name]) == pytest.approx(month_usd(cap) - month_usd(1000), rel=0.05)


def test_timeouts_get_one_card_from_just_over_two_percent(shared):
    policy = Policy(id="late", version="1", max_generated_tokens=9000, timeout_ms=5000)
    timeout = {"error_type": "timeout", "failed": True, "output_tokens": None, "finish_word": None}
    spans = []
    for place in range(120):
        stamp = {"policy": "late", "policy_version": "1", "policy_definition": policy.definition}
        own = task(f"late{place}", "late", at=NOON + place, **stamp)
        spans.append((own, call(parent=own, max_output_tokens=9000, **timeout if place < 3 else {})))
    shared.send(*chain(*spans))
    assert [one["kind"] for one in advised(shared, "late")["advice"]] == ["raise_timeout"]


def test_of_too_many_groups_those_that_matter_most_are_judged(shared, monkeypatch):
    monkeypatch.setattr(survey, "MOST_GROUPS", 2)
    shared.send(
        *traffic("many", 100, 9000, step="cheap"),
        *traffic("many", 100, 90_000, step="costly", scale=9),
        *traffic("many", 100, 100, step="cut off", scale=0.1),
        *traffic("many", 5, 9000, step="rare"),
    )
    found = advised(shared, "many")
    assert [row["step"] for row in found["limits"]] == ["cut off", "costly"]
    assert_has(found["left_out"], groups=1, small_groups=1)
    printed = shared.command("advise", "--where", "task_type=many", "--from", "2026-11-01").stdout
    assert "leaves out 1 more" in found["summary"]
    assert found["summary"] in printed
    assert found["advice"][0]["policy_lines"] in printed


@pytest.mark.xdist_group("demo")
def test_it_finds_the_demos_two_planted_faults(demo):
    advice = json.loads(demo.command("advise", "--format", "json").stdout)["advice"]
    assert {(one["task_type"], one["policy_version"], one["kind"]) for one in advice} == {
        ("invoice_extraction", "4", "raise_cap"),
        ("ticket_triage", "2", "lower_level"),
    }
    assert 'effort = "low"' in demo.command("advise").stdout
