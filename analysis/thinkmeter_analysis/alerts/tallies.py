"""Whether a group's latest calls or tasks show that it is failing, or that it has recovered."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from thinkmeter_analysis.stats.intervals import proportion
from thinkmeter_analysis.words import counted, in_unit

_FEW = 50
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
    found_share: float = 1
    """The share that an active alert last found. The lower it is, the more successes can be luck."""

    def is_passed(self, tally: Tally) -> bool:
        if tally.failed < self.min_failures:
            return False
        share = proportion(tally.failed, tally.total)
        return share is not None and share.low > self.above

    def is_kept(self, tally: Tally) -> bool:
        """Within the limit with a run of successes to spare, so that a share near the limit does not flap."""
        spare = max(_LEAST_FOR_RECOVERY, math.ceil(_FAILURES_MISSED / self.found_share))
        return tally.total >= spare and tally.failed <= self.above * (tally.total - spare)

    def needs_more_than(self, tally: Tally) -> bool:
        """Whether it cannot tell and is small. With a low limit, even many calls hold too few failures to count."""
        is_small = tally.total < _FEW or tally.total * self.above < self.min_failures
        return is_small and not self.is_passed(tally) and not self.is_kept(tally)

    def judge(self, window: Tally, earlier: Iterable[Tally] = ()) -> Judgement:
        """Adds earlier tallies, newest first, only until it can tell. So older calls never outweigh the latest."""
        tally, used = window, 0
        for more in earlier:
            if self.is_passed(tally) or self.is_kept(tally):
                break
            tally, used = Tally(tally.failed + more.failed, tally.total + more.total), used + 1
        if self.is_passed(tally):
            return Judgement(Verdict.FAILING, tally, used)
        return Judgement(Verdict.HEALTHY if self.is_kept(tally) or not tally.failed else Verdict.UNSURE, tally, used)
