"""Whether two sides were given like work. If not, a difference may be the work's and not theirs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from thinkmeter.scope import REPLAY
from thinkmeter_analysis.policies.comparison import LEAST_SIZE
from thinkmeter_analysis.policies.sides import Side, by_side
from thinkmeter_analysis.stats.intervals import Z
from thinkmeter_analysis.words import listed, named
from thinkmeter_schema.query.answers import totals
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.policies import success_gap

# No rollup has both tenant and version, so the check of tenants reads the range's single tasks, of every type.
_MOST_TASKS_READ = 2_000_000


class Environments(NamedTuple):
    shared: str | None
    """The one to compare in. Empty for work that names none, and None if the sides have none in common."""
    of_side: dict[Side, set[str]]

    def caveats(self) -> list[str]:
        others = sorted(set().union(*self.of_side.values()) - {self.shared})
        if self.shared is None or not others:
            return []
        return [f"this is in the environment {named(self.shared)}, and leaves out {listed(list(map(named, others)))}"]

    def unlike_work(self, task_type: str) -> str:
        places = [
            f"{side.label(task_type)} ran only in {listed([named(name) for name in sorted(names)])}"
            for side, names in reversed(self.of_side.items())
        ]
        return f"they have no environment in common, as {listed(places)}; choose other sides, or filter by environment"


def environments(reader: Reader, query: Query, sides: Sequence[Side]) -> Environments:
    """The shared one is production if that has enough, or else where the smaller side has most finished tasks."""
    asked = by_side(query, sides)
    found = totals(reader, replace(asked, group_by=("environment", *asked.group_by)), "tasks", ["finished"])
    sees_replay = query.with_replay or "environment" in query.filters
    finished: dict[str, dict[Side, int]] = defaultdict(dict)
    of_key = {side.key: side for side in sides}
    for (name, *key), sums in found.items():
        if (side := of_key.get(tuple(key))) and (sees_replay or name != REPLAY):
            finished[name or ""][side] = sums["finished"]
    shared = sorted(name for name, counts in finished.items() if len(counts) == len(sides))
    if "production" in shared and min(finished["production"].values()) >= LEAST_SIZE:
        shared = ["production"]
    return Environments(
        max(shared, key=lambda name: sorted(finished[name].values()), default=None),
        {side: {name for name, counts in finished.items() if side in counts} for side in sides},
    )


def unlike_tenants(reader: Reader, query: Query, first: Side, second: Side) -> str:
    """Empty unless the sides' mix of tenants makes, hides or reverses a difference in success rate."""
    every_task = Query(start=query.start, end=query.end, with_replay=True)
    if totals(reader, every_task, "tasks", ()).get((), {}).get("tasks", 0) > _MOST_TASKS_READ:
        return ""
    gap = success_gap(reader, query, first.filters, second.filters, LEAST_SIZE)
    if gap is None:
        return ""
    reach = Z * math.sqrt(gap.variance)
    gaps = gap.overall, gap.within_tenants
    is_surely_the_same_way = min(gaps) > reach or max(gaps) < -reach
    if abs(gap.overall - gap.within_tenants) <= reach or is_surely_the_same_way:
        return ""
    return (
        f"they served a different mix of tenants, and its success rate differs by {gap.overall * 100:+.1f} points "
        f"overall but by {gap.within_tenants * 100:+.1f} within the same tenants; filter by tenant to compare them"
    )
