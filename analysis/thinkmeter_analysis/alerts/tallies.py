"""Whether a group's latest calls or tasks show that it is failing, or that it has recovered."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from thinkmeter_analysis.stats.intervals import proportion, widened
from thinkmeter_analysis.words import counted, in_unit

_FEW = 50
# Each earlier tally is one more chance of a false alarm. They overlap, so they count as fewer looks.
_LOOKS_BACK = 10
_LEAST_FOR_RECOVERY = 10
# So many failures would be expected in a recovery's calls, had nothing changed.
_FAILURES_MISSED = 7


class Tally(NamedTuple):
    failed: int = 0
    total: int = 0

    def in_words(self, noun: str) -> str:
        return f"{self.failed:,} of {counted(self.total, noun)} ({in_unit(self.failed / self.total, 'ratio')}) failed"


class Verdict(Enum):
    HEALTHY = auto()
    UNSURE = auto()
    FAILING = auto()


class Judgement(NamedTuple):
    verdict: Verdict
    tally: Tally
    earlier_used: int
    """How many of the earlier tallies are in it."""


class Limit(NamedTuple):
    above: float
    min_failures: int
    found_share: float | None = None
    """The share that an active alert last found. The lower it is, the more successes can be luck."""

    def is_passed(self, tally: Tally, looks: int = 1) -> bool:
        share = proportion(tally.failed, tally.total) if tally.failed >= self.min_failures else None
        return share is not None and widened(share, looks).low > self.above

    def is_kept(self, tally: Tally) -> bool:
        """Within the limit with a run of successes to spare, so that a share near the limit does not flap."""
        spare = max(_LEAST_FOR_RECOVERY, math.ceil(_FAILURES_MISSED / (self.found_share or 1)))
        return tally.total >= spare and tally.failed <= self.above * (tally.total - spare)

    def needs_more_than(self, tally: Tally) -> bool:
        """Whether it cannot tell and is small. With a low limit, even many calls hold too few failures to count."""
        is_small = tally.total < _FEW or tally.total * self.above < self.min_failures
        return is_small and not self.is_passed(tally) and not self.is_kept(tally)

    def judge(self, window: Tally, earlier: Sequence[Tally] = ()) -> Judgement:
        """Adds earlier tallies, newest first, only until it can tell. So older calls never outweigh the latest."""
        tally, used, is_passed = window, 0, self.is_passed(window)
        for more in earlier:
            if is_passed or self.is_kept(tally):
                break
            tally, used = Tally(tally.failed + more.failed, tally.total + more.total), used + 1
            # A new group that is judged on all its calls had no lucky choice of where to stop.
            is_whole = used == len(earlier) and self.found_share is None
            is_passed = self.is_passed(tally, 1 if is_whole else _LOOKS_BACK)
        if is_passed:
            return Judgement(Verdict.FAILING, tally, used)
        return Judgement(Verdict.HEALTHY if self.is_kept(tally) or not tally.failed else Verdict.UNSURE, tally, used)
