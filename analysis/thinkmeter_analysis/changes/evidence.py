"""Whether two sets of calls differ by more than chance."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from thinkmeter_analysis.stats.intervals import Estimate, difference, proportion, widened
from thinkmeter_schema.reads.changes import Counts

# A task's calls are slow or fail together, so they say less than their number suggests. Each test counts as ten.
_CAUTION = 10
_LEAST_BAD = 5
_LEAST_FOR_MEAN = 10


class Shift(NamedTuple):
    size: float
    variance: float

    def is_rise(self, looks: int = 1) -> bool:
        return self.size > -NormalDist().inv_cdf(0.025 / _CAUTION / looks) * math.sqrt(self.variance)

    def beyond(self, other: "Shift") -> "Shift":
        return Shift(self.size - other.size, self.variance + other.variance)


def is_clearly_above(high: Estimate | None, low: Estimate | None, looks: int = 1) -> bool:
    """`looks` is the number of comparisons that this one was picked from."""
    return bool(high and low and widened(difference(low, high), looks * _CAUTION).low > 0)


def is_clearly_worse(worse: Counts, better: Counts, looks: int = 1) -> bool:
    shares = proportion(worse.bad, worse.calls), proportion(better.bad, better.calls)
    return worse.bad >= _LEAST_BAD and is_clearly_above(*shares, looks)


def share_shift(before: Counts, after: Counts) -> Shift | None:
    """In the share of bad calls. Agresti and Caffo's variance is not zero when no call is bad."""
    if not before.calls or not after.calls:
        return None
    variance = 0.0
    for counts in (before, after):
        share = (counts.bad + 1) / (counts.calls + 2)
        variance += share * (1 - share) / (counts.calls + 2)
    return Shift(after.bad_share - before.bad_share, variance)


def ratio_shift(before: Counts, after: Counts) -> Shift:
    """In the logarithm of the share of bad calls."""
    old, new = (math.log((counts.bad + 0.5) / (counts.calls + 1)) for counts in (before, after))
    return Shift(new - old, 1 / (before.bad + 0.5) + 1 / (after.bad + 0.5))


def latency_shift(before: Counts, after: Counts) -> Shift | None:
    """In the mean bin. Bins are logarithmic, so twice as slow is the same shift for quick calls and for slow ones."""
    if min(before.calls, after.calls) < _LEAST_FOR_MEAN:
        return None
    variance = sum((one.bin_squares - one.bins**2 / one.calls) / (one.calls - 1) / one.calls for one in (before, after))
    return Shift(after.bins / after.calls - before.bins / before.calls, max(0, variance))


def worst_run(steps: Sequence[Counts]) -> range | None:
    """The consecutive steps with the most bad calls beyond their share, if they are clearly worse than the others."""
    whole = sum(steps, Counts())
    best, most, first, excess = range(0), 0.0, 0, 0.0
    for place, step in enumerate(steps):
        if excess <= 0:
            first, excess = place, 0
        excess += step.bad - whole.bad_share * step.calls
        if excess > most:
            best, most = range(first, place + 1), excess
    inside = sum((steps[place] for place in best), Counts())
    possible_runs = len(steps) * (len(steps) + 1) // 2
    return best if is_clearly_worse(inside, whole - inside, possible_runs) else None
