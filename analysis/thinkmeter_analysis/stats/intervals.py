"""95% confidence intervals, from the sums that the rollups keep."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from thinkmeter_schema.query.measures import BIN_RATIO, middle_of

Z = 1.96


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    size: int


def proportion(part: int, whole: int) -> Estimate | None:
    """Wilson's interval, which stays honest near 0 and 1."""
    if not whole:
        return None
    share, pull = part / whole, Z**2 / whole
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    return Estimate(share, max(0, centre - reach), min(1, centre + reach), whole)


def _student(size: int) -> float:
    """Close to Student's t for all but the smallest samples, which we never judge."""
    return Z + (Z**3 + Z) / (4 * (size - 1))


def mean(total: float, squares: float, size: int) -> Estimate | None:
    if size < 2:
        return None
    value = total / size
    reach = _student(size) * math.sqrt(max(0, squares / size - value**2) / (size - 1))
    return Estimate(value, value - reach, value + reach, size)


def cost_per_success(
    cost: float, squares: float, cost_of_successes: float, successes: int, tasks: int
) -> Estimate | None:
    """A ratio of two sums over the same tasks, by the delta method on a log scale, since costs are skewed."""
    if not successes or tasks < 2 or cost <= 0:
        return None
    value = cost / successes
    residuals = max(0, squares - 2 * value * cost_of_successes + value**2 * successes)
    # Skew makes the plain interval too narrow for a few dozen tasks: it covered 93 in 100 at sixty.
    factor = math.exp(min(50, _student(tasks) * (1 + 5 / tasks) * math.sqrt(residuals * tasks / (tasks - 1)) / cost))
    return Estimate(value, value / factor, value * factor, tasks)


def quantile(bins: Mapping[int, int], share: float) -> Estimate | None:
    """Between the order statistics that bracket it. The top is infinite if too few values lie beyond it."""
    numbers = sorted(bins)
    below = list(accumulate(bins[number] for number in numbers))
    if not below or not (size := below[-1]):
        return None

    def at(rank: float) -> float:
        return next((middle_of(number) for number, count in zip(numbers, below, strict=True) if count > rank), math.inf)

    reach, half_bin = Z * math.sqrt(size * share * (1 - share)), math.sqrt(BIN_RATIO)
    low, high = at(size * share - reach - 1) / half_bin, at(size * share + reach + 0.5) * half_bin
    return Estimate(at(int(share * (size - 1))), low, high, size)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Second less first, by Newcombe's method of combining the two intervals."""
    value = second.value - first.value
    down = math.hypot(second.value - second.low, first.high - first.value)
    up = math.hypot(second.high - second.value, first.value - first.low)
    return Estimate(value, value - down, value + up, min(first.size, second.size))
