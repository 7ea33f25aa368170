"""One sentence on two sides: better, worse, or too few to tell, and why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from thinkmeter_analysis.policies.comparison import (
    ALIKE,
    ALL_IN_COST,
    COMPARED,
    COST,
    HIGHER,
    LEAST_SIZE,
    LOWER,
    NOT_KNOWN,
    REVIEWS,
    SCORE,
    SUCCESS,
    TOO_FEW,
    Sample,
    margin,
    verdict_among,
)
from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.words import counted, figure, listed
from thinkmeter_schema.query.metrics import METRICS

BETTER, WORSE, MIXED = "better", "worse", "mixed"
_QUALITY = (SUCCESS, SCORE)
# The calls of one task are alike, so figures of calls look surer than they are. They are named, but never decide.
_OF_CALLS = [metric for metric in COMPARED if METRICS[metric].of != "tasks"]


class Contender(NamedTuple):
    label: str
    sample: Sample
    has_other_contents: bool = False


@dataclass(frozen=True)
class Measure:
    metric: str
    first: Estimate | None
    second: Estimate | None
    verdict: str
    """How the second stands to the first."""
    effect: str | None
    """`better` or `worse`, if the second is higher or lower."""


class Conclusion(NamedTuple):
    verdict: str
    sentence: str
    measures: list[Measure]


def conclude(
    task_type: str, first: Contender, second: Contender, *, has_review_cost: bool, caveats: Sequence[str] = ()
) -> Conclusion:
    deciding_metrics = _deciding(first.sample, second.sample, has_review_cost)
    measures = {metric: _measure(metric, first.sample, second.sample, len(deciding_metrics)) for metric in COMPARED}
    deciding = [measures[metric] for metric in deciding_metrics]
    if min(first.sample.finished_tasks, second.sample.finished_tasks) < LEAST_SIZE:
        verdict = TOO_FEW
        reason = (
            f"they have {second.sample.finished_tasks:,} and {first.sample.finished_tasks:,} finished tasks, "
            f"and each needs at least {LEAST_SIZE}"
        )
    else:
        verdict, reason = _weighed(deciding)
    clauses = [reason]
    if against := [measures[metric] for metric in _OF_CALLS if measures[metric].effect not in (None, verdict)]:
        clauses.append(f"note that {_differences(against)}")
    if REVIEWS in deciding_metrics and measures[REVIEWS].effect:
        clauses.append("reviews are in no cost until you set review_cost_usd")
    clauses += [*_left_out(second), *_left_out(first), *caveats]
    opening = {
        BETTER: f"{second.label} is better than {first.label}",
        WORSE: f"{second.label} is worse than {first.label}",
        MIXED: f"{second.label} is a trade-off against {first.label}",
        ALIKE: f"there is no real difference between {second.label} and {first.label}",
        TOO_FEW: f"there are too few to tell {second.label} from {first.label}",
        NOT_KNOWN: f"we cannot tell {second.label} from {first.label}",
    }[verdict]
    return Conclusion(verdict, f"For {task_type}, {opening}: {'; '.join(clauses)}.", list(measures.values()))


def _deciding(first: Sample, second: Sample, has_review_cost: bool) -> list[str]:
    """Reviews that have no configured cost still cost something, so they then count by themselves."""
    scores = first.estimates[SCORE], second.estimates[SCORE]
    reviews = first.estimates[REVIEWS], second.estimates[REVIEWS]
    metrics = [SUCCESS]
    if all(score and score.size >= LEAST_SIZE for score in scores):
        metrics.append(SCORE)
    metrics.append(ALL_IN_COST if has_review_cost else COST)
    if not has_review_cost and any(rate and rate.value for rate in reviews):
        metrics.append(REVIEWS)
    return metrics


def _measure(metric: str, first: Sample, second: Sample, looks: int) -> Measure:
    before, after = first.estimates[metric], second.estimates[metric]
    verdict = verdict_among(looks, metric, before, after)
    if verdict in (HIGHER, LOWER):
        return Measure(metric, before, after, verdict, BETTER if (verdict == HIGHER) == (metric in _QUALITY) else WORSE)
    is_uncosted = metric in (COST, ALL_IN_COST) and (_lacks_cost(first) or _lacks_cost(second))
    return Measure(metric, before, after, NOT_KNOWN if is_uncosted else verdict, None)


def _lacks_cost(sample: Sample) -> bool:
    cost = sample.estimates[COST]
    return math.isinf(cost.high) if cost else bool(sample.unpriced_calls or sample.calls_without_full_usage)


def _weighed(deciding: Sequence[Measure]) -> tuple[str, str]:
    gains, losses = ([one for one in deciding if one.effect == effect] for effect in (BETTER, WORSE))
    if gains and losses:
        return MIXED, f"{_differences(gains)}, but {_differences(losses)}"
    clear = gains or losses
    unclear = [one for one in deciding if not one.effect and one.verdict != NOT_KNOWN and one.first and one.second]
    is_cost_unknown = any(one.verdict == NOT_KNOWN for one in deciding)
    if not clear:
        if all(one.verdict == ALIKE for one in deciding):
            return ALIKE, f"they are alike in {_figures(unclear)}"
        return NOT_KNOWN if is_cost_unknown else TOO_FEW, f"there is no clear difference in {_figures(unclear)}"
    verdict = BETTER if gains else WORSE
    # A saving must not settle it while the quality looks to have gone the other way.
    doubts = [one for one in unclear if one.metric in _QUALITY and _leaning(one) not in (None, verdict)]
    if doubts and not any(one.metric in _QUALITY for one in clear):
        return TOO_FEW, f"{_differences(clear)}, but the difference in {_figures(doubts)} may be real too"
    rest = [one for one in unclear if one.metric not in (SCORE, REVIEWS)]
    return verdict, _differences(clear) + (f", with no clear difference in {_figures(rest)}" if rest else "")


def _leaning(quality: Measure) -> str | None:
    assert quality.first and quality.second
    gap = quality.second.value - quality.first.value
    # Rounded, so that a gap of just the margin is within it.
    return None if round(abs(gap) - margin(quality.metric, quality.first), 9) <= 0 else BETTER if gap > 0 else WORSE


def _left_out(side: Contender) -> list[str]:
    sample, clauses = side.sample, []
    if _lacks_cost(sample):
        calls, lack = (
            (sample.unpriced_calls, "price")
            if sample.unpriced_calls
            else (sample.calls_without_full_usage, "full usage")
        )
        clauses.append(f"the full cost of {side.label} is not known, as it has {counted(calls, 'call')} with no {lack}")
    if sample.unfinished_tasks:
        clauses.append(
            f"this leaves out {counted(sample.unfinished_tasks, 'task')} of {side.label} with no outcome yet"
        )
    if side.has_other_contents:
        clauses.append(f"{side.label} was used with more than one content, and they are counted together")
    return clauses


def shown(metric: str, estimate: Estimate | None) -> str:
    is_lower_bound = estimate and METRICS[metric].unit == "usd" and math.isinf(estimate.high)
    return ("at least " if is_lower_bound else "") + figure(metric, estimate.value if estimate else None)


def _name(measure: Measure) -> str:
    return METRICS[measure.metric].label.lower()


def _values(measure: Measure) -> str:
    return f"({shown(measure.metric, measure.second)} against {shown(measure.metric, measure.first)})"


def _differences(measures: Sequence[Measure]) -> str:
    return listed([f"its {_name(one)} is {one.verdict} {_values(one)}" for one in measures])


def _figures(measures: Sequence[Measure]) -> str:
    return listed([f"{_name(one)} {_values(one)}" for one in measures])
