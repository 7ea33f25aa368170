"""The advisor's arithmetic, without a database."""

import tomllib
from collections import Counter
from decimal import Decimal
from itertools import groupby, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkmeter import Policy
from thinkmeter_analysis.advice.pace import covered_us
from thinkmeter_analysis.advice.proposals import Proposal, keys_of, next_version, policy_lines
from thinkmeter_analysis.stats.survival import Survival
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.reads.usage import Traffic

MINUTE_US, DAY = 60_000_000, 24 * 60
_NAMES = st.text(st.characters(codec="utf-8") | st.just("\x7f"), min_size=1, max_size=30)


@pytest.mark.parametrize(
    ("minutes", "days"),
    [
        pytest.param(range(700, 700 + 5 * DAY // 2, 5), 2.5, id="steady"),
        pytest.param(range(0, DAY, 60), 1, id="hourly job"),
        pytest.param([day * DAY + minute for day in range(2) for minute in range(120, 130)], 2, id="nightly job"),
        pytest.param([day * DAY + minute for day in range(5) for minute in range(540, 1021)], 5, id="office hours"),
        pytest.param([week * 7 * DAY for week in range(4)], 28, id="weekly job"),
        pytest.param([*range(0, 2 * DAY, 5), *range(8 * DAY, 10 * DAY, 5)], 10, id="outage"),
        pytest.param([5, 5, 5], 0, id="one moment"),
    ],
)
def test_the_time_that_traffic_covers(minutes, days):
    hours = [list(in_hour) for _, in_hour in groupby(minutes, lambda minute: minute // 60)]
    pauses_us = [(after[0] - before[-1]) * MINUTE_US for before, after in pairwise(hours)]
    traffic = Traffic(0, len(minutes), minutes[0] * MINUTE_US, minutes[-1] * MINUTE_US, pauses_us)
    assert covered_us(traffic) == days * DAY * MINUTE_US


@pytest.mark.parametrize(("count", "target", "rank"), [(2, 0.05, 2), (100, 0.01, 99), (100, 0.02, 98), (300, 0.1, 270)])
def test_without_cut_offs_a_limit_is_the_nearest_rank(count, target, rank):
    limit = Survival(Counter(range(1, count + 1))).limit_for(target)
    assert middle_of(rank) < limit < middle_of(rank + 1)


def test_the_next_version_is_not_in_use():
    versions = {"": "1", "3": "6", "9": "10", "v1.2": "v1.3", "blue": "blue-2"}
    assert {version: next_version(version, {"4", "5"}) for version in versions} == versions


@settings(max_examples=30)
@given(_NAMES, st.decimals("0.000000001", "1e6", places=9))
def test_the_lines_load_as_the_policy_that_was_meant(name, limit_usd):
    fallback = [{"on": ["empty"], "model": name}, {"human_review": True}]
    policy = Policy(id=name, version=name, task_type=name, enabled=False, max_cost_usd=limit_usd, fallback=fallback)
    (entry,) = tomllib.loads(policy_lines(Proposal(keys_of(policy), {}, name, True)), parse_float=Decimal)["policy"]
    assert Policy(**entry).model_dump() == policy.model_dump()
