"""The advisor's arithmetic, without a database."""

import tomllib
from collections import Counter
from decimal import Decimal
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkmeter import Policy
from thinkmeter_analysis.advice.pace import recent_traffic
from thinkmeter_analysis.advice.proposals import Proposal, keys_of, next_version, policy_lines
from thinkmeter_analysis.stats.survival import Survival
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.reads.usage import BusyHour

MINUTE_US, DAY = 60_000_000, 24 * 60
_NAMES = st.text(st.characters(codec="utf-8") | st.just("\x7f"), min_size=1, max_size=30)


def recent(minutes, every_hours=1):
    """How many of these starts count for a range that ends on day 30, and the days that they cover."""
    by_hour = [list(in_hour) for _, in_hour in groupby(minutes, lambda minute: minute // 60)]
    hours = [BusyHour(0, len(starts), starts[0] * MINUTE_US, starts[-1] * MINUTE_US) for starts in by_hour]
    kept, time_us = recent_traffic(hours, 30 * DAY * MINUTE_US, every_hours)
    return sum(hour.count for hour in kept), time_us / (DAY * MINUTE_US)


@pytest.mark.parametrize(
    ("minutes", "days"),
    [
        pytest.param(range(700, 700 + 5 * DAY // 2, 5), 2.5, id="steady"),
        pytest.param(range(0, DAY, 60), 1, id="hourly job"),
        pytest.param([day * DAY + minute for day in range(2) for minute in range(120, 130)], 2, id="nightly job"),
        pytest.param([day * DAY + minute for day in range(5) for minute in range(540, 1021)], 5, id="office hours"),
        pytest.param([0, 2 * DAY, 4 * DAY], 6, id="every other day"),
        pytest.param([*range(0, DAY, 5), *range(4 * DAY, 5 * DAY, 5)], 5, id="outage"),
        pytest.param([5, 5, 5], 0, id="one moment"),
    ],
)
def test_the_time_that_traffic_covers(minutes, days):
    assert recent(minutes) == (len(minutes), days)


def every(minutes, first_day, end_day):
    return range(round(first_day * DAY), round(end_day * DAY), minutes)


@pytest.mark.parametrize(
    ("minutes", "each_day"),
    [
        pytest.param(every(6, 0.3, 20), 240, id="steady"),
        pytest.param([0, *every(6, 23, 25)], 240, id="a stray long before"),
        pytest.param([0, *every(6, 0.8, 2.8)], 240, id="a stray just before"),
        pytest.param([*every(6, 0, 2), 9 * DAY], 240, id="a stray after"),
        pytest.param([*every(360, 0, 25), *every(6, 25, 28)], 240, id="grown"),
        pytest.param([*every(1, 0, 1), *every(6, 20, 22)], 240, id="long after a backfill"),
        pytest.param([*every(60, 0, 25.5), *every(6, 25.5, 28)], 240, id="grown at noon"),
        pytest.param([*every(1, 0, 10), *every(6, 10, 18)], 240, id="shrunk"),
        pytest.param([*every(6, 0, 20), *every(1, 20, 21)], (6 * 240 + 1440) / 7, id="one busy day"),
        pytest.param([*every(6, 0, 31), *every(1, 31, 38)], 240, id="grown after the range"),
        pytest.param([at for at in every(6, 0, 19) if at // DAY % 7 < 5], 240 * 5 / 7, id="weekdays, on a Friday"),
        pytest.param([week * 7 * DAY + at for week in range(4) for at in range(70)], 10, id="weekly job"),
        pytest.param([*every(5, 0, 2), *every(5, 8, 10)], 288 * 2 / 8, id="outage"),
    ],
)
def test_the_rate_is_that_of_the_last_days(minutes, each_day):
    count, days = recent(minutes)
    assert count / days == pytest.approx(each_day, rel=0.001)


@pytest.mark.parametrize("every_hours", [5, 25, 95, 191, 383])
def test_a_sample_of_hours_gives_the_same_rate(every_hours):
    count, days = recent([at for at in every(6, 0, 20) if at // 60 % every_hours == 1], every_hours)
    assert count / days == pytest.approx(240)


def test_a_limit_is_known_if_the_longest_calls_could_finish():
    retried = Survival(Counter([*range(1, 118), *range(201, 284)]), Counter({200: 83}))
    assert middle_of(281) < retried.limit_for(0.015) < middle_of(282)
    one_timeout = Survival(Counter(range(1, 200)), Counter({300: 1}))
    assert middle_of(198) < one_timeout.limit_for(0.01) < middle_of(199)
    assert Survival(Counter([*range(1, 118), 201, 202]), Counter({200: 83})).limit_for(0.02) is None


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
