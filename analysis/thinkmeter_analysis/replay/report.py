"""What each step up in level bought, paired by case."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from thinkmeter_analysis.replay.run import Trial
from thinkmeter_analysis.stats import intervals
from thinkmeter_analysis.words import counted, dollars

LEAST_PAIRS = 10
_RESAMPLES = 1000
_NO_GAIN = "no gain shown"


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class LevelResult:
    level: str
    cases: int
    mean_score: float | None
    cost_usd: Decimal
    mean_seconds: float | None
    failures: dict[str, int]


@dataclass(frozen=True)
class StepUp:
    """The gain in score from one level to the next, with 95% intervals. None where the data cannot tell."""

    step: str
    pairs: int
    verdict: str
    sentence: str
    gain: float | None = None
    gain_interval: Interval | None = None
    gain_per_usd: float | None = None
    gain_per_usd_interval: Interval | None = None
    gain_per_second: float | None = None
    gain_per_second_interval: Interval | None = None


def summarise(
    trials: Sequence[Trial], cases: Collection[str], levels: Sequence[str]
) -> tuple[list[LevelResult], list[StepUp]]:
    """`levels` go from least thinking to most."""
    latest = {
        (trial.level, trial.case): trial for trial in trials if trial.case in cases and trial.failure != "stopped"
    }
    scored = {
        level: {case: one for (own, case), one in latest.items() if own == level and one.score is not None}
        for level in levels
    }
    results = [
        LevelResult(
            level=level,
            cases=len(own),
            mean_score=fmean(trial.score or 0 for trial in own.values()) if own else None,
            cost_usd=sum((trial.cost_usd for trial in own.values()), Decimal()),
            mean_seconds=fmean(trial.seconds for trial in own.values()) if own else None,
            failures=dict(Counter(one.failure for one in latest.values() if one.level == level and one.failure)),
        )
        for level, own in scored.items()
    ]
    return results, [_step(scored, low, high) for low, high in pairwise(levels)]


def _step(scored: dict[str, dict[str, Trial]], lower_level: str, higher_level: str) -> StepUp:
    name, lower, higher = f"{lower_level} to {higher_level}", scored[lower_level], scored[higher_level]
    pairs = [(lower[case], higher[case]) for case in sorted(lower.keys() & higher.keys())]
    gains = [(high.score or 0) - (low.score or 0) for low, high in pairs]
    extra_usd = [float(high.cost_usd - low.cost_usd) for low, high in pairs]
    extra_s = [high.seconds - low.seconds for low, high in pairs]
    gain = intervals.mean(sum(gains), sum(gain**2 for gain in gains), len(gains))
    if gain is None or len(pairs) < LEAST_PAIRS:
        sentence = (
            f"The cases are too few to tell level {higher_level} from level {lower_level}: both scored "
            f"{counted(len(pairs), 'case')}, and it takes at least {LEAST_PAIRS}."
        )
        return StepUp(name, len(pairs), "too few to tell", sentence)
    # With several steps, chance would often make one of them look like a gain.
    sure = intervals.widened(gain, looks=len(scored) - 1)
    verdict = "better" if sure.low > 0 else "worse" if sure.high < 0 else _NO_GAIN
    stands = "shows no clear gain over" if verdict == _NO_GAIN else f"scores {verdict} than"
    if uncosted := sum(not (low.is_cost_known and high.is_cost_known) for low, high in pairs):
        cost = f"the change in cost is not known, as {counted(uncosted, 'case')} had a call with no usage"
    else:
        extra = fmean(extra_usd)
        cost = f"a case costs {dollars(abs(extra))} {'less' if extra < 0 else 'more'}"
    sentence = (
        f"Level {higher_level} {stands} level {lower_level}: over {counted(len(pairs), 'case')} the mean score "
        f"changes by {gain.value:+.3g}, and {cost}."
    )
    per_usd, per_second = (None, None) if uncosted else _gain_per(gains, extra_usd), _gain_per(gains, extra_s)
    return StepUp(name, len(pairs), verdict, sentence, gain.value, Interval(gain.low, gain.high), *per_usd, *per_second)


def _gain_per(gains: list[float], extras: list[float]) -> tuple[float | None, Interval | None]:
    """With a bootstrap interval. A ratio means nothing unless the step surely costs more."""
    draw, ratios = random.Random(0), []
    for _ in range(_RESAMPLES):
        chosen = draw.choices(range(len(gains)), k=len(gains))
        if (extra := sum(map(extras.__getitem__, chosen))) <= 0:
            return None, None
        ratios.append(sum(map(gains.__getitem__, chosen)) / extra)
    ratios.sort()
    return sum(gains) / sum(extras), Interval(ratios[_RESAMPLES // 40], ratios[-1 - _RESAMPLES // 40])
