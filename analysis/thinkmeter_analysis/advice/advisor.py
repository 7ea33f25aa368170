"""The smallest cap that keeps cut-offs under a target, a timeout, and whether a lower level does as well."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from thinkmeter.policies.support import EFFORTS
from thinkmeter_analysis.advice.usage import Usage, read_usage
from thinkmeter_analysis.finance.unpriced import toml_text
from thinkmeter_analysis.policies.comparison import MARGIN_POINTS, Estimates, estimates, verdict
from thinkmeter_analysis.stats import intervals
from thinkmeter_analysis.words import counted, dollars, duration, figure
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import LEVELS, level_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.usage import Workload

DEFAULT_TARGET = 0.02
LEAST_CALLS = 100
_TIMEOUT_TARGET, _TIMEOUT_HEADROOM = 0.01, 1.25
_LONG_INPUT_RATIO, _LEAST_FOR_INPUTS = 1.5, 20


@dataclass(frozen=True)
class Advice:
    kind: Literal["raise_cap", "cap_unknown", "shorten_input", "set_cap", "lower_level"]
    task_type: str
    model: str
    level: str
    advice: str
    evidence: str
    monthly_change_usd: Decimal | None
    """For the same number of usable answers."""
    policy_lines: str | None


@dataclass(frozen=True)
class Limits:
    task_type: str
    model: str
    level: str
    calls: int
    cap: int | None
    cut_off_rate: float
    advised_cap: int | None
    advised_timeout_ms: int | None


@dataclass(frozen=True)
class AdvisorReport:
    target: float
    advice: list[Advice]
    limits: list[Limits]


def advise(workspace: Workspace, query: Query, target: float = DEFAULT_TARGET) -> AdvisorReport:
    if not 0 < target < 1:
        raise Invalid("target is the share of calls that may be cut off, between 0 and 1, such as 0.02")
    advice, all_limits = list(_lower_levels(workspace, query)), []
    for workload, usage in sorted(read_usage(workspace, query).items()):
        if usage.calls >= LEAST_CALLS:
            limits = _limits(workload, usage, target)
            all_limits.append(limits)
            advice += _about_cap(workload, usage, limits, target)
    advice.sort(key=lambda one: one.monthly_change_usd or 0)
    return AdvisorReport(target, advice, all_limits)


def _limits(workload: Workload, usage: Usage, target: float) -> Limits:
    cap, time_us = usage.tokens.limit_for(target), usage.time_us.limit_for(_TIMEOUT_TARGET)
    return Limits(
        *workload,
        calls=usage.calls,
        cap=usage.cap,
        cut_off_rate=usage.at_cap[True] / usage.at_cap.total(),
        advised_cap=_round_up(cap, 3) if cap else None,
        advised_timeout_ms=_round_up(time_us / 1000 * _TIMEOUT_HEADROOM, 2) if time_us else None,
    )


def _round_up(value: float, digits: int) -> int:
    unit = int(10 ** max(0, math.floor(math.log10(max(value, 1))) + 1 - digits))
    return math.ceil(value / unit) * unit


def _policy_lines(task_type: str, **fields: object) -> str:
    lines = [f"# In the [[policy]] with task_type = {toml_text(task_type)}, and raise its version"]
    lines += [
        f"{name} = {toml_text(value) if isinstance(value, str) else value}" for name, value in fields.items() if value
    ]
    return "\n".join(lines)


def _about_cap(workload: Workload, usage: Usage, limits: Limits, target: float) -> Iterator[Advice]:
    cap, timeout_ms = limits.advised_cap, limits.advised_timeout_ms
    cut_off = intervals.proportion(usage.at_cap[True], usage.at_cap.total())
    assert cut_off is not None
    lines = _policy_lines(workload.task_type, max_generated_tokens=cap, timeout_ms=timeout_ms)
    present = f"a cap of {usage.cap:,}" if usage.cap else "no cap that we know of"
    evidence = how_many_cut_off = f"{cut_off.value:.1%} of {counted(cut_off.size, 'call')} with {present} were cut off."
    if cap:
        evidence += (
            f" By the survival estimate over {usage.calls:,}, "
            f"{usage.tokens.beyond(cap):.1%} need more than {cap:,} tokens."
        )
        evidence += f" 99% finish within {duration(timeout_ms / _TIMEOUT_HEADROOM)}." if timeout_ms else ""
    long, short = (usage.usual_input_tokens(cut_off=side) for side in (True, False))
    if cut_off.low <= target:
        if usage.cap is None and cap:
            yield Advice(
                "set_cap",
                *workload,
                f"Set a cap of {cap:,} tokens.",
                evidence,
                _monthly_change(usage, cap, cut_off.value),
                lines,
            )
    elif min(usage.at_cap[True], usage.at_cap[False]) >= _LEAST_FOR_INPUTS and long >= _LONG_INPUT_RATIO * short:
        evidence = f"{how_many_cut_off} Their prompts were about {long:,.0f} tokens, against {short:,.0f} for the rest."
        yield Advice(
            "shorten_input",
            *workload,
            "Shorten the long inputs or split the task, before giving it a larger budget.",
            evidence,
            None,
            None,
        )
    elif cap is None:
        most_tokens, share_beyond = usage.tokens.curve[-1]
        evidence += (
            f" About {share_beyond:.0%} need more than any call was allowed, so the data cannot tell how much more."
        )
        trial = _round_up(2 * (usage.cap or most_tokens), 2)
        words = f"The cap is too low, but the right one is unknown. Try {trial:,} on some traffic and look again."
        yield Advice(
            "cap_unknown",
            *workload,
            words,
            evidence,
            None,
            _policy_lines(workload.task_type, max_generated_tokens=trial),
        )
    elif cap > (usage.cap or 0):
        yield Advice(
            "raise_cap",
            *workload,
            f"Raise the cap to {cap:,} tokens.",
            evidence,
            _monthly_change(usage, cap, cut_off.value),
            lines,
        )


def _monthly_change(usage: Usage, cap: int, cut_off_rate: float) -> Decimal | None:
    """A call that is cut off has to be made again, so what counts is the cost of each completed one."""
    if not usage.output_usd:
        return None

    def call_usd(limit: float) -> float:
        return usage.input_usd / usage.calls + usage.tokens.mean_under(limit) * usage.output_usd / usage.output_tokens

    most_tokens, _ = usage.tokens.curve[-1]
    now_usd = call_usd(usage.cap or most_tokens)
    then_usd = call_usd(cap) * (1 - cut_off_rate) / (1 - usage.tokens.beyond(cap))
    return round(Decimal((then_usd - now_usd) * usage.calls_per_month), 2)


def _lower_levels(workspace: Workspace, query: Query) -> Iterator[Advice]:
    days = len(workspace.rows(query.ask("tasks", by=["day"])))
    by_model: dict[tuple[str, str], dict[str, Estimates]] = defaultdict(dict)
    for (task_type, model, level), found in estimates(
        workspace, query.ask(by=("task_type", "model", "level")), latency=False
    ).items():
        success = found["task_success_rate"]
        if task_type and model and level in LEVELS[:-1] and success and success.size >= LEAST_CALLS:
            by_model[task_type, model][level or ""] = found
    for (task_type, model), levels in by_model.items():
        order = sorted(levels, key=level_order)
        for place, level in enumerate(order):
            if lower := next(
                (lower for lower in order[:place] if _does_as_well_for_less(levels[level], levels[lower])), None
            ):
                yield _use_lower(Workload(task_type, model, level), lower, levels, days)


def _does_as_well_for_less(higher: Estimates, lower: Estimates) -> bool:
    """Not merely no worse than can be proved: the whole interval must lie within the margin."""
    for metric in ("task_success_rate", "mean_score"):
        first, second = higher[metric], lower[metric]
        if (
            first
            and second
            and intervals.difference(first, second).low < -MARGIN_POINTS * (1 if "rate" in metric else abs(first.value))
        ):
            return False
    return (
        verdict("cost_per_successful_task", higher["cost_per_successful_task"], lower["cost_per_successful_task"])
        == "lower"
    )


def _use_lower(workload: Workload, lower: str, levels: dict[str, Estimates], days: int) -> Advice:
    parts, cost_usd, successes = [], {}, {}
    for level in (lower, workload.level):
        success, cost = levels[level]["task_success_rate"], levels[level]["cost_per_successful_task"]
        assert success is not None and cost is not None
        parts.append(
            f"At {level}, {figure('task_success_rate', success.value)} of {success.size:,} tasks "
            f"succeeded, for {dollars(cost.value)} each."
        )
        cost_usd[level] = cost.value
        successes[level] = success.value * success.size
    evidence = (
        f"{' '.join(parts)} With 95% confidence, {lower} loses under {MARGIN_POINTS * 100:g} points. "
        "Confirm it with a replay."
    )
    change_per_success = cost_usd[lower] - cost_usd[workload.level]
    change = round(Decimal(change_per_success * successes[workload.level] * 30 / days), 2)
    lines = _policy_lines(workload.task_type, effort=lower) if lower in EFFORTS else None
    return Advice("lower_level", *workload, f"Use {lower} instead of {workload.level}.", evidence, change, lines)
