"""Why a task cost what it did: where the money went, and how that compares with the usual for its type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal, Self

from thinkmeter_analysis.words import AT_LEAST, counted, dollars, in_unit, known_dollars, listed, named
from thinkmeter_schema.query.answers import answer, totals
from thinkmeter_schema.query.metrics import known_cost_usd
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.task_calls import CallSums, GroupSums, cost_parts
from thinkmeter_schema.rows import Task
from thinkmeter_schema.times import midnight

MOST_PARTS = 6
LEAST_USUAL_TASKS = 5
USUAL_WITHIN_DAYS = 30
_ABOUT_THE_SAME = Decimal("0.1")
_MANY_MORE_CALLS = 1.5
# A few calls without a cost hardly move a median.
_MOST_WITHOUT_COST = 0.05


@dataclass(frozen=True)
class CostPart:
    """Some of a task's calls. A call can be both a retry and wasted. A cost is null if none of it is known."""

    name: str | None
    """The step or model. It is null for calls that have none, for the rest and for the total."""
    groups: int
    """How many steps or models it holds."""
    calls: int
    cost_usd: Decimal | None
    unknown_cost_calls: int
    share: float | None
    """Of the task's known cost."""
    retries: int
    retry_cost_usd: Decimal | None
    unknown_cost_retries: int
    wasted_calls: int
    wasted_cost_usd: Decimal | None
    unknown_cost_wasted_calls: int

    @classmethod
    def of(cls, name: str | None, groups: int, sums: CallSums, whole: CallSums) -> Self:
        cost_usd = known_cost_usd(sums.cost, sums.unknown_cost_calls)
        return cls(
            name=name,
            groups=groups,
            calls=sums.calls,
            cost_usd=cost_usd,
            unknown_cost_calls=sums.unknown_cost_calls,
            share=sums.cost / whole.cost if whole.cost and cost_usd is not None else None,
            retries=sums.retries,
            retry_cost_usd=known_cost_usd(sums.retry_cost, sums.unknown_cost_retries),
            unknown_cost_retries=sums.unknown_cost_retries,
            wasted_calls=sums.wasted_calls,
            wasted_cost_usd=known_cost_usd(sums.wasted_cost, sums.unknown_cost_wasted_calls),
            unknown_cost_wasted_calls=sums.unknown_cost_wasted_calls,
        )


@dataclass(frozen=True)
class UsualCost:
    """Of the finished tasks with a cost that have this type and environment, and started in this range."""

    start: datetime
    end: datetime
    tasks: int
    median_usd: Decimal | None
    """The metric `p50_task_cost_usd`. It is null if there are too few tasks."""
    is_lower_bound: bool
    """Whether the other tasks' costs leave out enough calls to put the median in doubt."""
    calls_per_task: float | None


@dataclass(frozen=True)
class CostExplanation:
    sentences: list[str]
    by: Literal["step", "model"]
    parts: list[CostPart]
    """The most expensive first, and the rest as one. They add up to `total`, which is the task's cost."""
    total: CostPart
    usual: UsualCost
    times_usual: float | None
    """The known cost, divided by the usual one."""


def explain_cost(reader: Reader, task: Task) -> CostExplanation:
    return explained(task, cost_parts(reader, task, MOST_PARTS), usual_cost(reader, task))


def usual_cost(reader: Reader, task: Task) -> UsualCost:
    """Whole days, so that the daily totals can answer however many tasks there are."""
    day, today = (moment.astimezone(reader.zone).date() for moment in (task.started_at, datetime.now(UTC)))
    reach = timedelta(USUAL_WITHIN_DAYS)
    last_day = min(day + reach, max(day, today))
    start, end = midnight(day - reach, reader.zone), midnight(last_day + timedelta(1), reader.zone)
    query = Query(start=start, end=end).where({"task_type": task.task_type, "environment": task.environment})
    # A median of the tasks that remain is still a fair one.
    reader = reader.for_request(allow_partial=True)
    measures = ("finished_priced", "task_calls", "finished_unpriced_calls", "finished_unknown_usage_calls")
    sums = totals(reader, query, "tasks", measures).get((), {})
    tasks, calls, unpriced_calls, unknown_usage_calls = (sums.get(name, 0) for name in measures)
    if tasks < LEAST_USUAL_TASKS:
        return UsualCost(start, end, tasks, None, False, None)
    (row,) = answer(reader, query.ask("p50_task_cost_usd"))
    own_without_cost = task.unpriced_calls + task.unknown_usage_calls if task.outcome else 0
    is_lower_bound = unpriced_calls + unknown_usage_calls - own_without_cost > _MOST_WITHOUT_COST * (calls - task.calls)
    return UsualCost(start, end, tasks, row["p50_task_cost_usd"], is_lower_bound, calls / sums["tasks"])


def explained(task: Task, groups: Sequence[GroupSums], usual: UsualCost) -> CostExplanation:
    whole = CallSums(**{name: sum(getattr(group, name) for group in groups) for name in CallSums.__struct_fields__})
    parts = [
        CostPart.of(group.name or None if group.groups == 1 else None, group.groups, group, whole) for group in groups
    ]
    total = CostPart.of(None, sum(group.groups for group in groups), whole, whole)
    by = groups[0].by if groups else "model"
    times_usual = float(total.cost_usd / usual.median_usd) if total.cost_usd is not None and usual.median_usd else None
    sentences = [
        *_against_usual(task, total, usual),
        *_where_it_went(by, parts, whole, usual),
        *_retries_and_waste(total),
        *_left_out(whole),
    ]
    return CostExplanation(sentences, by, parts, total, usual, times_usual)


def _against_usual(task: Task, total: CostPart, usual: UsualCost) -> Iterator[str]:
    cost, is_finished = known_dollars(total.cost_usd, total.unknown_cost_calls), bool(task.outcome)
    if not total.calls:
        opening = "This task made no calls, so it cost nothing" if is_finished else "This task has made no calls yet"
    elif total.cost_usd is None:
        opening = (
            "This task's cost is unknown" if is_finished else "This task has not finished, and its cost is unknown"
        )
    else:
        opening = f"This task cost {cost}" if is_finished else f"This task has not finished, and has cost {cost} so far"
    kind = named(task.task_type)
    if usual.median_usd is None:
        yield f"{opening}."
        yield (
            f"There are too few finished {kind} tasks to say what is usual: "
            f"{usual.tasks} with a cost, and it takes {LEAST_USUAL_TASKS}."
        )
        return
    median = f"{AT_LEAST if usual.is_lower_bound else ''}{dollars(usual.median_usd)}"
    source = f"(the median of {counted(usual.tasks, 'finished task')} with a cost)"
    may_rise = not is_finished or total.unknown_cost_calls > 0
    if (
        total.cost_usd
        and not usual.is_lower_bound
        and (compared := _compared(total.cost_usd, usual.median_usd, may_rise))
    ):
        yield f"{opening}, {compared} the usual {median} for {kind} {source}."
    else:
        yield f"{opening}."
        yield f"The usual cost for {kind} is {median} {source}."


def _compared(cost_usd: Decimal, usual_usd: Decimal, may_rise: bool) -> str:
    """A cost that may still rise can be found higher than the usual one, but never lower or the same."""
    if not usual_usd:
        return ""
    times = cost_usd / usual_usd
    if times > 1 + _ABOUT_THE_SAME:
        size = f"{times:,.0f}" if times >= 10 else f"{times:.1f}"
        return f"{'already ' if may_rise else ''}{size} times"
    if may_rise:
        return ""
    return "about" if times >= 1 - _ABOUT_THE_SAME else f"{min(1 - times, Decimal('0.99')):.0%} less than"


def _where_it_went(by: str, parts: Sequence[CostPart], whole: CallSums, usual: UsualCost) -> Iterator[str]:
    if not whole.cost:
        return
    if usual.calls_per_task and whole.calls >= _MANY_MORE_CALLS * usual.calls_per_task:
        yield f"It made {counted(whole.calls, 'call')}, against {usual.calls_per_task:,.1f} on average."
    largest = parts[0]
    place = f"the {by} {largest.name}" if largest.name else f"calls with no {by}"
    share = "All" if len(parts) == 1 else in_unit(largest.share, "ratio")
    yield f"{share} of the {'known ' if whole.unknown_cost_calls else ''}cost went on {place}."
    kinds = {
        "input": whole.input_cost,
        "reasoning": whole.reasoning_cost,
        "visible output": whole.visible_cost,
        "fees": whole.fee_cost,
    }
    kind = max(kinds, key=kinds.__getitem__)
    if whole.cost / 2 <= kinds[kind] <= whole.cost:
        yield f"Of the whole, {in_unit(kinds[kind] / whole.cost, 'ratio')} was for {kind}."


def _retries_and_waste(total: CostPart) -> Iterator[str]:
    def cost(amount: Decimal | None, unknown_cost_calls: int) -> str:
        return "an unknown amount" if amount is None else known_dollars(amount, unknown_cost_calls)

    clauses = []
    if total.retries:
        retries = "1 retry" if total.retries == 1 else f"{total.retries:,} retries"
        clauses.append(f"{retries} cost {cost(total.retry_cost_usd, total.unknown_cost_retries)}")
    if total.wasted_calls:
        wasted = counted(total.wasted_calls, "wasted call")
        clauses.append(f"{wasted} cost {cost(total.wasted_cost_usd, total.unknown_cost_wasted_calls)}")
    if clauses:
        yield f"{', and '.join(clauses)}."


def _left_out(whole: CallSums) -> Iterator[str]:
    partial_calls = whole.unknown_cost_calls - whole.unpriced_calls - whole.unknown_usage_calls
    clauses = [
        counted(whole.unpriced_calls, "unpriced call") if whole.unpriced_calls else "",
        f"{counted(whole.unknown_usage_calls, 'call')} with unknown usage" if whole.unknown_usage_calls else "",
        f"{counted(partial_calls, 'call')} with only part of the usage" if partial_calls else "",
    ]
    if whole.unknown_cost_calls:
        yield f"It has {listed([clause for clause in clauses if clause])}."
