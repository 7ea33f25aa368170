"""What each step up in level bought, paired by case."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise
from statistics import fmean

from thinkmeter_analysis.replay.run import Trial
from thinkmeter_analysis.stats import intervals
from thinkmeter_schema.query.metrics import Row

LEAST_PAIRS = 10
_RESAMPLES = 1000


def summarise(trials: Sequence[Trial], cases: Collection[str], levels: Sequence[str]) -> tuple[list[Row], list[Row]]:
    """A row for each level, and one for each step up."""
    latest = {
        (trial.level, trial.case): trial for trial in trials if trial.case in cases and trial.failure != "stopped"
    }
    scored = {
        level: {case: one for (own, case), one in latest.items() if own == level and one.score is not None}
        for level in levels
    }
    rows = [
        {"level": level, "cases": len(own)}
        | {"mean_score": fmean(trial.score or 0 for trial in own.values()) if own else None}
        | {"cost_usd": sum((trial.cost_usd for trial in own.values()), Decimal())}
        | {"mean_seconds": fmean(trial.seconds for trial in own.values()) if own else None}
        | {"failures": dict(Counter(one.failure for one in latest.values() if one.level == level and one.failure))}
        for level, own in scored.items()
    ]
    return rows, [{"step": f"{low} to {high}"} | _step(scored[low], scored[high]) for low, high in pairwise(levels)]


def _step(lower: dict[str, Trial], higher: dict[str, Trial]) -> Row:
    pairs = [(lower[case], higher[case]) for case in sorted(lower.keys() & higher.keys())]
    gains = [(high.score or 0) - (low.score or 0) for low, high in pairs]
    extra_usd = [float(high.cost_usd - low.cost_usd) for low, high in pairs]
    extra_s = [high.seconds - low.seconds for low, high in pairs]
    gain = intervals.mean(sum(gains), sum(gain**2 for gain in gains), len(gains))
    if gain is None or len(pairs) < LEAST_PAIRS:
        return {"pairs": len(pairs), "verdict": "too few to tell"}
    verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "no gain shown"
    found = {"pairs": len(pairs), "verdict": verdict, "gain": gain.value, "gain_interval": [gain.low, gain.high]}
    return found | _per("usd", gains, extra_usd) | _per("second", gains, extra_s)


def _per(unit: str, gains: list[float], extras: list[float]) -> Row:
    """With a bootstrap interval. A ratio means nothing unless the step surely costs more."""
    draw, ratios = random.Random(0), []
    for _ in range(_RESAMPLES):
        chosen = draw.choices(range(len(gains)), k=len(gains))
        if (extra := sum(map(extras.__getitem__, chosen))) <= 0:
            return {f"gain_per_{unit}": None, f"gain_per_{unit}_interval": None}
        ratios.append(sum(map(gains.__getitem__, chosen)) / extra)
    ratios.sort()
    interval = [ratios[_RESAMPLES // 40], ratios[-1 - _RESAMPLES // 40]]
    return {f"gain_per_{unit}": sum(gains) / sum(extras), f"gain_per_{unit}_interval": interval}
