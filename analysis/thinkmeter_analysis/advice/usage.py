"""What the calls of one group really used, and what they would use with another cap."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from thinkmeter_analysis.advice.monthly import Change
from thinkmeter_analysis.advice.pace import successor_among, was_replaced
from thinkmeter_analysis.stats import intervals
from thinkmeter_analysis.stats.survival import Survival
from thinkmeter_schema.query.measures import BIN_RATIO
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.usage import CapUsage, Keyed, Sample, token_histograms, usage_by_cap

LEAST_CALLS = 100
LEAST_BAD_CALLS = 10
"""So many show a problem even in a small group."""
_LONG_INPUT_RATIO, _LEAST_FOR_INPUTS = 1.5, 20
_LEAST_FOR_RHYTHM = 10
_MOST_WITHOUT_COST = 0.01


def round_up(value: float, digits: int) -> int:
    unit = int(10 ** max(0, math.floor(math.log10(max(value, 1))) + 1 - digits))
    return math.ceil(value / unit) * unit


def is_above(share: float, bad: int, count: int) -> bool:
    return bad > share * count and (count >= LEAST_CALLS or bad >= LEAST_BAD_CALLS)


def _is_surely_above(share: float, bad: int, count: int) -> bool:
    """A cap that is set for the target would otherwise be called too low half the time."""
    found = intervals.proportion(bad, count)
    return found is not None and found.low > share and is_above(share, bad, count)


class _Retry(NamedTuple):
    usd: float
    usable: float


@dataclass
class Usage:
    keyed: Keyed
    target: float
    by_cap: list[CapUsage] = field(default_factory=list)
    tokens: Survival = field(default_factory=Survival)
    """Of first attempts."""
    retry_tokens: Survival = field(default_factory=Survival)
    tail: Survival = field(default_factory=Survival)
    """With retries and the policy's other versions too. It tells only how far the calls go that pass a cap."""

    @cached_property
    def first_attempts(self) -> list[CapUsage]:
        return [sums for sums in self.by_cap if not sums.is_retry]

    @cached_property
    def in_use(self) -> list[CapUsage]:
        """Without the caps that have given way to another. A rare cap may just not have come up again."""
        latest = successor_among(self.first_attempts)
        return [
            sums for sums in self.first_attempts if sums.count < _LEAST_FOR_RHYTHM or not was_replaced(sums, latest)
        ]

    @cached_property
    def judged(self) -> list[CapUsage]:
        """A cap that is too low must not hide among the calls of a better one."""
        return [sums for sums in self.in_use if self._is_too_low(sums)] or self.in_use

    def _is_too_low(self, sums: CapUsage) -> bool:
        return sums.cut_off >= LEAST_BAD_CALLS and _is_surely_above(self.target, sums.cut_off, sums.answered)

    @property
    def had_too_low_cap(self) -> bool:
        """Even if another has replaced it."""
        return self.is_cut_off_too_often or any(map(self._is_too_low, self.first_attempts))

    @property
    def first_us(self) -> int:
        return min(sums.first_us for sums in self.by_cap)

    @property
    def last_us(self) -> int:
        return max(sums.last_us for sums in self.by_cap)

    @property
    def calls(self) -> int:
        return sum(sums.count for sums in self.first_attempts)

    @cached_property
    def answered(self) -> int:
        return sum(sums.answered for sums in self.judged)

    @cached_property
    def cut_off(self) -> int:
        return sum(sums.cut_off for sums in self.judged)

    @cached_property
    def present(self) -> CapUsage:
        """The calls with the cap that cuts off most."""
        return max(self.judged, key=lambda sums: (sums.cut_off, sums.count, sums.last_us))

    @property
    def highest_cap(self) -> int:
        return max(sums.cap or 0 for sums in self.in_use)

    @property
    def is_cut_off_too_often(self) -> bool:
        return _is_surely_above(self.target, self.cut_off, self.answered)

    @cached_property
    def long_inputs(self) -> tuple[float, float] | None:
        """The geometric mean of the input of the cut-off calls and of the rest, if the first is much larger."""
        completed = self.answered - self.cut_off
        if not self.is_cut_off_too_often or min(self.cut_off, completed) < _LEAST_FOR_INPUTS:
            return None
        log_cut_off = sum(sums.cut_off_log_input_tokens for sums in self.judged)
        log_completed = sum(sums.log_input_tokens for sums in self.judged) - log_cut_off
        long, short = math.exp(log_cut_off / self.cut_off), math.exp(log_completed / completed)
        return (long, short) if long >= _LONG_INPUT_RATIO * short else None

    # Another cap

    @cached_property
    def _stops(self) -> list[tuple[float, int]]:
        """Where calls were cut off, and how many. A provider's own cap shows only in the tokens."""
        return [(sums.cap or sums.cut_off_tokens / sums.cut_off, sums.cut_off) for sums in self.judged if sums.cut_off]

    def _share_past(self, stop: float) -> float:
        # To the end of the bin that the cap is in.
        return self.tail.beyond(stop * BIN_RATIO)

    def cut_off_rate_at(self, cap: float) -> float:
        if not self.is_cut_off_too_often:
            return self.tokens.beyond(cap)
        # Today's share of cut-offs, thinned as the calls were that could go further.
        still_cut_off = (
            count * min(1, self.tail.beyond(cap) / past) if (past := self._share_past(stop)) else count
            for stop, count in self._stops
        )
        return sum(still_cut_off) / self.answered

    @cached_property
    def smallest_cap(self) -> int | None:
        """That keeps cut-offs under the target. None if the data does not reach that far."""
        if self.is_cut_off_too_often:
            edges = [edge for edge, _ in self.tail.curve]
            place = bisect_left(edges, True, key=lambda edge: self.cut_off_rate_at(edge) <= self.target)
            limit = edges[place] if place < len(edges) else None
        else:
            limit = self.tokens.limit_for(self.target) or self.tail.limit_for(self.target)
        return round_up(limit, 3) if limit else None

    @property
    def trial_cap(self) -> int | None:
        most_tokens = max(self.tail.reach / BIN_RATIO, *(stop for stop, _ in self._stops))
        return round_up(2 * most_tokens, 2) or None

    def _more_tokens_each(self, cap: float) -> float:
        if not self.is_cut_off_too_often:
            reach = self.tokens.reach
            return self.tokens.mean_under(min(cap, reach)) - self.tokens.mean_under(reach)
        mean_tokens = self.tail.mean_under(min(cap, self.tail.reach))
        more_tokens = (
            count * max(0, mean_tokens - self.tail.mean_under(stop)) / past
            for stop, count in self._stops
            if (past := self._share_past(stop))
        )
        return sum(more_tokens) / self.answered

    # Money

    @cached_property
    def output_token_usd(self) -> float | None:
        priced = sum(sums.priced for sums in self.judged)
        output_usd = sum(sums.output_usd for sums in self.judged)
        tokens = sum(sums.priced_output_tokens for sums in self.judged)
        is_known = priced >= (1 - _MOST_WITHOUT_COST) * self.answered and output_usd > 0 and tokens > 0
        return output_usd / tokens if is_known else None

    def call_usd(self, cap: int | None = None) -> float | None:
        """The mean cost of a first attempt: today, or with this cap."""
        if self.output_token_usd is None:
            return None
        return _mean_usd(self.judged) + (self._more_tokens_each(cap) * self.output_token_usd if cap else 0)

    def most_call_usd(self, cap: int) -> float | None:
        """Of a call that uses the whole of this cap."""
        if self.output_token_usd is None:
            return None
        output_usd = sum(sums.output_usd for sums in self.judged) / sum(sums.priced for sums in self.judged)
        return _mean_usd(self.judged) - output_usd + cap * self.output_token_usd

    def change_each(self, cap: int) -> Change | None:
        """For each judged call."""
        now_usd, then_usd, rate = self.call_usd(), self.call_usd(cap), self.cut_off_rate_at(cap)
        if now_usd is None or then_usd is None or rate >= 1:
            return None
        now_rate = self.cut_off / self.answered
        retry_now, retry_then = self._retry(), self._retry(cap)
        usable_now, usable_then = 1 - now_rate + now_rate * retry_now.usable, 1 - rate + rate * retry_then.usable
        now_usd, then_usd = now_usd + now_rate * retry_now.usd, then_usd + rate * retry_then.usd
        return Change(then_usd * usable_now / usable_then - now_usd, then_usd - now_usd)

    def _retry(self, cap: int | None = None) -> _Retry:
        """What follows a cut-off on average: today, or with this cap."""
        retries = [sums for sums in self.by_cap if sums.is_retry and sums.priced]
        if not retries or not self.is_cut_off_too_often:
            return _Retry(0, 0)
        answered, cut_off = sum(sums.answered for sums in retries), sum(sums.cut_off for sums in retries)
        each = answered / sum(sums.cut_off for sums in self.first_attempts)
        more_tokens = 0.0
        if cap and self.retry_tokens.size:
            # A retry that needs as much as the call before it will have to pass the new cap too.
            stop = max(stop for stop, _ in self._stops)
            more_tokens = self.retry_tokens.beyond(stop / BIN_RATIO) * max(0, min(cap, self.tail.reach) - stop)
        retry_usd = _mean_usd(retries) + more_tokens * (self.output_token_usd or 0)
        return _Retry(each * retry_usd, each * (1 - cut_off / answered))


def _mean_usd(by_cap: Collection[CapUsage]) -> float:
    return sum(sums.cost_usd for sums in by_cap) / sum(sums.priced for sums in by_cap)


def read_usage(reader: Reader, sample: Sample, groups: Iterable[Keyed], target: float) -> dict[int, Usage]:
    found = {keyed.key: Usage(keyed, target) for keyed in groups}
    for sums in usage_by_cap(reader, sample, found):
        found[sums.key].by_cap.append(sums)
    for histogram in token_histograms(reader, sample, found):
        usage = found[histogram.key]
        for survival in (usage.tail, usage.retry_tokens if histogram.is_retry else usage.tokens):
            (survival.stopped if histogram.was_cut_off else survival.finished).update(histogram.by_bin)
    return {key: usage for key, usage in found.items() if usage.first_attempts}


def pool_tails(groups: Iterable[Usage]) -> dict[tuple[str, ...], Survival]:
    """By each group without its version."""
    tails: dict[tuple[str, ...], Survival] = {}
    for usage in groups:
        tail = tails.setdefault(usage.keyed.group._replace(policy_version=""), Survival())
        tail.finished.update(usage.tail.finished)
        tail.stopped.update(usage.tail.stopped)
    return tails
