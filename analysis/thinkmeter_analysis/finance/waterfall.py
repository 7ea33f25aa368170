"""Why spend changed. Each cause moves one thing from the earlier period to the later, in a fixed order."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal, localcontext
from itertools import pairwise

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.finance.cost_gaps import UNCOSTED
from thinkmeter_analysis.finance.periods import Periods, left_out
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import Totals, totals

CAUSES = {
    "volume": "More or fewer calls.",
    "model_mix": "A shift between models.",
    "tokens_per_call": "Longer or shorter prompts and answers, and more or less of them cached.",
    "reasoning": "More or less reasoning in each call.",
    "price": "Rates, tiers, fees and anything else.",
}
_COSTS = ("input_cost", "cache_cost", "visible_cost", "reasoning_cost")
MEASURES = ("input", "cache_read", "cache_write", "output", "reasoning", "cost", *_COSTS)


@dataclass(frozen=True)
class Steps:
    before_usd: Decimal
    changes_usd: dict[str, Decimal]
    after_usd: Decimal


@dataclass(frozen=True)
class Waterfall:
    before_usd: Decimal | None
    """None if the period has calls and none of them has a cost, or if nothing was recorded yet."""
    changes_usd: dict[str, Decimal]
    """Empty if the cost of either period is unknown."""
    after_usd: Decimal | None
    before_from: datetime
    before_to: datetime
    note: str
    """Names the days compared, and what their costs leave out."""


@dataclass(frozen=True)
class _Model:
    calls: int
    tokens_per_call: list[Decimal]
    """Uncached input, cache, visible output, reasoning."""
    pico_per_token: list[Decimal | None]
    other_pico_per_call: Decimal

    @classmethod
    def of(cls, sums: Mapping[str, int]) -> "_Model":
        cached = sums["cache_read"] + sums["cache_write"]
        tokens = [max(0, sums["input"] - cached), cached, max(0, sums["output"] - sums["reasoning"]), sums["reasoning"]]
        costs = [sums[name] if count else 0 for name, count in zip(_COSTS, tokens, strict=True)]
        return cls(
            sums["calls"],
            [Decimal(count) / sums["calls"] for count in tokens],
            [Decimal(cost) / count if count else None for cost, count in zip(costs, tokens, strict=True)],
            Decimal(sums["cost"] - sum(costs)) / sums["calls"],
        )


def waterfall(workspace: Workspace, periods: Periods) -> Waterfall:
    queries = periods.before, periods.after
    steps = explain(
        *(totals(workspace.reader, query.ask(by=("provider", "model")), "calls", MEASURES) for query in queries)
    )
    before, after = (workspace.total(query, "cost_usd", *UNCOSTED) for query in queries)
    before_usd = None if before["cost_usd"] is None or not periods.has_earlier else steps.before_usd
    after_usd = None if after["cost_usd"] is None else steps.after_usd
    sentences = periods.sentence, left_out(periods.before_days, before), left_out(periods.after_days, after)
    return Waterfall(
        before_usd=before_usd,
        changes_usd={} if before_usd is None or after_usd is None else steps.changes_usd,
        after_usd=after_usd,
        before_from=periods.before.start,
        before_to=periods.before.end,
        note=" ".join(filter(None, sentences)),
    )


def explain(before: Totals, after: Totals) -> Steps:
    # Far finer than a picodollar, to which each stage is rounded. Exact fractions are slow with many models.
    with localcontext(prec=50):
        return _steps(before, after)


def _steps(before: Totals, after: Totals) -> Steps:
    start, end = (sum(sums["cost"] for sums in period.values()) for period in (before, after))
    old_calls, new_calls = (sum(sums["calls"] for sums in period.values()) for period in (before, after))
    in_both = [(_Model.of(before[key]), _Model.of(sums)) for key, sums in after.items() if key in before]
    new_models_pico = sum(sums["cost"] for key, sums in after.items() if key not in before)

    def at_old_prices(new_buckets: int) -> int:
        """The later period's calls, with its tokens in the first few buckets. A new model is its own baseline."""
        total = Decimal(new_models_pico)
        for was, model in in_both:
            tokens = model.tokens_per_call[:new_buckets] + was.tokens_per_call[new_buckets:]
            rates = [
                now if then is None else then
                for then, now in zip(was.pico_per_token, model.pico_per_token, strict=True)
            ]
            per_call = sum(count * (rate or 0) for count, rate in zip(tokens, rates, strict=True))
            total += model.calls * (per_call + was.other_pico_per_call)
        return round(total)

    by_volume = round(Decimal(start * new_calls) / old_calls) if old_calls else end
    stages = [start, by_volume, at_old_prices(0), at_old_prices(3), at_old_prices(4), end]
    changes = {cause: to_usd(later - earlier) for cause, (earlier, later) in zip(CAUSES, pairwise(stages), strict=True)}
    return Steps(to_usd(start), changes, to_usd(end))
