"""The intervals cover the truth 95 times in 100, in a seeded simulation."""

import math
import random
from collections import Counter

import pytest

from thinkmeter_analysis.policies.comparison import ALIKE, TOO_FEW, verdict_among
from thinkmeter_analysis.stats import intervals
from thinkmeter_schema.query.measures import BIN_RATIO

RUNS = 1500


def rate(draw, size, truth=0.9):
    return intervals.proportion(sum(draw.random() < truth for _ in range(size)), size), truth


def score(draw, size):
    values = [draw.betavariate(5, 2) for _ in range(size)]
    return intervals.mean(sum(values), sum(value**2 for value in values), size), 5 / 7


def cost(draw, size):
    tasks = [
        (draw.lognormvariate(0, 0.7) * (1 if won else 2), won) for won in (draw.random() < 0.8 for _ in range(size))
    ]
    sums = sum(usd for usd, _ in tasks), sum(usd**2 for usd, _ in tasks), sum(usd for usd, won in tasks if won)
    return intervals.cost_per_success(*sums, sum(won for _, won in tasks), size), math.exp(0.7**2 / 2) * 1.2 / 0.8


def p95(draw, size):
    bins = Counter(1 + round(draw.gauss(15, 1) / math.log(BIN_RATIO)) for _ in range(size))
    return intervals.quantile(bins, 0.95), math.exp(15 + 1.645)


def gap(draw, size):
    return intervals.difference(rate(draw, size, 0.9)[0], rate(draw, size, 0.8)[0]), -0.1


@pytest.mark.parametrize("size", [60, 300])
@pytest.mark.parametrize("sample", [rate, score, cost, p95, gap])
def test_coverage(sample, size):
    draw = random.Random(size)
    covered = sum(found.low <= truth <= found.high for found, truth in (sample(draw, size) for _ in range(RUNS))) / RUNS
    # Order statistics come in whole steps, so a percentile's interval errs on the wide side.
    assert 0.93 <= covered <= (0.995 if sample is p95 else 0.97)


def test_verdicts():
    def judge(first, second, size):
        return verdict_among(
            1, "task_success_rate", *(intervals.proportion(round(share * size), size) for share in (first, second))
        )

    assert [judge(1, 0, 10), judge(0.9, 0.88, 100), judge(0.9, 0.9, 5000), judge(0.9, 0.7, 200)] == [
        TOO_FEW,
        TOO_FEW,
        ALIKE,
        "lower",
    ]


@pytest.mark.parametrize(("size", "share", "rank"), [(2, 0.95, 2), (20, 0.95, 19), (21, 0.95, 20), (100, 0.55, 55)])
def test_a_percentile_is_the_nearest_rank(size, share, rank):
    found = intervals.quantile(dict.fromkeys(range(1, size + 1), 1), share)
    assert found.low <= found.value == pytest.approx(BIN_RATIO ** (rank - 1))
