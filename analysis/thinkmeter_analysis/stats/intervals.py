"""95% confidence intervals, from the sums that the rollups keep."""

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate
from statistics import NormalDist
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
    success = proportion(successes, tasks)
    if success is None or not successes or tasks < 2 or cost < 0:
        return None
    if cost == 0:
        return Estimate(0, 0, 0, tasks)
    value = cost / successes
    residuals = max(0, squares - 2 * value * cost_of_successes + value**2 * successes)
    # Skew makes the plain interval too narrow for a few dozen tasks: it covered 93 in 100 at sixty.
    factor = math.exp(min(50, _student(tasks) * (1 + 5 / tasks) * math.sqrt(residuals * tasks / (tasks - 1)) / cost))
    high = value * factor
    if successes == tasks:
        # That no task has failed yet does not show that none will.
        high = math.hypot(high - value, value / success.low - value) + value
    return Estimate(value, value / factor, high, tasks)


class Reviews(NamedTuple):
    tasks: int
    cost: float
    most_each: float
    """The highest cost that one of them can have."""


def all_in_cost_per_success(
    cost: float, squares: float, cost_of_successes: float, successes: int, tasks: int, reviews: Reviews
) -> Estimate | None:
    """The sums do not say which tasks were reviewed. So this takes the case that makes the interval widest.

    That is when reviews fall on the failed tasks and on the most expensive ones, as they often do.
    """
    reviewed = proportion(reviews.tasks, tasks)
    if reviewed is None:
        return None
    review_squares = reviews.most_each * reviews.cost
    cost_spread = max(0, squares - cost**2 / tasks)
    review_spread = max(0, review_squares - reviews.cost**2 / tasks)
    # The sum of each task's cost times its review's, at its bound by the Cauchy-Schwarz inequality.
    products = cost * reviews.cost / tasks + math.sqrt(cost_spread * review_spread)
    reviews_of_successes = max(0, reviews.cost - reviews.most_each * (tasks - successes))
    found = cost_per_success(
        cost + reviews.cost,
        squares + 2 * products + review_squares,
        cost_of_successes + reviews_of_successes,
        successes,
        tasks,
    )
    if found is None:
        return None
    # With few or no reviews seen, their spread says little of how many more may come. Wilson's interval does.
    if_all_reviewed = reviews.most_each * tasks / successes
    low = found.value - if_all_reviewed * (reviewed.value - reviewed.low)
    high = found.value + if_all_reviewed * (reviewed.high - reviewed.value)
    return Estimate(found.value, max(0, min(low, found.low)), max(high, found.high), tasks)


def quantile(bins: Mapping[int, int], share: float) -> Estimate | None:
    """The nearest rank, between the ranks that bracket it. The top is infinite if too few values lie beyond it."""
    numbers = sorted(bins)
    below = list(accumulate(bins[number] for number in numbers))
    if not below or not (size := below[-1]):
        return None

    def at(rank: float) -> float:
        return next((middle_of(number) for number, count in zip(numbers, below, strict=True) if count > rank), math.inf)

    reach, half_bin = Z * math.sqrt(size * share * (1 - share)), math.sqrt(BIN_RATIO)
    low, high = at(size * share - reach - 1) / half_bin, at(size * share + reach + 0.5) * half_bin
    # As floats, 0.55 * 100 is a little over 55.
    nearest_rank = math.ceil(Fraction(str(share)) * size)
    return Estimate(at(nearest_rank - 1), low, high, size)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Second less first, by Newcombe's method of combining the two intervals."""
    value = second.value - first.value
    down = math.hypot(second.value - second.low, first.high - first.value)
    up = math.hypot(second.high - second.value, first.value - first.low)
    return Estimate(value, value - down, value + up, min(first.size, second.size))


def widened(estimate: Estimate, looks: int) -> Estimate:
    """So that this many intervals all hold together 95 times in 100, by Bonferroni's rule."""
    return _with_confidence(estimate, 1 - 0.025 / looks) if looks > 1 else estimate


def one_sided(estimate: Estimate) -> Estimate:
    """So that each end by itself holds 95 times in 100, for a question about only one of them."""
    return _with_confidence(estimate, 0.95)


def _with_confidence(estimate: Estimate, each_end: float) -> Estimate:
    stretch = NormalDist().inv_cdf(each_end) / Z
    value, low, high, size = estimate
    return Estimate(value, value - (value - low) * stretch, value + (high - value) * stretch, size)
