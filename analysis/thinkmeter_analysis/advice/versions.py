"""All that runs under one version of a policy. It has one cap and one deadline, which must suit all of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from thinkmeter.policies import Policy
from thinkmeter.policies.runner import SDK_SHARE, SHARE_OF_TIME_LEFT
from thinkmeter_analysis.advice.usage import LEAST_CALLS, Usage, round_up
from thinkmeter_analysis.stats.survival import Survival
from thinkmeter_schema.query.measures import BIN_RATIO, middle_of
from thinkmeter_schema.reads.usage import Histogram, RunHistogram

TIMEOUT_TARGET, HEADROOM = 0.01, 1.25


def cap_for(groups: Iterable[Usage]) -> int:
    """One cap for all these groups. It lowers none that they have."""
    return max(max(_wanted_cap(usage), usage.highest_cap) for usage in groups)


def _wanted_cap(usage: Usage) -> int:
    if usage.is_cut_off_too_often:
        return 0 if usage.long_inputs else usage.smallest_cap or usage.trial_cap or 0
    if all(sums.cap for sums in usage.in_use):
        return 0
    if usage.tokens.size >= LEAST_CALLS and usage.smallest_cap:
        return usage.smallest_cap
    # A few calls have not shown how long the longest are.
    return round_up(2 * usage.tokens.reach, 2)


@dataclass
class Version:
    policy: Policy | None = None
    """None if no application has reported its content."""
    groups: list[Usage] = field(default_factory=list)
    """Whatever the filters."""
    is_whole: bool = True
    """False if it has more groups than were read."""
    is_replaced: bool = False
    times: dict[int, list[RunHistogram]] = field(default_factory=dict)
    """Of whole tasks, for each task type."""
    costs: list[Histogram] = field(default_factory=list)

    @property
    def first_us(self) -> int:
        return min(usage.first_us for usage in self.groups)

    @property
    def last_us(self) -> int:
        return max(usage.last_us for usage in self.groups)

    @property
    def count(self) -> int:
        return sum(usage.calls for usage in self.groups)

    @cached_property
    def cap(self) -> int:
        return cap_for(self.groups)

    @property
    def _first_attempts_share(self) -> float:
        """Of the deadline. The runner keeps some of it for a fallback step."""
        steps = self.policy.fallback if self.policy else []
        return SHARE_OF_TIME_LEFT if any("timeout" in step.on and not step.human_review for step in steps) else 1

    @cached_property
    def run_times_us(self) -> dict[int, Survival]:
        return {run_key: self._survival(histograms) for run_key, histograms in self.times.items()}

    def _survival(self, histograms: Sequence[RunHistogram]) -> Survival:
        timeout_ms = self.policy.timeout_ms if self.policy else None
        survival = Survival()
        for histogram in histograms:
            for number, count in histogram.by_bin.items():
                # The runner can give up on a task between two calls, so that no call shows a timeout.
                met_deadline = timeout_ms and middle_of(number) * BIN_RATIO >= timeout_ms * 1000 * SDK_SHARE
                was_stopped = histogram.ending == "timeout" or (histogram.ending == "failure" and met_deadline)
                (survival.stopped if was_stopped else survival.finished)[number] += count
        return survival

    def timeout_ms(self, cap: int) -> int | None:
        """A deadline that 99% of each task type's runs meet with this cap, with room to spare."""
        if not self.is_whole or self.run_times_us.keys() != {usage.keyed.run_key for usage in self.groups}:
            return None
        if sum(times.size for times in self.run_times_us.values()) < LEAST_CALLS:
            return None
        longest_us = 0.0
        for times in self.run_times_us.values():
            if (time_us := times.limit_for(TIMEOUT_TARGET)) is None:
                return None
            longest_us = max(longest_us, time_us)
        growth = max(_growth(usage, cap) for usage in self.groups)
        return round_up(longest_us / 1000 * growth * HEADROOM / self._first_attempts_share, 2)

    def cost_limit_usd(self, cap: int) -> float:
        """What `max_cost_usd` must allow. Before each further call the runner counts the whole of its cap."""
        costs_pico = [Survival(Counter(histogram.by_bin)).limit_for(TIMEOUT_TARGET) or 0 for histogram in self.costs]
        if not costs_pico:
            return 0
        growth = max(_growth(usage, cap) for usage in self.groups)
        return max(costs_pico) / 1e12 * growth + max(usage.most_call_usd(cap) or 0 for usage in self.groups)


def _growth(usage: Usage, cap: int) -> float:
    """How many times longer the longest calls become with this cap. Those that were cut off ended early."""
    if not usage.cut_off:
        return 1
    used_tokens = Survival(usage.tokens.finished + usage.tokens.stopped).limit_for(TIMEOUT_TARGET)
    needed_tokens = min(cap, usage.tail.limit_for(TIMEOUT_TARGET) or cap)
    return max(1, needed_tokens / (used_tokens or usage.present.cap or cap or 1))
