"""Every metric, once: its formula over the measures, its unit and its help text."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

from thinkmeter.pricing import to_usd
from thinkmeter_schema.query.measures import CALL_AMOUNTS, CALL_COUNTS, middle_of
from thinkmeter_schema.query.terms import TERMS

Unit = Literal["count", "tokens", "usd", "ratio", "ms", "number"]
Value = int | float | Decimal | None


@dataclass(frozen=True)
class Metric:
    label: str
    unit: Unit
    help: str
    of: str
    """`calls`, `tasks` or a distribution."""
    formula: Callable[..., Value]
    needs: tuple[str, ...]
    """The formula's arguments: measures or, for a distribution, a quantile such as `q95`."""
    is_sum: bool = False
    """Whether the values of groups add up to the value of the whole."""

    def value(self, totals: Mapping[str, int]) -> Value:
        return self.formula(*(totals.get(name, 0) for name in self.needs))


def _metric(label: str, unit: Unit, help: str, formula: Callable[..., Value], *needs: str) -> Metric:
    """The measures are named after the formula, or else by its parameters."""
    needs = needs or tuple(inspect.signature(formula).parameters)
    return Metric(label, unit, help, "calls" if needs[0] in CALL_COUNTS | CALL_AMOUNTS else "tasks", formula, needs)


def _sum(label: str, unit: Unit, help: str, formula: Callable[..., Value], *needs: str) -> Metric:
    return replace(_metric(label, unit, help, formula, *needs), is_sum=True)


def _count(label: str, help: str, measure: str) -> Metric:
    return _sum(label, "count", help, int, measure)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _rate(label: str, help: str, part: str, whole: str) -> Metric:
    return _metric(label, "ratio", help, _share, part, whole)


def _tokens(label: str, help: str, measure: str) -> Metric:
    def total(tokens: int, known: int, calls: int) -> int | None:
        return tokens if known or not calls else None

    return _sum(label, "tokens", help, total, measure, f"with_{measure}", "calls")


def _spend(pico: int, priced: int, unpriced: int, unknown_usage: int) -> Decimal | None:
    return None if (unpriced or unknown_usage) and not priced else to_usd(pico)


def _cost(label: str, help: str, measure: str) -> Metric:
    return _sum(label, "usd", help, _spend, measure, "priced", "unpriced", "unknown_usage")


def known_cost_usd(pico: int, unknown_cost_calls: int) -> Decimal | None:
    """Of some calls, such as the wasted ones. It is 0 only if they surely cost nothing."""
    return None if unknown_cost_calls and not pico else to_usd(pico)


def _per_success(finished_cost: int, successes: int, finished_priced: int) -> Decimal | None:
    return to_usd(finished_cost) / successes if successes and finished_priced else None


def _percentile(label: str, help: str, of: str, percent: int) -> Metric:
    def milliseconds(bin_number: int) -> float | None:
        return round(middle_of(bin_number) / 1000, 3) if bin_number else None

    def usd(bin_number: int) -> Decimal | None:
        return Decimal(f"{middle_of(bin_number) / 1e12:.4g}") if bin_number > 1 else Decimal() if bin_number else None

    unit, formula = ("usd", usd) if of == "task_cost" else ("ms", milliseconds)
    rank = "This is the highest" if percent == 100 else f"{percent} in 100 are at or below this value"
    return Metric(label, unit, f"{help} {rank}. It is accurate to 1%.", of, formula, (f"q{percent}",))  # type: ignore[arg-type]


def _mean_score(score_sum: int, scored: int) -> float | None:
    return float(Fraction(score_sum, scored * 10**6)) if scored else None


_LATENCY = "The time from the request to the last byte, for answered and timed-out calls."
_FIRST_TOKEN = "The time from the request to the first text or tool call, for streamed calls."
_TASK_COST = "The cost of one task, among finished tasks whose cost is known."

METRICS: dict[str, Metric] = {
    "reasoning_token_ratio": _rate(
        "Reasoning token ratio",
        "The share of output tokens that were reasoning, in calls where both counts are known.",
        "paired_reasoning",
        "paired_output",
    ),
    "empty_visible_output_rate": _rate(
        "Empty output rate",
        f"The share of answered calls that were empty, among those where that is known. {TERMS['Empty']}",
        "empty",
        "output_judged",
    ),
    "incomplete_rate": _rate(
        "Incomplete rate",
        f"The share of answered calls for text that were incomplete. {TERMS['Incomplete']}",
        "incomplete",
        "text_answered",
    ),
    **{f"p{p}_latency_ms": _percentile(f"p{p} latency", _LATENCY, "latency", p) for p in (50, 95, 99)},
    **{
        f"p{p}_first_token_ms": _percentile(f"p{p} time to first token", _FIRST_TOKEN, "first_token", p)
        for p in (50, 95)
    },
    "cost_per_successful_task": _metric(
        "Cost per successful task",
        "usd",
        "The cost of all finished tasks, with failed ones and retries, divided by the number that succeeded.",
        _per_success,
    ),
    "all_in_cost_per_successful_task": _metric(
        "All-in cost per success",
        "usd",
        "Cost per successful task, with each review added at the cost that the config gives it.",
        lambda finished_cost, review_cost, successes, finished_priced: _per_success(
            finished_cost + review_cost, successes, finished_priced
        ),
    ),
    "cost_usd": _cost("Cost", "What the calls cost. Unpriced calls and calls with unknown usage are left out.", "cost"),
    "input_cost_usd": _cost("Input cost", "Cost of uncached input tokens.", "input_cost"),
    "cache_cost_usd": _cost("Cache cost", "Cost of cache reads and writes.", "cache_cost"),
    "reasoning_cost_usd": _cost("Reasoning cost", "Cost of the reasoning tokens that were reported.", "reasoning_cost"),
    "visible_output_cost_usd": _cost(
        "Visible output cost", "Cost of output not reported as reasoning.", "visible_cost"
    ),
    "fee_cost_usd": _cost(
        "Fees",
        "All that is not billed by the token: searches, tools, seconds, characters, pages and images.",
        "fee_cost",
    ),
    "list_cost_usd": _cost("At list prices", "What the calls would have cost without your contract.", "list_cost"),
    "cache_savings_usd": _cost(
        "Saved by caching",
        "What cached tokens would have cost as plain input, less what they did cost.",
        "cache_savings",
    ),
    "wasted_cost_usd": _sum(
        "Wasted cost",
        "usd",
        f"The cost of wasted calls. {TERMS['Wasted']}",
        known_cost_usd,
        "wasted_cost",
        "unknown_cost_wasted",
    ),
    "unknown_cost_wasted_calls": _count(
        "Wasted calls of unknown cost",
        "Wasted calls whose cost is unknown, or known only in part. The wasted cost leaves out what is unknown.",
        "unknown_cost_wasted",
    ),
    "reasoning_cost_share": _rate(
        "Reasoning share of cost", "The share of all cost that is for reasoning tokens.", "reasoning_cost", "cost"
    ),
    "timeout_rate": _rate("Timeout rate", "The share of calls that timed out.", "timeouts", "calls"),
    "error_rate": _rate(
        "Error rate", "The share of calls that ended in an error. Timeouts are not counted.", "errors", "calls"
    ),
    "failure_rate": _metric(
        "Failure rate",
        "ratio",
        "The share of calls that ended in an error or timed out.",
        lambda errors, timeouts, calls: _share(errors + timeouts, calls),
    ),
    "calls": _count("Calls", "The number of requests to a model. Each retry counts.", "calls"),
    "answered_calls": _count(
        "Answered calls", "The number of calls that got an answer, complete or incomplete.", "answered"
    ),
    "failed_calls": _sum(
        "Failed calls",
        "count",
        "Calls that ended in an error or timed out.",
        lambda errors, timeouts: errors + timeouts,
    ),
    "unpriced_calls": _count("Unpriced calls", f"{TERMS['Unpriced']} It is left out of every cost.", "unpriced"),
    "unknown_usage_calls": _count(
        "Calls with unknown usage",
        f"{TERMS['Unknown usage']} It is left out of every cost.",
        "unknown_usage",
    ),
    "merged_reports": _count(
        "Duplicates merged", "Further reports of calls that were already counted. They add no cost.", "merged"
    ),
    "policy_violations": _count("Policy violations", "Calls that did not follow their task's policy.", "violations"),
    "input_tokens": _tokens("Input tokens", "All input, cache reads and writes included.", "input"),
    "cache_read_tokens": _tokens("Cache read tokens", "Input read from the cache.", "cache_read"),
    "cache_write_tokens": _tokens("Cache write tokens", "Input written to the cache.", "cache_write"),
    "output_tokens": _tokens("Output tokens", "All generated tokens, reasoning included.", "output"),
    "reasoning_tokens": _tokens(
        "Reasoning tokens", f"The output tokens that were reasoning. {TERMS['Reasoning']}", "reasoning"
    ),
    "usage_coverage": _metric(
        "Usage known",
        "ratio",
        "Of the calls that may have been billed, the share whose usage is known.",
        lambda priced, unpriced, unknown_usage: _share(priced + unpriced, priced + unpriced + unknown_usage),
    ),
    "price_coverage": _metric(
        "Priced",
        "ratio",
        "Of the calls with usage, the share that have a cost.",
        lambda priced, unpriced: _share(priced, priced + unpriced),
    ),
    "reasoning_coverage": _rate(
        "Reasoning known",
        "Of the calls for text with an output count, the share that also have a reasoning count.",
        "with_reasoning",
        "text_with_output",
    ),
    "effort_coverage": _rate(
        "Level known", "The share of calls for text whose request set a level of reasoning.", "with_level", "text_calls"
    ),
    "task_coverage": _rate("In a task", "The share of calls that belong to a task.", "with_task", "calls"),
    "tasks": _count("Tasks", f"{TERMS['Task']} Unfinished tasks count too.", "tasks"),
    "finished_tasks": _count("Finished tasks", "Tasks with an outcome.", "finished"),
    "successful_tasks": _count("Successful tasks", "Tasks whose outcome is success.", "successes"),
    "failed_tasks": _sum(
        "Failed tasks",
        "count",
        "Finished tasks whose outcome is not success.",
        lambda finished, successes: finished - successes,
    ),
    "reviewed_tasks": _count(
        "Reviewed tasks", f"Finished tasks that need or had a review. {TERMS['Review']}", "reviewed"
    ),
    "task_success_rate": _rate("Success rate", "The share of finished tasks that succeeded.", "successes", "finished"),
    "human_review_rate": _rate(
        "Review rate",
        f"The share of finished tasks that need or had a review. {TERMS['Review']}",
        "reviewed",
        "finished",
    ),
    "task_timeout_rate": _rate(
        "Tasks with a timeout", "The share of tasks in which a call timed out.", "timed_out", "tasks"
    ),
    "calls_per_task": _metric(
        "Calls per task", "number", "The average number of calls in a task.", _share, "task_calls", "tasks"
    ),
    "mean_score": _metric(
        "Mean score", "number", f"The mean of the tasks that have a score. {TERMS['Score']}", _mean_score
    ),
    "retry_cost_usd": _sum(
        "Retry and fallback cost",
        "usd",
        "Cost of calls that were a further attempt, or that came straight after a call that went wrong in the same "
        "task, if both or neither are for text.",
        known_cost_usd,
        "retry_cost",
        "unknown_cost_retried",
    ),
    "unknown_cost_retries": _count(
        "Retries of unknown cost",
        "Retries and fallbacks whose cost is unknown, or known only in part. Their cost leaves out what is unknown.",
        "unknown_cost_retried",
    ),
    "p50_task_cost_usd": _percentile("Median task cost", _TASK_COST, "task_cost", 50),
    "p95_task_cost_usd": _percentile("p95 task cost", _TASK_COST, "task_cost", 95),
    "max_task_cost_usd": _percentile("Highest task cost", _TASK_COST, "task_cost", 100),
}

IMPLIED_GROUPS: dict[str, tuple[str, tuple[str, ...]]] = {
    "incomplete_rate_by_policy": ("incomplete_rate", ("policy", "policy_version")),
    "p95_latency_by_effort": ("p95_latency_ms", ("level",)),
}
METRICS |= {name: METRICS[metric] for name, (metric, _) in IMPLIED_GROUPS.items()}

LEFT_OUT = {"wasted_cost_usd": "unknown_cost_wasted_calls", "retry_cost_usd": "unknown_cost_retries"}
"""For these costs, the metric that counts their calls of unknown cost. With any such call, the cost is "at least"."""

Row = dict[str, Any]
"""A row of the answer to a Query. Its keys are the dimensions and metrics that were asked for."""


def with_left_out(metrics: Sequence[str]) -> tuple[str, ...]:
    return (*metrics, *(LEFT_OUT[name] for name in metrics if name in LEFT_OUT))


def left_out_of(metric: str, row: Row) -> int:
    """The row is one that was asked for `with_left_out`."""
    return int(row.get(LEFT_OUT.get(metric, ""), 0))
