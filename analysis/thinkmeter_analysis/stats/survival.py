"""Kaplan and Meier's estimate. A call that was cut off tells only that it needed more than it got."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from thinkmeter_schema.query.measures import BIN_RATIO, middle_of

# The curve ends where only a few calls are still running, and each stands for many that were stopped.
_LEAST_AT_RISK, _MOST_WEIGHT = 5, 3
# A product of floats can come out just above a share that it equals.
_ROUNDING = 1e-9


@dataclass
class Survival:
    finished: Counter[int] = field(default_factory=Counter)
    stopped: Counter[int] = field(default_factory=Counter)
    """Both count calls by the bin of their tokens or time."""

    @property
    def size(self) -> int:
        return self.finished.total() + self.stopped.total()

    @cached_property
    def curve(self) -> list[tuple[float, float]]:
        """Each bin's upper edge, with the share of calls that need more than that. Ask once counting is over."""
        at_risk, share = self.size, 1.0
        points: list[tuple[float, float]] = []
        for number in sorted(self.finished.keys() | self.stopped.keys()):
            if at_risk < _LEAST_AT_RISK and share * self.size > _MOST_WEIGHT * at_risk:
                break
            finished = self.finished.get(number, 0)
            share *= 1 - finished / at_risk
            at_risk -= finished + self.stopped.get(number, 0)
            points.append((middle_of(number) * BIN_RATIO**0.5, share))
        return points

    @property
    def reach(self) -> float:
        """The curve says nothing of larger limits."""
        return self.curve[-1][0] if self.curve else 0

    def limit_for(self, target: float) -> float | None:
        """The smallest limit that at most `target` of calls would hit. None if the data does not reach that far."""
        return next((edge for edge, share in self.curve if share <= target + _ROUNDING), None)

    def beyond(self, limit: float) -> float:
        passed = bisect_right(self.curve, (limit, 1))
        return self.curve[passed - 1][1] if passed else 1

    def mean_under(self, limit: float) -> float:
        """The mean that calls would use with this limit: the area under the curve."""
        area, before, share_before = 0.0, 0.0, 1.0
        for edge, share in self.curve:
            middle = min(edge / BIN_RATIO**0.5, limit)
            area, before, share_before = area + (middle - before) * share_before, middle, share
        return area + (limit - before) * share_before
