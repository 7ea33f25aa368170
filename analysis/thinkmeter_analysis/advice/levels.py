"""Whether a lower level of reasoning does as well for less."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from thinkmeter.policies.rules import SELECTORS
from thinkmeter_analysis.advice.cards import Advice, card
from thinkmeter_analysis.advice.pace import MOST_WITHOUT_COST, Pace, monthly, read_paces, was_replaced
from thinkmeter_analysis.advice.proposals import Keys, Proposal, keys_from_calls, keys_of, level_keys
from thinkmeter_analysis.advice.survey import Survey
from thinkmeter_analysis.advice.usage import LEAST_CALLS
from thinkmeter_analysis.advice.versions import Version
from thinkmeter_analysis.policies.comparison import MARGIN_POINTS, Estimates, estimates, verdict
from thinkmeter_analysis.stats import intervals
from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.words import dollars, figure
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.dimensions import LEVELS, level_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.usage import LevelGroup, task_traffic

_BY = ("task_type", "policy", "policy_version", "model", "level")
_COST = "cost_per_successful_task"


@dataclass(frozen=True)
class _Level:
    tasks: LevelGroup
    version: Version
    found: Estimates
    success: Estimate
    review_usd: float
    """For each successful task."""

    @property
    def work(self) -> tuple[str | None, ...]:
        """Policies for different risk levels, user tiers or latency classes get different tasks."""
        conditions = [getattr(self.version.policy, name, None) for name in SELECTORS if name != "task_type"]
        return self.tasks.group.task_type, self.tasks.group.model, *conditions

    @property
    def success_usd(self) -> float | None:
        """The cost of a successful task, with reviews."""
        cost = self.found[_COST]
        is_known = self.tasks.without_cost <= MOST_WITHOUT_COST * self.tasks.tasks
        return cost.value + self.review_usd if cost and is_known else None


def lower_levels(workspace: Workspace, query: Query, survey: Survey) -> list[Advice]:
    levels = sorted(_levels(workspace, query, survey), key=lambda level: level_order(level.tasks.group.level))
    pairs = []
    for higher in levels:
        below = [
            lower
            for lower in levels
            if lower.work == higher.work
            and level_order(lower.tasks.group.level) < level_order(higher.tasks.group.level)
        ]
        if higher.version.is_replaced or was_replaced(higher.tasks, higher.tasks.tasks, (one.tasks for one in below)):
            continue
        if lower := next(
            (lower for lower in below if _does_as_well(higher, lower) and _costs_less(higher, lower)), None
        ):
            pairs.append((higher, lower))
    paces = read_paces(workspace, query, task_traffic, [higher.tasks.key for higher, _ in pairs])
    return [_use_lower(higher, lower, survey, paces[higher.tasks.key]) for higher, lower in pairs]


def _levels(workspace: Workspace, query: Query, survey: Survey) -> Iterator[_Level]:
    rows = [row for row in survey.levels if row.group.model and row.group.level in LEVELS]
    if not rows:
        return
    chosen = {name: sorted({getattr(row.group, name) for row in rows}) for name in _BY}
    found = estimates(workspace, replace(query, filters={**query.filters, **chosen}).ask(by=_BY), latency=False)
    for row in rows:
        own = found.get(tuple(getattr(row.group, name) or None for name in _BY), {})
        success = own.get("task_success_rate")
        if success and success.value and success.size >= LEAST_CALLS:
            each_usd = float(workspace.reader.review_cost_usd.get(row.group.task_type, 0))
            review_usd = each_usd * row.reviewed / row.tasks / success.value
            yield _Level(row, survey.version_of(row.group), own, success, review_usd)


def _does_as_well(higher: _Level, lower: _Level) -> bool:
    """Not merely no worse than can be proved: the whole interval must lie within the margin."""
    if intervals.difference(higher.success, lower.success).low < -MARGIN_POINTS:
        return False
    first, second = higher.found["mean_score"], lower.found["mean_score"]
    return not (first and second) or intervals.difference(first, second).low >= -MARGIN_POINTS * abs(first.value)


def _costs_less(higher: _Level, lower: _Level) -> bool:
    """Where a cost is unknown, less thinking is taken to cost less, unless it needs more reviews."""
    if higher.success_usd is None or lower.success_usd is None:
        return lower.review_usd <= higher.review_usd
    return verdict(_COST, higher.found[_COST], lower.found[_COST]) == "lower" and lower.success_usd < higher.success_usd


def _use_lower(higher: _Level, lower: _Level, survey: Survey, pace: Pace) -> Advice:
    group, name = higher.tasks.group, lower.tasks.group.level
    change_each_usd = None
    if higher.success_usd is not None and lower.success_usd is not None:
        change_each_usd = (lower.success_usd - higher.success_usd) * higher.success.value
    sureness = f"With 95% confidence, {name} loses under {MARGIN_POINTS * 100:g} points. Confirm it with a replay."
    proposal = _propose(higher, lower, survey)
    by_hand = "" if proposal else "No policy is offered, since one would also change calls that were not compared."
    return card(
        "lower_level",
        group,
        f"Use {name} instead of {group.level}.",
        [_how_it_did(lower), _how_it_did(higher), sureness, by_hand],
        proposal,
        monthly(change_each_usd, pace),
    )


def _how_it_did(level: _Level) -> str:
    cost = "" if level.success_usd is None else f", for {dollars(level.success_usd)} each"
    reviews = " with reviews" if cost and level.review_usd else ""
    return (
        f"At {level.tasks.group.level}, {figure('task_success_rate', level.success.value)} of "
        f"{level.success.size:,} tasks succeeded{cost}{reviews}."
    )


def _propose(higher: _Level, lower: _Level, survey: Survey) -> Proposal | None:
    group, name, policy = higher.tasks.group, lower.tasks.group.level, higher.version.policy
    at_lower = [usage for usage in lower.version.groups if usage.keyed.group.level == name]
    asked = level_keys(name, max((usage.present.budget or 0 for usage in at_lower), default=None))
    # A policy sets the level of every step, so each must have been tried at the lower one.
    tried = {(usage.keyed.group.task_type, usage.keyed.group.step) for usage in at_lower}
    used = {(usage.keyed.group.task_type, usage.keyed.group.step) for usage in higher.version.groups}
    if not asked or any(task_type == group.task_type for task_type, _ in used - tried):
        return None
    before = keys_of(policy) if policy else keys_from_calls(group, higher.version.groups)
    removed: Keys = {key: None for key in ("enabled", "effort", "budget_tokens") if key in before}
    if policy and policy.task_type is None:
        # The evidence is for one task type, so the others keep the policy that they have.
        before |= {"id": f"{group.policy}-{group.task_type}", "task_type": group.task_type}
    elif not policy and before["task_type"] is None:
        return None
    return survey.contents.propose(group, before, removed | asked, was_reported=policy is not None)
