"""The advisor on seeded traffic whose true needs are known."""

import json
import math
import random
from statistics import NormalDist

import pytest

from tests.support.spans import NOON, call

MU, SIGMA = math.log(1000), 0.6
CAP_FOR_20_PERCENT = round(math.exp(MU + SIGMA * NormalDist().inv_cdf(0.8)))
PERIOD = {"from_": "2026-11-01", "to": "2026-12-01"}


def truly_cut_off(cap):
    return 1 - NormalDist(MU, SIGMA).cdf(math.log(cap))


def traffic(count, cap, at=NOON, input_follows_need=False):
    draw = random.Random(cap)
    for _ in range(count):
        need = round(draw.lognormvariate(MU, SIGMA))
        given = {
            "finish_word": ["length" if need > cap else "stop"],
            "output_tokens": min(need, cap),
            "seconds": min(need, cap) / 100,
        }
        given["input_tokens"] = need * 5 if input_follows_need else 1000
        yield call(task_id="t", task_type="review", effort="high", max_output_tokens=cap, at=at, **given)


def test_a_reachable_target_is_met_within_a_point(service):
    service.send(*traffic(6000, 20_000, NOON - 86_400), *traffic(6000, CAP_FOR_20_PERCENT))
    for target in (0.02, 0.05, 0.1):
        found = service.get("advice", target=target, **PERIOD)
        (limits,), (advice,) = found["limits"], found["advice"]
        assert abs(truly_cut_off(limits["advised_cap"]) - target) < 0.01
        assert advice["kind"] == "raise_cap"
        assert f"max_generated_tokens = {limits['advised_cap']}" in advice["policy_lines"]
        assert float(advice["monthly_change_usd"]) < 0
    assert 0.001 < truly_cut_off(limits["advised_timeout_ms"] / 10) < 0.01


def test_a_target_beyond_what_was_ever_allowed_is_called_unknown(service):
    service.send(*traffic(8000, CAP_FOR_20_PERCENT))
    found = service.get("advice", target=0.05, **PERIOD)
    assert (found["limits"][0]["advised_cap"], found["advice"][0]["kind"]) == (None, "cap_unknown")
    assert "cannot tell how much more" in found["advice"][0]["evidence"]
    assert abs(truly_cut_off(service.get("advice", target=0.3, **PERIOD)["limits"][0]["advised_cap"]) - 0.3) < 0.01


def test_cut_offs_that_go_with_long_inputs_call_for_shorter_inputs(service):
    service.send(*traffic(1000, CAP_FOR_20_PERCENT, input_follows_need=True))
    assert [advice["kind"] for advice in service.get("advice", **PERIOD)["advice"]] == ["shorten_input"]


@pytest.mark.xdist_group("demo")
def test_it_finds_the_demos_two_planted_faults(demo):
    advice = json.loads(demo.command("advise", "--format", "json").stdout)["advice"]
    assert {(one["task_type"], one["kind"]) for one in advice} == {
        ("invoice_extraction", "raise_cap"),
        ("ticket_triage", "lower_level"),
    }
    assert 'effort = "low"' in demo.command("advise").stdout
