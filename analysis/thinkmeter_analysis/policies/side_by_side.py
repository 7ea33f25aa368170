"""Two versions or levels of one task type, compared. The page, the API and the command all show this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from thinkmeter_analysis.policies.comparison import COMPARED, TOO_FEW, Estimates, Sample, estimates, samples
from thinkmeter_analysis.policies.conclusion import Contender, Measure, conclude
from thinkmeter_analysis.policies.sides import By, Choice, Pair, Side, fitting_kind, pair_of_levels, pair_of_versions
from thinkmeter_analysis.policies.versions import have_other_contents, ordered_versions
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import totals
from thinkmeter_schema.query.dimensions import LEVELS, level_order, version_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.policies import busiest_task_type, uses_within

MOST_SIDES = 100


@dataclass(frozen=True)
class SideBySide:
    verdict: str
    sentence: str
    task_type: str | None = None
    by: By | None = None
    first: Side | None = None
    second: Side | None = None
    measures: list[Measure] = field(default_factory=list)
    sides: list[Side] = field(default_factory=list)
    """Those to choose from."""
    left_out: str | None = None


def side_by_side(workspace: Workspace, query: Query, choice: Choice) -> SideBySide:
    """Raises NotFound if a chosen side has no tasks, and Invalid if both are the same."""
    reader = workspace.reader
    busiest = busiest_task_type(reader, query, by_level=choice.by == "level")
    if busiest is None:
        return SideBySide(TOO_FEW, "There are no tasks in this range, so there is nothing to compare.")
    task_type = busiest.task_type
    query = query.where({"task_type": task_type})
    by, pair, tasks = _chosen(reader, query, choice, task_type)
    offered = {*sorted(tasks, key=lambda side: -tasks[side])[:MOST_SIDES], *filter(None, pair)}
    left_out = []
    if busiest.task_types > 1:
        left_out.append(f"This is one of {busiest.task_types:,} task types. To see another, filter by task type.")
    if len(offered) < len(tasks):
        left_out.append(f"Only the busiest of its {len(tasks):,} sides are listed. Filter by policy, or name another.")
    verdict, sentence, measures = _judged(workspace, query, task_type, pair)
    sides = sorted(offered, key=lambda side: (side.policy, level_order(side.name)[0], version_order(side.name)))
    return SideBySide(verdict, sentence, task_type, by, *pair, measures, sides, " ".join(left_out) or None)


def _chosen(reader: Reader, query: Query, choice: Choice, task_type: str) -> tuple[By, Pair, dict[Side, int]]:
    versions = {
        Side(policy or "", version or ""): sums["tasks"]
        for (policy, version), sums in totals(reader, query.ask(by=("policy", "policy_version")), "tasks", ()).items()
    }
    levels = {
        Side(None, level or ""): sums["tasks"]
        for (level,), sums in totals(reader, query.ask(by=["level"]), "tasks", ()).items()
    }
    if (choice.by or fitting_kind(versions, levels, choice)) == "level":
        return "level", pair_of_levels(levels, choice, task_type), levels

    @cache
    def oldest_first(policy: str) -> list[Side]:
        names = ordered_versions(reader, policy, (side.name for side in versions if side.policy == policy))
        return [Side(policy, name) for name in names]

    return "policy_version", pair_of_versions(versions, choice, task_type, oldest_first), versions


def _judged(workspace: Workspace, query: Query, task_type: str, pair: Pair) -> tuple[str, str, list[Measure]]:
    sides = [side for side in pair if side]
    found = _samples(workspace, query, sides)
    if pair.first is None:
        only = found[pair.second].estimates
        sentence = (
            f"For {task_type}, this range has only {pair.second.label(task_type)}, so there is nothing to compare."
        )
        return TOO_FEW, sentence, [Measure(metric, None, only[metric], TOO_FEW, None) for metric in COMPARED]
    first, second = (
        Contender(side.label(task_type), found[side], _has_other_contents(workspace.reader, query, side))
        for side in sides
    )
    caveats = ["two policies may be given different work"] if pair.first.policy != pair.second.policy else []
    has_review_cost = task_type in workspace.reader.review_cost_usd
    return conclude(task_type, first, second, has_review_cost=has_review_cost, caveats=caveats)


def _samples(workspace: Workspace, query: Query, sides: Sequence[Side]) -> dict[Side, Sample]:
    filters = {name: [side.filters[name] for side in sides] for name in sides[0].filters}
    found = samples(workspace, replace(query, group_by=tuple(filters), filters={**query.filters, **filters}))
    return {side: found.get(tuple(value or None for value in side.filters.values()), Sample()) for side in sides}


def _has_other_contents(reader: Reader, query: Query, side: Side) -> bool:
    return side.policy is not None and have_other_contents(uses_within(reader, query, side.policy, side.name))


def estimates_by_level(workspace: Workspace, query: Query) -> dict[str, Estimates]:
    """From least thinking to most. A sender may make up any number of levels, so only the known ones count."""
    known = [level for level in LEVELS if level in query.filters.get("level", LEVELS)]
    asked = replace(query, group_by=["level"], filters={**query.filters, "level": known})
    found = estimates(workspace, asked, latency=False)
    return {level: found[level,] for level in known if (level,) in found}
